/* What releases 1.0 and 1.1 stored is read whole.
 *
 * The files in stored/ are dumps of all that those releases left behind after writing the entries
 * below, with no TTL and an endless stale window. They must never be made anew by a later release.
 * A line says where some bytes go, and ends with them in hex:
 *
 *     redis-*      the hash's name, quoted for an inline command, and a field
 *     memcached-*  the item's name and its TTL
 *     shm-*        an offset in a region of 64 KiB, which is otherwise zero */
#include "support/server.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xfetch/backend.h>
#include <xfetch/shm.h>
#include <xfetch/url.h>

#include <cmocka.h>

enum {
    LONGEST_LINE = 2048,
    REGION_SIZE = 64 << 10
};

static test_server *server;
static xfetch_cache *cache;

typedef void restore_fn(const char *where, const unsigned char *bytes, size_t size);

static void load(const char *path, restore_fn *restore) {
    FILE *file = fopen(path, "re");
    assert_non_null(file);
    for (char line[LONGEST_LINE]; fgets(line, sizeof line, file);) {
        unsigned char bytes[LONGEST_LINE / 2];
        size_t size = 0;
        char *hex = strrchr(line, ' ');
        for (*hex++ = 0; hex[0] != '\n'; hex += 2)
            bytes[size++] = (unsigned char)strtoul((char[]){hex[0], hex[1], 0}, NULL, 16);
        restore(line, bytes, size);
    }
    assert_int_equal(fclose(file), 0);
}

static void restore_field(const char *where, const unsigned char *bytes, size_t size) {
    char quoted[2 * LONGEST_LINE] = "";
    for (size_t i = 0; i < size; i++)
        (void)snprintf(quoted + 4 * i, 5, "\\x%02x", bytes[i]);
    assert_string_equal(server_command(server, "HSET %s \"%s\"", where, quoted), ":1\r\n");
}

static void restore_item(const char *where, const unsigned char *bytes, size_t size) {
    char request[2 * LONGEST_LINE], reply[16];
    const char *ttl = strchr(where, ' ');
    size_t at = (size_t)snprintf(request, LONGEST_LINE, "ms %.*s %zu%s\r\n", (int)(ttl - where),
                                 where, size, ttl);
    memcpy(request + at, bytes, size);
    memcpy(request + at + size, "\r\n", sizeof "\r\n");
    server_exchange(server, request, at + size + 2, reply, sizeof reply);
    assert_string_equal(reply, "HD\r\n");
}

static unsigned char region[REGION_SIZE];

static void restore_words(const char *where, const unsigned char *bytes, size_t size) {
    memcpy(region + strtoul(where, NULL, 10), bytes, size);
}

/* ---- The entries ---- */

static int fail_to_recompute(xfetch_job *job, void *arg) {
    (void)job, (void)arg;
    return 1;
}

static int recompute_with_tag_b(xfetch_job *job, void *arg) {
    (void)arg;
    return xfetch_job_tag(job, "b", 1) || xfetch_job_set(job, "new", 3);
}

/* NULL bytes stand for no value. */
static void assert_get(const char *key, xfetch_recompute_fn *recompute, xfetch_source source,
                       const void *bytes, size_t size) {
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.strategy = XFETCH_LOCK;
    policy.stale_if_error_ms = XFETCH_FOREVER;
    policy.backoff_ms = 0;
    xfetch_value value;
    xfetch_status status = xfetch_get(cache, key, strlen(key), &policy, recompute, NULL, &value);
    if (value.source != source || (status == XFETCH_OK) != (bytes != NULL))
        fail_msg("\"%s\" gave \"%s\" from source %d", key, xfetch_strerror(status), value.source);
    assert_int_equal(value.size, size);
    if (bytes)
        assert_memory_equal(value.data, bytes, size);
    xfetch_release(&value);
}

static void assert_has(const char *key, const char *text, xfetch_source source) {
    assert_get(key, fail_to_recompute, source, text, text ? strlen(text) : 0);
}

static void assert_untagged_entries(void) {
    char long_key[301] = "";
    unsigned char bytes[256];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (unsigned char)i;
    assert_has("plain", "hello", XFETCH_FROM_CACHE);
    assert_has("", "no key", XFETCH_FROM_CACHE);
    assert_has("a b\r\n\xff", "odd key", XFETCH_FROM_CACHE);
    assert_has(memset(long_key, 'k', 300), "long key", XFETCH_FROM_CACHE);
    assert_has("empty", "", XFETCH_FROM_CACHE);
    assert_get("bytes", fail_to_recompute, XFETCH_FROM_CACHE, bytes, sizeof bytes);
    assert_has("absent", NULL, XFETCH_FROM_CACHE);
    assert_has("set", "by set", XFETCH_FROM_CACHE);
    assert_has("expired", "stale", XFETCH_FROM_STALE);
    assert_has("failed", "before a failure", XFETCH_FROM_CACHE); /* whose refresh failed */
    assert_has("leased", "beside a lease", XFETCH_FROM_CACHE);   /* whose refresher died */

    assert_int_equal(xfetch_invalidate(cache, "leased", 6), XFETCH_OK);
    assert_get("leased", recompute_with_tag_b, XFETCH_FROM_RECOMPUTE, "new", 3);
    assert_has("leased", "new", XFETCH_FROM_CACHE);
}

