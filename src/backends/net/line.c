#include "backends/net/line.h"

#include "backends/net/errand.h"
#include "backends/net/tls.h"

#include <errno.h>
#include <netdb.h>

enum {
    /* The size of a reply may be a surprise, so no more are awaited than it takes to keep the
     * server busy: so many, and one more for each microsecond of a round trip. */
    FEWEST_AWAITED = 1024,
    MOST_AWAITED = 16384,
    SURPRISE_WEIGHT = 64, /* about so many replies make the average */
    /* What is expected of the first replies. Near a server, caution costs a short round trip. */
    NEAR_SURPRISE = 1 << 20,
    FAR_SURPRISE = 16 << 10,

    MOST_UNWRITTEN_SIZE = 64 << 10, /* what is queued behind this can still be dropped */
    MOST_READS = 8,                 /* in a row, before other connections get their turn */
    CREDIT_NS_PER_BYTE = 10000,     /* what a moving byte adds to the deadline: 100 kB/s will do */
    DIGEST_NS_PER_BYTE = 50, /* how much longer a server may think for each byte of a value */
    HUGE_SIZE = 2 * XF_WINDOW_SIZE,
    SHORTEST_RENEWAL_PATIENCE_MS = 250
};

static const xf_protocol *protocol_of(const xf_line *line) {
    return line->target->protocol;
}

/* Replies that came before the connection was lost still count. */
static bool readable(const xf_stream *stream) {
    return stream->fault == XF_FAULT_NONE || stream->fault == XF_FAULT_CLOSED;
}

/* ---- Time ---- */

/* A renewal that waited out the whole timeout on a dead connection could cost the lease. */
static uint64_t patience_ns(const xf_line *line) {
    uint64_t timeout_ns = line->pipeline.stream.net->timeout_ms * XF_MS;
    if (line->lane != XF_LANE_RENEWALS || line->phase != XF_LINE_READY)
        return timeout_ns;
    return xf_min(timeout_ns, xf_max(SHORTEST_RENEWAL_PATIENCE_MS * XF_MS, 3 * line->opening_ns));
}

static void credit(xf_line *line, uint64_t size) {
    line->deadline_ns =
        xf_min(line->deadline_ns + size * CREDIT_NS_PER_BYTE, xf_now_ns() + patience_ns(line));
}

static uint64_t own_deadline_ns(const xf_line *line) {
    return line->deadline_ns + line->allowed_size * DIGEST_NS_PER_BYTE;
}

uint64_t xf_line_deadline_ns(const xf_line *line) {
    if (line->phase < XF_LINE_GREETING)
        return line->phase == XF_LINE_PAUSED ? XF_NEVER : line->deadline_ns;
    if (line->pipeline.count == 0 || line->progressed)
        return XF_NEVER;
    return xf_max(own_deadline_ns(line), line->target->busy_ns);
}

/* Starts the clock of the server's silence anew, if it has spoken or has just been asked. */
static void keep_time(xf_line *line, uint64_t now_ns) {
    xf_pipeline *pipeline = &line->pipeline;
    if (line->progressed && line->asked_ns)
        line->round_trip_ns = xf_span(line->asked_ns, now_ns);
    if (line->progressed || pipeline->begun) {
        line->asked_ns = pipeline->begun ? now_ns : 0;
        line->deadline_ns = now_ns + patience_ns(line);
        line->allowed_size = pipeline->size;
    }
    if (line->allowed_size >= HUGE_SIZE)
        line->target->busy_ns = own_deadline_ns(line);
    line->progressed = false;
    pipeline->begun = false;
}

/* An endpoint that swallows packets must leave time for the others. */
static uint64_t endpoint_deadline_ns(const xf_line *line) {
    size_t left = line->pipeline.endpoints.count - line->endpoint + 1;
    return line->dialled_ns + xf_span(line->dialled_ns, line->deadline_ns) / left;
}

uint64_t xf_line_wake_ns(const xf_line *line, uint64_t now_ns) {
    if (line->unread)
        return now_ns;
    switch (line->phase) {
    case XF_LINE_PAUSED:
        return line->started_ns;
    case XF_LINE_RESOLVING:
        /* The lookup has no descriptor to wait on. Asking less and less often costs little. */
        return xf_min(line->deadline_ns, now_ns + 1 + xf_span(line->started_ns, now_ns) / 4);
    case XF_LINE_CONNECTING:
        return endpoint_deadline_ns(line);
    case XF_LINE_READY:
        return xf_min(xf_line_deadline_ns(line), line->pipeline.tend_ns);
    default:
        return xf_line_deadline_ns(line);
    }
}

