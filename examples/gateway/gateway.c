/* A caching HTTP gateway on one thread. It calls its upstreams with a token of its own.
 *
 *   GET   /NAME/PATH   PATH from the upstream of that name, through the cache
 *   PURGE /TAG         invalidates every page that came with TAG in its Surrogate-Key header
 *   GET   /metrics     the cache's counters, for Prometheus
 *
 * A page is cached under its request's target, as its ETag, its type and its body, with a zero byte
 * after each. A recompute's error code is the HTTP status that the clients get. */
#include "http.h"
#include "open_cache.h"
#include "options.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>
#include <xfetch/async.h>
#include <xfetch/origin.h>

#define TOKEN_KEY "token" /* Every page's key starts with a slash. */

/* Each upstream is an origin of its own, so one that hangs uses up only its own recomputes. */
static struct upstream {
    const char *url;
    xfetch_policy policy;
} upstreams[16];

static size_t upstream_count;
static const char *token_url;
static xfetch_cache *cache;
static xfetch_async *async;
static uv_poll_t cache_events;

static const struct upstream *upstream_of(const char *target) {
    for (const struct upstream *u = upstreams; u < upstreams + upstream_count; u++) {
        size_t size = strlen(u->policy.origin);
        if (*target == '/' && strncmp(target + 1, u->policy.origin, size) == 0 &&
            target[1 + size] == '/')
            return u;
    }
    return NULL;
}

/* ---- What an upstream's reply means for the cache ---- */

/* A directive such as "max-age=" in milliseconds, or 0. */
static uint64_t directive_ms(const char *control, const char *name) {
    const char *found = strcasestr(control, name);
    long long seconds = found ? strtoll(found + strlen(name), NULL, 10) : 0;
    return seconds < 0 ? 0 : (uint64_t)(seconds < INT32_MAX ? seconds : INT32_MAX) * 1000;
}

/* `spent_ms` is how old the reply may be by now. With a TTL of 0, nothing is stored. */
static void obey_cache_control(xfetch_job *job, const reply *r, uint64_t spent_ms) {
    const char *control = reply_header(r, "Cache-Control");
    uint64_t ttl_ms =
        directive_ms(control, strcasestr(control, "s-maxage=") ? "s-maxage=" : "max-age=");
    if (strcasestr(control, "no-store") || strcasestr(control, "no-cache") ||
        strcasestr(control, "private") || ttl_ms < spent_ms)
        ttl_ms = spent_ms;
    xfetch_job_set_ttl(job, ttl_ms - spent_ms, directive_ms(control, "stale-while-revalidate="));
}

/* A refusal ends the old page. Retry-After pauses every page of that upstream. */
static int fail(xfetch_job *job, const reply *r) {
    if (r->retry_after_ms > 0)
        xfetch_job_fail(job, XFETCH_FAIL_ORIGIN, r->retry_after_ms, r->reason);
    else
        xfetch_job_fail(job, r->code == 403 ? XFETCH_FAIL_FINAL : 0, XFETCH_AUTO, r->reason);
    return r->code >= 400 && r->code != 401 ? r->code : 502;
}

static void give_page(xfetch_job *job, const reply *r) {
    size_t etag_size = strlen(reply_header(r, "ETag")) + 1;
    size_t type_size = strlen(reply_header(r, "Content-Type")) + 1;
    char *page = xfetch_job_reserve(job, etag_size + type_size + r->size);
    if (!page)
        return; /* The job remembers why, and fails. */
    page = mempcpy(page, reply_header(r, "ETag"), etag_size);
    page = mempcpy(page, reply_header(r, "Content-Type"), type_size);
    memcpy(page, r->body, r->size);
    for (const char *tag = reply_header(r, "Surrogate-Key"); *tag; tag += strspn(tag, " ")) {
        xfetch_job_tag(job, tag, strcspn(tag, " "));
        tag += strcspn(tag, " ");
    }
}

/* ---- The token is a cached value too, so all pages share one ---- */

enum {
    TOKEN_TIMEOUT_MS = 10000
};

static void on_minted(const reply *r, void *job) {
    if (r->code == 200) {
        xfetch_job_set(job, r->body, strcspn(r->body, "\r\n"));
        /* Its life began at some time during the call. */
        obey_cache_control(job, r, TOKEN_TIMEOUT_MS - xfetch_job_remaining_ms(job));
    }
    xfetch_async_finish(job, r->code == 200 ? 0 : fail(job, r));
}

