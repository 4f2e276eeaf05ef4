/* A serving process with no recompute code. It answers each line of its input as a key.
 *
 * On a miss its callback only asks the refresher. The key's lease lets one callback run in the
 * whole fleet, so the refresher is asked once however many servers miss. */
#include "open_cache.h"
#include "protocol.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int exchange(int fd, const struct sockaddr_un *address, const xfetch_job *job, reply *r) {
    size_t key_size;
    const void *key = xfetch_job_key(job, &key_size);
    if (key_size == 0 || key_size > MAX_KEY_SIZE)
        return EMSGSIZE;
    uint64_t limit_ms = xfetch_job_remaining_ms(job) + 1; /* To a socket, 0 is for ever. */
    struct timeval limit = {(time_t)(limit_ms / 1000), (suseconds_t)(limit_ms % 1000 * 1000)};
    if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) ||
        connect(fd, (const struct sockaddr *)address, sizeof *address) ||
        send(fd, key, key_size, MSG_NOSIGNAL) < 0)
        return errno;
    ssize_t size = recv(fd, r, sizeof *r, 0);
    if (size < 0)
        return errno;
    return size == sizeof *r && r->size <= sizeof r->value ? 0 : EPROTO;
}

static int ask_refresher(xfetch_job *job, void *address) {
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return errno;
    reply r = {0};
    int error = exchange(fd, address, job, &r);
    close(fd);
    if (!error) {
        xfetch_job_set_ttl(job, r.ttl_ms, XFETCH_AUTO);
        xfetch_job_set(job, r.value, (size_t)r.size);
    }
    return error;
}

static void serve(xfetch_cache *cache, const char *key, struct sockaddr_un *refresher) {
    static const char *const sources[] = {[XFETCH_FROM_NONE] = "failed",
                                          [XFETCH_FROM_CACHE] = "hit",
                                          [XFETCH_FROM_STALE] = "stale",
                                          [XFETCH_FROM_RECOMPUTE] = "asked",
                                          [XFETCH_FROM_WAIT] = "waited"};
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.strategy = XFETCH_LOCK; /* Refreshing early is the refresher's job. */
    policy.stale_if_error_ms = STALE_IF_ERROR_MS;
    policy.recompute_ms = 10000;

    xfetch_value value;
    xfetch_status status =
        xfetch_get(cache, key, strlen(key), &policy, ask_refresher, refresher, &value);
    printf("%-7s %-7s %s", key, sources[value.source],
           status == XFETCH_OK ? (const char *)value.data : xfetch_strerror(status));
    if (value.error)
        printf(" (refresher: %s)", strerror(value.error));
    putchar('\n');
    fflush(stdout);
    xfetch_release(&value);
}

int main(int argc, char **argv) {
    const char *backend = DEFAULT_BACKEND, *path = DEFAULT_SOCKET;
    const flag flags[] = {{"backend", "the shared cache", .text = &backend},
                          {"socket", "where the refresher listens", .text = &path},
                          {0}};
    parse_flags(argc, argv, "Prints the value of each key on standard input, one a line.", flags);
    struct sockaddr_un refresher = socket_address(path);
    xfetch_cache *cache = open_cache(backend, (xfetch_config)XFETCH_CONFIG_INIT);

    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        line[strcspn(line, "\r\n")] = '\0';
        serve(cache, line, &refresher);
    }
    free(line);
    xfetch_close(cache);
    return 0;
}
