#include "limits/origin.h"

#include "base/checksum.h"

enum {
    IDLE_MS = 600000,    /* after which an origin is forgotten */
    HEARTBEAT_MS = 5000, /* how often one that is awake looks at the state without a reason */
    REFRESH_MS = 10000,  /* how much longer than a get a refresh waits in line */
    MOST_CALLS = 1000    /* that count in a key's rank */
};

/* ---- The table ---- */

uint64_t xf_origin_number(const char *name, size_t size) {
    return size > 0 ? xf_xxh64(name, size, 0) * XF_MAX_LIMIT : 0;
}

static void init_origin(xf_origin *origin, xf_origins *origins) {
    origin->origins = origins;
    xf_link *lists[] = {&origin->asking, &origin->waiting, &origin->running,
                        &origin->spare,  &origin->used,    &origin->spent};
    for (size_t i = 0; i < sizeof lists / sizeof(xf_link *); i++)
        xf_list_init(lists[i]);
    xf_list_append(&origins->all, &origin->link);
}

void xf_origins_init(xf_origins *origins, xf_leases *leases) {
    origins->leases = leases;
    origins->env = leases->records->env;
    origins->shared = xf_backend_has_leases(leases->records->backend);
    const xfetch_config *config = &origins->env->config;
    origins->watchful = config->max_recomputes > 0 || config->max_shared_recomputes > 0;
    xf_monitor_init(&origins->monitor);
    xf_table_init(&origins->named);
    xf_table_init(&origins->places);
    xf_list_init(&origins->all);
    xf_list_init(&origins->returning);
    init_origin(&origins->unnamed, origins);
}

void xf_origin_forget(xf_origin *origin) {
    xf_origins *origins = origin->origins;
    xf_list_remove(&origin->link);
    if (origin == &origins->unnamed)
        return;
    xf_table_remove(&origins->named, &origin->node);
    xf_free(&origins->env->allocator, origin);
}

static bool is_idle(const xf_origin *origin) {
    return origin->turns == 0 && origin->requests == 0 && !origin->awake && !origin->sharing &&
           !origin->due.owner && origin != &origin->origins->unnamed;
}

/* Forgets the idle origin that was used longest ago, if it is old or its room is needed. */
static bool make_room(xf_origins *origins, uint64_t now_ns) {
    bool full = origins->named.count >= XFETCH_MAX_ORIGINS;
    XF_LIST_EACH (link, &origins->all) {
        xf_origin *origin = XF_CONTAINER(link, xf_origin, link);
        if (!full && now_ns < xf_after_ms(origin->used_ns, IDLE_MS))
            break;
        if (is_idle(origin)) {
            xf_origin_forget(origin);
            return true;
        }
    }
    return !full;
}

xf_origin *xf_origin_find(xf_origins *origins, const char *name, bool create, uint64_t now_ns) {
    if (!name || !*name)
        return &origins->unnamed;
    const xf_allocator *allocator = &origins->env->allocator;
    size_t size = strnlen(name, XFETCH_MAX_ORIGIN_SIZE);
    xf_node like = xf_key_node(xf_key_of(origins->env, name, size));
    xf_node *node = xf_table_find(&origins->named, &like);
    xf_origin *origin = node ? XF_CONTAINER(node, xf_origin, node) : NULL;
    if (origin) {
        xf_list_remove(&origin->link);
        xf_list_append(&origins->all, &origin->link);
    } else if (create && make_room(origins, now_ns) &&
               (origin = xf_alloc_zeroed(allocator, sizeof *origin))) {
        init_origin(origin, origins);
        origin->number = xf_origin_number(name, size);
        origin->node = like;
        origin->node.key = memcpy(origin->name, name, size);
        xf_table_add(&origins->named, &origin->node, allocator);
    }
    if (origin)
        origin->used_ns = now_ns;
    return origin;
}

/* ---- The limits ---- */

