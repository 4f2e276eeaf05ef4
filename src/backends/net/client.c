/* The client's calls, and its thread. Other threads reach that only through the inbox. */
#include "backends/net/client.h"

#include "backends/net/errand.h"
#include "backends/net/reactor.h"
#include "backends/net/tls.h"
#include "os/thread.h"
#include "os/wakeup.h"

#include <stdlib.h>

enum {
    CROWD = 32,
    LARGE_BATCH = 256,
    ROOM_ON_STACK = 2560 /* for eight operations or so */
};

typedef struct member {
    xf_server server;
    xf_client *client;
    struct member *next;
} member;

struct xf_client {
    const xf_net *net;
    member *_Atomic members; /* only ever added to, at the front */
    atomic_bool started;
    atomic_uint sleepers; /* blocking calls that wait for the thread */
    pthread_t thread;
    xf_reads reads;

    pthread_mutex_t mutex; /* guards the rest */
    xf_link inbox;         /* exchanges */
    xf_link orphans;       /* lines that a blocking call left while they were still busy */
    bool review, stopping;
    bool sleeping; /* the thread is in poll, or about to be, and nobody has woken it */
    bool wakeable; /* `wakeup` is open */
    xf_wakeup wakeup;
};

static void reset(xf_client *client) {
    memset(&client->started, 0, sizeof *client - offsetof(xf_client, started));
    pthread_mutex_init(&client->mutex, NULL);
    xf_list_init(&client->inbox);
    xf_list_init(&client->orphans);
}

xf_client *xf_client_new(const xf_net *net) {
    xf_errands_guard_forks();
    xf_client *client = calloc(1, sizeof *client);
    if (client) {
        client->net = net;
        reset(client);
    }
    return client;
}

xf_server *xf_client_add(xf_client *client, const xf_address *address, const xf_protocol *protocol,
                         void *owner) {
    member *added = calloc(1, sizeof *added);
    if (!added)
        return NULL;
    added->client = client;
    added->server.target = (xf_target){.server = &added->server,
                                       .net = client->net,
                                       .protocol = protocol,
                                       .owner = owner,
                                       .address = *address};
    xf_server_start(&added->server);
    added->next = client->members;
    while (!atomic_compare_exchange_weak(&client->members, &added->next, added)) {
    }
    return &added->server;
}

/* ---- The thread ---- */

/* Returns false when the thread should stop and has nothing left to fail. */
static bool collect(xf_client *client, xf_reactor *reactor) {
    pthread_mutex_lock(&client->mutex);
    client->sleeping = false;
    bool stopping = client->stopping, idle = xf_list_empty(&client->inbox);
    xf_list_splice(&reactor->pending, &client->inbox);
    xf_list_splice(&reactor->lines, &client->orphans);
    if (client->review || stopping)
        reactor->review_ns = 0;
    client->review = false;
    pthread_mutex_unlock(&client->mutex);

    bool stopped = reactor->stopping && idle;
    reactor->now_ns = xf_now_ns();
    if (stopping)
        xf_reactor_stop(reactor);
    return !stopped;
}

/* Returns the descriptor to poll, or -1, and brings `until_ns` forward if need be. */
static int prepare_to_sleep(xf_client *client, uint64_t *until_ns) {
    pthread_mutex_lock(&client->mutex);
    if (!client->wakeable)
        client->wakeable = xf_wakeup_open(&client->wakeup);
    bool busy = !xf_list_empty(&client->inbox) || !xf_list_empty(&client->orphans) ||
                client->review || client->stopping;
    client->sleeping = client->wakeable && !busy;
    pthread_mutex_unlock(&client->mutex);

    /* A process that is out of descriptors can still use the connections that it has. */
    if (busy || !client->wakeable)
        *until_ns = busy ? 0 : xf_min(*until_ns, xf_now_ns() + XF_MS);
    return client->wakeable ? xf_wakeup_fd(&client->wakeup) : -1;
}

static void *run(void *arg) {
    xf_client *client = arg;
    xf_reactor reactor;
    xf_reactor_init(&reactor, client->net, &client->reads, NULL);
    reactor.threaded = true;
    reactor.review_ns = 0;
    while (collect(client, &reactor)) {
        if (reactor.now_ns >= reactor.review_ns) {
            reactor.review_ns = XF_NEVER;
            for (member *each = client->members; each; each = each->next) {
                uint64_t review_ns = xf_reactor_review(&reactor, &each->server);
                reactor.review_ns = xf_min(reactor.review_ns, review_ns);
            }
        }
        uint64_t until_ns = xf_reactor_work(&reactor);
        until_ns = xf_min(until_ns, reactor.review_ns);
        int wakeup_fd = prepare_to_sleep(client, &until_ns);
        if (xf_reactor_wait(&reactor, until_ns, wakeup_fd))
            xf_wakeup_clear(&client->wakeup);
    }
    xf_reactor_destroy(&reactor);
    if (client->net->tls)
        xf_tls_end_thread();
    return NULL;
}

