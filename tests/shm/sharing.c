/* Readers, waiters and writers of different processes, one order of events at a time. */
#include "shm/rig.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xfetch/async.h>

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#define BYTES (256 * KIB)

static xfetch_cache *open_cache(const char *path) {
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.backend = open_region(path, BYTES);
    xfetch_cache *cache;
    assert_int_equal(xfetch_open(&config, &cache, NULL), XFETCH_OK);
    return cache;
}

static int never_called(xfetch_job *job, void *arg) {
    (void)job, (void)arg;
    abort();
}

static void hit(xfetch_cache *cache) {
    xfetch_value value;
    assert_int_equal(xfetch_get(cache, "k", 1, NULL, never_called, NULL, &value), XFETCH_OK);
    assert_string_equal(value.data, "hello");
    xfetch_release(&value);
}

/* Any system call but these kills the process. Reading the clock is one only on machines whose
 * clock the C library cannot read by itself. */
static void forbid_system_calls(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {COUNT(steps), steps};
    assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

static void a_hit_makes_no_system_call(void **state) {
    (void)state;
    if (SANITIZED)
        skip();
    xfetch_cache *cache = open_cache(NULL);
    assert_int_equal(xfetch_set(cache, "k", 1, NULL, "hello", 5), XFETCH_OK);
    pid_t child = start_child();
    if (child == 0) {
        hit(cache);
        forbid_system_calls();
        for (unsigned i = 0; i < 1000; i++)
            hit(cache);
        end_child();
    }
    assert_child_passed(child);
    xfetch_close(cache);
}

static void never_started(xfetch_job *job, void *arg) {
    never_called(job, arg);
}

static void count_hit(xfetch_status status, xfetch_value *value, void *hits) {
    assert_int_equal(status, XFETCH_OK);
    assert_string_equal(value->data, "hello");
    xfetch_release(value);
    ++*(unsigned *)hits;
}

static void an_event_loop_gets_a_hit_inline(void **state) {
    (void)state;
    xfetch_cache *cache = open_cache(region_path);
    assert_int_equal(xfetch_set(cache, "k", 1, NULL, "hello", 5), XFETCH_OK);
    xfetch_async *loop;
    assert_int_equal(xfetch_async_open(cache, &loop), XFETCH_OK);
    unsigned hits = 0;
    assert_int_equal(xfetch_async_get(loop, "k", 1, NULL, never_started, count_hit, &hits, NULL),
                     XFETCH_OK);
    assert_int_equal(hits, 1);
    xfetch_async_close(loop);
    xfetch_close(cache);
}

static void a_hit_on_a_busy_key_writes_nothing_to_the_region(void **state) {
    (void)state;
    static char before[BYTES];
    xfetch_cache *cache = open_cache(region_path);
    xf_shm_header *region = map_region(BYTES);
    assert_int_equal(xfetch_set(cache, "k", 1, NULL, "hello", 5), XFETCH_OK);
    for (unsigned i = 0; i < XF_SLOT_USES; i++)
        hit(cache);
    memcpy(before, region, BYTES);
    hit(cache);
    assert_memory_equal(before, region, BYTES);
    munmap(region, BYTES);
    xfetch_close(cache);
}

static void a_held_value_outlasts_its_entry_and_its_region(void **state) {
    (void)state;
    xfetch_cache *cache = open_cache(region_path);
    assert_int_equal(xfetch_set(cache, "k", 1, NULL, "hello", 5), XFETCH_OK);
    xfetch_value value;
    assert_int_equal(xfetch_peek(cache, "k", 1, &value), XFETCH_OK);
    xfetch_backend *other = open_region(region_path, BYTES);
    assert_int_equal(other->methods->remove(other, "k", 1), XFETCH_OK);
    flood(other, 2 * BYTES);
    close_region(other);
    xfetch_close(cache);
    assert_string_equal(value.data, "hello");
    xfetch_release(&value);
}

/* A reader allocates between finding an entry and copying it. This is where a writer overtakes. */
static void *overtake_and_allocate(void *user, size_t size) {
    xfetch_backend **writer = user;
    if (*writer) {
        assert_int_equal(try_remove(*writer, 1), XFETCH_OK);
        flood(*writer, 2 * BYTES);
        store(*writer, 1, 2, 300);
        *writer = NULL;
    }
    return malloc(size);
}

static void a_reader_whose_entry_is_reused_reads_again(void **state) {
    (void)state;
    xfetch_backend *reader = open_region(region_path, BYTES);
    xfetch_backend *writer = open_region(region_path, BYTES), *overtaker = writer;
    xfetch_config config = {
        .user = &overtaker, .allocate = overtake_and_allocate, .deallocate = free_block};
    xfetch_host host = {.config = &config};
    reader->methods->attach(reader, &host);
    store(writer, 1, 1, 1000);
    assert_int_equal(load(reader, 1).version, 2);

    store(writer, 1, 1, 1000);
    overtaker = writer;
    xfetch_lease lease = {"k1", 2, 7, .lease_ms = HOUR_MS}, *list = &lease;
    reader->methods->acquire(reader, &list, 1);
    assert_int_equal(lease.answer, XFETCH_LEASE_FOUND);
    unsigned char expected[300];
    fill_record(expected, sizeof expected, 1, 2);
    assert_int_equal(lease.record.size, sizeof expected);
    assert_memory_equal(lease.record.data, expected, sizeof expected);
    lease.record.release(lease.record.pin);
    close_region(reader);
    close_region(writer);
}

static void free_by_commit(xfetch_backend *backend) {
    assert_int_equal(commit(backend, 1, 7, 1, 100), XFETCH_LEASE_OK);
}

static void free_by_remove(xfetch_backend *backend) {
    assert_int_equal(try_remove(backend, 1), XFETCH_OK);
}

static void free_by_clear(xfetch_backend *backend) {
    assert_int_equal(backend->methods->clear(backend), XFETCH_OK);
}

static void freeing_a_lease_wakes_its_waiters_in_another_process(void **state) {
    (void)state;
    static void (*const ways[])(xfetch_backend *) = {free_by_commit, free_by_remove, free_by_clear};
    test_host host;
    xfetch_backend *backend = open_hosted(&host, BYTES);
    xf_shm_header *header = map_region(BYTES);
    assert_int_equal(count_threads("xfetch-wake").threads, 0);
    assert_int_equal(acquire(backend, 2, 7), XFETCH_LEASE_OK);
    backend->methods->watch(backend, "k2", 2);

    for (unsigned i = 0; i < COUNT(ways); i++) {
        assert_int_equal(host.wakes[2], 0);
        assert_int_equal(try_remove(backend, 1), XFETCH_OK);
        assert_int_equal(acquire(backend, 1, 7), XFETCH_LEASE_OK);
        backend->methods->watch(backend, "k1", 2);
        backend->methods->watch(backend, "k1", 2);
        int releases = header->releases;
        pid_t child = start_child();
        if (child == 0) {
            ways[i](open_region(region_path, BYTES));
            end_child();
        }
        assert_child_passed(child);
        assert_int_equal(header->releases, releases + 1); /* so the wake is not from a timeout */
        AWAIT(host.wakes[1] == i + 1);
    }
    AWAIT(host.wakes[2] == 1);

    backend->methods->watch(backend, "k3", 2); /* whose lease was freed a moment ago */
    AWAIT(host.wakes[3] == 1);
    munmap(header, BYTES);
    close_region(backend);
    assert_int_equal(host.hooks.live_blocks, 0);
}

static void a_waiter_is_woken_if_its_lease_ended_and_another_began_before_its_watch(void **state) {
    (void)state;
    test_host host;
    xfetch_backend *backend = open_hosted(&host, BYTES);
    assert_int_equal(acquire(backend, 1, 7), XFETCH_LEASE_OK);
    xfetch_lease lease = {"k1", 2, 8, .lease_ms = HOUR_MS};
    xfetch_operation waiter = perform(backend, XFETCH_OP_ACQUIRE, lease);
    assert_true(waiter.lease.answer == XFETCH_LEASE_HELD && waiter.watched);
    assert_int_equal(commit(backend, 1, 7, 1, 100), XFETCH_LEASE_OK);
    assert_int_equal(acquire(backend, 1, 9), XFETCH_LEASE_OK);
    for (unsigned i = 0; i < 3; i++) /* One who must go on waiting does not spin. */
        backend->methods->watch(backend, "k1", 2);
    assert_int_equal(host.wakes[1], 1);
    assert_int_equal(commit(backend, 1, 9, 0, 0), XFETCH_LEASE_OK);
    AWAIT(host.wakes[1] == 2);
    close_region(backend);
}

static void a_watch_that_lacks_memory_makes_its_waiter_poll(void **state) {
    (void)state;
    test_host host;
    xfetch_backend *backend = open_hosted(&host, BYTES);
    assert_int_equal(acquire(backend, 1, 7), XFETCH_LEASE_OK);
    xfetch_lease lease = {"k1", 2, 8, .lease_ms = HOUR_MS};
    fuse_set(&host.hooks.allocation, 1, true);
    for (unsigned i = 0; i < 3; i++) {
        if (i == 2)
            assert_true(fuse_clear(&host.hooks.allocation));
        backend->methods->watch(backend, "k1", 2);
        assert_int_equal(host.wakes_of_all + host.wakes[1], 1);
        assert_int_equal(perform(backend, XFETCH_OP_ACQUIRE, lease).watched, i == 2);
    }
    close_region(backend);
}

static void of_many_waiters_only_those_whose_lease_is_freed_are_woken(void **state) {
    (void)state;
    enum {
        FIRST = 10,
        KEYS = 20000
    };
    test_host host;
    xfetch_backend *backend = open_hosted(&host, 16 * MIB);
    for (unsigned key = FIRST; key < FIRST + KEYS; key++) {
        key_name name = numbered(key);
        assert_int_equal(acquire(backend, key, 7), XFETCH_LEASE_OK);
        backend->methods->watch(backend, name.text, strlen(name.text));
    }
    if (!THREAD_SANITIZED)
        flood(backend, 16 * MIB); /* which moves every lease */
    for (unsigned freed = 1; freed <= KEYS; freed++) {
        assert_int_equal(commit(backend, FIRST + freed - 1, 7, 0, 0), XFETCH_LEASE_OK);
        if (freed % 5000 == 0 || freed < 4) {
            AWAIT(host.other_wakes >= freed);
            /* A pass that meets a lease just as it is moved may wake its waiter for nothing. */
            assert_in_range(host.other_wakes, freed, freed + 50);
        }
    }
    assert_int_equal(host.other_wakes, KEYS);
    close_region(backend);
}

static unsigned char *trap_page;
static size_t page_size;

static void stop_in_the_trap(int signal_number) {
    (void)signal_number;
    raise(SIGSTOP);
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): it is a plain system call. */
    mprotect(trap_page, page_size, PROT_READ);
}

