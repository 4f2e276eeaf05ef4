/* The web service on one thread. libuv polls three things: libmicrohttpd, which only speaks HTTP
 * here; xfetch's descriptor; and a PostgreSQL socket for each query.
 *
 * A request that must wait suspends its connection. answer() resumes it, and libmicrohttpd then
 * calls on_request() once more to send what was found. */
#include "query.h"
#include "shop.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>
#include <xfetch/async.h>

typedef struct request {
    struct MHD_Connection *connection;
    const char *changed_tag; /* To invalidate once the database has replied. */
    bool suspended, answered;
    xfetch_status status; /* The cache's answer, while code is 0. */
    xfetch_value value;
    unsigned code; /* The database's answer. */
    PGresult *result;
} request;

static struct {
    struct MHD_Daemon *http;
    xfetch_async *async;
    uv_poll_t http_poll, cache_poll;
    uv_timer_t http_timer;
    uv_signal_t interrupt, terminate;
    unsigned suspended;
    bool stopping;
} server;

static void run_http(uv_timer_t *timer);

static void run_http_in(uint64_t delay_ms) {
    uv_timer_start(&server.http_timer, run_http, delay_ms, 0);
}

static void answer(request *r) {
    r->answered = true;
    if (r->suspended) {
        MHD_resume_connection(r->connection);
        server.suspended--;
        run_http_in(0);
    }
}

/* Reading: xfetch asks one caller to start the query, and answers all of them when it ends. */

static void on_report_queried(const PGconn *database, PGresult *result, void *job) {
    xfetch_async_finish(job, give_report(job, database, result));
    PQclear(result);
}

/* A background refresh starts after its request has gone, so this leaves `arg` alone. */
static void start_report(xfetch_job *job, void *arg) {
    (void)arg;
    query_start(report_statement(xfetch_job_key(job, NULL)), on_report_queried, job);
}

static void on_report(xfetch_status status, xfetch_value *value, void *arg) {
    request *r = arg;
    r->status = status;
    r->value = *value;
    answer(r);
}

static void get_report(request *r, const char *path) {
    xfetch_status status = xfetch_async_get(server.async, path, strlen(path), &shop.policy,
                                            start_report, on_report, r, NULL);
    if (status != XFETCH_OK)
        on_report(status, &(xfetch_value){0}, r);
}

/* Writing: the database first, then the cache, and only then the client. */

static void on_invalidated(xfetch_status status, xfetch_value *value, void *arg) {
    (void)value;
    request *r = arg;
    if (status != XFETCH_OK)
        r->code = MHD_HTTP_SERVICE_UNAVAILABLE;
    answer(r);
}

static void on_result(const PGconn *database, PGresult *result, void *arg) {
    request *r = arg;
    r->code = result_code(database, result);
    r->result = result;
    if (!r->changed_tag) {
        answer(r);
        return;
    }
    /* Even after an error: the write may have committed before its reply was lost. */
    xfetch_status status = xfetch_async_invalidate_tag(server.async, r->changed_tag,
                                                       strlen(r->changed_tag), on_invalidated, r);
    if (status != XFETCH_OK)
        on_invalidated(status, NULL, r);
}

/* HTTP */

static void begin(request *r, route wanted, const char *path) {
    if (wanted == ROUTE_PRICE) {
        r->changed_tag = path;
        query_start(price_statement(r->connection, path), on_result, r);
    } else if (shop.uncached) {
        query_start(report_statement(path), on_result, r);
    } else {
        get_report(r, path);
    }
}

static enum MHD_Result on_request(void *unused, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *body,
                                  size_t *body_size, void **state) {
    (void)unused, (void)version, (void)body;
    request *r = *state;
    if (!r) {
        *state = calloc(1, sizeof *r);
        return *state ? MHD_YES : MHD_NO;
    }
    if (*body_size) {
        *body_size = 0;
        return MHD_YES;
    }
    if (!r->answered) {
        route wanted = shop_route(connection, method, path);
        if (wanted == ROUTE_OTHER)
            return send_other(connection, method, path);
        if (server.stopping)
            return send_result(connection, MHD_HTTP_SERVICE_UNAVAILABLE, NULL);
        r->connection = connection;
        begin(r, wanted, path);
    }
    if (r->answered) /* A hit in memory gets here without ever suspending. */
        return r->code ? send_result(connection, r->code, r->result)
                       : send_value(connection, r->status, &r->value);
    MHD_suspend_connection(connection);
    r->suspended = true;
    server.suspended++;
    return MHD_YES;
}

static void on_request_ended(void *unused, struct MHD_Connection *connection, void **state,
                             enum MHD_RequestTerminationCode why) {
    (void)unused, (void)connection, (void)why;
    request *r = *state;
    if (r) {
        xfetch_release(&r->value);
        PQclear(r->result);
        free(r);
    }
}

/* The loop */

static void close_server(void) {
    uv_close((uv_handle_t *)&server.interrupt, NULL);
    uv_close((uv_handle_t *)&server.terminate, NULL);
    uv_close((uv_handle_t *)&server.http_timer, NULL);
    uv_close((uv_handle_t *)&server.http_poll, NULL);
    uv_close((uv_handle_t *)&server.cache_poll, NULL);
    MHD_stop_daemon(server.http);
    xfetch_async_close(server.async);
}

static void run_http(uv_timer_t *timer) {
    (void)timer;
    MHD_run(server.http);
    MHD_UNSIGNED_LONG_LONG delay_ms;
    if (server.stopping && server.suspended == 0)
        close_server();
    else if (MHD_get_timeout(server.http, &delay_ms) == MHD_YES)
        run_http_in(delay_ms);
}

static void on_readable(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    if (poll == &server.cache_poll)
        xfetch_async_dispatch(server.async);
    else
        run_http(NULL);
}

static void on_signal(uv_signal_t *handle, int number) {
    (void)handle, (void)number;
    server.stopping = true;
    run_http_in(0);
}

int main(int argc, char **argv) {
    server.http = shop_open(argc, argv, MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, on_request,
                            on_request_ended);
    xfetch_status status = xfetch_async_open(shop.cache, &server.async);
    if (status != XFETCH_OK)
        errx(1, "%s", xfetch_strerror(status));

    uv_loop_t *loop = uv_default_loop();
    int http_fd = MHD_get_daemon_info(server.http, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    if (!loop || uv_timer_init(loop, &server.http_timer) ||
        uv_poll_init(loop, &server.http_poll, http_fd) ||
        uv_poll_start(&server.http_poll, UV_READABLE, on_readable) ||
        uv_poll_init(loop, &server.cache_poll, xfetch_async_fd(server.async)) ||
        uv_poll_start(&server.cache_poll, UV_READABLE, on_readable) ||
        uv_signal_init(loop, &server.interrupt) ||
        uv_signal_start(&server.interrupt, on_signal, SIGINT) ||
        uv_signal_init(loop, &server.terminate) ||
        uv_signal_start(&server.terminate, on_signal, SIGTERM))
        errx(1, "cannot set up the event loop");

    uv_run(loop, UV_RUN_DEFAULT); /* Until close_server(), and the last background query. */
    uv_loop_close(loop);
    xfetch_close(shop.cache);
    return 0;
}
