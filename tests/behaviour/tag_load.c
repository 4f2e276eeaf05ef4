/* Tags while many of them are written, and the journal that makes that work. */
#include "base/checksum.h"
#include "base/record.h"
#include "base/reserved.h"
#include "support/caller.h"
#include "support/loop.h"
#include "support/server.h"
#include "support/tagging.h"

#include <stdlib.h>

enum {
    BURST = 500
};

static void count_write(xfetch_status status, xfetch_value *value, void *pending) {
    (void)value;
    assert_ok(status);
    --*(size_t *)pending;
}

/* Invalidates or expires the tags "k0" and so on, many at once. */
static void write_other_tags(xfetch_cache *cache, size_t count) {
    xfetch_async *loop;
    assert_ok(xfetch_async_open(cache, &loop));
    for (size_t i = 0, pending = 0; i < count; i++) {
        key_name tag = numbered(i);
        pending++;
        assert_ok((i % 8 ? xfetch_async_invalidate_tag : xfetch_async_expire_tag)(
            loop, tag.text, strlen(tag.text), count_write, &pending));
        if (pending == BURST || i + 1 == count)
            RUN_UNTIL(loop, pending == 0);
    }
    xfetch_async_close(loop);
}

static void reopen_for_long_recomputes(fixture *f) {
    reopen_with_tags(f);
    f->policy.recompute_ms = XFETCH_FOREVER;
}

static void own_tag_is_found_among_10000_others_which_void_nothing(fixture *f) {
    static const char *const keys[] = {"first#a", "middle#b", "last#c", "spared#d"};
    caller *leaders[COUNT(keys)];
    reopen_for_long_recomputes(f);
    xfetch_cache *writer = peer_or_self(f);
    for (size_t i = 0; i < COUNT(keys); i++)
        leaders[i] = start_leader(f, keys[i]);
    invalidate_tag(writer, "a");
    write_other_tags(writer, SANITIZED ? 1000 : 5000);
    invalidate_tag(writer, "b");
    write_other_tags(writer, SANITIZED ? 1000 : 5000);
    invalidate_tag(writer, "c");
    f->origin.held = 0;
    for (size_t i = 0; i < COUNT(keys); i++) {
        assert_recomputed(finish(leaders[i]));
        assert_status(peek(f, keys[i]), i < 3 ? XFETCH_NOT_FOUND : XFETCH_OK);
    }
    assert_int_equal(counters(f).discarded, 3);
    assert_int_equal(counters(f).tag_overruns, 0);
}

/* ---- Near copies ---- */

static int name_twenty_tags(xfetch_job *job, void *arg) {
    (void)arg;
    unsigned long key = strtoul((const char *)xfetch_job_key(job, NULL) + 1, NULL, 10);
    for (size_t i = 0; i < 20; i++) {
        key_name tag = numbered(20 * key + i);
        assert_ok(xfetch_job_tag(job, tag.text, strlen(tag.text)));
    }
    return 0;
}

/* Returns how many of the keys 10 to 109 had a copy. */
static uint64_t get_a_hundred(fixture *f) {
    uint64_t before = counters(f).near_hits;
    for (size_t key = 10; key < 110; key++)
        assert_status(get(f, numbered(key).text), XFETCH_OK);
    return counters(f).near_hits - before;
}

/* Notices come in order, so that of a write which is made now comes after all the others. */
static void await_earlier_notices(fixture *f) {
    set(f, "last", "old");
    assert_hit(get(f, "last"));
    assert_ok(xfetch_set(open_peer(f), "last", 4, NULL, "new", 3));
    AWAIT(holds(f, "last", "new"));
}

/* The keys 0 to 9 have the tags that are written, so that a server gives notice of each. */
static void writes_of_other_tags_leave_near_copies_alone(fixture *f) {
    f->config.near_ms = TTL_MS / 2;
    f->tap.passes_notices = true;
    reopen_with_tags(f);
    f->origin.script = name_twenty_tags;
    for (size_t key = 0; key < 110; key++)
        assert_recomputed(get(f, numbered(key).text));
    if (f->kind == REDIS)
        await_earlier_notices(f);
    AWAIT(get_a_hundred(f) == 100);
    unsigned notices = f->tap.notices;
    write_other_tags(f->kind == REDIS ? open_peer(f) : f->cache, 200);
    AWAIT(f->kind != REDIS || f->tap.notices >= notices + 200);
    assert_in_range(get_a_hundred(f), 97, 100);
    invalidate_tag(f->cache, "k200");
    assert_recomputed(get(f, "k10"));
}

/* ---- The journal in the backend ---- */

