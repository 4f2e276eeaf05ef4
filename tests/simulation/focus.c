#include "simulation/focus.h"

#include "simulation/call.h"

#define ON(kind) (1u << BACKEND_##kind)
#define WITH_SWAP (ON(PERFORM) | ON(SUBMIT))
#define SHARED (ON(LEASES) | WITH_SWAP)
#define LOCAL (ON(MEMORY) | ON(THREE_METHODS))

struct focus {
    const char *words;
    unsigned backends;
    uint32_t processes; /* at least */
    uint32_t keys;
    unsigned tag_writes;
    uint64_t near_ms, gap_ms;
    uint64_t ttl_ms, recompute_ms; /* of its one policy; or 0, for a random policy in each call */
    unsigned strategy;             /* besides XFETCH_LOCK */
    unsigned max_recomputes, max_shared_recomputes;
    unsigned short odds[TALLIES];
};

/* clang-format off */
static const focus foci[] = {
    {"a key that is invalidated faster than it is recomputed", WITH_SWAP, 4, 1,
     .gap_ms = 4000, .ttl_ms = 6000, .recompute_ms = 6000,
     .odds = {[HANGING] = 1000, [INVALIDATE] = 750, [READ_BACK] = 1000}},
    {"writes that overtake replies", SHARED, 2, 1,
     .gap_ms = 5, .ttl_ms = 60000, .recompute_ms = 6000,
     .odds = {[LATE] = 150, [INVALIDATE] = 250, [SET] = 150, [READ_BACK] = 500}},
    {"writes that overtake the replies for near copies", SHARED, 2, 2, .near_ms = 10,
     .gap_ms = 10, .ttl_ms = 60000, .recompute_ms = 6000,
     .odds = {[LATE] = 100, [SET] = 300, [NESTED] = 500, [INVALIDATE] = 100, [NOTICE_LOST] = 1000}},
    {"failures that come after their lease", SHARED, 2, 1,
     .gap_ms = 1500, .ttl_ms = 5, .recompute_ms = 20,
     .odds = {[TIMED_OUT] = 600, [FAILURE_PAUSE] = 800}},
    {"late failures that cross others", LOCAL, 1, 1,
     .gap_ms = 100, .ttl_ms = 5, .recompute_ms = 20,
     .odds = {[TIMED_OUT] = 500, [FAILING] = 700, [FAILURE_PAUSE] = 600}},
    {"sets of a key whose callback hangs", LOCAL | SHARED, 1, 1,
     .gap_ms = 2, .ttl_ms = 60000, .recompute_ms = 6000,
     .odds = {[HANGING] = 800, [SET] = 100}},
    {"refreshes of a key that has a marker", SHARED, 1, 1,
     .gap_ms = 1500, .ttl_ms = 60000, .recompute_ms = 6000,
     .odds = {[ORIGIN_TTL] = 500, [TOO_LARGE] = 400, [REFRESH] = 400, [SLOW] = 700}},
    {"writes that have to be repeated", SHARED, 3, 3,
     .gap_ms = 1500, .ttl_ms = 60000, .recompute_ms = 6000,
     .odds = {[REQUEST_LOST] = 100, [INVALIDATE] = 200}},
    {"clears that cross other writes", LOCAL, 1, 1,
     .gap_ms = 2, .ttl_ms = 60000, .recompute_ms = 6000, .strategy = XFETCH_STALE,
     .odds = {[CLEAR] = 200, [EXPIRE] = 300, [LATE] = 50, [STALLED] = 4, [READ_BACK] = 1000}},
    {"writes of tags that cross each other", SHARED, 2, 3, .tag_writes = 2,
     .gap_ms = 5, .ttl_ms = 60000, .recompute_ms = 6000, .strategy = XFETCH_STALE,
     .odds = {[OWN_KEY_LATE] = 100, [READ_BACK] = 500, [ORIGIN_TTL] = 200}},
    {"a journal that is lost under a recompute", SHARED, 1, 3, .tag_writes = 2,
     .gap_ms = 200, .ttl_ms = 60000, .recompute_ms = 6000,
     .odds = {[SLOW] = 700, [EVICTED] = 150, [FLUSHED] = 20}},
    {"a journal that is damaged under a recompute", SHARED, 1, 3, .tag_writes = 4,
     .gap_ms = 200, .ttl_ms = 60000, .recompute_ms = 6000,
     .odds = {[SLOW] = 700, [DAMAGED] = 200}},
    {"journals that are read and added to at once", SHARED, 2, 3, .tag_writes = 3,
     .gap_ms = 20, .ttl_ms = 60000, .recompute_ms = 6000,
     .odds = {[OWN_KEY_LATE] = 250, [INVALIDATE] = 100, [READ_BACK] = 1000}},
    {"pages of the journal that are turned by several at once", SHARED, 3, 3, .tag_writes = 2,
     .gap_ms = 20, .ttl_ms = 60000, .recompute_ms = 6000,
     .odds = {[OWN_KEY_LATE] = 150, [INVALIDATE] = 200, [SLOW] = 150, [READ_BACK] = 1000}},
    {"writes of tags that fail", SHARED, 2, 3, .tag_writes = 4,
     .gap_ms = 100, .ttl_ms = 60000, .recompute_ms = 6000,
     .odds = {[SLOW] = 400, [REQUEST_LOST] = 60, [INVALIDATE] = 150, [READ_BACK] = 500}},
    {"tags whose keys have to be kept for longer", WITH_SWAP, 2, 3, .tag_writes = 4,
     .gap_ms = 10, .ttl_ms = 60000, .recompute_ms = 6000,
     .odds = {[OWN_KEY_LATE] = 300, [ORIGIN_TTL] = 600}},
    {"a journal that a recompute outlasts", LOCAL | SHARED, 1, 3, .tag_writes = 2,
     .gap_ms = 20, .ttl_ms = 60000, .recompute_ms = 6000,
     .odds = {[SLOW] = 1000, [READ_BACK] = 1000}},
    {"near copies of values with tags", SHARED, 1, 1, .tag_writes = 5, .near_ms = 1000,
     .gap_ms = 1, .ttl_ms = 60000, .recompute_ms = 6000,
     .odds = {[OWN_KEY_LATE] = 50, [STALLED] = 10, [CLEAR] = 30, [READ_BACK] = 1000,
              [NOTICE_LOST] = 1000}},
    {"values built from those with tags", SHARED, 3, 3, .tag_writes = 5,
     .gap_ms = 10, .ttl_ms = 60000, .recompute_ms = 6000, .strategy = XFETCH_STALE,
     .odds = {[NESTED] = 700, [UNTAGGED] = 700, [SLOW] = 200, [READ_BACK] = 1000}},
    {"values built from stale ones", LOCAL | SHARED, 1, 2,
     .gap_ms = 10, .ttl_ms = 60000, .recompute_ms = 6000, .strategy = XFETCH_STALE,
     .odds = {[NESTED] = 700, [EXPIRE] = 400, [FAILING] = 300, [READ_BACK] = 1000}},
    {"failures of keys that have an old value", LOCAL | SHARED, 1, 1, .gap_ms = 10,
     .odds = {[FAILING] = 400, [FINAL] = 500, [EXPLAINED] = 500, [FAILURE_PAUSE] = 500,
              [EVICTED] = 100, [TIMED_OUT] = 50, [EXPIRE] = 100}},
    {"final failures in other processes", SHARED, 2, 1,
     .gap_ms = 10, .ttl_ms = 5, .recompute_ms = 6000,
     .odds = {[FAILING] = 300, [FINAL] = 1000, [REQUEST_LOST] = 50}},
    {"readers who ask for more", LOCAL | SHARED, 1, 1, .gap_ms = 10,
     .odds = {[MAX_AGE] = 500, [KEEP] = 500, [ASKS_PREVIOUS] = 500, [REJECTED] = 150,
              [INVALIDATE] = 100, [LATE] = 30, [READ_BACK] = 500}},
    {"rejections of results that left a marker", WITH_SWAP, 1, 1,
     .gap_ms = 20, .ttl_ms = 60000, .recompute_ms = 6000,
     .odds = {[ORIGIN_TTL] = 600, [REJECTED] = 500}},
    {"batches that are detached or cancelled", LOCAL | SHARED, 1, 2, .gap_ms = 20,
     .odds = {[DETACH] = 500, [BATCH] = 500, [ON_LOOP] = 500, [CANCELLED] = 300, [HANGING] = 200,
              [SET] = 50}},
    {"origins that are paused", SHARED, 2, 3,
     .gap_ms = 200, .ttl_ms = 100, .recompute_ms = 6000,
     .odds = {[NAMED] = 800, [FAILING] = 200, [ORIGIN_PAUSE] = 700, [FAILURE_PAUSE] = 800,
              [EXPLAINED] = 500, [FINAL] = 200, [SLOW] = 300, [NESTED] = 300, [BATCH] = 100}},
    {"pauses of the unnamed origin, and of nested gets", SHARED, 2, 3, .max_recomputes = 2,
     .gap_ms = 1000, .ttl_ms = 5, .recompute_ms = 6000,
     .odds = {[NAMED] = 250, [FAILING] = 500, [ORIGIN_PAUSE] = 1000, [FAILURE_PAUSE] = 1000,
              [NESTED] = 400}},
    {"pauses that meet a line", SHARED, 2, 3, .max_recomputes = 1,
     .gap_ms = 100, .ttl_ms = 5, .recompute_ms = 6000,
     .odds = {[NAMED] = 1000, [FAILING] = 400, [ORIGIN_PAUSE] = 1000, [FAILURE_PAUSE] = 1000,
              [SLOW] = 800, [FINAL] = 200, [NESTED] = 100, [REFRESH] = 100, [DETACH] = 100}},
    {"origins that each have their places", SHARED, 2, 3, .max_shared_recomputes = 1,
     .gap_ms = 200, .ttl_ms = 5, .recompute_ms = 6000,
     .odds = {[NAMED] = 700, [FAILING] = 100, [ORIGIN_PAUSE] = 700, [FAILURE_PAUSE] = 800,
              [SLOW] = 600}},
};
/* clang-format on */

const focus *random_focus(void) {
    return &foci[below(sizeof foci / sizeof *foci)];
}

bool focus_fits(const focus *aim, const settings *s) {
    return aim->backends >> s->backend & 1 && s->processes >= aim->processes;
}

void focus_apply(const focus *aim, settings *s) {
    TELL("its focus is on %s", aim->words);
    for (size_t i = 0; i < TALLIES; i++)
        s->odds[i] = aim->odds[i];
    s->keys = aim->keys;
    s->gap_ns = aim->gap_ms * XF_MS;
    s->tag_writes = aim->tag_writes;
    s->config.tags = aim->tag_writes > 0;
    s->config.near_ms = aim->near_ms;
    s->config.outage_ms = 1000;
    s->config.max_recomputes = aim->max_recomputes;
    s->config.max_shared_recomputes = aim->max_shared_recomputes;
    s->config.max_waiters = 0;
    s->mixed_policies = aim->ttl_ms == 0;
    s->policy = random_policy();
    s->policy.strategy = XFETCH_LOCK | aim->strategy;
    s->policy.ttl_ms = aim->ttl_ms;
    s->policy.recompute_ms = aim->recompute_ms;
    s->policy.wait_ms = 30000;
    s->policy.stale_if_error_ms = 1000;
}
