/* Every kind of call at once, at full speed, on a few keys. The simulation has a front end of its
 * own, so this is where the real ones meet each other: single gets, batches, event loops, workers
 * and schedules.
 *
 * A value is the version that its row had when the recompute began. No deadline is within reach, so
 * a lost wake-up hangs until the fixture's alarm. */
#include "support/loop.h"
#include "support/pick.h"

#include <sched.h>

enum {
    MEMBERS = 6,
    LOOPS = 2,          /* of the members */
    ROWS = MEMBERS,     /* each has one writer, so its writes are in the order of their versions */
    LEAF = ROWS - 1,    /* the row that other rows' callbacks get, and that no batch asks for */
    MOST_IN_FLIGHT = 8, /* on a loop */
    CALLS = 5000        /* by each member */
};

/* The least that a get may return, if it starts now. */
typedef struct bound {
    uint64_t any, fresh;
} bound;

typedef struct row {
    _Atomic uint64_t version, least_any, least_fresh;
} row;

typedef struct crowd {
    fixture *f;
    row rows[ROWS];
    _Atomic uint64_t draws, answers[XFETCH_FROM_WAIT + 1];
    atomic_uint members;
} crowd;

typedef enum change {
    SET,
    INVALIDATE,
    EXPIRE,
    CHANGES
} change;

/* A key is one byte, the number of its row. */
static const unsigned char keys[ROWS] = {0, 1, 2, 3, 4, 5};

static unsigned below(crowd *c, unsigned limit) {
    return pick_shared(&c->draws, limit);
}

static xfetch_policy choose_policy(crowd *c) {
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.strategy = 1 + below(c, 7);
    policy.strategy |= below(c, 4) == 0 ? XFETCH_BACKGROUND : 0;
    policy.ttl_ms = below(c, 2) ? TTL_MS : below(c, 3);
    policy.stale_ms = TTL_MS;
    policy.stale_if_error_ms = below(c, 2) * TTL_MS;
    policy.backoff_ms = below(c, 8) == 0;
    policy.wait_ms = policy.recompute_ms = XFETCH_FOREVER;
    return policy;
}

static bound bound_of(crowd *c, unsigned key) {
    return (bound){c->rows[key].least_any, c->rows[key].least_fresh};
}

static void judge(crowd *c, bound least, xfetch_status status, xfetch_value *value) {
    if (status != XFETCH_OK) {
        assert_int_equal(status, XFETCH_RECOMPUTE_FAILED);
        return;
    }
    uint64_t version;
    assert_int_equal(value->size, sizeof version);
    memcpy(&version, value->data, sizeof version);
    assert_true(version >= (value->source == XFETCH_FROM_STALE ? least.any : least.fresh));
    atomic_fetch_add_explicit(&c->answers[value->source], 1, memory_order_relaxed);
    xfetch_release(value);
}

static void confirm(row *written, change kind, xfetch_status status) {
    assert_int_equal(status, XFETCH_OK);
    written->least_fresh = written->version;
    if (kind != EXPIRE)
        written->least_any = written->version;
}

static unsigned key_of(const xfetch_job *job) {
    return *(const unsigned char *)xfetch_job_key(job, NULL);
}

/* A job that is left without a result fails. */
static void read_row(crowd *c, xfetch_job *job) {
    uint64_t version = c->rows[key_of(job)].version;
    if (below(c, 16) > 0)
        assert_int_equal(xfetch_job_set(job, &version, sizeof version), XFETCH_OK);
}

/* ---- Calls that block ---- */

static xfetch_recompute_fn recompute;

static void get_one(crowd *c, unsigned key) {
    xfetch_policy policy = choose_policy(c);
    bound least = bound_of(c, key);
    xfetch_value value;
    xfetch_status status = xfetch_get(c->f->cache, &keys[key], 1, &policy, recompute, c, &value);
    if (status != XFETCH_CLOSED) /* for a worker's nested get, at the test's end */
        judge(c, least, status, &value);
}

