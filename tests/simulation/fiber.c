/* A fiber gets onto its stack with setcontext, once. From then on it switches with _longjmp, which
 * makes no system call. Stacks are kept for the next fiber and the next seed. */
#undef _FORTIFY_SOURCE /* it refuses a jump to another stack */

#include "simulation/fiber.h"

#include "base/heap.h"

#include <err.h>
#include <sanitizer/asan_interface.h>
#include <setjmp.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unwind.h>

enum {
    MAX_FIBERS = 512,
    STACK_SIZE = 1 << 20,
    GUARD_SIZE = 1 << 16,
    LOCALS_SIZE = 32,
    MAX_TURNS = 5000000 /* after so many, something must be going round */
};

#define TICK_NS XF_MS
#define LONGEST_MOMENT_NS (20 * XF_US)

struct fiber {
    struct fiber_state {
        process *owner;
        void (*run)(void *);
        void *arg;
        xf_deadline due;
        xf_link link;        /* in `waiting` or `unused` */
        const void *address; /* that it waits on */
        bool ended, detached, overtaken;
        bool cancel_pending, cancel_held, cancellable_wait;
        unsigned char locals[LOCALS_SIZE];
    } is;
    jmp_buf resume, restart;
    bool has_run; /* so `restart` is set */
    ucontext_t context;
    struct _Unwind_Exception exception;
};

static struct {
    fiber all[MAX_FIBERS], outside, *current;
    size_t used;
    xf_heap due;
    xf_link waiting, unused;
    unsigned turns, until_preempted;
} fibers;

/* The library's thread-local variables; see prelude.h. */
extern unsigned char __start_fiber_local[], __stop_fiber_local[];

/* These are there only under AddressSanitizer, which has to know whose stack is in use. */
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber

/* To find a use after return it moves frames off the stack, and those would not follow a fiber. */
const char *__asan_default_options(void) {
    return "detect_stack_use_after_return=0";
}

static uint64_t moment_ns(void) {
    return up_to(LONGEST_MOMENT_NS);
}

uint64_t tick_within(uint64_t duration_ns) {
    return xf_add(world.now_ns, duration_ns) / TICK_NS * TICK_NS;
}

/* ---- Switching ---- */

static void arrive(void) {
    stack_t *outside = &fibers.outside.context.uc_stack;
    if (!__sanitizer_finish_switch_fiber)
        return;
    if (outside->ss_sp)
        __sanitizer_finish_switch_fiber(NULL, NULL, NULL);
    else
        __sanitizer_finish_switch_fiber(NULL, (const void **)&outside->ss_sp, &outside->ss_size);
}

static _Noreturn void jump_to(fiber *next) {
    size_t size = (size_t)(__stop_fiber_local - __start_fiber_local);
    memcpy(fibers.current->is.locals, __start_fiber_local, size);
    memcpy(__start_fiber_local, next->is.locals, size);
    fibers.current = next;
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(NULL, next->context.uc_stack.ss_sp,
                                       next->context.uc_stack.ss_size);
    if (next->has_run)
        _longjmp(next->resume, 1);
    setcontext(&next->context);
    err(EXIT_FAILURE, "setcontext");
}

static void switch_to(fiber *next) {
    if (_setjmp(fibers.current->resume) == 0)
        jump_to(next);
    arrive();
}

static void run_at(fiber *f, uint64_t at_ns) {
    xf_heap_set(&fibers.due, &f->is.due, at_ns);
}

/* Moves the clock to the next fiber that can run. */
static fiber *take_next(void) {
    xf_deadline *due;
    while (fibers.turns++ < MAX_TURNS && (due = xf_heap_pop(&fibers.due, XF_NEVER - 1))) {
        fiber *f = XF_CONTAINER(due, fiber, is.due);
        const process *p = f->is.owner;
        if (p && p->dead)
            continue;
        world.now_ns = xf_max(world.now_ns + 1, due->at_ns);
        if (!p || p->paused_until_ns <= world.now_ns)
            return f;
        run_at(f, p->paused_until_ns + moment_ns());
    }
    return &fibers.outside;
}

/* A wait of half a century is how the library says "for ever". */
static void sleep_until(uint64_t at_ns) {
    if (at_ns < (uint64_t)INT32_MAX / 2 * XF_SECOND)
        run_at(fibers.current, xf_max(at_ns, world.now_ns) + moment_ns());
    fiber *next = take_next();
    if (next != fibers.current)
        switch_to(next);
}

void fiber_spend(uint64_t duration_ns) {
    sleep_until(tick_within(duration_ns));
}

void fiber_preempt(void) {
    fiber *self = fibers.current;
    if (fibers.until_preempted-- > 0)
        return;
    fibers.until_preempted = (unsigned)below(world.settings.time_slice);
    uint64_t stall_ns = 0;
    if (self->is.owner && happens(STALLED)) {
        stall_ns = up_to(PICK(5, 100, 3000) * XF_MS);
        note_fault(STALLED, HISTORY_DELAY, self->is.owner->number, HISTORY_ALL, stall_ns);
    }
    self->is.overtaken = true;
    fiber_spend(stall_ns);
    self->is.overtaken = false;
}

bool fibers_at_rest(const process *p) {
    for (const fiber *f = fibers.all; f < fibers.all + fibers.used; f++)
        if (f->is.owner == p && f->is.overtaken)
            return false;
    return true;
}

/* ---- Waiting ---- */

