/* Takes a backend through a long, fixed sequence of operations on one key, beside the rules of
 * backends/common/rules.h. This keeps rules that are written in another language, as the Redis
 * scripts are, equal to those in C. Every lease and backoff lasts an hour or no time at all,
 * so no outcome depends on how fast the check runs. */
#include "conformance/trial.h"

#include "backends/common/rules.h"
#include "base/buffer.h"
#include "base/random.h"

#include <stdio.h>

enum {
    STEPS = 3000,
    HOLDERS = 3
};

/* What the key should hold, according to the rules. */
typedef struct model {
    xf_trial *trial;
    xf_key_bytes key;
    uint64_t random;
    xf_lease_state state;
    unsigned server;
    bool stored;
    xf_sample record, next; /* what is stored, and what this step may store */
    char when[48];
} model;

static unsigned draw(model *m, unsigned count) {
    return (unsigned)(xf_random_next(&m->random) % count);
}

/* What a commit does. Half of the draws are failures. */
enum {
    KEEP,
    STORE,
    REMOVE,
    FAIL_WITH_BACKOFF,
    FAIL_WITHOUT_BACKOFF,
    COMMIT_DRAWS = FAIL_WITHOUT_BACKOFF + 2
};

/* Writes wipe the state, so they are drawn less often than what builds it up. */
static xfetch_operation draw_operation(model *m, unsigned step) {
    static const xfetch_operation_kind kinds[] = {
        XFETCH_OP_SET,     XFETCH_OP_REMOVE,  XFETCH_OP_EXPIRE,  XFETCH_OP_SWAP,
        XFETCH_OP_ACQUIRE, XFETCH_OP_ACQUIRE, XFETCH_OP_ACQUIRE, XFETCH_OP_ACQUIRE,
        XFETCH_OP_ACQUIRE, XFETCH_OP_ACQUIRE, XFETCH_OP_RENEW,   XFETCH_OP_COMMIT,
        XFETCH_OP_COMMIT,  XFETCH_OP_COMMIT,  XFETCH_OP_COMMIT,  XFETCH_OP_COMMIT};
    xfetch_operation_kind kind = kinds[draw(m, sizeof kinds / sizeof *kinds)];
    if (m->trial->methods->last_kind >= XFETCH_OP_REMOVE_IF && draw(m, 16) == 0)
        kind = XFETCH_OP_REMOVE_IF;
    xfetch_lease lease = xf_trial_lease(m->trial, m->key, draw(m, HOLDERS));
    lease.force = draw(m, 4) == 0;
    lease.seen_id = draw(m, 2) ? xf_record_id(&m->record) : 0;
    if (kind == XFETCH_OP_COMMIT && m->state.token && draw(m, 2))
        lease.token = m->state.token;

    m->next = xf_trial_sample(m->trial, step, draw(m, 2));
    unsigned action = kind == XFETCH_OP_COMMIT ? draw(m, COMMIT_DRAWS) : KEEP;
    if (action == STORE || kind == XFETCH_OP_SET || kind == XFETCH_OP_SWAP)
        lease = xf_storing(lease, &m->next);
    else if (action == REMOVE)
        lease = xf_removing(lease);
    else if (action != KEEP)
        lease = xf_failing(lease, action == FAIL_WITH_BACKOFF ? XF_HOUR_MS : 0, 1 + step % 9);
    return xf_operation(kind, lease);
}

static void apply_rules(model *m, xfetch_operation *operation) {
    uint64_t now_ns = xf_trial_now_ns(m->trial);
    xf_rule_input input = {&m->record, m->stored ? sizeof m->record : 0, SIZE_MAX, now_ns, now_ns};
    xf_change change = xf_rule_apply(&m->state, &input, operation);
    if (change == XF_CHANGE_STORE)
        m->record = m->next;
    if (change == XF_CHANGE_STORE || change == XF_CHANGE_REMOVE || change == XF_CHANGE_FORGET)
        m->stored = change == XF_CHANGE_STORE;
    if (change == XF_CHANGE_EXPIRE)
        xf_record_expire(m->record.bytes, now_ns);
}

static void expect_same_outcome(model *m, const xfetch_operation *got,
                                const xfetch_operation *wanted) {
    xf_trial *trial = m->trial;
    xfetch_lease_answer answer = wanted->lease.answer;
    xf_expect_answer(trial, got->lease.answer, answer, m->when);
    if (answer == XFETCH_LEASE_UNKNOWN)
        xf_expect_status(trial, got->status, wanted->status, m->when);
    xf_expect(trial, !got->holder || got->holder == wanted->holder, "%s: a wrong holder", m->when);
    xf_expect(trial, answer != XFETCH_LEASE_BACKOFF || got->lease.error == wanted->lease.error,
              "%s: the error was %d", m->when, got->lease.error);
    xf_expect(trial, answer != XFETCH_LEASE_OK || got->lease.failures == wanted->lease.failures,
              "%s: %u failures and not %u", m->when, got->lease.failures, wanted->lease.failures);
}

/* An expire stamps a record with the backend's own time, so only its flag is compared. */
static void expect_same_record(model *m) {
    xf_trial *trial = m->trial;
    xfetch_record got = {0};
    xfetch_status status = xf_trial_get(trial, m->key, &got);
    bool same = status == (m->stored ? XFETCH_OK : XFETCH_NOT_FOUND);
    if (same && m->stored)
        same = got.size == sizeof m->record && xf_record_id(got.data) == xf_record_id(&m->record) &&
               !((xf_record_field(got.data, XFETCH_RECORD_EXPIRY_OFFSET, 8) ^
                  xf_record_field(&m->record, XFETCH_RECORD_EXPIRY_OFFSET, 8)) &
                 XFETCH_RECORD_EXPIRED);
    xf_expect(trial, same, "%s: it left a wrong record, or none", m->when);
    if (status == XFETCH_OK)
        xf_record_drop(&got);
}

static void any_sequence_of_operations_follows_the_rules(xf_trial *trial) {
    static const char names[][10] = {"get",   "set",    "remove", "expire", "acquire",
                                     "renew", "commit", "swap",   "append", "remove_if"};
    model m = {.trial = trial, .key = trial->keys[0]};
    for (unsigned step = 1; step <= STEPS && !trial->failed; step++) {
        xfetch_operation got = draw_operation(&m, step), wanted = got;
        (void)snprintf(m.when, sizeof m.when, "step %u, %s", step, names[got.kind]);
        xf_trial_perform(trial, &got);
        xf_expect(trial, step == 1 || got.server == m.server, "%s: the key changed its server",
                  m.when);
        m.server = got.server;
        apply_rules(&m, &wanted);
        expect_same_outcome(&m, &got, &wanted);
        if (got.lease.answer == XFETCH_LEASE_FOUND)
            xf_record_drop(&got.lease.record);
        expect_same_record(&m);
    }
}

const xf_check xf_agreement_checks[] = {
    XF_CHECK_DIRECT(perform, any_sequence_of_operations_follows_the_rules), {0}};
