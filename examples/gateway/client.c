/* Drives libcurl from libuv. libcurl says which sockets and which time to wait for. */
#include "http.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <uv.h>

typedef struct transfer {
    reply reply;
    FILE *body;
    struct curl_slist *headers;
    reply_fn *done;
    void *arg;
} transfer;

static CURLM *transfers;
static uv_timer_t timer;

static void finish(CURL *easy, CURLcode result) {
    void *private;
    long code;
    curl_off_t retry_after_s;
    curl_easy_getinfo(easy, CURLINFO_PRIVATE, &private);
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &code);
    curl_easy_getinfo(easy, CURLINFO_RETRY_AFTER, &retry_after_s);
    curl_multi_remove_handle(transfers, easy);
    transfer *t = private;
    fclose(t->body);
    if (result != CURLE_OK)
        code = result == CURLE_OPERATION_TIMEDOUT ? 504 : 502;
    t->reply.code = (int)code;
    t->reply.reason =
        result == CURLE_OK ? MHD_get_reason_phrase_for((unsigned)code) : curl_easy_strerror(result);
    if (retry_after_s > 0) /* No upstream gets to shut us out for more than an hour. */
        t->reply.retry_after_ms = (uint64_t)(retry_after_s < 3600 ? retry_after_s : 3600) * 1000;
    t->done(&t->reply, t->arg);
    curl_easy_cleanup(easy);
    curl_slist_free_all(t->headers);
    free(t->reply.body);
    free(t);
}

static void advance(curl_socket_t socket) {
    int count;
    curl_multi_socket_action(transfers, socket, 0, &count);
    for (const CURLMsg *ended; (ended = curl_multi_info_read(transfers, &count));)
        finish(ended->easy_handle, ended->data.result);
}

static void on_ready(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events; /* libcurl finds out for itself. */
    int socket;
    if (uv_fileno((uv_handle_t *)poll, &socket) == 0)
        advance(socket);
}

static void on_time(uv_timer_t *handle) {
    (void)handle;
    advance(CURL_SOCKET_TIMEOUT);
}

static void free_poll(uv_handle_t *poll) {
    free(poll);
}

static int watch_socket(CURL *easy, curl_socket_t socket, int what, void *unused, void *poll) {
    (void)easy, (void)unused;
    if (what == CURL_POLL_REMOVE) {
        if (poll)
            uv_close(poll, free_poll);
        return 0;
    }
    if (!poll) {
        poll = need(malloc(sizeof(uv_poll_t)));
        if (uv_poll_init(uv_default_loop(), poll, socket) != 0)
            errx(1, "cannot poll a socket");
        curl_multi_assign(transfers, socket, poll);
    }
    int events = (what & CURL_POLL_IN ? UV_READABLE : 0) | (what & CURL_POLL_OUT ? UV_WRITABLE : 0);
    return uv_poll_start(poll, events, on_ready);
}

static int set_timer(CURLM *multi, long ms, void *unused) {
    (void)multi, (void)unused;
    return ms < 0 ? uv_timer_stop(&timer) : uv_timer_start(&timer, on_time, (uint64_t)ms, 0);
}

void client_open(void) {
    uv_timer_init(uv_default_loop(), &timer);
    transfers = need(curl_multi_init());
    curl_multi_setopt(transfers, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(transfers, CURLMOPT_TIMERFUNCTION, set_timer);
}

void client_close(void) {
    curl_multi_cleanup(transfers);
}

static void add_header(transfer *t, const char *start, const char *value) {
    char *line;
    if (value && *value && asprintf(&line, "%s%s", start, value) >= 0) {
        t->headers = need(curl_slist_append(t->headers, line));
        free(line);
    }
}

void client_get(const char *url, const char *token, const char *etag, uint64_t timeout_ms,
                reply_fn *done, void *arg) {
    CURL *easy = need(curl_easy_init());
    transfer *t = need(malloc(sizeof *t));
    *t = (transfer){.reply.transfer = easy, .done = done, .arg = arg};
    t->body = need(open_memstream(&t->reply.body, &t->reply.size));
    add_header(t, "Authorization: Bearer ", token);
    add_header(t, "If-None-Match: ", etag);
    curl_easy_setopt(easy, CURLOPT_URL, url);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, t->headers);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)timeout_ms + 1); /* 0 would mean never. */
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, t->body);
    curl_easy_setopt(easy, CURLOPT_PRIVATE, t);
    if (curl_multi_add_handle(transfers, easy) != CURLM_OK)
        errx(1, "cannot start a transfer");
}

const char *reply_header(const reply *r, const char *name) {
    struct curl_header *header;
    return curl_easy_header(r->transfer, name, 0, CURLH_HEADER, -1, &header) ? "" : header->value;
}
