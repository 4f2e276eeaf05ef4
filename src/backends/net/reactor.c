#include "backends/net/reactor.h"

#include "base/compiler.h"

#include <limits.h>

enum {
    MOST_QUEUED = 1 << 17,
    MOST_QUEUED_SIZE = 256 << 20,
    WAKES_PER_TURN = 16,
    MOST_LOSSES = 2,       /* of connections, before an exchange is given up */
    SHORTEST_AWAIT_MS = 40 /* the kernel times a blocking read in ticks */
};

void xf_reactor_init(xf_reactor *reactor, const xf_net *net, xf_client_call *call) {
    memset(reactor, 0, offsetof(xf_reactor, first_polled));
    reactor->net = net;
    reactor->call = call;
    xf_list_init(&reactor->pending);
    xf_list_init(&reactor->homeless);
    xf_list_init(&reactor->lines);
    xf_list_init(&reactor->sleepers);
    reactor->polled = reactor->first_polled;
    reactor->capacity = sizeof reactor->first_polled / sizeof *reactor->first_polled;
}

static void wake_sleepers(xf_reactor *reactor, size_t most) {
    for (; most > 0 && !xf_list_empty(&reactor->sleepers); most--)
        xf_handoff_complete(
            &XF_CONTAINER(xf_list_pop(&reactor->sleepers), xf_client_call, link)->ended);
}

static void free_polled(xf_reactor *reactor) {
    if (reactor->polled != reactor->first_polled)
        xf_free(&reactor->net->allocator, reactor->polled);
}

void xf_reactor_destroy(xf_reactor *reactor) {
    wake_sleepers(reactor, SIZE_MAX);
    free_polled(reactor);
}

static xf_line *line_at(xf_link *link) {
    return XF_CONTAINER(link, xf_line, link);
}

static xf_exchange *pop_exchange(xf_link *list) {
    xf_link *link = xf_list_pop(list);
    return link ? XF_CONTAINER(link, xf_exchange, link) : NULL;
}

/* ---- Ending exchanges ---- */

static void count_finished(xf_reactor *reactor, xf_client_call *call) {
    if (!call || atomic_fetch_sub(&call->left, 1) > 1)
        return;
    if (call == reactor->call)
        reactor->finished = true;
    else
        xf_list_append(&reactor->sleepers, &call->link);
}

static void resend(xf_reactor *reactor, xf_exchange *exchange) {
    xf_heap_remove(&reactor->deadlines, &exchange->deadline);
    xf_list_append(&reactor->pending, &exchange->link);
}

static void end(xf_reactor *reactor, xf_exchange *exchange, xf_ending ending) {
    xf_client_call *call = exchange->call;
    xf_heap_remove(&reactor->deadlines, &exchange->deadline);
    xf_sequel sequel = exchange->methods->finish(exchange, ending);
    if (sequel == XF_RESEND)
        resend(reactor, exchange);
    else if (sequel == XF_FINISHED)
        count_finished(reactor, call);
}

/* ---- Finding a line ---- */

static xf_line_lane lane_for(const xf_exchange *exchange) {
    bool bulk = exchange->batched || exchange->size >= XF_LARGE_SIZE;
    if (exchange->traffic == XF_TRAFFIC_RENEWAL)
        return XF_LANE_RENEWALS;
    if (exchange->traffic == XF_TRAFFIC_WRITE)
        return bulk ? XF_LANE_BULK_WRITES : XF_LANE_WRITES;
    return bulk ? XF_LANE_BULK_READS : XF_LANE_READS;
}

/* The line goes on with what it has, and is given back once it is settled. */
static void leave_lane(xf_line *line) {
    if (line->lane != XF_LINE_LANES)
        line->pipeline.server->lanes[line->lane] = NULL;
    line->lane = XF_LINE_LANES;
}

static void leave_outdated_lanes(xf_server *server) {
    for (xf_line_lane lane = 0; lane < XF_LINE_LANES; lane++)
        if (server->lanes[lane] && xf_server_outdated(server, server->lanes[lane]))
            leave_lane(server->lanes[lane]);
}

