/* Values as objects. Each test runs without near copies, and again with them where there is a
 * backend. Afterwards every object must have been destroyed, and none twice. */
#include "support/caller.h"
#include "support/loop.h"
#include "support/process.h"
#include "support/server.h"
#include "support/tagging.h"

#include <stdlib.h>
#include <xfetch/object.h>
#include <xfetch/origin.h>

enum {
    NEAR_MS = 1000,
    THREADS = 8
};

typedef struct maker {
    xfetch_type type;
    atomic_uint decodes, made, destroyed;
    atomic_size_t weight;
    latch decoding;
    fixture *calls_back; /* whose cache `destroy` uses */
} maker;

typedef struct thing {
    maker *maker;
    char text[24];
} thing;

static maker first, second;

static thing *new_thing(maker *m, const char *text) {
    thing *made = calloc(1, sizeof *made);
    made->maker = m;
    strncpy(made->text, text, sizeof made->text - 1);
    m->made++;
    return made;
}

static void *decode(const void *data, size_t size, size_t *weight, void *user) {
    maker *m = user;
    assert_int_equal(*weight, size);
    m->decodes++;
    latch_pass(&m->decoding);
    *weight += m->weight;
    return strcmp(data, "garbage") == 0 ? NULL : new_thing(m, data);
}

static void destroy(void *object, void *user) {
    maker *m = user;
    assert_ptr_equal(((thing *)object)->maker, m);
    ((thing *)object)->maker = NULL;
    free(object);
    if (m->calls_back && m->calls_back->cache)
        xfetch_invalidate(m->calls_back->cache, "k", 1);
    m->destroyed++;
}

static unsigned alive(const maker *m) {
    return m->made - m->destroyed;
}

static void run_twice(fixture *f, void (*test)(fixture *f)) {
    const xfetch_config config = f->config;
    const xfetch_policy policy = f->policy;
    for (uint64_t near_ms = 0; near_ms <= (f->kind == MEMORY ? 0 : NEAR_MS); near_ms += NEAR_MS) {
        first = (maker){.type = {decode, destroy, &first}};
        second = (maker){.type = {decode, destroy, &second}};
        assert_int_equal(f->origin.released, f->origin.retained);
        f->origin = (origin){.clock = &f->hooks, .script_arg = f};
        f->config = config;
        f->config.near_ms = near_ms;
        f->policy = policy;
        f->policy.type = &first.type;
        reopen(f);
        test(f);
        first.calls_back = NULL;
        reopen(f);
        assert_int_equal(alive(&first) + alive(&second), 0);
    }
}

/* As answer_of, with the object's text in place of the bytes. */
static answer answer_by_object(xfetch_status status, xfetch_value *value, const maker *m) {
    const thing *object = xfetch_value_object(value);
    assert_int_equal(object != NULL, status == XFETCH_OK);
    thing copy = object ? *object : (thing){0};
    assert_true(!object || copy.maker == m);
    answer got = answer_of(status, value);
    memcpy(got.text, copy.text, sizeof got.text);
    return got;
}

static xfetch_status hold(fixture *f, const char *key, xfetch_value *value) {
    return xfetch_get(f->cache, key, strlen(key), &f->policy, origin_recompute, &f->origin, value);
}

static answer get_object(fixture *f, const char *key) {
    xfetch_value value;
    return answer_by_object(hold(f, key, &value), &value, f->policy.type->user);
}

static answer get_object_in_batch(fixture *f, const char *key) {
    xfetch_item item = {.key = key, .key_size = strlen(key)};
    xfetch_get_many(f->cache, &item, 1, &f->policy, origin_recompute_many, &f->origin);
    return answer_by_object(item.status, &item.value, &first);
}

static void note_object(xfetch_status status, xfetch_value *value, void *arg) {
    ticket *call = arg;
    call->got = answer_by_object(status, value, &first);
    call->dones++;
}

static void start_from_origin(xfetch_job *job, void *arg) {
    xfetch_async_finish(job, origin_recompute(job, &((ticket *)arg)->f->origin));
}

