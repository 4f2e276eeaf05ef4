/* Checks that operations on one key are atomic. Threads play rounds in step, and each round's
 * outcome must be one that some order of its calls could have had. */
#include "conformance/trial.h"

#include "base/buffer.h"
#include "os/thread.h"

#include <sched.h>

enum {
    PLAYERS = 4,
    WRITERS = 2,
    ROUNDS = 120
};

typedef struct race {
    xf_trial *trial;
    xf_key_buffer text;
    xf_key_bytes key;
    /* Player 0 prepares and judges each round alone. */
    void (*prepare)(struct race *);
    void (*move)(struct race *, unsigned player);
    void (*judge)(struct race *);
    unsigned round;
    xf_sample samples[PLAYERS];
    xfetch_lease leases[PLAYERS];
    xfetch_operation swaps[PLAYERS];

    pthread_mutex_t gate; /* held until the barrier exists */
    pthread_barrier_t barrier;
    atomic_uint joined, writing;
    atomic_bool may_revoke;
} race;

static void *play(void *arg) {
    race *r = arg;
    pthread_mutex_lock(&r->gate);
    pthread_mutex_unlock(&r->gate);
    unsigned player = atomic_fetch_add(&r->joined, 1);
    for (unsigned round = 0; round < ROUNDS; round++) {
        if (player == 0) {
            r->round = round;
            for (unsigned i = 0; i < PLAYERS; i++) {
                r->samples[i] = xf_trial_sample(r->trial, round * PLAYERS + i, true);
                r->leases[i] = xf_trial_lease(r->trial, r->key, round * PLAYERS + i);
            }
            r->prepare(r);
        }
        pthread_barrier_wait(&r->barrier);
        r->move(r, player);
        pthread_barrier_wait(&r->barrier);
        if (player == 0)
            r->judge(r);
    }
    return NULL;
}

static void run_race(race *r) {
    r->key = xf_trial_key(r->trial, 0, &r->text);
    pthread_t threads[PLAYERS - 1];
    unsigned started = 0;
    pthread_mutex_init(&r->gate, NULL);
    pthread_mutex_lock(&r->gate);
    while (started < PLAYERS - 1 && xf_thread_start(&threads[started], "xfetch-check", play, r))
        started++;
    xf_expect(r->trial, started == PLAYERS - 1, "the kit could not start its threads");
    pthread_barrier_init(&r->barrier, NULL, started + 1);
    pthread_mutex_unlock(&r->gate);
    play(r);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    pthread_barrier_destroy(&r->barrier);
}

static void remove_key(race *r) {
    xf_trial_remove(r->trial, r->key);
}

static void expect_one_of_the_samples(race *r) {
    xf_trial *trial = r->trial;
    xfetch_record record = {0};
    xfetch_status status = trial->methods->get(trial->backend, r->key.data, r->key.size, &record);
    if (!xf_expect(trial, status == XFETCH_OK, "get amid sets gave: %s", xfetch_strerror(status)))
        return;
    bool whole = false;
    for (unsigned i = 0; i < PLAYERS; i++)
        whole |= xf_record_equals(&record, &r->samples[i], sizeof r->samples[i]);
    xf_expect(trial, whole, "get amid sets lent a torn or outdated record");
    xf_record_drop(&record);
}

static void set_first_sample(race *r) {
    xf_trial_set(r->trial, r->key, &r->samples[0]);
    atomic_store(&r->writing, WRITERS);
}

/* The others read for as long as a set is under way, so that they see any gap in it. */
static void set_and_get(race *r, unsigned player) {
    if (player < WRITERS) {
        xf_trial_set(r->trial, r->key, &r->samples[player]);
        atomic_fetch_sub(&r->writing, 1);
    }
    do {
        expect_one_of_the_samples(r);
        sched_yield();
    } while (player >= WRITERS && atomic_load(&r->writing) > 0);

    xf_key_buffer text;
    xf_key_bytes own = xf_trial_key(r->trial, 1 + player, &text);
    xf_trial_set(r->trial, own, &r->samples[player]);
    xf_expect_sample(r->trial, own, &r->samples[player], "while other threads use other keys");
}

static void racing_sets_leave_whole_records(xf_trial *trial) {
    run_race(&(race){.trial = trial,
                     .prepare = set_first_sample,
                     .move = set_and_get,
                     .judge = expect_one_of_the_samples});
}

static void free_key(race *r) {
    xf_sample stale = xf_trial_sample(r->trial, 0, false);
    if (r->round % 2)
        xf_trial_set(r->trial, r->key, &stale);
    else
        remove_key(r);
}

static void acquire(race *r, unsigned player) {
    xfetch_lease *lease = &r->leases[player];
    if (xf_trial_ask(r->trial, r->trial->methods->acquire, lease) == XFETCH_LEASE_FOUND)
        xf_record_drop(&lease->record);
}

