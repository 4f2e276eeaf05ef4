#include "simulation/caller.h"

#include "simulation/loop.h"
#include "simulation/origin.h"

#include <pthread.h>

static void read_back(call *write) {
    write->thread = NULL;
    if (write->kind < HISTORY_SET || write->process->closing || fiber_cancelled() ||
        !calls_have_room() || !happens(READ_BACK))
        return;
    call_and_wait(call_new_like(write, HISTORY_GET));
}

/* A value stays as it is until it is released, whatever becomes of its key and its cache. */
static void use_and_release(const call *c, xfetch_value *value, bool may_reject) {
    uint64_t version = version_in(value->data);
    if (value->data && !c->outer && one_in(8))
        fiber_spend(up_to(100 * XF_MS));
    if (version_in(value->data) != version)
        world_fail(7, "a value changed before it was released");
    call *rejection = may_reject ? call_new_rejection(c, value) : NULL;
    if (rejection)
        call_and_wait(rejection);
    xfetch_release(value);
    if (rejection)
        read_back(rejection);
}

static void read_one(call *c) {
    xfetch_cache *cache = c->process->cache;
    xfetch_value value;
    xfetch_status status = c->kind == HISTORY_PEEK ? xfetch_peek(cache, c->keys, 1, &value)
                                                   : xfetch_get(cache, c->keys, 1, &c->policy,
                                                                origin_recompute, c, &value);
    call_answer(c, c->keys[0], status, &value);
    use_and_release(c, &value, true);
}

static void read_many(call *c) {
    xfetch_item *items = c->items;
    xfetch_get_many(c->process->cache, items, c->key_count, &c->policy, origin_recompute_many, c);
    for (size_t i = 0; i < c->key_count; i++)
        call_answer(c, c->keys[i], items[i].status, &items[i].value);
    for (size_t i = 0; i < c->key_count; i++)
        use_and_release(c, &items[i].value, false);
}

static xfetch_status change(call *c) {
    xfetch_cache *cache = c->process->cache;
    value_bytes bytes;
    if (c->clears)
        return xfetch_clear(cache);
    if (c->tag)
        return (c->kind == HISTORY_EXPIRE ? xfetch_expire_tag : xfetch_invalidate_tag)(cache,
                                                                                       &c->tag, 1);
    switch (c->kind) {
    case HISTORY_SET:
        return xfetch_set(cache, c->keys, 1, &c->policy, &bytes, make_value(call_event(c), &bytes));
    case HISTORY_INVALIDATE:
        return xfetch_invalidate(cache, c->keys, 1);
    case HISTORY_REJECT:
        return xfetch_invalidate_value(cache, c->keys, 1, c->seen);
    case HISTORY_EXPIRE:
        return xfetch_expire(cache, c->keys, 1);
    default:
        return xfetch_refresh(cache, c->keys, 1, &c->policy, origin_recompute, c);
    }
}

/* Also runs when the thread is cancelled. */
static void end_call(void *arg) {
    call *c = arg;
    for (size_t i = 0; i < c->key_count; i++) {
        history_event *event = c->events[c->keys[i]];
        if (!event->end_ns && !event->queued) {
            event->cancelled = true;
            call_answer(c, c->keys[i], XFETCH_CANCELLED, NULL);
        }
    }
    call_end(c);
}

void call_and_wait(call *c) {
    call_maybe_batch(c);
    call_begin(c);
    pthread_cleanup_push(end_call, c);
    if (c->key_count > 1)
        read_many(c);
    else if (c->kind == HISTORY_GET || c->kind == HISTORY_PEEK)
        read_one(c);
    else
        call_answer(c, c->keys[0], change(c), NULL);
    pthread_cleanup_pop(1);
}

/* A schedule lasts for a few of its periods. */
static void keep_warm(call *c) {
    process *p = c->process;
    uint64_t period_ms = c->policy.ttl_ms > 0 ? PICK(2, 50, XFETCH_AUTO) : 50;
    uint64_t usual_ms = period_ms == XFETCH_AUTO ? xf_min(c->policy.ttl_ms, 500) : period_ms;
    call_begin_schedule(c);
    TELL("p%u schedules k%u every %g ms", p->number, c->keys[0], (double)usual_ms);
    xfetch_schedule(p->cache, c->keys, 1, &c->policy, period_ms, origin_recompute, c);
    fiber_spend(below(6 * usual_ms * XF_MS));
    if (!p->closing) {
        TELL("p%u unschedules k%u", p->number, c->keys[0]);
        xfetch_unschedule(p->cache, c->keys, 1);
    }
    call_end(c);
}

static void cancel_later(void *arg) {
    call *c = arg;
    fiber_spend(up_to(PICK(5, 50, 1000) * XF_MS));
    if (c->ended)
        return;
    if (c->loop) {
        loop_cancel(c);
    } else if (c->thread) {
        TELL_OF(call_event(c), "%s", "is cancelled");
        fiber_cancel(c->thread);
    }
}

static void run_thread(void *arg) {
    call *c = arg;
    if (c->process->closing) {
        call_end(c);
    } else if (c->kind == HISTORY_BACKGROUND) {
        keep_warm(c);
    } else {
        c->thread = fiber_self();
        call_and_wait(c);
        read_back(c);
    }
}

void call_soon(process *p) {
    if (!calls_have_room())
        return;
    call *c = call_new(p, NULL);
    if (happens(CANCELLED))
        fiber_detach(fiber_start(p, cancel_later, c));
    if (!loop_can_make(c) || !happens(ON_LOOP) || !loop_send(c))
        fiber_detach(fiber_start(p, run_thread, c));
}
