/* What a behaviour test starts with: an open cache on the chosen backend, on a fake clock, with an
 * origin behind it. After the test, the cache is closed and must have given back every block and
 * every retained argument. Keys and values are strings here. */
#ifndef SUPPORT_FIXTURE_H
#define SUPPORT_FIXTURE_H

#include "support/backends.h"
#include "support/origin.h"
#include "support/tap.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/types.h>

#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

#ifndef EMULATED /* by qemu-user */
#define EMULATED 0
#endif

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

#if defined(__SANITIZE_THREAD__) || __has_feature(thread_sanitizer)
#define THREAD_SANITIZED 1
#else
#define THREAD_SANITIZED 0
#endif

#if THREAD_SANITIZED || defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#define SANITIZED 1
#else
#define SANITIZED 0
#endif

enum {
    TTL_MS = 60000, /* the default */
    MAX_PEERS = 10
};

typedef struct fixture {
    xfetch_cache *cache;
    xfetch_config config; /* read by reopen and open_peer */
    xfetch_policy policy; /* the defaults, with the origin's retain and release */
    origin origin;
    hooks hooks;
    tap tap;
    xfetch_backend *(*wrap)(xfetch_backend *inner); /* if set, what stands in front of the tap */
    backend_kind kind;
    unsigned space;
    xfetch_cache *peers[MAX_PEERS];
} fixture;

typedef struct behaviour {
    const char *name;
    void (*run)(fixture *f);
    unsigned kinds; /* of backend_kind */
} behaviour;

#define ON(kinds, test)                                                                            \
    { #test, test, kinds }

/* The whole of a main: PROGRAM BACKEND [PART-OF-A-TEST'S-NAME]. The first failure aborts, since
 * threads may still be using the failed test's stack. */
int run_behaviours(const behaviour *tests, size_t count, int argc, char **argv);

/* Opens the cache anew and empty, with `f->config`, and closes its peers. Without `now_ns` there,
 * the backend has no tap. */
void reopen(fixture *f);
/* The same on the real clock. A hit takes the same path on either, but for reading the time. */
void reopen_in_real_time(fixture *f);
void close_cache(fixture *f);
/* Another cache, which stands for another process on a shared server. */
xfetch_cache *open_peer(fixture *f);
/* A new peer where caches can share the backend, and otherwise the fixture's own cache. */
xfetch_cache *peer_or_self(fixture *f);
/* What reopen would give the cache. */
xfetch_backend *open_backend(fixture *f);
/* A backend with no tap on a shared server, through which a test acts as another program. The
 * fixture closes it. */
xfetch_backend *open_bare_backend(fixture *f);

void advance_ms(fixture *f, uint64_t ms);
xfetch_counters counters_of(xfetch_cache *cache);
xfetch_counters counters(fixture *f);
/* `full`, or a tenth of it on a server, a sanitizer or an emulator. */
size_t scaled(const fixture *f, size_t full);

typedef struct key_name {
    char text[24];
} key_name;

key_name numbered(size_t number);

/* A call's outcome, copied out of its value. */
typedef struct answer {
    xfetch_status status;
    xfetch_source source;
    int error;
    uint64_t age_ms, ttl_left_ms;
    size_t size;
    char text[24];
} answer;

/* Releases the value. */
answer answer_of(xfetch_status status, xfetch_value *value);

answer get(fixture *f, const char *key);
answer get_from(xfetch_cache *cache, const char *key, const xfetch_policy *policy, origin *source);
answer peek(fixture *f, const char *key);
xfetch_status refresh(fixture *f, const char *key);

answer get_on(fixture *f, xfetch_cache *cache, const char *key);
/* One batch of `count` keys. It asserts that each has a value, and returns the last one's. */
answer get_batch(fixture *f, const char *const *keys, size_t count);

/* These three assert that they succeed. */
void set(fixture *f, const char *key, const char *text);
void invalidate(fixture *f, const char *key);
void expire(fixture *f, const char *key);

/* Whether the key's fresh value is `text`. */
bool holds(fixture *f, const char *key, const char *text);

#define assert_value(call, expected_text, expected_source)                                         \
    do {                                                                                           \
        answer got_ = (call);                                                                      \
        assert_int_equal(got_.status, XFETCH_OK);                                                  \
        assert_string_equal(got_.text, expected_text);                                             \
        assert_int_equal(got_.source, expected_source);                                            \
    } while (0)

#define assert_source(call, expected)                                                              \
    do {                                                                                           \
        answer got_ = (call);                                                                      \
        assert_int_equal(got_.status, XFETCH_OK);                                                  \
        assert_int_equal(got_.source, expected);                                                   \
    } while (0)

#define assert_hit(call) assert_source(call, XFETCH_FROM_CACHE)
#define assert_recomputed(call) assert_source(call, XFETCH_FROM_RECOMPUTE)
#define assert_ok(call) assert_int_equal(call, XFETCH_OK)

#define assert_status(call, expected) assert_int_equal((call).status, expected)

#define assert_origin_failed(call)                                                                 \
    do {                                                                                           \
        answer got_ = (call);                                                                      \
        assert_int_equal(got_.status, XFETCH_RECOMPUTE_FAILED);                                    \
        assert_int_equal(got_.error, ORIGIN_ERROR);                                                \
    } while (0)

#endif
