/* The method `inspect`: one script for each key, side by side. */
#include "backends/redis/dispatch.h"

enum {
    KEYS_PER_ROUND = 128
};

static void inspect_some(xf_redis *redis, xfetch_inspection *const *inspections, size_t count) {
    xf_inspecting each[KEYS_PER_ROUND];
    xfetch_operation *gets[KEYS_PER_ROUND] = {0};
    for (size_t i = 0; i < count; i++) {
        const xfetch_read *read = &inspections[i]->read;
        each[i] = (xf_inspecting){.get = {.kind = XFETCH_OP_GET,
                                          .status = XFETCH_BACKEND_FAILED,
                                          .lease = {.key = read->key, .key_size = read->key_size}},
                                  .inspection = inspections[i]};
        gets[i] = &each[i].get;
    }
    xf_dispatch(redis, gets, count, XF_VARIANT_INSPECT);
    for (size_t i = 0; i < count; i++) {
        inspections[i]->read.status = gets[i]->status;
        inspections[i]->read.record = gets[i]->lease.record;
    }
}

void xf_redis_inspect(xfetch_backend *backend, xfetch_inspection *const *inspections,
                      size_t count) {
    for (size_t done = 0; done < count; done += KEYS_PER_ROUND)
        inspect_some(xf_redis_of(backend), inspections + done,
                     (size_t)xf_min(count - done, KEYS_PER_ROUND));
}