static void resend_parked(xf_reactor *reactor, xf_server *server) {
    while (server->parked.count > 0)
        resend(reactor, xf_send_queue_pop(&server->parked));
}

static xf_line *open_lane(xf_reactor *reactor, xf_server *server, xf_line_lane lane,
                          bool last_resort, bool *no_memory) {
    xf_line *line = xf_server_assign(server, lane, last_resort, reactor->now_ns, no_memory);
    if (line) {
        line->lane = lane;
        server->lanes[lane] = line;
        xf_list_append(&reactor->lines, &line->link);
        /* Getting a line has ended their claim to the next one. */
        resend_parked(reactor, server);
    }
    return line;
}

/* The lane's own line, or else the one that will hold it up least. */
static xf_line *shared_line(xf_reactor *reactor, xf_server *server, xf_line_lane lane,
                            bool *no_memory) {
    static const xf_line_lane fallbacks[] = {[XF_LANE_WRITES] = XF_LANE_READS,
                                             [XF_LANE_BULK_READS] = XF_LANE_READS,
                                             [XF_LANE_BULK_WRITES] = XF_LANE_WRITES,
                                             [XF_LANE_RENEWALS] = XF_LANE_WRITES};
    leave_outdated_lanes(server);
    for (; lane != XF_LANE_READS; lane = fallbacks[lane])
        if (server->lanes[lane] || open_lane(reactor, server, lane, false, no_memory))
            return server->lanes[lane];
    if (server->lanes[XF_LANE_READS])
        return server->lanes[XF_LANE_READS];

    xf_line *other = NULL;
    for (lane = XF_LANE_WRITES; lane < XF_LINE_LANES && !other; lane++)
        other = server->lanes[lane];
    xf_line *line = open_lane(reactor, server, XF_LANE_READS, !other, no_memory);
    return line ? line : other;
}

/* A blocking call has one line to each server. */
static xf_line *borrowed_line(xf_reactor *reactor, xf_server *server, bool *no_memory) {
    XF_LIST_EACH (link, &reactor->lines) {
        xf_line *line = line_at(link);
        if (line->pipeline.server == server && !xf_server_outdated(server, line))
            return line;
    }
    xf_line *line = xf_server_lend(server, reactor->now_ns, no_memory);
    if (line)
        xf_list_append(&reactor->lines, &line->link);
    return line;
}

/* A call that has got its first exchange in gets them all in, so a batch of any size works. */
static bool has_room(const xf_send_queue *queue, const xf_exchange *exchange) {
    return (queue->count < MOST_QUEUED && queue->size < MOST_QUEUED_SIZE) ||
           queue->admitted_ns == exchange->submitted_ns;
}

static void enqueue(xf_reactor *reactor, xf_exchange *exchange) {
    xf_server *server = exchange->server;
    bool no_memory = false;
    xf_line *line = reactor->call ? borrowed_line(reactor, server, &no_memory)
                                  : shared_line(reactor, server, lane_for(exchange), &no_memory);
    xf_send_queue *queue = line ? &line->queue : &server->parked;
    if (!line && no_memory) {
        end(reactor, exchange, XF_ENDED_NO_MEMORY);
    } else if (!line && reactor->call) {
        xf_list_append(&reactor->homeless, &exchange->link);
    } else if (!has_room(queue, exchange)) {
        xf_server_complain(server, "requests fail, since too many are queued", reactor->now_ns);
        end(reactor, exchange, XF_ENDED_FAILED);
    } else {
        xf_send_queue_add(queue, exchange);
        xf_heap_set(&reactor->deadlines, &exchange->deadline, exchange->deadline.at_ns);
    }
}

static void route(xf_reactor *reactor, xf_exchange *exchange) {
    exchange->sent = false;
    exchange->silenced = false;
    if (reactor->now_ns >= exchange->deadline.at_ns)
        end(reactor, exchange, XF_ENDED_LATE);
    else if (reactor->stopping || !exchange->server ||
             !xf_server_admits(exchange->server, exchange, reactor->now_ns))
        end(reactor, exchange, XF_ENDED_FAILED);
    else
        enqueue(reactor, exchange);
}

/* ---- Looking after lines ---- */

