/* Processes get, set, expire and invalidate on a real server while holders are killed and stopped,
 * connections are cut, and one process's link goes silent or down. The simulation's checker judges
 * what they saw.
 *
 *     test-fleet-histories [SECONDS [SEED [PART-OF-A-TEST'S-NAME]]]
 *
 * It runs whole rounds until the time is up, each on an empty server and with the next seed. A seed
 * fixes the choices of calls and faults; how they interleave is the machine's doing. With
 * XFETCH_TEST_DELAYED in the environment, the server is 1 to 5 ms away. */
#include "fleet/witness.h"

#include "support/pick.h"

#include <stdlib.h>

enum {
    PLACES = 4, /* the last is for the process that is stopped past its lease */
    FAULTS = 8, /* in a round, beside that one */
    NEAR_MS = 80,
    LONG_STOP_MS = LEASE_MS + 400,
    MOST_EVENTS = 20000
};

static uint64_t duration_s, first_seed = 1;

typedef struct round_state {
    const site *place;
    site linked; /* the same server, as the first member reaches it: through a proxy of its own */
    ledger *book;
    uint64_t random;
    uint32_t started;
    struct member {
        uint32_t process;
        pid_t pid;
    } members[PLACES];
} round_state;

typedef struct member member;

static void start_member(round_state *r, member *m) {
    const site *place = m == r->members ? &r->linked : r->place;
    uint32_t process = r->started++;
    assert_true(process < MOST_WITNESSES);
    *m = (member){process, witness_start(r->book, place, process, xf_random_next(&r->random))};
}

/* A process that is stopped while it writes to shared memory is an outage for all the others. It is
 * let go on and stopped again, so that the rest of its stop is judged as strictly as on a server.
 */
static void stop_outside_a_write(round_state *r, const member *victim) {
    xfetch_cache *probe = site_open(r->place, (xfetch_config)XFETCH_CONFIG_INIT);
    for (;;) {
        uint64_t stopped_ns = real_ns();
        child_stop(victim->pid);
        if (xfetch_invalidate(probe, "probe", 5) == XFETCH_OK)
            break;
        child_continue(victim->pid);
        AWAIT(xfetch_invalidate(probe, "probe", 5) == XFETCH_OK);
        ledger_add_fault(r->book, HISTORY_DELAY, HISTORY_ALL, stopped_ns, real_ns());
        ledger_add_fault(r->book, HISTORY_OUTAGE, HISTORY_ALL, stopped_ns, real_ns());
    }
    xfetch_close(probe);
}

/* Returns the time at which it stopped a member inside a recompute. */
static uint64_t stop_as_holder(round_state *r, const member *victim) {
    orders *its = &r->book->orders[victim->process];
    its->held = true;
    its->hold = true;
    AWAIT(!its->hold);
    uint64_t stopped_ns = real_ns();
    if (r->place->kind == SITE_SHM)
        stop_outside_a_write(r, victim);
    else
        child_stop(victim->pid);
    its->held = false;
    return stopped_ns;
}

static void resume(round_state *r, const member *victim, uint64_t stopped_ns) {
    child_continue(victim->pid);
    ledger_add_fault(r->book, HISTORY_DELAY, victim->process, stopped_ns, real_ns());
}

static void stop_briefly(round_state *r, member *victim) {
    uint64_t stopped_ns = stop_as_holder(r, victim);
    nap_ms(pick(&r->random, 200));
    resume(r, victim, stopped_ns);
}

static void kill_and_replace(round_state *r, member *victim) {
    uint64_t stopped_ns = stop_as_holder(r, victim);
    child_kill(victim->pid);
    ledger_add_fault(r->book, HISTORY_KILL, victim->process, stopped_ns,
                     real_ns() + LANDING_MS * MS);
    start_member(r, victim);
}

/* The server is frozen first, so that the cut falls between requests and their replies. */
static void cut_connections(round_state *r, member *victim) {
    orders *its = &r->book->orders[victim->process];
    uint64_t frozen_ns = real_ns();
    server_freeze(r->place->server);
    nap_ms(pick(&r->random, 30));
    its->recover = true;
    its->cut = true;
    AWAIT(!its->cut);
    server_thaw(r->place->server);
    uint64_t thawed_ns = real_ns();
    ledger_add_fault(r->book, HISTORY_DELAY, HISTORY_ALL, frozen_ns, thawed_ns);
    ledger_add_fault(r->book, HISTORY_OUTAGE, victim->process, frozen_ns, thawed_ns);
    AWAIT(!its->recover);
}

/* Its replies and notices are late, while the others go on writing. */
static void silence_link(round_state *r, member *unused) {
    (void)unused;
    uint64_t stalled_ns = real_ns();
    proxy_stall(r->linked.proxy, PROXY_ALL);
    nap_ms(NEAR_MS + pick(&r->random, 200));
    proxy_resume(r->linked.proxy);
    ledger_add_fault(r->book, HISTORY_DELAY, r->members[0].process, stalled_ns, real_ns());
}

/* Its writes go unconfirmed, its notices are lost, and it keeps its results to itself. */
static void take_link_down(round_state *r, member *unused) {
    (void)unused;
    uint32_t process = r->members[0].process;
    orders *its = &r->book->orders[process];
    uint64_t cut_ns = real_ns();
    proxy_cut(r->linked.proxy, PROXY_ALL);
    uint64_t down_ns = real_ns();
    nap_ms(200 + pick(&r->random, 200));
    ledger_add_fault(r->book, HISTORY_OUTAGE, process, down_ns, real_ns())->total = true;
    proxy_resume(r->linked.proxy);
    its->recover = true;
    its->cut = true;
    AWAIT(!its->recover);
    ledger_add_fault(r->book, HISTORY_OUTAGE, process, cut_ns, real_ns());
}