/* Each letter after a '#' is a tag. Release 1.1 then invalidated "i" and expired "e". */
static void assert_tagged_entries(void) {
    assert_has("k#a", "one tag", XFETCH_FROM_CACHE);
    assert_has("k#a#b", "two tags", XFETCH_FROM_CACHE);
    assert_has("k#i", NULL, XFETCH_FROM_NONE);
    assert_has("k#e", "stale by tag", XFETCH_FROM_STALE);
    assert_has("marker", NULL, XFETCH_FROM_NONE); /* a result with a TTL of 0 */

    assert_int_equal(xfetch_invalidate_tag(cache, "b", 1), XFETCH_OK);
    assert_has("k#a#b", NULL, XFETCH_FROM_NONE);
    assert_has("leased", NULL, XFETCH_FROM_NONE);
    assert_has("k#a", "one tag", XFETCH_FROM_CACHE);
    assert_int_equal(xfetch_expire_tag(cache, "a", 1), XFETCH_OK);
    assert_has("k#a", "one tag", XFETCH_FROM_STALE);
}

static void assert_is_read_whole(const char *url, const char *path) {
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.tags = 1;
    assert_int_equal(xfetch_open_url(url, &config, &cache, NULL), XFETCH_OK);
    assert_untagged_entries();
    if (strcmp(strrchr(path, '-'), "-1.0") != 0)
        assert_tagged_entries();
    xfetch_counters counters = XFETCH_COUNTERS_INIT;
    assert_int_equal(xfetch_stats(cache, &counters), XFETCH_OK);
    assert_int_equal(counters.damaged, 0);
    xfetch_close(cache);
}

static void assert_server_is_read_whole(const char *scheme, const char *path) {
    char url[128];
    (void)snprintf(url, sizeof url, "%s%s?timeout_ms=30000&connect_timeout_ms=30000", scheme,
                   server_address(server));
    assert_is_read_whole(url, path);
    server_stop(server);
}

static void redis_hashes_are_read_whole(void **path) {
    server = server_start(SERVER_REDIS, NULL);
    load(*path, restore_field);
    assert_server_is_read_whole("", *path);
}

static void memcached_items_are_read_whole(void **path) {
    server = server_start(SERVER_MEMCACHED, NULL);
    load(*path, restore_item);
    assert_server_is_read_whole("memcached://", *path);
}

/* A region lasts for one boot of one platform. A new region tells which these are. */
static void a_region_is_read_whole(void **path) {
    enum {
        PLATFORM = 8,
        PLATFORM_SIZE = 16,
        BOOT_ID = 48,
        BOOT_ID_SIZE = 8
    };
    char name[] = "/tmp/xfetch-region-XXXXXX";
    int file = mkostemp(name, O_CLOEXEC);
    xfetch_shm_options options = XFETCH_SHM_OPTIONS_INIT;
    options.bytes = REGION_SIZE;
    xfetch_backend *backend = NULL;
    unsigned char header[BOOT_ID + BOOT_ID_SIZE] = {0};
    if (xfetch_shm_open(name, &options, &backend, NULL) != XFETCH_UNSUPPORTED) {
        assert_non_null(backend);
        backend->methods->close(backend);
        assert_int_equal(pread(file, header, sizeof header, 0), sizeof header);
    }
    load(*path, restore_words);
    bool usable = memcmp(region + PLATFORM, header + PLATFORM, PLATFORM_SIZE) == 0 &&
                  memcmp(region + BOOT_ID, header + BOOT_ID, BOOT_ID_SIZE) != 0;
    if (usable) {
        memcpy(region + BOOT_ID, header + BOOT_ID, BOOT_ID_SIZE);
        assert_int_equal(pwrite(file, region, sizeof region, 0), sizeof region);
        char url[64];
        (void)snprintf(url, sizeof url, "shm://%s?bytes=%d", name, REGION_SIZE);
        assert_is_read_whole(url, *path);
    }
    close(file);
    unlink(name);
    if (!usable)
        skip();
}

#define TEST(function, file)                                                                       \
    {                                                                                              \
#function " from " file, function, NULL, NULL, (char[]) {                                  \
            STORED file                                                                            \
        }                                                                                          \
    }

int main(void) {
    const struct CMUnitTest tests[] = {TEST(redis_hashes_are_read_whole, "redis-1.0"),
                                       TEST(redis_hashes_are_read_whole, "redis-1.1"),
                                       TEST(memcached_items_are_read_whole, "memcached-1.0"),
                                       TEST(memcached_items_are_read_whole, "memcached-1.1"),
                                       TEST(a_region_is_read_whole, "shm-1.1")};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
