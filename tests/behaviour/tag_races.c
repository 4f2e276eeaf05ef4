/* The promise of tags, when an invalidation crosses a recompute or the backend loses something. */
#include "base/bytes.h"
#include "base/checksum.h"
#include "base/reserved.h"
#include "support/caller.h"
#include "support/tagging.h"

#include <stdlib.h>

enum {
    JOURNAL_SIZE = XF_JOURNAL_PAGE * XF_JOURNAL_PAGES
};

static void (*const tag_writes[])(xfetch_cache *, const char *) = {invalidate_tag, expire_tag};

/* The number of the origin's call that made a value. */
static unsigned call_of(answer got) {
    assert_status(got, XFETCH_OK);
    return (unsigned)strtoul(got.text + 1, NULL, 10);
}

static void invalidation_reaches_a_recompute_that_has_yet_to_name_the_tag(fixture *f) {
    for (unsigned strategy = XFETCH_LOCK; strategy <= XFETCH_STALE; strategy *= 2) {
        reopen_with_tags(f);
        f->policy.strategy = strategy;
        caller *leader = start_leader(f, "k#a");
        invalidate_tag(peer_or_self(f), "a");
        origin_let_go(&f->origin, 1);
        assert_value(finish(leader), "v1", XFETCH_FROM_RECOMPUTE);
        assert_int_equal(counters(f).discarded, 1);
        assert_value(get(f, "k#a"), "v2", XFETCH_FROM_RECOMPUTE);
        assert_hit(get(f, "k#a"));
    }
}

static void result_whose_tag_expired_meanwhile_is_stored_as_stale(fixture *f) {
    reopen_with_tags(f);
    f->policy.strategy = XFETCH_STALE;
    caller *leader = start_leader(f, "k#a");
    expire_tag(peer_or_self(f), "a");
    origin_let_go(&f->origin, 1);
    assert_string_equal(finish(leader).text, "v1");
    assert_status(peek(f, "k#a"), XFETCH_NOT_FOUND);
    f->origin.error = ORIGIN_ERROR;
    assert_value(get(f, "k#a"), "v1", XFETCH_FROM_STALE);
}

static void writes_of_other_tags_and_earlier_writes_leave_a_recompute_alone(fixture *f) {
    reopen_with_tags(f);
    assert_recomputed(get(f, "first#a"));
    invalidate_tag(f->cache, "a");
    caller *leader = start_leader(f, "k#a"), *waiter = start_waiter(f, "k#a");
    invalidate_tag(f->cache, "b");
    expire_tag(f->cache, "c");
    origin_let_go(&f->origin, 2);
    assert_value(finish(leader), "v2", XFETCH_FROM_RECOMPUTE);
    assert_value(finish(waiter), "v2", XFETCH_FROM_WAIT);
    assert_hit(get(f, "k#a"));
}

static void waiter_who_came_after_the_write_gets_a_new_value(fixture *f) {
    for (size_t i = 0; i < COUNT(tag_writes); i++) {
        reopen_with_tags(f);
        caller *leader = start_leader(f, "k#a");
        tag_writes[i](peer_or_self(f), "a");
        caller *late = start_waiter(f, "k#a");
        origin_let_go(&f->origin, 1);
        assert_string_equal(finish(leader).text, "v1");
        assert_value(finish(late), "v2", XFETCH_FROM_RECOMPUTE);
    }
}

static void recompute_that_outlasts_the_journal_is_not_stored(fixture *f) {
    reopen_with_tags(f);
    f->policy.recompute_ms = XFETCH_FOREVER;
    caller *outlasting = start_leader(f, "1#a");
    invalidate_tag(f->cache, "a");
    caller *within = start_leader(f, "2#a");
    for (size_t i = 0; i < JOURNAL_SIZE; i++)
        invalidate_tag(f->cache, numbered(i).text);
    f->origin.held = 0;
    assert_value(finish(outlasting), "v1", XFETCH_FROM_RECOMPUTE);
    assert_value(finish(within), "v2", XFETCH_FROM_RECOMPUTE);
    assert_status(peek(f, "1#a"), XFETCH_NOT_FOUND);
    assert_true(holds(f, "2#a", "v2"));
    assert_int_equal(counters(f).tag_overruns, 1);
}

