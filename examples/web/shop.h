/* What the two web servers share: flags, routes, SQL and responses.
 *
 *   GET  /products/ID           a slow sales report, cached under its path
 *   GET  /search/WORD           the products whose names hold the word, cached likewise
 *   POST /products/ID?price=N   changes the price, then invalidates every page that shows it
 *   GET  /metrics               the cache's counters, for Prometheus
 *
 * Nobody could list the searches that show a product. So each page carries a tag for every product
 * on it, which is that product's path, and a write invalidates the tag.
 */
#ifndef EXAMPLES_SHOP_H
#define EXAMPLES_SHOP_H

#include <libpq-fe.h>
#include <microhttpd.h>
#include <stdbool.h>
#include <xfetch/xfetch.h>

/* Set by shop_open(), and constant from then on. */
extern struct shop {
    xfetch_cache *cache;
    xfetch_policy policy;
    const char *database;
    bool uncached;
} shop;

/* A statement and its parameters, which travel apart from it and so stay data. */
typedef struct statement {
    const char *sql;
    int count;
    const char *parameters[2];
} statement;

typedef enum route {
    ROUTE_REPORT,
    ROUTE_PRICE,
    ROUTE_OTHER
} route;

/* Reads the flags, opens the cache and starts listening; or exits with the reason. */
struct MHD_Daemon *shop_open(int argc, char **argv, unsigned mhd_flags,
                             MHD_AccessHandlerCallback handler,
                             MHD_RequestCompletedCallback completed);

route shop_route(struct MHD_Connection *connection, const char *method, const char *path);

/* These borrow from their arguments, which shop_route() has accepted. */
statement report_statement(const char *path);
statement price_statement(struct MHD_Connection *connection, const char *path);

/* 200 with a row, 404 without, or 503 after logging why the database failed. */
unsigned result_code(const PGconn *database, const PGresult *result);

/* Gives a report to its job, and returns what a recompute callback should. */
int give_report(xfetch_job *job, const PGconn *database, const PGresult *result);

/* Sends a get's answer with Age and Cache-Status headers, and releases the value. */
enum MHD_Result send_value(struct MHD_Connection *connection, xfetch_status status,
                           xfetch_value *value);
/* Sends a result's row, or only its code, without the cache. */
enum MHD_Result send_result(struct MHD_Connection *connection, unsigned code,
                            const PGresult *result);
/* Answers ROUTE_OTHER. */
enum MHD_Result send_other(struct MHD_Connection *connection, const char *method, const char *path);

#endif
