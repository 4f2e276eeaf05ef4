/* The Redis backend's state. Its settings are fixed once it is attached. */
#ifndef XF_REDIS_REDIS_H
#define XF_REDIS_REDIS_H

#include "backends/net/sizes.h"
#include "backends/redis/clock.h"
#include "backends/redis/topology.h"
#include "backends/redis/url.h"

#include <xfetch/redis.h>

typedef struct xf_redis {
    xfetch_backend backend;
    xf_server_clock clock;
    xf_text prefix;
    xf_net net;
    xf_client *client;
    const xfetch_host *host;
    xf_topology topology;
    xf_listening listening;

    xfetch_redis_credentials_fn *credentials;
    void *credentials_user;
    bool notices;
    char prefix_bytes[256], client_name[256];
    char process[80]; /* its id and its host's name, which go with each lease */
    xf_url url;
    xf_sizes sizes;
} xf_redis;

static inline xf_redis *xf_redis_of(xfetch_backend *backend) {
    return (xf_redis *)backend;
}

/* The key in a name that a server gave. False if no key of this cache has that name. */
static inline bool xf_redis_key_of(const xf_redis *redis, const xf_reply *name, xf_text *key) {
    xf_text text = xf_reply_text(name), prefix = redis->prefix;
    if (name->type != XF_REPLY_STRING || text.size < prefix.size ||
        memcmp(text.data, prefix.data, prefix.size) != 0)
        return false;
    *key = xf_text_skip(text, prefix.size);
    return key->size <= XFETCH_MAX_KEY_SIZE;
}

/* Methods in scan.c, inspect.c and check.c. */
xfetch_status xf_redis_clear(xfetch_backend *backend);
xfetch_status xf_redis_list(xfetch_backend *backend, xfetch_key_fn *visit, void *arg);
void xf_redis_inspect(xfetch_backend *backend, xfetch_inspection *const *inspections, size_t count);
void xf_redis_check(xfetch_backend *backend, xfetch_finding_fn *report, void *arg);

#endif