static int recompute_many(xfetch_job *const *jobs, size_t count, void *arg) {
    crowd *c = arg;
    for (size_t i = 0; i < count; i++)
        read_row(c, jobs[i]);
    if (below(c, 2) == 0)
        sched_yield();
    if (key_of(jobs[0]) != LEAF && below(c, 4) == 0)
        get_one(c, LEAF);
    return 0;
}

static int recompute(xfetch_job *job, void *arg) {
    return recompute_many(&job, 1, arg);
}

static void get_some_keys(crowd *c) {
    xfetch_policy policy = choose_policy(c);
    xfetch_item items[4];
    bound least[COUNT(items)];
    for (size_t i = 0; i < COUNT(items); i++) {
        unsigned key = below(c, LEAF);
        items[i] = (xfetch_item){.key = &keys[key], .key_size = 1};
        least[i] = bound_of(c, key);
    }
    assert_int_equal(xfetch_get_many(c->f->cache, items, COUNT(items), &policy, recompute_many, c),
                     XFETCH_OK);
    for (size_t i = 0; i < COUNT(items); i++)
        judge(c, least[i], items[i].status, &items[i].value);
}

static void write_row(crowd *c, unsigned key) {
    xfetch_cache *cache = c->f->cache;
    xfetch_policy policy = choose_policy(c);
    uint64_t version = ++c->rows[key].version;
    change kind = (change)below(c, CHANGES);
    confirm(&c->rows[key], kind,
            kind == SET      ? xfetch_set(cache, &keys[key], 1, &policy, &version, sizeof version)
            : kind == EXPIRE ? xfetch_expire(cache, &keys[key], 1)
                             : xfetch_invalidate(cache, &keys[key], 1));
}

static void reschedule(crowd *c, unsigned key) {
    xfetch_policy policy = choose_policy(c);
    policy.ttl_ms = TTL_MS;
    if (below(c, 2) == 0)
        xfetch_unschedule(c->f->cache, &keys[key], 1);
    else
        assert_int_equal(xfetch_schedule(c->f->cache, &keys[key], 1, &policy, 1, recompute, c),
                         XFETCH_OK);
}

static void call_and_block(crowd *c, unsigned own_key) {
    for (size_t calls = scaled(c->f, CALLS); calls > 0; calls--) {
        unsigned draw = below(c, 32);
        if (draw == 0)
            reschedule(c, below(c, ROWS));
        else if (draw < 8)
            write_row(c, own_key);
        else if (draw < 16)
            get_some_keys(c);
        else
            get_one(c, below(c, ROWS));
    }
}

/* ---- Event loops ---- */

typedef struct event_loop event_loop;

/* A background job may start after its get was answered, so the loop outlives them all. */
typedef struct seat {
    event_loop *loop;
    bool taken, cancelled;
    bound least;
    xfetch_call *call;
} seat;

struct event_loop {
    crowd *owner;
    xfetch_async *async;
    xfetch_job *open_job;
    row *writing;
    change write_kind;
    seat seats[MOST_IN_FLIGHT];
};

static void finish_open_job(event_loop *loop) {
    if (loop->open_job)
        xfetch_async_finish(loop->open_job, 0);
    loop->open_job = NULL;
}

static void on_start(xfetch_job *job, void *arg) {
    event_loop *loop = ((seat *)arg)->loop;
    finish_open_job(loop);
    read_row(loop->owner, job);
    loop->open_job = job;
}

static void on_answer(xfetch_status status, xfetch_value *value, void *arg) {
    seat *asker = arg;
    assert_true(asker->taken);
    asker->taken = false;
    if (asker->cancelled)
        assert_int_equal(status, XFETCH_CANCELLED);
    else
        judge(asker->loop->owner, asker->least, status, value);
}