typedef struct own_key {
    char name[XF_RESERVED_KEY_SIZE];
    unsigned char bytes[XFETCH_RECORD_HEADER_SIZE + 16 + 2 * 8 * XF_JOURNAL_PAGE];
    size_t size;
} own_key;

static own_key read_own(xfetch_backend *bare, xf_reserved_kind kind, uint64_t number) {
    own_key key;
    xfetch_record record;
    xf_reserved_name(kind, number, key.name);
    assert_ok(bare->methods->get(bare, key.name, sizeof key.name, &record));
    assert_in_range(record.size, XFETCH_RECORD_HEADER_SIZE, sizeof key.bytes);
    key.size = record.size;
    memcpy(key.bytes, record.data, record.size);
    record.release(record.pin);
    return key;
}

static uint64_t word_of(const own_key *key, size_t index) {
    return xf_load_le(key->bytes + XFETCH_RECORD_HEADER_SIZE + 8 * index, 8);
}

static uint64_t newest_page(xfetch_backend *bare) {
    own_key head = read_own(bare, XF_KEY_JOURNAL, 0);
    return word_of(&head, 3);
}

static own_key read_page(xfetch_backend *bare, uint64_t number) {
    return read_own(bare, XF_KEY_JOURNAL_PAGE, number % XF_JOURNAL_PAGES);
}

static void turn_page(fixture *f, xfetch_backend *bare) {
    for (uint64_t page = newest_page(bare); newest_page(bare) == page;)
        write_other_tags(f->cache, XF_JOURNAL_PAGE / 4);
}

/* Each recompute begins on a page of its own, and the page of the second is lost or damaged. */
static void lost_page_voids_only_the_recomputes_that_need_it(fixture *f) {
    static const char *const keys[] = {"0#a", "1#a", "2#a"};
    for (int damaged = 0; damaged <= 1; damaged++) {
        reopen_for_long_recomputes(f);
        xfetch_backend *bare = open_bare_backend(f);
        caller *leaders[COUNT(keys)];
        for (size_t i = 0; i < COUNT(keys); i++) {
            leaders[i] = start_leader(f, keys[i]);
            turn_page(f, bare);
        }
        own_key page = read_page(bare, newest_page(bare) - 2);
        page.bytes[page.size - 1] ^= 1;
        assert_ok(damaged ? bare->methods->set(bare, page.name, sizeof page.name, page.bytes,
                                               page.size, TTL_MS)
                          : bare->methods->remove(bare, page.name, sizeof page.name));
        f->origin.held = 0;
        for (size_t i = 0; i < COUNT(keys); i++) {
            assert_recomputed(finish(leaders[i]));
            assert_status(peek(f, keys[i]), i < 2 ? XFETCH_NOT_FOUND : XFETCH_OK);
        }
        assert_int_equal(counters(f).tag_overruns, 2);
    }
}

static long seconds_left(fixture *f, const own_key *key) {
    const char *reply = server_command(
        backends_servers()[0], f->kind == REDIS ? "TTL \"%s\\xff%.24s\"" : "mg %s%%FF%.24s t",
        backends_prefix(f->space).text, key->name + 1);
    return strtol(reply + strcspn(reply, "0123456789"), NULL, 10);
}

static void server_keeps_a_page_for_an_hour_after_it_was_turned(fixture *f) {
    f->config.now_ns = NULL;
    reopen_with_tags(f);
    xfetch_backend *bare = open_bare_backend(f);
    assert_recomputed(get(f, "k#a"));
    turn_page(f, bare);
    turn_page(f, bare);
    own_key turned = read_page(bare, newest_page(bare) - 1);
    own_key newest = read_page(bare, newest_page(bare));
    assert_in_range(seconds_left(f, &turned), 3500, 3605);
    assert_in_range(seconds_left(f, &newest), 86000, 86405);
}

/* Release 1.1 reads the head as an epoch, a count, and the entries since the last multiple of 64.
 * It gives a result up when the epoch has changed, and writes a tag by adding an entry. */
