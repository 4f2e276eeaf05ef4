/* One server process: it takes its share of a row's requests, and gives each a thread. */
#include "demo.h"

#include "open_cache.h"

#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PAGE "<h1>Hello</h1>"

typedef struct page_key {
    char text[96];
} page_key;

static struct {
    const row *row;
    unsigned pages;
    xfetch_cache *cache;
    xfetch_policy policy;
    page_key origin;
} server;

static page_key key_of(unsigned page) {
    page_key key;
    snprintf(key.text, sizeof key.text, "%" PRIx64 "/%d/%s/%u", settings.run_id, server.row->flush,
             server.row->name, page);
    return key;
}

static int recompute(xfetch_job *job, void *arg) {
    if (!render_page(arg))
        return ETIMEDOUT;
    xfetch_job_set(job, PAGE, strlen(PAGE));
    return 0;
}

static xfetch_source get_protected(const char *key) {
    xfetch_value value;
    xfetch_status status = xfetch_get(server.cache, key, strlen(key), &server.policy, recompute,
                                      server.row->history, &value);
    xfetch_source source = status == XFETCH_OK ? value.source : XFETCH_FROM_NONE;
    xfetch_release(&value);
    return source;
}

/* The usual way to use a cache, and the cause of stampedes. */
static xfetch_source get_unprotected(const char *key) {
    xfetch_value value;
    xfetch_status status = xfetch_peek(server.cache, key, strlen(key), &value);
    xfetch_release(&value);
    if (status == XFETCH_OK)
        return XFETCH_FROM_CACHE;
    if (!render_page(server.row->history))
        return XFETCH_FROM_NONE;
    xfetch_set(server.cache, key, strlen(key), &server.policy, PAGE, strlen(PAGE));
    return XFETCH_FROM_RECOMPUTE;
}

static void *handle_request(void *arg) {
    history *h = server.row->history;
    request_log *entry = arg;
    page_key key = key_of((unsigned)(entry - h->requests) % server.pages);
    double start_s = now_s(h);
    h->arrived++;
    entry->source = server.row->strategy ? get_protected(key.text) : get_unprotected(key.text);
    entry->latency_s = now_s(h) - start_s;
    return NULL;
}

static uint64_t real_ms(double duration_s) {
    return (uint64_t)ceil(duration_s * 1000 / settings.scale);
}

static void stay_silent(void *user, xfetch_log_level level, const char *message) {
    (void)user, (void)level, (void)message;
}

static void open_server(const row *r, unsigned process) {
    server.row = r;
    server.pages = r->flush ? settings.pages : 1;
    server.policy = (xfetch_policy)XFETCH_POLICY_INIT;
    if (r->strategy)
        server.policy.strategy = r->strategy;
    server.policy.ttl_ms = real_ms(r->flush ? 100 * settings.duration_s : settings.ttl_s);
    server.origin = key_of(0); /* The rows share a backend, and each has an origin of its own. */
    server.policy.origin = server.origin.text;
    server.policy.beta = settings.beta;
    server.policy.backoff_ms = real_ms(0.1);
    server.policy.wait_ms = server.policy.recompute_ms = XFETCH_FOREVER; /* Every render ends. */

    xfetch_config config = XFETCH_CONFIG_INIT;
    config.outage_ms = r->keeps_nothing || !r->strategy ? 0 : real_ms(1);
    config.adaptive_limit = !r->unlimited && !r->limited;
    if (process > 0 || (settings.outage && r->strategy)) /* They would all say the same. */
        config.log = stay_silent;
    if (r->limited && shares_cache()) {
        config.max_shared_recomputes = settings.capacity;
    } else if (r->limited) { /* With nothing in common, they can only divide the capacity. */
        unsigned share = settings.capacity / settings.processes;
        config.max_recomputes = share ? share : 1;
    }
    server.cache = open_cache(settings.backend, config);
}

/* Takes as long as a render, since early expiration goes by the time that it measured. */
static int recompute_all(xfetch_job *const *jobs, size_t count, void *arg) {
    (void)arg;
    sleep_s(settings.render_s);
    for (size_t i = 0; i < count; i++)
        xfetch_job_set(jobs[i], PAGE, strlen(PAGE));
    return 0;
}

static void warm_up(void) {
    page_key keys[MAX_PAGES];
    xfetch_item items[MAX_PAGES];
    for (unsigned i = 0; i < server.pages; i++) {
        keys[i] = key_of(i);
        items[i] = (xfetch_item){.key = keys[i].text, .key_size = strlen(keys[i].text)};
    }
    xfetch_get_many(server.cache, items, server.pages, &server.policy, recompute_all, NULL);
    for (unsigned i = 0; i < server.pages; i++) {
        if (items[i].status != XFETCH_OK)
            errx(1, "cannot warm the cache: %s", xfetch_strerror(items[i].status));
        xfetch_release(&items[i].value);
    }
}

static void flush(void) {
    for (unsigned i = 0; i < server.pages; i++) {
        page_key key = key_of(i);
        xfetch_invalidate(server.cache, key.text, strlen(key.text));
    }
}

void serve(const row *r, unsigned process) {
    history *h = r->history;
    pthread_t *threads = calloc(request_count(), sizeof *threads);
    if (!threads)
        errx(1, "out of memory");
    open_server(r, process);
    warm_up();
    start_clock(h);

    /* A shared cache is flushed once; separate ones, each by its own process. */
    bool must_flush = r->flush && (process == 0 || !shares_cache());
    unsigned started = 0, joined = 0;
    for (unsigned i = process; i < request_count(); i += settings.processes) {
        sleep_s(i / settings.rate - now_s(h));
        if (must_flush && i / settings.rate >= settings.ttl_s) {
            flush();
            must_flush = false;
        }
        errno = pthread_create(&threads[started++], NULL, handle_request, &h->requests[i]);
        if (errno)
            err(1, "cannot start a request's thread; lower --rate");
        while (joined < started && pthread_tryjoin_np(threads[joined], NULL) == 0)
            joined++;
    }
    while (joined < started)
        pthread_join(threads[joined++], NULL);
    xfetch_close(server.cache);
    free(threads);
}