void xf_line_expire(xf_line *line) {
    xf_stream *stream = &line->pipeline.stream;
    if (line->phase == XF_LINE_RESOLVING)
        xf_stream_fail(stream, XF_FAULT_TIMEOUT, "cannot resolve the host: %s",
                       gai_strerror(EAI_AGAIN));
    else
        xf_stream_fail_errno(
            stream, line->phase == XF_LINE_CONNECTING ? "cannot connect" : "no reply", ETIMEDOUT);
}

/* ---- Opening ---- */

/* Goes through the endpoints that are left, unless `error` says that the last one is in use. */
static void try_endpoints(xf_line *line, int error, uint64_t now_ns) {
    xf_pipeline *pipeline = &line->pipeline;
    while (error && error != EINPROGRESS && line->endpoint < pipeline->endpoints.count) {
        error = xf_stream_connect(&pipeline->stream, &pipeline->endpoints.each[line->endpoint]);
        line->endpoint++;
    }
    line->dialled_ns = now_ns;
    line->phase = error ? XF_LINE_CONNECTING : XF_LINE_SHAKING;
    if (error && error != EINPROGRESS)
        xf_stream_fail_errno(&pipeline->stream, "cannot connect", error);
}

static void start_opening(xf_line *line, uint64_t now_ns) {
    xf_pipeline *pipeline = &line->pipeline;
    line->started_ns = now_ns;
    line->deadline_ns = xf_after_ms(now_ns, pipeline->stream.net->connect_timeout_ms);
    line->phase = XF_LINE_RESOLVING;
    if (xf_resolver_start(&line->target->resolver, &pipeline->endpoints))
        try_endpoints(line, EHOSTUNREACH, now_ns);
}

static void check_lookup(xf_line *line, uint64_t now_ns) {
    xf_pipeline *pipeline = &line->pipeline;
    int error = 0;
    bool ended = xf_resolver_ended(&line->target->resolver, &pipeline->endpoints, &error);
    /* With an earlier answer to fall back on, leave time to use it. */
    bool slow = now_ns >= line->started_ns + (line->deadline_ns - line->started_ns) / 2;
    if (pipeline->endpoints.count > 0 && (ended || slow))
        try_endpoints(line, EHOSTUNREACH, now_ns);
    else if (ended)
        xf_stream_fail(&pipeline->stream, error == EAI_AGAIN ? XF_FAULT_TIMEOUT : XF_FAULT_REFUSED,
                       "cannot resolve the host: %s", gai_strerror(error));
}

/* Logging in may call the program's hook for credentials. */
static void introduce(xf_line *line, void (*step)(xf_pipeline *pipeline)) {
    xf_errand_begin(XF_ERRAND_SLOW);
    step(&line->pipeline);
    xf_errand_end(XF_ERRAND_SLOW);
}

static void go_on_opening(xf_line *line, uint64_t now_ns) {
    xf_pipeline *pipeline = &line->pipeline;
    xf_stream *stream = &pipeline->stream;
    if (line->phase == XF_LINE_PAUSED && now_ns >= line->started_ns)
        start_opening(line, now_ns);
    else if (line->phase == XF_LINE_RESOLVING)
        check_lookup(line, now_ns);
    else if (line->phase == XF_LINE_CONNECTING && line->polled)
        try_endpoints(line, xf_stream_connected(stream), now_ns);
    else if (line->phase == XF_LINE_CONNECTING && now_ns >= endpoint_deadline_ns(line))
        try_endpoints(line, ETIMEDOUT, now_ns);
    line->polled = false;

    if (line->phase == XF_LINE_SHAKING && (!stream->net->tls || xf_tls_handshake(stream))) {
        line->phase = XF_LINE_GREETING;
        memset(line->state, 0, protocol_of(line)->state_size);
        introduce(line, protocol_of(line)->greet);
    }
}

/* ---- Exchanges ---- */

/* Runs an exchange's `write` or one of its handlers, and notes whether that was its end. */
static void run_step(xf_line *line, xf_exchange *exchange, xf_reply_fn *step) {
    xf_stream *stream = &line->pipeline.stream;
    uint64_t loans_end = stream->loans_end;
    if (step)
        step(&line->pipeline, exchange);
    if (stream->loans_end != loans_end)
        exchange->loans_end = stream->loans_end;
    if (exchange->awaited > 0)
        return;
    /* Its owner is about to free bytes that are still queued, so they must never be written. */
    if (exchange->loans_end > stream->written)
        xf_stream_fail(stream, XF_FAULT_REFUSED, "the server answered before the request's end");
    xf_list_append(&line->ended, &exchange->link);
}

