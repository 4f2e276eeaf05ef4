/* A prefork FastCGI server. The master opens one cache in shared memory and forks its workers, so a
 * page is rendered once for all of them, and an invalidation reaches them all.
 *
 *     GET /pages/NAME      the page
 *     DELETE /pages/NAME   invalidates it
 *     GET /metrics         counters, added up over the workers */
#include "metrics.h"
#include "open_cache.h"
#include "options.h"
#include "signals.h"

#include <err.h>
#include <fcgiapp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGES "/pages/"

static xfetch_cache *cache;
static unsigned render_ms = 20;
static int listener;

static int render(xfetch_job *job, void *unused) {
    (void)unused;
    nanosleep(&(struct timespec){render_ms / 1000, render_ms % 1000 * 1000000L}, NULL);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    char page[80];
    int length = snprintf(page, sizeof page, "Rendered by worker %d at %lld.%09ld\n", getpid(),
                          (long long)now.tv_sec, now.tv_nsec);
    return xfetch_job_set(job, page, (size_t)length) != XFETCH_OK;
}

static void respond(FCGX_Request *request, int code, const char *body) {
    metrics_publish(cache);
    FCGX_FPrintF(request->out, "Status: %d\r\nContent-Type: text/plain\r\nX-Worker: %d\r\n\r\n",
                 code, getpid());
    FCGX_PutS(body, request->out);
}

static void get_page(FCGX_Request *request, const char *path) {
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.ttl_ms = 3600000;
    xfetch_value page;
    xfetch_status status = xfetch_get(cache, path, strlen(path), &policy, render, NULL, &page);
    if (status == XFETCH_OK)
        respond(request, 200, page.data);
    else
        respond(request, 503, xfetch_strerror(status));
    xfetch_release(&page);
}

static void handle(FCGX_Request *request) {
    const char *method = FCGX_GetParam("REQUEST_METHOD", request->envp);
    const char *path = FCGX_GetParam("DOCUMENT_URI", request->envp);
    if (!method || !path)
        respond(request, 400, "");
    else if (strcmp(path, "/metrics") == 0)
        respond(request, 200, metrics_page(cache));
    else if (strncmp(path, PAGES, strlen(PAGES)) != 0)
        respond(request, 404, "");
    else if (strcmp(method, "GET") == 0)
        get_page(request, path);
    else if (strcmp(method, "DELETE") == 0)
        respond(request, xfetch_invalidate(cache, path, strlen(path)) == XFETCH_OK ? 204 : 503, "");
    else
        respond(request, 405, "");
}

/* A worker needs no good order to stop in: it may be killed at any moment. */
static pid_t start_worker(unsigned number) {
    pid_t master = getpid(), worker = fork();
    if (worker < 0)
        err(1, "fork");
    if (worker > 0)
        return worker;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    metrics_join(number);
    FCGX_Request request;
    FCGX_InitRequest(&request, listener, 0);
    while (getppid() == master && FCGX_Accept_r(&request) >= 0)
        handle(&request);
    _exit(1);
}

/* Replaces workers that die, until the master is told to stop. */
static void supervise(unsigned count) {
    sigset_t signals = block_stop_signals();
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    pid_t workers[MAX_WORKERS];
    for (unsigned i = 0; i < count; i++)
        workers[i] = start_worker(i);
    warnx("%u workers are ready", count);

    for (int signal_number; sigwait(&signals, &signal_number) == 0 && signal_number == SIGCHLD;)
        for (unsigned i = 0; i < count; i++)
            if (waitpid(workers[i], NULL, WNOHANG) > 0)
                workers[i] = start_worker(i);
    for (unsigned i = 0; i < count; i++) {
        kill(workers[i], SIGKILL);
        waitpid(workers[i], NULL, 0);
    }
}

int main(int argc, char **argv) {
    const char *socket_path = NULL;
    unsigned workers = 8;
    bool separate = false;
    const flag flags[] = {
        {"socket", "the Unix socket to make for the web server", .text = &socket_path},
        {"workers", "processes", .count = &workers, .min = 1, .max = MAX_WORKERS},
        {"render", "milliseconds to render a page", .count = &render_ms, .max = 60000},
        {"separate", "give each worker a memory cache of its own", .given = &separate},
        {0}};
    parse_flags(argc, argv, "A prefork FastCGI server whose workers share one cache.", flags);
    /* libfcgi takes anything with a colon for a TCP address. */
    if (!socket_path || strchr(socket_path, ':'))
        usage_error("--socket takes a path, without a colon");

    listener = FCGX_Init() == 0 ? FCGX_OpenSocket(socket_path, 1024) : -1;
    if (listener < 0)
        err(1, "cannot listen on %s", socket_path);
    /* A region without a name is shared with the workers, which are forked after this. */
    cache = open_cache(separate ? "memory://" : "shm://", (xfetch_config)XFETCH_CONFIG_INIT);
    metrics_open(workers);
    supervise(workers);
    xfetch_close(cache);
    return 0;
}