/* Returns a process that has stopped halfway through copying version 2 of key 1 into the region. */
static pid_t stop_a_writer(void) {
    pid_t child = start_child();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        xfetch_backend *backend = open_region(region_path, BYTES);
        page_size = (size_t)sysconf(_SC_PAGESIZE);
        unsigned char *pages =
            mmap(NULL, 2 * page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        trap_page = pages + page_size;
        unsigned char *record = trap_page - 512;
        fill_record(record, 1024, 1, 2);
        signal(SIGSEGV, stop_in_the_trap);
        mprotect(trap_page, page_size, PROT_NONE);
        assert_int_equal(backend->methods->set(backend, "k1", 2, record, 1024, HOUR_MS), XFETCH_OK);
        end_child();
    }
    int status;
    assert_int_equal(waitpid(child, &status, WUNTRACED), child);
    assert_true(WIFSTOPPED(status));
    return child;
}

static void a_stopped_writer_blocks_no_reader_and_costs_writers_one_wait(void **state) {
    (void)state;
    test_host host;
    xfetch_backend *backend = open_hosted(&host, BYTES), *other = open_region(region_path, BYTES);
    store(backend, 1, 1, 100);
    pid_t writer = stop_a_writer();
    assert_int_equal(load(backend, 1).version, 1);
    assert_int_equal(try_remove(backend, 1), XFETCH_BACKEND_FAILED);

    uint64_t sleeps = count_threads("").sleeps;
    for (unsigned i = 0; i < 1000; i++) {
        assert_int_equal(try_store(other, 2, 1, 100), XFETCH_BACKEND_FAILED);
        assert_int_equal(acquire(backend, 2, 7), XFETCH_LEASE_UNKNOWN);
        assert_int_equal(load(other, 1).version, 1);
    }
    assert_in_range(count_threads("").sleeps - sleeps, 0, 40);
    assert_int_equal(backend->methods->clear(backend), XFETCH_BACKEND_FAILED);
    assert_true(hooks_logged(&host.hooks, "stopped in the middle of a write"));
    assert_int_equal(host.hooks.log_lines, 1);

    kill(writer, SIGCONT);
    assert_child_passed(writer);
    assert_int_equal(load(backend, 1).version, 2);
    store(backend, 2, 1, 100);
    assert_true(hooks_logged(&host.hooks, "writes work again"));
    close_region(backend);
    close_region(other);
}

