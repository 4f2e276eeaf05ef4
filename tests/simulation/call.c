#include "simulation/call.h"

#include "simulation/backend.h"

#include <stdlib.h>

enum {
    MAX_CALLS = 512
};

static call calls[MAX_CALLS];
static size_t call_count;

void calls_reset(void) {
    call_count = 0;
}

bool calls_have_room(void) {
    return call_count < MAX_CALLS / 4 && world.event_count < MAX_EVENTS / 8;
}

uint64_t event_number(const history_event *event) {
    return (uint64_t)(event - world.events) + 1;
}

history_event *call_event(const call *c) {
    return c->events[c->keys[0]];
}

size_t make_value(history_event *event, value_bytes *bytes) {
    bytes->version = event->job.version = event_number(event);
    event->job.too_large = happens(TOO_LARGE);
    return event->job.too_large ? sizeof *bytes : sizeof bytes->version;
}

uint64_t version_in(const void *data) {
    uint64_t version = 0;
    if (data)
        memcpy(&version, data, sizeof version);
    return version;
}

static call *add_call(process *p, history_kind kind) {
    if (call_count == MAX_CALLS)
        world_fail(7, "arguments were retained without end");
    call *c = &calls[call_count++];
    *c = (call){.process = p, .kind = kind, .key_count = 1};
    xf_list_init(&c->link);
    return c;
}

static unsigned origin_number(const xfetch_policy *policy) {
    return policy->origin ? (unsigned)(*policy->origin - '0') : 0;
}

static void finish_one(process *p) {
    if (--p->unfinished == 0)
        fiber_wake_all(p);
}

/* ---- Background work ---- */

/* The refresh itself waits for this one, which reports nothing and may give way to another. */
static call *detach_refresh(const call *refresh) {
    call *c = add_call(refresh->process, HISTORY_REFRESH);
    c->policy = refresh->policy;
    c->keys[0] = refresh->keys[0];
    call_begin(c);
    call_event(c)->start_ns = refresh->start_ns;
    call_event(c)->status = XFETCH_BUSY;
    return c;
}

/* What a get leaves to do is a call of its own. A refresh or a schedule goes on as itself. */
static void *retain(void *arg) {
    call *c = arg;
    if (c->kind == HISTORY_GET) {
        const call *get = c;
        c = add_call(get->process, HISTORY_BACKGROUND);
        c->policy = get->policy;
        c->loop = get->loop;
        c->start_ns = get->start_ns;
        world.tallies[BACKGROUND]++;
    } else if (c->kind == HISTORY_REFRESH) {
        if (!(c->policy.strategy & XFETCH_BACKGROUND))
            c = detach_refresh(c);
        call_event(c)->queued = true;
        call_event(c)->nested = false;
    }
    c->outer = NULL;
    c->retained = true;
    c->process->unfinished++;
    return c;
}

static void release(void *arg) {
    call *c = arg;
    if (!c->retained || c->released)
        world_fail(7, "an argument was released more often than it was retained");
    c->released = true;
    if (c->kind == HISTORY_REFRESH) {
        history_event *refresh = call_event(c);
        refresh->end_ns = instant_ns();
        refresh->cancelled |= c->process->closing;
        TELL_OF(refresh, "%s", "is over");
    }
    finish_one(c->process);
}

history_event *call_event_for_job(call *c, uint32_t key) {
    if (c->released)
        world_fail(7, "a callback was given an argument that had been released");
    if (c->kind != HISTORY_BACKGROUND) {
        if (!c->events[key] || c->events[key]->job.version)
            world_fail(1, "a call ran its callback twice for a key, or for one that it never had");
        return c->events[key];
    }
    history_event *event = begin_event(HISTORY_BACKGROUND, c->process->number, key);
    event->start_ns = c->start_ns;
    event->policy = c->policy;
    event->origin = origin_number(&c->policy);
    event->untagged = !c->process->tags;
    return event;
}

/* ---- Choosing ---- */

xfetch_policy random_policy(void) {
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.strategy = (unsigned)(one_in(3) ? XFETCH_LOCK : 1 + below(7));
    policy.strategy |= one_in(3) && policy.strategy != XFETCH_LOCK ? XFETCH_BACKGROUND : 0;
    policy.strategy |= happens(DIRECT) ? XFETCH_DIRECT : 0;
    policy.ttl_ms = PICK(0, 5, 20, 100, 1000, 60000, 60000, XFETCH_FOREVER);
    policy.beta = (double)PICK(1, 1, 20);
    policy.jitter = one_in(6) ? 0.5 : 0;
    policy.stale_ms = PICK(XFETCH_AUTO, 0, 10, 5000);
    policy.stale_if_error_ms = PICK(0, 0, 30, 1000);
    policy.not_found_ttl_ms = PICK(0, 10, 5000);
    policy.wait_ms = PICK(0, 3, 50, 1000, 30000, XFETCH_FOREVER, XFETCH_FOREVER);
    policy.recompute_ms = PICK(20, 300, 1000, 1000, 6000);
    policy.backoff_ms = PICK(0, 10, 100, 100);
    if (world.settings.config.workers > 0 && happens(DETACH))
        policy.strategy |= XFETCH_DETACH;
    if (happens(MAX_AGE))
        policy.max_age_ms = PICK(0, 5, 50, 2000);
    if (happens(KEEP))
        policy.keep_ms = PICK(20, 2000, 60000);
    policy.retain = retain;
    policy.release = release;
    return policy;
}

