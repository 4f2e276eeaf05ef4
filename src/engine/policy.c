#include "engine/policy.h"

#include "base/sized.h"

#include <math.h>

enum {
    NOT_FOUND_TTL_MS = 5000,
    SHORTEST_GRACE_MS = 50,
    LONGEST_GRACE_MS = 1000,
    MOST_DOUBLINGS = 5
};

const xfetch_policy xf_default_policy = XFETCH_POLICY_INIT;

bool xf_policy_read(const xfetch_policy *given, xfetch_policy *policy) {
    if (given && given->struct_size == sizeof *policy) {
        *policy = *given;
        return xf_policy_valid(policy);
    }
    *policy = xf_default_policy;
    return xf_sized_read(policy, sizeof *policy, given) && xf_policy_valid(policy);
}

bool xf_refreshes_early(const xfetch_policy *policy, const xf_view *view, uint64_t now_ns,
                        double draw) {
    return -(double)xf_record_delta_ns(view->header) * policy->beta * log(draw) >=
           (double)xf_view_left_ns(view, now_ns);
}

static uint64_t stale_window_ms(const xfetch_policy *policy, uint64_t ttl_ms) {
    if (!(policy->strategy & XFETCH_STALE))
        return 0;
    return policy->stale_ms == XFETCH_AUTO ? ttl_ms : policy->stale_ms;
}

static uint64_t error_window_ms(const xfetch_policy *policy, uint64_t ttl_ms) {
    return xf_max(stale_window_ms(policy, ttl_ms), policy->stale_if_error_ms);
}

/* A window of 0 is tested apart: a record expired by a clock ahead of ours ends "in the future". */
static bool within(const xfetch_policy *policy, const xf_view *view, uint64_t window_ms,
                   uint64_t now_ns) {
    uint64_t expiry_ns = xf_min(xf_view_expiry_ns(view), xf_too_old_ns(policy, view));
    window_ms = xf_min(window_ms, xf_record_window_ms(view->header, view->size));
    return (xf_view_left_ns(view, now_ns) > 0 && now_ns < expiry_ns) ||
           (window_ms > 0 && now_ns < xf_after_ms(expiry_ns, window_ms));
}

bool xf_servable(const xfetch_policy *policy, const xf_view *view, uint64_t now_ns) {
    return view->header &&
           within(policy, view, stale_window_ms(policy, xf_record_ttl_ms(view->header)), now_ns);
}

bool xf_servable_on_error(const xfetch_policy *policy, const xf_view *view, uint64_t now_ns) {
    return view->header &&
           within(policy, view, error_window_ms(policy, xf_record_ttl_ms(view->header)), now_ns);
}

uint64_t xf_due_ns(const xfetch_policy *policy, const xf_view *view, uint64_t period_ms) {
    uint64_t too_old_ns = xf_too_old_ns(policy, view);
    uint64_t period_end_ns = xf_after_ms(xf_record_written_ns(view->header), period_ms);
    if (period_ms != XFETCH_AUTO &&
        (period_end_ns < xf_view_expiry_ns(view) || xf_record_not_found(view->header)))
        return xf_min(period_end_ns, too_old_ns);
    /* Early enough for a recompute twice as slow as the last, but never in the TTL's first half. */
    uint64_t ttl_ns = xf_record_ttl_ms(view->header) * XF_MS;
    uint64_t lead_ns = xf_min(ttl_ns / 5 + 2 * xf_record_delta_ns(view->header), ttl_ns / 2);
    return xf_min(xf_span(lead_ns, xf_view_expiry_ns(view)), too_old_ns);
}

uint64_t xf_hold_ms(const xfetch_policy *policy) {
    uint64_t grace_ms =
        xf_min(xf_max(policy->recompute_ms / 4, SHORTEST_GRACE_MS), LONGEST_GRACE_MS);
    return xf_add(policy->recompute_ms, grace_ms);
}

void xf_choose_lifetime(const xfetch_policy *policy, uint64_t origin_ttl_ms,
                        uint64_t origin_stale_ms, double draw, xf_header *header) {
    uint64_t ttl_ms = policy->ttl_ms;
    if (origin_ttl_ms != XFETCH_AUTO)
        ttl_ms = origin_ttl_ms;
    else if (header->not_found)
        ttl_ms = policy->not_found_ttl_ms == XFETCH_AUTO ? xf_min(ttl_ms, NOT_FOUND_TTL_MS)
                                                         : policy->not_found_ttl_ms;
    /* Jitter never reaches 0, which would mean "do not store". */
    if (policy->jitter > 0 && ttl_ms > 0 && ttl_ms < XFETCH_FOREVER)
        ttl_ms -= xf_min((uint64_t)((double)ttl_ms * policy->jitter * draw), ttl_ms - 1);
    header->ttl_ms = ttl_ms;
    header->stale_ms = xf_min(error_window_ms(policy, ttl_ms), origin_stale_ms);
}

static uint64_t doubled(uint64_t ms, unsigned times) {
    return ms > XFETCH_FOREVER >> times ? XFETCH_FOREVER : ms << times;
}

uint64_t xf_backoff_ms(const xfetch_policy *policy, unsigned failures) {
    return doubled(policy->backoff_ms, (unsigned)xf_min(failures - 1, MOST_DOUBLINGS));
}

uint64_t xf_failure_memory_ms(const xfetch_policy *policy) {
    return xf_add(doubled(policy->backoff_ms, MOST_DOUBLINGS + 1), 60000);
}