static void spare(xf_line *line, xf_exchange *exchange) {
    exchange->spared = true;
    xf_list_append(&line->ended, &exchange->link);
}

static void sweep_list(xf_line *line, xf_link *exchanges) {
    for (xf_link *link = exchanges->next, *next; link != exchanges; link = next) {
        next = link->next;
        if (!xf_exchange_wanted(xf_exchange_at(link))) {
            xf_list_remove(link);
            spare(line, xf_exchange_at(link));
        }
    }
}

void xf_line_sweep(xf_line *line, uint64_t now_ns) {
    xf_pipeline *pipeline = &line->pipeline;
    sweep_list(line, &line->queue);
    XF_LIST_EACH (link, &line->queue)
        sweep_list(line, &xf_exchange_at(link)->riders);
    for (size_t i = 0; i < pipeline->count; i++) {
        xf_awaited *awaited = xf_pipeline_at(pipeline, i);
        xf_exchange *exchange = awaited->exchange;
        if (!exchange ||
            now_ns < xf_after_ms(exchange->submitted_ns, line->target->net->timeout_ms))
            continue;
        sweep_list(line, &exchange->riders);
        if (exchange->awaited == 1 && exchange->loans_end <= pipeline->stream.written &&
            xf_list_empty(&exchange->riders) && !xf_exchange_wanted(exchange)) {
            xf_pipeline_blank(pipeline, awaited);
            exchange->sent = true;
            spare(line, exchange);
        }
    }
}

/* A renewal is small, and waits for no other traffic even where it has to share a line. */
static bool has_room(const xf_line *line, const xf_exchange *exchange) {
    const xf_pipeline *pipeline = &line->pipeline;
    const xf_stream *stream = &pipeline->stream;
    if (stream->fault || stream->queued - stream->written >= MOST_UNWRITTEN_SIZE)
        return false;
    return exchange->traffic == XF_TRAFFIC_RENEWAL ||
           (pipeline->count < xf_min(FEWEST_AWAITED + line->round_trip_ns / XF_US, MOST_AWAITED) &&
            pipeline->size + pipeline->count * line->surprise < XF_WINDOW_SIZE);
}

/* Returns whether it wrote any. */
static bool write_exchanges(xf_line *line) {
    bool wrote = false;
    while (!xf_list_empty(&line->queue) && has_room(line, xf_exchange_at(line->queue.next))) {
        xf_exchange *exchange = xf_exchange_at(line->queue.next);
        if (line->unchecked && !exchange->repeatable) {
            xf_line_read(line, false);
            continue;
        }
        xf_list_remove(&exchange->link);
        if (!xf_exchange_wanted(exchange)) {
            spare(line, exchange);
            continue;
        }
        exchange->written = true;
        exchange->loans_end = 0;
        run_step(line, exchange, exchange->methods->write);
        wrote = true;
    }
    return wrote;
}

static void flush(xf_line *line) {
    xf_stream *stream = &line->pipeline.stream;
    uint64_t before = stream->written;
    xf_stream_flush(stream);
    /* Small requests earn nothing: a frozen server's socket goes on taking those for long. */
    if (before < stream->loans_end && stream->written > before)
        credit(line, stream->written - before);
}

void xf_line_advance(xf_line *line, uint64_t now_ns) {
    xf_pipeline *pipeline = &line->pipeline;
    pipeline->stream.wants_room = false;
    if (line->phase < XF_LINE_GREETING)
        go_on_opening(line, now_ns);
    if (line->phase < XF_LINE_GREETING || pipeline->stream.fault)
        return;
    if (line->phase == XF_LINE_GREETING && pipeline->count == 0) {
        line->phase = XF_LINE_READY;
        line->opening_ns = now_ns - line->started_ns;
        line->surprise = xf_line_near(line) ? NEAR_SURPRISE : FAR_SURPRISE;
        line->opened = true;
        line->overdue = false;
    }
    if (line->phase == XF_LINE_READY && now_ns >= pipeline->tend_ns) {
        pipeline->tend_ns = XF_NEVER;
        introduce(line, protocol_of(line)->tend);
    }
    flush(line);
    while (line->phase == XF_LINE_READY && write_exchanges(line))
        flush(line);
    /* A server that hangs up may have said why. */
    if (pipeline->stream.fault == XF_FAULT_CLOSED)
        xf_line_read(line, false);
    keep_time(line, now_ns);
}