static history_kind random_kind(void) {
    static const struct {
        tally chance;
        history_kind kind;
    } others[] = {{SET, HISTORY_SET},         {INVALIDATE, HISTORY_INVALIDATE},
                  {EXPIRE, HISTORY_EXPIRE},   {PEEK, HISTORY_PEEK},
                  {REFRESH, HISTORY_REFRESH}, {SCHEDULED, HISTORY_BACKGROUND}};
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        if (happens(others[i].chance))
            return others[i].kind;
    return HISTORY_GET;
}

static void maybe_write_many_keys(call *c) {
    if (world.settings.tag_writes && one_in(world.settings.tag_writes)) {
        c->kind = one_in(3) ? HISTORY_EXPIRE : HISTORY_INVALIDATE;
        c->tag = (unsigned char)(1 << below(MAX_TAGS));
        world.tallies[TAG_WRITE]++;
    } else if (happens(CLEAR)) {
        c->kind = HISTORY_INVALIDATE;
        c->clears = true;
    }
}

call *call_new(process *p, call *outer) {
    history_kind kind = !outer || one_in(4) ? random_kind() : HISTORY_GET;
    call *c = add_call(p, outer && kind == HISTORY_BACKGROUND ? HISTORY_GET : kind);
    c->outer = outer;
    if (!outer)
        maybe_write_many_keys(c);
    c->policy = world.settings.mixed_policies ? random_policy() : world.settings.policy;
    if (happens(NAMED))
        c->policy.origin = one_in(3) ? "2" : "1";
    uint64_t first_key = below(world.settings.keys);
    for (size_t i = 0; i < MAX_KEYS; i++)
        c->keys[i] = (unsigned char)((first_key + i) % world.settings.keys);
    p->unfinished++;
    return c;
}

call *call_new_like(const call *like, history_kind kind) {
    call *c = add_call(like->process, kind);
    c->policy = like->policy;
    memcpy(c->keys, like->keys, sizeof c->keys);
    c->process->unfinished++;
    return c;
}

call *call_new_rejection(const call *c, const xfetch_value *value) {
    if (value->source == XFETCH_FROM_NONE || c->outer || c->process->closing ||
        !calls_have_room() || !happens(REJECTED))
        return NULL;
    call *rejection = call_new_like(c, HISTORY_REJECT);
    rejection->seen = value;
    return rejection;
}

void call_maybe_batch(call *c) {
    if (c->kind == HISTORY_GET && world.settings.keys > 1 && happens(BATCH))
        c->key_count = world.settings.keys;
    for (size_t i = 0; i < c->key_count; i++)
        c->items[i] = (xfetch_item){.key = &c->keys[i], .key_size = 1};
}

/* ---- The history ---- */

static void tell_beginning(const call *c, const history_event *event) {
    const xfetch_policy *policy = &c->policy;
    if (event->key == HISTORY_ALL) {
        TELL_OF(event, "%s begins: tags %#x", c->clears ? "clear" : history_kind_name(c->kind),
                c->tag);
        return;
    }
    TELL_OF(event,
            "%s%s%s%s begins:%s%s%s%s%s%s, in ms ttl %g stale %g if-error %g wait %g recompute %g "
            "backoff %g max-age %g keep %g, origin %u",
            c->outer ? "nested " : "", c->loop ? "async " : "", c->key_count > 1 ? "batch " : "",
            history_kind_name(c->kind), policy->strategy & XFETCH_LOCK ? " LOCK" : "",
            policy->strategy & XFETCH_EARLY ? " EARLY" : "",
            policy->strategy & XFETCH_STALE ? " STALE" : "",
            policy->strategy & XFETCH_BACKGROUND ? " BACKGROUND" : "",
            policy->strategy & XFETCH_DETACH ? " DETACH" : "", event->direct ? " DIRECT" : "",
            (double)policy->ttl_ms,
            (double)(policy->stale_ms == XFETCH_AUTO ? policy->ttl_ms : policy->stale_ms),
            (double)policy->stale_if_error_ms, (double)policy->wait_ms,
            (double)policy->recompute_ms, (double)policy->backoff_ms, (double)policy->max_age_ms,
            (double)policy->keep_ms, event->origin);
}

