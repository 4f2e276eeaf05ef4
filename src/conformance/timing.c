/* Checks that records, leases and backoff last as long as asked.
 *
 * Something ended early only if a call that had returned by its deadline saw it gone, and late only
 * if a call begun well after the deadline saw it there. A stalled machine shows neither. */
#include "conformance/trial.h"

#include "base/buffer.h"

enum {
    BRIEF_MS = 120,
    ROUNDING_MS = 2, /* a store may count whole milliseconds */
    GRACE_MS = 3000  /* or whole seconds, rounded up */
};

/* When a call that set a deadline began and returned. */
typedef struct call_times {
    uint64_t begin_ns, end_ns;
} call_times;

static bool still_before(uint64_t begin_ns, uint64_t duration_ms) {
    return xf_now_ns() < xf_after_ms(begin_ns, duration_ms - ROUNDING_MS);
}

static void records_last_for_keep_ms(xf_trial *trial) {
    /* A backend gets one of these wrong if it rounds down to seconds, takes over 30 days for a date
     * as memcached does, counts in 32 bits, or overflows when it adds the time. */
    static const uint64_t keeps_ms[XF_TRIAL_KEYS] = {999,
                                                     XF_HOUR_MS * 24 * 30,
                                                     XF_HOUR_MS * 24 * 30 + 1000,
                                                     (uint64_t)1 << 31,
                                                     ((uint64_t)1 << 32) + 1,
                                                     ((uint64_t)1 << 31) * 1000,
                                                     XFETCH_FOREVER - 1,
                                                     XFETCH_FOREVER};
    xf_sample sample = xf_trial_sample(trial, 1, true);
    uint64_t begin_ns = xf_now_ns();
    for (unsigned i = 0; i < XF_TRIAL_KEYS; i++) {
        xf_key_bytes key = trial->keys[i];
        xfetch_status status = xf_trial_set_bytes(trial, key, &sample, sizeof sample, keeps_ms[i]);
        xf_expect(trial, status == XFETCH_OK, "set with keep_ms %ju gave: %s",
                  (uintmax_t)keeps_ms[i], xfetch_strerror(status));
        /* A brief lease must not cut the record's time short. */
        xfetch_lease lease = xf_trial_lease(trial, key, 1);
        lease.force = 1;
        lease.lease_ms = 1;
        xf_expect_acquire(trial, lease, XFETCH_LEASE_OK, "acquire beside a lasting record");
    }
    xf_trial_pause_ms(BRIEF_MS);
    for (unsigned i = 0; i < XF_TRIAL_KEYS; i++) {
        xf_key_bytes key = trial->keys[i];
        xfetch_record record = {0};
        if (xf_trial_get(trial, key, &record) == XFETCH_OK)
            xf_record_drop(&record);
        else
            xf_expect(trial, !still_before(begin_ns, keeps_ms[i]),
                      "a record with keep_ms %ju was gone early", (uintmax_t)keeps_ms[i]);
    }
}

/* Acquires until the answer changes from `meanwhile` to a grant, which must happen BRIEF_MS after
 * the call `since`. */
static xfetch_lease await_grant(xf_trial *trial, xfetch_lease lease, xfetch_lease_answer meanwhile,
                                call_times since, const char *what) {
    for (;; xf_trial_pause_ms(5)) {
        bool overdue = xf_now_ns() > xf_after_ms(since.end_ns, BRIEF_MS + GRACE_MS);
        if (xf_trial_ask(trial, trial->methods->acquire, &lease) != meanwhile)
            break;
        if (!xf_expect(trial, !overdue, "%s of %d ms did not end", what, BRIEF_MS))
            return lease;
    }
    xf_expect_answer(trial, lease.answer, XFETCH_LEASE_OK, what);
    xf_expect(trial, !still_before(since.begin_ns, BRIEF_MS), "%s of %d ms ended early", what,
              BRIEF_MS);
    return lease;
}

