/* xfetch_check: tries each of a backend's operations on a key that nobody else uses, and then lets
 * the backend report on its servers. */
#include "api/cache.h"
#include "backends/common/report.h"
#include "base/random.h"

#include <inttypes.h>

enum {
    KEEP_MS = 60000, /* what a check that fails halfway leaves behind lasts this long */
    READS = 5,
    SLOW_MS = 20
};

typedef struct probe {
    xf_store *store;
    xf_findings findings;
    xfetch_lease lease; /* with the key, and a record for it */
} probe;

static bool try_write(probe *p) {
    const xfetch_lease *l = &p->lease;
    return p->store->backend.methods.set(p->store->backend.given, l->key, l->key_size,
                                         l->record.data, l->record.size, KEEP_MS) == XFETCH_OK;
}

/* XFETCH_OK means that it read the probe's own record. */
static xfetch_status read_key(probe *p) {
    const xfetch_lease *l = &p->lease;
    xfetch_record record = {0};
    xfetch_status status =
        p->store->backend.methods.get(p->store->backend.given, l->key, l->key_size, &record);
    if (status == XFETCH_OK &&
        (record.size != l->record.size || memcmp(record.data, l->record.data, record.size) != 0))
        status = XFETCH_BACKEND_FAILED;
    xf_record_drop(&record);
    return status;
}

static bool try_first_read(probe *p) {
    return read_key(p) == XFETCH_NOT_FOUND;
}

static bool try_reading_back(probe *p) {
    return read_key(p) == XFETCH_OK;
}

static bool lease_works(probe *p, void (*method)(xfetch_backend *, xfetch_lease *const *, size_t)) {
    xfetch_lease lease = p->lease;
    if (method != p->store->backend.methods.commit)
        lease.record = (xfetch_record){0};
    method(p->store->backend.given, &(xfetch_lease *){&lease}, 1);
    return lease.answer == XFETCH_LEASE_OK;
}

static bool try_lease(probe *p) {
    const xfetch_backend_methods *methods = &p->store->backend.methods;
    return !methods->acquire || (lease_works(p, methods->acquire) &&
                                 lease_works(p, methods->renew) && lease_works(p, methods->commit));
}

static bool try_expire(probe *p) {
    return !p->store->backend.methods.expire ||
           p->store->backend.methods.expire(p->store->backend.given, p->lease.key,
                                            p->lease.key_size) == XFETCH_OK;
}

static bool try_remove(probe *p) {
    return p->store->backend.methods.remove(p->store->backend.given, p->lease.key,
                                            p->lease.key_size) == XFETCH_OK &&
           try_first_read(p);
}

static void measure_delay(probe *p) {
    uint64_t best_ns = XF_NEVER;
    for (int i = 0; i < READS; i++) {
        uint64_t began_ns = xf_now_ns();
        if (!try_first_read(p))
            return;
        best_ns = xf_min(best_ns, xf_now_ns() - began_ns);
    }
    bool slow = best_ns > SLOW_MS * XF_MS;
    xf_report_finding(&p->findings, slow ? XFETCH_LOG_WARNING : XFETCH_LOG_INFO, "delay",
                      "a read takes %" PRIu64 " us%s", best_ns / XF_US,
                      slow ? ", and so does every hit without near_ms" : "");
}

static void try_operations(probe *p) {
    static const struct {
        bool (*run)(probe *p);
        const char *topic, *fault;
    } steps[] = {
        {try_first_read, "reading", "a read failed: check the address, the login and its rights"},
        {try_write, "writing", "a write failed: check the login's rights, and the server's room"},
        {try_reading_back, "writing", "a read did not return what had just been written"},
        {try_lease, "leases", "a lease could not be taken, renewed and committed"},
        {try_expire, "invalidation", "a key could not be expired"},
        {try_remove, "invalidation", "a key could not be removed"}};
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        if (!steps[i].run(p)) {
            xf_report_finding(&p->findings, XFETCH_LOG_ERROR, steps[i].topic, "%s", steps[i].fault);
            return;
        }
    }
    xf_report_finding(&p->findings, XFETCH_LOG_INFO, "operations", "reads, writes%s work",
                      p->store->backend.methods.acquire ? ", leases and invalidations"
                                                        : " and removals");
    measure_delay(p);
}

static void examine(xf_store *store, xf_findings findings) {
    uint64_t secrets[2];
    xf_random_secrets(secrets, 2);
    char room[XF_RESERVED_KEY_SIZE];
    xf_reserved_name(XF_KEY_PROBE, secrets[0], room);
    alignas(max_align_t) unsigned char record[XF_RECORD_OVERHEAD + XF_RECORD_CHECKSUM_SIZE];
    xf_header header = {.ttl_ms = KEEP_MS, .written_ns = xf_backend_now_ns(&store->backend)};
    xf_record_seal(record, 0, &header, true);

    probe p = {.store = store,
               .findings = findings,
               .lease = {.key = room,
                         .key_size = sizeof room,
                         .token = secrets[1] | 1,
                         .lease_ms = KEEP_MS,
                         .force = 1,
                         .commit = XFETCH_COMMIT_STORE,
                         .record = {.data = record, .size = sizeof record},
                         .keep_ms = KEEP_MS}};
    try_operations(&p);
    if (store->backend.methods.check)
        store->backend.methods.check(store->backend.given, findings.report, findings.arg);
}

/* Passes findings on, and notes whether one was an error. */
typedef struct relay {
    xf_findings to;
    xfetch_status status;
} relay;

static void pass_on(xfetch_log_level level, const char *topic, const char *message, void *arg) {
    relay *r = arg;
    if (level == XFETCH_LOG_ERROR)
        r->status = XFETCH_BACKEND_FAILED;
    r->to.report(level, topic, message, r->to.arg);
}

xfetch_status xfetch_check(xfetch_cache *cache, xfetch_finding_fn *report, void *arg) {
    xf_guard guard;
    relay r = {{report, arg}, cache && report ? xf_enter(cache, &guard) : XFETCH_INVALID};
    if (r.status != XFETCH_OK)
        return r.status;
    if (cache->engine.store.backend.memory)
        report(XFETCH_LOG_INFO, "backend", "values stay in this process's memory", arg);
    else
        examine(&cache->engine.store, (xf_findings){pass_on, &r});
    xf_leave(&guard);
    return r.status;
}
