/* Checks of acquire, renew, commit and expire that need no time to pass. */
#include "conformance/trial.h"

#include "base/buffer.h"

#include <stdlib.h>

/* One key, two rivals for it, and the stale record that the first holds a lease to replace. */
typedef struct scene {
    xf_key_buffer text;
    xf_key_bytes key;
    xfetch_lease holder, rival;
    xf_sample old, fresh;
} scene;

static void begin(xf_trial *trial, scene *s, bool with_record) {
    s->key = xf_trial_key(trial, 0, &s->text);
    s->holder = xf_trial_lease(trial, s->key, 1);
    s->rival = xf_trial_lease(trial, s->key, 2);
    s->old = xf_trial_sample(trial, 1, false);
    s->fresh = xf_trial_sample(trial, 2, true);
    xf_trial_remove(trial, s->key);
    if (with_record)
        xf_trial_set(trial, s->key, &s->old);
    xf_expect_acquire(trial, s->holder, XFETCH_LEASE_OK, "acquire of a free key");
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
        scene s;
        begin(trial, &s, with_record);
        xf_expect_acquire(trial, s.rival, XFETCH_LEASE_HELD, "acquire of a held key");
        s.rival.force = 1;
        xf_expect_acquire(trial, s.rival, XFETCH_LEASE_HELD, "forced acquire of a held key");
        xf_expect_sample(trial, s.key, with_record ? &s.old : NULL, "during a lease");
        xf_expect_renew(trial, s.holder, XFETCH_LEASE_OK, "renew by the holder");
        xf_expect_sample(trial, s.key, with_record ? &s.old : NULL, "after renew");
    }
}

static void acquire_finds_only_a_different_fresh_record(xf_trial *trial) {
    scene s;
    begin(trial, &s, false);
    xf_trial_set(trial, s.key, &s.fresh);
    xfetch_lease found = s.rival;
    found.seen_id = xf_record_id(&s.fresh) ^ 1;
    if (xf_expect_answer(trial, xf_trial_ask(trial, trial->methods->acquire, &found),
                         XFETCH_LEASE_FOUND, "acquire beside a new fresh record")) {
        xf_expect(trial, xf_record_equals(&found.record, &s.fresh, sizeof s.fresh),
                  "acquire lent other bytes than were set");
        xf_record_drop(&found.record);
    }

    s.holder.seen_id = xf_record_id(&s.fresh);
    xf_expect_acquire(trial, s.holder, XFETCH_LEASE_OK, "acquire with the record's id as seen_id");
    xf_expect_acquire(trial, s.rival, XFETCH_LEASE_FOUND, "a fresh record comes before a lease");
    xf_expect_commit(trial, s.holder, XFETCH_LEASE_OK, "commit after a rival found the record");
    s.holder.seen_id = 0;
    s.holder.force = 1;
    xf_expect_acquire(trial, s.holder, XFETCH_LEASE_OK, "forced acquire beside a fresh record");
    xf_expect_commit(trial, xf_failing(s.holder, XF_HOUR_MS, 1), XFETCH_LEASE_OK, "a failure");
    xf_expect_acquire(trial, s.rival, XFETCH_LEASE_FOUND, "a fresh record comes before backoff");
}

static void commit_frees_the_lease_and_applies_its_action(xf_trial *trial) {
    for (int action = XFETCH_COMMIT_KEEP; action <= XFETCH_COMMIT_FAILURE; action++) {
        scene s;
        begin(trial, &s, true);
        xf_expect_commit(trial, xf_failing(s.holder, 0, 3), XFETCH_LEASE_OK, "a failure");
        expect_failures(trial, s.holder, 3, "acquire after a failure without backoff");

        const struct {
            xfetch_lease lease;
            const xf_sample *record;
            unsigned failures;
            const char *when;
        } cases[] = {{s.holder, &s.old, 3, "after COMMIT_KEEP"},
                     {xf_storing(s.holder, &s.fresh), &s.fresh, 0, "after COMMIT_STORE"},
                     {xf_removing(s.holder), NULL, 0, "after COMMIT_REMOVE"},
                     {xf_failing(s.holder, 0, 4), &s.old, 4, "after COMMIT_FAILURE"}};
        xf_expect_commit(trial, cases[action].lease, XFETCH_LEASE_OK, "commit by the holder");
        xf_expect_sample(trial, s.key, cases[action].record, cases[action].when);
        xf_expect_renew(trial, s.holder, XFETCH_LEASE_LOST, "renew after commit");
        xf_expect_commit(trial, xf_removing(s.holder), XFETCH_LEASE_LOST, "a second commit");
        expect_failures(trial, s.rival, cases[action].failures, cases[action].when);
    }
}

