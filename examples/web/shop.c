/* A web service on PostgreSQL, with a thread for each connection and the blocking calls.
 *
 *   GET  /products/ID           a slow sales report, cached under its path
 *   GET  /search/WORD           the products whose names hold the word, cached likewise
 *   POST /products/ID?price=N   changes the price, then invalidates every page that shows it
 *   GET  /metrics               the cache's counters, for Prometheus
 *
 * Nobody could list the searches that show a product. So each page carries a tag for every product
 * on it, which is that product's path, and a write invalidates the tag.
 */
#include "open_cache.h"
#include "options.h"
#include "signals.h"

#include <arpa/inet.h>
#include <err.h>
#include <inttypes.h>
#include <libpq-fe.h>
#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PRODUCTS "/products/"
#define SEARCH "/search/"

/* Set by main(), and constant from then on. */
static struct {
    xfetch_cache *cache;
    xfetch_policy policy;
    const char *database;
    bool uncached;
} shop = {.policy = XFETCH_POLICY_INIT, .database = ""};

/* A statement and its parameters, which travel apart from it and so stay data. */
typedef struct statement {
    const char *sql;
    int count;
    const char *parameters[2];
} statement;

/* One spelling per number: /products/07 would be a second key, which no write invalidates. */
static bool is_number(const char *text) {
    size_t digits = text ? strspn(text, "0123456789") : 0;
    return digits >= 1 && digits <= 9 && !text[digits] && (text[0] != '0' || digits == 1);
}

static bool is_product(const char *path) {
    return strncmp(path, PRODUCTS, strlen(PRODUCTS)) == 0 && is_number(path + strlen(PRODUCTS));
}

static bool is_search(const char *path) {
    if (strncmp(path, SEARCH, strlen(SEARCH)) != 0)
        return false;
    const char *word = path + strlen(SEARCH);
    size_t size = strspn(word, "abcdefghijklmnopqrstuvwxyz0123456789");
    return size >= 1 && size <= 32 && !word[size];
}

static bool is_read(const char *method) {
    return strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
}

static const char *price_of(struct MHD_Connection *connection) {
    return MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, "price");
}

/* ---- The database ---- */

/* Each gives the page, and then its tags with spaces between them. */
static statement report_statement(const char *path) {
    if (is_search(path))
        return (statement){"SELECT coalesce(json_agg(products ORDER BY id), '[]'),"
                           "    string_agg('" PRODUCTS "' || id, ' ')"
                           " FROM products, count_report() WHERE strpos(lower(name), $1) > 0",
                           1,
                           {path + strlen(SEARCH)}};
    return (statement){"SELECT json_build_object('name', name, 'price', price, 'sold',"
                       "    (SELECT sum(quantity) FROM sales WHERE product_id = $1)),"
                       "    '" PRODUCTS "' || id"
                       " FROM products, count_report() WHERE id = $1",
                       1,
                       {path + strlen(PRODUCTS)}};
}

static statement price_statement(struct MHD_Connection *connection, const char *path) {
    return (statement){"UPDATE products SET price = $2 WHERE id = $1"
                       " RETURNING json_build_object('name', name, 'price', price)",
                       2,
                       {path + strlen(PRODUCTS), price_of(connection)}};
}

/* 200 with a row, 404 without, or 503 after logging why the database failed. */
static unsigned result_code(const PGconn *database, const PGresult *result) {
    if (PQresultStatus(result) == PGRES_TUPLES_OK)
        return PQntuples(result) > 0 ? MHD_HTTP_OK : MHD_HTTP_NOT_FOUND;
    const char *message = PQerrorMessage(database);
    warnx("database: %.*s", (int)strcspn(message, "\n"), message);
    return MHD_HTTP_SERVICE_UNAVAILABLE;
}

static int give_report(xfetch_job *job, const PGconn *database, const PGresult *result) {
    unsigned code = result_code(database, result);
    if (code == MHD_HTTP_NOT_FOUND)
        xfetch_job_set_not_found(job);
    if (code != MHD_HTTP_OK)
        return code == MHD_HTTP_NOT_FOUND ? 0 : (int)code;
    for (const char *tag = PQgetvalue(result, 0, 1); *tag; tag += strspn(tag, " ")) {
        size_t size = strcspn(tag, " ");
        xfetch_job_tag(job, tag, size);
        tag += size;
    }
    xfetch_job_set(job, PQgetvalue(result, 0, 0), (size_t)PQgetlength(result, 0, 0));
    return 0;
}

/* ---- Responses ---- */

static enum MHD_Result send_response(struct MHD_Connection *connection, unsigned code,
                                     const char *type, struct MHD_Response *response) {
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, "Content-Type", type);
    enum MHD_Result queued = MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return queued;
}

static struct MHD_Response *copy_of(const char *text) {
    return MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_MUST_COPY);
}

