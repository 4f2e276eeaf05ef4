#include "support/caller.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    STACK_SIZE = 256 << 10 /* so that a thousand fit a 32-bit process */
};

static void *run(void *arg) {
    caller *self = arg;
    self->got = self->call(self);
    self->returned = true;
    return NULL;
}

caller *start_call(fixture *f, xfetch_cache *cache, const char *key, answer (*call)(caller *self)) {
    caller *self = malloc(sizeof *self);
    if (!self)
        abort();
    *self = (caller){.f = f,
                     .cache = cache,
                     .policy = f->policy,
                     .key = self->key_storage.text,
                     .call = call,
                     .got.status = XFETCH_CANCELLED};
    (void)snprintf(self->key_storage.text, sizeof self->key_storage.text, "%s", key);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    assert_int_equal(pthread_create(&self->thread, &attributes, run, self), 0);
    pthread_attr_destroy(&attributes);
    return self;
}

answer call_get(caller *self) {
    return get_from(self->cache, self->key, &self->policy, &self->f->origin);
}

static answer call_refresh(caller *self) {
    return (answer){.status = xfetch_refresh(self->cache, self->key, strlen(self->key),
                                             &self->policy, origin_recompute, &self->f->origin)};
}

static answer call_close(caller *self) {
    close_cache(self->f);
    return (answer){.status = XFETCH_OK};
}

caller *start_get_on(fixture *f, xfetch_cache *cache, const char *key) {
    return start_call(f, cache, key, call_get);
}

caller *start_get(fixture *f, const char *key) {
    return start_get_on(f, f->cache, key);
}

caller *start_refresh(fixture *f, const char *key) {
    return start_call(f, f->cache, key, call_refresh);
}

caller *start_close(fixture *f) {
    return start_call(f, f->cache, "", call_close);
}

caller *start_leader(fixture *f, const char *key) {
    unsigned call = f->origin.calls + 1;
    origin_hold(&f->origin, call);
    caller *self = start_get(f, key);
    AWAIT(f->origin.calls >= call);
    return self;
}

caller *start_waiter_on(fixture *f, xfetch_cache *cache, const char *key) {
    uint64_t waits = counters_of(cache).waits;
    caller *self = start_call(f, cache, key, call_get);
    AWAIT(counters_of(cache).waits > waits);
    return self;
}

caller *start_waiter(fixture *f, const char *key) {
    return start_waiter_on(f, f->cache, key);
}

caller *start_until_operation(fixture *f, long nth, const char *key, answer (*call)(caller *self)) {
    latch *stop = &f->tap.before_nth;
    latch_arm(stop);
    fuse_set(&f->tap.nth_stops, nth, false);
    caller *self = start_call(f, f->cache, key, call);
    AWAIT(stop->occupied || self->returned);
    fuse_clear(&f->tap.nth_stops);
    if (stop->occupied)
        return self;
    assert_status(finish(self), XFETCH_OK);
    return NULL;
}

answer finish(caller *self) {
    assert_int_equal(pthread_join(self->thread, NULL), 0);
    answer got = self->got;
    free(self);
    return got;
}