/* ---- At every step ---- */

/* Returns false once a get has fewer than `nth` operations. */
static bool write_before_operation(fixture *f, long nth, size_t write, bool tag_exists) {
    reopen_with_tags(f);
    xfetch_cache *writer = peer_or_self(f);
    if (tag_exists) {
        f->policy.ttl_ms = 1000; /* so that the get also has to prolong the tag */
        assert_recomputed(get_on(f, writer, "other#a"));
        f->policy.ttl_ms = XFETCH_FOREVER;
    }
    caller *early = start_until_operation(f, nth, "k#a", call_get);
    if (!early)
        return false;
    unsigned calls_before = f->origin.calls;
    tag_writes[write](writer, "a");
    uint64_t waits = counters(f).waits;
    caller *late = start_get(f, "k#a");
    AWAIT(late->returned || counters(f).waits > waits);
    latch_open(&f->tap.before_nth);
    assert_status(finish(early), XFETCH_OK);
    assert_true(call_of(finish(late)) > calls_before);
    assert_true(call_of(get_on(f, writer, "k#a")) > calls_before);
    assert_status(peek(f, "other#a"), XFETCH_NOT_FOUND);
    return true;
}

static void no_write_is_lost_at_any_step_of_a_get(fixture *f) {
    for (size_t i = 0; i < 2 * COUNT(tag_writes); i++) {
        long nth = 1;
        while (write_before_operation(f, nth, i / 2, i % 2))
            nth++;
        assert_true(nth > 2);
    }
}

static answer call_invalidate_tag(caller *self) {
    return (answer){.status = xfetch_invalidate_tag(self->cache, self->key, 1)};
}

static answer call_expire_tag(caller *self) {
    return (answer){.status = xfetch_expire_tag(self->cache, self->key, 1)};
}

static bool commit_before_operation(fixture *f, long nth, answer (*write)(caller *self)) {
    reopen_with_tags(f);
    xfetch_cache *other = open_peer(f);
    assert_recomputed(get(f, "other#a"));
    origin_hold(&f->origin, 2);
    caller *leader = start_get_on(f, other, "k#a");
    AWAIT(f->origin.calls == 2);
    caller *writer = start_until_operation(f, nth, "a", write);
    origin_let_go(&f->origin, 2);
    assert_string_equal(finish(leader).text, "v2");
    if (writer) {
        latch_open(&f->tap.before_nth);
        assert_status(finish(writer), XFETCH_OK);
    }
    assert_value(get(f, "k#a"), "v3", XFETCH_FROM_RECOMPUTE);
    return writer != NULL;
}

static void no_write_is_lost_when_a_commit_comes_between_its_steps(fixture *f) {
    answer (*const writes[])(caller *) = {call_invalidate_tag, call_expire_tag};
    for (size_t i = 0; i < COUNT(writes); i++) {
        long nth = 1;
        while (commit_before_operation(f, nth, writes[i]))
            nth++;
        assert_true(nth > 2);
    }
}

static void expiry_never_revives_a_tag_that_is_invalidated_between_its_steps(fixture *f) {
    for (long nth = 1;; nth++) {
        reopen_with_tags(f);
        f->policy.stale_if_error_ms = XFETCH_FOREVER;
        f->origin.error = 0;
        assert_recomputed(get(f, "k#a"));
        caller *expiry = start_until_operation(f, nth, "a", call_expire_tag);
        if (!expiry)
            break;
        invalidate_tag(open_peer(f), "a");
        latch_open(&f->tap.before_nth);
        assert_status(finish(expiry), XFETCH_OK);
        f->origin.error = ORIGIN_ERROR;
        assert_origin_failed(get(f, "k#a"));
    }
}

