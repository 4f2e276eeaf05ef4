#include "simulation/scenario.h"

#include "simulation/backend.h"
#include "simulation/caller.h"
#include "simulation/focus.h"
#include "simulation/loop.h"
#include "simulation/server.h"
#include "simulation/system.h"

/* The longest that threads overtaking each other hold anything up. */
#define SLACK_NS XF_MS

static bool last_call_made;

/* One draw to a statement, here and below: C leaves the order within an initialiser open. */
static void choose_backend(settings *s) {
    s->backend = (backend_kind)PICK(BACKEND_MEMORY, BACKEND_THREE_METHODS, BACKEND_LEASES,
                                    BACKEND_PERFORM, BACKEND_SUBMIT, BACKEND_SUBMIT);
    bool remote = s->backend != BACKEND_MEMORY;
    s->processes = remote ? 1 + (uint32_t)below(MAX_PROCESSES) : 1;
    s->latency_ns = remote ? PICK(0, 2, 4) * XF_MS : 0;
    s->watch = one_in(2);
    s->watched = s->watch && s->backend >= BACKEND_PERFORM && one_in(2);
    s->get_many = one_in(2);
    s->all_kinds = !one_in(4);
    s->peek = s->latency_ns == 0 && one_in(2);
    s->listen = one_in(2);
    s->strict_leases = one_in(2);
    s->keeps_records = one_in(2);
}

static void choose_config(xfetch_config *config) {
    *config = (xfetch_config)XFETCH_CONFIG_INIT;
    config->memory_bytes = MEMORY_BYTES;
    config->max_recomputes = (unsigned)PICK(0, 0, 1, 2);
    config->max_waiters = (unsigned)PICK(0, 0, 0, 2);
    config->workers = (unsigned)PICK(0, 1, 2, 4, 4);
    config->allocate = process_allocate;
    config->deallocate = process_free;
}

static void choose_features(settings *s) {
    s->config.near_ms = one_in(3) ? PICK(2, 10, 50, 1000) : 0;
    s->config.outage_ms = PICK(0, 30, 1000, 1000);
    s->config.max_shared_recomputes =
        s->backend >= BACKEND_LEASES && one_in(5) ? (unsigned)PICK(1, 1, 2) : 0;
    s->config.tags = one_in(3);
    s->tag_writes = s->config.tags ? (unsigned)PICK(2, 3, 6, 20) : 0;
}

static void count_settings(const settings *s) {
    world.tallies[WITH_MEMORY + s->backend]++;
    world.tallies[WITH_SURE_WAKES] += s->watched;
    world.tallies[WITH_NEAR_COPIES] += s->config.near_ms > 0;
    world.tallies[WITH_FLEET_LIMIT] += s->config.max_shared_recomputes > 0;
    world.tallies[WITH_TAGS] += s->tag_writes > 0;
    TELL("near_ms %g, outage_ms %g, max_shared_recomputes %u, tags %d", (double)s->config.near_ms,
         (double)s->config.outage_ms, s->config.max_shared_recomputes, s->config.tags);
    TELL("one of the %s: %u processes, %u keys, max_recomputes %u, max_waiters %u, %u workers",
         tally_rows[WITH_MEMORY + s->backend].words, s->processes, s->keys,
         s->config.max_recomputes, s->config.max_waiters, s->config.workers);
}

/* The races of a feature need several things at once, which independent draws would seldom give. */
static void favour_features(settings *s) {
    if (s->config.tags && one_in(2)) {
        s->keys = MAX_KEYS;
        s->odds[NESTED] = 600;
    }
    if (s->config.tags && one_in(2))
        s->odds[LATE] = 30;
    if (s->config.near_ms) {
        s->odds[LATE] = 60;
        s->odds[INVALIDATE] = s->config.tags ? 0 : 250;
    }
    if (one_in(2)) {
        s->mixed_policies = false;
        s->policy.ttl_ms = 60000;
    }
}

