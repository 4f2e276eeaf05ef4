#include "api/frame.h"

/* The library's only thread-local variable. It is NULL outside a callback. */
static _Thread_local const xf_frame *innermost;

void xf_frame_push(xf_frame *frame, struct xf_driver *driver, const xfetch_cache *cache) {
    *frame = (xf_frame){driver, cache, innermost, NULL};
    innermost = frame;
}

void xf_frame_pop(const xf_frame *frame) {
    innermost = frame->outer;
}

struct xf_driver *xf_enclosing_driver(const xfetch_cache *cache) {
    const xf_frame *frame = innermost;
    while (frame && (frame->cache != cache || (frame->ended && atomic_load(frame->ended))))
        frame = frame->outer;
    return frame ? frame->driver : NULL;
}

bool xf_in_any_callback(void) {
    return innermost != NULL;
}
