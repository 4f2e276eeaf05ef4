/* Opens the cache and runs one action on it. `check` is here, since it takes over the log. */
#include "backends/net/parameters.h"
#include "command/command.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xfetch/url.h>

/* Whether `check` has printed an error. The library's threads may log one. */
static _Atomic bool found_error;

static void report(xfetch_log_level level, const char *topic, const char *message, void *arg) {
    const arguments *a = arg;
    if (level == XFETCH_LOG_ERROR)
        found_error = true;
    print_finding(level, topic, message, a->json);
}

int run_check(xfetch_cache *cache, const arguments *a) {
    return xfetch_check(cache, report, (void *)a) == XFETCH_OK ? 0 : EXIT_FAILED;
}

static int show_origin(const xfetch_origin_state *state, void *a) {
    print_origin(state, ((const arguments *)a)->json);
    return 0;
}

int run_origins(xfetch_cache *cache, const arguments *a) {
    char name[XFETCH_MAX_ORIGIN_SIZE + 2] = "";
    bool named = a->keys.count > 0;
    if (named)
        snprintf(name, sizeof name, "%.*s", (int)a->keys.items[0].size, a->keys.items[0].data);
    xfetch_status status =
        xfetch_shared_origins(cache, named ? name : NULL, show_origin, (void *)a);
    if (status == XFETCH_UNSUPPORTED && !named)
        return complain(EXIT_UNSUPPORTED, "this backend cannot list its keys: name an origin, or "
                                          "give '' for the unnamed one");
    return report_status(status, "cannot read the origins");
}

/* Why a server cannot be used, such as a wrong password, arrives here. */
static void log_line(void *user, xfetch_log_level level, const char *message) {
    const arguments *a = user;
    if (a->action->run == run_check)
        report(level, "connection", message, user);
    else
        complain(0, "%s", message);
}

/* Whether a URL is for shared memory. If so, `path` gets its file, or stays empty. */
static bool names_region(xf_text url, char path[PATH_MAX]) {
    size_t size = PATH_MAX - 1;
    if (!xf_is_any_case(xf_text_cut(&url, ':'), "shm") || !xf_text_starts(url, "//"))
        return false;
    url = xf_text_skip(url, 2);
    xf_percent_decode(xf_text_cut(&url, '?'), "path", path, &size, NULL);
    return true;
}

int open_cache(const arguments *a, xfetch_cache **cache) {
    bool gets = a->action->run == run_get;
    xf_text url = xf_text_trim(xf_text_of(a->url)), rest = url;
    char path[PATH_MAX] = "";
    bool is_private =
        names_region(url, path) ? !path[0] : xf_is_any_case(xf_text_cut(&rest, ':'), "memory");
    if (is_private && !gets && a->action->run != run_check)
        return complain(EXIT_UNSUPPORTED, "only its own process can see a cache with that URL");

    /* Opening a missing or empty file makes a region of it. One made before its program starts
     * could have the wrong size or owner, and keep that program from opening it. */
    struct stat file = {0};
    bool missing = path[0] && (stat(path, &file) == 0 ? file.st_size == 0 : errno == ENOENT);
    if (missing && !gets && a->action->run != run_set)
        return complain(EXIT_FAILED, "there is no region at %s", xf_quote(path, strlen(path)).text);

    xfetch_config config = XFETCH_CONFIG_INIT;
    config.log = log_line;
    config.adaptive_limit = 0; /* A command's failures say nothing of its programs' origin. */
    config.user = (void *)a;
    config.tags = gets && a->tags.count > 0;
    xfetch_error error;
    xfetch_status status = xfetch_open_url(a->url, &config, cache, &error);
    if (status != XFETCH_OK)
        return complain(gets ? EXIT_GET_FAILED : exit_status_for(status), "%s", error.message);
    return 0;
}

static int open_and_run(const arguments *a) {
    bool gets = a->action->run == run_get;
    xfetch_cache *cache = NULL;
    int exit_status = open_cache(a, &cache);
    if (exit_status != 0)
        return exit_status;
    exit_status = a->action->run(cache, a);
    if (!gets)
        xfetch_close(cache);
    if (fflush(stdout) != 0 || ferror(stdout))
        return complain(gets ? EXIT_GET_FAILED : EXIT_FAILED, "cannot write the output");
    return found_error ? EXIT_FAILED : exit_status;
}

/* A region or a socket must not take the number of a closed standard stream, or the output would go
 * into it. These stand-ins can still not be read or written. */
static bool reserve_standard_streams(void) {
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", fd ? O_RDONLY : O_WRONLY) != fd)
            return false;
    return true;
}

int main(int argc, char **argv) {
    if (!reserve_standard_streams())
        return EXIT_FAILED;
    arguments a = read_arguments(argc, argv);
    int exit_status = open_and_run(&a);
    free_arguments(&a);
    return exit_status;
}
