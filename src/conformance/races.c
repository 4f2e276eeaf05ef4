/* Checks that operations on one key are atomic. In each round the threads start together, and the
 * outcome must be one that some order of its calls could have had. */
#include "conformance/trial.h"

#include "base/buffer.h"
#include "os/thread.h"

#include <sched.h>

enum {
    THREADS = 4,
    WRITERS = 2,
    ROUNDS = 120
};

typedef struct race {
    xf_trial *trial;
    xf_key_bytes key;
    /* Thread 0 prepares each round, all threads act, and thread 0 verifies the outcome. */
    void (*prepare)(struct race *);
    void (*act)(struct race *, unsigned thread);
    void (*verify)(struct race *);
    unsigned round;
    uint64_t stale_id; /* of the record that reset_key left, or 0 */
    xf_sample samples[THREADS];
    xfetch_lease leases[THREADS];
    xfetch_operation operations[THREADS];

    pthread_mutex_t start_mutex; /* held until the barrier exists */
    pthread_barrier_t barrier;
    atomic_uint joined, writing;
    atomic_bool may_revoke;
} race;

static void *run_rounds(void *arg) {
    race *r = arg;
    pthread_mutex_lock(&r->start_mutex);
    pthread_mutex_unlock(&r->start_mutex);
    unsigned thread = atomic_fetch_add(&r->joined, 1);
    for (unsigned round = 0; round < ROUNDS; round++) {
        if (thread == 0) {
            r->round = round;
            for (unsigned i = 0; i < THREADS; i++) {
                r->samples[i] = xf_trial_sample(r->trial, round * THREADS + i, true);
                r->leases[i] = xf_trial_lease(r->trial, r->key, round * THREADS + i);
            }
            r->prepare(r);
        }
        pthread_barrier_wait(&r->barrier);
        r->act(r, thread);
        pthread_barrier_wait(&r->barrier);
        if (thread == 0)
            r->verify(r);
    }
    return NULL;
}

static void run_race(xf_trial *trial, void (*prepare)(race *), void (*act)(race *, unsigned),
                     void (*verify)(race *)) {
    race *r = &(race){trial, trial->keys[0], prepare, act, verify, .round = 0};
    pthread_t threads[THREADS - 1];
    unsigned started = 0;
    pthread_mutex_init(&r->start_mutex, NULL);
    pthread_mutex_lock(&r->start_mutex);
    while (started < THREADS - 1 &&
           xf_thread_start(&threads[started], "xfetch-check", run_rounds, r))
        started++;
    xf_expect(r->trial, started == THREADS - 1, "the kit could not start its threads");
    pthread_barrier_init(&r->barrier, NULL, started + 1);
    pthread_mutex_unlock(&r->start_mutex);
    run_rounds(r);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    pthread_barrier_destroy(&r->barrier);
}

static void expect_one_of_the_samples(race *r) {
    xf_trial *trial = r->trial;
    xfetch_record record = {0};
    xfetch_status status = xf_trial_get(trial, r->key, &record);
    if (!xf_expect(trial, status == XFETCH_OK, "get amid sets gave: %s", xfetch_strerror(status)))
        return;
    bool whole = false;
    for (unsigned i = 0; i < THREADS; i++)
        whole |= xf_record_equals(&record, &r->samples[i], sizeof r->samples[i]);
    xf_expect(trial, whole, "get amid sets lent a torn or outdated record");
    xf_record_drop(&record);
}

static void set_first_sample(race *r) {
    xf_trial_set(r->trial, r->key, &r->samples[0]);
    atomic_store(&r->writing, WRITERS);
}

