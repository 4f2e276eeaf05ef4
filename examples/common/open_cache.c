#include "open_cache.h"

#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <xfetch/url.h>

/* One write, so that the lines of several processes do not mix. */
static void log_line(void *user, xfetch_log_level level, const char *message) {
    (void)user;
    (void)level;
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, message);
}

xfetch_cache *open_cache(const char *url, xfetch_config config) {
    config.log = config.log ? config.log : log_line;
    xfetch_cache *cache;
    xfetch_error error;
    if (xfetch_open_url(url, &config, &cache, &error) != XFETCH_OK)
        errx(2, "--backend: %s", error.message);
    return cache;
}
