/* What a policy says about a record. No other code decides that, and all of it is pure. */
#ifndef XF_ENGINE_POLICY_H
#define XF_ENGINE_POLICY_H

#include "base/compiler.h"
#include "store/view.h"

#include <float.h>

static inline bool xf_policy_locks(const xfetch_policy *policy) {
    return policy->strategy & (XFETCH_LOCK | XFETCH_STALE);
}

/* Doubles that are not negative order as their bits do, with infinity and NaN last. Of those with
 * the sign bit, only -0.0 is in range. */
static inline bool xf_between_zero_and(const double *number, double most) {
    uint64_t bits, most_bits;
    uint32_t high; /* which nearly always decides, and needs no 64-bit constant */
    memcpy(&high, (const char *)number + (xf_little_endian(1) == 1 ? 4 : 0), sizeof high);
    memcpy(&most_bits, &most, sizeof most_bits);
    if (XF_LIKELY(high < most_bits >> 32))
        return true;
    memcpy(&bits, number, sizeof bits);
    return bits <= most_bits || bits << 1 == 0;
}

static XF_ALWAYS_INLINE bool xf_policy_valid(const xfetch_policy *policy) {
    uint64_t durations = policy->ttl_ms | policy->stale_ms | policy->stale_if_error_ms |
                         policy->not_found_ttl_ms | policy->wait_ms | policy->backoff_ms |
                         policy->max_age_ms | policy->keep_ms;
    return XF_LIKELY(durations <= XFETCH_FOREVER) && XF_LIKELY((int64_t)policy->recompute_ms > 0) &&
           XF_LIKELY(policy->strategy & (XFETCH_LOCK | XFETCH_EARLY | XFETCH_STALE)) &&
           XF_LIKELY(policy->strategy < 2 * XFETCH_DETACH) &&
           xf_between_zero_and(&policy->beta, DBL_MAX) && xf_between_zero_and(&policy->jitter, 1) &&
           (XF_LIKELY((uintptr_t)policy->retain == (uintptr_t)policy->release) ||
            (policy->retain && policy->release));
}

extern const xfetch_policy xf_default_policy;

/* Copies a caller's policy, of any version or NULL. Returns false when it is invalid. */
bool xf_policy_read(const xfetch_policy *given, xfetch_policy *policy);

/* For a copy that outlasts its call: moves the type into `room`. */
static inline void xf_policy_keep(xfetch_policy *policy, xfetch_type *room) {
    if (policy->type)
        policy->type = memcpy(room, policy->type, sizeof *room);
}

/* When a record becomes too old for the policy's `max_age_ms`. */
static XF_ALWAYS_INLINE uint64_t xf_too_old_ns(const xfetch_policy *policy, const xf_view *view) {
    return XF_LIKELY(policy->max_age_ms == XFETCH_FOREVER)
               ? XF_NEVER
               : xf_after_ms(xf_add(xf_record_written_ns(view->header), 1), policy->max_age_ms);
}

typedef enum xf_standing {
    XF_EXPIRED,
    XF_DUE, /* fresh, but a draw may choose its reader to refresh it */
    XF_HIT
} xf_standing;

/* The rule for a hit. `now_ns` may be up to `lag_ns` behind, and the answer is the worst that the
 * true time could give. It must not be before the record was written. A peek has no policy.
 *
 * With a lock, the first half of a TTL is left alone. A busy key with one refresher at a time would
 * otherwise be refreshed without pause. After that, a draw has 53 bits, so -ln(U) is below 37. */
static XF_ALWAYS_INLINE xf_standing xf_standing_of(const xfetch_policy *policy, const xf_view *view,
                                                   uint64_t now_ns, uint64_t lag_ns) {
    uint64_t age_ns = now_ns - xf_record_written_ns(view->header);
    if (policy && XF_UNLIKELY(policy->max_age_ms != XFETCH_FOREVER) &&
        now_ns + lag_ns >= xf_too_old_ns(policy, view))
        return XF_EXPIRED;
    if (policy && XF_LIKELY(xf_policy_locks(policy)) &&
        XF_LIKELY(xf_view_left_ns(view, now_ns) > age_ns + 2 * lag_ns))
        return XF_HIT;
    uint64_t left_ns = xf_view_left_ns(view, now_ns);
    if (XF_UNLIKELY(left_ns <= lag_ns))
        return XF_EXPIRED;
    bool could_win = policy && policy->strategy & XFETCH_EARLY &&
                     (double)(int64_t)(left_ns - lag_ns) <=
                         37 * policy->beta * (double)(int64_t)xf_record_delta_ns(view->header);
    return XF_UNLIKELY(could_win) ? XF_DUE : XF_HIT;
}

/* The XFetch rule, `now - delta * beta * ln(U) >= expiry`, for a draw U in (0,1]. */
bool xf_refreshes_early(const xfetch_policy *policy, const xf_view *view, uint64_t now_ns,
                        double draw);

/* Whether a record may be served while another caller recomputes it. */
bool xf_servable(const xfetch_policy *policy, const xf_view *view, uint64_t now_ns);

/* Whether a record may stand in for a failure, a timeout or a refusal. */
bool xf_servable_on_error(const xfetch_policy *policy, const xf_view *view, uint64_t now_ns);

/* When a schedule with this period, or XFETCH_AUTO, replaces a record. */
uint64_t xf_due_ns(const xfetch_policy *policy, const xf_view *view, uint64_t period_ms);

/* A new record's TTL and stale window. The origin's TTL and cap may be XFETCH_AUTO; `draw`, in
 * (0,1], is for jitter. */
void xf_choose_lifetime(const xfetch_policy *policy, uint64_t origin_ttl_ms,
                        uint64_t origin_stale_ms, double draw, xf_header *header);

/* How long a recompute keeps its key: `recompute_ms`, and then a grace. An origin that was given
 * what is left of `recompute_ms` as its timeout fails just after that. The grace lets the failure
 * reach the waiters, who would otherwise each ask the struggling origin in turn. */
uint64_t xf_hold_ms(const xfetch_policy *policy);

/* The pause after this many failures in a row, from 1. */
uint64_t xf_backoff_ms(const xfetch_policy *policy, unsigned failures);

/* How long a run of failures is remembered: past the longest pause, so that doubling goes on. */
uint64_t xf_failure_memory_ms(const xfetch_policy *policy);

#endif
