/* The layer over the operating system, whichever version was built, and the invariant checks. */
#undef XF_CHECKED
#define XF_CHECKED 1
#include "base/check.h"
#include "os/alarm.h"
#include "os/clock.h"
#include "os/libc.h"
#include "os/stream.h"
#include "os/wakeup.h"
#include "os/wiped.h"

#include "support/latch.h"
#include "unit/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define HOUR_NS (3600 * XF_SECOND)

static bool readable_within(int fd, int timeout_ms) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms) == 1;
}

static void assert_non_blocking_and_closed_on_exec(int fd) {
    assert_true(fd >= 0);
    assert_true(fcntl(fd, F_GETFL) & O_NONBLOCK);
    assert_true(fcntl(fd, F_GETFD) & FD_CLOEXEC);
}

static int status_of(pid_t child) {
    int status;
    assert_true(child > 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

UNIT_TEST(alarm_is_readable_from_its_time_until_it_is_set_again) {
    xf_alarm alarm;
    assert_true(xf_alarm_open(&alarm));
    int fd = xf_alarm_fd(&alarm);
    assert_non_blocking_and_closed_on_exec(fd);
    assert_false(readable_within(fd, 0));
    for (int round = 0; round < 3; round++) {
        xf_alarm_set(&alarm, 0);
        assert_true(readable_within(fd, PATIENCE_MS));
        xf_alarm_set(&alarm, xf_now_ns() + HOUR_NS);
        assert_false(readable_within(fd, 2));

        uint64_t at_ns = xf_now_ns() + 5 * XF_MS;
        xf_alarm_set(&alarm, at_ns);
        assert_true(readable_within(fd, PATIENCE_MS));
        assert_true(xf_now_ns() >= at_ns);
        assert_true(readable_within(fd, 0));
        xf_alarm_set(&alarm, XF_NEVER);
        assert_false(readable_within(fd, 2));
    }
    xf_alarm_close(&alarm);
    assert_int_equal(fcntl(fd, F_GETFD), -1);
}

UNIT_TEST(alarm_outlives_its_close_in_a_child) {
    xf_alarm alarm;
    assert_true(xf_alarm_open(&alarm));
    pid_t child = fork();
    if (child == 0) {
        xf_alarm_close(&alarm);
        _exit(0);
    }
    assert_int_equal(status_of(child), 0);
    assert_false(readable_within(xf_alarm_fd(&alarm), 0));
    xf_alarm_set(&alarm, xf_now_ns() + XF_MS);
    assert_true(readable_within(xf_alarm_fd(&alarm), PATIENCE_MS));
    xf_alarm_close(&alarm);
}

UNIT_TEST(one_clear_undoes_more_wakeups_than_a_pipe_holds) {
    xf_wakeup wakeup;
    assert_true(xf_wakeup_open(&wakeup));
    int fd = xf_wakeup_fd(&wakeup);
    assert_non_blocking_and_closed_on_exec(fd);
    xf_wakeup_clear(&wakeup);
    assert_false(readable_within(fd, 0));
    for (int i = 0; i < 70000; i++)
        xf_wakeup_signal(&wakeup);
    assert_true(readable_within(fd, 0));
    xf_wakeup_clear(&wakeup);
    assert_false(readable_within(fd, 0));
    xf_wakeup_close(&wakeup);
}

UNIT_TEST(stream_does_not_block_or_raise_sigpipe) {
    int fd = xf_stream_open(AF_UNIX);
    assert_non_blocking_and_closed_on_exec(fd);
    close(fd);

    int ends[2];
    static const char bytes[4096];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    while (xf_stream_send(ends[0], bytes, sizeof bytes) > 0)
        continue;
    assert_int_equal(errno, EAGAIN);
    shutdown(ends[1], SHUT_RD);
    signal(SIGPIPE, SIG_DFL);
    assert_int_equal(xf_stream_send(ends[0], bytes, 1), -1);
    assert_int_equal(errno, EPIPE);
    close(ends[0]);
    close(ends[1]);
}

UNIT_TEST(coarse_clocks_advance_and_are_never_ahead) {
    xf_boot_clock clock = {0};
    uint64_t began_ns = xf_boot_ns();
    uint64_t last_ns = 0;
    while (xf_boot_ns() < began_ns + 30 * XF_MS) {
        uint64_t before_ns = xf_boot_ns();
        uint64_t boot_ns = xf_boot_coarse_ns(&clock);
        assert_in_range(boot_ns, last_ns, xf_boot_ns());
        assert_true(boot_ns + XF_COARSE_LAG_NS > before_ns);
        last_ns = boot_ns;
        uint64_t coarse_ns = xf_coarse_ns();
        assert_true(coarse_ns <= xf_now_ns());
    }
    AWAIT(xf_boot_coarse_ns(&clock) > last_ns);
}

UNIT_TEST(shared_futex_wait_ends_on_a_change_a_timeout_or_another_processes_wake) {
    atomic_int *word =
        mmap(NULL, sizeof *word, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(word != MAP_FAILED);
    xf_shared_futex_wait(word, 1, HOUR_NS);
    xf_shared_futex_wait(word, 0, XF_MS);
    pid_t child = fork();
    if (child == 0) {
        alarm(PATIENCE_MS / 1000);
        atomic_store(word, 1);
        while (atomic_load(word) == 1)
            xf_shared_futex_wait(word, 1, HOUR_NS);
        _exit(0);
    }
    AWAIT(atomic_load(word) == 1);
    atomic_store(word, 2);
    xf_shared_futex_wake_all(word);
    assert_int_equal(status_of(child), 0);
    munmap(word, sizeof *word);
}

UNIT_TEST(child_finds_each_wiped_region_zeroed_and_the_parent_keeps_its_own) {
    int *regions[3];
    bool wipes = false;
    for (size_t i = 0; i < COUNT(regions); i++) {
        regions[i] = xf_wiped_map(sizeof(int), &wipes);
        assert_non_null(regions[i]);
        *regions[i] = 7;
    }
    assert_true(wipes || XF_OS_LINUX); /* a kernel may be too old */
    xf_wiped_unmap(regions[1], sizeof(int));
    pid_t child = fork();
    if (child == 0)
        _exit(*regions[0] + *regions[2] != (wipes ? 0 : 14));
    assert_int_equal(status_of(child), 0);
    assert_int_equal(*regions[0] + *regions[2], 14);
    xf_wiped_unmap(regions[0], sizeof(int));
    xf_wiped_unmap(regions[2], sizeof(int));
}

UNIT_TEST(memrchr_finds_the_last_match_within_its_size) {
    static const char text[] = ":a:b:";
    assert_ptr_equal(xf_memrchr(text, ':', 5), text + 4);
    assert_ptr_equal(xf_memrchr(text, ':', 4), text + 2);
    assert_ptr_equal(xf_memrchr(text, ':', 2), text);
    assert_null(xf_memrchr(text, ':', 0));
    assert_null(xf_memrchr(text, 'b', 3));
}

static void assert_held_aborts(xf_mutex *mutex) {
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        dup2(ends[1], STDERR_FILENO);
        xf_assert_held(mutex);
        _exit(0);
    }
    int status = status_of(child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    char message[4096] = "";
    assert_true(read(ends[0], message, sizeof message - 1) > 0);
    assert_non_null(strstr(message, __FILE__ ":"));
    close(ends[0]);
    close(ends[1]);
}

static void *lock_and_leave(void *mutex) {
    xf_lock(mutex);
    return NULL;
}

UNIT_TEST(assert_held_passes_only_in_the_thread_that_holds_the_lock) {
    xf_mutex mutex = {0};
    xf_lock(&mutex);
    xf_assert_held(&mutex);
    xf_unlock(&mutex);
    assert_held_aborts(&mutex);

    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, lock_and_leave, &mutex), 0);
    pthread_join(other, NULL);
    assert_held_aborts(&mutex);
}

static void no_descriptor_takes_the_number_of_a_closed_standard_stream(void **state) {
    (void)state;
    int input = dup(STDIN_FILENO);
    close(STDIN_FILENO);
    xf_alarm alarm;
    xf_wakeup wakeup;
    assert_true(xf_alarm_open(&alarm));
    assert_true(xf_wakeup_open(&wakeup));
    int stream = xf_stream_open(AF_INET);
    assert_int_equal(fcntl(STDIN_FILENO, F_GETFD), -1);
    assert_non_blocking_and_closed_on_exec(stream);
    assert_non_blocking_and_closed_on_exec(wakeup.read_fd);
    assert_non_blocking_and_closed_on_exec(xf_alarm_fd(&alarm));
    close(stream);
    xf_wakeup_close(&wakeup);
    xf_alarm_close(&alarm);
    dup2(input, STDIN_FILENO);
    close(input);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(alarm_is_readable_from_its_time_until_it_is_set_again),
        cmocka_unit_test(alarm_outlives_its_close_in_a_child),
        cmocka_unit_test(one_clear_undoes_more_wakeups_than_a_pipe_holds),
        cmocka_unit_test(no_descriptor_takes_the_number_of_a_closed_standard_stream),
        cmocka_unit_test(stream_does_not_block_or_raise_sigpipe),
        cmocka_unit_test(coarse_clocks_advance_and_are_never_ahead),
        cmocka_unit_test(shared_futex_wait_ends_on_a_change_a_timeout_or_another_processes_wake),
        cmocka_unit_test(child_finds_each_wiped_region_zeroed_and_the_parent_keeps_its_own),
        cmocka_unit_test(memrchr_finds_the_last_match_within_its_size),
        cmocka_unit_test(assert_held_passes_only_in_the_thread_that_holds_the_lock),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