static void failed_operation_never_revives_a_value_or_stores_one_untagged(fixture *f) {
    bool struck = true;
    for (long nth = 1; struck; nth++) {
        reopen_with_tags(f);
        xfetch_cache *other = peer_or_self(f);
        assert_recomputed(get(f, "k#a"));
        invalidate_tag(other, "a");
        fuse_set(&f->tap.nth_fails, nth, false);
        assert_value(get(f, "k#a"), "v2", XFETCH_FROM_RECOMPUTE);
        struck = fuse_clear(&f->tap.nth_fails);
        invalidate_tag(f->cache, "a");
        assert_status(peek(f, "k#a"), XFETCH_NOT_FOUND);
    }
}

static void peek_whose_tags_cannot_be_read_says_that_the_backend_failed(fixture *f) {
    reopen_with_tags(f);
    assert_recomputed(get_on(f, open_peer(f), "k#a"));
    fuse_set(&f->tap.nth_fails, 2, true); /* the record is read first */
    assert_status(peek(f, "k#a"), XFETCH_BACKEND_FAILED);
    fuse_clear(&f->tap.nth_fails);
    assert_hit(peek(f, "k#a"));
}

/* ---- Losing the library's own keys ---- */

/* Removes or overwrites the keys in `chosen`, a set of bits. Returns false if there are fewer. */
static bool lose_own_keys(fixture *f, unsigned chosen, bool overwrite) {
    static const char junk[64] = "what another program wrote";
    xfetch_backend *bare = open_bare_backend(f);
    f->tap.notes_own_keys = false;
    size_t count = atomic_exchange(&f->tap.own_key_count, 0);
    assert_true(count >= 2);
    for (size_t i = 0; i < count; i++) {
        const library_key *key = &f->tap.own_keys[i];
        if (chosen >> i & 1)
            assert_ok(overwrite ? bare->methods->set(bare, key->data, key->size, junk, sizeof junk,
                                                     TTL_MS)
                                : bare->methods->remove(bare, key->data, key->size));
    }
    return chosen >> count == 0;
}

static void losing_own_keys_only_causes_misses(fixture *f) {
    for (int overwrite = 0; overwrite <= 1; overwrite++)
        for (unsigned chosen = 1, more = true; more; chosen++) {
            reopen_with_tags(f);
            f->tap.notes_own_keys = true;
            assert_recomputed(get(f, "stored#a"));
            f->tap.notes_own_keys = false;
            caller *leader = start_leader(f, "running#a");
            invalidate_tag(f->cache, "a");
            assert_recomputed(get(f, "newer#a"));
            more = lose_own_keys(f, chosen, overwrite);

            assert_recomputed(get_on(f, open_peer(f), "newest#a"));
            origin_let_go(&f->origin, 2);
            assert_value(finish(leader), "v2", XFETCH_FROM_RECOMPUTE);
            assert_status(peek(f, "stored#a"), XFETCH_NOT_FOUND);
            assert_recomputed(get(f, "running#a"));
            assert_hit(get(f, "running#a"));
        }
}

/* As docs/format.md advises. */
static void another_program_invalidates_a_tag_by_removing_two_keys(fixture *f) {
    static const char journal[] = "\xff"
                                  "xfetch:j0000000000000000";
    static const char tag[] = "\xff"
                              "xfetch:td24ec4f1a98c6e5b";
    reopen_with_tags(f);
    assert_recomputed(get(f, "stored#a"));
    caller *leader = start_leader(f, "running#a");
    xfetch_backend *bare = open_bare_backend(f);
    assert_ok(bare->methods->remove(bare, journal, strlen(journal)));
    assert_ok(bare->methods->remove(bare, tag, strlen(tag)));
    origin_let_go(&f->origin, 2);
    assert_recomputed(finish(leader));
    assert_status(peek(f, "stored#a"), XFETCH_NOT_FOUND);
    assert_status(peek(f, "running#a"), XFETCH_NOT_FOUND);
}

/* ---- Damage to the library's own keys ---- */

/* Inverts the bits of `mask` in the last 8 bytes. The record keeps its id, so a swap still wins. */
static void damage(xfetch_backend *bare, xf_reserved_kind kind, uint64_t number, uint64_t mask) {
    char key[XF_RESERVED_KEY_SIZE];
    unsigned char bytes[256];
    xfetch_record record = {0};
    xf_reserved_name(kind, number, key);
    assert_ok(bare->methods->get(bare, key, sizeof key, &record));
    size_t size = record.size;
    assert_in_range(size, XFETCH_RECORD_HEADER_SIZE + 8, sizeof bytes);
    memcpy(bytes, record.data, size);
    record.release(record.pin);
    xf_store_le(bytes + size - 8, 8, xf_load_le(bytes + size - 8, 8) ^ mask);
    assert_ok(bare->methods->set(bare, key, sizeof key, bytes, size, XFETCH_FOREVER));
}