/* The others read for as long as a set is under way, so that they see any gap in it. */
static void set_and_get(race *r, unsigned thread) {
    if (thread < WRITERS) {
        xf_trial_set(r->trial, r->key, &r->samples[thread]);
        atomic_fetch_sub(&r->writing, 1);
    }
    do {
        expect_one_of_the_samples(r);
        sched_yield();
    } while (thread >= WRITERS && atomic_load(&r->writing) > 0);

    xf_key_bytes own = r->trial->keys[1 + thread];
    xf_trial_set(r->trial, own, &r->samples[thread]);
    xf_expect_sample(r->trial, own, &r->samples[thread], "while other threads use other keys");
}

static void racing_sets_leave_whole_records(xf_trial *trial) {
    run_race(trial, set_first_sample, set_and_get, expect_one_of_the_samples);
}

/* Leaves the key without a lease: in odd rounds with a stale record, and in even rounds with none.
 */
static void reset_key(race *r) {
    xf_sample stale = xf_trial_sample(r->trial, 0, false);
    xf_trial_write(r->trial, r->round % 2 ? XFETCH_OP_SET : XFETCH_OP_REMOVE, r->key, &stale);
    r->stale_id = r->round % 2 ? xf_record_id(&stale) : 0;
}

static void acquire(race *r, unsigned thread) {
    xf_trial_ask(r->trial, r->trial->methods->acquire, &r->leases[thread]);
}

static void expect_one_grant(race *r) {
    unsigned grants = 0;
    for (unsigned i = 0; i < THREADS; i++) {
        if (r->leases[i].answer == XFETCH_LEASE_OK)
            grants++;
        else
            xf_expect_answer(r->trial, r->leases[i].answer, XFETCH_LEASE_HELD, "a race's loser");
    }
    xf_expect(r->trial, grants == 1, "%u of %d racing acquires were granted", grants, THREADS);
}

static void racing_acquires_grant_one_token(xf_trial *trial) {
    run_race(trial, reset_key, acquire, expect_one_grant);
}

/* What each thread does in a race with a revocation. The fourth does nothing. */
enum {
    COMMITTER,
    RENEWER,
    REVOKER
};

static xfetch_operation_kind revocation(const race *r) {
    return (xfetch_operation_kind[]){XFETCH_OP_SET, XFETCH_OP_REMOVE,
                                     XFETCH_OP_EXPIRE}[r->round % 3];
}

/* A busy scheduler can run the revocation first in every round, which would hide a gap in commit.
 * So in half of the rounds it waits for the commit to set out. */
static void grant_first_lease(race *r) {
    atomic_store(&r->may_revoke, r->round < ROUNDS / 2);
    reset_key(r);
    xf_acquire_free_key(r->trial, r->leases[COMMITTER]);
}

static void use_lease(race *r, xf_lease_method *method) {
    xfetch_lease lease = xf_storing(r->leases[COMMITTER], &r->samples[COMMITTER]);
    xfetch_lease_answer answer = xf_trial_ask(r->trial, method, &lease);
    if (answer != XFETCH_LEASE_OK)
        xf_expect_answer(r->trial, answer, XFETCH_LEASE_LOST, "a holder racing a revocation");
}

static void commit_or_revoke(race *r, unsigned thread) {
    if (thread == COMMITTER) {
        atomic_store(&r->may_revoke, true);
        use_lease(r, r->trial->methods->commit);
    } else if (thread == RENEWER) {
        use_lease(r, r->trial->methods->renew);
    } else if (thread == REVOKER) {
        while (!atomic_load(&r->may_revoke))
            sched_yield();
        xf_trial_write(r->trial, revocation(r), r->key, &r->samples[REVOKER]);
    }
}

/* Whichever came first, the key must be as the revocation left it. */
static void expect_revoked(race *r) {
    xfetch_operation_kind how = revocation(r);
    if (how == XFETCH_OP_SET)
        xf_expect_sample(r->trial, r->key, &r->samples[REVOKER], "after set raced a commit");
    else if (how == XFETCH_OP_REMOVE)
        xf_expect_sample(r->trial, r->key, NULL, "after remove raced a commit");
    r->leases[1].force = how == XFETCH_OP_SET;
    xf_expect_acquire(r->trial, r->leases[1], XFETCH_LEASE_OK, "after a revocation raced a commit");
}