static void a_lease_lasts_for_lease_ms_and_then_passes_on(xf_trial *trial) {
    xf_key_bytes key = trial->keys[0];
    xf_sample old = xf_trial_sample(trial, 1, false), late = xf_trial_sample(trial, 2, true);
    xf_trial_set(trial, key, &old);
    xfetch_lease holder = xf_trial_lease(trial, key, 1), rival = xf_trial_lease(trial, key, 2);
    holder.lease_ms = BRIEF_MS;

    call_times acquired = {xf_now_ns(), 0};
    xf_acquire_free_key(trial, holder);
    acquired.end_ns = xf_now_ns();
    await_grant(trial, rival, XFETCH_LEASE_HELD, acquired, "a lease");

    xf_expect_renew(trial, holder, XFETCH_LEASE_LOST, "renew with a replaced token");
    xf_expect_commit(trial, xf_storing(holder, &late), XFETCH_LEASE_LOST,
                     "commit with a replaced token");
    xf_expect_sample(trial, key, &old, "after a lease passed on");
    xf_expect_commit(trial, rival, XFETCH_LEASE_OK, "commit by the next holder");
}

static void renew_extends_a_lease(xf_trial *trial) {
    xf_key_bytes key = trial->keys[0];
    xfetch_lease holder = xf_trial_lease(trial, key, 1);

    /* On a slow machine the first lease may lapse before it is renewed: then try a longer one. */
    for (uint64_t first_ms = BRIEF_MS;; first_ms *= 2) {
        xf_trial_remove(trial, key);
        uint64_t begin_ns = xf_now_ns();
        holder.lease_ms = first_ms;
        xf_acquire_free_key(trial, holder);
        holder.lease_ms = XFETCH_FOREVER;
        if (xf_trial_ask(trial, trial->methods->renew, &holder) == XFETCH_LEASE_LOST &&
            !still_before(begin_ns, first_ms))
            continue;
        xf_expect_answer(trial, holder.answer, XFETCH_LEASE_OK, "renew by the holder");
        xf_trial_pause_ms(first_ms + BRIEF_MS / 4);
        break;
    }
    xf_expect_acquire(trial, xf_trial_lease(trial, key, 2), XFETCH_LEASE_HELD,
                      "acquire during a renewed lease");
}

static void backoff_ends_and_failures_are_remembered(xf_trial *trial) {
    xf_key_bytes key = trial->keys[0];
    xfetch_lease holder = xf_trial_lease(trial, key, 1);
    xf_acquire_free_key(trial, holder);

    call_times committed = {xf_now_ns(), 0};
    xf_commit_failure(trial, holder, BRIEF_MS, 7);
    committed.end_ns = xf_now_ns();
    xfetch_lease next = await_grant(trial, xf_trial_lease(trial, key, 2), XFETCH_LEASE_BACKOFF,
                                    committed, "a backoff");
    xf_expect(trial, next.failures == 7, "the grant had %u failures and not 7", next.failures);

    xf_commit_failure(trial, next, XFETCH_FOREVER, 8);
    xf_expect_acquire(trial, holder, XFETCH_LEASE_BACKOFF, "acquire during the longest backoff");
}

static void the_clock_counts_nanoseconds(xf_trial *trial) {
    uint64_t begin_ns = xf_now_ns(), first_ns = xf_trial_now_ns(trial);
    xf_trial_pause_ms(BRIEF_MS);
    uint64_t second_ns = xf_trial_now_ns(trial), real_ns = xf_now_ns() - begin_ns;
    uint64_t passed_ns = xf_span(first_ns, second_ns);
    xf_expect(trial, second_ns < XF_NEVER, "now_ns is past the largest expiry");
    xf_expect(trial, passed_ns >= BRIEF_MS * XF_MS / 2 && passed_ns <= 2 * real_ns,
              "now_ns moved by %ju in %ju ns", (uintmax_t)passed_ns, (uintmax_t)real_ns);
}

const xf_check xf_timing_checks[] = {
    XF_CHECK(records_last_for_keep_ms),
    XF_CHECK_WITH(acquire, a_lease_lasts_for_lease_ms_and_then_passes_on),
    XF_CHECK_WITH(acquire, renew_extends_a_lease),
    XF_CHECK_WITH(acquire, backoff_ends_and_failures_are_remembered),
    XF_CHECK_WITH(now_ns, the_clock_counts_nanoseconds),
    {0}};