void fiber_wait(const void *address, uint64_t deadline_ns) {
    fiber *self = fibers.current;
    self->is.address = address;
    xf_list_append(&fibers.waiting, &self->is.link);
    sleep_until(deadline_ns);
    xf_list_remove(&self->is.link);
}

void fiber_wait_for_lock(const void *address) {
    fibers.current->is.overtaken = true;
    fiber_wait(address, XF_NEVER);
    fibers.current->is.overtaken = false;
}

static void wake(fiber *f) {
    f->is.address = NULL;
    run_at(f, world.now_ns + moment_ns());
}

void fiber_wake_one(const void *address) {
    fiber *chosen = NULL;
    uint64_t count = 0;
    XF_LIST_EACH (link, &fibers.waiting) {
        fiber *f = XF_CONTAINER(link, fiber, is.link);
        if (f->is.address == address && one_in(++count))
            chosen = f;
    }
    if (chosen)
        wake(chosen);
}

void fiber_wake_all(const void *address) {
    XF_LIST_EACH (link, &fibers.waiting) {
        fiber *f = XF_CONTAINER(link, fiber, is.link);
        if (f->is.address == address)
            wake(f);
    }
}

/* ---- Beginning and ending ---- */

fiber *fiber_self(void) {
    return fibers.current;
}

process *fiber_process(void) {
    return fibers.current->is.owner;
}

void *fiber_address(void) {
    /* A real address would differ from run to run. NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (void *)((uintptr_t)(fibers.current - fibers.all + 1) * STACK_SIZE);
}

static _Noreturn void end(void) {
    fiber *self = fibers.current;
    self->is.ended = true;
    if (self->is.detached)
        fiber_detach(self);
    else
        fiber_wake_all(&self->is.ended);
    jump_to(take_next());
}

static void begin(void) {
    fibers.current->has_run = true;
    (void)_setjmp(fibers.current->restart);
    arrive();
    fibers.current->is.run(fibers.current->is.arg);
    end();
}

static void give_stack(fiber *f) {
    void *stack =
        mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack == MAP_FAILED || mprotect(stack, GUARD_SIZE, PROT_NONE) || getcontext(&f->context))
        err(EXIT_FAILURE, "no stack for a fiber");
    f->context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_SIZE};
    makecontext(&f->context, begin, 0);
}

fiber *fiber_start(process *owner, void (*run)(void *), void *arg) {
    xf_link *link = xf_list_pop(&fibers.unused);
    if (!link && fibers.used == MAX_FIBERS)
        world_fail(7, "threads were started without end");
    fiber *f = link ? XF_CONTAINER(link, fiber, is.link) : &fibers.all[fibers.used++];
    f->is = (struct fiber_state){.owner = owner, .run = run, .arg = arg};
    memcpy(f->resume, f->restart, sizeof f->resume);
    if (!f->context.uc_stack.ss_sp)
        give_stack(f);
    wake(f);
    return f;
}

void fiber_detach(fiber *f) {
    f->is.detached = true;
    if (f->is.ended)
        xf_list_append(&fibers.unused, &f->is.link);
}

void fiber_join(fiber *f) {
    while (!f->is.ended)
        fiber_wait(&f->is.ended, XF_NEVER);
    fiber_detach(f);
}

void fibers_run(void (*first)(void *)) {
    if (__stop_fiber_local - __start_fiber_local > LOCALS_SIZE)
        errx(EXIT_FAILURE, "the library has too many thread-local variables");
    fibers.used = fibers.turns = fibers.until_preempted = 0;
    fibers.due = (xf_heap){0};
    xf_list_init(&fibers.waiting);
    xf_list_init(&fibers.unused);
    fibers.current = &fibers.outside;
    fibers.outside.has_run = true;
    fiber_start(NULL, first, NULL);
    switch_to(take_next());
}

void fibers_halt(void) {
    jump_to(&fibers.outside);
}

/* ---- Cancellation ---- */

void fiber_cancel(fiber *f) {
    f->is.cancel_pending = true;
    if (f->is.cancellable_wait && !f->is.cancel_held)
        wake(f);
}

bool fiber_allow_cancel(bool allowed) {
    bool was = !fibers.current->is.cancel_held;
    fibers.current->is.cancel_held = !allowed;
    return was;
}

bool fiber_cancelled(void) {
    return fibers.current->is.cancel_pending && !fibers.current->is.cancel_held;
}

void fiber_wait_or_cancel(const void *address, uint64_t deadline_ns) {
    if (fiber_cancelled())
        return;
    fibers.current->is.cancellable_wait = true;
    fiber_wait(address, deadline_ns);
    fibers.current->is.cancellable_wait = false;
}

static _Unwind_Reason_Code stop_at_the_top(int version, _Unwind_Action actions,
                                           _Unwind_Exception_Class kind,
                                           struct _Unwind_Exception *exception,
                                           struct _Unwind_Context *frame, void *arg) {
    (void)version, (void)kind, (void)exception, (void)frame, (void)arg;
    if (actions & _UA_END_OF_STACK)
        end();
    return _URC_NO_REASON;
}

/* This is how glibc ends a thread. With -fexceptions, cleanup handlers run as the stack unwinds. */
void fiber_exit(void) {
    fibers.current->is.cancel_pending = false;
    _Unwind_ForcedUnwind(&fibers.current->exception, stop_at_the_top, NULL);
    errx(EXIT_FAILURE, "a stack could not be unwound");
}
