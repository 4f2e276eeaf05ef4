#include "limits/places.h"

enum {
    SWEEP = 128,       /* places that are tried before a caller waits, and in one round at most */
    CROWDED_SWEEP = 4, /* the first of those, when others are known to wait */
    FAILURES = 16      /* requests with no answer, before the backend counts as unreachable */
};

/* ---- The end of a round ---- */

/* A place that is still being renewed shows that a server answers, even if the sweep met none. */
static bool has_heard_nothing(const xf_origin *origin, uint64_t now_ns) {
    if (origin->sweep.answered || origin->sweep.failures == 0)
        return false;
    XF_LIST_EACH (link, &origin->used) {
        const xf_lease *lease = &XF_CONTAINER(link, xf_place, link)->lease;
        if (now_ns < xf_after_ms(atomic_load(&lease->sent_ns), lease->lease_ms / 2))
            return false;
    }
    return true;
}

static void find_full(xf_origin *origin, uint64_t now_ns) {
    unsigned width;
    bool first = !origin->full;
    origin->full = true;
    origin->try_ns = xf_next_try_ns(origin, now_ns, &width);
    if (first || xf_span(origin->shared_ns, now_ns) > 4 * (origin->try_ns - now_ns))
        origin->news = true;
    if (first)
        xf_note_waiting(origin, now_ns);
    xf_turn_away(origin, xf_is_dead(origin));
}

static void end_round(xf_origin *origin, uint64_t now_ns) {
    size_t limit = xf_fleet_limit(origin);
    bool silent = has_heard_nothing(origin, now_ns);
    if (origin->sweep.length == 0)
        return;
    if (silent)
        origin->sweep.length = origin->sweep.width = FAILURES;
    bool wants = origin->in_line > 0 && !origin->unsure && xf_free_permits(origin) > 0;
    if (wants && origin->sweep.tried < xf_min(origin->sweep.length, limit))
        return;
    origin->sweep.length = 0;
    while (silent && xf_serve_first(origin, NULL, now_ns))
        continue;
    /* A sweep that had to skip a place on its way back starts again. */
    bool skipped = origin->sweep.skipped || !xf_list_empty(&origin->spent);
    if (wants && !silent && limit > 0 && !(skipped && now_ns >= origin->others_wait_until_ns))
        find_full(origin, now_ns);
}

/* It needs the mutex, and frees that. */
static void end_request(xf_origin *origin, uint64_t now_ns) {
    xf_origins *origins = origin->origins;
    origins->errands--;
    if (--origin->requests == 0)
        end_round(origin, now_ns);
    xf_origin_advance(origin, now_ns);
    xf_monitor_unlock(&origins->monitor);
}

/* ---- Requests ---- */

static xf_place *place_of(xf_runner *runner) {
    return XF_CONTAINER(runner, xf_place, access.runner);
}

static void after_try(xf_runner *runner) {
    xf_place *place = place_of(runner);
    xf_origin *origin = place->origin;
    uint64_t now_ns = runner->batch->now.steady_ns;
    xfetch_lease_answer answer = xf_reply(&place->access)->lease.answer;
    if (answer == XFETCH_LEASE_OK)
        xf_renewal_start(&place->lease);
    else if (answer == XFETCH_LEASE_UNKNOWN)
        XF_COUNT(origin->origins->env, backend_errors);

    xf_monitor_lock(&origin->origins->monitor);
    origin->sweep.failures += answer == XFETCH_LEASE_UNKNOWN;
    origin->sweep.answered |= answer != XFETCH_LEASE_UNKNOWN;
    if (answer == XFETCH_LEASE_OK) {
        place->taken_ns = now_ns;
        origin->sweep.length += 3;
        xf_list_append(&origin->spare, &place->link);
        xf_origin_advance(origin, now_ns);
    } else {
        xf_table_remove(&origin->origins->places, &place->node);
    }
    end_request(origin, now_ns);
    if (answer != XFETCH_LEASE_OK)
        xf_detached_free(runner);
}

