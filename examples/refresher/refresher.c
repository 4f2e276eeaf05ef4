/* A daemon that does all of a fleet's recomputing, on three triggers:
 *
 *   near expiry    "news" is scheduled with XFETCH_AUTO
 *   periodically   "prices" is scheduled with a period
 *   on a miss      a server sends any key, and stores the reply
 *
 * A server that asks holds the key's lease. The daemon therefore answers without calling the cache,
 * where it would wait for that very server. */
#include "open_cache.h"
#include "protocol.h"
#include "signals.h"

#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define THREADS 4
#define NEWS_TTL_MS 1000
#define PRICES_PERIOD_MS 500
#define TTL_MS 600000

/* The expensive work, which no other program contains. */
static reply compute(const char *key, const char *trigger) {
    static atomic_uint edition;
    usleep(100000);
    reply r = {.ttl_ms = strcmp(key, "news") == 0 ? NEWS_TTL_MS : TTL_MS};
    r.size =
        (uint64_t)snprintf(r.value, sizeof r.value, "edition %u, computed %s", ++edition, trigger);
    puts(r.value);
    return r;
}

static int recompute(xfetch_job *job, void *trigger) {
    reply r = compute(xfetch_job_key(job, NULL), trigger);
    xfetch_job_set_ttl(job, r.ttl_ms, XFETCH_AUTO);
    xfetch_job_set(job, r.value, (size_t)r.size);
    return 0;
}

static void keep_warm(xfetch_cache *cache, const char *key, uint64_t period_ms, char *trigger) {
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.stale_if_error_ms = STALE_IF_ERROR_MS;
    xfetch_status status =
        xfetch_schedule(cache, key, strlen(key), &policy, period_ms, recompute, trigger);
    if (status != XFETCH_OK)
        errx(1, "cannot schedule %s: %s", key, xfetch_strerror(status));
}

static void answer(int peer) {
    setsockopt(peer, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){5, 0}, sizeof(struct timeval));
    char key[MAX_KEY_SIZE + 1] = "";
    ssize_t size = recv(peer, key, MAX_KEY_SIZE, MSG_TRUNC);
    if (size > 0 && size <= MAX_KEY_SIZE) {
        reply r = compute(key, "on a miss");
        send(peer, &r, sizeof r, MSG_NOSIGNAL);
    }
    close(peer);
}

static void *answer_misses(void *listener) {
    for (;;) {
        int peer = accept4(*(int *)listener, NULL, NULL, SOCK_CLOEXEC);
        if (peer >= 0)
            answer(peer);
        else if (errno == EINVAL) /* The listener was shut down. */
            return NULL;
    }
}

static int listen_at(const char *path) {
    struct sockaddr_un address = socket_address(path);
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (listener < 0)
        err(1, "socket");
    /* A daemon that was killed leaves its socket behind. */
    struct stat file;
    if (lstat(path, &file) == 0 && S_ISSOCK(file.st_mode) &&
        connect(listener, (struct sockaddr *)&address, sizeof address) && errno == ECONNREFUSED)
        unlink(path);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, SOMAXCONN))
        err(1, "cannot listen at %s", path);
    return listener;
}

int main(int argc, char **argv) {
    const char *backend = DEFAULT_BACKEND, *path = DEFAULT_SOCKET;
    const flag flags[] = {{"backend", "the shared cache", .text = &backend},
                          {"socket", "where servers send their misses", .text = &path},
                          {0}};
    parse_flags(argc, argv, "Does all the recomputing for a fleet of servers.", flags);
    setvbuf(stdout, NULL, _IOLBF, 0);
    sigset_t stop = block_stop_signals();

    xfetch_cache *cache = open_cache(backend, (xfetch_config)XFETCH_CONFIG_INIT);
    int listener = listen_at(path);
    keep_warm(cache, "news", XFETCH_AUTO, "near expiry");
    keep_warm(cache, "prices", PRICES_PERIOD_MS, "periodically");
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], NULL, answer_misses, &listener) != 0)
            errx(1, "cannot start a thread");
    puts("Ready");

    sigwait(&stop, &(int){0});
    unlink(path);
    shutdown(listener, SHUT_RDWR);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    close(listener);
    xfetch_close(cache);
    return 0;
}