static void a_writer_killed_halfway_loses_only_its_own_write(void **state) {
    (void)state;
    xfetch_backend *backend = open_region(region_path, BYTES);
    store(backend, 1, 1, 100);
    assert_int_equal(acquire(backend, 2, 7), XFETCH_LEASE_OK);
    pid_t writer = stop_a_writer();
    assert_int_equal(try_remove(backend, 3), XFETCH_BACKEND_FAILED);
    kill(writer, SIGKILL);
    assert_int_equal(waitpid(writer, NULL, 0), writer);
    assert_int_equal(commit(backend, 2, 7, 1, 100), XFETCH_LEASE_OK);
    assert_int_equal(load(backend, 1).version, 1);
    assert_int_equal(load(backend, 2).version, 1);
    close_region(backend);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SHM_TEST(a_hit_makes_no_system_call),
        SHM_TEST(an_event_loop_gets_a_hit_inline),
        SHM_TEST(a_hit_on_a_busy_key_writes_nothing_to_the_region),
        SHM_TEST(a_held_value_outlasts_its_entry_and_its_region),
        SHM_TEST(a_reader_whose_entry_is_reused_reads_again),
        SHM_TEST(freeing_a_lease_wakes_its_waiters_in_another_process),
        SHM_TEST(a_waiter_is_woken_if_its_lease_ended_and_another_began_before_its_watch),
        SHM_TEST(a_watch_that_lacks_memory_makes_its_waiter_poll),
        SHM_TEST(of_many_waiters_only_those_whose_lease_is_freed_are_woken),
        SHM_TEST(a_stopped_writer_blocks_no_reader_and_costs_writers_one_wait),
        SHM_TEST(a_writer_killed_halfway_loses_only_its_own_write),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