static void submit(xfetch_async *loop, const char *key, ticket *call) {
    xfetch_policy policy = call->f->policy;
    policy.retain = NULL;
    policy.release = NULL;
    assert_ok(xfetch_async_get(loop, key, strlen(key), &policy, start_from_origin, note_object,
                               call, NULL));
}

static answer get_object_by_loop(fixture *f, const char *key) {
    xfetch_async *loop = open_loop(f);
    ticket call = {.f = f};
    submit(loop, key, &call);
    RUN_UNTIL(loop, call.dones > 0);
    xfetch_async_close(loop);
    return call.got;
}

static answer call_for_object(caller *self) {
    xfetch_value value;
    xfetch_status status = xfetch_get(self->cache, self->key, strlen(self->key), &self->policy,
                                      origin_recompute, &self->f->origin, &value);
    return answer_by_object(status, &value, self->policy.type->user);
}

/* Stores a value, and starts a get that is held in its decode until `first.decoding` is opened. */
static caller *start_decoder(fixture *f, const char *key, const char *text) {
    set(f, key, text);
    latch_arm(&first.decoding);
    caller *decoder = start_call(f, f->cache, key, call_for_object);
    latch_await_arrival(&first.decoding);
    return decoder;
}

static answer (*const readers[])(fixture *, const char *) = {get_object, get_object_in_batch,
                                                             get_object_by_loop};

/* ---- Decoding once ---- */

static void every_front_end_shares_one_object(fixture *f) {
    for (size_t i = 0; i < 2 * COUNT(readers); i++) {
        key_name key = numbered(i);
        if (i >= COUNT(readers))
            set(f, key.text, "stored");
        answer made = readers[i % COUNT(readers)](f, key.text);
        assert_source(made, i < COUNT(readers) ? XFETCH_FROM_RECOMPUTE : XFETCH_FROM_CACHE);
        for (size_t j = 0; j < COUNT(readers); j++) {
            assert_value(readers[j](f, key.text), made.text, XFETCH_FROM_CACHE);
            advance_ms(f, NEAR_MS * 2 / 3);
        }
        assert_int_equal(first.decodes, i + 1);
    }
}

