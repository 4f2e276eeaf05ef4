/* A frame names the callback that a thread is inside, which is how a nested call finds the
 * recompute that it is part of. */
#ifndef XF_API_FRAME_H
#define XF_API_FRAME_H

#include <stdatomic.h>
#include <stdbool.h>
#include <xfetch/xfetch.h>

typedef struct xf_frame {
    struct xf_driver *driver;
    const xfetch_cache *cache;
    const struct xf_frame *outer;
    const atomic_bool *ended; /* may be NULL; once set, the frame no longer counts */
} xf_frame;

void xf_frame_push(xf_frame *frame, struct xf_driver *driver, const xfetch_cache *cache);
void xf_frame_pop(const xf_frame *frame);

/* The innermost driver of this cache whose callback this thread is inside, or NULL. */
struct xf_driver *xf_enclosing_driver(const xfetch_cache *cache);

/* Whether this thread is inside a callback of any cache. */
bool xf_in_any_callback(void);

#endif
