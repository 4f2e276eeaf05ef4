/* The backend: its options, its list of servers, and the way from each key to its server.
 *
 * A key has one server for good. Moving a dead server's keys elsewhere would lose invalidations,
 * since the old records would be served again when it returned. */
#include <xfetch/memcached.h>

#include "backends/common/methods.h"
#include "backends/common/report.h"
#include "backends/memcached/inspect.h"
#include "backends/memcached/task.h"
#include "backends/memcached/watcher.h"
#include "backends/net/tls.h"
#include "base/sized.h"

#include <stdlib.h>
#include <strings.h>

enum {
    DEFAULT_PORT = 11211,
    MOST_SERVERS = 256
};

typedef struct memcached {
    xfetch_backend base;
    xf_meta_shared shared;
    xf_client *client;
    size_t count;
    uint64_t seeds[MOST_SERVERS];
    xf_meta_server servers[];
} memcached;

static memcached *memcached_of(xfetch_backend *backend) {
    return XF_CONTAINER(backend, memcached, base);
}

static unsigned server_of(const memcached *self, const void *key, size_t key_size) {
    if (self->count == 1)
        return 0;
    xf_name name;
    xf_name_of(&name, &self->shared.prefix, key, key_size);
    return (unsigned)xf_name_server(&name, self->seeds, self->count);
}

static void set_up(xf_exchange *exchange, void *arg) {
    memcached *self = arg;
    xfetch_operation *operation = exchange->operation;
    operation->server = server_of(self, operation->lease.key, operation->lease.key_size);
    xf_meta_task_init(exchange, &self->servers[operation->server]);
}

static void perform(xfetch_backend *backend, xfetch_operation *const *operations, size_t count) {
    memcached *self = memcached_of(backend);
    xf_client_perform_all(self->client, operations, count,
                          (xf_maker){sizeof(xf_meta_task), set_up, self});
}

static void submit(xfetch_backend *backend, xfetch_operation *const *operations, size_t count) {
    memcached *self = memcached_of(backend);
    xf_client_submit_all(self->client, operations, count,
                         (xf_maker){sizeof(xf_meta_task), set_up, self});
}

static void inspect(xfetch_backend *backend, xfetch_inspection *const *inspections, size_t count) {
    memcached *self = memcached_of(backend);
    xf_inspector *inspectors = xf_alloc(&self->shared.net.allocator, count * sizeof *inspectors);
    for (size_t i = 0; i < count; i++) {
        xfetch_read *read = &inspections[i]->read;
        if (!inspectors) {
            read->status = XFETCH_NO_MEMORY;
            continue;
        }
        unsigned server = server_of(self, read->key, read->key_size);
        xf_inspector_init(&inspectors[i], &self->servers[server], inspections[i]);
        inspectors[i].exchange.next = i + 1 < count ? &inspectors[i + 1].exchange : NULL;
    }
    if (inspectors && count)
        xf_client_perform(self->client, &inspectors->exchange);
    xf_free(&self->shared.net.allocator, inspectors);
}

static void check(xfetch_backend *backend, xfetch_finding_fn *report, void *arg) {
    memcached *self = memcached_of(backend);
    const xf_findings findings = {report, arg};
    xf_meta_survey *surveys = xf_alloc(&self->shared.net.allocator, self->count * sizeof *surveys);
    if (!surveys) {
        xf_report_finding(&findings, XFETCH_LOG_ERROR, "server", "out of memory");
        return;
    }
    for (size_t i = 0; i < self->count; i++) {
        xf_meta_survey_init(&surveys[i], &self->servers[i]);
        surveys[i].exchange.next = i + 1 < self->count ? &surveys[i + 1].exchange : NULL;
    }
    xf_client_perform(self->client, &surveys->exchange);
    for (size_t i = 0; i < self->count; i++)
        xf_meta_survey_report(&surveys[i], &findings);
    xf_free(&self->shared.net.allocator, surveys);
}

/* Named as ours so that the cache never judges a record by another clock than acquire does. */
static uint64_t now_ns(xfetch_backend *backend) {
    (void)backend;
    return xf_clock_ns(CLOCK_REALTIME);
}

static void attach(xfetch_backend *backend, const xfetch_host *host) {
    xf_meta_shared *shared = &memcached_of(backend)->shared;
    shared->host = host;
    shared->net.config = host->config;
    shared->net.allocator = xf_allocator_of(host->config);
}

static void after_fork(xfetch_backend *backend) {
    memcached *self = memcached_of(backend);
    self->shared.holder = xf_this_holder();
    xf_client_after_fork(self->client);
    for (size_t i = 0; i < self->count; i++)
        xf_meta_watcher_reset(self->servers[i].watcher);
}

static void close_backend(xfetch_backend *backend) {
    memcached *self = memcached_of(backend);
    xf_client_free(self->client);
    for (size_t i = 0; i < self->count; i++)
        xf_meta_watcher_free(self->servers[i].watcher);
    xf_tls_close(self->shared.net.tls);
    free(self->shared.login);
    free(self);
}

static const xfetch_backend_methods methods = {.struct_size = sizeof methods,
                                               XF_BLOCKING_METHODS,
                                               .now_ns = now_ns,
                                               .attach = attach,
                                               .after_fork = after_fork,
                                               .close = close_backend,
                                               .perform = perform,
                                               .submit = submit,
                                               .inspect = inspect,
                                               .check = check,
                                               .last_kind = XFETCH_OP_REMOVE_IF};

/* ---- Opening ---- */

