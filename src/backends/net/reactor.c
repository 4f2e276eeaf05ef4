#include "backends/net/reactor.h"

#include "base/compiler.h"

#include <limits.h>

enum {
    /* How long exchanges wait for a line to open while another is ready. Renewals and bulk traffic
     * have more to gain from a line of their own. */
    HURRY_MS = 25,
    LONG_HURRY_MS = 250,
    SWEEP_MS = 100,
    WAKES_PER_TURN = 16,
    MOST_LOSSES = 2,       /* of connections, before an exchange is given up */
    SHORTEST_AWAIT_MS = 40 /* the kernel times a blocking read in ticks */
};

void xf_reactor_init(xf_reactor *reactor, const xf_net *net, xf_reads *reads,
                     xf_client_call *call) {
    memset(reactor, 0, offsetof(xf_reactor, first_polled));
    reactor->net = net;
    reactor->reads = reads;
    reactor->call = call;
    reactor->review_ns = XF_NEVER;
    reactor->sweep_ns = XF_NEVER;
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
    return xf_exchange_at(xf_list_pop(list));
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
    xf_list_append(&reactor->pending, &exchange->link);
}

/* Its riders are ended in turn as they are routed, if it has spared them. */
static void end(xf_reactor *reactor, xf_exchange *exchange, xf_ending ending) {
    xf_client_call *call = exchange->call;
    xf_reads_end(reactor->reads, exchange, &reactor->net->allocator);
    if (reactor->threaded)
        xf_reads_part(reactor->reads, exchange, &reactor->pending);
    bool spared = exchange->spared;
    exchange->spared = false;
    xfetch_operation *submitted = exchange->allocated ? exchange->operation : NULL;
    xf_sequel sequel = exchange->methods->finish
                           ? exchange->methods->finish(exchange, spared ? XF_ENDED_SPARED : ending)
                           : XF_FINISHED;
    if (sequel == XF_FINISHED && submitted) {
        xf_free(&reactor->net->allocator, exchange);
        submitted->done(submitted);
    }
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

static void adopt(xf_reactor *reactor, xf_line *line) {
    uint64_t hurry_ms = line->lane < XF_LANE_BULK_READS || reactor->call ? HURRY_MS : LONG_HURRY_MS;
    line->hurry_ns =
        xf_after_ms(reactor->now_ns, xf_min(hurry_ms, reactor->net->connect_timeout_ms / 2));
    xf_list_append(&reactor->lines, &line->link);
}

/* The line that a lane has, if it takes exchanges. */
static xf_line *line_in(const xf_server *server, xf_line_lane lane) {
    return server->lanes[lane] && !server->lanes[lane]->overdue ? server->lanes[lane] : NULL;
}

static xf_line *open_lane(xf_reactor *reactor, xf_server *server, xf_line_lane lane,
                          bool last_resort, bool *no_memory) {
    xf_line *line = xf_server_assign(server, lane, last_resort, reactor->now_ns, no_memory);
    if (line) {
        if (server->lanes[lane])
            leave_lane(server->lanes[lane]);
        line->lane = lane;
        server->lanes[lane] = line;
        adopt(reactor, line);
        /* Getting a line has ended their claim to the next one. */
        xf_list_splice(&reactor->pending, &server->parked);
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
        if (line_in(server, lane) || open_lane(reactor, server, lane, false, no_memory))
            return server->lanes[lane];
    if (line_in(server, XF_LANE_READS))
        return server->lanes[XF_LANE_READS];

    /* The renewals' line is shared only if no other can be had, or waited for. */
    xf_line_lane last = server->pooled > 0 ? XF_LANE_BULK_WRITES : XF_LANE_RENEWALS;
    xf_line *other = NULL;
    for (lane = XF_LANE_WRITES; lane <= last && !other; lane++)
        other = line_in(server, lane);
    xf_line *line = open_lane(reactor, server, XF_LANE_READS, !other, no_memory);
    return line ? line : other;
}

/* A blocking call has one line to each server. */
static xf_line *borrowed_line(xf_reactor *reactor, xf_exchange *exchange, bool *no_memory) {
    xf_server *server = exchange->server;
    if (!xf_reads_may_borrow(reactor->reads, exchange))
        return NULL;
    XF_LIST_EACH (link, &reactor->lines) {
        xf_line *line = line_at(link);
        if (line->pipeline.server == server && !xf_server_outdated(server, line) && !line->overdue)
            return line;
    }
    xf_line *line = xf_server_lend(server, exchange->size, reactor->now_ns, no_memory);
    if (line)
        adopt(reactor, line);
    return line;
}

static void enqueue(xf_reactor *reactor, xf_exchange *exchange) {
    xf_server *server = exchange->server;
    bool no_memory = false;
    xf_line *line = reactor->call ? borrowed_line(reactor, exchange, &no_memory)
                                  : shared_line(reactor, server, lane_for(exchange), &no_memory);
    if (line) {
        /* A renewal that has to share a line goes to the front of its queue. */
        bool first = exchange->traffic == XF_TRAFFIC_RENEWAL && line->lane != XF_LANE_RENEWALS;
        xf_list_append(first ? line->queue.next : &line->queue, &exchange->link);
    } else if (no_memory) {
        end(reactor, exchange, XF_ENDED_NO_MEMORY);
    } else if (reactor->call) {
        xf_list_append(&reactor->homeless, &exchange->link);
    } else {
        xf_list_append(&server->parked, &exchange->link);
        reactor->review_ns = xf_min(reactor->review_ns, xf_after_ms(reactor->now_ns, SWEEP_MS));
    }
}

static void route(xf_reactor *reactor, xf_exchange *exchange) {
    exchange->sent = false;
    exchange->silenced = false;
    exchange->written = false;
    if (reactor->threaded)
        xf_reads_part(reactor->reads, exchange, &reactor->pending);
    /* Parked exchanges and their riders come by again and again. */
    if (!exchange->spared && reactor->now_ns >= xf_after_ms(exchange->submitted_ns, SWEEP_MS))
        exchange->spared = !xf_exchange_wanted(exchange);
    if (exchange->spared || reactor->stopping || !exchange->server ||
        !xf_server_admits(exchange->server, exchange, reactor->now_ns))
        end(reactor, exchange, XF_ENDED_FAILED);
    else if (!reactor->threaded || !xf_reads_join(reactor->reads, exchange))
        enqueue(reactor, exchange);
}

/* ---- Looking after lines ---- */

static bool is_old(const xf_reactor *reactor, const xf_exchange *exchange) {
    return reactor->now_ns >= xf_after_ms(exchange->submitted_ns, reactor->net->timeout_ms);
}

/* Resends an exchange of a failed line, or ends it. */
static void rescue(xf_reactor *reactor, xf_exchange *exchange, const xf_line_failure *failure) {
    xf_server *server = exchange->server;
    bool silent = failure->fault == XF_FAULT_TIMEOUT;
    /* Nonsense would only come again. */
    bool safe = !exchange->sent || (exchange->repeatable && failure->fault != XF_FAULT_REFUSED);
    /* One that was only queued is not late while the server answers on other lines. */
    bool late = silent && is_old(reactor, exchange) && (exchange->sent || xf_server_down(server));
    exchange->silenced = exchange->sent && silent;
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
    xf_server *server = line->pipeline.server;
    xf_line_failure failure = {.fault = pipeline->stream.fault,
                               .opening = line->phase != XF_LINE_READY,
                               .needed = xf_line_has_exchanges(line),
                               .writing = xf_line_awaits_write(line)};
    memcpy(failure.cause, pipeline->stream.cause, sizeof failure.cause);
    /* The renewals' line gives up early, so that they have time to try another. */
    bool hasty =
        line->lane == XF_LANE_RENEWALS && !failure.opening && failure.fault == XF_FAULT_TIMEOUT;
    leave_lane(line);
    xf_list_remove(&line->link);
    xf_line_hang_up(line);
    bool excused = pipeline->excused || reactor->stopping;

    xf_link stranded;
    xf_list_init(&stranded);
    xf_line_strand(line, &stranded);
    xf_line_clear(line);
    if (xf_server_discard(server, line, excused || hasty ? NULL : &failure, reactor->now_ns))
        reactor->review_ns = 0;
    if (!excused && !failure.opening && failure.fault == XF_FAULT_REFUSED)
        xf_server_report(server, failure.cause);

    for (xf_exchange *each = pop_exchange(&stranded); each; each = pop_exchange(&stranded)) {
        /* Tries that cost no loss end with timeout_ms, unless the server has run requests. */
        bool free_try = excused || (hasty && (each->repeatable || !each->sent));
        if ((excused && !failure.opening) || (free_try && !is_old(reactor, each)))
            resend(reactor, each);
        else
            rescue(reactor, each, &failure);
    }
}

/* Acts on what a line has just done. The line may be gone afterwards. */
static void settle(xf_reactor *reactor, xf_line *line) {
    xf_server *server = line->pipeline.server;
    xf_fault fault = line->pipeline.stream.fault;
    if (line->opened) {
        xf_server_opened(server, line);
        if (reactor->threaded && !xf_list_empty(&server->parked))
            reactor->review_ns = 0;
    }
    if (line->answered[0] || line->answered[1])
        xf_server_heard(server, line->answered[1], reactor->now_ns);
    line->opened = false;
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
        if (xf_server_return(server, line))
            reactor->review_ns = 0;
    }
    for (xf_exchange *each = pop_exchange(&ended); each; each = pop_exchange(&ended))
        end(reactor, each, fault == XF_FAULT_MEMORY ? XF_ENDED_NO_MEMORY : XF_ENDED_ANSWERED);
}

static bool keeps_waiting(const xf_line *line) {
    return line->phase != XF_LINE_READY && !xf_list_empty(&line->queue);
}

/* Takes the exchanges off a line that is slow to open, if the server has a better one. */
static void hurry(xf_reactor *reactor, xf_line *line) {
    line->hurry_ns = xf_after_ms(reactor->now_ns, HURRY_MS);
    line->overdue = line->pipeline.server->ready > 0;
    if (line->overdue)
        xf_list_splice(&reactor->pending, &line->queue);
}

static uint64_t wake_ns_for(xf_reactor *reactor, const xf_line *line) {
    if (xf_line_has_exchanges(line)) {
        uint64_t span_ms = xf_list_empty(&line->queue) ? reactor->net->timeout_ms : SWEEP_MS;
        reactor->sweep_ns = xf_min(reactor->sweep_ns, xf_after_ms(reactor->now_ns, span_ms));
    }
    uint64_t wake_ns = xf_min(xf_line_wake_ns(line, reactor->now_ns), reactor->sweep_ns);
    return keeps_waiting(line) ? xf_min(wake_ns, line->hurry_ns) : wake_ns;
}

uint64_t xf_reactor_work(xf_reactor *reactor) {
    xf_link *lines = &reactor->lines;
    do {
        bool sweep = reactor->now_ns >= reactor->sweep_ns;
        if (sweep)
            reactor->sweep_ns = XF_NEVER;
        while (!xf_list_empty(&reactor->pending))
            route(reactor, pop_exchange(&reactor->pending));
        for (xf_link *link = lines->next, *next; link != lines; link = next) {
            xf_line *line = line_at(link);
            next = link->next;
            if (sweep)
                xf_line_sweep(line, reactor->now_ns);
            /* Callbacks take time, which must not count as the server's silence. */
            if (line->progressed || !xf_list_empty(&line->queue) || line->phase != XF_LINE_READY)
                reactor->now_ns = xf_now_ns();
            xf_line_advance(line, reactor->now_ns);
            if (keeps_waiting(line) && reactor->now_ns >= line->hurry_ns &&
                !line->pipeline.stream.fault)
                hurry(reactor, line);
            settle(reactor, line);
        }
    } while (!xf_list_empty(&reactor->pending));

    /* Waking a thread takes microseconds. If a crowd were woken in one go, the first callers' next
     * requests would wait for the last caller, and the crowd would stay together for good. */
    wake_sleepers(reactor, WAKES_PER_TURN);
    uint64_t wake_ns = xf_list_empty(&reactor->sleepers) ? XF_NEVER : 0;
    XF_LIST_EACH (link, lines)
        wake_ns = xf_min(wake_ns, wake_ns_for(reactor, line_at(link)));
    return wake_ns;
}

bool xf_reactor_has_exchanges(const xf_reactor *reactor) {
    XF_LIST_EACH (link, &reactor->lines)
        if (xf_line_has_exchanges(line_at(link)))
            return true;
    return false;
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
    return line->pipeline.count > 0 && !line->pipeline.stream.wants_room ? line : NULL;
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
    if (server->target.protocol->notice)
        return review_listener(reactor, server);
    leave_outdated_lanes(server);
    /* Routing a parked exchange mostly ends the claim, with no gap for a blocking caller to use. */
    if (xf_list_empty(&server->parked)) {
        xf_server_end_claim(server);
        return XF_NEVER;
    }
    xf_list_splice(&reactor->pending, &server->parked);
    return xf_after_ms(reactor->now_ns, SWEEP_MS);
}

void xf_reactor_stop(xf_reactor *reactor) {
    reactor->stopping = true;
    while (!xf_list_empty(&reactor->lines))
        close_quietly(reactor, line_at(reactor->lines.next));
    xf_reactor_work(reactor);
}
