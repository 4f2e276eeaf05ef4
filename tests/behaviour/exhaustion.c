/* Running out of memory, threads or descriptors. Each scene is played with the first use of the
 * resource failing, then the second, and so on until none is left; first that use alone, and then
 * with every later one too. Afterwards the cache works, no key is locked, and nothing has leaked.
 */
#include "os/os.h"
#include "support/caller.h"
#include "support/loop.h"
#include "support/tagging.h"

#include <errno.h>
#include <signal.h>

static const char long_key[] =
    "a key of more bytes than the library has room for without allocating";
static fuse system_calls;
static atomic_uint threads_started, threads_open_to_signals;

int __real_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *arg);
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *arg);
int __real_timerfd_create(int clock, int flags);
int __wrap_timerfd_create(int clock, int flags);

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *arg) {
    if (fuse_fails(&system_calls))
        return EAGAIN;
    sigset_t inherited;
    pthread_sigmask(SIG_BLOCK, NULL, &inherited);
    threads_started++;
    threads_open_to_signals += !sigismember(&inherited, SIGTERM);
    return __real_pthread_create(thread, attributes, run, arg);
}

int __wrap_timerfd_create(int clock, int flags) {
    if (!fuse_fails(&system_calls))
        return __real_timerfd_create(clock, flags);
    errno = EMFILE;
    return -1;
}

/* Whether the call worked. If not, it must have said why. */
static bool worked(const fixture *f, xfetch_status status) {
    if (status == XFETCH_OK)
        return true;
    assert_true(f->hooks.allocation.blown || system_calls.blown);
    if (status != XFETCH_BACKEND_FAILED || !(f->kind & SHARED))
        assert_int_equal(status, XFETCH_NO_MEMORY);
    return false;
}

static void assert_sound(const fixture *f, answer got) {
    if (worked(f, got.status))
        assert_true(got.text[0] == 'v' || strcmp(got.text, "old") == 0);
}

static void open_another(fixture *f) {
    xfetch_config config = f->config;
    config.backend = open_backend(f);
    xfetch_cache *cache;
    xfetch_error error = {""};
    if (!worked(f, xfetch_open(&config, &cache, &error)))
        assert_true(!cache && error.message[0]);
    xfetch_close(cache);
}

static void get_keys(fixture *f) {
    f->tap.misaligns = true;
    assert_sound(f, get(f, long_key));
    assert_sound(f, get(f, "cold"));
    assert_sound(f, get(f, "stale"));
    assert_sound(f, get(f, "fresh"));
    assert_sound(f, peek(f, "fresh"));
    f->policy.strategy = XFETCH_EARLY;
    assert_sound(f, get(f, "other"));
}

static void meet_a_failure(fixture *f) {
    f->origin.error = ORIGIN_ERROR;
    answer got = get(f, "failing");
    assert_true(got.status == XFETCH_RECOMPUTE_FAILED || !worked(f, got.status));
    f->origin.error = 0;
}

static void write_keys(fixture *f) {
    for (size_t i = 0; i < 3; i++)
        worked(f, xfetch_set(f->cache, "other", 5, NULL, "v", 1));
    bool expired = worked(f, xfetch_expire(f->cache, "fresh", 5));
    assert_false(expired && holds(f, "fresh", "old"));
    worked(f, xfetch_invalidate(f->cache, "stale", 5));
}

static void fill_the_memory_backend(fixture *f) {
    for (size_t i = 0; i < 60; i++)
        worked(f, xfetch_set(f->cache, &i, sizeof i, NULL, "v", 1));
}

static void get_a_batch(fixture *f) {
    static const char *const keys[] = {"cold", "stale", "fresh", "cold", "other"};
    xfetch_item items[COUNT(keys)];
    for (size_t i = 0; i < COUNT(keys); i++)
        items[i] = (xfetch_item){.key = keys[i], .key_size = strlen(keys[i])};
    worked(f, xfetch_get_many(f->cache, items, COUNT(items), &f->policy, origin_recompute_many,
                              &f->origin));
    for (size_t i = 0; i < COUNT(items); i++) {
        answer got = answer_of(items[i].status, &items[i].value);
        if (worked(f, got.status) && strcmp(got.text, "old") != 0)
            assert_string_equal(got.text, keys[i]);
    }
}

