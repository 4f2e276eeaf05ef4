/* Noticing a fork: on this kernel, on one without MADV_WIPEONFORK, and under an emulator that
 * accepts the advice and ignores it. The linker sends the library's madvise here. */
#include "base/fork.h"

#include "memory/numbered.h"
#include "support/latch.h"

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static enum kernel {
    REAL,
    REFUSING,
    IGNORING
} kernel;

int __real_madvise(void *start, size_t size, int advice);
int __wrap_madvise(void *start, size_t size, int advice);

int __wrap_madvise(void *start, size_t size, int advice) {
    if (kernel == REAL)
        return __real_madvise(start, size, advice);
    errno = EINVAL;
    return kernel == REFUSING ? -1 : 0;
}

static bool succeeds(pid_t child) {
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static bool holds_in_a_child(bool (*check)(void *), void *arg) {
    pid_t child = fork();
    if (child == 0)
        _exit(!check(arg));
    return succeeds(child);
}

/* ---- The guard ---- */

static void count_rebuild(void *count) {
    ++*(unsigned *)count;
}

static bool rebuilds_once(void *arg) {
    xf_fork_guard *guard = arg;
    unsigned before = guard->generation, rebuilds = 0;
    bool noticed = !xf_fork_unchanged(guard) && xf_forked_since(guard, before);
    xf_fork_recover(guard, count_rebuild, &rebuilds);
    xf_fork_recover(guard, count_rebuild, &rebuilds);
    return noticed && rebuilds == 1 && xf_forked_since(guard, before) &&
           !xf_forked_since(guard, guard->generation);
}

static bool rebuilds_once_and_so_does_its_child(void *guard) {
    return rebuilds_once(guard) && holds_in_a_child(rebuilds_once, guard);
}

UNIT_TEST(child_and_grandchild_each_rebuild_once_and_the_parent_never) {
    for (kernel = REAL; kernel <= IGNORING; kernel++) {
        xf_fork_guard guard;
        unsigned rebuilds = 0;
        assert_true(xf_fork_guard_init(&guard));
        assert_true(holds_in_a_child(rebuilds_once_and_so_does_its_child, &guard));

        xf_fork_divert(&guard);
        assert_false(xf_fork_unchanged(&guard));
        xf_fork_recover(&guard, count_rebuild, &rebuilds);
        assert_int_equal(rebuilds, 0);
        assert_false(xf_forked_since(&guard, guard.generation));
        xf_fork_guard_destroy(&guard);
    }
}

static xf_fork_guard *watched;

/* It is installed before any guard is made. */
static void exit_unless_noticed(void) {
    if (watched && xf_fork_unchanged(watched))
        _exit(1);
}

UNIT_TEST(programs_own_fork_handler_finds_the_fork_noticed) {
    xf_fork_guard guard;
    kernel = REAL;
    assert_true(xf_fork_guard_init(&guard));
    watched = &guard;
    bool noticed = holds_in_a_child(rebuilds_once, &guard);
    watched = NULL;
    assert_true(noticed);
    xf_fork_guard_destroy(&guard);
}

static void exit_if_given(void *arg) {
    xf_fork_guard *guard = arg;
    if (xf_fork_guarded(guard))
        _exit(1);
}

static bool withholds_the_pointer_until_rebuilt(void *arg) {
    xf_fork_guard *guard = arg;
    bool withheld = !xf_fork_guarded(guard);
    xf_fork_recover(guard, exit_if_given, guard);
    return withheld && xf_fork_guarded(guard) == (guard->wipes ? guard : NULL);
}

UNIT_TEST(guarded_pointer_is_given_only_while_nothing_has_changed) {
    for (kernel = REAL; kernel <= IGNORING; kernel++) {
        xf_fork_guard guard;
        assert_true(xf_fork_guard_init(&guard));
        xf_fork_guard_pointer(&guard, &guard);
        assert_ptr_equal(xf_fork_guarded(&guard), xf_fork_unchanged(&guard) ? &guard : NULL);
        assert_true(holds_in_a_child(withholds_the_pointer_until_rebuilt, &guard));

        xf_fork_divert(&guard);
        assert_null(xf_fork_guarded(&guard));
        xf_fork_guard_destroy(&guard);
    }
}

/* ---- The memory backend ---- */

enum {
    KEYS = 1000 /* enough for the index to have grown */
};

typedef struct legacy {
    xfetch_cache *cache;
    xfetch_value held[20];
} legacy;

static bool release_intact(legacy *self) {
    bool intact = true;
    for (uint32_t i = 0; i < COUNT(self->held); i++) {
        intact &= version_in(&self->held[i], i) == 1;
        xfetch_release(&self->held[i]);
    }
    return intact;
}

static bool starts_empty_and_keeps_its_values(void *arg) {
    legacy *self = arg;
    bool right = true;
    for (uint32_t i = 0; i < KEYS; i++)
        right &= look(self->cache, i, BY_GET) == ABSENT &&
                 store(self->cache, i, 2, 50, NULL) == XFETCH_OK;
    for (uint32_t i = 0; i < KEYS; i++)
        right &= look(self->cache, i, BY_GET) == 2;
    xfetch_close(self->cache);
    return release_intact(self) && right;
}

UNIT_TEST(child_starts_empty_and_inherited_values_outlive_its_close) {
    for (kernel = REAL; kernel <= IGNORING; kernel++) {
        legacy parent = {.cache = open_cache(NULL)};
        for (uint32_t i = 0; i < KEYS; i++)
            assert_int_equal(store(parent.cache, i, 1, 50, NULL), XFETCH_OK);
        for (uint32_t i = 0; i < COUNT(parent.held); i++)
            hold(parent.cache, i, BY_GET, &parent.held[i]);
        assert_true(holds_in_a_child(starts_empty_and_keeps_its_values, &parent));
        assert_int_equal(look(parent.cache, KEYS - 1, BY_GET), 1);
        assert_true(release_intact(&parent));
        xfetch_close(parent.cache);
    }
}

/* ---- A worker that forks ---- */

static size_t count_threads(void) {
    size_t count = 0;
    DIR *threads = opendir("/proc/self/task");
    while (readdir(threads))
        count++;
    closedir(threads);
    return count;
}

typedef struct offspring {
    atomic_int pid;
    size_t threads;
} offspring;

static void exit_unless_threads_were_added(void *arg) {
    _exit(count_threads() != ((offspring *)arg)->threads);
}

static int fork_and_return(xfetch_job *job, void *arg) {
    offspring *child = arg;
    pid_t pid = fork();
    pthread_key_t at_thread_exit;
    if (pid == 0 && pthread_key_create(&at_thread_exit, exit_unless_threads_were_added) == 0) {
        child->threads = count_threads();
        pthread_setspecific(at_thread_exit, child);
    }
    atomic_store(&child->pid, pid);
    return (int)xfetch_job_set(job, "", 0);
}

/* Another worker there would run the parent's queue, and keep the child alive for ever. */
UNIT_TEST(child_of_a_background_callback_gets_no_new_worker) {
    kernel = REAL;
    xfetch_cache *cache = open_cache(NULL);
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.strategy |= XFETCH_BACKGROUND;
    offspring child = {0};
    assert_int_equal(xfetch_refresh(cache, "k", 1, &policy, fork_and_return, &child), XFETCH_OK);
    AWAIT(atomic_load(&child.pid) != 0);
    xfetch_close(cache);
    assert_true(succeeds(atomic_load(&child.pid)));
}

int main(void) {
    pthread_atfork(NULL, NULL, exit_unless_noticed);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(child_and_grandchild_each_rebuild_once_and_the_parent_never),
        cmocka_unit_test(programs_own_fork_handler_finds_the_fork_noticed),
        cmocka_unit_test(guarded_pointer_is_given_only_while_nothing_has_changed),
        cmocka_unit_test(child_starts_empty_and_inherited_values_outlive_its_close),
        cmocka_unit_test(child_of_a_background_callback_gets_no_new_worker),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