static void threads_that_ask_together_wait_for_one_decode(fixture *f) {
    set(f, "k", "stored");
    latch_arm(&first.decoding);
    caller *callers[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        callers[i] = start_call(f, f->cache, "k", call_for_object);
    latch_await_arrival(&first.decoding);
    nap_ms(20); /* which only makes it likelier that the others have come */
    assert_recomputed(get_object(f, "other"));
    latch_open(&first.decoding);
    for (size_t i = 0; i < THREADS; i++)
        assert_value(finish(callers[i]), "stored", XFETCH_FROM_CACHE);
    assert_int_equal(first.decodes, 2);
}

static void a_loop_goes_on_while_another_thread_decodes(fixture *f) {
    caller *decoder = start_decoder(f, "k", "stored");
    xfetch_async *loop = open_loop(f);
    ticket same = {.f = f}, other = {.f = f};
    submit(loop, "k", &same);
    submit(loop, "other", &other);
    RUN_UNTIL(loop, other.dones > 0);
    assert_int_equal(same.dones, 0);
    latch_open(&first.decoding);
    RUN_UNTIL(loop, same.dones > 0);
    assert_value(same.got, "stored", XFETCH_FROM_CACHE);
    assert_hit(finish(decoder));
    assert_int_equal(first.decodes, 2);
    xfetch_async_close(loop);
}

static void waiters_get_the_object_of_their_own_type(fixture *f) {
    origin_hold(&f->origin, 1);
    caller *leader = start_call(f, f->cache, "k", call_for_object);
    AWAIT(f->origin.running == 1);
    caller *alike = start_call(f, f->cache, "k", call_for_object);
    f->policy.type = &second.type;
    caller *unlike = start_call(f, f->cache, "k", call_for_object);
    AWAIT(counters(f).waiting == 2);
    origin_let_go(&f->origin, 1);
    assert_string_equal(finish(leader).text, "v1");
    assert_string_equal(finish(alike).text, "v1");
    assert_string_equal(finish(unlike).text, "v1");
    for (size_t i = 0; i < 4; i++) {
        f->policy.type = i % 2 ? &first.type : &second.type;
        assert_value(get_object(f, "k"), "v1", XFETCH_FROM_CACHE);
    }
    assert_int_equal(first.decodes, 1);
    assert_int_equal(second.decodes, 1);
    f->policy.type = NULL;
    xfetch_value value;
    assert_ok(hold(f, "k", &value));
    assert_null(xfetch_value_object(&value));
    assert_value(answer_of(XFETCH_OK, &value), "v1", XFETCH_FROM_CACHE);
}

/* Peers that write at one instant give their records the same id. */
static void a_new_value_has_a_new_object_although_the_clock_stands_still(fixture *f) {
    f->policy.strategy |= XFETCH_DIRECT;
    for (size_t i = 0; i < 5; i++) {
        assert_ok(xfetch_set(peer_or_self(f), "k", 1, NULL, numbered(i).text, 2));
        assert_value(get_object(f, "k"), numbered(i).text, XFETCH_FROM_CACHE);
    }
}

static void a_stale_value_keeps_its_object_and_a_background_refresh_makes_the_next(fixture *f) {
    f->policy.stale_ms = TTL_MS;
    f->policy.strategy |= XFETCH_STALE | XFETCH_BACKGROUND;
    assert_recomputed(get_object(f, "k"));
    if (f->config.near_ms > 0) /* where a write takes the copy away, with its object */
        advance_ms(f, TTL_MS);
    else
        expire(f, "k");
    origin_hold(&f->origin, 2);
    xfetch_type *passing = malloc(sizeof *passing);
    *passing = first.type;
    f->policy.type = passing;
    assert_value(get_object(f, "k"), "v1", XFETCH_FROM_STALE);
    *passing = (xfetch_type){0};
    free(passing);
    f->policy.type = &first.type;
    origin_let_go(&f->origin, 2);
    AWAIT(holds(f, "k", "v2") && f->origin.released == f->origin.retained);
    assert_int_equal(first.decodes, 2);
    assert_value(get_object(f, "k"), "v2", XFETCH_FROM_CACHE);
    assert_int_equal(first.decodes, 2);
}

static void a_tag_takes_the_object_with_the_bytes(fixture *f) {
    reopen_with_tags(f);
    assert_recomputed(get_object(f, "row#a"));
    assert_value(get_object(f, "row#a"), "v1", XFETCH_FROM_CACHE);
    assert_value(get_object(f, "row#a"), "v1", XFETCH_FROM_CACHE);
    invalidate_tag(f->cache, "a");
    assert_value(get_object(f, "row#a"), "v2", XFETCH_FROM_RECOMPUTE);
    assert_int_equal(first.decodes, 2);
    assert_int_equal(alive(&first), 1);
}

/* A process is told of its own writes too. */
static void an_object_outlasts_a_notice_that_leaves_its_record_as_it_was(fixture *f) {
    if (f->config.near_ms == 0)
        return;
    f->tap.passes_notices = true;
    reopen(f);
    set(f, "k", "stored");
    assert_hit(peek(f, "k"));
    for (int i = 0; i < 4; i++) {
        uint64_t notices = counters(f).notices;
        unsigned reads = f->tap.reads;
        for (test_server *const *server = backends_servers(); *server; server++)
            server_command(*server, "EXPIRE %sk 1000", backends_prefix(f->space).text);
        AWAIT(counters(f).notices > notices);
        assert_value(get_object(f, "k"), "stored", XFETCH_FROM_CACHE);
        assert_true(f->tap.reads > reads);
    }
    assert_int_equal(first.decodes, 1);
}

static void a_slow_decode_of_an_old_record_leaves_the_new_ones_object(fixture *f) {
    caller *decoder = start_decoder(f, "k", "old");
    advance_ms(f, 1);
    set(f, "k", "new");
    assert_value(get_object(f, "k"), "new", XFETCH_FROM_CACHE);
    latch_open(&first.decoding);
    assert_value(finish(decoder), "old", XFETCH_FROM_CACHE);
    assert_value(get_object(f, "k"), "new", XFETCH_FROM_CACHE);
    assert_int_equal(first.decodes, 2);
}

static void a_not_found_has_no_object(fixture *f) {
    f->origin.not_found = true;
    for (size_t i = 0; i < COUNT(readers); i++)
        assert_status(readers[i](f, "k"), XFETCH_NOT_FOUND);
    assert_int_equal(first.decodes, 0);
}

/* ---- Bytes that do not decode ---- */

static void stored_bytes_that_do_not_decode_are_one_shared_miss(fixture *f) {
    set(f, "k", "garbage");
    origin_hold(&f->origin, 1);
    caller *callers[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        callers[i] = start_call(f, f->cache, "k", call_for_object);
    AWAIT(f->origin.running == 1 && counters(f).waiting == THREADS - 1);
    origin_let_go(&f->origin, 1);
    for (size_t i = 0; i < THREADS; i++)
        assert_string_equal(finish(callers[i]).text, "v1");
    assert_int_equal(f->origin.calls, 1);
    assert_int_equal(first.decodes, 2);
    assert_int_equal(counters(f).damaged, 1);
}

static int give_garbage(xfetch_job *job, void *unused) {
    (void)unused;
    return xfetch_job_set(job, "garbage", 7) != XFETCH_OK;
}

static void a_result_that_does_not_decode_is_a_failure_that_backs_off(fixture *f) {
    f->policy.stale_ms = f->policy.stale_if_error_ms = TTL_MS;
    assert_recomputed(get_object(f, "old"));
    expire(f, "old");
    set(f, "bad", "garbage");
    f->origin.script = give_garbage;
    for (size_t i = 0; i < COUNT(readers); i++) {
        assert_status(readers[i](f, "cold"), XFETCH_RECOMPUTE_FAILED);
        assert_status(readers[i](f, "bad"), XFETCH_RECOMPUTE_FAILED);
        assert_string_equal(readers[i](f, "old").text, "v1");
    }
    assert_int_equal(f->origin.calls, 4);
    assert_status(peek(f, "cold"), XFETCH_NOT_FOUND);
}

/* ---- A callback's own object ---- */

static int give_object(xfetch_job *job, void *unused) {
    (void)unused;
    xfetch_job_set_object(job, new_thing(&first, "replaced"), 1);
    return xfetch_job_set_object(job, new_thing(&first, "given"), first.weight) != XFETCH_OK;
}

static int give_object_and_fail(xfetch_job *job, void *unused) {
    give_object(job, unused);
    return ORIGIN_ERROR;
}

static answer get_bare(fixture *f, const char *key) {
    xfetch_value value;
    xfetch_policy policy = f->policy;
    policy.retain = NULL;
    policy.release = NULL;
    return answer_by_object(
        xfetch_get(f->cache, key, strlen(key), &policy, give_object, NULL, &value), &value, &first);
}

static void an_object_that_a_callback_gives_is_not_decoded(fixture *f) {
    reopen_with_tags(f);
    f->origin.script = give_object;
    for (size_t i = 0; i < COUNT(readers); i++) {
        assert_value(readers[i](f, numbered(i).text), "given", XFETCH_FROM_RECOMPUTE);
        assert_value(get_object(f, numbered(i).text), "given", XFETCH_FROM_CACHE);
    }
    assert_int_equal(first.decodes, 0);
    f->origin.script = give_object_and_fail;
    assert_origin_failed(get_object(f, "failing"));
    assert_int_equal(alive(&first), COUNT(readers));
}

static void an_object_needs_bytes_except_in_memory(fixture *f) {
    f->policy.stale_ms = TTL_MS;
    f->policy.strategy |= XFETCH_STALE | XFETCH_BACKGROUND;
    if (f->kind != MEMORY) {
        assert_status(get_bare(f, "k"), XFETCH_INVALID);
        assert_int_equal(alive(&first), 0);
        return;
    }
    assert_value(get_bare(f, "k"), "given", XFETCH_FROM_RECOMPUTE);
    assert_value(get_bare(f, "k"), "given", XFETCH_FROM_CACHE);
    assert_value(peek(f, "k"), "", XFETCH_FROM_CACHE);
    expire(f, "k");
    origin_hold(&f->origin, 1);
    assert_value(get_object(f, "k"), "given", XFETCH_FROM_STALE);
    origin_let_go(&f->origin, 1);
    assert_recomputed(get_bare(f, "other"));
    f->policy.type = &second.type;
    assert_recomputed(get_object(f, "other"));
    assert_int_equal(second.decodes, 1);
}

static int give_object_without_a_type(xfetch_job *job, void *unused) {
    (void)unused;
    assert_int_equal(xfetch_job_set_object(job, job, 1), XFETCH_INVALID);
    return 0;
}

static void an_object_is_refused_without_a_type(fixture *f) {
    f->policy.type = NULL;
    f->origin.script = give_object_without_a_type;
    assert_status(get(f, "k"), XFETCH_INVALID);
    assert_null(xfetch_value_object(NULL));
}

static int keep_previous(xfetch_job *job, void *unused) {
    (void)unused;
    return xfetch_job_keep(job) != XFETCH_OK;
}

static void a_kept_value_keeps_its_object(fixture *f) {
    f->policy.keep_ms = TTL_MS;
    f->origin.script = give_object;
    assert_recomputed(f->kind == MEMORY ? get_bare(f, "k") : get_object(f, "k"));
    f->origin.script = keep_previous;
    for (size_t i = 0; i < 3; i++) {
        advance_ms(f, TTL_MS + 1);
        assert_value(get_object(f, "k"), "given", XFETCH_FROM_RECOMPUTE);
        assert_value(get_object(f, "k"), "given", XFETCH_FROM_CACHE);
    }
    assert_int_equal(first.decodes, 0);
}

/* ---- Lifetimes ---- */

static void an_object_goes_with_its_record_or_its_last_value(fixture *f) {
    first.calls_back = f;
    assert_recomputed(get_object(f, "k"));
    invalidate(f, "k");
    assert_int_equal(alive(&first), 0);
    assert_recomputed(get_object(f, "k"));
    set(f, "k", "new");
    assert_int_equal(alive(&first), 0);

    xfetch_value held[20];
    for (size_t i = 0; i < COUNT(held); i++)
        assert_ok(hold(f, "k", &held[i]));
    invalidate(f, "k");
    for (size_t i = COUNT(held); i-- > 0;) {
        assert_int_equal(alive(&first), 1);
        assert_ptr_equal(xfetch_value_object(&held[i]), xfetch_value_object(&held[0]));
        xfetch_release(&held[i]);
    }
    assert_int_equal(alive(&first), 0);
}

static void an_object_outlives_its_cache(fixture *f) {
    xfetch_value made, hit, bytes;
    assert_ok(hold(f, "k", &made));
    assert_ok(hold(f, "k", &hit));
    assert_ok(xfetch_peek(f->cache, "k", 1, &bytes));
    assert_recomputed(get_object(f, "other"));
    close_cache(f);
    assert_int_equal(alive(&first), 1);
    assert_string_equal(answer_by_object(XFETCH_OK, &made, &first).text, "v1");
    assert_string_equal(answer_by_object(XFETCH_OK, &hit, &first).text, "v1");
    xfetch_release(&bytes);
    assert_int_equal(alive(&first), 0);
}

static void weights_count_against_memory_bytes(fixture *f) {
    f->config.memory_bytes = 1 << 20;
    reopen(f);
    for (size_t i = 0; i < 100; i++) {
        first.weight = i % 2 ? 100000 : 5000;
        assert_recomputed(get_object(f, numbered(i).text));
    }
    assert_in_range(alive(&first), 8, 30);
    first.weight = SIZE_MAX - 100;
    assert_recomputed(get_object(f, "heavy"));
    assert_hit(get_object(f, "heavy"));
    assert_in_range(alive(&first), 8, 30);
    assert_true(counters(f).too_large > 0);
}

static void a_child_does_not_destroy_what_its_parent_decoded(fixture *f) {
    xfetch_value held;
    assert_ok(hold(f, "held", &held));
    invalidate(f, "held");
    assert_recomputed(get_object(f, "stored"));
    caller *decoder = start_decoder(f, "busy", "stored");
    pid_t child = start_child();
    if (child == 0) {
        assert_string_equal(answer_by_object(XFETCH_OK, &held, &first).text, "v1");
        assert_int_equal(first.destroyed, 0);
        if (!THREAD_SANITIZED || f->kind == MEMORY) { /* it allows a child no threads */
            assert_status(get_object(f, "busy"), XFETCH_OK);
            close_cache(f);
        }
        assert_int_equal(alive(&first), 2);
        end_child();
    }
    assert_child_passed(child);
    latch_open(&first.decoding);
    assert_hit(finish(decoder));
    xfetch_release(&held);
}

static pid_t forked;

static int give_object_and_fork(xfetch_job *job, void *fails) {
    give_object(job, NULL);
    forked = start_child();
    return fails ? ORIGIN_ERROR : 0;
}

static void a_child_does_not_destroy_what_a_callback_gave_before_it_forked(fixture *f) {
    f->origin.script = give_object_and_fork;
    for (size_t fails = 0; fails < 2; fails++) {
        f->origin.script_arg = fails ? f : NULL;
        unsigned before = alive(&first);
        assert_status(get_object(f, numbered(fails).text),
                      fails ? XFETCH_RECOMPUTE_FAILED : XFETCH_OK);
        if (forked == 0) {
            assert_int_equal(alive(&first), before + 1);
            end_child();
        }
        assert_child_passed(forked);
    }
}

static void cancelling_a_thread_that_decodes_or_waits_for_that_harms_nobody(fixture *f) {
    caller *decoder = start_decoder(f, "k", "stored");
    caller *leaver = start_call(f, f->cache, "k", call_for_object);
    caller *stayer = start_call(f, f->cache, "k", call_for_object);
    pthread_cancel(leaver->thread);
    assert_status(finish(leaver), XFETCH_CANCELLED);
    pthread_cancel(decoder->thread);
    latch_open(&first.decoding);
    finish(decoder);
    assert_value(finish(stayer), "stored", XFETCH_FROM_CACHE);
}

static void objects_survive_each_failed_allocation(fixture *f) {
    bool blown = true;
    for (long nth = 2; blown; nth++) {
        reopen(f);
        set(f, "stored", "v0");
        fuse_set(&f->hooks.allocation, nth / 2, nth % 2);
        for (size_t i = 0; i < 5; i++) {
            f->policy.type = i == 4 ? &second.type : &first.type;
            f->origin.script = i == 3 ? give_object : NULL;
            xfetch_status status =
                get_object(f, i == 2 || i == 3 ? numbered(i).text : "stored").status;
            assert_true(status == XFETCH_OK || f->hooks.allocation.blown);
        }
        blown = fuse_clear(&f->hooks.allocation);
        assert_status(get_object(f, "stored"), XFETCH_OK);
    }
}

static answer get_and_write(caller *self) {
    for (size_t i = 0; i < scaled(self->f, 3000); i++) {
        key_name key = numbered(i * 7 % 5);
        self->key = key.text;
        if (i % 11 == 0)
            xfetch_invalidate(self->cache, key.text, strlen(key.text));
        else if (i % 13 == 0)
            xfetch_set(self->cache, key.text, strlen(key.text), NULL, "set", 3);
        assert_status(call_for_object(self), XFETCH_OK);
    }
    self->key = NULL;
    return (answer){0};
}

static answer get_bare_and_expire(caller *self) {
    for (size_t i = 0; i < scaled(self->f, 30000); i++) {
        if (i % 4 == 0)
            xfetch_expire(self->cache, "k", 1);
        assert_string_equal(get_bare(self->f, "k").text, "given");
    }
    return (answer){0};
}

static void an_object_without_bytes_is_never_decoded_while_threads_replace_it(fixture *f) {
    f->policy.strategy |= XFETCH_STALE;
    caller *callers[4];
    for (size_t i = 0; i < COUNT(callers); i++)
        callers[i] = start_call(f, f->cache, "k", get_bare_and_expire);
    for (size_t i = 0; i < COUNT(callers); i++)
        finish(callers[i]);
    assert_int_equal(first.decodes, 0);
}

static void objects_are_sound_while_threads_read_and_write(fixture *f) {
    f->config.memory_entries = 4;
    reopen_in_real_time(f);
    caller *callers[4];
    for (size_t i = 0; i < COUNT(callers); i++) {
        f->policy.type = i ? &first.type : &second.type;
        callers[i] = start_call(f, f->cache, "k", get_and_write);
    }
    for (size_t i = 0; i < COUNT(callers); i++)
        finish(callers[i]);
}

#define EACH_TEST(X)                                                                               \
    X(ANY, every_front_end_shares_one_object)                                                      \
    X(ANY, threads_that_ask_together_wait_for_one_decode)                                          \
    X(ANY, a_loop_goes_on_while_another_thread_decodes)                                            \
    X(ANY, waiters_get_the_object_of_their_own_type)                                               \
    X(ANY, a_new_value_has_a_new_object_although_the_clock_stands_still)                           \
    X(ANY, a_stale_value_keeps_its_object_and_a_background_refresh_makes_the_next)                 \
    X(ANY, a_tag_takes_the_object_with_the_bytes)                                                  \
    X(REDIS, an_object_outlasts_a_notice_that_leaves_its_record_as_it_was)                         \
    X(ANY, a_slow_decode_of_an_old_record_leaves_the_new_ones_object)                              \
    X(ANY, a_not_found_has_no_object)                                                              \
    X(ANY, stored_bytes_that_do_not_decode_are_one_shared_miss)                                    \
    X(ANY, a_result_that_does_not_decode_is_a_failure_that_backs_off)                              \
    X(ANY, an_object_that_a_callback_gives_is_not_decoded)                                         \
    X(ANY, an_object_needs_bytes_except_in_memory)                                                 \
    X(ANY, an_object_is_refused_without_a_type)                                                    \
    X(ANY, a_kept_value_keeps_its_object)                                                          \
    X(ANY, an_object_goes_with_its_record_or_its_last_value)                                       \
    X(ANY, an_object_outlives_its_cache)                                                           \
    X(ANY, weights_count_against_memory_bytes)                                                     \
    X(ANY, a_child_does_not_destroy_what_its_parent_decoded)                                       \
    X(ANY, a_child_does_not_destroy_what_a_callback_gave_before_it_forked)                         \
    X(CANCELLING, cancelling_a_thread_that_decodes_or_waits_for_that_harms_nobody)                 \
    X(ANY, objects_survive_each_failed_allocation)                                                 \
    X(ANY, objects_are_sound_while_threads_read_and_write)                                         \
    X(MEMORY, an_object_without_bytes_is_never_decoded_while_threads_replace_it)

/* Sanitizers give false reports after pthread_cancel. */
#define CANCELLING (SANITIZED ? 0 : ANY)

#define DEFINE(kinds, test)                                                                        \
    static void twice_##test(fixture *f) {                                                         \
        run_twice(f, test);                                                                        \
    }
#define LIST(kinds, test) {#test, twice_##test, kinds},

EACH_TEST(DEFINE)

int main(int argc, char **argv) {
    static const behaviour tests[] = {EACH_TEST(LIST)};
    return run_behaviours(tests, COUNT(tests), argc, argv);
}