static void refresh_keys(fixture *f) {
    worked(f, refresh(f, long_key));
    f->policy.strategy |= XFETCH_BACKGROUND;
    worked(f, refresh(f, long_key));
    assert_sound(f, get(f, "stale"));
    AWAIT(f->origin.released == f->origin.retained);
}

static void refresh_a_batch_in_the_background(fixture *f) {
    f->policy.strategy |= XFETCH_BACKGROUND;
    get_a_batch(f);
    AWAIT(f->origin.released == f->origin.retained);
}

static void schedule_a_key(fixture *f) {
    if (!worked(f,
                xfetch_schedule(f->cache, "cold", 4, &f->policy, 1, origin_recompute, &f->origin)))
        return;
    AWAIT(f->origin.finished > 0 || f->hooks.allocation.blown || system_calls.blown);
    f->hooks.allocation.lasting = system_calls.lasting = false;
    AWAIT(peek(f, "cold").status == XFETCH_OK); /* an accepted schedule is never lost */
    assert_int_equal(xfetch_unschedule(f->cache, "cold", 4), XFETCH_OK);
    AWAIT(f->origin.released == f->origin.retained);
}

static void use_a_loop(fixture *f) {
    static const char *const keys[] = {"cold", "cold", "stale", "fresh", long_key};
    ticket calls[COUNT(keys) + 1] = {0};
    bool submitted[COUNT(calls)];
    xfetch_async *loop;
    if (!worked(f, xfetch_async_open(f->cache, &loop))) {
        assert_null(loop);
        return;
    }
    f->policy.strategy |= XFETCH_BACKGROUND;
    for (size_t i = 0; i < COUNT(calls); i++) {
        calls[i].f = f;
        submitted[i] = worked(f, i < COUNT(keys) ? submit_get(loop, keys[i], &calls[i])
                                                 : xfetch_async_set(loop, "other", 5, NULL, "v", 1,
                                                                    ticket_done, &calls[i]));
    }
    for (size_t i = 0; i < COUNT(calls); i++)
        if (submitted[i])
            worked(f, await_answer(loop, &calls[i]).status);
    xfetch_async_close(loop);
    for (size_t i = 0; i < COUNT(calls); i++)
        assert_int_equal(calls[i].dones, submitted[i]);
}

static void use_tags(fixture *f) {
    static const char page[] = "page#p>row#a";
    f->origin.script = build_from_key;
    answer got = get(f, page);
    assert_true(got.status == XFETCH_OK || f->hooks.allocation.blown);
    (void)get(f, page);
    worked(f, xfetch_expire_tag(f->cache, "p", 1));
    bool invalidated = worked(f, xfetch_invalidate_tag(f->cache, "a", 1));
    assert_false(invalidated && peek(f, page).status == XFETCH_OK);
    f->origin.script = NULL;
}

static void use_copies(fixture *f) {
    assert_sound(f, get(f, "fresh"));
    assert_sound(f, get(f, "cold"));
    if (worked(f, xfetch_invalidate(f->cache, "fresh", 5)))
        assert_false(holds(f, "fresh", "old"));
}

static void meet_an_outage(fixture *f) {
    f->tap.down = true;
    assert_sound(f, get(f, "cold"));
    assert_int_not_equal(xfetch_invalidate(f->cache, "cold", 4), XFETCH_OK);
    f->tap.down = false;
}

static int keep_or_refuse(xfetch_job *job, void *arg) {
    (void)arg;
    if (strcmp(xfetch_job_key(job, NULL), "fresh") != 0)
        return xfetch_job_keep(job) == XFETCH_NO_MEMORY;
    xfetch_job_fail(job, XFETCH_FAIL_FINAL, TTL_MS, "revoked");
    return ORIGIN_ERROR;
}

static void revalidate_and_reject(fixture *f) {
    xfetch_value seen;
    f->origin.script = keep_or_refuse;
    f->policy.keep_ms = TTL_MS;
    xfetch_status status =
        xfetch_get(f->cache, "stale", 5, &f->policy, origin_recompute, &f->origin, &seen);
    if (status == XFETCH_OK && worked(f, xfetch_invalidate_value(f->cache, "stale", 5, &seen)))
        assert_false(holds(f, "stale", "old"));
    xfetch_release(&seen);

    advance_ms(f, 2);
    xfetch_policy young = f->policy;
    young.max_age_ms = 1;
    for (int i = 0; i < 2; i++) {
        answer got = get_by(BY_GET, f, f->cache, &young, "fresh");
        if (!f->hooks.allocation.blown)
            assert_string_equal(last_message, "revoked");
        if (got.error == ORIGIN_ERROR)
            assert_status(got, XFETCH_RECOMPUTE_FAILED);
    }
    f->origin.script = NULL;
    f->hooks.allocation.lasting = false;
    (void)xfetch_invalidate(f->cache, "fresh", 5);
    advance_ms(f, TTL_MS);
}

