/* Drives libmicrohttpd from libuv. A request that must wait suspends its connection. respond()
 * resumes it, and libmicrohttpd then calls on_request() once more to send the response. */
#include "http.h"

#include <microhttpd.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

struct request {
    char *target;
    struct MHD_Connection *connection;
    bool suspended;
    int code;
    struct MHD_Response *response;
};

static struct MHD_Daemon *server;
static uv_poll_t events;
static uv_timer_t timer;
static request_fn *handle;

static void run(uv_timer_t *unused) {
    (void)unused;
    MHD_run(server);
    MHD_UNSIGNED_LONG_LONG ms;
    if (MHD_get_timeout(server, &ms) == MHD_YES)
        uv_timer_start(&timer, run, ms, 0);
}

static void on_ready(uv_poll_t *poll, int status, int which) {
    (void)poll, (void)status, (void)which;
    run(NULL);
}

void respond(request *r, int code, const char *const *headers, const void *body, size_t size) {
    r->code = code;
    r->response = need(MHD_create_response_from_buffer(size, (void *)body, MHD_RESPMEM_MUST_COPY));
    for (; *headers; headers += 2)
        MHD_add_response_header(r->response, headers[0], headers[1]); /* It skips an empty one. */
    if (r->suspended) {
        MHD_resume_connection(r->connection);
        uv_timer_start(&timer, run, 0, 0);
    }
}

static void *on_target(void *unused, const char *target, struct MHD_Connection *connection) {
    (void)unused, (void)connection;
    request *r = need(calloc(1, sizeof *r));
    r->target = need(strdup(target));
    return r;
}

static enum MHD_Result on_request(void *unused, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *body,
                                  size_t *body_size, void **state) {
    (void)unused, (void)path, (void)version, (void)body;
    request *r = *state;
    if (!r->connection || *body_size) { /* Answering before its end would close the socket. */
        r->connection = connection;
        *body_size = 0;
        return MHD_YES;
    }
    if (!r->response)
        handle(r, method, r->target);
    if (r->response) /* A hit in memory gets here without ever suspending. */
        return MHD_queue_response(connection, (unsigned)r->code, r->response);
    MHD_suspend_connection(connection);
    r->suspended = true;
    return MHD_YES;
}

static void on_ended(void *unused, struct MHD_Connection *connection, void **state,
                     enum MHD_RequestTerminationCode why) {
    (void)unused, (void)connection, (void)why;
    request *r = *state;
    if (r->response)
        MHD_destroy_response(r->response);
    free(r->target);
    free(r);
}

void server_open(unsigned port, request_fn *handler) {
    struct sockaddr_in address;
    uv_ip4_addr("127.0.0.1", (int)port, &address);
    handle = handler;
    server = MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, (uint16_t)port, NULL, NULL,
                              on_request, NULL, MHD_OPTION_SOCK_ADDR, &address,
                              MHD_OPTION_URI_LOG_CALLBACK, on_target, NULL,
                              MHD_OPTION_NOTIFY_COMPLETED, on_ended, NULL, MHD_OPTION_END);
    if (!server || uv_poll_init(uv_default_loop(), &events,
                                MHD_get_daemon_info(server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd))
        errx(1, "cannot listen on port %u", port);
    uv_poll_start(&events, UV_READABLE, on_ready);
    uv_timer_init(uv_default_loop(), &timer);
    printf("Listening on http://127.0.0.1:%u\n",
           MHD_get_daemon_info(server, MHD_DAEMON_INFO_BIND_PORT)->port);
    fflush(stdout);
}

void server_close(void) {
    uv_close((uv_handle_t *)&events, NULL);
    uv_close((uv_handle_t *)&timer, NULL);
    MHD_run(server); /* Sends the last responses. */
    MHD_stop_daemon(server);
}
