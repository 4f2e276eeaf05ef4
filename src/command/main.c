/* Opens the cache and runs one action on it. `check` is here, since it takes over the log. */
#include "backends/net/parameters.h"
#include "command/command.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>
#include <xfetch/url.h>

static void report(xfetch_log_level level, const char *topic, const char *message, void *arg) {
    const arguments *a = arg;
    print_finding(level, topic, message, a->json);
}

int run_check(xfetch_cache *cache, const arguments *a) {
    return xfetch_check(cache, report, (void *)a) == XFETCH_OK ? 0 : EXIT_FAILED;
}

/* Why a server cannot be used, such as a wrong password, arrives here. */
static void log_line(void *user, xfetch_log_level level, const char *message) {
    const arguments *a = user;
    if (a->action->run == run_check)
        report(level, "connection", message, user);
    else
        complain(0, "%s", message);
}

/* Opening a mistyped path would make an empty region. One made before its program starts could
 * have the wrong size or owner, and keep that program from opening it. */
static bool names_missing_region(xf_text url) {
    char path[PATH_MAX] = "";
    size_t size = sizeof path - 1;
    if (!xf_is_any_case(xf_text_cut(&url, ':'), "shm") || !xf_text_starts(url, "//"))
        return false;
    url = xf_text_skip(url, 2);
    return xf_is_path(url) &&
           xf_percent_decode(xf_text_cut(&url, '?'), "path", path, &size, NULL) == XFETCH_OK &&
           access(path, F_OK) != 0 && errno == ENOENT;
}

static int open_and_run(arguments *a) {
    bool gets = a->action->run == run_get;
    xf_text url = xf_text_trim(xf_text_of(a->url));
    if (!gets && names_missing_region(url))
        return complain(EXIT_FAILED, "there is no region at that path");
    if (!gets && a->action->run != run_check && xf_is_any_case(xf_text_cut(&url, ':'), "memory"))
        return complain(EXIT_UNSUPPORTED, "only its own process can see a cache in memory://");

    xfetch_config config = XFETCH_CONFIG_INIT;
    config.log = log_line;
    config.user = a;
    config.tags = gets && a->tags.count > 0;
    xfetch_cache *cache;
    xfetch_error error;
    xfetch_status status = xfetch_open_url(a->url, &config, &cache, &error);
    if (status != XFETCH_OK)
        return complain(gets ? EXIT_GET_FAILED : exit_status_for(status), "%s", error.message);
    int exit_status = a->action->run(cache, a);
    xfetch_close(cache);
    if (fflush(stdout) != 0 || ferror(stdout))
        return complain(gets ? EXIT_GET_FAILED : EXIT_FAILED, "cannot write the output");
    return exit_status;
}

int main(int argc, char **argv) {
    arguments a = read_arguments(argc, argv);
    int exit_status = open_and_run(&a);
    free_arguments(&a);
    return exit_status;
}
