/* Checks of acquire, renew, commit and expire that need no time to pass. */
#include "conformance/trial.h"

#include "base/buffer.h"

#include <stdlib.h>

/* A key that `holder` has acquired and `rival` has not. `old` is stale. */
typedef struct held_key {
    xf_key_bytes key;
    xfetch_lease holder, rival;
    xf_sample old, fresh;
} held_key;

static void hold_key(xf_trial *trial, held_key *held, bool with_record) {
    held->key = trial->keys[0];
    held->holder = xf_trial_lease(trial, held->key, 1);
    held->rival = xf_trial_lease(trial, held->key, 2);
    held->old = xf_trial_sample(trial, 1, false);
    held->fresh = xf_trial_sample(trial, 2, true);
    xf_trial_remove(trial, held->key);
    if (with_record)
        xf_trial_set(trial, held->key, &held->old);
    xf_acquire_free_key(trial, held->holder);
}

static void expect_failures(xf_trial *trial, xfetch_lease lease, unsigned failures,
                            const char *when) {
    lease.force = 1;
    lease = xf_expect_acquire(trial, lease, XFETCH_LEASE_OK, when);
    xf_expect(trial, lease.failures == failures, "%s: the grant had %u failures and not %u", when,
              lease.failures, failures);
}

static void one_token_holds_a_key(xf_trial *trial) {
    for (int with_record = 0; with_record <= 1; with_record++) {
        held_key held;
        hold_key(trial, &held, with_record);
        xf_expect_acquire(trial, held.rival, XFETCH_LEASE_HELD, "acquire of a held key");
        held.rival.force = 1;
        xf_expect_acquire(trial, held.rival, XFETCH_LEASE_HELD, "forced acquire of a held key");
        xf_expect_sample(trial, held.key, with_record ? &held.old : NULL, "during a lease");
        xf_expect_renew(trial, held.holder, XFETCH_LEASE_OK, "renew by the holder");
        xf_expect_sample(trial, held.key, with_record ? &held.old : NULL, "after renew");
    }
}

static void acquire_finds_only_a_different_fresh_record(xf_trial *trial) {
    held_key held;
    hold_key(trial, &held, false);
    xf_trial_set(trial, held.key, &held.fresh);
    xfetch_lease found = held.rival;
    found.seen_id = xf_record_id(&held.fresh) ^ 1;
    trial->methods->acquire(trial->backend, &(xfetch_lease *){&found}, 1);
    if (xf_expect_answer(trial, found.answer, XFETCH_LEASE_FOUND,
                         "acquire beside a new fresh record"))
        xf_expect_lent(trial, XFETCH_OK, &found.record, &held.fresh, sizeof held.fresh, "acquire");

    held.holder.seen_id = xf_record_id(&held.fresh);
    xf_expect_acquire(trial, held.holder, XFETCH_LEASE_OK,
                      "acquire with the record's id as seen_id");
    xf_expect_acquire(trial, held.rival, XFETCH_LEASE_FOUND, "a fresh record comes before a lease");
    xf_expect_commit(trial, held.holder, XFETCH_LEASE_OK, "commit after a rival found the record");
    held.holder.seen_id = 0;
    held.holder.force = 1;
    xf_expect_acquire(trial, held.holder, XFETCH_LEASE_OK, "forced acquire beside a fresh record");
    xf_commit_failure(trial, held.holder, XF_HOUR_MS, 1);
    xf_expect_acquire(trial, held.rival, XFETCH_LEASE_FOUND, "a fresh record comes before backoff");
}

static void commit_frees_the_lease_and_applies_its_action(xf_trial *trial) {
    for (int action = XFETCH_COMMIT_KEEP; action <= XFETCH_COMMIT_FAILURE; action++) {
        held_key held;
        hold_key(trial, &held, true);
        xf_commit_failure(trial, held.holder, 0, 3);
        expect_failures(trial, held.holder, 3, "acquire after a failure without backoff");

        const struct {
            xfetch_lease lease;
            const xf_sample *record;
            unsigned failures;
            const char *when;
        } cases[] = {{held.holder, &held.old, 3, "after COMMIT_KEEP"},
                     {xf_storing(held.holder, &held.fresh), &held.fresh, 0, "after COMMIT_STORE"},
                     {xf_removing(held.holder), NULL, 0, "after COMMIT_REMOVE"},
                     {xf_failing(held.holder, 0, 4), &held.old, 4, "after COMMIT_FAILURE"}};
        xf_expect_commit(trial, cases[action].lease, XFETCH_LEASE_OK, "commit by the holder");
        xf_expect_sample(trial, held.key, cases[action].record, cases[action].when);
        xf_expect_renew(trial, held.holder, XFETCH_LEASE_LOST, "renew after commit");
        xf_expect_commit(trial, xf_removing(held.holder), XFETCH_LEASE_LOST, "a second commit");
        expect_failures(trial, held.rival, cases[action].failures, cases[action].when);
    }
}