static void detach_work(fixture *f) {
    f->policy.strategy |= XFETCH_DETACH;
    assert_sound(f, get(f, long_key));
    worked(f, refresh(f, "fresh"));
    AWAIT(f->origin.released == f->origin.retained);
}

static void get_batches_on_a_loop(fixture *f) {
    static const unsigned extras[] = {0, XFETCH_BACKGROUND, XFETCH_DETACH};
    static const char *const letters[] = {"aba", "ac", "dbd"};
    xfetch_async *loop;
    if (!worked(f, xfetch_async_open(f->cache, &loop)))
        return;
    batch_ticket calls[COUNT(extras)] = {0};
    for (size_t i = 0; i < COUNT(calls); i++) {
        calls[i].f = f;
        f->policy.strategy = XFETCH_STALE | extras[i];
        if (!worked(f, submit_batch(loop, letters[i], &calls[i])))
            continue;
        RUN_UNTIL(loop, calls[i].dones);
        for (size_t j = 0; letters[i][j]; j++)
            if (worked(f, calls[i].got[j].status))
                assert_int_equal(calls[i].got[j].text[0], letters[i][j]);
        worked(f, xfetch_expire(f->cache, "a", 1));
    }
    xfetch_async_close(loop);
}

static void set_the_stage(fixture *f) {
    f->config.max_recomputes = 1;
    f->config.memory_entries = 40;
    reopen(f);
    f->origin.finished = 0;
    f->policy.strategy = XFETCH_STALE;
    set(f, "stale", "old");
    advance_ms(f, TTL_MS);
    set(f, "fresh", "old");
}

static void assert_recovered(fixture *f) {
    static const char *const keys[] = {"cold", "stale", "fresh", "other", long_key};
    AWAIT(counters(f).waiting + counters(f).recomputing == 0);
    f->policy.strategy = XFETCH_LOCK;
    f->policy.wait_ms = 0;
    for (size_t i = 0; i < COUNT(keys); i++) {
        /* A commit that had no memory to reach its server leaves the lease there to run out. */
        if (f->kind & SHARED)
            invalidate(f, keys[i]);
        assert_status(get(f, keys[i]), XFETCH_OK);
    }
    f->policy.wait_ms = PATIENCE_MS;
    close_cache(f);
    assert_int_equal(f->hooks.live_blocks, 0);
    assert_int_equal(f->origin.released, f->origin.retained);
}

/* Returns how many plays met the fault. */
static long play(fixture *f, fuse *fault, void (*scene)(fixture *f)) {
    long struck = 0;
    for (int lasting = 0; lasting <= 1; lasting++)
        for (long nth = 1;; nth++, struck++) {
            set_the_stage(f);
            fuse_set(fault, nth, lasting);
            scene(f);
            bool blown = fuse_clear(fault);
            assert_recovered(f);
            if (!blown)
                break;
        }
    return struck;
}

static void opening_survives_each_failed_allocation(fixture *f) {
    assert_true(play(f, &f->hooks.allocation, open_another));
}

static void gets_survive_each_failed_allocation(fixture *f) {
    assert_true(play(f, &f->hooks.allocation, get_keys));
    assert_true(play(f, &f->hooks.allocation, meet_a_failure));
}

static void writes_survive_each_failed_allocation(fixture *f) {
    assert_true(play(f, &f->hooks.allocation, write_keys));
}

static void eviction_survives_each_failed_allocation(fixture *f) {
    assert_true(play(f, &f->hooks.allocation, fill_the_memory_backend));
}

static void growth_survives_a_failed_allocation_at_any_size(fixture *f) {
    size_t stored = 0;
    for (size_t i = 0; i < 3000; i++) {
        fuse_set(&f->hooks.allocation, 3, true); /* the record and its entry come first */
        stored += worked(f, xfetch_set(f->cache, &i, sizeof i, NULL, "v", 1));
        if (fuse_clear(&f->hooks.allocation))
            set(f, numbered(i).text, "v");
    }
    assert_in_range(stored, 1, 2999);
    assert_int_equal(counters(f).entries, 3000);
}

