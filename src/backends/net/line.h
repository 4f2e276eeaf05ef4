/* One connection, from its name lookup to its close, and the exchanges that are on it.
 *
 *     PAUSED -> RESOLVING -> CONNECTING -> SHAKING -> GREETING -> READY
 *
 * Exchanges wait in its queue until it is ready and has room. */
#ifndef XF_NET_LINE_H
#define XF_NET_LINE_H

#include "backends/net/pipeline.h"
#include "base/clock.h"

#include <stdalign.h>

enum {
    /* No request is sent while this many bytes of values are on their way, in either direction. */
    XF_WINDOW_SIZE = 8 << 20,
    XF_NEAR_MS = 10
};

/* What the lines to one server know of it. */
typedef struct xf_target {
    xf_server *server;
    const xf_net *net;
    const xf_protocol *protocol;
    void *owner;
    xf_address address;
    xf_resolver resolver;
    _Atomic uint64_t busy_ns; /* until then, one line's huge value may keep it from the others */
} xf_target;

/* What the client's thread uses a connection for. */
typedef enum xf_line_lane {
    XF_LANE_READS,
    XF_LANE_WRITES,
    XF_LANE_BULK_READS,
    XF_LANE_BULK_WRITES,
    XF_LANE_RENEWALS,
    XF_LINE_LANES /* and a line that has no lane */
} xf_line_lane;

typedef enum xf_line_phase {
    XF_LINE_PAUSED,
    XF_LINE_RESOLVING,
    XF_LINE_CONNECTING,
    XF_LINE_SHAKING,
    XF_LINE_GREETING,
    XF_LINE_READY
} xf_line_phase;

typedef struct xf_line {
    xf_target *target;

    /* The server's, under its mutex. */
    struct xf_line *next_made;
    atomic_bool taken;   /* read by a forked child, which cannot trust a taken line's pointers */
    bool pooled;         /* it counts towards pool_size */
    bool counted_ready;  /* it counts among the server's `ready` */
    unsigned generation; /* the server's, when it was opened */
    size_t load;         /* bytes of value that a blocking caller took it for */

    /* Its holder's. All from `lane` on starts afresh with each connection. */
    xf_link link;
    xf_line_lane lane;
    xf_line_phase phase;
    size_t endpoint;     /* the next one to try */
    uint64_t started_ns; /* or when it may start, while it is paused */
    uint64_t dialled_ns; /* when the present endpoint was tried */
    uint64_t opening_ns; /* how long it took to get ready */
    uint64_t hurry_ns;   /* if it is not ready by then, its exchanges look for one that is */
    bool overdue;        /* they have, and it takes no more until it is ready */
    /* Ends the phase, or the server's silence. `progressed` means that it is yet to be set. */
    uint64_t deadline_ns;
    uint64_t allowed_size; /* awaited when the silence began; later requests do not prolong it */
    bool progressed;
    bool polled;            /* poll has reported its socket */
    bool unread;            /* it stopped reading for fairness, and TLS may hold the rest */
    bool unchecked;         /* it has been idle, so the server may have closed it */
    uint64_t partial;       /* bytes that came since the last whole reply */
    bool answered[2];       /* an exchange's read, and write, since the holder cleared this */
    bool opened;            /* it has got ready, likewise */
    uint64_t asked_ns;      /* when it last began to await replies, until the first has come */
    uint64_t round_trip_ns; /* how long that took */
    uint64_t surprise;      /* by how many bytes replies have exceeded their `size`, on average */
    unsigned replies;       /* how many make that average */
    xf_link queue;          /* exchanges that are not written yet */
    xf_link ended;          /* exchanges that are answered or spared, for the holder to finish */

    xf_pipeline pipeline;
    alignas(max_align_t) char state[];
} xf_line;

/* Readies a new or closed line, which has its target, to connect. */
void xf_line_reset(xf_line *line);

/* Closing takes two steps, between which a failed line's exchanges are moved off it. The first
 * closes the connection, and the second frees the rest. */
void xf_line_hang_up(xf_line *line);
void xf_line_strand(xf_line *line, xf_link *exchanges);
void xf_line_clear(xf_line *line);

/* Does all that needs no waiting: the next steps of opening, and then writing. */
void xf_line_advance(xf_line *line, uint64_t now_ns);

/* Reads, and handles the replies. With `wait`, the first read is xf_stream_await. */
void xf_line_read(xf_line *line, bool wait);

/* When it times out, or XF_NEVER. */
uint64_t xf_line_deadline_ns(const xf_line *line);

/* When it next needs xf_line_advance or xf_line_expire, whatever its socket does. */
uint64_t xf_line_wake_ns(const xf_line *line, uint64_t now_ns);

/* Fails it for its deadline. */
void xf_line_expire(xf_line *line);

/* Spares the exchanges that nobody wants any more. One that is written has timeout_ms at least. */
void xf_line_sweep(xf_line *line, uint64_t now_ns);

static inline bool xf_line_near(const xf_line *line) {
    return line->opening_ns < XF_NEAR_MS * XF_MS;
}

static inline bool xf_line_has_exchanges(const xf_line *line) {
    return line->pipeline.owned > 0 || !xf_list_empty(&line->queue);
}

/* Whether the reply that it has waited longest for is to a write. */
static inline bool xf_line_awaits_write(const xf_line *line) {
    return line->pipeline.count > 0 && xf_pipeline_at(&line->pipeline, 0)->writes;
}

static inline bool xf_line_settled(const xf_line *line) {
    const xf_stream *stream = &line->pipeline.stream;
    return line->phase == XF_LINE_READY && line->pipeline.count == 0 &&
           xf_list_empty(&line->queue) && stream->written == stream->queued;
}

#endif