static void play(round_state *r) {
    static void (*const faults[])(round_state *, member *) = {
        stop_briefly, kill_and_replace, cut_connections, silence_link, take_link_down};
    size_t kinds = r->place->server ? COUNT(faults) : 2; /* shared memory has no connections */
    for (size_t i = 0; i < PLACES; i++)
        start_member(r, &r->members[i]);
    nap_ms(pick(&r->random, 300));
    const member *sleeper = &r->members[PLACES - 1];
    uint64_t stopped_ns = stop_as_holder(r, sleeper);
    for (size_t i = 0, first = pick(&r->random, (uint32_t)kinds); i < FAULTS; i++) {
        if (sleeper && real_ns() > stopped_ns + LONG_STOP_MS * MS) {
            resume(r, sleeper, stopped_ns);
            sleeper = NULL;
        }
        nap_ms(100 + pick(&r->random, 200));
        faults[(first + i) % kinds](r, &r->members[pick(&r->random, PLACES - 1)]);
    }
    if (sleeper) {
        AWAIT(real_ns() > stopped_ns + LONG_STOP_MS * MS);
        resume(r, sleeper, stopped_ns);
    }
    nap_ms(500);
    r->book->closing = true;
    for (size_t i = 0; i < PLACES; i++)
        assert_true(child_passed(r->members[i].pid));
}

typedef struct tally {
    unsigned rounds, calls, recomputes, writes, unconfirmed, by_tag, nested, connections_cut;
    unsigned kinds[HISTORY_LOSS + 1], sources[XFETCH_FROM_WAIT + 1];
} tally;

static void count_events(tally *sum, const history_event *events, size_t count) {
    for (const history_event *e = events; e < events + count; e++) {
        sum->kinds[e->kind]++;
        sum->sources[e->source]++;
        sum->calls += e->kind < HISTORY_KILL;
        sum->recomputes += e->job.start_ns != 0;
        sum->by_tag += e->tag != 0;
        sum->nested += e->nested;
        sum->writes += is_write(e);
        sum->unconfirmed += is_write(e) && e->status != XFETCH_OK;
    }
}

static void run_round(const site *place, const xfetch_config *config, uint64_t seed, tally *sum) {
    round_state r = {place, *place, ledger_new(MOST_EVENTS, config), .random = seed};
    if (place->server)
        site_delay(&r.linked, (proxy_delay){.uneven_ms = 4, .seed = seed});
    uint64_t origin_ns = real_ns();
    site_flush(place);
    play(&r);
    proxy_stop(r.linked.proxy);

    const history past = ledger_settle(r.book);
    assert_promises_hold(&past, origin_ns, seed);
    count_events(sum, past.events, past.count);
    sum->connections_cut += r.book->connections_cut;
    sum->rounds++;
    ledger_free(r.book);
}

/* A round's cuts may all fall on processes that have no connection just then, such as new ones. */
static bool lacks_a_cut(const site *place, const tally *sum) {
    return place->server && sum->connections_cut == 0 && sum->rounds < 8;
}

static void run_rounds(site *place, const xfetch_config *config) {
    if (getenv("XFETCH_TEST_DELAYED") && place->server)
        site_delay(place, (proxy_delay){.ms = 1, .uneven_ms = 4, .seed = first_seed});
    tally sum = {0};
    uint64_t end_ns = real_ns() + duration_s * 1000 * MS;
    do
        run_round(place, config, first_seed + sum.rounds, &sum);
    while (real_ns() < end_ns || lacks_a_cut(place, &sum));

    printf("%u rounds: %u calls, %u recomputes, %u hits, %u stale, %u waited, %u writes (%u "
           "unconfirmed, %u by tag), %u nested; %u kills, %u delays, %u connections cut\n",
           sum.rounds, sum.calls, sum.recomputes, sum.sources[XFETCH_FROM_CACHE],
           sum.sources[XFETCH_FROM_STALE], sum.sources[XFETCH_FROM_WAIT], sum.writes,
           sum.unconfirmed, sum.by_tag, sum.nested, sum.kinds[HISTORY_KILL],
           sum.kinds[HISTORY_DELAY], sum.connections_cut);
    /* A backend that did nothing would break few promises. */
    assert_true(sum.sources[XFETCH_FROM_CACHE] > 0 && sum.writes > sum.unconfirmed);
    assert_true(sum.connections_cut > 0 || !place->server);
}

static void promises_hold_through_faults(site *place) {
    run_rounds(place, &(xfetch_config)XFETCH_CONFIG_INIT);
}

static void promises_hold_with_near_copies_and_tags(site *place) {
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.near_ms = NEAR_MS;
    config.tags = 1;
    run_rounds(place, &config);
}

/* On its own, since the places of dead holders leave few recomputes to judge. */
static void promises_hold_under_a_limit_for_the_fleet(site *place) {
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.max_shared_recomputes = 3;
    config.outage_ms = 1000;
    run_rounds(place, &config);
}

int main(int argc, char **argv) {
    if (argc > 4 || !read_number(argc, argv, 1, &duration_s) ||
        !read_number(argc, argv, 2, &first_seed)) {
        fprintf(stderr, "usage: %s [SECONDS [SEED [PART-OF-A-TEST'S-NAME]]]\n", argv[0]);
        return 2;
    }
    const trial trials[] = {ON_ALL(promises_hold_through_faults),
                            ON_ALL(promises_hold_with_near_copies_and_tags),
                            ON_ALL(promises_hold_under_a_limit_for_the_fleet)};
    return run_side_by_side(trials, COUNT(trials), argc > 3 ? argv[3] : NULL);
}
