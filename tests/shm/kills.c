/* Writers die at any instruction. Nobody reads a wrong byte or an undone write afterwards.
 *
 *     test-shm-kills [KILLS] */
#include "shm/rig.h"

#include "base/buffer.h"
#include "support/pick.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define BYTES (64 * KIB)

enum {
    LANES = 2, /* writers at once. Each has its own keys, so that a key's writes are in order. */
    KEYS = 100,
    LEASED_KEY = KEYS /* held by the test throughout */
};

static unsigned long kills = SANITIZED ? 300 : 4000;

#if THREAD_SANITIZED
/* It does not see that a timed wait has inherited a dead holder's mutex, and objects to the unlock.
 */
const char *__tsan_default_options(void);
const char *__tsan_default_options(void) {
    return "report_mutex_bugs=0";
}
#endif

/* What the writers have begun and what the backend has confirmed to them. */
typedef struct ledger {
    struct {
        _Atomic uint64_t begun;   /* the latest version */
        _Atomic uint64_t oldest;  /* that may still be read */
        _Atomic uint64_t expired; /* this version and earlier ones */
    } keys[KEYS];
    atomic_ulong confirmed, reads, killed_with_the_lock;
    atomic_bool over;
} ledger;

static ledger *new_ledger(void) {
    void *book =
        mmap(NULL, sizeof(ledger), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(book, MAP_FAILED);
    return book;
}

/* A write may fail if the machine is so loaded that the other writer seems to have stopped. */
static void write_once(xfetch_backend *backend, ledger *book, unsigned key, unsigned way,
                       size_t size) {
    uint64_t version = ++book->keys[key].begun;
    key_name name = numbered(key);
    bool confirmed = false;
    if (way == 0) {
        if (backend->methods->expire(backend, name.text, strlen(name.text)) == XFETCH_OK)
            book->keys[key].expired = version;
    } else if (way == 1) {
        confirmed = try_remove(backend, key) == XFETCH_OK;
    } else if (way % 2 == 0) {
        confirmed = try_store(backend, key, version, size) == XFETCH_OK;
    } else {
        confirmed = acquire(backend, key, 1) == XFETCH_LEASE_OK &&
                    commit(backend, key, 1, version, size) == XFETCH_LEASE_OK;
    }
    if (confirmed) {
        book->keys[key].oldest = version;
        book->confirmed++;
    }
}

static void write_at_random(xfetch_backend *backend, ledger *book, unsigned lane, uint64_t *seed) {
    unsigned key = pick(seed, KEYS / LANES) * LANES + lane;
    size_t size = SMALLEST_RECORD + pick(seed, pick(seed, 50) ? 1000 : 10000);
    write_once(backend, book, key, pick(seed, 10), size);
}

static void check_key(xfetch_backend *backend, ledger *book, unsigned key) {
    uint64_t oldest = book->keys[key].oldest, expired = book->keys[key].expired;
    found got = load(backend, key);
    if (got.version == 0)
        return;
    assert_in_range(got.version, oldest, book->keys[key].begun);
    assert_true(got.expired || got.version > expired);
    book->reads++;
}

static void check_all_keys(xfetch_backend *backend, ledger *book) {
    for (unsigned key = 0; key < KEYS; key++)
        check_key(backend, book, key);
}

static pid_t start_bound_child(void) {
    pid_t child = start_child();
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

static _Noreturn void write_until_killed(xfetch_backend *backend, ledger *book, unsigned lane,
                                         uint64_t seed) {
    backend->methods->after_fork(backend);
    write_at_random(backend, book, lane, &seed);
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec when = {.it_value.tv_nsec = 1 + (long)pick(&seed, 300000)};
    assert_int_equal(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    assert_int_equal(timer_settime(timer, 0, &when, NULL), 0);
    for (;;)
        write_at_random(backend, book, lane, &seed);
}

static void run_lane(xfetch_backend *backend, ledger *book, xf_shm_header *header, unsigned lane) {
    for (uint64_t round = lane; round < kills; round += LANES) {
        pid_t writer = start_bound_child();
        if (writer == 0)
            write_until_killed(backend, book, lane, round);
        int status;
        assert_int_equal(waitpid(writer, &status, 0), writer);
        assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
#ifdef __GLIBC__
        book->killed_with_the_lock += header->lock.mutex.__data.__owner == writer;
#else
        (void)header;
#endif
        check_all_keys(backend, book);
    }
}

static void writers_are_killed_at_random_moments(void **state) {
    (void)state;
    xfetch_backend *backend = open_region(region_path, BYTES);
    xf_shm_header *header = map_region(BYTES);
    ledger *book = new_ledger();
    assert_int_equal(acquire(backend, LEASED_KEY, 7), XFETCH_LEASE_OK);

    pid_t reader = start_bound_child(), lanes[LANES];
    if (reader == 0) {
        for (unsigned rounds = 1; !book->over; rounds++) {
            check_all_keys(backend, book);
            if (rounds % 8 == 0)
                nap_ms(1);
        }
        end_child();
    }
    for (unsigned lane = 0; lane < LANES; lane++) {
        lanes[lane] = start_bound_child();
        if (lanes[lane] == 0) {
            run_lane(backend, book, header, lane);
            end_child();
        }
    }
    for (unsigned lane = 0; lane < LANES; lane++)
        assert_child_passed(lanes[lane]);
    book->over = true;
    assert_child_passed(reader);

    printf("%lu kills, at least %lu with the lock held; %lu writes, %lu records checked\n", kills,
           book->killed_with_the_lock, book->confirmed, book->reads);
    assert_true(book->confirmed > kills && book->reads > kills);
    /* The lease shows that the region never had to be emptied. */
    assert_int_equal(commit(backend, LEASED_KEY, 7, 1, 100), XFETCH_LEASE_OK);
    munmap(book, sizeof *book);
    munmap(header, BYTES);
    close_region(backend);
}

/* Checks the region that would be left if its writer died now, in a copy. */
static void check_as_left(const void *image, ledger *book, const char *copy_path) {
    write_image(copy_path, image, BYTES);
    xfetch_backend *backend = open_region(copy_path, BYTES);
    check_all_keys(backend, book);
    xfetch_record page =
        perform(backend, XFETCH_OP_GET, (xfetch_lease){.key = "page", .key_size = 4}).lease.record;
    for (size_t at = 0; at < page.size; at += 11)
        assert_memory_equal((const char *)page.data + at, "12345678901", 11);
    assert_int_equal(page.size % 11, 0);
    xf_record_drop(&page);
    for (unsigned step = 0; step < 2; step++) {
        flood(backend, BYTES / 2);
        check_all_keys(backend, book);
    }
    assert_int_equal(commit(backend, LEASED_KEY, 7, 1, 100), XFETCH_LEASE_OK);
    close_region(backend);
}

/* Leaves the ring full, with the held lease, used entries and unused ones next at its tail. */
static void fill_for_stepping(xfetch_backend *backend, ledger *book, const xf_shm_header *header) {
    write_once(backend, book, 0, 2, 900);
    assert_int_equal(acquire(backend, LEASED_KEY, 7), XFETCH_LEASE_OK);
    for (unsigned key = 1; key < 10; key++) {
        write_once(backend, book, key, 2, 40 + key);
        if (key % 2)
            check_key(backend, book, key);
    }
    for (unsigned key = 10; header->tail == 0; key++)
        write_once(backend, book, key, 2, 700);
}

static void a_writer_may_die_after_any_of_its_instructions(void **state) {
    (void)state;
    if (SANITIZED || EMULATED)
        skip();
    xfetch_backend *backend = open_region(region_path, BYTES);
    xf_shm_header *header = map_region(BYTES);
    ledger *book = new_ledger();
    fill_for_stepping(backend, book, header);
    uint64_t tail = header->tail;

    pid_t writer = start_bound_child();
    if (writer == 0) {
        assert_int_equal(ptrace(PTRACE_TRACEME, 0, NULL, NULL), 0);
        raise(SIGSTOP);
        for (unsigned way = 0; way < 8; way++)
            write_once(backend, book, 20 + way, way, 200);
        xfetch_lease page = {"page", 4, .record = {.data = "12345678901", .size = 11},
                             .keep_ms = HOUR_MS};
        for (unsigned i = 0; i < 4; i++)
            perform(backend, i ? XFETCH_OP_APPEND : XFETCH_OP_SET, page);
        end_child();
    }
    char copy_path[sizeof region_path + 8];
    (void)snprintf(copy_path, sizeof copy_path, "%s-copy", region_path);
    static char image[BYTES];
    unsigned long steps = 0, states = 0;
    int status;
    while (waitpid(writer, &status, 0) == writer && WIFSTOPPED(status)) {
        if (memcmp(image, (char *)header, BYTES) != 0) {
            memcpy(image, header, BYTES);
            check_as_left(image, book, copy_path);
            states++;
        }
        assert_int_equal(ptrace(PTRACE_SINGLESTEP, writer, NULL, NULL), 0);
        steps++;
    }
    assert_int_equal(status, 0);
    printf("%lu instructions left the region in %lu states\n", steps, states);
    assert_true(states > 200 && header->tail > tail + 100);
    munmap(book, sizeof *book);
    munmap(header, BYTES);
    close_region(backend);
}

int main(int argc, char **argv) {
    if (argc > 1)
        kills = strtoul(argv[1], NULL, 10);
    const struct CMUnitTest tests[] = {
        SHM_TEST(writers_are_killed_at_random_moments),
        SHM_TEST(a_writer_may_die_after_any_of_its_instructions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