/* Takes the next address off a list, skipping empty ones. Returns false at the end. */
static bool next_address(xf_text *list, xf_text *address) {
    static const char schemes[][sizeof "memcached://"] = {"memcached://", "memcache://", "tcp://"};
    do
        *address = xf_text_trim(xf_text_cut(list, ','));
    while (address->size == 0 && list->size > 0);
    if (address->size == 0)
        return false;
    for (size_t i = 0; i < sizeof schemes / sizeof *schemes; i++) {
        size_t size = strlen(schemes[i]);
        if (address->size >= size && strncasecmp(address->data, schemes[i], size) == 0)
            *address = xf_text_skip(*address, size);
    }
    return true;
}

/* Names the mistakes that would otherwise pass for a bad host or port. */
static xfetch_status parse_address(xf_text text, xf_address *address, xfetch_error *error) {
    if (xf_address_parse(text, DEFAULT_PORT, address, error) == XFETCH_OK)
        return XFETCH_OK;
    if (xf_text_has(text, "@"))
        return xf_fail(error, XFETCH_INVALID,
                       "give the username and password in the options, not in an address");
    if (xf_text_has(text, " ") || xf_text_has(text, "\t") || xf_text_has(text, "\n") ||
        xf_text_has(text, ";"))
        return xf_fail(error, XFETCH_INVALID, "addresses need commas between them");
    if (xf_text_starts(text, "unix:/") || xf_is_path(text))
        return XFETCH_INVALID;
    if (xf_text_has(text, "://"))
        return xf_fail(error, XFETCH_INVALID, "the scheme must be memcached:// or unix://");
    xf_text path = text;
    if (xf_text_has(xf_text_cut(&path, '/'), "?") || path.size > 0)
        return xf_fail(error, XFETCH_INVALID, "a host takes no path, database or query");
    return XFETCH_INVALID;
}

/* A server that is listed twice has one seed, so its second entry never wins a key. */
static xfetch_status add_servers(memcached *self, xf_text list, xfetch_error *error) {
    self->client = xf_client_new(&self->shared.net);
    if (!self->client)
        return xf_fail(error, XFETCH_NO_MEMORY, "out of memory");
    for (xf_text text; next_address(&list, &text); self->count++) {
        xf_address address;
        xfetch_error cause;
        if (parse_address(text, &address, &cause) != XFETCH_OK)
            return xf_fail(error, XFETCH_INVALID, "server %zu: %s", self->count + 1, cause.message);
        xf_meta_server *server = &self->servers[self->count];
        server->shared = &self->shared;
        server->server = xf_client_add(self->client, &address, xf_meta_protocol(), server);
        if (!server->server || !(server->watcher = xf_meta_watcher_new(self->client, server)))
            return xf_fail(error, XFETCH_NO_MEMORY, "out of memory");
        self->seeds[self->count] = xf_name_server_seed(xf_address_format(&address).text);
    }
    return XFETCH_OK;
}

static xfetch_status open_tls(const xfetch_memcached_options *options, xf_tls **tls,
                              xfetch_error *error) {
    xf_tls_options files = {XF_TLS_FILES(options), NULL};
    if (options->tls)
        return xf_tls_open(&files, tls, error);
    if (xf_tls_options_given(&files))
        return xf_fail(error, XFETCH_INVALID, "a tls_ option is set, but tls is 0");
    return XFETCH_OK;
}

static xfetch_status read_options(xf_meta_shared *shared, const xfetch_memcached_options *given,
                                  xfetch_error *error) {
    xfetch_memcached_options options = XFETCH_MEMCACHED_OPTIONS_INIT;
    if (!xf_sized_read(&options, sizeof options, given))
        return xf_fail(error, XFETCH_INVALID,
                       "options.struct_size is wrong: start from XFETCH_MEMCACHED_OPTIONS_INIT");
    xf_text prefix = xf_text_of(options.prefix ? options.prefix : "xfetch:");
    if (prefix.size > XF_NAME_MAX_PREFIX_SIZE)
        return xf_fail(error, XFETCH_INVALID, "prefix is longer than %d bytes",
                       XF_NAME_MAX_PREFIX_SIZE);
    xf_name_prefix(&shared->prefix, prefix.data, prefix.size);
    shared->net = (xf_net){.name = "memcached",
                           .allocator = xf_allocator_of(NULL),
                           .connect_timeout_ms = options.connect_timeout_ms,
                           .timeout_ms = options.timeout_ms,
                           .pool_size = options.pool_size};
    xfetch_status status = xf_net_check(&shared->net, error);
    if (status == XFETCH_OK)
        status = xf_meta_login(options.username, options.password, &shared->login, error);
    if (status == XFETCH_OK)
        status = open_tls(&options, &shared->net.tls, error);
    return status;
}

xfetch_status xfetch_memcached_open(const char *servers, const xfetch_memcached_options *options,
                                    xfetch_backend **backend, xfetch_error *error) {
    if (!backend)
        return xf_fail(error, XFETCH_INVALID, "backend is NULL");
    *backend = NULL;
    if (!servers)
        return xf_fail(error, XFETCH_INVALID, "servers is NULL");
    size_t count = 0;
    for (xf_text list = xf_text_of(servers), address; next_address(&list, &address);)
        count++;
    if (count == 0 || count > MOST_SERVERS)
        return xf_fail(error, XFETCH_INVALID, "servers must list from 1 to %d addresses",
                       MOST_SERVERS);

    /* The cache's allocator is not known before attach. */
    memcached *self = calloc(1, sizeof *self + count * sizeof *self->servers);
    if (!self)
        return xf_fail(error, XFETCH_NO_MEMORY, "out of memory");
    self->base.methods = &methods;
    self->shared.holder = xf_this_holder();
    xfetch_status status = read_options(&self->shared, options, error);
    if (status == XFETCH_OK)
        status = add_servers(self, xf_text_of(servers), error);
    if (status == XFETCH_OK)
        *backend = &self->base;
    else
        close_backend(&self->base);
    return status;
}
