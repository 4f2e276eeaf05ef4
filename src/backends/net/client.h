/* A pipelined client for any protocol whose replies come in the order of its requests.
 *
 * A backend describes its protocol, adds servers, and hands over exchanges. An exchange is one
 * operation with one server: a request and its reply, or several in a row on one connection.
 *
 *     write ---> xf_pipeline_await ---> parse ---> handler ---> finish
 *                        ^                            |
 *                        +------ a further step ------+
 *
 * Threads. A connection belongs to one thread at a time, which runs all of its callbacks with no
 * lock held. A blocking caller borrows an idle connection and does its own I/O. Everything else is
 * pipelined by the client's one thread, which starts when it is first needed. So no callback may
 * wait, and what callbacks of different connections share must be atomic.
 *
 * Connections. The thread keeps reads, writes and renewals on separate connections to a server,
 * and large values and large batches on two more. When pool_size or the server allows fewer, they
 * share. The one for renewals does not count towards pool_size.
 *
 * Time. An exchange fails timeout_ms after it was submitted, whatever it was waiting for, and its
 * reply is skipped when it comes. Each 1,024 exchanges of one call add one more timeout for those
 * after them, and each MB adds 50 ms. A large value is waited for while its bytes flow. A
 * connection that owes a reply and is silent for timeout_ms is closed.
 *
 * Faults. The client resends what is safe to resend, keeps a breaker for each server, paces
 * reconnects, and logs each cause of a connection's failure once. */
#ifndef XF_NET_CLIENT_H
#define XF_NET_CLIENT_H

#include "backends/net/resolver.h"
#include "backends/net/stream.h"
#include "base/heap.h"
#include "base/list.h"

#include <xfetch/backend.h>

typedef struct xf_client xf_client;
typedef struct xf_server xf_server;
typedef struct xf_exchange xf_exchange;

/* What a protocol sees of a connection. */
typedef struct xf_pipeline {
    xf_server *server;
    void *owner;            /* as given to xf_client_add */
    void *state;            /* the protocol's: `state_size` bytes, zeroed before `greet` */
    xf_endpoints endpoints; /* all that the server's name resolved to */
    uint64_t tend_ns;       /* the protocol's: when to call `tend`; XF_NEVER at first */
    /* The protocol sets this, in `close` at the latest, when the connection's failure is no news
     * about the server and nothing that is still awaited has run. All of that is then sent again,
     * and nothing is logged. */
    bool excused;
    xf_stream stream; /* send, read and fail the connection through this */
} xf_pipeline;

/* Takes the reply that `parse` has just found. It may send and await more, which continues the
 * exchange on the same connection, and it may fail the stream. */
typedef void xf_reply_fn(xf_pipeline *pipeline, xf_exchange *exchange);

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
    XF_ENDED_FAILED,   /* the server or the connection failed, or the queue is full */
    XF_ENDED_LATE,     /* its deadline passed */
    XF_ENDED_NO_MEMORY,
    XF_ENDED_SPARED /* its operation is no longer wanted, or has the outcome of another read */
} xf_ending;

typedef enum xf_sequel {
    XF_FINISHED, /* the client does not touch the exchange again, so `finish` may have freed it */
    XF_RESEND,   /* start it anew, by the same deadline, on what `server` now is */
    XF_KEPT      /* the backend will pass it to xf_client_resume, soon */
} xf_sequel;

typedef struct xf_exchange_methods {
    /* Sends the first request and awaits its reply. It runs just before the bytes leave, so this is
     * the place to ask `wanted`: an exchange that awaits nothing ends as answered. It runs again,
     * on another connection, when the exchange is resent. */
    void (*write)(xf_pipeline *pipeline, xf_exchange *exchange);
    /* Ends each attempt that the client will not repeat by itself. It may call xf_client_submit. */
    xf_sequel (*finish)(xf_exchange *exchange, xf_ending ending);
} xf_exchange_methods;

/* A member of the backend's own struct for an operation. Zero it, and fill in the first part. */
struct xf_exchange {
    const xf_exchange_methods *methods;
    xf_server *server;           /* NULL ends it as failed */
    xfetch_operation *operation; /* NULL if it serves none */
    xf_exchange *next;           /* makes the list that is handed over; the client overwrites it */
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
    bool batched;  /* one of a large batch */
    bool large;    /* it is waited for as long as its connection lives */
    unsigned char losses;
    unsigned awaited;
    uint64_t submitted_ns, loans_end;
    xf_deadline deadline;
    xf_link link;
    struct xf_send_queue *queue;
    struct xf_line *line;
    struct xf_client_call *call;
};

/* Starts no thread and connects nowhere. `net` must outlive the client; its `config` and
 * `allocator` may change until the first exchange. The client and its servers come from malloc, so
 * both can be made before the backend is attached. NULL without memory. */
xf_client *xf_client_new(const xf_net *net);

/* Ends the thread, fails what is still under way, and frees the servers. Takes NULL. */
void xf_client_free(xf_client *client);

/* In a forked child: forgets the parent's thread, exchanges and connections without touching them
 * or writing to any socket. The servers stay, and none is listened to. */
void xf_client_after_fork(xf_client *client);

/* Adds a server, which lasts as long as the client. Any thread may call it. NULL without memory. */
xf_server *xf_client_add(xf_client *client, const xf_address *address, const xf_protocol *protocol,
                         void *owner);

/* Carries out a list of exchanges side by side, and returns when all are finished. It is not a
 * cancellation point. No callback may call it. */
void xf_client_perform(xf_client *client, xf_exchange *list);

/* The same without waiting. `finish` runs on the client's thread, or in this call if that thread
 * cannot be started. */
void xf_client_submit(xf_client *client, xf_exchange *list);

/* Starts anew, each by its old deadline, a list of exchanges that `finish` kept. */
void xf_client_resume(xf_client *client, xf_exchange *list);

/* Whether the client's thread has been started. */
bool xf_client_threaded(const xf_client *client);

const xf_address *xf_server_address(const xf_server *server);

/* Has every present connection replaced, which looks the name up again. For a server that answers
 * but may be the wrong one. It acts twice a second at most. */
void xf_server_retire(xf_server *server);

/* Has the thread keep one connection open for `notice`, from the time `from_ns` on: 0 for now, and
 * XF_NEVER for no longer. Such a server takes no exchanges, and its faults are not logged. */
void xf_server_listen(xf_server *server, uint64_t from_ns);

#endif
