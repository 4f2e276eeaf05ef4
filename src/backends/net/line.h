/* One connection, from its name lookup to its close, and the exchanges that are on it.
 *
 *     PAUSED -> RESOLVING -> CONNECTING -> SHAKING -> GREETING -> READY
 *
 * Exchanges wait in its queue until it is ready and has room. Each reply that it then expects has
 * an entry in a ring, in the order of the wire. An exchange that gives up blanks its entries and
 * never removes them, which is what keeps every later reply with its own request. */
#ifndef XF_NET_LINE_H
#define XF_NET_LINE_H

#include "backends/net/client.h"

#include <stdalign.h>

enum {
    XF_DIGEST_NS_PER_BYTE = 50 /* how much longer a server may think for each byte of a value */
};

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

/* Exchanges that are not written yet. */
typedef struct xf_send_queue {
    xf_link exchanges;
    size_t count;
    uint64_t size;
    uint64_t admitted_ns; /* when the last one was submitted */
} xf_send_queue;

typedef struct xf_awaited {
    xf_exchange *exchange;
    xf_reply_fn *handler;
    uint32_t size;
    bool exchanged; /* it is or was an exchange's, and not the connection's own business */
    bool writes;
} xf_awaited;

typedef struct xf_line {
    /* The server's, under its mutex. */
    struct xf_line *next_made;
    atomic_bool taken;   /* read by a forked child, which cannot trust a taken line's pointers */
    bool pooled;         /* it counts towards pool_size */
    bool counted_ready;  /* it counts among the server's `ready` */
    unsigned generation; /* the server's, when it was opened */

    /* Its holder's. All from `lane` on starts afresh with each connection. */
    xf_link link;
    xf_line_lane lane;
    xf_line_phase phase;
    size_t endpoint;     /* the next one to try */
    uint64_t started_ns; /* or when it may start, while it is paused */
    uint64_t dialled_ns; /* when the present endpoint was tried */
    uint64_t opening_ns; /* how long it took to get ready */
    /* Ends the phase, or the server's silence. `progressed` means that it is yet to be set. */
    uint64_t deadline_ns;
    uint64_t allowed_size; /* awaited when the silence began; later requests do not prolong it */
    bool progressed;
    bool polled;      /* poll has reported its socket */
    bool unread;      /* it stopped reading for fairness, and TLS may hold the rest */
    bool unchecked;   /* it has been idle, so the server may have closed it */
    uint64_t partial; /* bytes that came since the last whole reply */
    bool answered[2]; /* an exchange's read, and write, since the holder cleared this */
    xf_send_queue queue;
    xf_link ended; /* exchanges whose replies are all handled, for the holder to finish */

    xf_awaited *ring;
    size_t capacity, first, count; /* the capacity is a power of 2 */
    size_t blanks;                 /* at least so many entries at the front have no exchange */
    uint64_t awaited_size;
    xf_awaited first_ring[8];

    xf_pipeline pipeline;
    alignas(max_align_t) char state[];
} xf_line;

static inline void xf_send_queue_init(xf_send_queue *queue) {
    *queue = (xf_send_queue){0};
    xf_list_init(&queue->exchanges);
}

static inline void xf_send_queue_add(xf_send_queue *queue, xf_exchange *exchange) {
    xf_list_append(&queue->exchanges, &exchange->link);
    queue->count++;
    queue->size += exchange->size;
    queue->admitted_ns = exchange->submitted_ns;
    exchange->queue = queue;
}

static inline void xf_send_queue_remove(xf_send_queue *queue, xf_exchange *exchange) {
    xf_list_remove(&exchange->link);
    queue->count--;
    queue->size -= exchange->size;
    exchange->queue = NULL;
}

/* Removes and returns the first, or NULL. */
static inline xf_exchange *xf_send_queue_pop(xf_send_queue *queue) {
    if (queue->count == 0)
        return NULL;
    xf_exchange *first = XF_CONTAINER(queue->exchanges.next, xf_exchange, link);
    xf_send_queue_remove(queue, first);
    return first;
}

/* Readies a new or closed line to connect at `start_ns`. */
void xf_line_reset(xf_line *line, xf_server *server, uint64_t start_ns);

/* Closing takes two steps, between which a failed line's exchanges are taken off it. The first
 * closes the connection, and the second frees the rest. */
void xf_line_hang_up(xf_line *line);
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

/* Whether a written exchange has a large value in transit, and so outlasts its own deadline. */
bool xf_line_carries(const xf_line *line, const xf_exchange *exchange);

/* Has the replies to a written exchange skipped. */
void xf_line_abandon(xf_line *line, xf_exchange *exchange);

/* For a failed line: takes off the next exchange that awaits a reply, or returns NULL. */
xf_exchange *xf_line_pop_written(xf_line *line);

/* Whether the reply that it has waited longest for is to a write. */
static inline bool xf_line_awaits_write(const xf_line *line) {
    return line->count > 0 && line->ring[line->first].writes;
}

static inline bool xf_line_settled(const xf_line *line) {
    const xf_stream *stream = &line->pipeline.stream;
    return line->phase == XF_LINE_READY && line->count == 0 && line->queue.count == 0 &&
           stream->written == stream->queued;
}

#endif