/* `trial` returns false once the swapper makes fewer than `nth` operations. */
static void try_each_write_and_operation(fixture *f,
                                         bool (*trial)(fixture *f, long nth, size_t write)) {
    for (size_t write = 0; write < COUNT(tag_writes); write++) {
        long nth = 1;
        while (trial(f, nth, write))
            nth++;
        assert_true(nth > 2);
    }
}

/* The get prolongs the tag, by a swap of what it has read. */
static bool damage_tag_before_operation(fixture *f, long nth, size_t write) {
    reopen_with_tags(f);
    xfetch_cache *writer = open_peer(f);
    f->policy.ttl_ms = 1000;
    assert_recomputed(get_on(f, writer, "stored#a"));
    f->policy.ttl_ms = XFETCH_FOREVER;
    caller *swapper = start_until_operation(f, nth, "k#a", call_get);
    if (!swapper)
        return false;
    damage(open_bare_backend(f), XF_KEY_TAG, xf_xxh64("a", 1, 0), 1);
    tag_writes[write](writer, "a");
    latch_open(&f->tap.before_nth);
    assert_status(finish(swapper), XFETCH_OK);
    assert_status(peek(f, "stored#a"), XFETCH_NOT_FOUND);
    return true;
}

static void write_that_meets_a_damaged_tag_is_not_undone_by_a_swap(fixture *f) {
    try_each_write_and_operation(f, damage_tag_before_operation);
}

/* The write of another tag swaps the head that it has read. */
static bool damage_head_before_operation(fixture *f, long nth, size_t write) {
    reopen_with_tags(f);
    caller *leader = start_leader(f, "running#a");
    caller *swapper = start_until_operation(f, nth, "b", call_invalidate_tag);
    damage(open_bare_backend(f), XF_KEY_JOURNAL, 0, 1);
    tag_writes[write](open_peer(f), "a");
    if (swapper) {
        latch_open(&f->tap.before_nth);
        assert_status(finish(swapper), XFETCH_OK);
    }
    origin_let_go(&f->origin, 1);
    assert_recomputed(finish(leader));
    assert_status(peek(f, "running#a"), XFETCH_NOT_FOUND);
    return swapper != NULL;
}

static void write_that_meets_a_damaged_journal_head_is_not_undone_by_a_swap(fixture *f) {
    try_each_write_and_operation(f, damage_head_before_operation);
}

/* The head's fourth word is the page's number, as docs/format.md says. */
static uint64_t newest_page(xfetch_backend *bare) {
    char key[XF_RESERVED_KEY_SIZE];
    xfetch_record head = {0};
    xf_reserved_name(XF_KEY_JOURNAL, 0, key);
    assert_ok(bare->methods->get(bare, key, sizeof key, &head));
    uint64_t number =
        xf_load_le((const unsigned char *)head.data + XFETCH_RECORD_HEADER_SIZE + 24, 8);
    head.release(head.pin);
    return number % XF_JOURNAL_PAGES;
}

/* One bit is inverted in each set of the entry's quarters. A parity misses those of even size. */
static void damaged_journal_entry_voids_the_recompute_that_reads_it(fixture *f) {
    for (unsigned quarters = 1; quarters < 16; quarters++) {
        uint64_t mask = 0;
        for (unsigned i = 0; i < 4; i++)
            mask |= (uint64_t)(quarters >> i & 1) << (16 * i + 4);
        reopen_with_tags(f);
        caller *leader = start_leader(f, "running#a");
        invalidate_tag(open_peer(f), "a");
        xfetch_backend *bare = open_bare_backend(f);
        damage(bare, XF_KEY_JOURNAL_PAGE, newest_page(bare), mask);
        origin_let_go(&f->origin, 1);
        assert_recomputed(finish(leader));
        assert_status(peek(f, "running#a"), XFETCH_NOT_FOUND);
        assert_int_equal(counters(f).tag_overruns, 1);
    }
}

