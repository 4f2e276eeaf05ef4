#include "backends/net/pipeline.h"

#include "base/clock.h"

void xf_pipeline_init(xf_pipeline *pipeline, const xf_net *net, const xf_address *address) {
    memset(pipeline, 0, offsetof(xf_pipeline, first_ring));
    pipeline->tend_ns = XF_NEVER;
    pipeline->ring = pipeline->first_ring;
    pipeline->capacity = sizeof pipeline->first_ring / sizeof *pipeline->first_ring;
    xf_stream_init(&pipeline->stream, net, address);
}

void xf_pipeline_destroy(xf_pipeline *pipeline) {
    if (pipeline->ring != pipeline->first_ring)
        xf_free(&pipeline->stream.net->allocator, pipeline->ring);
}

static bool grow_ring(xf_pipeline *pipeline) {
    size_t capacity = 4 * pipeline->capacity;
    xf_awaited *ring = xf_alloc(&pipeline->stream.net->allocator, capacity * sizeof *ring);
    if (!ring)
        return xf_stream_fail(&pipeline->stream, XF_FAULT_MEMORY, "out of memory");
    for (size_t i = 0; i < pipeline->count; i++)
        ring[i] = *xf_pipeline_at(pipeline, i);
    xf_pipeline_destroy(pipeline);
    pipeline->ring = ring;
    pipeline->capacity = capacity;
    pipeline->first = 0;
    return true;
}

void xf_pipeline_await(xf_pipeline *pipeline, xf_exchange *exchange, xf_reply_fn *handler) {
    if (pipeline->count == pipeline->capacity && !grow_ring(pipeline))
        return;
    xf_awaited *awaited = xf_pipeline_at(pipeline, pipeline->count);
    *awaited = (xf_awaited){.exchange = exchange, .handler = handler};
    if (exchange) {
        awaited->size = (uint32_t)xf_min(exchange->size, UINT32_MAX);
        awaited->exchanged = true;
        awaited->writes = exchange->traffic != XF_TRAFFIC_READ;
        exchange->awaited++;
        pipeline->owned++;
    }
    pipeline->begun |= pipeline->count == 0;
    pipeline->size += awaited->size;
    pipeline->count++;
}