static void a_racing_commit_never_undoes_a_revocation(xf_trial *trial) {
    run_race(trial, grant_first_lease, commit_or_revoke, expect_revoked);
}

static void prepare_swaps(race *r) {
    reset_key(r);
    for (unsigned i = 0; i < THREADS; i++)
        r->operations[i] = xf_swapping(r->trial, r->key, r->stale_id, &r->samples[i]);
}

static void perform(race *r, unsigned thread) {
    xf_trial_perform(r->trial, &r->operations[thread]);
}

static void expect_one_swap(race *r) {
    unsigned winners = 0;
    for (unsigned i = 0; i < THREADS; i++) {
        xfetch_status status = r->operations[i].status;
        winners += status == XFETCH_OK;
        xf_expect(r->trial, status == XFETCH_OK || status == XFETCH_BUSY, "a racing swap gave: %s",
                  xfetch_strerror(status));
        if (status == XFETCH_OK)
            xf_expect_sample(r->trial, r->key, &r->samples[i], "after a swap won its race");
    }
    xf_expect(r->trial, winners == 1, "%u of %d racing swaps stored", winners, THREADS);
}

static void racing_swaps_have_one_winner(xf_trial *trial) {
    run_race(trial, prepare_swaps, perform, expect_one_swap);
}

static void prepare_appends(race *r) {
    xf_trial_set(r->trial, r->key, &r->samples[0]);
    for (unsigned i = 0; i < THREADS; i++)
        r->operations[i] = xf_appending(r->key, &r->samples[i], sizeof(xf_sample));
}

static void expect_every_append(race *r) {
    xfetch_record got = {0};
    if (!xf_expect_status(r->trial, xf_trial_get(r->trial, r->key, &got), XFETCH_OK, "get"))
        return;
    const size_t size = sizeof(xf_sample);
    for (unsigned i = 0; i < THREADS; i++) {
        xf_expect_status(r->trial, r->operations[i].status, XFETCH_OK, "a racing append");
        xf_expect(r->trial,
                  got.size == (THREADS + 1) * size &&
                      memmem((const char *)got.data + size, THREADS * size, &r->samples[i], size),
                  "a racing append was lost or torn");
    }
    xf_record_drop(&got);
}

static void racing_appends_are_all_kept(xf_trial *trial) {
    run_race(trial, prepare_appends, perform, expect_every_append);
}

/* Three threads remove the old record, while the fourth stores a new one. */
static void prepare_removals(race *r) {
    xf_trial_set(r->trial, r->key, &r->samples[0]);
    xfetch_operation set = xf_operation(XFETCH_OP_SET, xf_storing(r->leases[1], &r->samples[1]));
    for (unsigned i = 0; i < THREADS; i++)
        r->operations[i] =
            i == r->round % THREADS ? set : xf_forgetting(r->key, xf_record_id(&r->samples[0]));
}

static void expect_the_new_record(race *r) {
    xf_expect_sample(r->trial, r->key, &r->samples[1], "after remove_if raced a set");
}

static void a_racing_remove_if_never_takes_a_newer_record(xf_trial *trial) {
    run_race(trial, prepare_removals, perform, expect_the_new_record);
}

const xf_check xf_race_checks[] = {
    XF_CHECK(racing_sets_leave_whole_records),
    XF_CHECK_WITH(acquire, racing_acquires_grant_one_token),
    XF_CHECK_WITH(acquire, a_racing_commit_never_undoes_a_revocation),
    XF_CHECK_WITH(perform, racing_swaps_have_one_winner),
    XF_CHECK_KIND(XFETCH_OP_APPEND, racing_appends_are_all_kept),
    XF_CHECK_KIND(XFETCH_OP_REMOVE_IF, a_racing_remove_if_never_takes_a_newer_record),
    {0}};
