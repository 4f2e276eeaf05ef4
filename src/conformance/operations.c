/* Checks of what `perform` and `submit` do beyond the blocking methods. */
#include "conformance/trial.h"

#include "base/buffer.h"
#include "base/list.h"

#include <stdlib.h>

enum {
    KINDS = XFETCH_OP_SWAP + 1,
    SECOND_GET = KINDS,
    MIXED_COUNT = KINDS + 1,
    CHAIN_LENGTH = 50,
    LONGEST_APPENDED = 2 << 20
};

/* An operation of each kind, on the trial's key of that number, and then the get a second time. */
typedef struct mixed_call {
    xf_sample old, fresh;
    xfetch_operation operations[MIXED_COUNT], *list[MIXED_COUNT];
} mixed_call;

_Static_assert((int)KINDS <= (int)XF_TRIAL_KEYS, "each kind needs a key");

static void prepare_mixed_call(xf_trial *trial, mixed_call *m) {
    m->old = xf_trial_sample(trial, 1, false);
    m->fresh = xf_trial_sample(trial, 2, true);
    for (unsigned kind = 0; kind < KINDS; kind++) {
        xfetch_lease lease = xf_trial_lease(trial, trial->keys[kind], 1);
        xf_trial_set(trial, trial->keys[kind], &m->old);
        if (kind == XFETCH_OP_RENEW || kind == XFETCH_OP_COMMIT)
            xf_acquire_free_key(trial, lease);
        if (kind == XFETCH_OP_SET || kind == XFETCH_OP_COMMIT || kind == XFETCH_OP_SWAP)
            lease = xf_storing(lease, &m->fresh);
        lease.seen_id = xf_record_id(&m->old);
        m->operations[kind] = xf_operation((xfetch_operation_kind)kind, lease);
    }
    m->operations[SECOND_GET] = m->operations[XFETCH_OP_GET];
    for (size_t i = 0; i < MIXED_COUNT; i++)
        m->list[i] = &m->operations[i];
}

static bool is_lease_operation(const xfetch_operation *operation) {
    return operation->kind >= XFETCH_OP_ACQUIRE && operation->kind <= XFETCH_OP_COMMIT;
}

/* `done` cannot reach the trial, so it leaves a mark in the operation. */
static void mark_as_done(xfetch_operation *operation) {
    operation->holder = UINT64_MAX;
}

static int always(const xfetch_operation *operation) {
    (void)operation;
    return 1;
}

static int never(const xfetch_operation *operation) {
    (void)operation;
    return 0;
}

static void one_call_mixes_kinds_and_repeats_keys(xf_trial *trial) {
    mixed_call m;
    prepare_mixed_call(trial, &m);
    for (size_t i = 0; i < MIXED_COUNT; i++) {
        m.operations[i].done = mark_as_done;
        m.operations[i].wanted = always;
    }
    trial->methods->perform(trial->backend, m.list, MIXED_COUNT);
    for (size_t i = 0; i < MIXED_COUNT; i++) {
        xfetch_operation *operation = &m.operations[i];
        xf_expect(trial, operation->holder != UINT64_MAX, "perform called done");
        if (is_lease_operation(operation))
            xf_expect_answer(trial, operation->lease.answer, XFETCH_LEASE_OK, "a mixed call");
        else
            xf_expect_status(trial, operation->status, XFETCH_OK, "an operation of a mixed call");
        if (operation->kind == XFETCH_OP_GET)
            xf_expect_lent(trial, operation->status, &operation->lease.record, &m.old, sizeof m.old,
                           "a get in a mixed call");
    }
    xf_expect_sample(trial, trial->keys[XFETCH_OP_SET], &m.fresh, "after a set in a mixed call");
    xf_expect_sample(trial, trial->keys[XFETCH_OP_REMOVE], NULL, "after a remove in a mixed call");
    xf_expect_sample(trial, trial->keys[XFETCH_OP_COMMIT], &m.fresh,
                     "after a commit in a mixed call");
    xf_expect_sample(trial, trial->keys[XFETCH_OP_SWAP], &m.fresh, "after a swap in a mixed call");
}

static void unwanted_operations_are_not_carried_out(xf_trial *trial) {
    mixed_call m;
    prepare_mixed_call(trial, &m);
    for (size_t i = 0; i < KINDS; i++)
        m.operations[i].wanted = never;
    trial->methods->perform(trial->backend, m.list, MIXED_COUNT);
    for (size_t i = 0; i < KINDS; i++) {
        const xfetch_operation *operation = &m.operations[i];
        xf_expect_answer(trial, operation->lease.answer, XFETCH_LEASE_UNKNOWN, "when unwanted");
        xf_expect_status(trial, operation->status, XFETCH_BACKEND_FAILED, "an unwanted operation");
        xf_expect_sample(trial, trial->keys[i], &m.old, "after an unwanted operation");
    }
    xf_expect_status(trial, m.operations[SECOND_GET].status, XFETCH_OK,
                     "a get beside unwanted operations");
    xf_expect_acquire(trial, xf_trial_lease(trial, trial->keys[XFETCH_OP_ACQUIRE], 2),
                      XFETCH_LEASE_OK, "acquire after an unwanted acquire");
    xf_record_drop(&m.operations[XFETCH_OP_GET].lease.record);
    xf_record_drop(&m.operations[SECOND_GET].lease.record);
}

