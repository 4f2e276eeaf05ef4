/* A pipelined client for any protocol whose replies come in the order of its requests. A backend
 * describes its protocol, adds servers, and hands over exchanges; see pipeline.h.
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
 * Time. Only the server's silence times out, and never a wait in our own queue. A connection that
 * owes a reply and is silent for timeout_ms is closed. Each MB that it awaits adds 50 ms, and a
 * large value is waited for while its bytes flow.
 *
 * Load. A connection bounds the requests and bytes that it has in flight. Other exchanges wait
 * their turn for as long as their operations are wanted, and reads of one key share a reply.
 *
 * Faults. The client resends what is safe to resend, keeps a breaker for each server, paces
 * reconnects, and logs each cause of a connection's failure once. */
#ifndef XF_NET_CLIENT_H
#define XF_NET_CLIENT_H

#include "backends/net/pipeline.h"

typedef struct xf_client xf_client;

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

/* Fills in a backend's struct of `size` bytes, which starts with the exchange. It is zeroed, but
 * for the exchange's `operation`, `insistent`, and the `traffic` that is usual for its kind. */
typedef struct xf_maker {
    size_t size;
    void (*make)(xf_exchange *exchange, void *arg);
    void *arg;
} xf_maker;

/* The same two for operations, as a backend's `perform` and `submit`. */
void xf_client_perform_all(xf_client *client, xfetch_operation *const *operations, size_t count,
                           xf_maker maker);
void xf_client_submit_all(xf_client *client, xfetch_operation *const *operations, size_t count,
                          xf_maker maker);

/* Starts anew a list of exchanges that `finish` kept. */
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
