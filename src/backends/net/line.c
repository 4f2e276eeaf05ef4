#include "backends/net/line.h"

#include "backends/net/server.h"
#include "backends/net/tls.h"

#include <errno.h>
#include <netdb.h>

enum {
    MOST_AWAITED = 16384,
    MOST_UNWRITTEN_SIZE = 64 << 10, /* what is queued behind this can still be dropped */
    MOST_READS = 8,                 /* in a row, before other connections get their turn */
    CREDIT_NS_PER_BYTE = 10000,     /* what a moving byte adds to the deadline: 100 kB/s will do */
    TRANSIT_SIZE = 16 << 10,        /* a reply that is still unfinished after this is a large one */
    SHORTEST_RENEWAL_PATIENCE_MS = 250
};

static xf_line *line_of(xf_pipeline *pipeline) {
    return XF_CONTAINER(pipeline, xf_line, pipeline);
}

static const xf_protocol *protocol_of(const xf_line *line) {
    return line->pipeline.server->protocol;
}

/* Replies that came before the connection was lost still count. */
static bool readable(const xf_stream *stream) {
    return stream->fault == XF_FAULT_NONE || stream->fault == XF_FAULT_CLOSED;
}

/* ---- The ring ---- */

static xf_awaited *awaited_at(const xf_line *line, size_t index) {
    return &line->ring[(line->first + index) & (line->capacity - 1)];
}

static void free_ring(xf_line *line) {
    if (line->ring != line->first_ring)
        xf_free(&line->pipeline.stream.net->allocator, line->ring);
}

static bool grow_ring(xf_line *line) {
    xf_stream *stream = &line->pipeline.stream;
    size_t capacity = 4 * line->capacity;
    xf_awaited *ring = xf_alloc(&stream->net->allocator, capacity * sizeof *ring);
    if (!ring)
        return xf_stream_fail(stream, XF_FAULT_MEMORY, "out of memory");
    for (size_t i = 0; i < line->count; i++)
        ring[i] = *awaited_at(line, i);
    free_ring(line);
    line->ring = ring;
    line->capacity = capacity;
    line->first = 0;
    return true;
}

void xf_pipeline_await(xf_pipeline *pipeline, xf_exchange *exchange, xf_reply_fn *handler) {
    xf_line *line = line_of(pipeline);
    if (line->count == line->capacity && !grow_ring(line))
        return;
    xf_awaited *awaited = awaited_at(line, line->count);
    *awaited = (xf_awaited){.exchange = exchange, .handler = handler};
    if (exchange) {
        awaited->size = (uint32_t)xf_min(exchange->size, UINT32_MAX);
        awaited->exchanged = true;
        awaited->writes = exchange->traffic != XF_TRAFFIC_READ;
        exchange->awaited++;
        exchange->large |= exchange->size >= XF_LARGE_SIZE;
    }
    line->progressed |= line->count == 0;
    line->awaited_size += awaited->size;
    line->count++;
}

static xf_awaited pop_awaited(xf_line *line) {
    xf_awaited awaited = *awaited_at(line, 0);
    line->first = (line->first + 1) & (line->capacity - 1);
    line->count--;
    line->awaited_size -= awaited.size;
    if (awaited.exchange)
        awaited.exchange->awaited--;
    return awaited;
}

void xf_line_abandon(xf_line *line, xf_exchange *exchange) {
    /* Deadlines mostly pass in the order of the ring, so the search resumes behind the blanks. */
    for (size_t i = line->blanks; exchange->awaited > 0; i++) {
        xf_awaited *awaited = awaited_at(line, i);
        if (awaited->exchange == exchange) {
            awaited->exchange = NULL;
            awaited->handler = NULL;
            exchange->awaited--;
        }
        if (i == line->blanks && !awaited->exchange)
            line->blanks++;
    }
    exchange->line = NULL;
    exchange->sent = true;
}