static void mint(xfetch_job *job, void *unused) {
    (void)unused;
    client_get(token_url, NULL, NULL, xfetch_job_remaining_ms(job), on_minted, job);
}

/* ---- Recomputing a page: get the token, ask the upstream, and after a 401 do both again ---- */

typedef struct fetch {
    xfetch_job *job;
    xfetch_value token;
    bool retried;
} fetch;

static void get_token(fetch *f);

static void end_fetch(fetch *f, int error) {
    xfetch_async_finish(f->job, error);
    xfetch_release(&f->token);
    free(f);
}

static void on_token_dropped(xfetch_status status, xfetch_value *empty, void *arg) {
    (void)status, (void)empty;
    get_token(arg);
}

static void on_page(const reply *r, void *arg) {
    fetch *f = arg;
    if (r->code == 401 && !f->retried) {
        /* Many pages find that out at once. Each drops only the token that it used, and so none
         * drops the new one. */
        f->retried = true;
        if (xfetch_async_invalidate_value(async, TOKEN_KEY, strlen(TOKEN_KEY), &f->token,
                                          on_token_dropped, f) == XFETCH_OK)
            return;
    }
    int error = 0;
    if (r->code == 200)
        give_page(f->job, r);
    else if (r->code == 304)
        xfetch_job_keep(f->job);
    else if (r->code == 404)
        xfetch_job_set_not_found(f->job);
    else
        error = fail(f->job, r);
    obey_cache_control(f->job, r, 0);
    end_fetch(f, error);
}

static void on_token(xfetch_status status, xfetch_value *token, void *arg) {
    fetch *f = arg;
    xfetch_release(&f->token);
    f->token = *token;
    const char *target = xfetch_job_key(f->job, NULL);
    char *url;
    if (status != XFETCH_OK ||
        asprintf(&url, "%s%s", upstream_of(target)->url, strchr(target + 1, '/')) < 0) {
        xfetch_job_fail(f->job, 0, XFETCH_AUTO, "The gateway has no token");
        end_fetch(f, 502);
        return;
    }
    const char *etag = xfetch_job_previous(f->job, NULL); /* The old page starts with it. */
    client_get(url, f->token.data, etag, xfetch_job_remaining_ms(f->job), on_page, f);
    free(url);
}

static void get_token(fetch *f) {
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.origin = TOKEN_KEY;
    policy.recompute_ms = TOKEN_TIMEOUT_MS;
    xfetch_status status =
        xfetch_async_get(async, TOKEN_KEY, strlen(TOKEN_KEY), &policy, mint, on_token, f, NULL);
    if (status != XFETCH_OK)
        on_token(status, &(xfetch_value){0}, f);
}

/* A background refresh starts after its request has gone, so all that it needs is in the key. */
static void start_fetch(xfetch_job *job, void *unused) {
    (void)unused;
    fetch *f = need(calloc(1, sizeof *f));
    f->job = job;
    get_token(f);
}

/* ---- Answering clients ---- */

static void respond_with_text(request *r, int code, const char *text) {
    respond(r, code, (const char *[]){"Content-Type", "text/plain", NULL}, text, strlen(text));
}

static void respond_with_page(request *r, const xfetch_value *page) {
    static const char *const sources[] = {/* in the words of RFC 9211 */
                                          [XFETCH_FROM_CACHE] = "xfetch; hit",
                                          [XFETCH_FROM_STALE] = "xfetch; hit; detail=stale",
                                          [XFETCH_FROM_RECOMPUTE] = "xfetch; fwd=miss",
                                          [XFETCH_FROM_WAIT] = "xfetch; fwd=miss; collapsed"};
    const char *etag = page->data, *type = strchr(etag, 0) + 1, *body = strchr(type, 0) + 1;
    char age[24];
    snprintf(age, sizeof age, "%" PRIu64, page->age_ms / 1000);
    const char *headers[] = {"Cache-Status", sources[page->source], "Age", age, "ETag",
                             etag,           "Content-Type",        type,  NULL};
    respond(r, 200, headers, body, page->size - (size_t)(body - etag));
}

