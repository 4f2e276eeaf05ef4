/* Opens and closes the Redis backend. It and its peers come from calloc, since the cache's
 * allocator is not known until attach. Connections, commands and records go through the hooks. */
#include "backends/common/methods.h"
#include "backends/common/report.h"
#include "backends/net/tls.h"
#include "backends/redis/dispatch.h"
#include "backends/redis/inspect.h"
#include "base/sized.h"
#include "os/libc.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void watch(xfetch_backend *backend, const void *key, size_t key_size) {
    (void)key, (void)key_size; /* one channel carries every key */
    xf_listeners_start(&xf_redis_of(backend)->listeners, XF_LISTENER_WAKE);
}

static void listen_for_notices(xfetch_backend *backend) {
    xf_redis *redis = xf_redis_of(backend);
    if (redis->settings.notices)
        xf_listeners_start(&redis->listeners, XF_LISTENER_NOTICES);
}

static uint64_t now_ns(xfetch_backend *backend) {
    return xf_clock_now_ns(&xf_redis_of(backend)->time.clock);
}

static void name_process(xf_redis_settings *settings) {
    xfetch_holder self = xf_this_holder();
    (void)snprintf(settings->process, sizeof settings->process, "%" PRIu32 " %s", self.pid,
                   self.host);
}

static void attach(xfetch_backend *backend, const xfetch_host *host) {
    xf_redis_settings *settings = &xf_redis_of(backend)->settings;
    settings->net.config = host->config;
    settings->net.allocator = xf_allocator_of(host->config);
    settings->host = host;
    name_process(settings);
}

static void after_fork(xfetch_backend *backend) {
    xf_redis *redis = xf_redis_of(backend);
    name_process(&redis->settings);
    xf_topology_after_fork(&redis->topology);
    xf_listeners_after_fork(&redis->listeners);
    xf_client_after_fork(redis->settings.client);
    redis->time.fetching = false;
}

static void close_backend(xfetch_backend *backend) {
    xf_redis *redis = xf_redis_of(backend);
    redis->listeners.closing = true;
    xf_client_free(redis->settings.client);
    xf_listeners_destroy(&redis->listeners);
    xf_topology_destroy(&redis->topology);
    xf_tls_close(redis->settings.net.tls);
    xf_explicit_bzero(&redis->settings.url, sizeof redis->settings.url);
    free(redis);
}

static void configure_cache(xfetch_backend *backend, xfetch_config *config) {
    xf_parameters_configure(&xf_redis_of(backend)->settings.url.parameters, config);
}

static const xfetch_backend_methods METHODS = {
    .struct_size = sizeof METHODS,
    XF_BLOCKING_METHODS,
    .watch = watch,
    .now_ns = now_ns,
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

/* Copies each string that is given, or else its default, to where the URL's own are kept. */
static xfetch_status copy_strings(xf_redis_settings *settings, const xfetch_redis_options *options,
                                  xfetch_error *error) {
    xf_url *url = &settings->url;
    const struct {
        xf_setting setting;
        const char *name, *given;
        xf_text *copy;
        size_t most;
    } strings[] = {
        {XF_SET_PREFIX, "prefix", options->prefix ? options->prefix : "xfetch:", &settings->prefix,
         XF_LONGEST_PREFIX},
        {XF_SET_CLIENT_NAME, "client_name", options->client_name ? options->client_name : "xfetch",
         &settings->client_name, 255},
        {XF_SET_USERNAME, "username", options->username, &url->login.username, SIZE_MAX},
        {XF_SET_PASSWORD, "password", options->password, &url->login.password, SIZE_MAX}};
    for (size_t i = 0; i < sizeof strings / sizeof *strings; i++) {
        if (!strings[i].given)
            continue;
        xf_text text = xf_text_of(strings[i].given);
        if (text.size > strings[i].most)
            return xf_fail(error, XFETCH_INVALID, "%s is longer than %zu bytes", strings[i].name,
                           strings[i].most);
        xfetch_status status = xf_parameter_keep(&url->parameters, strings[i].setting,
                                                 strings[i].name, text, false, error);
        if (status != XFETCH_OK)
            return status;
        *strings[i].copy = xf_parameter_text(&url->parameters, strings[i].setting);
    }
    for (const char *at = settings->client_name.data; *at; at++)
        if (*at < '!' || *at > '~')
            return xf_fail(error, XFETCH_INVALID,
                           "client_name must be printable ASCII, with no space");
    return XFETCH_OK;
}

static const char *first_host_name(const xf_url *url) {
    for (const xf_address *each = url->hosts; each < url->hosts + url->host_count; each++)
        if (!strchr(each->host, ':') && each->host[strspn(each->host, "0123456789.")])
            return each->host;
    return NULL;
}

static xfetch_status open_tls(xf_redis_settings *settings, const xfetch_redis_options *options,
                              xfetch_error *error) {
    xf_tls_options tls = {XF_TLS_FILES(options), first_host_name(&settings->url)};
    if (settings->url.tls)
        return xf_tls_open(&tls, &settings->net.tls, error);
    if (xf_tls_options_given(&tls))
        return xf_fail(error, XFETCH_INVALID, "the tls_ options need the scheme rediss://");
    return XFETCH_OK;
}

static xfetch_status configure(xf_redis *redis, const char *url, xfetch_redis_options *options,
                               xfetch_error *error) {
    xf_redis_settings *settings = &redis->settings;
    redis->backend.methods = &METHODS;
    xf_clock_init(&redis->time.clock);
    xf_listeners_init(&redis->listeners, &redis->topology);
    xfetch_status status = xf_url_parse(xf_text_of(url), &settings->url, error);
    xf_url_override(&settings->url, options);
    settings->net = (xf_net){.name = "redis",
                             .allocator = xf_allocator_of(NULL),
                             .connect_timeout_ms = options->connect_timeout_ms,
                             .timeout_ms = options->timeout_ms,
                             .pool_size = options->pool_size};
    settings->credentials = options->credentials;
    settings->credentials_user = options->credentials_user;
    settings->notices = options->notices != 0;

    if (!status)
        status = copy_strings(settings, options, error);
    if (!status)
        status = xf_net_check(&settings->net, error);
    if (!status)
        status = open_tls(settings, options, error);
    if (status)
        return status;
    settings->client = xf_client_new(&settings->net);
    if (!settings->client || !xf_topology_init(&redis->topology, settings, &redis->time))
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
