/* The marker says that a key's last result could not be stored: its TTL was 0, or it was too large.
 * Processes that waited for each other's leases would then only take turns, which is slower than no
 * cache at all. So while the marker lasts they recompute side by side, with no lease.
 *
 * It is a not-found record with a TTL of 0, which is never fresh and never served. A release that
 * does not know it sees a miss. Any write of the key replaces or changes it, so a recompute that
 * finds the same marker at its end knows that no write came between. */
#ifndef XF_STORE_MARKER_H
#define XF_STORE_MARKER_H

#include "store/view.h"

bool xf_is_marker(const xf_view *view);

/* Whether the view shows a marker that still applies. */
bool xf_marker_applies(const xf_view *view, uint64_t now_ns);

/* Whether a marker is past the half of its life, and should be replaced. */
bool xf_marker_is_old(const xf_view *marker, uint64_t now_ns);

/* Whether a result is at least as large as the one that the marker says did not fit. */
bool xf_marker_refuses(const xf_view *marker, const xf_view *result);

uint64_t xf_marker_life_ms(const xf_view *marker);

/* Makes the marker for a result. Returns false without memory. */
bool xf_marker_new(const xf_allocator *allocator, const xf_view *result, bool too_large,
                   uint64_t now_ns, xf_view *marker);

#endif
