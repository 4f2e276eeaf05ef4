/* Parses a Redis address. A pure function, whose errors name a part and never repeat it. */
#ifndef XF_REDIS_URL_H
#define XF_REDIS_URL_H

#include "backends/net/address.h"
#include "backends/net/parameters.h"

#include <xfetch/redis.h>

enum {
    XF_URL_MOST_HOSTS = 32
};

typedef enum xf_redis_mode {
    XF_REDIS_SINGLE, /* or a cluster that has not said so yet */
    XF_REDIS_CLUSTER,
    XF_REDIS_SENTINEL
} xf_redis_mode;

typedef struct xf_login {
    xf_text username, password;
} xf_login;

/* Its texts are empty when not given, and point into `parameters`, so it must not move. */
typedef struct xf_url {
    xf_redis_mode mode;
    bool tls;
    uint64_t database;
    xf_login login, sentinel_login;
    xf_text master;
    size_t host_count;
    xf_address hosts[XF_URL_MOST_HOSTS];
    xf_parameters parameters;
} xf_url;

xfetch_status xf_url_parse(xf_text text, xf_url *url, xfetch_error *error);

/* Lays the URL's parameters over the options, whose strings may then point into `url`. */
void xf_url_override(const xf_url *url, xfetch_redis_options *options);

#endif