static void expect_token_refused(xf_trial *trial, xfetch_lease lease, const char *when) {
    xf_sample late = xf_trial_sample(trial, 9, true);
    xf_expect_renew(trial, lease, XFETCH_LEASE_LOST, when);
    xf_expect_commit(trial, lease, XFETCH_LEASE_LOST, when);
    xf_expect_commit(trial, xf_removing(lease), XFETCH_LEASE_LOST, when);
    xf_expect_commit(trial, xf_storing(lease, &late), XFETCH_LEASE_LOST, when);
    xf_expect_commit(trial, xf_failing(lease, XF_HOUR_MS, 1), XFETCH_LEASE_LOST, when);
}

static void another_token_changes_nothing(xf_trial *trial) {
    held_key held;
    hold_key(trial, &held, true);
    expect_token_refused(trial, held.rival, "renew or commit with another token");
    xf_expect_sample(trial, held.key, &held.old, "after refused commits");
    xf_expect_acquire(trial, held.rival, XFETCH_LEASE_HELD, "acquire after refused commits");
    xf_expect_commit(trial, held.holder, XFETCH_LEASE_OK, "the holder's commit after refused ones");
}

static void a_failure_backs_the_key_off(xf_trial *trial) {
    for (int with_record = 0; with_record <= 1; with_record++) {
        held_key held;
        hold_key(trial, &held, with_record);
        xf_commit_failure(trial, held.holder, XF_HOUR_MS, 1);
        xf_expect_sample(trial, held.key, with_record ? &held.old : NULL, "during backoff");
        held.rival.force = with_record;
        xfetch_lease got = xf_expect_acquire(trial, held.rival, XFETCH_LEASE_BACKOFF, "in backoff");
        xf_expect(trial, got.error == XF_TRIAL_ERROR, "backoff gave the error %d and not %d",
                  got.error, XF_TRIAL_ERROR);
        xf_expect(trial, got.backoff_ms > XF_HOUR_MS / 2 && got.backoff_ms <= XF_HOUR_MS + 1000,
                  "an hour's backoff had %ju ms left", (uintmax_t)got.backoff_ms);
    }
}

static void expect_revocation(xf_trial *trial, xfetch_operation_kind by) {
    for (int with_record = 0; with_record <= 1; with_record++) {
        held_key held;
        hold_key(trial, &held, with_record);
        xf_trial_write(trial, by, held.key, &held.fresh);
        expect_token_refused(trial, held.holder, "renew or commit with a revoked token");
        if (by == XFETCH_OP_REMOVE)
            xf_expect_sample(trial, held.key, NULL, "after a revoked holder's commits");
        expect_failures(trial, held.rival, 0, "acquire after a revocation");
        xf_commit_failure(trial, held.rival, XF_HOUR_MS, 5);
        xf_trial_write(trial, by, held.key, &held.fresh);
        expect_failures(trial, held.holder, 0, "acquire once failures should be forgotten");
    }
}

static void set_revokes_and_forgets_failures(xf_trial *trial) {
    expect_revocation(trial, XFETCH_OP_SET);
}

static void remove_revokes_and_forgets_failures(xf_trial *trial) {
    expect_revocation(trial, XFETCH_OP_REMOVE);
}

static void expire_revokes_and_forgets_failures(xf_trial *trial) {
    expect_revocation(trial, XFETCH_OP_EXPIRE);
}

static void expire_rewrites_only_the_expiry(xf_trial *trial) {
    held_key held;
    hold_key(trial, &held, false);
    xf_trial_remove(trial, held.key);
    xf_trial_expire(trial, held.key);
    xf_expect_sample(trial, held.key, NULL, "after expire of a missing key");

    xf_trial_set(trial, held.key, &held.old);
    xf_trial_expire(trial, held.key);
    xf_record_expire(held.old.bytes, XF_NEVER);
    xf_expect_sample(trial, held.key, &held.old, "after expire of a stale record");

    /* A backend's clock may be an estimate of its server's, so "now" gets a wide margin. */
    const uint64_t margin_ns = 60 * XF_SECOND;
    xf_trial_set(trial, held.key, &held.fresh);
    uint64_t before_ns = xf_trial_now_ns(trial);
    xf_trial_expire(trial, held.key);
    uint64_t after_ns = xf_trial_now_ns(trial), expiry_ns = 0;
    xfetch_record record = {0};
    if (xf_trial_get(trial, held.key, &record) == XFETCH_OK) {
        expiry_ns = record.size == sizeof held.fresh ? xf_record_expiry_ns(record.data) : 0;
        xf_record_drop(&record);
    }
    xf_record_expire(held.fresh.bytes, expiry_ns);
    xf_expect_sample(trial, held.key, &held.fresh, "after expire of a fresh record");
    xf_expect(trial, expiry_ns + margin_ns >= before_ns && expiry_ns <= after_ns + margin_ns,
              "expire did not make the expiry now");
    xf_expect_acquire(trial, held.rival, XFETCH_LEASE_OK, "acquire after expire");
}