static void on_written(xfetch_status status, xfetch_value *value, void *arg) {
    (void)value;
    event_loop *loop = arg;
    confirm(loop->writing, loop->write_kind, status);
    loop->writing = NULL;
}

static void submit_read(event_loop *loop, seat *asker) {
    crowd *c = loop->owner;
    xfetch_policy policy = choose_policy(c);
    unsigned key = below(c, ROWS);
    *asker = (seat){.loop = loop, .taken = true, .least = bound_of(c, key)};
    assert_int_equal(xfetch_async_get(loop->async, &keys[key], 1, &policy, on_start, on_answer,
                                      asker, &asker->call),
                     XFETCH_OK);
}

static void submit_write(event_loop *loop, unsigned key) {
    xfetch_async *async = loop->async;
    xfetch_policy policy = choose_policy(loop->owner);
    loop->writing = &loop->owner->rows[key];
    uint64_t version = ++loop->writing->version;
    change kind = loop->write_kind = (change)below(loop->owner, CHANGES);
    assert_int_equal(kind == SET ? xfetch_async_set(async, &keys[key], 1, &policy, &version,
                                                    sizeof version, on_written, loop)
                     : kind == EXPIRE
                         ? xfetch_async_expire(async, &keys[key], 1, on_written, loop)
                         : xfetch_async_invalidate(async, &keys[key], 1, on_written, loop),
                     XFETCH_OK);
}

static void turn(event_loop *loop, int wait_ms) {
    finish_open_job(loop);
    turn_loop(loop->async, wait_ms);
}

static void call_from_a_loop(crowd *c, unsigned own_key) {
    event_loop loop = {.owner = c, .async = open_loop(c->f)};
    for (size_t calls = scaled(c->f, CALLS); calls > 0; calls--) {
        seat *asker = &loop.seats[below(c, MOST_IN_FLIGHT)];
        if (asker->taken && !asker->cancelled && below(c, 8) == 0) {
            asker->cancelled = true;
            xfetch_async_cancel(asker->call);
        }
        while (asker->taken)
            turn(&loop, -1);
        submit_read(&loop, asker);
        if (!loop.writing && below(c, 4) == 0)
            submit_write(&loop, own_key);
        turn(&loop, 0);
    }
    for (size_t i = 0; i < MOST_IN_FLIGHT; i++)
        while (loop.seats[i].taken)
            turn(&loop, -1);
    xfetch_async_close(loop.async);
    finish_open_job(&loop);
    assert_null(loop.writing);
}

/* ---- The tests ---- */

static void *take_part(void *arg) {
    crowd *c = arg;
    unsigned number = c->members++;
    (number < LOOPS ? call_from_a_loop : call_and_block)(c, number);
    return NULL;
}

static void every_call_ends_and_no_write_is_lost(fixture *f) {
    f->config.workers = 2;
    reopen_in_real_time(f);
    crowd c = {.f = f};
    pthread_t threads[MEMBERS];
    for (size_t i = 0; i < MEMBERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, take_part, &c), 0);
    for (size_t i = 0; i < MEMBERS; i++)
        pthread_join(threads[i], NULL);
    close_cache(f);
    for (xfetch_source source = XFETCH_FROM_CACHE; source <= XFETCH_FROM_WAIT; source++)
        assert_true(c.answers[source] > 0);
}

static void the_same_with_one_recompute_at_a_time(fixture *f) {
    f->config.max_recomputes = 1;
    every_call_ends_and_no_write_is_lost(f);
}

static void the_same_with_room_for_half_the_keys(fixture *f) {
    f->config.max_recomputes = 2;
    f->config.memory_entries = ROWS / 2;
    every_call_ends_and_no_write_is_lost(f);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, every_call_ends_and_no_write_is_lost),
        ON(ANY, the_same_with_one_recompute_at_a_time),
        ON(MEMORY, the_same_with_room_for_half_the_keys),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}
