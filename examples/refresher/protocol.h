/* What a server and the refresher say over a Unix packet socket: one key, then one reply. */
#ifndef EXAMPLES_PROTOCOL_H
#define EXAMPLES_PROTOCOL_H

#include "options.h"

#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#define MAX_KEY_SIZE 200
#define DEFAULT_BACKEND "redis://127.0.0.1:6379?prefix=news:"
#define DEFAULT_SOCKET "refresher.sock"

/* Whoever writes a value fixes how long it is kept, so both programs use this window. */
#define STALE_IF_ERROR_MS 600000

typedef struct reply {
    uint64_t ttl_ms;
    uint64_t size;
    char value[512];
} reply;

static inline struct sockaddr_un socket_address(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!*path || strlen(path) >= sizeof address.sun_path)
        usage_error("--socket takes a path of 1 to %zu bytes", sizeof address.sun_path - 1);
    memcpy(address.sun_path, path, strlen(path));
    return address;
}

#endif
