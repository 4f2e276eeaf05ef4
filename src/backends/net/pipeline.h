/* What a protocol and the client say to each other. An exchange is one operation with one server:
 * a request and its reply, or several in a row on one connection.
 *
 *     write ---> xf_pipeline_await ---> parse ---> handler ---> finish
 *                        ^                            |
 *                        +------ a further step ------+
 *
 * Each reply that a connection expects has an entry in a ring, in the order of the wire. An
 * exchange that gives up blanks its entry and never removes it, which is what keeps every later
 * reply with its own request. */
#ifndef XF_NET_PIPELINE_H
#define XF_NET_PIPELINE_H

#include "backends/net/stream.h"
#include "base/list.h"
#include "os/handoff.h"

#include <xfetch/backend.h>

typedef struct xf_server xf_server; /* only a handle here */
typedef struct xf_exchange xf_exchange;
typedef struct xf_pipeline xf_pipeline;

/* Takes the reply that `parse` has just found. It may send and await more, which continues the
 * exchange on the same connection, and it may fail the stream. */
typedef void xf_reply_fn(xf_pipeline *pipeline, xf_exchange *exchange);

typedef struct xf_awaited {
    xf_exchange *exchange;
    xf_reply_fn *handler;
    uint32_t size;
    bool exchanged; /* it is or was an exchange's, and not the connection's own business */
    bool writes;
} xf_awaited;

/* What a protocol sees of a connection. */
struct xf_pipeline {
    xf_server *server;
    void *owner;            /* as given to xf_client_add */
    void *state;            /* the protocol's: `state_size` bytes, zeroed before `greet` */
    xf_endpoints endpoints; /* all that the server's name resolved to */
    uint64_t tend_ns;       /* the protocol's: when to call `tend`; XF_NEVER at first */
    /* The protocol sets this, in `close` at the latest, when the connection's failure is no news
     * about the server and nothing that is still awaited has run. All of that is then sent again,
     * and nothing is logged. */
    bool excused;

    /* The client's. */
    bool begun; /* the ring was empty until just now */
    xf_awaited *ring;
    size_t capacity, first, count; /* the capacity is a power of 2 */
    size_t owned;                  /* entries that have an exchange */
    uint64_t size;                 /* of all entries */
    xf_awaited first_ring[8];

    xf_stream stream; /* send, read and fail the connection through this */
};

/* Call it once for each reply that what was just sent will bring, in order. `exchange` is the one
 * that is being written or handled, or NULL for the connection's own business, such as a greeting.
 * A NULL `handler` skips the reply. */
void xf_pipeline_await(xf_pipeline *pipeline, xf_exchange *exchange, xf_reply_fn *handler);

typedef struct xf_protocol {
    size_t state_size;
    /* Speaks first on a new connection, after TLS. It and its handlers await with a NULL exchange.
     * Exchanges are written once nothing is awaited. To refuse the server, fail the stream. */
    void (*greet)(xf_pipeline *pipeline);
    /* Consumes input towards one reply, which it keeps in `state` until it is called again, and
     * returns whether that is whole. It is not told the request: the exchange may be long gone.
     * Fails the stream over nonsense. */
    bool (*parse)(xf_pipeline *pipeline);
    /* Optional. Nothing is awaited any more, so it may free the last reply. It fails the stream if
     * it holds input beyond that; the client does so for input that was not consumed. */
    void (*rest)(xf_pipeline *pipeline);
    /* Optional. Frees what `state` holds. Called once for each `greet`. */
    void (*close)(xf_pipeline *pipeline);
    /* Optional. Called after `tend_ns`, which is reset first, and before any later exchange is
     * written. It may send and await as `greet` does. An idle connection may not be tended. */
    void (*tend)(xf_pipeline *pipeline);
    /* Only for xf_server_listen. Takes each reply that nothing awaits. */
    void (*notice)(xf_pipeline *pipeline);
} xf_protocol;

typedef enum xf_traffic {
    XF_TRAFFIC_READ,
    XF_TRAFFIC_WRITE,  /* a server that stalls these goes on being asked for reads */
    XF_TRAFFIC_RENEWAL /* has its own connection, and is tried even while the breaker is open */
} xf_traffic;

typedef enum xf_ending {
    XF_ENDED_ANSWERED, /* every reply that it awaited was handled, and it awaits no more */
    XF_ENDED_FAILED,   /* the server or the connection failed */
    XF_ENDED_LATE,     /* it has waited for timeout_ms, and its connection is silent */
    XF_ENDED_NO_MEMORY,
    XF_ENDED_SPARED /* its operation is no longer wanted, or has the outcome of another read */
} xf_ending;

typedef enum xf_sequel {
    XF_FINISHED, /* the client does not touch the exchange again, so `finish` may have freed it */
    XF_RESEND,   /* start it anew on what `server` now is; the backend bounds how often */
    XF_KEPT      /* the backend will pass it to xf_client_resume, soon */
} xf_sequel;