static void the_expired_flag_makes_a_record_stale(xf_trial *trial) {
    held_key held;
    hold_key(trial, &held, false);
    xf_record_expire(held.fresh.bytes, XF_NEVER);
    xf_trial_set(trial, held.key, &held.fresh);
    xf_expect_acquire(trial, held.rival, XFETCH_LEASE_OK, "acquire beside a flagged future expiry");
}

enum {
    BATCH_SIZE = 600
};

typedef struct batch {
    xf_key_buffer buffers[BATCH_SIZE];
    xf_key_bytes keys[BATCH_SIZE];
    xf_sample samples[BATCH_SIZE];
    xfetch_lease leases[BATCH_SIZE], *pointers[BATCH_SIZE];
} batch;

/* What key `i` has before the batch runs, by `i % KEY_STATES`. */
enum {
    FREE,
    HAS_FRESH_RECORD,
    HELD_BY_RIVAL,
    KEY_STATES
};

static void expect_only_granted_leases_succeed(xf_trial *trial, batch *b, xf_lease_method *method,
                                               const char *when) {
    for (unsigned i = 0; i < BATCH_SIZE; i++)
        b->leases[i] = xf_storing(xf_trial_lease(trial, b->keys[i], i + 1), &b->samples[i]);
    method(trial->backend, b->pointers, BATCH_SIZE);
    for (unsigned i = 0; i < BATCH_SIZE; i++)
        xf_expect_answer(trial, b->leases[i].answer,
                         i % KEY_STATES == FREE ? XFETCH_LEASE_OK : XFETCH_LEASE_LOST, when);
}

static void run_batch(xf_trial *trial, batch *b) {
    static const xfetch_lease_answer acquired[] = {[FREE] = XFETCH_LEASE_OK,
                                                   [HAS_FRESH_RECORD] = XFETCH_LEASE_FOUND,
                                                   [HELD_BY_RIVAL] = XFETCH_LEASE_HELD};
    trial->methods->acquire(trial->backend, b->pointers, BATCH_SIZE);
    for (unsigned i = 0; i < BATCH_SIZE; i++) {
        xf_expect_answer(trial, b->leases[i].answer, acquired[i % KEY_STATES],
                         "acquire in a batch");
        if (b->leases[i].answer == XFETCH_LEASE_FOUND)
            xf_expect_lent(trial, XFETCH_OK, &b->leases[i].record, &b->samples[i],
                           sizeof(xf_sample), "acquire in a batch");
    }
    expect_only_granted_leases_succeed(trial, b, trial->methods->renew, "renew in a batch");
    expect_only_granted_leases_succeed(trial, b, trial->methods->commit, "commit in a batch");
}

static void each_lease_of_a_batch_has_its_own_answer(xf_trial *trial) {
    batch *b = xf_trial_allocate(trial, sizeof *b);
    if (!b)
        return;
    for (unsigned i = 0; i < BATCH_SIZE; i++) {
        b->keys[i] = xf_trial_key(trial, i, &b->buffers[i]);
        b->samples[i] = xf_trial_sample(trial, i, true);
        b->leases[i] = xf_trial_lease(trial, b->keys[i], i + 1);
        b->pointers[i] = &b->leases[i];
        if (i % KEY_STATES == HAS_FRESH_RECORD)
            xf_trial_set(trial, b->keys[i], &b->samples[i]);
        if (i % KEY_STATES == HELD_BY_RIVAL)
            xf_acquire_free_key(trial, xf_trial_lease(trial, b->keys[i], 0));
    }
    run_batch(trial, b);
    for (unsigned i = 0; i < BATCH_SIZE; i++) {
        xf_expect_sample(trial, b->keys[i], i % KEY_STATES == HELD_BY_RIVAL ? NULL : &b->samples[i],
                         "after a batch");
        xf_trial_remove(trial, b->keys[i]);
    }
    free(b);
}

const xf_check xf_lease_checks[] = {
    XF_CHECK_WITH(acquire, one_token_holds_a_key),
    XF_CHECK_WITH(acquire, acquire_finds_only_a_different_fresh_record),
    XF_CHECK_WITH(acquire, commit_frees_the_lease_and_applies_its_action),
    XF_CHECK_WITH(acquire, another_token_changes_nothing),
    XF_CHECK_WITH(acquire, a_failure_backs_the_key_off),
    XF_CHECK_WITH(acquire, set_revokes_and_forgets_failures),
    XF_CHECK_WITH(acquire, remove_revokes_and_forgets_failures),
    XF_CHECK_WITH(acquire, expire_revokes_and_forgets_failures),
    XF_CHECK_WITH(acquire, expire_rewrites_only_the_expiry),
    XF_CHECK_WITH(acquire, the_expired_flag_makes_a_record_stale),
    XF_CHECK_WITH(acquire, each_lease_of_a_batch_has_its_own_answer),
    {0}};