unsigned xf_lower_limit(unsigned one, unsigned other) {
    return one == 0 || (other > 0 && other < one) ? other : one;
}

unsigned xf_adaptive_limit(const xf_origin *origin) {
    return origin->origins->env->config.adaptive_limit ? xf_rule_limit(&origin->rule) : 0;
}

unsigned xf_fleet_limit(const xf_origin *origin) {
    unsigned fixed = origin->origins->env->config.max_shared_recomputes;
    return origin->origins->shared ? xf_lower_limit(fixed, xf_adaptive_limit(origin)) : 0;
}

static size_t room_under(unsigned limit, size_t taken) {
    return limit > 0 ? (size_t)xf_span(taken, limit) : SIZE_MAX;
}

/* The adaptive limit counts here too, so that it holds while the backend is down. */
size_t xf_free_permits(const xf_origin *origin) {
    const xfetch_config *config = &origin->origins->env->config;
    unsigned fixed = xf_lower_limit(config->max_recomputes,
                                    origin->origins->shared ? 0 : config->max_shared_recomputes);
    return (size_t)xf_min(room_under(fixed, origin->permits),
                          room_under(xf_adaptive_limit(origin), origin->permits - origin->hung));
}

/* ---- The line ---- */

static xf_turn *first_in_line(const xf_origin *origin) {
    return origin->line.first ? XF_CONTAINER(origin->line.first, xf_turn, rank) : NULL;
}

static float first_waited_ms(const xf_origin *origin, uint64_t now_ns) {
    const xf_turn *first = first_in_line(origin);
    return first ? (float)xf_span(first->since_ns, now_ns) / XF_MS : 0;
}

static bool is_in_line(xf_turn_state state) {
    return state == XF_TURN_ASKING || state == XF_TURN_WAITING;
}

static bool has_permit(xf_turn_state state) {
    return state != XF_TURN_NONE && !is_in_line(state);
}

/* A key passes only those that came shortly before it, so none starves. */
static void rank(xf_turn *turn) {
    uint64_t ms = (MOST_CALLS - xf_min(turn->calls, MOST_CALLS)) * XF_CALL_MS;
    xf_heap_set(&turn->origin->line, &turn->rank,
                xf_after_ms(turn->since_ns, turn->calls > 0 ? ms : ms + REFRESH_MS));
}

void xf_turn_set_calls(xf_turn *turn, size_t calls) {
    bool ranked = is_in_line(turn->state);
    turn->origin->calls += ranked ? calls - turn->calls : 0;
    turn->calls = calls;
    if (ranked)
        rank(turn);
}

void xf_turn_move(xf_turn *turn, xf_turn_state state) {
    xf_origin *origin = turn->origin;
    xf_turn_state old = turn->state;
    turn->state = state;
    origin->turns += (size_t)(state != XF_TURN_NONE) - (old != XF_TURN_NONE);
    origin->permits += (size_t)has_permit(state) - has_permit(old);
    origin->hung += (size_t)(state == XF_TURN_HUNG) - (old == XF_TURN_HUNG);
    size_t joined = (size_t)is_in_line(state) - is_in_line(old);
    origin->in_line += joined;
    origin->calls += joined * turn->calls;
    origin->full &= origin->in_line > 0;
    if (!is_in_line(state))
        xf_heap_remove(&origin->line, &turn->rank);
    else if (!is_in_line(old))
        rank(turn);

    if (old == XF_TURN_NONE)
        xf_list_init(&turn->link);
    xf_list_remove(&turn->link);
    if (is_in_line(state))
        xf_list_append(state == XF_TURN_ASKING ? &origin->asking : &origin->waiting, &turn->link);
    else if (state == XF_TURN_RUNNING && turn->limited)
        xf_list_append(&origin->running, &turn->link);
}

void xf_origin_set_awake(xf_origin *origin, bool awake) {
    atomic_fetch_add(&origin->origins->watchful, (size_t)awake - origin->awake);
    origin->awake = awake;
}

