/* Our threads inside other code, as the process forks or exits. The linker wraps the resolver and
 * OpenSSL, so that a test can keep a thread in there with a lock, as those keep their own. Every
 * name is loopback, so no query leaves the process. */
#include "network/users.h"

#include "support/certificate.h"

#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xfetch/memcached.h>
#include <xfetch/redis.h>

typedef enum library {
    RESOLVER,
    OPENSSL,
    LOG_HOOK,
    LIBRARIES
} library;

enum {
    OLD_ANSWER_S = 60
};

static pthread_mutex_t locks[LIBRARIES] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER,
                                           PTHREAD_MUTEX_INITIALIZER};
static latch latches[LIBRARIES];
static atomic_size_t visits[LIBRARIES];
static atomic_bool name_is_gone;
static _Atomic time_t skipped_s;

static void visit(library which) {
    pthread_mutex_lock(&locks[which]);
    visits[which]++;
    latch_pass(&latches[which]);
    pthread_mutex_unlock(&locks[which]);
}

static bool is_free(library which) {
    return pthread_mutex_trylock(&locks[which]) == 0 && pthread_mutex_unlock(&locks[which]) == 0;
}

typedef int lookup_fn(const char *host, const char *port, const struct addrinfo *hints,
                      struct addrinfo **list);
lookup_fn __real_getaddrinfo, __wrap_getaddrinfo;

int __wrap_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **list) {
    (void)host;
    visit(RESOLVER);
    return name_is_gone ? EAI_NONAME : __real_getaddrinfo("127.0.0.1", port, hints, list);
}

typedef int read_fn(void *session, void *bytes, int size);
read_fn __real_SSL_read, __wrap_SSL_read;

int __wrap_SSL_read(void *session, void *bytes, int size) {
    visit(OPENSSL);
    return __real_SSL_read(session, bytes, size);
}

typedef int clock_fn(clockid_t clock, struct timespec *now);
clock_fn __real_clock_gettime, __wrap_clock_gettime;

int __wrap_clock_gettime(clockid_t clock, struct timespec *now) {
    int result = __real_clock_gettime(clock, now);
    now->tv_sec += clock == CLOCK_MONOTONIC ? skipped_s : 0;
    return result;
}

static void log_line(void *user, xfetch_log_level level, const char *line) {
    (void)user, (void)level;
    if (strstr(line, "cache.invalid"))
        visit(LOG_HOOK);
}

static xfetch_cache *open_by_name(server_kind kind, int port, const char *ca_file,
                                  uint64_t connect_timeout_ms) {
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.log = log_line;
    char url[64];
    if (kind == SERVER_REDIS) {
        xfetch_redis_options options = XFETCH_REDIS_OPTIONS_INIT;
        options.timeout_ms = PATIENCE_MS;
        options.connect_timeout_ms = connect_timeout_ms;
        options.tls_ca_file = ca_file;
        (void)snprintf(url, sizeof url, "redis%s://cache.invalid:%d", ca_file ? "s" : "", port);
        xfetch_redis_open(url, &options, &config.backend, NULL);
    } else {
        xfetch_memcached_options options = XFETCH_MEMCACHED_OPTIONS_INIT;
        options.timeout_ms = PATIENCE_MS;
        options.connect_timeout_ms = connect_timeout_ms;
        options.tls_ca_file = ca_file;
        options.tls = ca_file != NULL;
        (void)snprintf(url, sizeof url, "cache.invalid:%d", port);
        xfetch_memcached_open(url, &options, &config.backend, NULL);
    }
    xfetch_cache *cache;
    REQUIRE(config.backend && xfetch_open(&config, &cache, NULL) == XFETCH_OK);
    return cache;
}

typedef struct scene {
    server_kind kind;
    test_server *plain, *secure;
    test_certificate certificate;
} scene;

static scene scene_start(server_kind kind) {
    scene s = {.kind = kind, .plain = server_start(kind, NULL)};
    s.certificate = certificate_make(server_directory(s.plain), "server", "DNS:cache.invalid");
    const char *path = s.certificate.path;
    char settings[512];
    (void)snprintf(settings, sizeof settings, "ssl_chain_cert=%s,ssl_key=%s", path, path);
    const char *memcached[] = {"-Z", "-o", settings, "-l", "127.0.0.1:{port2}", NULL};
    const char *redis[] = {"--tls-port",
                           "{port2}",
                           "--tls-cert-file",
                           path,
                           "--tls-key-file",
                           path,
                           "--tls-auth-clients",
                           "no",
                           NULL};
    s.secure = server_start(kind, kind == SERVER_REDIS ? redis : memcached);
    return s;
}

static xfetch_cache *open_secure(const scene *s) {
    return open_by_name(s->kind, server_second_port(s->secure), s->certificate.path, PATIENCE_MS);
}

static void scene_end(const scene *s) {
    server_stop(s->secure);
    server_stop(s->plain);
}

static bool reaches_server(xfetch_cache *cache) {
    return xfetch_invalidate(cache, "other", 5) == XFETCH_OK;
}

/* An async get has the library's own threads do the work. */
static void keep_a_thread_in(library which, event_loop *loop) {
    latch_arm(&latches[which]);
    loop_get(loop, 0, NULL, NULL);
    latch_await_arrival(&latches[which]);
}

static void *open_latch_soon(void *stop) {
    nap_ms(100);
    latch_open(stop);
    return NULL;
}

static void let_it_go_soon(library which) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, open_latch_soon, &latches[which]) == 0);
    pthread_detach(thread);
}

