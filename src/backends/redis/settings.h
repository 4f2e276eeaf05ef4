/* What every part of the Redis backend reads. It is fixed once the backend is attached. */
#ifndef XF_REDIS_SETTINGS_H
#define XF_REDIS_SETTINGS_H

#include "backends/net/client.h"
#include "backends/redis/reply.h"
#include "backends/redis/url.h"

#include <xfetch/backend.h>

enum {
    XF_LONGEST_PREFIX = 255
};

typedef struct xf_redis_settings {
    xf_text prefix, client_name;
    xf_net net;
    xf_client *client;
    const xfetch_host *host;
    xfetch_redis_credentials_fn *credentials;
    void *credentials_user;
    bool notices;
    char process[80]; /* its id and its host's name, which go with each lease */
    xf_url url;       /* whose parameters hold the bytes of every text here */
} xf_redis_settings;

/* The key in a name that a server gave. False if no key of this cache has that name. */
static inline bool xf_redis_key_of(const xf_redis_settings *settings, const xf_reply *name,
                                   xf_text *key) {
    xf_text text = xf_reply_text(name), prefix = settings->prefix;
    if (name->type != XF_REPLY_STRING || text.size < prefix.size ||
        memcmp(text.data, prefix.data, prefix.size) != 0)
        return false;
    *key = xf_text_skip(text, prefix.size);
    return key->size <= XFETCH_MAX_KEY_SIZE;
}

#endif