/* Resends an exchange of a failed line, or ends it. */
static void rescue(xf_reactor *reactor, xf_exchange *exchange, const xf_line_failure *failure) {
    xf_server *server = exchange->server;
    /* Nonsense would only come again. */
    bool safe = !exchange->sent || (exchange->repeatable && failure->fault != XF_FAULT_REFUSED);
    bool late = reactor->now_ns >= exchange->deadline.at_ns;
    exchange->silenced = exchange->sent && failure->fault == XF_FAULT_TIMEOUT;
    if (failure->fault == XF_FAULT_MEMORY) {
        end(reactor, exchange, XF_ENDED_NO_MEMORY);
    } else if (safe && !late && exchange->losses < MOST_LOSSES) {
        exchange->losses++;
        resend(reactor, exchange);
    } else {
        xf_server_report(server, failure->cause);
        end(reactor, exchange, late ? XF_ENDED_LATE : XF_ENDED_FAILED);
    }
}

static XF_NOINLINE void discard(xf_reactor *reactor, xf_line *line) {
    xf_pipeline *pipeline = &line->pipeline;
    xf_server *server = pipeline->server;
    xf_line_failure failure = {.fault = pipeline->stream.fault,
                               .opening = line->phase != XF_LINE_READY,
                               .renewing = line->lane == XF_LANE_RENEWALS,
                               .writing = xf_line_awaits_write(line)};
    memcpy(failure.cause, pipeline->stream.cause, sizeof failure.cause);
    /* The renewals' line gives up early, so that they have time to try another. */
    bool hasty = failure.renewing && !failure.opening && failure.fault == XF_FAULT_TIMEOUT;
    leave_lane(line);
    xf_list_remove(&line->link);
    xf_line_hang_up(line);
    bool excused = pipeline->excused || reactor->stopping;

    xf_link stranded;
    xf_list_init(&stranded);
    for (xf_exchange *each = xf_line_pop_written(line); each; each = xf_line_pop_written(line))
        xf_list_append(&stranded, &each->link);
    for (xf_exchange *each = xf_send_queue_pop(&line->queue); each;
         each = xf_send_queue_pop(&line->queue))
        xf_list_append(&stranded, &each->link);
    xf_line_clear(line);
    xf_server_discard(server, line, excused || hasty ? NULL : &failure, reactor->now_ns);
    if (!excused && !failure.opening && failure.fault == XF_FAULT_REFUSED)
        xf_server_report(server, failure.cause);

    for (xf_exchange *each = pop_exchange(&stranded); each; each = pop_exchange(&stranded)) {
        if (excused || (hasty && (each->repeatable || !each->sent)))
            resend(reactor, each);
        else
            rescue(reactor, each, &failure);
    }
}

/* Acts on what a line has just done. The line may be gone afterwards. */
static void settle(xf_reactor *reactor, xf_line *line) {
    xf_server *server = line->pipeline.server;
    xf_fault fault = line->pipeline.stream.fault;
    if (line->answered[0] || line->answered[1])
        xf_server_heard(server, line->answered[1], reactor->now_ns);
    line->answered[0] = false;
    line->answered[1] = false;

    /* The line is given back first, so that a caller who is woken finds it free. */
    xf_link ended;
    xf_list_init(&ended);
    xf_list_splice(&ended, &line->ended);
    if (fault) {
        discard(reactor, line);
    } else if (line->lane == XF_LINE_LANES && xf_line_settled(line) && !line->unread) {
        xf_list_remove(&line->link);
        xf_server_return(server, line);
    }
    for (xf_exchange *each = pop_exchange(&ended); each; each = pop_exchange(&ended))
        end(reactor, each, fault == XF_FAULT_MEMORY ? XF_ENDED_NO_MEMORY : XF_ENDED_ANSWERED);
}