/* Under the mutex. Returns whether the thread runs. */
static bool start(xf_client *client) {
    if (!client->started)
        client->started = xf_thread_start(&client->thread, "xfetch-net", run, client);
    return client->started;
}

static void unlock_and_wake(xf_client *client) {
    bool sleeping = client->sleeping;
    client->sleeping = false;
    pthread_mutex_unlock(&client->mutex);
    if (sleeping) {
        int cancel_state = xf_cancel_hold();
        xf_wakeup_signal(&client->wakeup);
        xf_cancel_restore(cancel_state);
    }
}

/* Gives the thread exchanges and lines. If it cannot be started, they fail and close here. */
static void hand_over(xf_client *client, xf_link *exchanges, xf_link *lines) {
    pthread_mutex_lock(&client->mutex);
    bool started = start(client);
    if (started) {
        xf_list_splice(&client->inbox, exchanges);
        if (lines)
            xf_list_splice(&client->orphans, lines);
    }
    unlock_and_wake(client);
    if (started)
        return;

    int cancel_state = xf_cancel_hold();
    xf_reactor reactor;
    xf_reactor_init(&reactor, client->net, &client->reads, NULL);
    xf_list_splice(&reactor.pending, exchanges);
    if (lines)
        xf_list_splice(&reactor.lines, lines);
    xf_reactor_stop(&reactor);
    xf_reactor_destroy(&reactor);
    xf_cancel_restore(cancel_state);
}

/* Has the thread, if it runs, look over its lanes and parked exchanges. */
static void review(xf_client *client, bool start_thread) {
    pthread_mutex_lock(&client->mutex);
    client->review = true;
    if (start_thread)
        start(client);
    unlock_and_wake(client);
}

bool xf_client_threaded(const xf_client *client) {
    return client->started;
}

const xf_address *xf_server_address(const xf_server *server) {
    return &server->target.address;
}

void xf_server_retire(xf_server *server) {
    if (xf_server_outdate(server))
        review(XF_CONTAINER(server, member, server)->client, false);
}

void xf_server_listen(xf_server *server, uint64_t from_ns) {
    if (atomic_exchange(&server->listen_ns, from_ns) != from_ns)
        review(XF_CONTAINER(server, member, server)->client, from_ns != XF_NEVER);
}

/* ---- Calls ---- */

/* Links the exchanges to `linked`, and returns their number. */
static size_t accept_list(xf_exchange *list, xf_client_call *call, uint64_t now_ns,
                          xf_link *linked) {
    size_t count = 0;
    for (const xf_exchange *exchange = list; exchange; exchange = exchange->next)
        count++;
    for (xf_exchange *exchange = list; exchange; exchange = exchange->next) {
        xf_reads_accept(exchange);
        exchange->submitted_ns = now_ns;
        exchange->batched = count > LARGE_BATCH;
        exchange->losses = 0;
        exchange->call = call;
        xf_list_append(linked, &exchange->link);
    }
    return count;
}

/* Returns once the reactor has no exchange left. */
static void drive(xf_client *client, xf_reactor *reactor) {
    for (;;) {
        uint64_t until_ns = xf_reactor_work(reactor);
        if (!xf_list_empty(&reactor->homeless))
            hand_over(client, &reactor->homeless, NULL);
        if (reactor->review_ns != XF_NEVER)
            review(client, false);
        reactor->review_ns = XF_NEVER;
        if (!xf_reactor_has_exchanges(reactor))
            break;
        xf_reactor_wait(reactor, until_ns, -1);
        if (reactor->finished && reactor->review_ns == XF_NEVER)
            break;
    }
    /* A line that is still opening, or that owes late replies, is worth keeping. */
    if (!xf_list_empty(&reactor->lines))
        hand_over(client, &reactor->homeless, &reactor->lines);
}