static void assert_a_fork_waits_for(library which, server_kind kind) {
    scene s = scene_start(kind);
    xfetch_cache *cache = open_secure(&s);
    event_loop loop = loop_open(cache);
    name_is_gone = which == LOG_HOOK;
    keep_a_thread_in(which, &loop);
    name_is_gone = false;
    let_it_go_soon(which);
    pid_t child = child_start();
    if (child == 0) {
        REQUIRE(is_free(which));
        AWAIT(reaches_server(cache));
        xfetch_close(cache);
        _exit(EXIT_SUCCESS);
    }
    assert_true(child_passed(child));
    LOOP_UNTIL(&loop, loop.pending == 0);
    xfetch_async_close(loop.async);
    xfetch_close(cache);
    scene_end(&s);
}

static void a_forked_child_finds_the_resolver_free(server_kind kind) {
    assert_a_fork_waits_for(RESOLVER, kind);
}

static void a_forked_child_finds_openssl_free(server_kind kind) {
    assert_a_fork_waits_for(OPENSSL, kind);
}

static void a_forked_child_finds_the_log_hook_free(server_kind kind) {
    assert_a_fork_waits_for(LOG_HOOK, kind);
}

/* This lookup even keeps its lock, so the child's own never ends. */
static void a_hung_lookup_stops_neither_a_fork_nor_the_child(server_kind kind) {
    farm f = farm_start(kind, 1, NULL);
    xfetch_cache *cache = open_by_name(kind, proxy_port(f.proxies[0]), NULL, 1000);
    event_loop loop = loop_open(cache);
    AWAIT(reaches_server(cache));
    proxy_cut(f.proxies[0], PROXY_OPEN);
    keep_a_thread_in(RESOLVER, &loop);
    pid_t child = child_start();
    if (child == 0) {
        alarm(PATIENCE_MS / 1000);
        REQUIRE(!is_free(RESOLVER));
        AWAIT(reaches_server(cache));
        xfetch_close(cache);
        _exit(EXIT_SUCCESS);
    }
    assert_true(child_passed(child));
    latch_open(&latches[RESOLVER]);
    xfetch_async_close(loop.async);
    xfetch_close(cache);
    farm_stop(&f);
}

static xfetch_cache *left_open;
static event_loop last_loop;

/* It runs after OpenSSL has freed its state. */
static void use_the_cache_last_of_all(void) {
    size_t before = visits[OPENSSL];
    REQUIRE(is_free(OPENSSL));
    REQUIRE(!reaches_server(left_open));
    xfetch_async_close(last_loop.async);
    xfetch_close(left_open);
    REQUIRE(visits[OPENSSL] == before);
}

static void an_exit_waits_for_openssl_and_then_keeps_threads_out(server_kind kind) {
    scene s = scene_start(kind);
    pid_t child = child_start();
    if (child == 0) {
        REQUIRE(atexit(use_the_cache_last_of_all) == 0);
        left_open = open_secure(&s);
        last_loop = loop_open(left_open);
        keep_a_thread_in(OPENSSL, &last_loop);
        let_it_go_soon(OPENSSL);
        exit(EXIT_SUCCESS);
    }
    assert_true(child_passed(child));
    scene_end(&s);
}

static void dlclose_leaves_the_code_for_threads_that_still_run(server_kind kind) {
    (void)kind;
    void *handle = dlopen(REDIS_LIBRARY, RTLD_NOW);
    assert_non_null(handle);
    assert_int_equal(dlclose(handle), 0);
    assert_non_null(dlopen(REDIS_LIBRARY, RTLD_NOW | RTLD_NOLOAD));
}

static bool reconnects(const farm *f, xfetch_cache *cache) {
    proxy_cut(f->proxies[0], PROXY_OPEN);
    return reaches_server(cache);
}

static void a_name_that_stops_resolving_is_an_outage_after_a_minute(server_kind kind) {
    farm f = farm_start(kind, 1, NULL);
    xfetch_cache *cache = open_by_name(kind, proxy_port(f.proxies[0]), NULL, PATIENCE_MS);
    assert_true(reaches_server(cache));
    skipped_s += (time_t)10 * OLD_ANSWER_S;
    name_is_gone = true;
    assert_true(reconnects(&f, cache));
    skipped_s += OLD_ANSWER_S / 2;
    assert_true(reconnects(&f, cache));
    skipped_s += OLD_ANSWER_S / 2;
    assert_false(reconnects(&f, cache));
    assert_int_equal(visits[LOG_HOOK], 1);
    name_is_gone = false;
    AWAIT(reaches_server(cache));
    xfetch_close(cache);
    farm_stop(&f);
}

int main(int argc, char **argv) {
    const trial trials[] = {FOR_BOTH(a_forked_child_finds_the_resolver_free),
                            FOR_BOTH(a_forked_child_finds_openssl_free),
                            FOR_BOTH(a_forked_child_finds_the_log_hook_free),
                            FOR_BOTH(a_hung_lookup_stops_neither_a_fork_nor_the_child),
                            FOR_BOTH(an_exit_waits_for_openssl_and_then_keeps_threads_out),
                            FOR(SERVER_REDIS, dlclose_leaves_the_code_for_threads_that_still_run),
                            FOR_BOTH(a_name_that_stops_resolving_is_an_outage_after_a_minute)};
    return run_side_by_side(trials, COUNT(trials), argc > 1 ? argv[1] : NULL);
}