/* ---- Under contention ---- */

static atomic_bool writer_is_done;
static atomic_uint calls_before_last_write;

static answer read_until_done(caller *self) {
    while (!writer_is_done) {
        unsigned floor = calls_before_last_write;
        assert_true(call_of(call_get(self)) > floor);
    }
    return (answer){.status = XFETCH_OK};
}

static void no_write_is_lost_under_contention(fixture *f) {
    static const char *const keys[] = {"1#a", "1#a", "2#b#a", "page>1#a"};
    caller *readers[COUNT(keys)];
    writer_is_done = false;
    calls_before_last_write = 0;
    reopen_with_tags(f);
    xfetch_cache *other = peer_or_self(f);
    for (size_t i = 0; i < COUNT(readers); i++)
        readers[i] = start_call(f, i % 3 ? other : f->cache, keys[i], read_until_done);
    for (size_t i = 0; i < scaled(f, 300); i++) {
        unsigned calls = f->origin.calls;
        tag_writes[i % 2](i % 4 < 2 ? other : f->cache, "a");
        calls_before_last_write = calls;
        AWAIT(f->origin.calls > calls);
    }
    writer_is_done = true;
    for (size_t i = 0; i < COUNT(readers); i++)
        finish(readers[i]);
}

static answer write_100_tags(caller *self) {
    for (size_t i = 0; i < 100; i++)
        tag_writes[i % 2](self->cache, i == 50 ? self->key : numbered(i).text);
    return (answer){.status = XFETCH_OK};
}

static void writers_who_contend_void_only_their_own_tags(fixture *f) {
    caller *writers[6];
    reopen_with_tags(f);
    f->policy.recompute_ms = XFETCH_FOREVER;
    caller *voided = start_leader(f, "voided#a"), *spared = start_leader(f, "spared#b");
    for (size_t i = 0; i < COUNT(writers); i++)
        writers[i] = start_call(f, peer_or_self(f), i ? "c" : "a", write_100_tags);
    for (size_t i = 0; i < COUNT(writers); i++)
        finish(writers[i]);
    f->origin.held = 0;
    assert_recomputed(finish(voided));
    assert_recomputed(finish(spared));
    assert_status(peek(f, "voided#a"), XFETCH_NOT_FOUND);
    assert_hit(peek(f, "spared#b"));
}

/* ---- Backends of the user's own, with leases and fewer kinds of operation ---- */

typedef struct lesser {
    xfetch_backend backend;
    xfetch_backend_methods methods;
    xfetch_backend *inner;
} lesser;

static xfetch_backend *inner_of(xfetch_backend *backend) {
    return ((lesser *)backend)->inner;
}

#define FORWARD(method, backend, ...)                                                              \
    inner_of(backend)->methods->method(inner_of(backend), __VA_ARGS__)

static xfetch_status lesser_get(xfetch_backend *self, const void *key, size_t key_size,
                                xfetch_record *record) {
    return FORWARD(get, self, key, key_size, record);
}

static xfetch_status lesser_set(xfetch_backend *self, const void *key, size_t key_size,
                                const void *record, size_t size, uint64_t keep_ms) {
    return FORWARD(set, self, key, key_size, record, size, keep_ms);
}

static xfetch_status lesser_remove(xfetch_backend *self, const void *key, size_t key_size) {
    return FORWARD(remove, self, key, key_size);
}

static xfetch_status lesser_expire(xfetch_backend *self, const void *key, size_t key_size) {
    return FORWARD(expire, self, key, key_size);
}

/* A test may stop a swap that holds a lease, and others then wait until that has run out. */
static void lesser_acquire(xfetch_backend *self, xfetch_lease *const *leases, size_t count) {
    if (xf_is_reserved_key(leases[0]->key, leases[0]->key_size))
        leases[0]->lease_ms = 100;
    FORWARD(acquire, self, leases, count);
}

