/* HTTP on libuv's default loop: a client on libcurl, and a server on libmicrohttpd. Neither knows
 * of the cache. Both end the program when memory runs out. */
#ifndef EXAMPLES_HTTP_H
#define EXAMPLES_HTTP_H

#include <curl/curl.h>
#include <err.h>
#include <stdint.h>

static inline void *need(void *made) {
    if (!made)
        errx(1, "out of memory");
    return made;
}

/* ---- client.c ---- */

typedef struct reply {
    int code;           /* 502 or 504 when the upstream gave none */
    const char *reason; /* the same in words */
    char *body;
    size_t size;
    uint64_t retry_after_ms; /* 0 without a Retry-After */
    CURL *transfer;
} reply;

/* The reply is valid until this returns. */
typedef void reply_fn(const reply *r, void *arg);

void client_open(void);
void client_close(void);
/* `token` and `etag` may be NULL. All strings are copied. */
void client_get(const char *url, const char *token, const char *etag, uint64_t timeout_ms,
                reply_fn *done, void *arg);
/* The first header of that name, or "". It is valid until the next call. */
const char *reply_header(const reply *r, const char *name);

/* ---- server.c ---- */

typedef struct request request;

/* Must call respond() once, now or later. `target` is the path and query, as they were sent. */
typedef void request_fn(request *r, const char *method, const char *target);

/* Listens on loopback, and prints its address. */
void server_open(unsigned port, request_fn *handler);
/* Every request must have been given its response. */
void server_close(void);
/* Copies everything. `headers` has names and values in turn, and then NULL. */
void respond(request *r, int code, const char *const *headers, const void *body, size_t size);

#endif