static void choose_settings(void) {
    settings *s = &world.settings;
    const focus *aim = one_in(3) ? random_focus() : NULL;
    do
        choose_backend(s);
    while (aim && !focus_fits(aim, s));
    choose_config(&s->config);
    choose_features(s);
    s->keys = (uint32_t)PICK(1, 1, 2, MAX_KEYS);
    s->time_slice = (unsigned)PICK(6, 30, 200);
    s->gap_ns = PICK(2, 5, 20, 100, 1500) * XF_MS;
    s->mixed_policies = one_in(2);
    uint64_t rarity = PICK(2, 3, 5, 10);
    for (size_t i = 0; i < TALLIES; i++) {
        unsigned most = tally_rows[i].most_odds;
        s->odds[i] = most && one_in(rarity) ? most >> below(3) : 0;
    }
    s->policy = random_policy();
    if (aim)
        focus_apply(aim, s);
    else if ((s->config.tags || s->config.near_ms) && one_in(2))
        favour_features(s);
    count_settings(s);
    if (s->backend == BACKEND_MEMORY && s->odds[EVICTED]) {
        /* Nothing says which key the memory backend evicts, or when. */
        s->config.memory_entries = 1;
        note_fault(EVICTED, HISTORY_LOSS, HISTORY_ALL, HISTORY_ALL, XF_NEVER / 2);
    }
}

/* ---- Processes ---- */

static void count_what_only_the_cache_knows(xfetch_cache *cache) {
    xfetch_counters counters = XFETCH_COUNTERS_INIT;
    xfetch_stats(cache, &counters);
    world.tallies[EARLY] += counters.early_refreshes;
    world.tallies[DISCARDED] += counters.discarded;
}

static void run_process(void *arg) {
    process *p = arg;
    xfetch_config config = world.settings.config;
    config.backend = backend_open(p);
    config.user = p;
    config.tags = p->tags = config.tags && (p->number == 0 || !happens(UNTAGGED));
    if (xfetch_open(&config, &p->cache, NULL) != XFETCH_OK)
        world_fail(7, "a cache could not be opened");
    fiber_wake_all(&p->cache);

    while (!p->closing && !(last_call_made && p->unfinished == 0))
        fiber_wait(p, XF_NEVER);
    p->closing = true;
    loops_close(p);
    if (one_in(16))
        count_what_only_the_cache_knows(p->cache);
    /* A call that was overtaken on its way in would count as made after the close. */
    while (!fibers_at_rest(p))
        fiber_spend(XF_MS);
    TELL("p%u closes its cache", p->number);
    begin_event(HISTORY_CLOSE, p->number, HISTORY_ALL);
    xfetch_close(p->cache);
    p->closed = true;
}

static process *random_process(void) {
    return &world.processes[below(world.settings.processes)];
}

/* ---- Faults ---- */

static uint64_t spell_ns(void) {
    return up_to(PICK(50, 8000, 8000) * XF_MS);
}

static void harm_process(process *p) {
    bool remote = world.settings.backend != BACKEND_MEMORY;
    if (remote && happens(KILLED)) {
        world.tallies[HOLDER_KILLED] += server_has_holder(p);
        note_fault(KILLED, HISTORY_KILL, p->number, HISTORY_ALL, 0);
        p->dead = true;
    } else if (happens(PAUSED)) {
        uint64_t pause_ns = spell_ns();
        world.tallies[HOLDER_PAUSED] += server_has_holder(p);
        note_fault(PAUSED, HISTORY_DELAY, p->number, HISTORY_ALL, pause_ns);
        p->paused_until_ns = xf_max(p->paused_until_ns, world.now_ns + pause_ns);
    } else if (remote && happens(UNREACHABLE)) {
        uint64_t outage_ns = spell_ns();
        note_fault(UNREACHABLE, HISTORY_OUTAGE, p->number, HISTORY_ALL, outage_ns);
        p->unreachable_until_ns = xf_max(p->unreachable_until_ns, world.now_ns + outage_ns);
    } else if (remote && happens(SILENT)) {
        uint64_t silence_ns = spell_ns();
        note_fault(SILENT, HISTORY_DELAY, p->number, HISTORY_ALL, silence_ns);
        note_fault(SILENT, HISTORY_OUTAGE, p->number, HISTORY_ALL, silence_ns);
        p->silent_until_ns = xf_max(p->silent_until_ns, world.now_ns + silence_ns);
    } else if (happens(LOOP_CLOSED)) {
        loops_close_one(p);
    } else if (!p->closing && happens(CLOSED)) {
        p->closing = true;
        fiber_wake_all(p);
    }
}