static void on_answer(xfetch_status status, xfetch_value *value, void *r) {
    if (status == XFETCH_OK && value->data)
        respond_with_page(r, value);
    else if (status == XFETCH_OK) /* of a purge */
        respond_with_text(r, 204, "");
    else if (status == XFETCH_RECOMPUTE_FAILED && value->error >= 400)
        respond_with_text(r, value->error, xfetch_value_message(value));
    else
        respond_with_text(r, status == XFETCH_NOT_FOUND ? 404 : 503, xfetch_strerror(status));
    xfetch_release(value);
}

static void on_request(request *r, const char *method, const char *target) {
    bool reads = strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
    const struct upstream *upstream = upstream_of(target);
    xfetch_status status = XFETCH_OK;
    if (reads && upstream) {
        status = xfetch_async_get(async, target, strlen(target), &upstream->policy, start_fetch,
                                  on_answer, r, NULL);
    } else if (strcmp(method, "PURGE") == 0 && *target == '/') {
        status = xfetch_async_invalidate_tag(async, target + 1, strlen(target + 1), on_answer, r);
    } else if (reads && strcmp(target, "/metrics") == 0) {
        char text[16384];
        xfetch_prometheus(cache, "gateway", text, sizeof text);
        respond_with_text(r, 200, text);
    } else {
        respond_with_text(r, 400, "GET /NAME/PATH or /metrics; PURGE /TAG");
    }
    if (status != XFETCH_OK)
        on_answer(status, &(xfetch_value){0}, r);
}

/* ---- The loop ---- */

static void on_cache_ready(uv_poll_t *poll, int status, int events) {
    (void)poll, (void)status, (void)events;
    xfetch_async_dispatch(async);
}

/* Closing the handle answers every request. The loop then runs until the last transfer ends. */
static void on_signal(uv_signal_t *signal, int number) {
    (void)number;
    uv_close((uv_handle_t *)signal, NULL);
    uv_close((uv_handle_t *)&cache_events, NULL);
    xfetch_async_close(async);
    async = NULL;
    server_close();
}

static void add_upstream(char *name_and_url) {
    const char *name = strsep(&name_and_url, "=");
    if (!name_and_url || strchr(name, '/') ||
        upstream_count == sizeof upstreams / sizeof *upstreams)
        usage_error("--upstreams takes up to 16 of NAME=URL, with commas between them");
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.origin = name;
    policy.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
    policy.stale_ms = 86400000; /* Each reply narrows that to its stale-while-revalidate. */
    policy.keep_ms = 86400000;  /* An expired page is kept for its ETag. */
    upstreams[upstream_count++] = (struct upstream){name_and_url, policy};
}

int main(int argc, char **argv) {
    const char *backend = "memory://", *list = "";
    unsigned port = 8080;
    const flag flags[] = {
        {"upstreams", "NAME=http://HOST:PORT, with commas between several", .text = &list},
        {"tokens", "a URL that gives a token, with its life as max-age", .text = &token_url},
        {"port", "port to listen on; 0 picks a free one", .count = &port, .max = 65535},
        {"backend", BACKEND_HELP, .text = &backend},
        {0}};
    parse_flags(argc, argv, "A caching HTTP gateway.", flags);
    if (!token_url || !*list)
        usage_error("give --upstreams and --tokens");
    char *names = need(strdup(list));
    for (char *rest = names; rest;)
        add_upstream(strsep(&rest, ","));

    xfetch_config config = XFETCH_CONFIG_INIT;
    config.max_recomputes = 8; /* for each origin */
    config.tags = 1;
    cache = open_cache(backend, config);

    uv_loop_t *loop = need(uv_default_loop());
    static uv_signal_t terminate;
    if (xfetch_async_open(cache, &async) != XFETCH_OK ||
        uv_poll_init(loop, &cache_events, xfetch_async_fd(async)) ||
        uv_poll_start(&cache_events, UV_READABLE, on_cache_ready) ||
        uv_signal_init(loop, &terminate) || uv_signal_start(&terminate, on_signal, SIGTERM))
        errx(1, "cannot set up the event loop");
    client_open();
    server_open(port, on_request);
    uv_run(loop, UV_RUN_DEFAULT);
    client_close();
    xfetch_close(cache);
    free(names);
    return 0;
}