static void expect_one_grant(race *r) {
    unsigned grants = 0;
    for (unsigned i = 0; i < PLAYERS; i++) {
        if (r->leases[i].answer == XFETCH_LEASE_OK)
            grants++;
        else
            xf_expect_answer(r->trial, r->leases[i].answer, XFETCH_LEASE_HELD, "a race's loser");
    }
    xf_expect(r->trial, grants == 1, "%u of %d racing acquires were granted", grants, PLAYERS);
}

static void racing_acquires_grant_one_token(xf_trial *trial) {
    run_race(
        &(race){.trial = trial, .prepare = free_key, .move = acquire, .judge = expect_one_grant});
}

/* A busy scheduler can run the revocation first in every round, which would hide a gap in commit.
 * So in half of the rounds it waits for the commit to set out. */
static void grant_first_lease(race *r) {
    atomic_store(&r->may_revoke, r->round < ROUNDS / 2);
    free_key(r);
    xf_expect_acquire(r->trial, r->leases[0], XFETCH_LEASE_OK, "acquire of a free key");
}

/* The holder commits and renews while the key is set, removed or expired, by turns. */
static void commit_or_revoke(race *r, unsigned player) {
    xf_trial *trial = r->trial;
    xfetch_lease lease = xf_storing(r->leases[0], &r->samples[0]);
    if (player == 0)
        atomic_store(&r->may_revoke, true);
    while (player == 2 && !atomic_load(&r->may_revoke))
        sched_yield();
    if (player < 2) {
        xfetch_lease_answer answer =
            xf_trial_ask(trial, player ? trial->methods->renew : trial->methods->commit, &lease);
        if (answer != XFETCH_LEASE_OK)
            xf_expect_answer(trial, answer, XFETCH_LEASE_LOST, "a holder racing a revocation");
    } else if (player == 2 && r->round % 3 == 0) {
        xf_trial_set(trial, r->key, &r->samples[2]);
    } else if (player == 2) {
        (r->round % 3 == 1 ? xf_trial_remove : xf_trial_expire)(trial, r->key);
    }
}

/* In either order, the revocation has the last word. */
static void expect_revoked(race *r) {
    if (r->round % 3 == 0)
        xf_expect_sample(r->trial, r->key, &r->samples[2], "after set raced a commit");
    else if (r->round % 3 == 1)
        xf_expect_sample(r->trial, r->key, NULL, "after remove raced a commit");
    r->leases[1].force = r->round % 3 == 0;
    xf_expect_acquire(r->trial, r->leases[1], XFETCH_LEASE_OK, "after a revocation raced a commit");
}

static void a_racing_commit_never_undoes_a_revocation(xf_trial *trial) {
    run_race(&(race){.trial = trial,
                     .prepare = grant_first_lease,
                     .move = commit_or_revoke,
                     .judge = expect_revoked});
}

static void prepare_swaps(race *r) {
    xf_sample stale = xf_trial_sample(r->trial, 0, false);
    if (r->round % 2)
        xf_trial_set(r->trial, r->key, &stale);
    else
        remove_key(r);
    uint64_t seen_id = r->round % 2 ? xf_record_id(&stale) : 0;
    for (unsigned i = 0; i < PLAYERS; i++)
        r->swaps[i] = xf_swapping(r->trial, r->key, seen_id, &r->samples[i]);
}

static void swap(race *r, unsigned player) {
    xf_trial_perform(r->trial, &r->swaps[player]);
}

static void expect_one_swap(race *r) {
    unsigned winners = 0;
    for (unsigned i = 0; i < PLAYERS; i++) {
        xfetch_status status = r->swaps[i].status;
        winners += status == XFETCH_OK;
        xf_expect(r->trial, status == XFETCH_OK || status == XFETCH_BUSY, "a racing swap gave: %s",
                  xfetch_strerror(status));
        if (status == XFETCH_OK)
            xf_expect_sample(r->trial, r->key, &r->samples[i], "after a swap won its race");
    }
    xf_expect(r->trial, winners == 1, "%u of %d racing swaps stored", winners, PLAYERS);
}

static void racing_swaps_have_one_winner(xf_trial *trial) {
    run_race(
        &(race){.trial = trial, .prepare = prepare_swaps, .move = swap, .judge = expect_one_swap});
}

const xf_check *xf_race_checks(void) {
    static const xf_check checks[] = {
        XF_CHECK(racing_sets_leave_whole_records),
        XF_CHECK_WITH(acquire, racing_acquires_grant_one_token),
        XF_CHECK_WITH(acquire, a_racing_commit_never_undoes_a_revocation),
        XF_CHECK_WITH(perform, racing_swaps_have_one_winner),
        {0}};
    return checks;
}