typedef struct xf_exchange_methods {
    /* Sends the first request and awaits its reply. It runs just before the bytes leave, if the
     * operation is still wanted. An exchange that awaits nothing ends as answered. It runs again,
     * on another connection, when the exchange is resent. */
    void (*write)(xf_pipeline *pipeline, xf_exchange *exchange);
    /* Optional. Ends each attempt that the client will not repeat by itself. It may call
     * xf_client_submit. */
    xf_sequel (*finish)(xf_exchange *exchange, xf_ending ending);
} xf_exchange_methods;

/* A blocking call, whose exchanges may finish on two threads. */
typedef struct xf_client_call {
    atomic_size_t left;
    xf_link link;
    xf_handoff ended; /* not used if the caller itself finishes the last */
} xf_client_call;

/* A member of the backend's own struct for an operation. Zero it, and fill in the first part. */
struct xf_exchange {
    const xf_exchange_methods *methods;
    xf_server *server; /* NULL ends it as failed */
    /* NULL if it serves none. Gets of one key with XF_TRAFFIC_READ may be given each other's
     * `status` and `lease.record`, so they must have no other outcome. */
    xfetch_operation *operation;
    xf_exchange *next; /* makes the list that is handed over; the client overwrites it */
    /* Bytes of value that it sends or expects, if known. A handler may correct it before a step. */
    size_t size;
    xf_traffic traffic;
    /* Whether it may be resent when its connection is lost before the reply. `write` and handlers
     * may change it. An idle connection is checked before one that is not, by a system call. */
    bool repeatable;
    bool insistent; /* it is sent even while the breaker is open */

    /* The client's. A backend may read the first two in `finish`. */
    bool sent;     /* it was written, and a reply that it awaited never came */
    bool silenced; /* and that was because its connection timed out */
    bool written;
    bool spared;    /* it is to end as XF_ENDED_SPARED */
    bool allocated; /* by the client, which frees it and calls its operation's `done` */
    bool batched;   /* one of a large batch */
    unsigned char losses;
    unsigned awaited;
    uint64_t submitted_ns, loans_end;
    xf_link link;
    xf_client_call *call;

    /* See reads.h. */
    uint64_t hash; /* of its key; 0 unless it may share a reply */
    bool marked;   /* it has marked its key as being read by a blocking call */
    bool missed;   /* it joined a read that had already left */
    xf_link riders;
};

static inline xf_text xf_operation_key(const xfetch_operation *operation) {
    return (xf_text){operation->lease.key, operation->lease.key_size};
}

/* Whether it sends a record. */
static inline bool xf_operation_stores(const xfetch_operation *operation) {
    return operation->kind == XFETCH_OP_SET || operation->kind == XFETCH_OP_SWAP ||
           (operation->kind == XFETCH_OP_COMMIT && operation->lease.commit == XFETCH_COMMIT_STORE);
}

/* A lease's operations have no outcome for that but "unknown". */
static inline void xf_operation_lacks_memory(xfetch_operation *operation) {
    if (operation->kind < XFETCH_OP_ACQUIRE || operation->kind > XFETCH_OP_COMMIT)
        operation->status = XFETCH_NO_MEMORY;
}

static inline bool xf_exchange_wanted(const xf_exchange *exchange) {
    const xfetch_operation *operation = exchange->operation;
    return !operation || !operation->wanted || operation->wanted(operation);
}

/* For the client. */

static inline xf_exchange *xf_exchange_at(xf_link *link) {
    return link ? XF_CONTAINER(link, xf_exchange, link) : NULL;
}

static inline xf_awaited *xf_pipeline_at(const xf_pipeline *pipeline, size_t index) {
    return &pipeline->ring[(pipeline->first + index) & (pipeline->capacity - 1)];
}

/* Has the entry's reply skipped. */
static inline void xf_pipeline_blank(xf_pipeline *pipeline, xf_awaited *awaited) {
    if (awaited->exchange) {
        awaited->exchange->awaited--;
        pipeline->owned--;
    }
    awaited->exchange = NULL;
    awaited->handler = NULL;
}

/* Removes the first entry, of which there must be one. */
static inline xf_awaited xf_pipeline_pop(xf_pipeline *pipeline) {
    xf_awaited awaited = *xf_pipeline_at(pipeline, 0);
    xf_pipeline_blank(pipeline, xf_pipeline_at(pipeline, 0));
    pipeline->first = (pipeline->first + 1) & (pipeline->capacity - 1);
    pipeline->count--;
    pipeline->size -= awaited.size;
    return awaited;
}

void xf_pipeline_init(xf_pipeline *pipeline, const xf_net *net, const xf_address *address);

/* Frees the ring. The stream must be closed. */
void xf_pipeline_destroy(xf_pipeline *pipeline);

#endif
