/* What the holders of connections to one server share: the pool, the breakers and the pace.
 *
 * The pool. A line is idle, or taken by a blocking caller or by the client's thread, which keeps
 * those that it has given a lane. Blocking callers leave a quarter of the pool for the lanes.
 *
 * The breakers judge the server, not a connection: neither opens while another connection works.
 * When one is open, exchanges fail at once, but for one call after each pause. A write that gets no
 * reply opens only the breaker for writes, since a server may pause those and still serve hits. */
#ifndef XF_NET_SERVER_H
#define XF_NET_SERVER_H

#include "backends/net/line.h"
#include "base/clock.h"

typedef struct xf_breaker {
    atomic_uint trips;         /* in a row; it is closed at 0 */
    _Atomic uint64_t heard_ns; /* when an exchange of its kind last got a reply */
    uint64_t trial_ns;         /* when the next call may try */
    uint64_t tried_ns;         /* when the call that is trying was submitted */
} xf_breaker;

/* What a failed line did wrong. Closing it forgets that. */
typedef struct xf_line_failure {
    xf_fault fault;
    bool opening; /* it never got ready */
    bool needed;  /* exchanges were waiting for it */
    bool writing; /* it was waiting for the reply to a write */
    char cause[sizeof((xf_stream *)NULL)->cause];
} xf_line_failure;

struct xf_server {
    xf_target target;
    xf_trouble trouble;
    xf_line *_Atomic made;         /* every line; only ever added to, so that a fork can walk it */
    atomic_uint generation;        /* lines of an earlier one take no more exchanges */
    _Atomic uint64_t listen_ns;    /* see xf_server_listen */
    _Atomic uint64_t complaint_ns; /* when it next logs that it takes no more connections */

    /* The client's thread alone uses these. */
    xf_line *lanes[XF_LINE_LANES];
    xf_link parked; /* exchanges that have no line until a blocking caller returns one */

    pthread_mutex_t mutex;    /* guards changes to the rest, and is never held across I/O */
    xf_link idle, spare;      /* lines that are open, and closed */
    atomic_uint pooled;       /* lines that count towards pool_size */
    size_t load;              /* the sum of its lines' */
    atomic_uint lines, ready; /* of this generation: all that are not closed, and those that work */
    bool awaited;             /* the thread has parked exchanges, so the next line is for it */
    bool near;          /* opening a connection takes so little that a caller may wait for it */
    unsigned refusals;  /* of further connections, in a row */
    uint64_t growth_ns; /* when a further connection may next be tried */
    uint64_t pace_ns;   /* runs ahead of the clock by the connections opened of late */
    uint64_t retire_ns; /* when xf_server_outdate next acts */
    uint64_t random;
    xf_breaker breakers[2]; /* for everything, and for writes */
};

/* Also resets one that a fork has inherited, after xf_server_free_lines. */
void xf_server_start(xf_server *server);

/* After a fork, it leaks what the taken ones hold: another thread may have been changing that. */
void xf_server_free_lines(xf_server *server, bool forked);

static inline bool xf_server_down(const xf_server *server) {
    return server->breakers[0].trips > 0;
}

/* Whether the breakers let an exchange through. */
bool xf_server_admits(xf_server *server, const xf_exchange *exchange, uint64_t now_ns);

/* These take an idle line, or one that is yet to connect. Without one they return NULL, and set
 * `*no_memory` if that is the reason. The first is for a blocking caller with a value of `size`,
 * and the second for the thread, which is told of the next line to come free if this was its
 * `last_resort`. */
xf_line *xf_server_lend(xf_server *server, size_t size, uint64_t now_ns, bool *no_memory);
xf_line *xf_server_assign(xf_server *server, xf_line_lane lane, bool last_resort, uint64_t now_ns,
                          bool *no_memory);

/* The thread no longer needs the next line to come free. */
void xf_server_end_claim(xf_server *server);

static inline bool xf_server_outdated(const xf_server *server, const xf_line *line) {
    return line->generation != server->generation;
}

/* A taken line has got ready. */
void xf_server_opened(xf_server *server, xf_line *line);

/* An exchange has had a reply. */
void xf_server_heard(xf_server *server, bool write, uint64_t now_ns);

/* The next three return whether the client's thread must now review the server. */

/* Takes back a line that is settled. */
bool xf_server_return(xf_server *server, xf_line *line);

/* Takes back a line that is closed, and judges the server by its failure, if there is one. */
bool xf_server_discard(xf_server *server, xf_line *line, const xf_line_failure *failure,
                       uint64_t now_ns);

/* Has every present line replaced. It acts twice a second at most. */
bool xf_server_outdate(xf_server *server);

/* When a server that is listened to should next be connected. */
uint64_t xf_server_listen_ns(xf_server *server);

/* Logs a fault of a connection, once until the server answers again. */
void xf_server_report(xf_server *server, const char *cause);

#endif
