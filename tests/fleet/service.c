/* A service of 50 processes, 2 ms from its server, with batches, large values, tags and near
 * copies. Holders are killed throughout, and the server is flushed half way. The simulation's
 * checker judges what they saw, and the origin may do twice the work that an ideal cache would
 * leave it.
 *
 *     test-fleet-service [SECONDS [SEED [PART-OF-A-TEST'S-NAME]]] */
#include "fleet/witness.h"

#include "base/clock.h"
#include "support/pick.h"

#include <stdlib.h>

enum {
    PROCESSES = 50,
    KILL_EVERY_MS = 5000,
    MOST_EVENTS_A_SECOND = 2000
};

static uint64_t duration_s = 6, seed = 1;

typedef struct service {
    const site *place;
    ledger *book;
    uint64_t random;
    uint32_t started;
    uint32_t processes[PROCESSES];
    pid_t pids[PROCESSES];
} service;

static void start_member(service *s, size_t member) {
    assert_true(s->started < MOST_WITNESSES);
    s->processes[member] = s->started++;
    s->pids[member] =
        witness_start(s->book, s->place, s->processes[member], xf_random_next(&s->random));
}

static orders *orders_of(const service *s, size_t member) {
    return &s->book->orders[s->processes[member]];
}

/* Returns PROCESSES if none is held yet. */
static size_t find_holder(const service *s) {
    size_t member = 0;
    while (member < PROCESSES && orders_of(s, member)->hold)
        member++;
    return member;
}

/* The victim is the next to begin a recompute. */
static void kill_and_replace_a_holder(service *s) {
    for (size_t member = 0; member < PROCESSES; member++)
        orders_of(s, member)->held = orders_of(s, member)->hold = true;
    AWAIT(find_holder(s) < PROCESSES);
    size_t victim = find_holder(s);
    uint64_t killed_ns = real_ns();
    for (size_t member = 0; member < PROCESSES; member++)
        orders_of(s, member)->held = member == victim;
    child_kill(s->pids[victim]);
    ledger_add_fault(s->book, HISTORY_KILL, s->processes[victim], killed_ns,
                     real_ns() + LANDING_MS * MS);
    start_member(s, victim);
}

static void play(service *s) {
    for (size_t member = 0; member < PROCESSES; member++)
        start_member(s, member);
    for (int half = 0; half < 2; half++) {
        for (uint64_t end_ns = real_ns() + duration_s * 500 * MS; real_ns() < end_ns;) {
            uint64_t next_ns = real_ns() + KILL_EVERY_MS * MS;
            nap_ms(pick(&s->random, KILL_EVERY_MS / 2));
            kill_and_replace_a_holder(s);
            AWAIT(real_ns() >= xf_min(next_ns, end_ns));
        }
        if (half == 0) {
            uint64_t flushed_ns = real_ns();
            site_flush(s->place);
            ledger_add_fault(s->book, HISTORY_LOSS, HISTORY_ALL, flushed_ns, real_ns());
        }
    }
    s->book->closing = true;
    for (size_t member = 0; member < PROCESSES; member++)
        assert_true(child_passed(s->pids[member]));
}

/* The checker's time grows with the square of a history, and no call here joins two groups. */
static void check_group_by_group(const history *past, uint64_t origin_ns) {
    history_event *events = calloc(past->count, sizeof *events);
    assert_non_null(events);
    for (uint32_t group = 0; group < SERVICE_GROUPS; group++) {
        history part = *past;
        part.events = events;
        part.count = 0;
        uint64_t busy_ns[MOST_WITNESSES + 1] = {0}; /* until when each process had a call in it */
        for (const history_event *e = past->events; e < past->events + past->count; e++) {
            bool own = e->key / SERVICE_GROUP_SIZE == group;
            if (own)
                busy_ns[e->process] = xf_max(busy_ns[e->process], e->end_ns ? e->end_ns : XF_NEVER);
            bool harmless = e->kind == HISTORY_DELAY && e->start_ns > busy_ns[e->process];
            if (own || (e->key == HISTORY_ALL && !harmless))
                events[part.count++] = *e;
        }
        assert_promises_hold(&part, origin_ns, seed);
    }
    free(events);
}