uint64_t xf_reactor_work(xf_reactor *reactor) {
    xf_link *lines = &reactor->lines;
    do {
        while (!xf_list_empty(&reactor->pending))
            route(reactor, pop_exchange(&reactor->pending));
        for (xf_link *link = lines->next, *next; link != lines; link = next) {
            xf_line *line = line_at(link);
            next = link->next;
            /* Callbacks take time, which must not count as the server's silence. */
            if (line->progressed || line->queue.count > 0 || line->phase != XF_LINE_READY)
                reactor->now_ns = xf_now_ns();
            xf_line_advance(line, reactor->now_ns);
            settle(reactor, line);
        }
    } while (!xf_list_empty(&reactor->pending));

    /* Waking a thread takes microseconds. If a crowd were woken in one go, the first callers' next
     * requests would wait for the last caller, and the crowd would stay together for good. */
    wake_sleepers(reactor, WAKES_PER_TURN);
    uint64_t wake_ns = xf_list_empty(&reactor->sleepers) ? xf_heap_next_ns(&reactor->deadlines) : 0;
    XF_LIST_EACH (link, lines)
        wake_ns = xf_min(wake_ns, xf_line_wake_ns(line_at(link), reactor->now_ns));
    return wake_ns;
}

/* ---- Deadlines ---- */

static void expire_exchange(xf_reactor *reactor, xf_exchange *exchange) {
    uint64_t now_ns = reactor->now_ns, timeout_ns = reactor->net->timeout_ms * XF_MS;
    xf_server *server = exchange->server;
    xf_line *line = exchange->line;
    if (line && xf_line_carries(line, exchange)) {
        xf_heap_set(&reactor->deadlines, &exchange->deadline, now_ns + timeout_ns);
        return;
    }
    if (!line && exchange->queue != &server->parked)
        line = XF_CONTAINER(exchange->queue, xf_line, queue);
    if (exchange->line)
        xf_line_abandon(line, exchange);
    else
        xf_send_queue_remove(exchange->queue, exchange);

    /* A line starts its clock a moment after its first exchange did. If it is silent, the breaker
     * must be open by the time that the caller comes back. */
    if (line && xf_line_deadline_ns(line) <= now_ns + timeout_ns / 8) {
        exchange->silenced = exchange->sent;
        xf_line_expire(line);
        settle(reactor, line);
    } else {
        xf_server_complain(server, "a request timed out: it took longer than timeout_ms", now_ns);
    }
    end(reactor, exchange, XF_ENDED_LATE);
}

static void expire(xf_reactor *reactor) {
    xf_link *lines = &reactor->lines;
    for (xf_link *link = lines->next, *next; link != lines; link = next) {
        xf_line *line = line_at(link);
        next = link->next;
        if (xf_line_deadline_ns(line) <= reactor->now_ns && !line->polled) {
            xf_line_expire(line);
            settle(reactor, line);
        }
    }
    while (xf_heap_next_ns(&reactor->deadlines) <= reactor->now_ns) {
        xf_deadline *due = xf_heap_pop(&reactor->deadlines, reactor->now_ns);
        expire_exchange(reactor, XF_CONTAINER(due, xf_exchange, deadline));
    }
}

/* ---- Waiting ---- */

/* The line of a blocking call that can wait in a read, which saves the poll. */
static xf_line *lone_line(const xf_reactor *reactor, uint64_t until_ns) {
    const xf_link *lines = &reactor->lines;
    uint64_t timeout_ms = reactor->net->timeout_ms;
    if (!reactor->call || xf_list_empty(lines) || lines->next != lines->previous ||
        reactor->net->tls || timeout_ms < SHORTEST_AWAIT_MS ||
        xf_span(reactor->now_ns, until_ns) < timeout_ms * XF_MS * 3 / 4)
        return NULL;
    xf_line *line = line_at(lines->next);
    return line->count > 0 && !line->pipeline.stream.wants_room ? line : NULL;
}

static bool grow_polled(xf_reactor *reactor) {
    struct pollfd *polled =
        xf_alloc(&reactor->net->allocator, 4 * reactor->capacity * sizeof *polled);
    if (!polled)
        return false;
    memcpy(polled, reactor->polled, reactor->capacity * sizeof *polled);
    free_polled(reactor);
    reactor->polled = polled;
    reactor->capacity *= 4;
    return true;
}