static bool fleet_is_full(void) {
    unsigned limit = world.settings.config.max_shared_recomputes, callbacks = 0;
    for (size_t i = 0; i < MAX_PROCESSES; i++)
        callbacks += world.processes[i].callbacks;
    return limit && callbacks >= limit;
}

static void count_beginning(const call *c) {
    const process *p = c->process;
    unsigned limit = world.settings.config.max_recomputes;
    bool plain = world.settings.backend == BACKEND_THREE_METHODS;
    bool writes = c->kind >= HISTORY_SET;
    world.tallies[GET] += c->kind == HISTORY_GET;
    world.tallies[QUEUED] += c->kind == HISTORY_GET && limit && p->callbacks == limit;
    world.tallies[FLEET_FULL] += c->kind == HISTORY_GET && fleet_is_full();
    world.tallies[AT_GATE] += plain && writes && backend_is_storing(p, c->keys[0]);
    world.tallies[TWO_PART_WRITE] += plain && c->kind == HISTORY_EXPIRE;
}

void call_begin(call *c) {
    c->start_ns = instant_ns();
    for (size_t i = 0; i < c->key_count; i++) {
        uint32_t key = c->tag || c->clears ? HISTORY_ALL : c->keys[i];
        history_event *event = begin_event(c->kind, c->process->number, key);
        c->events[c->keys[i]] = event;
        event->policy = c->policy;
        event->origin = origin_number(&c->policy);
        event->direct = c->kind != HISTORY_PEEK && c->policy.strategy & XFETCH_DIRECT;
        event->untagged = !c->process->tags;
        event->version = c->seen ? version_in(c->seen->data) : 0;
        event->tag = c->tag;
        event->nested = c->outer;
        event->batch = c->key_count > 1 ? event_number(call_event(c)) : 0;
        event->job.ttl_ms = c->policy.ttl_ms;
        tell_beginning(c, event);
    }
    count_beginning(c);
}

/* Others may wait for a schedule that never comes to a callback, so the history has its start. */
void call_begin_schedule(call *c) {
    c->start_ns = instant_ns();
    history_event *event = call_event_for_job(c, c->keys[0]);
    event->end_ns = instant_ns();
}

static void count_answer(const history_event *event) {
    static const tally statuses[] = {[XFETCH_NOT_FOUND] = GOT_NOT_FOUND,
                                     [XFETCH_BUSY] = GOT_BUSY,
                                     [XFETCH_TIMEOUT] = GOT_TIMEOUT,
                                     [XFETCH_OVERLOADED] = GOT_OVERLOADED,
                                     [XFETCH_RECOMPUTE_FAILED] = GOT_RECOMPUTE_FAILED,
                                     [XFETCH_CYCLE] = GOT_CYCLE,
                                     [XFETCH_BACKEND_FAILED] = GOT_BACKEND_FAILED,
                                     [XFETCH_TOO_LARGE] = GOT_TOO_LARGE,
                                     [XFETCH_CLOSED] = GOT_CLOSED,
                                     [XFETCH_CANCELLED] = GOT_CANCELLED};
    if (event->status == XFETCH_INVALID || event->status == XFETCH_NO_MEMORY ||
        event->status == XFETCH_UNSUPPORTED)
        world_fail(7, "a valid call was refused");
    if (event->status != XFETCH_OK)
        world.tallies[statuses[event->status]]++;
    if (event->source != XFETCH_FROM_NONE)
        world.tallies[FROM_CACHE + event->source - XFETCH_FROM_CACHE]++;
    world.tallies[GOT_MESSAGE] += event->message && !event->job.version;
    const history_event *failed = event->error > 0 ? &world.events[event->error - 1] : event;
    bool paused = failed->key != event->key && !failed->batch && failed->job.pauses_origin;
    world.tallies[GOT_PAUSE] += paused;
    world.tallies[GOT_FAR_PAUSE] += paused && failed->process != event->process;
    world.tallies[STOOD_IN] += event->version && event->error;
}

void call_answer(const call *c, uint32_t key, xfetch_status status, const xfetch_value *value) {
    history_event *event = c->events[key];
    if (!event->queued) /* that ends when its argument is released */
        event->end_ns = instant_ns();
    event->cancelled |= c->process->closing;
    event->status = status;
    if (value && !c->seen) {
        event->message = (int)strtol(xfetch_value_message(value), NULL, 10);
        event->source = value->source;
        event->error = value->error;
        event->version = version_in(value->data);
        event->ttl_left_ms = value->ttl_left_ms;
    }
    TELL_OF(event, "returns v%" PRIu64 "%s: %s", event->version,
            event->source == XFETCH_FROM_STALE ? ", stale" : "", xfetch_strerror(status));
    count_answer(event);
}

void call_end(call *c) {
    if (c->ended)
        world_fail(7, "a call was answered twice");
    c->ended = true;
    fiber_wake_all(c);
    finish_one(c->process);
}