static void batches_survive_each_failed_allocation(fixture *f) {
    assert_true(play(f, &f->hooks.allocation, get_a_batch));
    assert_true(play(f, &f->hooks.allocation, refresh_a_batch_in_the_background));
}

static void refreshes_survive_each_failed_allocation(fixture *f) {
    assert_true(play(f, &f->hooks.allocation, refresh_keys));
}

static void schedules_survive_each_failed_allocation(fixture *f) {
    assert_true(play(f, &f->hooks.allocation, schedule_a_key));
}

static void loops_survive_each_failed_allocation(fixture *f) {
    assert_true(play(f, &f->hooks.allocation, use_a_loop));
}

static void what_is_said_of_origins_survives_each_failed_allocation(fixture *f) {
    assert_true(play(f, &f->hooks.allocation, revalidate_and_reject));
}

static void async_batches_survive_each_failed_allocation(fixture *f) {
    assert_true(play(f, &f->hooks.allocation, get_batches_on_a_loop));
}

static void detached_work_survives_each_failed_allocation_or_thread(fixture *f) {
    assert_true(play(f, &f->hooks.allocation, detach_work));
    assert_true(play(f, &system_calls, detach_work));
}

static void tags_survive_each_failed_allocation(fixture *f) {
    f->config.tags = 1;
    assert_true(play(f, &f->hooks.allocation, use_tags));
}

static void copies_and_outages_survive_each_failed_allocation(fixture *f) {
    f->config.near_ms = TTL_MS;
    assert_true(play(f, &f->hooks.allocation, use_copies));
    assert_true(play(f, &f->hooks.allocation, meet_an_outage));
}

static void every_call_survives_each_failed_thread_or_descriptor(fixture *f) {
    assert_int_equal(play(f, &system_calls, get_keys) > 0, (f->kind & SHARED) != 0);
    assert_true(play(f, &system_calls, refresh_a_batch_in_the_background));
    assert_true(play(f, &system_calls, refresh_keys));
    assert_true(play(f, &system_calls, schedule_a_key));
    assert_true(play(f, &system_calls, use_a_loop));
    assert_int_equal(threads_open_to_signals, 0);
}

static void no_thread_starts_until_one_is_needed(fixture *f) {
    threads_started = 0;
    set_the_stage(f);
    assert_value(get(f, "fresh"), "old", XFETCH_FROM_CACHE);
    if (f->kind & LOCAL) { /* a lease needs a thread to renew it */
        get_a_batch(f);
        assert_status(get(f, "single"), XFETCH_OK);
        meet_a_failure(f);
    }
    write_keys(f);
    if (XF_OS_LINUX) /* elsewhere a loop's alarm has a thread */
        xfetch_async_close(open_loop(f));
    assert_int_equal(threads_started, 0);
    f->policy.strategy |= XFETCH_BACKGROUND;
    assert_int_equal(refresh(f, "single"), XFETCH_OK);
    assert_true(threads_started > 0);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, opening_survives_each_failed_allocation),
        ON(ANY, gets_survive_each_failed_allocation),
        ON(ANY, writes_survive_each_failed_allocation),
        ON(MEMORY, eviction_survives_each_failed_allocation),
        ON(MEMORY, growth_survives_a_failed_allocation_at_any_size),
        ON(ANY, batches_survive_each_failed_allocation),
        ON(ANY, refreshes_survive_each_failed_allocation),
        ON(ANY, schedules_survive_each_failed_allocation),
        ON(ANY, loops_survive_each_failed_allocation),
        ON(LOCAL | SHM, what_is_said_of_origins_survives_each_failed_allocation),
        ON(LOCAL | SHM, async_batches_survive_each_failed_allocation),
        ON(LOCAL | SHM, detached_work_survives_each_failed_allocation_or_thread),
        ON(LOCAL | SHM, tags_survive_each_failed_allocation),
        ON(PLAIN | SHM, copies_and_outages_survive_each_failed_allocation),
        ON(ANY, every_call_survives_each_failed_thread_or_descriptor),
        ON(ANY, no_thread_starts_until_one_is_needed),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}