/* Nothing that `lease` tries may have an effect. */
static void expect_powerless(xf_trial *trial, xfetch_lease lease, const char *when) {
    xf_sample late = xf_trial_sample(trial, 9, true);
    xf_expect_renew(trial, lease, XFETCH_LEASE_LOST, when);
    xf_expect_commit(trial, lease, XFETCH_LEASE_LOST, when);
    xf_expect_commit(trial, xf_removing(lease), XFETCH_LEASE_LOST, when);
    xf_expect_commit(trial, xf_storing(lease, &late), XFETCH_LEASE_LOST, when);
    xf_expect_commit(trial, xf_failing(lease, XF_HOUR_MS, 1), XFETCH_LEASE_LOST, when);
}

static void another_token_changes_nothing(xf_trial *trial) {
    scene s;
    begin(trial, &s, true);
    expect_powerless(trial, s.rival, "renew or commit with another token");
    xf_expect_sample(trial, s.key, &s.old, "after refused commits");
    xf_expect_acquire(trial, s.rival, XFETCH_LEASE_HELD, "acquire after refused commits");
    xf_expect_commit(trial, s.holder, XFETCH_LEASE_OK, "the holder's commit after refused ones");
}

static void a_failure_backs_the_key_off(xf_trial *trial) {
    for (int with_record = 0; with_record <= 1; with_record++) {
        scene s;
        begin(trial, &s, with_record);
        xf_expect_commit(trial, xf_failing(s.holder, XF_HOUR_MS, 1), XFETCH_LEASE_OK, "a failure");
        xf_expect_sample(trial, s.key, with_record ? &s.old : NULL, "during backoff");
        s.rival.force = with_record;
        xfetch_lease got = xf_expect_acquire(trial, s.rival, XFETCH_LEASE_BACKOFF, "in backoff");
        xf_expect(trial, got.error == XF_TRIAL_ERROR, "backoff gave the error %d and not %d",
                  got.error, XF_TRIAL_ERROR);
        xf_expect(trial, got.backoff_ms > XF_HOUR_MS / 2 && got.backoff_ms <= XF_HOUR_MS + 1000,
                  "an hour's backoff had %ju ms left", (uintmax_t)got.backoff_ms);
    }
}

static void expect_revocation(xf_trial *trial, void (*revoke)(xf_trial *, const scene *),
                              bool keeps_record) {
    for (int with_record = 0; with_record <= 1; with_record++) {
        scene s;
        begin(trial, &s, with_record);
        revoke(trial, &s);
        expect_powerless(trial, s.holder, "renew or commit with a revoked token");
        if (!keeps_record)
            xf_expect_sample(trial, s.key, NULL, "after a revoked holder's commits");
        expect_failures(trial, s.rival, 0, "acquire after a revocation");
        xf_expect_commit(trial, xf_failing(s.rival, XF_HOUR_MS, 5), XFETCH_LEASE_OK, "a failure");
        revoke(trial, &s);
        expect_failures(trial, s.holder, 0, "acquire once failures should be forgotten");
    }
}

static void by_set(xf_trial *trial, const scene *s) {
    xf_trial_set(trial, s->key, &s->fresh);
}

static void by_remove(xf_trial *trial, const scene *s) {
    xf_trial_remove(trial, s->key);
}

static void by_expire(xf_trial *trial, const scene *s) {
    xf_trial_expire(trial, s->key);
}

static void set_revokes_and_forgets_failures(xf_trial *trial) {
    expect_revocation(trial, by_set, true);
}

static void remove_revokes_and_forgets_failures(xf_trial *trial) {
    expect_revocation(trial, by_remove, false);
}

static void expire_revokes_and_forgets_failures(xf_trial *trial) {
    expect_revocation(trial, by_expire, true);
}