/* The ideal cache is one for the whole service, which recomputes in no time, never early, and only
 * for a get that finds its key expired, invalidated or flushed. No kill costs it anything. */
static unsigned ideal_recomputes(const history *past) {
    struct {
        uint64_t until_ns;
        unsigned tags;
    } cached[SERVICE_KEYS] = {0};
    unsigned count = 0;
    for (const history_event *e = past->events; e < past->events + past->count; e++) {
        bool misses = e->kind == HISTORY_GET && e->start_ns >= cached[e->key].until_ns;
        count += misses;
        if (misses || e->kind == HISTORY_SET) {
            cached[e->key].until_ns = e->start_ns + e->policy.ttl_ms * MS;
            cached[e->key].tags = misses ? service_tag(e->key) : 0;
        } else if (is_write(e) || e->kind == HISTORY_LOSS) {
            for (uint32_t key = 0; key < SERVICE_KEYS; key++)
                if (key == e->key || cached[key].tags & e->tag || e->kind == HISTORY_LOSS)
                    cached[key].until_ns = 0;
        }
    }
    return count;
}

static void weigh(const ledger *book, const history *past) {
    unsigned kinds[HISTORY_LOSS + 1] = {0}, batched = 0, recomputes = 0, by_tag = 0, failed = 0;
    for (const history_event *e = past->events; e < past->events + past->count; e++) {
        kinds[e->kind]++;
        batched += e->batch != 0;
        recomputes += e->job.start_ns != 0;
        by_tag += e->tag != 0;
        failed += e->kind < HISTORY_KILL && e->status != XFETCH_OK;
    }
    unsigned ideal = ideal_recomputes(past);
    printf("%u gets (%u in batches), %u writes (%u by tag), %u calls failed; %u kills, %u delays\n"
           "%u recomputes, %.3f times the ideal %u\n"
           "the survivors counted %ju near hits, %ju backend errors and %ju leases lost\n",
           kinds[HISTORY_GET], batched,
           kinds[HISTORY_SET] + kinds[HISTORY_INVALIDATE] + kinds[HISTORY_EXPIRE], by_tag, failed,
           kinds[HISTORY_KILL], kinds[HISTORY_DELAY], recomputes, (double)recomputes / ideal, ideal,
           (uintmax_t)book->near_hits, (uintmax_t)book->backend_errors,
           (uintmax_t)book->leases_lost);
    assert_in_range(recomputes, ideal / 2, 2 * ideal);
    assert_true(book->near_hits > 0);
}

static void a_service_keeps_its_promises_and_spares_its_origin(site *place) {
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.near_ms = 1000;
    config.tags = 1;
    site_delay(place, (proxy_delay){.ms = 2});
    service s = {place, ledger_new((duration_s + 60) * MOST_EVENTS_A_SECOND, &config),
                 .random = seed};
    s.book->as_a_service = true;
    uint64_t origin_ns = real_ns();
    play(&s);
    const history past = ledger_settle(s.book);
    weigh(s.book, &past);
    check_group_by_group(&past, origin_ns);
    ledger_free(s.book);
}

int main(int argc, char **argv) {
    if (argc > 4 || !read_number(argc, argv, 1, &duration_s) ||
        !read_number(argc, argv, 2, &seed)) {
        (void)fprintf(stderr, "usage: %s [SECONDS [SEED [PART-OF-A-TEST'S-NAME]]]\n", argv[0]);
        return 2;
    }
    const trial trials[] = {ON_BOTH(a_service_keeps_its_promises_and_spares_its_origin)};
    return run_side_by_side(trials, COUNT(trials), argc > 3 ? argv[3] : NULL);
}