/* Cache-Status is defined by RFC 9211. */
static void add_cache_headers(struct MHD_Response *response, const xfetch_value *value) {
    static const char *const outcomes[] = {[XFETCH_FROM_NONE] = "fwd=miss",
                                           [XFETCH_FROM_CACHE] = "hit",
                                           [XFETCH_FROM_STALE] = "hit; detail=stale",
                                           [XFETCH_FROM_RECOMPUTE] = "fwd=miss",
                                           [XFETCH_FROM_WAIT] = "fwd=miss; collapsed"};
    char text[64];
    snprintf(text, sizeof text, "xfetch; %s; ttl=%" PRIu64, outcomes[value->source],
             value->ttl_left_ms / 1000);
    MHD_add_response_header(response, "Cache-Status", text);
    snprintf(text, sizeof text, "%" PRIu64, value->age_ms / 1000);
    MHD_add_response_header(response, "Age", text);
}

static enum MHD_Result send_value(struct MHD_Connection *connection, xfetch_status status,
                                  xfetch_value *value) {
    bool found = status == XFETCH_OK;
    unsigned code = status == XFETCH_NOT_FOUND ? MHD_HTTP_NOT_FOUND : MHD_HTTP_SERVICE_UNAVAILABLE;
    struct MHD_Response *response = copy_of(found ? value->data : xfetch_strerror(status));
    if (response && value->source != XFETCH_FROM_NONE)
        add_cache_headers(response, value);
    xfetch_release(value);
    return send_response(connection, found ? MHD_HTTP_OK : code,
                         found ? "application/json" : "text/plain", response);
}

static enum MHD_Result send_result(struct MHD_Connection *connection, unsigned code,
                                   const PGresult *result) {
    if (code != MHD_HTTP_OK)
        return send_response(connection, code, "text/plain",
                             copy_of(MHD_get_reason_phrase_for(code)));
    return send_response(connection, code, "application/json", copy_of(PQgetvalue(result, 0, 0)));
}

static enum MHD_Result send_other(struct MHD_Connection *connection, const char *method,
                                  const char *path) {
    if (is_read(method) && strcmp(path, "/metrics") == 0) {
        char text[16384];
        xfetch_prometheus(shop.cache, "reports", text, sizeof text);
        return send_response(connection, MHD_HTTP_OK, "text/plain; version=0.0.4", copy_of(text));
    }
    return send_response(
        connection, is_product(path) ? MHD_HTTP_BAD_REQUEST : MHD_HTTP_NOT_FOUND, "text/plain",
        copy_of("GET /products/ID, /search/WORD or /metrics; POST /products/ID?price=N\n"));
}

/* ---- Requests ---- */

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
    if ((is_product(path) || is_search(path)) && is_read(method))
        return shop.uncached ? ask_database(connection, report_statement(path), NULL)
                             : get_report(connection, path);
    if (is_product(path) && strcmp(method, "POST") == 0 && is_number(price_of(connection)))
        return ask_database(connection, price_statement(connection, path), path);
    return send_other(connection, method, path);
}

int main(int argc, char **argv) {
    sigset_t stop = block_stop_signals();
    const char *backend = "memory://";
    const char *host = "127.0.0.1";
    unsigned port = 8080;
    double ttl_s = 5;
    const flag flags[] = {
        {"listen", "IPv4 address to listen on", .text = &host},
        {"port", "port to listen on; 0 picks a free one", .count = &port, .max = 65535},
        {"database", "libpq connection string, over the PG* variables", .text = &shop.database},
        {"backend", BACKEND_HELP, .text = &backend},
        {"ttl", "seconds that a report stays fresh", .number = &ttl_s, .min = 0.001, .max = 86400},
        {"uncached", "query the database for every request", .given = &shop.uncached},
        {0}};
    parse_flags(argc, argv, "Serves a slow PostgreSQL query through xfetch.", flags);

    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    if (inet_pton(AF_INET, host, &address.sin_addr) != 1)
        usage_error("--listen takes an IPv4 address such as 127.0.0.1, not \"%s\"", host);

    /* Once a report is cached nobody waits for it, and it outlives a minute's database outage. */
    shop.policy.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
    shop.policy.ttl_ms = (uint64_t)(ttl_s * 1000);
    shop.policy.stale_if_error_ms = 60000;
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.max_recomputes = 8;
    config.tags = 1;
    shop.cache = open_cache(backend, config);

    struct MHD_Daemon *daemon =
        MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
                             MHD_USE_ITC | MHD_USE_ERROR_LOG,
                         (uint16_t)port, NULL, NULL, on_request, NULL, MHD_OPTION_SOCK_ADDR,
                         &address, MHD_OPTION_END);
    if (!daemon)
        errx(1, "cannot listen on %s:%u", host, port);
    printf("Listening on http://%s:%u\n", host,
           MHD_get_daemon_info(daemon, MHD_DAEMON_INFO_BIND_PORT)->port);
    fflush(stdout);
    sigwait(&stop, &(int){0});
    MHD_stop_daemon(daemon);
    xfetch_close(shop.cache);
    return 0;
}
