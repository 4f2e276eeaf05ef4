#include "simulation/system.h"

#include "os/alarm.h"
#include "os/futex.h"
#include "os/wiped.h"
#include "simulation/fiber.h"

/* A function of libc that the linker points here. */
#define WRAP(type, name, ...)                                                                      \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

#define UNUSED __attribute__((unused))

enum {
    MAX_TIMERS = MAX_PROCESSES * MAX_LOOPS
};

/* The clocks are far apart, so that mistaking one for another shows. */
#define WALL_LEAD_NS (1000000 * XF_SECOND)
#define COARSE_TICK_NS (4 * XF_MS)

static uint64_t timers_ns[MAX_TIMERS]; /* when each descriptor becomes readable */
static int timer_count;
static uint64_t wall_lead_ns;

void system_reset(void) {
    timer_count = 0;
    wall_lead_ns = WALL_LEAD_NS;
}

static uint64_t ns_of(const struct timespec *time) {
    return (uint64_t)time->tv_sec * XF_SECOND + (uint64_t)time->tv_nsec;
}

/* ---- Clocks ---- */

uint64_t system_wall_ns(void) {
    return instant_ns() + wall_lead_ns;
}

void system_step_wall_clock(void) {
    uint64_t step_ns = PICK(20 * XF_MS, 3600 * XF_SECOND);
    wall_lead_ns = one_in(2) ? wall_lead_ns + step_ns : wall_lead_ns - step_ns;
    note_fault(CLOCK_STEPPED, HISTORY_CLOCK_STEP, HISTORY_ALL, HISTORY_ALL, 0);
}

WRAP(int, clock_gettime, clockid_t clock, struct timespec *now) {
    bool wall = clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE;
    bool coarse = clock == CLOCK_MONOTONIC_COARSE || clock == CLOCK_REALTIME_COARSE;
    uint64_t now_ns = wall ? system_wall_ns() : instant_ns();
    *now = xf_timespec(coarse ? now_ns - now_ns % COARSE_TICK_NS : now_ns);
    return 0;
}

WRAP(int, nanosleep, const struct timespec *duration, UNUSED struct timespec *left) {
    fiber_wait(duration, world.now_ns + ns_of(duration));
    return 0;
}

WRAP(int, sched_yield, void) {
    fiber_spend(0);
    return 0;
}

/* ---- The pollable timer ---- */

bool xf_alarm_open(xf_alarm *alarm) {
    alarm->fd = timer_count++;
    timers_ns[alarm->fd] = XF_NEVER;
    return true;
}

void xf_alarm_close(xf_alarm *alarm) {
    timers_ns[alarm->fd] = XF_NEVER;
}

int xf_alarm_fd(const xf_alarm *alarm) {
    return alarm->fd;
}

void xf_alarm_set(xf_alarm *alarm, uint64_t at_ns) {
    timers_ns[alarm->fd] = at_ns;
    system_interrupt(alarm->fd);
}

bool system_poll(int fd) {
    fiber_wait(&timers_ns[fd], timers_ns[fd]);
    return timers_ns[fd] <= world.now_ns;
}

void system_interrupt(int fd) {
    fiber_wake_all(&timers_ns[fd]);
}

/* ---- Locks ---- */

enum {
    UNLOCKED,
    LOCKED,
    CONTENDED
};

/* A mutex starts with an int that is 0 when it has been initialised. */
static int *state_of(pthread_mutex_t *mutex) {
    return (int *)(void *)mutex;
}

WRAP(int, pthread_mutex_lock, pthread_mutex_t *mutex) {
    int *state = state_of(mutex);
    fiber_preempt();
    while (*state != UNLOCKED) {
        *state = CONTENDED;
        fiber_wait_for_lock(mutex);
    }
    *state = LOCKED;
    return 0;
}

static void unlock(pthread_mutex_t *mutex) {
    int *state = state_of(mutex);
    if (*state == CONTENDED)
        fiber_wake_all(mutex);
    else if (*state != LOCKED)
        world_fail(7, "a mutex that nobody held was unlocked");
    *state = UNLOCKED;
}

WRAP(int, pthread_mutex_unlock, pthread_mutex_t *mutex) {
    unlock(mutex);
    fiber_preempt();
    return 0;
}

void xf_cond_init(pthread_cond_t *cond) {
    pthread_cond_init(cond, NULL);
}

bool xf_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ns) {
    fiber_preempt();
    unlock(mutex);
    uint64_t until_ns = happens(SPURIOUS_WAKE) ? tick_within(up_to(50 * XF_MS)) : XF_NEVER;
    fiber_wait_or_cancel(cond, xf_min(deadline_ns, until_ns));
    bool timed_out = world.now_ns >= deadline_ns;
    __wrap_pthread_mutex_lock(mutex);
    if (fiber_cancelled())
        fiber_exit();
    return !timed_out;
}

WRAP(int, pthread_cond_wait, pthread_cond_t *cond, pthread_mutex_t *mutex) {
    xf_cond_wait_until(cond, mutex, XF_NEVER);
    return 0;
}

WRAP(int, pthread_cond_signal, pthread_cond_t *cond) {
    fiber_wake_one(cond);
    return 0;
}

WRAP(int, pthread_cond_broadcast, pthread_cond_t *cond) {
    fiber_wake_all(cond);
    return 0;
}

void xf_futex_wait(atomic_int *word, int expected) {
    if (*word == expected)
        fiber_wait_for_lock(word);
}

void xf_futex_wake_one(atomic_int *word) {
    fiber_wake_one(word);
}

/* ---- Threads ---- */

typedef struct thread_start {
    void *(*run)(void *);
    void *arg;
    fiber *self;
} thread_start;

static void run_thread(void *arg) {
    const thread_start *start = arg;
    start->run(start->arg);
}

bool xf_thread_start(pthread_t *thread, UNUSED const char *name, void *(*run)(void *), void *arg) {
    /* The memory lasts until the join, so a thread that is never joined shows as a leak. */
    thread_start *start = process_allocate(fiber_process(), sizeof *start);
    *start = (thread_start){run, arg, fiber_start(fiber_process(), run_thread, start)};
    memcpy(thread, &start, sizeof start);
    return true;
}

WRAP(int, pthread_join, pthread_t thread, UNUSED void **result) {
    thread_start *start;
    memcpy(&start, &thread, sizeof start);
    fiber_join(start->self);
    process_free(NULL, start);
    return 0;
}

WRAP(void, pthread_exit, UNUSED void *result) {
    fiber_exit();
}

WRAP(int, pthread_setcancelstate, int state, int *old) {
    bool allowed = fiber_allow_cancel(state == PTHREAD_CANCEL_ENABLE);
    *old = allowed ? PTHREAD_CANCEL_ENABLE : PTHREAD_CANCEL_DISABLE;
    return 0;
}

/* ---- The process ---- */

WRAP(int, getentropy, void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        ((unsigned char *)bytes)[i] = (unsigned char)below(256);
    return 0;
}

/* A build for coverage also calls it at exit, outside any process. */
WRAP(pid_t, getpid, void) {
    return fiber_process() ? (pid_t)fiber_process()->number + 1 : 0;
}

void *xf_wiped_map(size_t size, bool *wipes) {
    *wipes = true;
    return memset(process_allocate(fiber_process(), size), 0, size);
}

void xf_wiped_unmap(void *memory, UNUSED size_t size) {
    process_free(NULL, memory);
}

WRAP(void, abort, void) {
    world_fail(7, "the library aborted");
}
