#include "store/marker.h"

enum {
    SHORTEST_LIFE_MS = 2000,
    LIFE_IN_RECOMPUTES = 8,
    VALUE_SIZE = 8 /* the size of the value that did not fit, or 0 */
};

bool xf_is_marker(const xf_view *view) {
    return view->header && view->expiry == 0 && view->size == VALUE_SIZE &&
           xf_record_not_found(view->header) && xf_record_ttl_ms(view->header) == 0;
}

uint64_t xf_marker_life_ms(const xf_view *marker) {
    return xf_max(SHORTEST_LIFE_MS,
                  LIFE_IN_RECOMPUTES * xf_record_delta_ns(marker->header) / XF_MS);
}

/* A marker from a clock that is ahead of ours, or that has since stepped back, ages too. */
static uint64_t age_ms(const xf_view *marker, uint64_t now_ns) {
    return xf_distance(xf_record_written_ns(marker->header), now_ns) / XF_MS;
}

bool xf_marker_applies(const xf_view *view, uint64_t now_ns) {
    return xf_is_marker(view) && age_ms(view, now_ns) < xf_marker_life_ms(view);
}

bool xf_marker_is_old(const xf_view *marker, uint64_t now_ns) {
    return age_ms(marker, now_ns) >= xf_marker_life_ms(marker) / 2;
}

bool xf_marker_refuses(const xf_view *marker, const xf_view *result) {
    uint64_t refused = xf_load_le(xf_view_value(marker), VALUE_SIZE);
    return refused > 0 && result->size >= refused;
}

bool xf_marker_new(const xf_allocator *allocator, const xf_view *result, bool too_large,
                   uint64_t now_ns, xf_view *marker) {
    unsigned char value[VALUE_SIZE];
    xf_store_le(value, VALUE_SIZE, too_large ? result->size : 0);
    xf_draft draft = {0};
    if (xf_draft_fill(&draft, allocator, value, VALUE_SIZE) != XFETCH_OK)
        return false;
    unsigned char *bytes = draft.bytes;
    xf_header header = {
        .not_found = true, .delta_ns = xf_record_delta_ns(result->header), .written_ns = now_ns};
    *marker = xf_draft_seal(&draft, &header, true);
    /* An expiry of 0 is in the past on every clock, and an expire still changes it. */
    xf_store_le(bytes + XFETCH_RECORD_EXPIRY_OFFSET, 8, 0);
    marker->expiry = 0;
    return true;
}