static void head_keeps_the_writes_of_two_releases_visible_to_both(fixture *f) {
    reopen_with_tags(f);
    xfetch_backend *bare = open_bare_backend(f);
    assert_recomputed(get(f, "k#a"));
    own_key head = {0};
    for (size_t i = 0; i < 3; i++) {
        uint64_t last_epoch = word_of(&head, 0);
        head = read_own(bare, XF_KEY_JOURNAL, 0);
        assert_int_equal(head.bytes[0], XF_RECORD_PLAIN);
        assert_true(word_of(&head, 0) != 0 && word_of(&head, 0) != last_epoch);
        assert_int_equal(head.size, XF_RECORD_OVERHEAD + 8 * (2 + word_of(&head, 1)) + 8);
        (i ? expire_tag : invalidate_tag)(f->cache, "b");
    }

    caller *leader = start_leader(f, "running#a");
    head = read_own(bare, XF_KEY_JOURNAL, 0);
    unsigned char *value = head.bytes + XFETCH_RECORD_HEADER_SIZE;
    size_t size = 8 * (3 + (size_t)word_of(&head, 1));
    xf_store_le(value + 8, 8, word_of(&head, 1) + 1);
    xf_store_le(value + size - 8, 8, 0xd24ec4f1a98c6e5b); /* the tag "a" */
    value[size] = 0;
    xf_store_le(value + size + 1, 8, xf_xxh64(value, size, xf_xxh64(head.bytes, 24, 0)));
    assert_ok(
        bare->methods->set(bare, head.name, sizeof head.name, head.bytes, head.size + 8, TTL_MS));
    origin_let_go(&f->origin, 2);
    assert_recomputed(finish(leader));
    assert_recomputed(get(f, "running#a"));
    assert_hit(get(f, "running#a"));
    assert_int_equal(counters(f).damaged, 0);
}

/* ---- Results that are not stored ---- */

static int write_own_tag(xfetch_job *job, void *f) {
    invalidate_tag(((fixture *)f)->cache, "a");
    return (int)xfetch_job_tag(job, "a", 1);
}

static int name_too_many_tags(xfetch_job *job, void *arg) {
    (void)arg;
    for (int tag = 0; tag <= XF_MOST_TAGS; tag++)
        assert_ok(xfetch_job_tag(job, &tag, sizeof tag));
    return 0;
}

static xfetch_backend *bare_backend;

static int remove_the_journal(xfetch_job *job, void *arg) {
    (void)arg;
    char name[XF_RESERVED_KEY_SIZE];
    xf_reserved_name(XF_KEY_JOURNAL, 0, name);
    assert_ok(bare_backend->methods->remove(bare_backend, name, sizeof name));
    return (int)xfetch_job_tag(job, "a", 1);
}

static int fail_the_read_of_its_tag(xfetch_job *job, void *f) {
    fuse_set(&((fixture *)f)->tap.nth_fails, 1, false);
    return (int)xfetch_job_tag(job, "a", 1);
}

/* Each kind may log 20 lines at once, and then one a second. A result is of two kinds at most. */
static void
whatever_keeps_a_result_from_being_stored_is_counted_and_logged_within_bounds(fixture *f) {
    static const struct {
        unsigned kinds;
        int (*script)(xfetch_job *job, void *f);
        size_t counter;
        const char *words;
    } causes[] = {
        {ANY, write_own_tag, offsetof(xfetch_counters, discarded), "written during the recompute"},
        {ANY, name_too_many_tags, offsetof(xfetch_counters, tag_overflows), "4096 tags"},
        {SHARED, remove_the_journal, offsetof(xfetch_counters, tag_overruns), "journal"},
        {TAPPED, fail_the_read_of_its_tag, offsetof(xfetch_counters, backend_errors), "failed"}};
    const size_t results = 80;
    for (size_t i = 0; i < COUNT(causes); i++) {
        if (!(causes[i].kinds & f->kind))
            continue;
        reopen_with_tags(f);
        bare_backend = f->kind & SHARED ? open_bare_backend(f) : NULL;
        f->origin.script = causes[i].script;
        f->hooks.log_lines = 0;
        f->hooks.log[0] = 0;
        uint64_t start_ns = real_ns(), counted;
        for (size_t key = 0; key < results; key++)
            assert_recomputed(get(f, numbered(key).text));
        assert_status(peek(f, "k0"), XFETCH_NOT_FOUND);
        xfetch_counters all = counters(f);
        memcpy(&counted, (const char *)&all + causes[i].counter, sizeof counted);
        assert_int_equal(counted, results);
        assert_true(hooks_logged(&f->hooks, causes[i].words));
        assert_in_range(f->hooks.log_lines, 20, 2 * (21 + (real_ns() - start_ns) / (1000 * MS)));
    }
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, own_tag_is_found_among_10000_others_which_void_nothing),
        ON(TAPPED, writes_of_other_tags_leave_near_copies_alone),
        ON(SHARED, lost_page_voids_only_the_recomputes_that_need_it),
        ON(REMOTE, server_keeps_a_page_for_an_hour_after_it_was_turned),
        ON(SHARED, head_keeps_the_writes_of_two_releases_visible_to_both),
        ON(ANY, whatever_keeps_a_result_from_being_stored_is_counted_and_logged_within_bounds),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}