void xf_origin_set_pause(xf_origin *origin, const xf_pause *pause, xf_time now) {
    xf_origins *origins = origin->origins;
    if (origins->shared && !xf_listens_for_pauses(origin))
        atomic_fetch_add(&origins->watchful, 1);
    origin->pause = *pause;
    origin->pause_id = pause->until_ns;
    origin->pause_end_ns = xf_add(now.steady_ns, xf_span(now.record_ns, pause->until_ns));
}

uint64_t xf_pause_until_ns(xf_origin *origin, xf_time now) {
    uint64_t left_ns = xf_span(now.steady_ns, origin->pause_end_ns);
    uint64_t end_ns = xf_add(now.record_ns, left_ns);
    if (origin->pause.until_ns > xf_after_ms(end_ns, left_ns > 0 ? XF_SKEW_MS : 0))
        origin->pause.until_ns = end_ns;
    return origin->pause.until_ns;
}

/* Other processes step back for a wait that is reported, so a refresh's counts only once it is
 * long. The rule hears of any wait for which the adaptive limit is to blame. */
void xf_note_waiting(xf_origin *origin, uint64_t now_ns) {
    unsigned limit = xf_adaptive_limit(origin);
    float waited_ms = first_waited_ms(origin, now_ns);
    if (origin->full && (origin->calls > 0 || waited_ms >= 1000)) {
        xf_report_wait(&origin->report, waited_ms);
        xf_origin_set_awake(origin, true);
    }
    origin->report.held_back |=
        limit > 0 && (origin->permits - origin->hung >= limit ||
                      ((origin->full || xf_is_dead(origin)) && xf_fleet_limit(origin) == limit));
}

bool xf_serve_first(xf_origin *origin, xf_place *place, uint64_t now_ns) {
    xf_turn *first = first_in_line(origin);
    if (!first || origin->unsure || xf_free_permits(origin) == 0)
        return false;
    xf_note_waiting(origin, now_ns);
    first->place = place;
    if (place)
        xf_list_append(&origin->used, &place->link);
    xf_turn_move(first, XF_TURN_GRANTED);
    first->wake(first);
    return true;
}

void xf_turn_away(xf_origin *origin, bool all) {
    if (all)
        XF_LIST_EACH (link, &origin->waiting)
            XF_CONTAINER(link, xf_turn, link)->wake(XF_CONTAINER(link, xf_turn, link));
    while (!xf_list_empty(&origin->asking)) {
        xf_turn *turn = XF_CONTAINER(origin->asking.next, xf_turn, link);
        xf_turn_move(turn, XF_TURN_WAITING);
        if (origin->full)
            XF_COUNT(origin->origins->env, shared_waits);
        turn->wake(turn);
    }
}

/* ---- Places ---- */

uint64_t xf_roughly_after(xf_origins *origins, uint64_t now_ns, uint64_t ms) {
    if (origins->random == 0)
        xf_random_secrets(&origins->random, 1);
    return now_ns + ms * XF_MS / 2 + xf_random_next(&origins->random) % (ms * XF_MS + 1);
}

uint64_t xf_next_try_ns(xf_origin *origin, uint64_t now_ns, unsigned *width) {
    size_t calls = origin->in_line > 0 ? origin->calls : 1;
    return xf_roughly_after(origin->origins, now_ns,
                            xf_rule_pace_ms(&origin->rule, calls, first_waited_ms(origin, now_ns),
                                            origin->rivals, width));
}

static void spend(xf_origin *origin, xf_place *place) {
    place->ticket = ++origin->origins->tickets;
    xf_list_append(&origin->spent, &place->link);
    xf_list_append(&origin->origins->returning, &place->returning);
}

/* A place is passed on only for a slice of time, since a flush may have taken it. While others
 * wait, a process that has had its slice then waits for its next try as they do. */
