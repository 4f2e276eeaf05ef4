/* The `on_event` hook. */
#include "support/caller.h"
#include "support/loop.h"
#include "support/tagging.h"

#include <xfetch/inspect.h>

typedef struct heard {
    xfetch_event event;
    key_name key;
    pthread_t thread;
} heard;

static heard events[16];
static atomic_size_t event_count;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static const void *expected_user;

static void note_event(void *user, const xfetch_event *event) {
    assert_ptr_equal(user, expected_user);
    pthread_mutex_lock(&mutex);
    assert_true(event_count < COUNT(events) && event->key_size < sizeof(key_name));
    events[event_count] = (heard){.event = *event, .thread = pthread_self()};
    memcpy(events[event_count].key.text, event->key, event->key_size);
    event_count++;
    pthread_mutex_unlock(&mutex);
}

static void reopen_with_hook(fixture *f) {
    f->config.on_event = note_event;
    expected_user = f->config.user;
    reopen_with_tags(f);
    event_count = 0;
}

/* Asserts that there has been one event since the last look, and returns it. A blocking call
 * reports on its own thread. */
static xfetch_event only_event(xfetch_event_kind kind, const char *key, xfetch_status status) {
    assert_int_equal(atomic_exchange(&event_count, 0), 1);
    assert_int_equal(events[0].event.kind, kind);
    assert_string_equal(events[0].key.text, key);
    assert_int_equal(events[0].event.status, status);
    assert_true(pthread_equal(events[0].thread, pthread_self()) || strcmp(key, "by loop") == 0);
    return events[0].event;
}

static xfetch_event event_from(xfetch_source source) {
    size_t i = 0;
    while (i < event_count && events[i].event.source != source)
        i++;
    assert_true(i < event_count);
    return events[i].event;
}

static void plain_hit_is_no_event_on_any_front_end(fixture *f) {
    static const char *const keys[] = {"untagged", "tagged#a"};
    reopen_with_hook(f);
    assert_recomputed(get_batch(f, keys, COUNT(keys)));
    assert_int_equal(atomic_exchange(&event_count, 0), COUNT(keys));
    for (size_t i = 0; i < COUNT(keys); i++) {
        assert_hit(get(f, keys[i]));
        assert_hit(peek(f, keys[i]));
        assert_hit(get_by_loop(f, keys[i]));
    }
    assert_hit(get_batch(f, keys, COUNT(keys)));
    assert_int_equal(event_count, 0);
}

static void every_other_read_is_one_event_with_its_outcome(fixture *f) {
    reopen_with_hook(f);
    peek(f, "k");
    assert_int_equal(only_event(XFETCH_EVENT_PEEK, "k", XFETCH_NOT_FOUND).source, XFETCH_FROM_NONE);
    f->policy.stale_if_error_ms = TTL_MS;
    get(f, "k");
    assert_int_equal(only_event(XFETCH_EVENT_GET, "k", XFETCH_OK).source, XFETCH_FROM_RECOMPUTE);
    get_by_loop(f, "by loop");
    only_event(XFETCH_EVENT_GET, "by loop", XFETCH_OK);
    get_batch(f, (const char *[]){"k", "in a batch"}, 2);
    only_event(XFETCH_EVENT_GET, "in a batch", XFETCH_OK);
    refresh(f, "k");
    only_event(XFETCH_EVENT_REFRESH, "k", XFETCH_OK);

    f->origin.not_found = true;
    get(f, "absent");
    only_event(XFETCH_EVENT_GET, "absent", XFETCH_NOT_FOUND);
    f->origin.error = ORIGIN_ERROR;
    get(f, "failing");
    assert_int_equal(only_event(XFETCH_EVENT_GET, "failing", XFETCH_RECOMPUTE_FAILED).error,
                     ORIGIN_ERROR);
    advance_ms(f, TTL_MS);
    get(f, "k");
    xfetch_event stale = only_event(XFETCH_EVENT_GET, "k", XFETCH_OK);
    assert_int_equal(stale.source, XFETCH_FROM_STALE);
    assert_int_equal(stale.error, ORIGIN_ERROR);
}

static void every_write_is_one_event(fixture *f) {
    reopen_with_hook(f);
    set(f, "k", "value");
    only_event(XFETCH_EVENT_SET, "k", XFETCH_OK);
    expire(f, "k");
    only_event(XFETCH_EVENT_EXPIRE, "k", XFETCH_OK);
    invalidate(f, "k");
    only_event(XFETCH_EVENT_INVALIDATE, "k", XFETCH_OK);
    expire_tag(f->cache, "a");
    only_event(XFETCH_EVENT_EXPIRE_TAG, "a", XFETCH_OK);
    invalidate_tag(f->cache, "a");
    only_event(XFETCH_EVENT_INVALIDATE_TAG, "a", XFETCH_OK);
    if (xfetch_clear(f->cache) == XFETCH_OK)
        only_event(XFETCH_EVENT_CLEAR, "", XFETCH_OK);
}

static void background_refresh_is_an_event_of_its_own(fixture *f) {
    reopen_with_hook(f);
    f->policy.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
    set(f, "k", "old");
    advance_ms(f, TTL_MS);
    assert_value(get(f, "k"), "old", XFETCH_FROM_STALE);
    AWAIT(event_count == 3);
    assert_int_equal(event_from(XFETCH_FROM_STALE).kind, XFETCH_EVENT_GET);
    assert_int_equal(event_from(XFETCH_FROM_RECOMPUTE).kind, XFETCH_EVENT_REFRESH);
}

static void time_goes_to_the_callback_the_backend_or_the_wait(fixture *f) {
    const uint64_t pause_ms = 20;
    reopen_with_hook(f);
    uint64_t began_ns = real_ns();
    caller *leader = start_leader(f, "k"), *waiter = start_waiter(f, "k");
    nap_ms(pause_ms);
    if (f->kind & TAPPED)
        latch_arm(&f->tap.before_write);
    origin_let_go(&f->origin, 1);
    if (f->kind & TAPPED) {
        latch_await_arrival(&f->tap.before_write);
        nap_ms(pause_ms);
        latch_open(&f->tap.before_write);
    }
    finish(leader);
    finish(waiter);
    uint64_t took_ns = real_ns() - began_ns;

    xfetch_event led = event_from(XFETCH_FROM_RECOMPUTE), waited = event_from(XFETCH_FROM_WAIT);
    assert_true(led.callback_ns >= pause_ms * MS && waited.wait_ns >= pause_ms * MS);
    assert_true(led.backend_ns >= (f->kind & TAPPED ? pause_ms * MS : 0));
    assert_int_equal(led.wait_ns + waited.callback_ns, 0);
    assert_true(led.backend_ns + led.callback_ns <= took_ns);
    assert_true(waited.backend_ns + waited.wait_ns <= took_ns);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, plain_hit_is_no_event_on_any_front_end),
        ON(ANY, every_other_read_is_one_event_with_its_outcome),
        ON(ANY, every_write_is_one_event),
        ON(ANY, background_refresh_is_an_event_of_its_own),
        ON(ANY, time_goes_to_the_callback_the_backend_or_the_wait),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}