static void reject_extra(xf_stream *stream) {
    xf_stream_fail(stream, XF_FAULT_REFUSED, "the server said more than it was asked");
}

/* The first reply of each read is charged with all its bytes, which evens out. */
static void note_surprise(xf_line *line, uint64_t size) {
    if (line->replies < SURPRISE_WEIGHT) {
        line->surprise = (line->surprise * line->replies + size) / (line->replies + 1);
        line->replies++;
    } else {
        line->surprise = (line->surprise * (SURPRISE_WEIGHT - 1) + size) / SURPRISE_WEIGHT;
    }
}

static void take_reply(xf_line *line) {
    xf_pipeline *pipeline = &line->pipeline;
    uint64_t size = line->partial;
    line->partial = 0;
    line->progressed = true;
    if (line->allowed_size >= HUGE_SIZE)
        line->target->busy_ns = xf_after_ms(xf_now_ns(), line->target->net->timeout_ms);
    line->allowed_size = 0;
    if (pipeline->count == 0 && protocol_of(line)->notice) {
        protocol_of(line)->notice(pipeline);
    } else if (pipeline->count == 0) {
        reject_extra(&pipeline->stream);
    } else {
        xf_awaited awaited = xf_pipeline_pop(pipeline);
        if (awaited.exchanged)
            note_surprise(line, xf_span(awaited.size, size));
        if (awaited.exchange)
            run_step(line, awaited.exchange, awaited.handler);
        else if (awaited.handler)
            awaited.handler(pipeline, NULL);
        line->answered[awaited.writes] |= awaited.exchanged && readable(&pipeline->stream);
    }
}

static void take_replies(xf_line *line) {
    xf_pipeline *pipeline = &line->pipeline;
    const xf_protocol *protocol = protocol_of(line);
    while (readable(&pipeline->stream) && protocol->parse(pipeline)) {
        take_reply(line);
        if (pipeline->count == 0 && !protocol->notice)
            break;
    }
    if (pipeline->count > 0 || protocol->notice || !readable(&pipeline->stream))
        return;
    if (line->partial > 0 || xf_stream_input(&pipeline->stream).size > 0)
        reject_extra(&pipeline->stream);
    else if (protocol->rest)
        protocol->rest(pipeline);
}

void xf_line_read(xf_line *line, bool wait) {
    xf_stream *stream = &line->pipeline.stream;
    line->unchecked = false;
    line->unread = true;
    for (unsigned reads = 0; reads < MOST_READS && line->unread; reads++) {
        size_t got = wait && reads == 0 ? xf_stream_await(stream) : xf_stream_receive(stream);
        line->partial += got;
        if (got > 0)
            take_replies(line);
        if (got > 0 && !line->progressed)
            credit(line, got);
        /* A plain socket that did not fill the buffer is empty. TLS gives a record at a time. */
        line->unread = got > 0 && readable(stream) &&
                       (stream->cipher || stream->input_end == XF_STREAM_INPUT_SIZE);
    }
}

/* ---- Life cycle ---- */

void xf_line_reset(xf_line *line) {
    memset(&line->lane, 0, offsetof(xf_line, pipeline) - offsetof(xf_line, lane));
    line->lane = XF_LINE_LANES;
    xf_list_init(&line->queue);
    xf_list_init(&line->ended);
    xf_pipeline_init(&line->pipeline, line->target->net, &line->target->address);
    line->pipeline.server = line->target->server;
    line->pipeline.owner = line->target->owner;
    line->pipeline.state = line->state;
}

void xf_line_hang_up(xf_line *line) {
    if (line->phase >= XF_LINE_GREETING && protocol_of(line)->close)
        protocol_of(line)->close(&line->pipeline);
    /* A request that has been given up must not reach the server after later ones. */
    if (line->pipeline.count > 0)
        xf_stream_drop_output(&line->pipeline.stream);
    if (line->allowed_size >= HUGE_SIZE)
        line->target->busy_ns = 0;
    xf_stream_close(&line->pipeline.stream);
}

void xf_line_strand(xf_line *line, xf_link *exchanges) {
    while (line->pipeline.count > 0) {
        xf_exchange *exchange = xf_pipeline_pop(&line->pipeline).exchange;
        if (exchange && exchange->awaited == 0) {
            exchange->sent = true;
            xf_list_append(exchanges, &exchange->link);
        }
    }
    xf_list_splice(exchanges, &line->queue);
}

void xf_line_clear(xf_line *line) {
    xf_pipeline_destroy(&line->pipeline);
    xf_line_reset(line);
}