static void acquire_names_the_holder_or_nobody(xf_trial *trial) {
    xf_key_bytes key = trial->keys[0];
    xfetch_lease holder = xf_trial_lease(trial, key, 1);
    xf_acquire_free_key(trial, holder);
    xfetch_operation rival = xf_operation(XFETCH_OP_ACQUIRE, xf_trial_lease(trial, key, 2));
    xf_trial_perform(trial, &rival);
    xf_expect_answer(trial, rival.lease.answer, XFETCH_LEASE_HELD, "acquire of a held key");
    xf_expect(trial, rival.holder == holder.token || rival.holder == 0,
              "the holder was %ju and not %ju", (uintmax_t)rival.holder, (uintmax_t)holder.token);
}

static void a_holder_that_asks_again_is_granted_again(xf_trial *trial) {
    xf_key_bytes key = trial->keys[0];
    xfetch_lease holder = xf_trial_lease(trial, key, 1);
    xf_acquire_free_key(trial, holder);
    xf_expect_acquire(trial, holder, XFETCH_LEASE_OK, "acquire with the holder's own token");
    xf_expect_acquire(trial, xf_trial_lease(trial, key, 2), XFETCH_LEASE_HELD,
                      "acquire of a key that was granted twice");
}

static void expect_outcome(xf_trial *trial, xfetch_operation operation, xfetch_status wanted,
                           const char *when) {
    xf_expect_status(trial, xf_trial_perform(trial, &operation), wanted, when);
}

static void swap_replaces_only_the_record_that_was_seen(xf_trial *trial) {
    xf_key_bytes key = trial->keys[0];
    xf_sample stale = xf_trial_sample(trial, 1, false), fresh = xf_trial_sample(trial, 2, true);
    uint64_t stale_id = xf_record_id(&stale), fresh_id = xf_record_id(&fresh);
    expect_outcome(trial, xf_swapping(trial, key, fresh_id, &stale), XFETCH_BUSY,
                   "swap of a lost record");
    xf_expect_sample(trial, key, NULL, "after a refused swap");
    expect_outcome(trial, xf_swapping(trial, key, 0, &stale), XFETCH_OK, "swap from no record");

    /* The last of these ids is lost on a store that rounds numbers. */
    const uint64_t wrong_ids[] = {0, fresh_id, stale_id ^ 1};
    for (size_t i = 0; i < sizeof wrong_ids / sizeof *wrong_ids; i++)
        expect_outcome(trial, xf_swapping(trial, key, wrong_ids[i], &fresh), XFETCH_BUSY,
                       "swap with a wrong id");
    xf_expect_sample(trial, key, &stale, "after refused swaps");
    expect_outcome(trial, xf_swapping(trial, key, stale_id, &fresh), XFETCH_OK,
                   "swap with the right id");
    xf_expect_sample(trial, key, &fresh, "after a swap");

    xfetch_status status =
        xf_trial_set_bytes(trial, key, fresh.bytes, XFETCH_RECORD_HEADER_SIZE - 1, XF_HOUR_MS);
    if (status == XFETCH_OK)
        expect_outcome(trial, xf_swapping(trial, key, 0, &fresh), XFETCH_OK,
                       "swap over too short data");
}

static void only_a_swap_that_stores_revokes(xf_trial *trial) {
    xf_key_bytes key = trial->keys[0];
    xf_sample first = xf_trial_sample(trial, 1, false), second = xf_trial_sample(trial, 2, false);
    xfetch_lease holder = xf_trial_lease(trial, key, 1), rival = xf_trial_lease(trial, key, 2);
    xf_acquire_free_key(trial, holder);
    expect_outcome(trial, xf_swapping(trial, key, 1, &first), XFETCH_BUSY, "swap with a wrong id");
    xf_expect_renew(trial, holder, XFETCH_LEASE_OK, "renew after a refused swap");
    expect_outcome(trial, xf_swapping(trial, key, 0, &first), XFETCH_OK,
                   "swap of a key with only a lease");
    xf_expect_renew(trial, holder, XFETCH_LEASE_LOST, "renew after a swap");

    xf_expect_acquire(trial, rival, XFETCH_LEASE_OK, "acquire after a swap");
    xf_commit_failure(trial, rival, XF_HOUR_MS, 1);
    expect_outcome(trial, xf_swapping(trial, key, xf_record_id(&first), &second), XFETCH_OK,
                   "swap during backoff");
    xf_expect_acquire(trial, holder, XFETCH_LEASE_OK, "acquire once failures should be forgotten");
}

static void expect_unwanted_fails(xf_trial *trial, xfetch_operation operation) {
    operation.wanted = never;
    expect_outcome(trial, operation, XFETCH_BACKEND_FAILED, "an unwanted operation");
}