xf_exchange *xf_line_pop_written(xf_line *line) {
    while (line->count > 0) {
        xf_exchange *exchange = pop_awaited(line).exchange;
        if (exchange && exchange->awaited == 0) {
            exchange->line = NULL;
            exchange->sent = true;
            return exchange;
        }
    }
    return NULL;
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

uint64_t xf_line_deadline_ns(const xf_line *line) {
    if (line->phase < XF_LINE_GREETING)
        return line->phase == XF_LINE_PAUSED ? XF_NEVER : line->deadline_ns;
    if (line->count == 0 || line->progressed)
        return XF_NEVER;
    return line->deadline_ns + line->allowed_size * XF_DIGEST_NS_PER_BYTE;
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

bool xf_line_carries(const xf_line *line, const xf_exchange *exchange) {
    return exchange->large ||
           (line->partial >= TRANSIT_SIZE && awaited_at(line, 0)->exchange == exchange);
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
    if (xf_resolver_start(&pipeline->server->resolver, &pipeline->endpoints))
        try_endpoints(line, EHOSTUNREACH, now_ns);
}

static void check_lookup(xf_line *line, uint64_t now_ns) {
    xf_pipeline *pipeline = &line->pipeline;
    int error = 0;
    bool ended = xf_resolver_ended(&pipeline->server->resolver, &pipeline->endpoints, &error);
    /* With an earlier answer to fall back on, leave time to use it. */
    bool slow = now_ns >= line->started_ns + (line->deadline_ns - line->started_ns) / 2;
    if (pipeline->endpoints.count > 0 && (ended || slow))
        try_endpoints(line, EHOSTUNREACH, now_ns);
    else if (ended)
        xf_stream_fail(&pipeline->stream, error == EAI_AGAIN ? XF_FAULT_TIMEOUT : XF_FAULT_REFUSED,
                       "cannot resolve the host: %s", gai_strerror(error));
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
        protocol_of(line)->greet(pipeline);
    }
}

/* ---- Exchanges ---- */

/* Runs an exchange's `write` or one of its handlers, and notes whether that was its end. */
static void run_step(xf_line *line, xf_exchange *exchange, xf_reply_fn *step) {
    xf_stream *stream = &line->pipeline.stream;
    uint64_t loans_end = stream->loans_end;
    if (step)
        step(&line->pipeline, exchange);
    if (stream->loans_end != loans_end) {
        exchange->loans_end = stream->loans_end;
        exchange->large = true;
    }
    if (exchange->awaited > 0)
        return;
    /* Its owner is about to free bytes that are still queued, so they must never be written. */
    if (exchange->loans_end > stream->written)
        xf_stream_fail(stream, XF_FAULT_REFUSED, "the server answered before the request's end");
    exchange->line = NULL;
    xf_list_append(&line->ended, &exchange->link);
}

static bool has_room(const xf_line *line) {
    const xf_stream *stream = &line->pipeline.stream;
    return !stream->fault && line->count < MOST_AWAITED &&
           stream->queued - stream->written < MOST_UNWRITTEN_SIZE;
}

/* Returns whether it wrote any. One that is past its deadline is left for the holder to end. */
static bool write_exchanges(xf_line *line, uint64_t now_ns) {
    bool wrote = false;
    while (line->queue.count > 0 && has_room(line)) {
        xf_exchange *exchange = XF_CONTAINER(line->queue.exchanges.next, xf_exchange, link);
        if (now_ns >= exchange->deadline.at_ns)
            break;
        if (line->unchecked && !exchange->repeatable) {
            xf_line_read(line, false);
            continue;
        }
        xf_send_queue_remove(&line->queue, exchange);
        exchange->line = line;
        exchange->loans_end = 0;
        exchange->large = false;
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
    if (line->phase == XF_LINE_GREETING && line->count == 0) {
        line->phase = XF_LINE_READY;
        line->opening_ns = now_ns - line->started_ns;
        xf_server_opened(pipeline->server, line);
    }
    if (line->phase == XF_LINE_READY && now_ns >= pipeline->tend_ns) {
        pipeline->tend_ns = XF_NEVER;
        protocol_of(line)->tend(pipeline);
    }
    flush(line);
    while (line->phase == XF_LINE_READY && write_exchanges(line, now_ns))
        flush(line);
    /* A server that hangs up may have said why. */
    if (pipeline->stream.fault == XF_FAULT_CLOSED)
        xf_line_read(line, false);
    if (line->progressed) {
        line->deadline_ns = now_ns + patience_ns(line);
        line->allowed_size = line->awaited_size;
    }
    line->progressed = false;
}

static void reject_extra(xf_stream *stream) {
    xf_stream_fail(stream, XF_FAULT_REFUSED, "the server said more than it was asked");
}

static void take_reply(xf_line *line) {
    xf_pipeline *pipeline = &line->pipeline;
    line->partial = 0;
    line->progressed = true;
    if (line->count == 0 && protocol_of(line)->notice) {
        protocol_of(line)->notice(pipeline);
    } else if (line->count == 0) {
        reject_extra(&pipeline->stream);
    } else {
        xf_awaited awaited = pop_awaited(line);
        line->blanks -= line->blanks > 0;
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
        if (line->count == 0 && !protocol->notice)
            break;
    }
    if (line->count > 0 || protocol->notice || !readable(&pipeline->stream))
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
                       (stream->session || stream->input_end == XF_STREAM_INPUT_SIZE);
    }
}

/* ---- Life cycle ---- */

void xf_line_reset(xf_line *line, xf_server *server, uint64_t start_ns) {
    memset(&line->lane, 0, offsetof(xf_line, pipeline) - offsetof(xf_line, lane));
    line->lane = XF_LINE_LANES;
    line->started_ns = start_ns;
    xf_send_queue_init(&line->queue);
    xf_list_init(&line->ended);
    line->ring = line->first_ring;
    line->capacity = sizeof line->first_ring / sizeof *line->first_ring;

    xf_pipeline *pipeline = &line->pipeline;
    pipeline->server = server;
    pipeline->owner = server->owner;
    pipeline->state = line->state;
    pipeline->tend_ns = XF_NEVER;
    pipeline->excused = false;
    xf_stream_init(&pipeline->stream, server->net, &server->address);
}

void xf_line_hang_up(xf_line *line) {
    if (line->phase >= XF_LINE_GREETING && protocol_of(line)->close)
        protocol_of(line)->close(&line->pipeline);
    /* A request that has been given up must not reach the server after later ones. */
    if (line->count > 0)
        xf_stream_drop_output(&line->pipeline.stream);
    xf_stream_close(&line->pipeline.stream);
}

void xf_line_clear(xf_line *line) {
    free_ring(line);
    xf_line_reset(line, line->pipeline.server, 0);
}