static void after_giving_back(xf_runner *runner) {
    xf_place *place = place_of(runner);
    xf_origins *origins = place->origin->origins;
    xf_monitor_lock(&origins->monitor);
    xf_table_remove(&origins->places, &place->node);
    xf_list_remove(&place->returning);
    xf_monitor_wake_all(&origins->monitor);
    place->origin->sweep.skipped = true;
    end_request(place->origin, runner->batch->now.steady_ns);
    xf_detached_free(runner);
}

static void start_request(xf_place *place, xf_batch *batch, xf_routine *routine,
                          void (*done)(xf_runner *runner)) {
    place->origin->requests++;
    place->origin->origins->errands++;
    xf_batch_start(batch, &place->access.runner, routine, done);
}

/* These two begin with the mutex held, and need other locks, so they first wait for the batch. */

static bool take(xf_runner *runner) {
    XF_BEGIN(runner);
    xf_defer(runner);
    XF_WAIT;
    xf_prepare_acquire(&place_of(runner)->lease, XFETCH_FOREVER)->force = 1;
    XF_AWAIT(xf_send_acquire(&place_of(runner)->lease));
    XF_END;
}

static bool give_back(xf_runner *runner) {
    XF_BEGIN(runner);
    xf_defer(runner);
    XF_WAIT;
    xf_renewal_stop(&place_of(runner)->lease);
    xf_prepare_commit(&place_of(runner)->lease, XFETCH_COMMIT_KEEP);
    xf_send(runner);
    XF_WAIT;
    XF_END;
}

/* Returns false for a place that this process has. */
static bool try_place(xf_origin *origin, xf_batch *batch, uint64_t number) {
    xf_origins *origins = origin->origins;
    xf_node like = xf_key_node(xf_key_of(origins->env, &number, sizeof number));
    if (xf_table_find(&origins->places, &like))
        return false;
    xf_place *place = xf_detached_new(origins->leases->records, sizeof *place, xf_node_key(&like));
    if (!place) {
        origin->sweep.failures++;
        return true;
    }
    place->origin = origin;
    place->number = number;
    place->node = like;
    place->node.key = &place->number;
    xf_table_add(&origins->places, &place->node, &origins->env->allocator);
    xf_access_aim(&place->access, XF_KEY_PLACE, number);
    place->lease.leases = origins->leases;
    place->lease.access = &place->access;
    start_request(place, batch, take, after_try);
    return true;
}

/* ---- The start of a round ---- */

static void begin_sweep(xf_origin *origin, uint64_t now_ns) {
    unsigned width;
    uint64_t random = xf_next_try_ns(origin, now_ns, &width);
    memset(&origin->sweep, 0, sizeof origin->sweep);
    origin->sweep.first = (size_t)(xf_random_next(&random) % XF_MAX_LIMIT);
    origin->sweep.length = origin->full                            ? width
                           : now_ns < origin->others_wait_until_ns ? CROWDED_SWEEP
                                                                   : SWEEP;
}

void xf_begin_round(xf_origin *origin, xf_batch *batch) {
    uint64_t now_ns = batch->now.steady_ns;
    size_t limit = xf_fleet_limit(origin);
    size_t wanted = origin->unsure ? 0 : (size_t)xf_min(origin->in_line, xf_free_permits(origin));
    for (xf_link *link; (link = xf_list_pop(&origin->spent));)
        start_request(XF_CONTAINER(link, xf_place, link), batch, give_back, after_giving_back);
    if (limit == 0 || wanted == 0 || now_ns < origin->try_ns) {
        origin->sweep.length = 0;
        return;
    }
    if (origin->sweep.length == 0)
        begin_sweep(origin, now_ns);
    origin->sweep.width = (size_t)xf_min(xf_max(2 * origin->sweep.width, wanted), SWEEP);
    for (size_t room = origin->sweep.width;
         room > 0 && origin->sweep.tried < xf_min(origin->sweep.length, limit);) {
        size_t index = (origin->sweep.first + origin->sweep.tried++) % limit;
        if (try_place(origin, batch, origin->number + index))
            room--;
        else
            origin->sweep.length++;
    }
    if (origin->requests == 0)
        end_round(origin, now_ns);
}