static void expire_rewrites_only_the_expiry(xf_trial *trial) {
    scene s;
    begin(trial, &s, false);
    xf_trial_remove(trial, s.key);
    xf_trial_expire(trial, s.key);
    xf_expect_sample(trial, s.key, NULL, "after expire of a missing key");

    xf_trial_set(trial, s.key, &s.old);
    xf_trial_expire(trial, s.key);
    xf_record_expire(s.old.bytes, XF_NEVER);
    xf_expect_sample(trial, s.key, &s.old, "after expire of a stale record");

    /* A backend's clock may be an estimate of its server's, so "now" gets a wide margin. */
    const uint64_t margin_ns = 60 * XF_SECOND;
    xf_trial_set(trial, s.key, &s.fresh);
    uint64_t before_ns = xf_trial_now_ns(trial);
    xf_trial_expire(trial, s.key);
    uint64_t after_ns = xf_trial_now_ns(trial), expiry_ns = 0;
    xfetch_record record = {0};
    if (trial->methods->get(trial->backend, s.key.data, s.key.size, &record) == XFETCH_OK) {
        expiry_ns = record.size == sizeof s.fresh ? xf_record_expiry_ns(record.data) : 0;
        xf_record_drop(&record);
    }
    xf_record_expire(s.fresh.bytes, expiry_ns);
    xf_expect_sample(trial, s.key, &s.fresh, "after expire of a fresh record");
    xf_expect(trial, expiry_ns + margin_ns >= before_ns && expiry_ns <= after_ns + margin_ns,
              "expire did not make the expiry now");
    xf_expect_acquire(trial, s.rival, XFETCH_LEASE_OK, "acquire after expire");
}

static void the_expired_flag_makes_a_record_stale(xf_trial *trial) {
    scene s;
    begin(trial, &s, false);
    xf_record_expire(s.fresh.bytes, XF_NEVER);
    xf_trial_set(trial, s.key, &s.fresh);
    xf_expect_acquire(trial, s.rival, XFETCH_LEASE_OK, "acquire beside a flagged future expiry");
}

enum {
    BATCH = 600
};

typedef struct batch {
    xf_key_buffer texts[BATCH];
    xf_key_bytes keys[BATCH];
    xf_sample samples[BATCH];
    xfetch_lease leases[BATCH], *pointers[BATCH];
} batch;

/* Of each three keys one is free, one has a fresh record and one is held by a rival. */
static void run_batch(xf_trial *trial, batch *b) {
    static const xfetch_lease_answer acquired[] = {XFETCH_LEASE_OK, XFETCH_LEASE_FOUND,
                                                   XFETCH_LEASE_HELD};
    trial->methods->acquire(trial->backend, b->pointers, BATCH);
    for (unsigned i = 0; i < BATCH; i++) {
        xf_expect_answer(trial, b->leases[i].answer, acquired[i % 3], "acquire in a batch");
        if (b->leases[i].answer == XFETCH_LEASE_FOUND) {
            xf_expect(trial,
                      xf_record_equals(&b->leases[i].record, &b->samples[i], sizeof(xf_sample)),
                      "acquire in a batch lent another key's record");
            xf_record_drop(&b->leases[i].record);
        }
    }
    for (int committing = 0; committing <= 1; committing++) {
        for (unsigned i = 0; i < BATCH; i++)
            b->leases[i] = xf_storing(xf_trial_lease(trial, b->keys[i], i + 1), &b->samples[i]);
        (committing ? trial->methods->commit : trial->methods->renew)(trial->backend, b->pointers,
                                                                      BATCH);
        for (unsigned i = 0; i < BATCH; i++)
            xf_expect_answer(trial, b->leases[i].answer,
                             i % 3 ? XFETCH_LEASE_LOST : XFETCH_LEASE_OK,
                             committing ? "commit in a batch" : "renew in a batch");
    }
}

static void each_lease_of_a_batch_has_its_own_answer(xf_trial *trial) {
    batch *b = malloc(sizeof *b);
    if (!b) {
        xf_expect(trial, false, "the kit ran out of memory");
        return;
    }
    for (unsigned i = 0; i < BATCH; i++) {
        b->keys[i] = xf_trial_key(trial, i, &b->texts[i]);
        b->samples[i] = xf_trial_sample(trial, i, true);
        b->leases[i] = xf_trial_lease(trial, b->keys[i], i + 1);
        b->pointers[i] = &b->leases[i];
        if (i % 3 == 1)
            xf_trial_set(trial, b->keys[i], &b->samples[i]);
        if (i % 3 == 2)
            xf_expect_acquire(trial, xf_trial_lease(trial, b->keys[i], 0), XFETCH_LEASE_OK,
                              "acquire of a free key");
    }
    run_batch(trial, b);
    for (unsigned i = 0; i < BATCH; i++) {
        xf_expect_sample(trial, b->keys[i], i % 3 == 2 ? NULL : &b->samples[i], "after a batch");
        xf_trial_remove(trial, b->keys[i]);
    }
    free(b);
}

const xf_check *xf_lease_checks(void) {
    static const xf_check checks[] = {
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
    return checks;
}
