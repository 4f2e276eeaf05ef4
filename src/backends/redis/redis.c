/* Opens and closes the Redis backend. Its struct comes from calloc, since the cache's allocator is
 * not known until attach; all that it allocates later goes through the hooks. */
#include "backends/redis/redis.h"

#include "base/clock.h"
#include "base/sized.h"
#include "base/thread.h"
#include "os/libc.h"

#include <stdlib.h>

static void watch(xfetch_backend *backend, const void *key, size_t key_size) {
    (void)key, (void)key_size; /* one channel carries every key */
    int cancel_state = xf_cancel_hold();
    xf_subscriber_start(&xf_redis_of(backend)->subscriber);
    xf_cancel_restore(cancel_state);
}

static void attach(xfetch_backend *backend, const xfetch_host *host) {
    xf_redis *redis = xf_redis_of(backend);
    xf_net net = redis->topology.net;
    net.config = host->config;
    net.allocator = xf_allocator_of(host->config);
    xf_topology_init(&redis->topology, &redis->url, &net);
    redis->subscriber.host = host;
}

static void after_fork(xfetch_backend *backend) {
    xf_redis *redis = xf_redis_of(backend);
    int cancel_state = xf_cancel_hold();
    xf_subscriber_after_fork(&redis->subscriber);
    xf_topology_after_fork(&redis->topology);
    xf_cancel_restore(cancel_state);
}

static void close_backend(xfetch_backend *backend) {
    xf_redis *redis = xf_redis_of(backend);
    int cancel_state = xf_cancel_hold();
    xf_subscriber_stop(&redis->subscriber);
    xf_topology_destroy(&redis->topology);
    xf_old_tls_destroy(&redis->tls);
    xf_explicit_bzero(&redis->url, sizeof redis->url);
    free(redis);
    xf_cancel_restore(cancel_state);
}

static const xfetch_backend_methods METHODS = {
    .struct_size = sizeof METHODS,
    .get = xf_redis_get,
    .set = xf_redis_set,
    .remove = xf_redis_remove,
    .acquire = xf_redis_acquire,
    .renew = xf_redis_renew,
    .commit = xf_redis_commit,
    .expire = xf_redis_expire,
    .get_many = xf_redis_get_many,
    .watch = watch,
    .now_ns = xf_redis_now_ns,
    .attach = attach,
    .after_fork = after_fork,
    .close = close_backend,
};

static xfetch_status override(xf_word *word, const char *given, const char *field,
                              xfetch_error *error) {
    if (!given)
        return XFETCH_OK;
    if (strlen(given) > sizeof word->data)
        return xf_fail(error, XFETCH_INVALID, "%s is longer than %zu bytes", field,
                       sizeof word->data);
    word->size = strlen(given);
    memcpy(word->data, given, word->size);
    return XFETCH_OK;
}

static xfetch_status configure(xf_redis *redis, const char *url,
                               const xfetch_redis_options *options, xfetch_error *error) {
    xfetch_status status = xf_url_parse(xf_text_of(url), &redis->url, error);
    if (!status)
        status = xf_net_check(&redis->topology.net, error);
    if (!status)
        status = override(&redis->url.login.username, options->username, "username", error);
    if (!status)
        status = override(&redis->url.login.password, options->password, "password", error);
    if (status)
        return status;

    if (redis->url.tls) {
        redis->topology.net.transport = &redis->tls.transport;
        int cancel_state = xf_cancel_hold();
        status = xf_old_tls_init(&redis->tls, options, error);
        xf_cancel_restore(cancel_state);
    } else if (options->tls_ca_file || options->tls_cert_file || options->tls_key_file ||
               options->tls_server_name) {
        status = xf_fail(error, XFETCH_INVALID, "the tls_ options need the scheme rediss://");
    }
    return status;
}

static void init(xf_redis *redis, const xfetch_redis_options *options, xf_text prefix) {
    redis->backend.methods = &METHODS;
    redis->clock.wall_offset_ns = xf_clock_ns(CLOCK_REALTIME) - xf_now_ns();
    redis->clock.offset_ns = redis->clock.wall_offset_ns;
    redis->prefix = (xf_text){memcpy(redis->prefix_bytes, prefix.data, prefix.size), prefix.size};
    xf_net net = {.name = "redis",
                  .allocator = xf_allocator_of(NULL),
                  .connect_timeout_ms = options->connect_timeout_ms,
                  .timeout_ms = options->timeout_ms,
                  .pool_size = options->pool_size};
    xf_topology_init(&redis->topology, &redis->url, &net);
    xf_subscriber_init(&redis->subscriber, &redis->topology, NULL, redis->prefix);
}

xfetch_status xfetch_redis_open(const char *url, const xfetch_redis_options *options,
                                xfetch_backend **backend, xfetch_error *error) {
    if (!backend)
        return xf_fail(error, XFETCH_INVALID, "backend is NULL");
    *backend = NULL;
    if (!url)
        return xf_fail(error, XFETCH_INVALID, "url is NULL");
    xfetch_redis_options full = XFETCH_REDIS_OPTIONS_INIT;
    if (!xf_sized_read(&full, sizeof full, options))
        return xf_fail(error, XFETCH_INVALID,
                       "struct_size is wrong; start from XFETCH_REDIS_OPTIONS_INIT");
    xf_redis *redis = NULL;
    xf_text prefix = xf_text_of(full.prefix ? full.prefix : "xfetch:");
    if (prefix.size >= sizeof redis->prefix_bytes)
        return xf_fail(error, XFETCH_INVALID, "prefix is longer than 255 bytes");

    redis = calloc(1, sizeof *redis);
    if (!redis)
        return xf_fail(error, XFETCH_NO_MEMORY, "out of memory");
    init(redis, &full, prefix);
    xfetch_status status = configure(redis, url, &full, error);
    if (status == XFETCH_OK)
        *backend = &redis->backend;
    else
        close_backend(&redis->backend);
    return status;
}