void xf_client_perform(xf_client *client, xf_exchange *list) {
    if (!list)
        return;
    int cancel_state = xf_cancel_hold();
    xf_client_call call = {.ended = XF_HANDOFF_INIT};
    xf_reactor reactor;
    xf_reactor_init(&reactor, client->net, &client->reads, &call);
    reactor.now_ns = xf_now_ns();
    atomic_init(&call.left, accept_list(list, &call, reactor.now_ns, &reactor.pending));
    /* A borrowed connection costs the server a read and a write for one request. Beside a crowd's
     * requests, it costs next to nothing. */
    if (client->sleepers < CROWD)
        drive(client, &reactor);
    else
        hand_over(client, &reactor.pending, NULL);
    xf_reactor_destroy(&reactor);

    if (!reactor.finished) {
        client->sleepers++;
        xf_handoff_wait(&call.ended);
        client->sleepers--;
    }
    xf_cancel_restore(cancel_state);
}

void xf_client_submit(xf_client *client, xf_exchange *list) {
    xf_link linked;
    xf_list_init(&linked);
    if (accept_list(list, NULL, xf_now_ns(), &linked) > 0)
        hand_over(client, &linked, NULL);
}

static xf_exchange *make(void *room, xfetch_operation *operation, xf_maker maker) {
    xf_exchange *exchange = memset(room, 0, maker.size);
    exchange->operation = operation;
    exchange->insistent = operation->insistent;
    exchange->traffic = operation->kind == XFETCH_OP_GET     ? XF_TRAFFIC_READ
                        : operation->kind == XFETCH_OP_RENEW ? XF_TRAFFIC_RENEWAL
                                                             : XF_TRAFFIC_WRITE;
    maker.make(exchange, maker.arg);
    return exchange;
}

/* Without memory a batch goes a few at a time, which still frees leases. */
void xf_client_perform_all(xf_client *client, xfetch_operation *const *operations, size_t count,
                           xf_maker maker) {
    _Alignas(max_align_t) char few[ROOM_ON_STACK];
    size_t size = count * maker.size;
    char *all = size > sizeof few ? xf_alloc(&client->net->allocator, size) : NULL;
    char *first = all ? all : few, *last = first + (all ? size : sizeof few) - maker.size;
    for (size_t i = 0; i < count;) {
        xf_exchange *list = NULL, **end = &list;
        for (char *room = first; room <= last && i < count; room += maker.size) {
            *end = make(room, operations[i++], maker);
            end = &(*end)->next;
        }
        xf_client_perform(client, list);
    }
    xf_free(&client->net->allocator, all);
}

void xf_client_submit_all(xf_client *client, xfetch_operation *const *operations, size_t count,
                          xf_maker maker) {
    xf_exchange *list = NULL, **end = &list;
    for (size_t i = 0; i < count; i++) {
        void *room = xf_alloc(&client->net->allocator, maker.size);
        if (!room) {
            xf_operation_lacks_memory(operations[i]);
            operations[i]->done(operations[i]);
            continue;
        }
        *end = make(room, operations[i], maker);
        (*end)->allocated = true;
        end = &(*end)->next;
    }
    xf_client_submit(client, list);
}

void xf_client_resume(xf_client *client, xf_exchange *list) {
    xf_link linked;
    xf_list_init(&linked);
    for (xf_exchange *exchange = list; exchange; exchange = exchange->next)
        xf_list_append(&linked, &exchange->link);
    if (list)
        hand_over(client, &linked, NULL);
}

/* ---- Life cycle ---- */

void xf_client_after_fork(xf_client *client) {
    int cancel_state = xf_cancel_hold();
    for (member *each = client->members; each; each = each->next) {
        xf_server_free_lines(&each->server, true);
        xf_server_start(&each->server);
    }
    /* The wake-up descriptor is left open. A daemon may have closed it and reused its number, and
     * unlike a socket it has no inode of its own to tell by. */
    reset(client);
    xf_cancel_restore(cancel_state);
}

void xf_client_free(xf_client *client) {
    if (!client)
        return;
    int cancel_state = xf_cancel_hold();
    pthread_mutex_lock(&client->mutex);
    client->stopping = true;
    unlock_and_wake(client);
    if (client->started)
        pthread_join(client->thread, NULL);
    if (client->wakeable)
        xf_wakeup_close(&client->wakeup);
    for (member *each = client->members, *next; each; each = next) {
        next = each->next;
        xf_server_free_lines(&each->server, false);
        pthread_mutex_destroy(&each->server.mutex);
        if (xf_resolver_destroy(&each->server.target.resolver))
            free(each);
    }
    pthread_mutex_destroy(&client->mutex);
    free(client);
    xf_cancel_restore(cancel_state);
}