/* Fills `polled`, and returns how many it holds. A line that memory does not suffice for fails. */
static size_t gather(xf_reactor *reactor, int wakeup_fd) {
    size_t count = 0;
    if (wakeup_fd >= 0)
        reactor->polled[count++] = (struct pollfd){.fd = wakeup_fd, .events = POLLIN};
    XF_LIST_EACH (link, &reactor->lines) {
        xf_line *line = line_at(link);
        xf_stream *stream = &line->pipeline.stream;
        if (stream->socket < 0)
            continue;
        bool writing = stream->wants_room || line->phase == XF_LINE_CONNECTING;
        if (count < reactor->capacity || grow_polled(reactor))
            reactor->polled[count++] = (struct pollfd){
                .fd = stream->socket, .events = (short)(writing ? POLLIN | POLLOUT : POLLIN)};
        else
            xf_stream_fail(stream, XF_FAULT_MEMORY, "out of memory");
    }
    return count;
}

static bool poll_lines(xf_reactor *reactor, uint64_t until_ns, int wakeup_fd) {
    size_t count = gather(reactor, wakeup_fd);
    uint64_t wait_ms = xf_ms_until(xf_now_ns(), until_ns);
    /* After a failure, such as a signal, no `revents` is set. */
    (void)poll(reactor->polled, (nfds_t)count, (int)xf_min(wait_ms, INT_MAX));
    reactor->now_ns = xf_now_ns();

    const struct pollfd *polled = reactor->polled + (wakeup_fd >= 0);
    xf_link *lines = &reactor->lines;
    for (xf_link *link = lines->next, *next; link != lines; link = next) {
        xf_line *line = line_at(link);
        const xf_stream *stream = &line->pipeline.stream;
        next = link->next;
        short events = 0;
        if (stream->socket >= 0 && !stream->fault) {
            events = polled->revents;
            polled++;
        }
        if (line->phase < XF_LINE_GREETING)
            line->polled = events != 0;
        else if (line->unread || (events & ~POLLOUT))
            xf_line_read(line, false);
        settle(reactor, line);
    }
    return wakeup_fd >= 0 && reactor->polled[0].revents;
}

bool xf_reactor_wait(xf_reactor *reactor, uint64_t until_ns, int wakeup_fd) {
    bool woken = false;
    xf_line *line = lone_line(reactor, until_ns);
    if (line) {
        xf_line_read(line, true);
        reactor->now_ns = xf_now_ns();
        settle(reactor, line);
    } else {
        woken = poll_lines(reactor, until_ns, wakeup_fd);
    }
    expire(reactor);
    return woken;
}

/* ---- The client's thread ---- */

static void close_quietly(xf_reactor *reactor, xf_line *line) {
    line->pipeline.excused = true;
    xf_stream_fail(&line->pipeline.stream, XF_FAULT_CLOSED, "the connection is no longer needed");
    settle(reactor, line);
}

static uint64_t review_listener(xf_reactor *reactor, xf_server *server) {
    xf_line *line = server->lanes[XF_LANE_READS];
    if (line && (server->listen_ns > reactor->now_ns || xf_server_outdated(server, line)))
        close_quietly(reactor, line);
    else if (line)
        return XF_NEVER;
    uint64_t from_ns = xf_server_listen_ns(server);
    if (reactor->stopping || from_ns > reactor->now_ns)
        return from_ns;
    bool no_memory = false;
    line = open_lane(reactor, server, XF_LANE_READS, false, &no_memory);
    return line ? XF_NEVER : reactor->now_ns + XF_SECOND;
}

uint64_t xf_reactor_review(xf_reactor *reactor, xf_server *server) {
    if (server->protocol->notice)
        return review_listener(reactor, server);
    leave_outdated_lanes(server);
    /* Routing a parked exchange ends the claim too, with no gap for a blocking caller to use. */
    if (server->parked.count == 0)
        xf_server_end_claim(server);
    resend_parked(reactor, server);
    return XF_NEVER;
}

void xf_reactor_stop(xf_reactor *reactor) {
    reactor->stopping = true;
    while (!xf_list_empty(&reactor->lines))
        close_quietly(reactor, line_at(reactor->lines.next));
    xf_reactor_work(reactor);
}