static void harm_server(void) {
    if (happens(EVICTED))
        server_evict();
    else if (happens(DAMAGED))
        server_damage();
    else if (happens(FLUSHED))
        server_flush();
    else if (happens(CLOCK_STEPPED))
        system_step_wall_clock();
}

/* ---- The story ---- */

/* Calls come in bursts, since races need them close together and expiry needs them apart. */
static void direct(void *arg) {
    (void)arg;
    process *const end = world.processes + world.settings.processes;
    for (process *p = world.processes; p < end; p++) {
        fiber_detach(fiber_start(p, run_process, p));
        fiber_wait(&p->cache, XF_NEVER);
    }
    for (uint64_t calls_left = 6 + below(40); calls_left > 0; calls_left--) {
        fiber_spend(up_to(one_in(4) ? 4 * XF_MS : 2 * world.settings.gap_ns));
        process *victim = random_process();
        if (!victim->dead)
            harm_process(victim);
        if (world.settings.backend != BACKEND_MEMORY)
            harm_server();
        call_soon(random_process());
    }
    last_call_made = true;
    for (process *p = world.processes; p < end; p++)
        fiber_wake_all(p);
}

static history_verdict judge(void) {
    const settings *s = &world.settings;
    history past = {.events = world.events,
                    .count = world.event_count,
                    .leases = s->backend >= BACKEND_LEASES,
                    .names_holders = s->backend >= BACKEND_PERFORM,
                    .shares_tags = s->backend >= BACKEND_LEASES,
                    .rejects_atomically = s->backend >= BACKEND_LEASES
                                              ? s->backend >= BACKEND_PERFORM && s->all_kinds
                                              : s->processes == 1,
                    .max_shared_recomputes = s->config.max_shared_recomputes,
                    .near_ms = s->config.near_ms,
                    .outage_ms = s->config.outage_ms,
                    .max_recomputes = s->config.max_recomputes,
                    .workers = s->config.workers,
                    .slack_ns = SLACK_NS,
                    .io_ns = SLACK_NS + 12 * s->latency_ns,
                    .prompt_ns = 250 * XF_MS, /* the slowest poll, and some round trips */
                    .takeover_ns = 2 * XF_SECOND,
                    .poll_ns = s->watched ? 400 * XF_MS : 0,
                    .retry_ns = 2 * XF_SECOND};
    return history_check(&past);
}

history_verdict simulate(uint64_t seed, FILE *timeline) {
    world.timeline = timeline;
    world_reset(seed);
    system_reset();
    server_reset();
    calls_reset();
    loops_reset();
    last_call_made = false;
    choose_settings();
    fibers_run(direct);

    history_verdict verdict = world.failure.promise ? world.failure : judge();
    for (process *p = world.processes; p < world.processes + world.settings.processes; p++) {
        bool leaked = process_reclaim(p) || p->unfinished > 0;
        if (verdict.promise || p->dead)
            continue;
        if (!p->closed)
            verdict = (history_verdict){.promise = 4, .reason = "a cache could not be closed"};
        else if (leaked)
            verdict = (history_verdict){
                .promise = 7, .reason = "memory, a thread or an argument outlived its cache"};
    }
    if (timeline && verdict.promise)
        history_print_verdict(timeline, &verdict, ORIGIN_NS);
    return verdict;
}