void xf_turn_yield_place(xf_turn *turn, uint64_t now_ns) {
    xf_origin *origin = turn->origin;
    xf_place *place = turn->place;
    if (!place)
        return;
    turn->place = NULL;
    xf_list_remove(&place->link);
    origin->news = true;
    bool others_wait = now_ns < origin->others_wait_until_ns;
    if (origin->in_line > 0 && place->number - origin->number < xf_fleet_limit(origin) &&
        !xf_is_dead(origin) && now_ns < xf_after_ms(place->taken_ns, XF_SLICE_MS)) {
        xf_list_append(&origin->spare, &place->link);
        return;
    }
    spend(origin, place);
    turn->ticket = place->ticket;
    unsigned width;
    origin->try_ns = others_wait ? xf_next_try_ns(origin, now_ns, &width) : 0;
}

/* ---- Time ---- */

uint64_t xf_round_due_ns(const xf_origin *origin) {
    if (origin->requests > 0)
        return XF_NEVER;
    if (!xf_list_empty(&origin->spent))
        return 0;
    bool wants = origin->in_line > 0 && xf_fleet_limit(origin) > 0 && xf_free_permits(origin) > 0;
    return wants && !origin->unsure ? origin->try_ns : XF_NEVER;
}

uint64_t xf_merge_due_ns(const xf_origin *origin) {
    if (origin->sharing)
        return XF_NEVER;
    if (origin->origins->closing)
        return origin->news && origin->awake && origin->origins->shared ? 0 : XF_NEVER;
    if (origin->unsure)
        return 0;
    if (origin->news)
        return origin->share_ns;
    return origin->awake ? xf_after_ms(origin->shared_ns, HEARTBEAT_MS) : XF_NEVER;
}

uint64_t xf_hang_due_ns(const xf_origin *origin) {
    if (xf_list_empty(&origin->running))
        return XF_NEVER;
    return xf_after_ms(XF_CONTAINER(origin->running.next, xf_turn, link)->since_ns,
                       xf_rule_hang_ms(&origin->rule));
}

/* Another process may have paused the origin while the first in line was waiting. */
static bool must_read_before_serving(const xf_origin *origin, uint64_t now_ns) {
    return origin->in_line > 0 && origin->origins->shared && xf_listens_for_pauses(origin) &&
           now_ns >= xf_after_ms(origin->shared_ns, XF_REPORT_MS) && xf_free_permits(origin) > 0 &&
           (xf_fleet_limit(origin) == 0 || !xf_list_empty(&origin->spare));
}

void xf_origin_advance(xf_origin *origin, uint64_t now_ns) {
    xf_origins *origins = origin->origins;
    if (must_read_before_serving(origin, now_ns))
        origin->unsure = xf_timers_prepare(&origins->env->timers);
    while (!(origin->unsure && origin->in_line > 0) && !xf_list_empty(&origin->spare)) {
        xf_place *place = XF_CONTAINER(xf_list_pop(&origin->spare), xf_place, link);
        if (!xf_serve_first(origin, place, now_ns))
            spend(origin, place);
    }
    while (xf_fleet_limit(origin) == 0 && xf_serve_first(origin, NULL, now_ns))
        continue;
    if (!origin->unsure && origin->in_line > 0 &&
        (xf_free_permits(origin) == 0 || (origin->sweep.length == 0 && now_ns < origin->try_ns)))
        xf_turn_away(origin, false);

    uint64_t due_ns =
        xf_min(xf_min(xf_round_due_ns(origin), xf_merge_due_ns(origin)), xf_hang_due_ns(origin));
    if (due_ns == XF_NEVER) {
        xf_heap_remove(&origins->due, &origin->due);
    } else if (!origin->due.owner || origin->due.at_ns != due_ns) {
        xf_heap_set(&origins->due, &origin->due, due_ns);
        if (!xf_timers_set(&origins->env->timers, &origins->timer, xf_heap_next_ns(&origins->due)))
            xf_heap_remove(&origins->due, &origin->due);
    }
    if (origins->closing)
        xf_monitor_wake_all(&origins->monitor);
}
