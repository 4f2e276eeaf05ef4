/* The web service with a thread per connection, on libmicrohttpd and the blocking calls. */
#include "shop.h"
#include "signals.h"

#include <string.h>

/* A connection per statement keeps the example short; a real service takes one from its pool. */
static PGresult *execute(PGconn **database, statement s) {
    *database = PQconnectdb(shop.database);
    if (PQstatus(*database) != CONNECTION_OK)
        return NULL;
    return PQexecParams(*database, s.sql, s.count, NULL, s.parameters, NULL, NULL, 0);
}

/* It may run on a worker after its request has ended, so all that it needs is in the key. */
static int recompute_report(xfetch_job *job, void *arg) {
    (void)arg;
    PGconn *database;
    PGresult *result = execute(&database, report_statement(xfetch_job_key(job, NULL)));
    int error = give_report(job, database, result);
    PQclear(result);
    PQfinish(database);
    return error;
}

static enum MHD_Result get_report(struct MHD_Connection *connection, const char *path) {
    xfetch_value value;
    xfetch_status status =
        xfetch_get(shop.cache, path, strlen(path), &shop.policy, recompute_report, NULL, &value);
    return send_value(connection, status, &value);
}

/* Runs a statement for one request, and then invalidates `changed_tag` unless that is NULL. */
static enum MHD_Result ask_database(struct MHD_Connection *connection, statement s,
                                    const char *changed_tag) {
    PGconn *database;
    PGresult *result = execute(&database, s);
    unsigned code = result_code(database, result);
    /* Even after an error: the write may have committed before its reply was lost. */
    if (changed_tag &&
        xfetch_invalidate_tag(shop.cache, changed_tag, strlen(changed_tag)) != XFETCH_OK)
        code = MHD_HTTP_SERVICE_UNAVAILABLE;
    enum MHD_Result sent = send_result(connection, code, result);
    PQclear(result);
    PQfinish(database);
    return sent;
}

static enum MHD_Result on_request(void *unused, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *body,
                                  size_t *body_size, void **state) {
    (void)unused, (void)version, (void)body;
    if (!*state || *body_size) { /* Answering before the request's end would close the socket. */
        *state = connection;
        *body_size = 0;
        return MHD_YES;
    }
    switch (shop_route(connection, method, path)) {
    case ROUTE_REPORT:
        return shop.uncached ? ask_database(connection, report_statement(path), NULL)
                             : get_report(connection, path);
    case ROUTE_PRICE:
        return ask_database(connection, price_statement(connection, path), path);
    default:
        return send_other(connection, method, path);
    }
}

int main(int argc, char **argv) {
    sigset_t stop = block_stop_signals();
    struct MHD_Daemon *daemon = shop_open(
        argc, argv, MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC,
        on_request, NULL);
    sigwait(&stop, &(int){0});
    MHD_stop_daemon(daemon);
    xfetch_close(shop.cache);
    return 0;
}
