/* Takes a backend through a long, fixed sequence of operations on one key, beside the rules of
 * backends/common/rules.h. This keeps rules that are written in another language, as the Redis
 * scripts are, equal to those in C. Nothing lasts less than an hour, or else it lasts no time. */
#include "conformance/trial.h"

#include "backends/common/rules.h"
#include "base/buffer.h"
#include "base/random.h"

#include <stdio.h>

enum {
    STEPS = 3000,
    HOLDERS = 3
};

/* The key as the rules have it. */
typedef struct twin {
    xf_trial *trial;
    xf_key_bytes key;
    uint64_t random;
    xf_lease_state state;
    unsigned server;
    bool stored;
    xf_sample record, next;
    char when[48];
} twin;

static unsigned draw(twin *t, unsigned count) {
    return (unsigned)(xf_random_next(&t->random) % count);
}

/* Writes wipe the state, so they are drawn less often than what builds it up. */
static xfetch_operation draw_operation(twin *t, unsigned step) {
    static const xfetch_operation_kind kinds[] = {
        XFETCH_OP_SET,     XFETCH_OP_REMOVE,  XFETCH_OP_EXPIRE,  XFETCH_OP_SWAP,
        XFETCH_OP_ACQUIRE, XFETCH_OP_ACQUIRE, XFETCH_OP_ACQUIRE, XFETCH_OP_ACQUIRE,
        XFETCH_OP_ACQUIRE, XFETCH_OP_ACQUIRE, XFETCH_OP_RENEW,   XFETCH_OP_COMMIT,
        XFETCH_OP_COMMIT,  XFETCH_OP_COMMIT,  XFETCH_OP_COMMIT,  XFETCH_OP_COMMIT};
    xfetch_operation_kind kind = kinds[draw(t, sizeof kinds / sizeof *kinds)];
    xfetch_lease lease = xf_trial_lease(t->trial, t->key, draw(t, HOLDERS));
    lease.force = draw(t, 4) == 0;
    lease.seen_id = draw(t, 2) ? xf_record_id(&t->record) : 0;
    if (kind == XFETCH_OP_COMMIT && t->state.token && draw(t, 2))
        lease.token = t->state.token;

    t->next = xf_trial_sample(t->trial, step, draw(t, 2));
    unsigned action = kind == XFETCH_OP_COMMIT ? draw(t, 6) : 0;
    if (action == 1 || kind == XFETCH_OP_SET || kind == XFETCH_OP_SWAP)
        lease = xf_storing(lease, &t->next);
    else if (action == 2)
        lease = xf_removing(lease);
    else if (action > 2)
        lease = xf_failing(lease, action == 3 ? XF_HOUR_MS : 0, 1 + step % 9);
    return xf_operation(kind, lease);
}

static void apply_rules(twin *t, xfetch_operation *operation) {
    uint64_t now_ns = xf_trial_now_ns(t->trial);
    xf_rule_input input = {&t->record, t->stored ? sizeof t->record : 0, SIZE_MAX, now_ns, now_ns};
    xf_change change = xf_rule_apply(&t->state, &input, operation);
    if (change == XF_CHANGE_STORE)
        t->record = t->next;
    if (change == XF_CHANGE_STORE || change == XF_CHANGE_REMOVE)
        t->stored = change == XF_CHANGE_STORE;
    if (change == XF_CHANGE_EXPIRE)
        xf_record_expire(t->record.bytes, now_ns);
}

static void expect_same_outcome(twin *t, const xfetch_operation *got,
                                const xfetch_operation *wanted) {
    xf_trial *trial = t->trial;
    xfetch_lease_answer answer = wanted->lease.answer;
    xf_expect_answer(trial, got->lease.answer, answer, t->when);
    xf_expect(trial, answer != XFETCH_LEASE_UNKNOWN || got->status == wanted->status,
              "%s: the status was \"%s\"", t->when, xfetch_strerror(got->status));
    xf_expect(trial, !got->holder || got->holder == wanted->holder, "%s: a wrong holder", t->when);
    xf_expect(trial, answer != XFETCH_LEASE_BACKOFF || got->lease.error == wanted->lease.error,
              "%s: the error was %d", t->when, got->lease.error);
    xf_expect(trial, answer != XFETCH_LEASE_OK || got->lease.failures == wanted->lease.failures,
              "%s: %u failures and not %u", t->when, got->lease.failures, wanted->lease.failures);
}

/* An expire stamps a record with the backend's own time, so only its flag is compared. */
static void expect_same_record(twin *t) {
    xf_trial *trial = t->trial;
    xfetch_record got = {0};
    xfetch_status status = trial->methods->get(trial->backend, t->key.data, t->key.size, &got);
    bool same = status == (t->stored ? XFETCH_OK : XFETCH_NOT_FOUND);
    if (same && t->stored)
        same = got.size == sizeof t->record && xf_record_id(got.data) == xf_record_id(&t->record) &&
               !((xf_record_field(got.data, XFETCH_RECORD_EXPIRY_OFFSET, 8) ^
                  xf_record_field(&t->record, XFETCH_RECORD_EXPIRY_OFFSET, 8)) &
                 XFETCH_RECORD_EXPIRED);
    xf_expect(trial, same, "%s: it left a wrong record, or none", t->when);
    if (status == XFETCH_OK)
        xf_record_drop(&got);
}

static void any_sequence_of_operations_follows_the_rules(xf_trial *trial) {
    static const char names[][8] = {"get",     "set",   "remove", "expire",
                                    "acquire", "renew", "commit", "swap"};
    xf_key_buffer text;
    twin t = {.trial = trial, .key = xf_trial_key(trial, 0, &text)};
    for (unsigned step = 1; step <= STEPS && !trial->failed; step++) {
        xfetch_operation got = draw_operation(&t, step), wanted = got;
        (void)snprintf(t.when, sizeof t.when, "step %u, %s", step, names[got.kind]);
        xf_trial_perform(trial, &got);
        xf_expect(trial, step == 1 || got.server == t.server, "%s: the key changed its server",
                  t.when);
        t.server = got.server;
        apply_rules(&t, &wanted);
        expect_same_outcome(&t, &got, &wanted);
        if (got.lease.answer == XFETCH_LEASE_FOUND)
            xf_record_drop(&got.lease.record);
        expect_same_record(&t);
    }
}

const xf_check *xf_agreement_checks(void) {
    static const xf_check checks[] = {
        XF_CHECK_DIRECT(perform, any_sequence_of_operations_follows_the_rules), {0}};
    return checks;
}
