/* Opens and closes the Redis backend. It and its peers come from calloc, since the cache's
 * allocator is not known until attach. Connections, commands and records go through the hooks. */
#include "backends/redis/redis.h"

#include "backends/common/methods.h"
#include "backends/common/report.h"
#include "backends/net/tls.h"
#include "backends/redis/dispatch.h"
#include "base/sized.h"
#include "os/libc.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void watch(xfetch_backend *backend, const void *key, size_t key_size) {
    (void)key, (void)key_size; /* one channel carries every key */
    xf_listeners_start(xf_redis_of(backend), XF_LISTENER_WAKE);
}

static void listen_for_notices(xfetch_backend *backend) {
    xf_redis *redis = xf_redis_of(backend);
    if (redis->notices)
        xf_listeners_start(redis, XF_LISTENER_NOTICES);
}

static void name_process(xf_redis *redis) {
    xfetch_holder self = xf_this_holder();
    (void)snprintf(redis->process, sizeof redis->process, "%" PRIu32 " %s", self.pid, self.host);
}

static void attach(xfetch_backend *backend, const xfetch_host *host) {
    xf_redis *redis = xf_redis_of(backend);
    redis->net.config = host->config;
    redis->net.allocator = xf_allocator_of(host->config);
    redis->host = host;
    name_process(redis);
}

static void after_fork(xfetch_backend *backend) {
    xf_redis *redis = xf_redis_of(backend);
    name_process(redis);
    xf_tls_after_fork(redis->net.tls);
    xf_topology_after_fork(&redis->topology);
    xf_client_after_fork(redis->client);
    redis->clock.fetching = false;
    for (size_t kind = 0; kind < XF_LISTENER_KINDS; kind++)
        redis->listening.wanted[kind] = false;
}

static void close_backend(xfetch_backend *backend) {
    xf_redis *redis = xf_redis_of(backend);
    xf_client_free(redis->client);
    xf_topology_destroy(&redis->topology);
    xf_tls_close(redis->net.tls);
    xf_explicit_bzero(&redis->url, sizeof redis->url);
    free(redis);
}

static void configure_cache(xfetch_backend *backend, xfetch_config *config) {
    xf_parameters_configure(&xf_redis_of(backend)->url.parameters, config);
}

static const xfetch_backend_methods METHODS = {
    .struct_size = sizeof METHODS,
    XF_BLOCKING_METHODS,
    .watch = watch,
    .now_ns = xf_redis_now_ns,
    .configure = configure_cache,
    .attach = attach,
    .after_fork = after_fork,
    .close = close_backend,
    .perform = xf_redis_perform,
    .submit = xf_redis_submit,
    .listen = listen_for_notices,
    .clear = xf_redis_clear,
    .inspect = xf_redis_inspect,
    .list = xf_redis_list,
    .check = xf_redis_check,
    .last_kind = XFETCH_OP_REMOVE_IF,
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

static xfetch_status copy_names(xf_redis *redis, const xfetch_redis_options *options,
                                xfetch_error *error) {
    xf_text prefix = xf_text_of(options->prefix ? options->prefix : "xfetch:");
    xf_text name = xf_text_of(options->client_name ? options->client_name : "xfetch");
    if (prefix.size >= sizeof redis->prefix_bytes)
        return xf_fail(error, XFETCH_INVALID, "prefix is longer than 255 bytes");
    if (name.size >= sizeof redis->client_name)
        return xf_fail(error, XFETCH_INVALID, "client_name is longer than 255 bytes");
    for (size_t i = 0; i < name.size; i++)
        if (name.data[i] < '!' || name.data[i] > '~')
            return xf_fail(error, XFETCH_INVALID,
                           "client_name must be printable ASCII, with no space");
    memcpy(redis->prefix_bytes, prefix.data, prefix.size);
    redis->prefix = (xf_text){redis->prefix_bytes, prefix.size};
    memcpy(redis->client_name, name.data, name.size);
    return XFETCH_OK;
}

static xfetch_status open_tls(xf_redis *redis, const xfetch_redis_options *options,
                              xfetch_error *error) {
    xf_tls_options tls = {.ca_file = options->tls_ca_file,
                          .cert_file = options->tls_cert_file,
                          .key_file = options->tls_key_file,
                          .server_name = options->tls_server_name,
                          .pinned_file = options->tls_pinned_file};
    if (redis->url.tls)
        return xf_tls_open(&tls, &redis->net.tls, error);
    if (xf_tls_options_given(&tls))
        return xf_fail(error, XFETCH_INVALID, "the tls_ options need the scheme rediss://");
    return XFETCH_OK;
}

static xfetch_status configure(xf_redis *redis, const char *url, xfetch_redis_options *options,
                               xfetch_error *error) {
    redis->backend.methods = &METHODS;
    xfetch_status status = xf_url_parse(xf_text_of(url), &redis->url, error);
    xf_url_override(&redis->url, options);
    redis->net = (xf_net){.name = "redis",
                          .allocator = xf_allocator_of(NULL),
                          .connect_timeout_ms = options->connect_timeout_ms,
                          .timeout_ms = options->timeout_ms,
                          .pool_size = options->pool_size};
    redis->credentials = options->credentials;
    redis->credentials_user = options->credentials_user;
    redis->notices = options->notices != 0;
    xf_clock_init(&redis->clock);

    if (!status)
        status = copy_names(redis, options, error);
    if (!status)
        status = xf_net_check(&redis->net, error);
    if (!status)
        status = override(&redis->url.login.username, options->username, "username", error);
    if (!status)
        status = override(&redis->url.login.password, options->password, "password", error);
    if (!status)
        status = open_tls(redis, options, error);
    if (status)
        return status;
    redis->client = xf_client_new(&redis->net);
    if (!redis->client || !xf_topology_init(&redis->topology, redis))
        return xf_fail(error, XFETCH_NO_MEMORY, "out of memory");
    return XFETCH_OK;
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

    xf_redis *redis = calloc(1, sizeof *redis);
    if (!redis)
        return xf_fail(error, XFETCH_NO_MEMORY, "out of memory");
    xfetch_status status = configure(redis, url, &full, error);
    if (status == XFETCH_OK)
        *backend = &redis->backend;
    else
        close_backend(&redis->backend);
    return status;
}
