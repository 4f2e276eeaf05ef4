/* An event loop over the lines that one thread holds. The client's thread has one for good, and a
 * blocking call has one on its stack. It takes only the servers' locks, and none across a callback.
 *
 * An exchange that it has is in one place: `pending`, a server's `parked`, another's `riders`, or
 * a line's queue, ring or `ended`. */
#ifndef XF_NET_REACTOR_H
#define XF_NET_REACTOR_H

#include "backends/net/reads.h"
#include "backends/net/server.h"

#include <poll.h>

/* Must not move once initialised. */
typedef struct xf_reactor {
    const xf_net *net;
    xf_reads *reads;
    xf_client_call *call; /* NULL unless it is that of a blocking call */
    bool threaded;        /* it is that of the client's thread */
    bool stopping;        /* every exchange fails */
    bool finished;        /* it finished the last exchange of its own call */
    uint64_t now_ns;
    uint64_t review_ns; /* when the client's thread must review the servers */
    uint64_t sweep_ns;  /* when to look for exchanges that nobody wants any more */
    xf_link pending;    /* exchanges to find a line for */
    xf_link homeless;   /* of a blocking call: exchanges for the client's thread to take */
    xf_link lines;
    xf_link sleepers; /* other threads' calls that are finished, and yet to be woken */
    struct pollfd *polled;
    size_t capacity;
    struct pollfd first_polled[16];
} xf_reactor;

void xf_reactor_init(xf_reactor *reactor, const xf_net *net, xf_reads *reads, xf_client_call *call);

/* It must hold no exchange or line. Wakes the last sleepers. */
void xf_reactor_destroy(xf_reactor *reactor);

/* Does all that needs no waiting. Returns when it must next be called. */
uint64_t xf_reactor_work(xf_reactor *reactor);

/* For a blocking call, after xf_reactor_work. */
bool xf_reactor_has_exchanges(const xf_reactor *reactor);

/* Waits for its sockets, for `wakeup_fd` unless that is -1, or until `until_ns`. Then it handles
 * replies, and after them deadlines: a process that was stopped finds what came in time. Returns
 * whether `wakeup_fd` is readable. */
bool xf_reactor_wait(xf_reactor *reactor, uint64_t until_ns, int wakeup_fd);

/* For the client's thread: lets go of a server's outdated lanes, retries its parked exchanges, and
 * opens or closes its listening line. Returns when it must next be called for that server. */
uint64_t xf_reactor_review(xf_reactor *reactor, xf_server *server);

/* Closes its lines, and fails its pending exchanges and all that it is given from now on. */
void xf_reactor_stop(xf_reactor *reactor);

#endif
