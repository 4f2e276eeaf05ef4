#include "simulation/loop.h"

#include "simulation/origin.h"
#include "simulation/system.h"

static loop loops[MAX_PROCESSES][MAX_LOOPS];

void loops_reset(void) {
    memset(loops, 0, sizeof loops);
}

bool loop_can_make(const call *c) {
    return c->kind == HISTORY_GET || (c->kind >= HISTORY_SET && !c->clears);
}

void loop_await_closed(const loop *l) {
    while (l->process && !l->closed)
        fiber_wait(l, XF_NEVER);
}

/* ---- On the loop's thread ---- */

static void take_answer(call *c, uint32_t key, xfetch_status status, xfetch_value *value) {
    c->handle = NULL;
    c->events[key]->cancelled |= c->loop->closing;
    call_answer(c, key, status, value);
}

static void done(xfetch_status status, xfetch_value *value, void *arg) {
    call *c = arg;
    take_answer(c, c->keys[0], status, value);
    call *rejection = value && !c->loop->closing ? call_new_rejection(c, value) : NULL;
    if (rejection)
        loop_call_now(c->loop, rejection);
    xfetch_release(value);
    call_end(c);
    fiber_wake_all(c->loop);
}

static void done_many(xfetch_status status, xfetch_item *items, size_t count, void *arg) {
    call *c = arg;
    if (items != c->items || count != c->key_count)
        world_fail(7, "a batch was answered with other items than its own");
    world.tallies[LOOP_BATCH_CANCELLED] += status == XFETCH_CANCELLED;
    for (size_t i = 0; i < count; i++) {
        if (status != XFETCH_OK && (items[i].status != status || items[i].value.data))
            world_fail(7, "a batch that failed left an answer in an item");
        take_answer(c, c->keys[i], items[i].status, &items[i].value);
        xfetch_release(&items[i].value);
    }
    call_end(c);
    fiber_wake_all(c->loop);
}

static xfetch_status submit(xfetch_async *async, call *c) {
    value_bytes bytes;
    if (c->key_count > 1)
        return xfetch_async_get_many(async, c->items, c->key_count, &c->policy, origin_start_many,
                                     done_many, c, &c->handle);
    if (c->tag && c->kind == HISTORY_EXPIRE)
        return xfetch_async_expire_tag(async, &c->tag, 1, done, c);
    if (c->tag)
        return xfetch_async_invalidate_tag(async, &c->tag, 1, done, c);
    switch (c->kind) {
    case HISTORY_SET:
        return xfetch_async_set(async, c->keys, 1, &c->policy, &bytes,
                                make_value(call_event(c), &bytes), done, c);
    case HISTORY_INVALIDATE:
        return xfetch_async_invalidate(async, c->keys, 1, done, c);
    case HISTORY_REJECT:
        return xfetch_async_invalidate_value(async, c->keys, 1, c->seen, done, c);
    case HISTORY_EXPIRE:
        return xfetch_async_expire(async, c->keys, 1, done, c);
    default:
        return xfetch_async_get(async, c->keys, 1, &c->policy, origin_start, done, c, &c->handle);
    }
}

void loop_call_now(loop *l, call *c) {
    if (!loop_can_make(c))
        c->kind = HISTORY_GET;
    c->loop = l;
    call_maybe_batch(c);
    call_begin(c);
    world.tallies[LOOP_BATCH] += c->key_count > 1;
    xfetch_status status = submit(l->async, c);
    if (status != XFETCH_OK && c->key_count > 1)
        done_many(status, c->items, c->key_count, c);
    else if (status != XFETCH_OK)
        done(status, NULL, c);
}

static void cancel_now(call *c) {
    if (!c->handle)
        return;
    TELL_OF(call_event(c), "%s", "is cancelled");
    for (size_t i = 0; i < c->key_count; i++)
        c->events[c->keys[i]]->cancelled = true;
    xfetch_async_cancel(c->handle);
}

static void run_loop(void *arg) {
    loop *l = arg;
    if (xfetch_async_open(l->process->cache, &l->async) != XFETCH_OK)
        world_fail(7, "an event loop could not be opened");
    while (!l->stopping || !xf_list_empty(&l->inbox)) {
        xf_link *link = xf_list_pop(&l->inbox);
        call *c = link ? XF_CONTAINER(link, call, link) : NULL;
        if (c && c->start_ns)
            cancel_now(c);
        else if (c)
            loop_call_now(l, c);
        else if (system_poll(xfetch_async_fd(l->async)) || happens(SPURIOUS_WAKE))
            xfetch_async_dispatch(l->async);
    }
    while (l->finishing > 0)
        fiber_spend(XF_MS);
    TELL("p%u closes an event loop", l->process->number);
    l->closing = true;
    origin_drop_jobs(&l->running);
    fiber_wake_all(l);
    xfetch_async_close(l->async);
    l->closed = true;
    fiber_wake_all(l);
}

/* ---- From other threads ---- */

static void interrupt(const loop *l) {
    if (l->async && !l->closing)
        system_interrupt(xfetch_async_fd(l->async));
}

bool loop_send(call *c) {
    loop *l = &loops[c->process->number][one_in(4)];
    if (l->stopping || c->process->closing)
        return false;
    if (!l->process) {
        l->process = c->process;
        xf_list_init(&l->inbox);
        xf_list_init(&l->running);
        fiber_detach(fiber_start(c->process, run_loop, l));
    }
    c->loop = l;
    xf_list_append(&l->inbox, &c->link);
    interrupt(l);
    return true;
}

void loop_cancel(call *c) {
    if (!c->start_ns || c->loop->stopping)
        return;
    xf_list_append(&c->loop->inbox, &c->link);
    interrupt(c->loop);
}

static void stop(loop *l) {
    l->stopping = true;
    interrupt(l);
}

void loops_close_one(process *p) {
    stop(&loops[p->number][below(MAX_LOOPS)]);
}

void loops_close(process *p) {
    for (size_t i = 0; i < MAX_LOOPS; i++) {
        stop(&loops[p->number][i]);
        loop_await_closed(&loops[p->number][i]);
    }
}
