/* xfetch_open_url: chooses a backend by a URL's scheme, and gives it the URL's parameters. */
#include "backends/net/address.h"
#include "backends/net/parameters.h"
#include "base/message.h"
#include "base/sized.h"
#include "os/libc.h"

#include <limits.h>
#include <stdlib.h>
#include <xfetch/memcached.h>
#include <xfetch/redis.h>
#include <xfetch/shm.h>
#include <xfetch/url.h>

/* What a URL says, and the config that it is turning into. */
typedef struct opening {
    const char *url;
    xf_text place; /* the hosts or the path */
    xf_parameters parameters;
    xfetch_config config;
} opening;

typedef xfetch_status open_fn(opening *o, xfetch_error *error);

static xfetch_status open_memory(opening *o, xfetch_error *error) {
    if (o->place.size > 0 && !xf_text_is(o->place, "/"))
        return xf_fail(error, XFETCH_INVALID, "memory:// takes no host or path");
    return XFETCH_OK;
}

static xfetch_status open_shm(opening *o, xfetch_error *error) {
    if (o->place.size > 0 && !xf_is_path(o->place))
        return xf_fail(error, XFETCH_INVALID,
                       "shm:// takes a path that starts with / or ./, as in shm:///dev/shm/app");
    char path[PATH_MAX] = "";
    size_t size = sizeof path - 1;
    xfetch_status status = xf_percent_decode(o->place, "path", path, &size, error);
    if (status != XFETCH_OK)
        return status;
    if (strlen(path) != size)
        return xf_fail(error, XFETCH_INVALID, "the path must not hold a zero byte");

    xfetch_shm_options options = XFETCH_SHM_OPTIONS_INIT;
    XF_OVERRIDE(&o->parameters, XF_SET_BYTES, options.bytes);
    XF_OVERRIDE(&o->parameters, XF_SET_MODE, options.mode);
    return xfetch_shm_open(size > 0 ? path : NULL, &options, &o->config.backend, error);
}

/* This backend reads the whole URL itself. */
static xfetch_status open_redis(opening *o, xfetch_error *error) {
#ifdef XF_HAVE_REDIS
    return xfetch_redis_open(o->url, NULL, &o->config.backend, error);
#else
    (void)o;
    return xf_fail(error, XFETCH_UNSUPPORTED,
                   "this xfetch was built without its Redis backend, which needs hiredis");
#endif
}

static xfetch_status open_memcached(opening *o, xfetch_error *error) {
#ifdef XF_HAVE_MEMCACHED
    xfetch_memcached_options options = XFETCH_MEMCACHED_OPTIONS_INIT;
    XF_OVERRIDE_SERVER_OPTIONS(&o->parameters, &options);
    XF_OVERRIDE_STRING(&o->parameters, XF_SET_USERNAME, options.username);
    XF_OVERRIDE_STRING(&o->parameters, XF_SET_PASSWORD, options.password);
    XF_OVERRIDE(&o->parameters, XF_SET_TLS, options.tls);
    char *servers = strndup(o->place.data, o->place.size);
    if (!servers)
        return xf_fail(error, XFETCH_NO_MEMORY, "out of memory");
    xfetch_status status = xfetch_memcached_open(servers, &options, &o->config.backend, error);
    free(servers);
    return status;
#else
    (void)o;
    return xf_fail(error, XFETCH_UNSUPPORTED,
                   "this xfetch was built without its memcached backend");
#endif
}

static bool is_redis(xf_text scheme) {
    static const char *const starts[] = {"redis", "valkey", "sentinel", "unix"};
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++)
        if (scheme.size >= strlen(starts[i]) &&
            strncasecmp(scheme.data, starts[i], strlen(starts[i])) == 0)
            return true;
    return false;
}

static xfetch_status open_backend(opening *o, xfetch_error *error) {
    static const struct {
        const char *name;
        xf_scheme scheme;
        open_fn *open;
    } backends[] = {{"memory", XF_SCHEME_MEMORY, open_memory},
                    {"shm", XF_SCHEME_SHM, open_shm},
                    {"memcached", XF_SCHEME_MEMCACHED, open_memcached},
                    {"memcache", XF_SCHEME_MEMCACHED, open_memcached}};
    xf_text url = xf_address_unwrap(xf_text_of(o->url)), rest = url,
            scheme = xf_text_cut(&rest, ':');
    bool has_scheme = xf_text_starts(rest, "//");
    if ((is_redis(scheme) && xf_text_starts(rest, "/")) ||
        (!has_scheme && xf_size_before_list(url) < url.size))
        return open_redis(o, error);

    for (size_t i = 0; has_scheme && i < sizeof backends / sizeof *backends; i++) {
        if (!xf_is_any_case(scheme, backends[i].name))
            continue;
        o->place = xf_text_skip(rest, 2);
        xfetch_status status =
            xf_parameters_parse(&o->place, backends[i].scheme, &o->parameters, error);
        if (status != XFETCH_OK)
            return status;
        xf_parameters_configure(&o->parameters, &o->config);
        return backends[i].open(o, error);
    }
    const char *mistake = xf_address_mistake(scheme);
    return xf_fail(
        error, XFETCH_INVALID, "%s",
        mistake ? mistake
                : "the URL must start with memory://, shm://, redis://, rediss://, valkey://, "
                  "unix:// or memcached://");
}

xfetch_status xfetch_open_url(const char *url, const xfetch_config *config, xfetch_cache **cache,
                              xfetch_error *error) {
    if (!cache)
        return xf_fail(error, XFETCH_INVALID, "cache must not be NULL");
    *cache = NULL;
    if (!url)
        return xf_fail(error, XFETCH_INVALID, "the URL is NULL");
    opening o = {.url = url, .config = XFETCH_CONFIG_INIT};
    if (!xf_sized_read(&o.config, sizeof o.config, config))
        return xf_fail(error, XFETCH_INVALID,
                       "struct_size is wrong: start from XFETCH_CONFIG_INIT");
    if (o.config.backend)
        return xf_fail(error, XFETCH_INVALID, "config.backend must be NULL: the URL names one");

    xfetch_status status = open_backend(&o, error);
    xf_explicit_bzero(&o.parameters, sizeof o.parameters);
    return status == XFETCH_OK ? xfetch_open(&o.config, cache, error) : status;
}
