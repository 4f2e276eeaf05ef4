/* Processes get, set, expire and invalidate on a real server while holders are killed and stopped
 * and connections are cut. The simulation's checker judges what they saw.
 *
 *     test-fleet-histories [SECONDS [SEED]]
 *
 * It runs whole rounds until the time is up, each on an empty server and with the next seed. A seed
 * fixes the choices of calls and faults; how they interleave is the machine's doing. With
 * XFETCH_TEST_DELAYED in the environment, the server is 1 to 5 ms away. */
#include "fleet/witness.h"

#include "support/pick.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    PLACES = 4, /* the last is for the process that is stopped past its lease */
    FAULTS = 9, /* in a round, beside that one */
    LONG_STOP_MS = LEASE_MS + 400,
    LANDING_MS = 300 /* how long after its sender has let go a request may still take effect */
};

static uint64_t duration_s, first_seed = 1;

typedef struct round_state {
    const site *place;
    ledger *book;
    uint64_t random;
    uint32_t started;
    struct member {
        uint32_t process;
        pid_t pid;
    } members[PLACES];
} round_state;

typedef struct member member;

static member start_member(round_state *r) {
    uint32_t process = r->started++;
    assert_true(process < MOST_WITNESSES);
    return (member){process, witness_start(r->book, r->place, process, xf_random_next(&r->random))};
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
    *victim = start_member(r);
}

/* The server is frozen first, so that the cut falls between requests and their replies. */
static void cut_connections(round_state *r, member *victim) {
    if (r->place->kind == SITE_SHM) {
        kill_and_replace(r, victim); /* it has no connections */
        return;
    }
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

static void play(round_state *r) {
    static void (*const faults[])(round_state *, member *) = {cut_connections, stop_briefly,
                                                              kill_and_replace, cut_connections};
    for (size_t i = 0; i < PLACES; i++)
        r->members[i] = start_member(r);
    nap_ms(pick(&r->random, 300));
    const member *sleeper = &r->members[PLACES - 1];
    uint64_t stopped_ns = stop_as_holder(r, sleeper);
    for (size_t i = 0, first = pick(&r->random, COUNT(faults)); i < FAULTS; i++) {
        if (sleeper && real_ns() > stopped_ns + LONG_STOP_MS * MS) {
            resume(r, sleeper, stopped_ns);
            sleeper = NULL;
        }
        nap_ms(100 + pick(&r->random, 200));
        faults[(first + i) % COUNT(faults)](r, &r->members[pick(&r->random, PLACES - 1)]);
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

static bool is_write(const history_event *e) {
    return e->kind >= HISTORY_SET && e->kind <= HISTORY_EXPIRE;
}

static bool met_a_cut(const history_event *call, const history_event *events, size_t count) {
    for (const history_event *e = events; e < events + count; e++)
        if (e->kind == HISTORY_OUTAGE && e->process == call->process &&
            e->start_ns <= call->end_ns && e->end_ns >= call->start_ns)
            return true;
    return false;
}

/* Drops what a kill left unwritten. A write that met a cut may have left a copy of itself on the
 * way, so it is not over when its caller thinks. Returns the number of events. */
static size_t settle(ledger *book) {
    size_t count = 0;
    for (size_t i = 0; i < book->count; i++)
        if (book->events[i].start_ns)
            book->events[count++] = book->events[i];
    for (history_event *e = book->events; e < book->events + count; e++)
        if (is_write(e) && e->end_ns && met_a_cut(e, book->events, count))
            e->end_ns += LANDING_MS * MS;
    return count;
}

typedef struct tally {
    unsigned rounds, calls, recomputes, writes, unconfirmed, connections_cut;
    unsigned kinds[HISTORY_LOSS + 1], sources[XFETCH_FROM_WAIT + 1];
} tally;

static void count_events(tally *sum, const history_event *events, size_t count) {
    for (const history_event *e = events; e < events + count; e++) {
        sum->kinds[e->kind]++;
        sum->sources[e->source]++;
        sum->calls += e->kind < HISTORY_KILL;
        sum->recomputes += e->job.start_ns != 0;
        sum->writes += is_write(e);
        sum->unconfirmed += is_write(e) && e->status != XFETCH_OK;
    }
}

/* The key's events and the faults, from a lease before the convicted call until its end. */
static void print_surroundings(const history *past, const history_event *call, uint64_t origin_ns) {
    for (const history_event *e = past->events; e < past->events + past->count; e++)
        if ((e->key == HISTORY_ALL || (e->key == call->key && (e->job.version || is_write(e)))) &&
            (!e->end_ns || e->end_ns + LEASE_MS * MS > call->start_ns) &&
            (!call->end_ns || e->start_ns < call->end_ns))
            history_print_event(stdout, e, origin_ns);
}

static void run_round(const site *place, uint64_t seed, tally *sum) {
    round_state r = {.place = place, .book = shared_memory(sizeof *r.book), .random = seed};
    uint64_t origin_ns = real_ns();
    site_flush(place);
    play(&r);

    const history past = {.events = r.book->events,
                          .count = settle(r.book),
                          .leases = true,
                          .slack_ns = 50 * MS,
                          .prompt_ns = 5000 * MS,
                          .takeover_ns = 3000 * MS};
    history_verdict verdict = history_check(&past);
    if (verdict.promise) {
        print_surroundings(&past, verdict.event, origin_ns);
        history_print_verdict(stdout, &verdict, origin_ns);
        fail_msg("seed %" PRIu64 " broke promise %d", seed, verdict.promise);
    }
    count_events(sum, past.events, past.count);
    sum->connections_cut += r.book->connections_cut;
    sum->rounds++;
    munmap(r.book, sizeof *r.book);
}

static void promises_hold_while_holders_die_and_connections_are_cut(site *place) {
    if (getenv("XFETCH_TEST_DELAYED") && place->server)
        site_delay(place, (proxy_delay){.ms = 1, .uneven_ms = 4, .seed = first_seed});
    tally sum = {0};
    uint64_t end_ns = real_ns() + duration_s * 1000 * MS;
    do
        run_round(place, first_seed + sum.rounds, &sum);
    while (real_ns() < end_ns);

    printf("%u rounds: %u calls, %u recomputes, %u hits, %u stale, %u waited, %u writes (%u "
           "unconfirmed); %u kills, %u delays, %u connections cut\n",
           sum.rounds, sum.calls, sum.recomputes, sum.sources[XFETCH_FROM_CACHE],
           sum.sources[XFETCH_FROM_STALE], sum.sources[XFETCH_FROM_WAIT], sum.writes,
           sum.unconfirmed, sum.kinds[HISTORY_KILL], sum.kinds[HISTORY_DELAY], sum.connections_cut);
    /* A backend that did nothing would break few promises. */
    assert_true(sum.sources[XFETCH_FROM_CACHE] > 0 && sum.writes > sum.unconfirmed);
    assert_true(sum.connections_cut > 0 || !place->server);
}

int main(int argc, char **argv) {
    if (argc > 3 || !read_number(argc, argv, 1, &duration_s) ||
        !read_number(argc, argv, 2, &first_seed)) {
        fprintf(stderr, "usage: %s [SECONDS [SEED]]\n", argv[0]);
        return 2;
    }
    const trial trials[] = {ON_ALL(promises_hold_while_holders_die_and_connections_are_cut)};
    return run_side_by_side(trials, COUNT(trials), NULL);
}