/* The record doubles until it is too large, if the backend has so low a limit. */
static void append_extends_a_record_and_makes_none(xf_trial *trial) {
    xf_key_bytes key = trial->keys[0];
    unsigned char *bytes = xf_trial_allocate(trial, LONGEST_APPENDED);
    if (!bytes)
        return;
    xf_trial_seal(trial, bytes, LONGEST_APPENDED, 1, true);
    expect_outcome(trial, xf_appending(key, bytes, 8), XFETCH_NOT_FOUND, "append to nothing");
    xf_expect_sample(trial, key, NULL, "after an append to nothing");

    size_t size = 64;
    xfetch_record lent = {0};
    xf_trial_set_bytes(trial, key, bytes, size, XF_HOUR_MS);
    xfetch_status read = xf_trial_get(trial, key, &lent);
    expect_unwanted_fails(trial, xf_appending(key, bytes, 8));
    for (size_t more = 1; size + more <= LONGEST_APPENDED && !trial->failed; more = size) {
        xfetch_operation append = xf_appending(key, bytes + size, more);
        if (xf_trial_perform(trial, &append) == XFETCH_TOO_LARGE && size > 4096)
            break;
        size += more;
        xf_expect_status(trial, append.status, XFETCH_OK, "append");
        xf_expect(trial, append.size == size, "append gave the size %zu, not %zu", append.size,
                  size);
    }
    xf_trial_pause_ms(5); /* an append has no keep_ms, and must not take that for 0 */
    xf_expect_bytes(trial, key, bytes, size, "after appends");
    xf_expect_lent(trial, read, &lent, bytes, 64, "a record that was lent before appends");
    free(bytes);
}

static void remove_if_takes_only_the_record_that_was_seen(xf_trial *trial) {
    xf_key_bytes key = trial->keys[0];
    xf_sample sample = xf_trial_sample(trial, 1, false);
    xfetch_lease holder = xf_trial_lease(trial, key, 1);
    uint64_t id = xf_record_id(&sample);
    expect_outcome(trial, xf_forgetting(key, id), XFETCH_OK, "remove_if of nothing");
    xf_trial_set(trial, key, &sample);
    xf_acquire_free_key(trial, holder);
    expect_outcome(trial, xf_forgetting(key, 0), XFETCH_OK, "remove_if without an id");
    expect_outcome(trial, xf_forgetting(key, id ^ 1), XFETCH_OK, "remove_if with a wrong id");
    expect_unwanted_fails(trial, xf_forgetting(key, id));
    xf_expect_sample(trial, key, &sample, "after remove_if with a wrong id");
    expect_outcome(trial, xf_forgetting(key, id), XFETCH_OK, "remove_if");
    xf_expect_sample(trial, key, NULL, "after remove_if");
    xf_expect_renew(trial, holder, XFETCH_LEASE_OK, "renew after remove_if");
}

/* A get whose `done` submits it again, CHAIN_LENGTH times. */
typedef struct chain {
    xfetch_operation operation;
    xf_trial *trial;
    xf_sample sample;
    unsigned length, found;
    atomic_bool ended;
} chain;

static void extend_chain(xfetch_operation *operation) {
    chain *c = XF_CONTAINER(operation, chain, operation);
    c->found += operation->status == XFETCH_OK &&
                xf_record_equals(&operation->lease.record, &c->sample, sizeof c->sample);
    xf_record_drop(&operation->lease.record);
    operation->status = XFETCH_BACKEND_FAILED;
    c->length++;
    if (c->length <= CHAIN_LENGTH)
        c->trial->methods->submit(c->trial->subject, &operation, 1);
    else
        atomic_store(&c->ended, true);
}

static void done_may_submit_again(xf_trial *trial) {
    xf_key_bytes key = trial->keys[0];
    chain c = {.operation = xf_operation(XFETCH_OP_GET, xf_trial_lease(trial, key, 1)),
               .trial = trial,
               .sample = xf_trial_sample(trial, 1, true)};
    c.operation.done = extend_chain;
    xf_trial_set(trial, key, &c.sample);
    extend_chain(&c.operation);
    while (!atomic_load(&c.ended))
        xf_trial_pause_ms(1);
    xf_expect(trial, c.found == CHAIN_LENGTH, "%u of %d gets submitted from done found the record",
              c.found, CHAIN_LENGTH);
}

const xf_check xf_operation_checks[] = {
    XF_CHECK_WITH(perform, one_call_mixes_kinds_and_repeats_keys),
    XF_CHECK_WITH(perform, unwanted_operations_are_not_carried_out),
    XF_CHECK_WITH(perform, acquire_names_the_holder_or_nobody),
    XF_CHECK_WITH(perform, a_holder_that_asks_again_is_granted_again),
    XF_CHECK_WITH(perform, swap_replaces_only_the_record_that_was_seen),
    XF_CHECK_WITH(perform, only_a_swap_that_stores_revokes),
    XF_CHECK_KIND(XFETCH_OP_APPEND, append_extends_a_record_and_makes_none),
    XF_CHECK_KIND(XFETCH_OP_REMOVE_IF, remove_if_takes_only_the_record_that_was_seen),
    XF_CHECK_DIRECT(submit, done_may_submit_again),
    {0}};