static void lesser_renew(xfetch_backend *self, xfetch_lease *const *leases, size_t count) {
    FORWARD(renew, self, leases, count);
}

static void lesser_commit(xfetch_backend *self, xfetch_lease *const *leases, size_t count) {
    FORWARD(commit, self, leases, count);
}

static void lesser_perform(xfetch_backend *self, xfetch_operation *const *operations,
                           size_t count) {
    for (size_t i = 0; i < count; i++)
        assert_true(operations[i]->kind <= XFETCH_OP_SWAP);
    FORWARD(perform, self, operations, count);
}

static void lesser_attach(xfetch_backend *self, const xfetch_host *host) {
    FORWARD(attach, self, host);
}

static void lesser_close(xfetch_backend *self) {
    inner_of(self)->methods->close(inner_of(self));
    free(self);
}

static xfetch_backend *without_perform(xfetch_backend *inner) {
    lesser *self = malloc(sizeof *self);
    assert_non_null(self);
    *self = (lesser){{&self->methods},
                     {.struct_size = sizeof self->methods,
                      .get = lesser_get,
                      .set = lesser_set,
                      .remove = lesser_remove,
                      .acquire = lesser_acquire,
                      .renew = lesser_renew,
                      .commit = lesser_commit,
                      .expire = lesser_expire,
                      .attach = lesser_attach,
                      .close = lesser_close},
                     inner};
    return &self->backend;
}

static xfetch_backend *without_append(xfetch_backend *inner) {
    xfetch_backend *backend = without_perform(inner);
    ((lesser *)backend)->methods.perform = lesser_perform;
    return backend;
}

static void run_the_races(fixture *f) {
    static void (*const races[])(fixture * f) = {
        invalidation_reaches_a_recompute_that_has_yet_to_name_the_tag,
        no_write_is_lost_at_any_step_of_a_get,
        no_write_is_lost_when_a_commit_comes_between_its_steps,
        expiry_never_revives_a_tag_that_is_invalidated_between_its_steps,
        writers_who_contend_void_only_their_own_tags,
        no_write_is_lost_under_contention};
    const xfetch_policy policy = f->policy;
    for (size_t i = 0; i < COUNT(races); i++) {
        f->policy = policy;
        f->origin.error = 0;
        races[i](f);
    }
}

static void promise_holds_on_a_backend_without_perform(fixture *f) {
    f->wrap = without_perform;
    run_the_races(f);
}

static void promise_holds_on_a_backend_without_append(fixture *f) {
    f->wrap = without_append;
    run_the_races(f);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, invalidation_reaches_a_recompute_that_has_yet_to_name_the_tag),
        ON(ANY, result_whose_tag_expired_meanwhile_is_stored_as_stale),
        ON(ANY, writes_of_other_tags_and_earlier_writes_leave_a_recompute_alone),
        ON(ANY, waiter_who_came_after_the_write_gets_a_new_value),
        ON(SANITIZED ? 0 : LOCAL, recompute_that_outlasts_the_journal_is_not_stored),
        ON(SHARED, no_write_is_lost_at_any_step_of_a_get),
        ON(SHARED, no_write_is_lost_when_a_commit_comes_between_its_steps),
        ON(SHARED, expiry_never_revives_a_tag_that_is_invalidated_between_its_steps),
        ON(TAPPED, failed_operation_never_revives_a_value_or_stores_one_untagged),
        ON(REMOTE, peek_whose_tags_cannot_be_read_says_that_the_backend_failed),
        ON(SHARED, losing_own_keys_only_causes_misses),
        ON(SHARED, another_program_invalidates_a_tag_by_removing_two_keys),
        ON(SHARED, write_that_meets_a_damaged_tag_is_not_undone_by_a_swap),
        ON(SHARED, write_that_meets_a_damaged_journal_head_is_not_undone_by_a_swap),
        ON(SHARED, damaged_journal_entry_voids_the_recompute_that_reads_it),
        ON(ANY, no_write_is_lost_under_contention),
        ON(ANY, writers_who_contend_void_only_their_own_tags),
        ON(MEMCACHED, promise_holds_on_a_backend_without_perform),
        ON(MEMCACHED, promise_holds_on_a_backend_without_append),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}
