#include "store/leases.h"

#include "base/message.h"

enum {
    LEASE_MS = 2000,
    LEASE_ROUND_TRIPS = 4, /* on top of that, so that a distant holder has time to renew */
    /* Also on top, for each lease of the process. With it, the renewals of any number come to 4,000
     * a second at most, which leaves a slow server time for them and for its other work. */
    MS_PER_LEASE = 1,
    KEY_UNIT_SIZE = 256, /* a key weighs one more for so many bytes, since Redis hashes it often */
    ACQUIRE_US = 200,
    UNMARKED_BITS = 44,    /* of a token */
    RENEWALS_PER_LEASE = 4 /* so that two in a row may fail */
};

/* One request. It has its own key, because the commit does not wait for it. */
typedef struct xf_renewal {
    xf_access access;
    xf_leases *leases;
    xf_lease *lease; /* NULL once the holder has stopped */
    uint64_t sent_ns, lease_ms;
    bool found_lapse;
} xf_renewal;

void xf_leases_init(xf_leases *leases, xf_records *records) {
    uint64_t random = xf_new_token(records->busy->shards);
    *leases = (xf_leases){.records = records,
                          .mark = xf_max(random >> UNMARKED_BITS, 1),
                          .tokens = random << 1,
                          .mutex = PTHREAD_MUTEX_INITIALIZER};
}

uint64_t xf_mark_of(uint64_t token) {
    return token % 2 == 0 ? token >> UNMARKED_BITS : 0;
}

/* Draws of so few bits could meet. Steps of twice an odd number reach every even one first. */
static uint64_t new_token(xf_leases *leases) {
    uint64_t next = atomic_fetch_add(&leases->tokens, 2 * UINT64_C(0x4F1BBCDCBFB));
    return leases->mark << UNMARKED_BITS | next % (UINT64_C(1) << UNMARKED_BITS);
}

static uint64_t weight_of(const xf_lease *lease) {
    return 1 + lease->access->key.size / KEY_UNIT_SIZE;
}

/* For a lease that is asked for or renewed now. */
static uint64_t least_ms(const xf_leases *leases) {
    return LEASE_MS + MS_PER_LEASE * (leases->asked + leases->held);
}

xfetch_lease *xf_prepare_acquire(xf_lease *lease, uint64_t hold_ms) {
    xfetch_lease *request = xf_prepare_request(lease->access, XFETCH_OP_ACQUIRE);
    lease->sent_ns = xf_access_now(lease->access).steady_ns;
    lease->hold_ms = hold_ms;
    lease->until_ns = 0; /* until it is renewed, it cannot be said to lapse */
    request->token = lease->token = new_token(lease->leases);
    return request;
}

/* It lets the rest of its batch be counted first. A recompute's own time starts only when the last
 * of those has been answered, so a lease may outlast `hold_ms` by what that takes. */
bool xf_send_acquire(xf_lease *lease) {
    xf_leases *leases = lease->leases;
    xf_runner *runner = &lease->access->runner;
    XF_BEGIN(runner);
    leases->asked += weight_of(lease);
    xf_defer(runner);
    XF_WAIT;
    lease->lease_ms = xf_min(least_ms(leases) + LEASE_ROUND_TRIPS * leases->round_trip_ms,
                             xf_add(lease->hold_ms, leases->asked * ACQUIRE_US / 1000));
    xf_reply(lease->access)->lease.lease_ms = lease->lease_ms;
    xf_send(runner);
    XF_WAIT;
    leases->asked -= weight_of(lease);
    XF_END;
}

xfetch_lease *xf_prepare_commit(xf_lease *lease, xfetch_commit commit) {
    xfetch_lease *request = xf_prepare_request(lease->access, XFETCH_OP_COMMIT);
    request->token = lease->token;
    request->commit = commit;
    return request;
}

/* ---- Renewing ---- */

static uint64_t end_ns(const xf_lease *lease) {
    return xf_after_ms(lease->sent_ns, lease->lease_ms);
}

/* Whether a lease that is lost has run out, as opposed to being revoked. It says so only once. */
static bool has_lapsed(xf_lease *lease, uint64_t now_ns) {
    if (lease->until_ns == 0 || lease->lapsed || now_ns < end_ns(lease) ||
        end_ns(lease) >= lease->until_ns)
        return false;
    lease->lapsed = true;
    return true;
}

static void report_lapse(const xf_access *access) {
    XF_REPORT(access->records->env, leases_lost, access->key,
              "its lease ran out before it could be renewed, so the result is not stored");
}

void xf_note_lost_lease(xf_lease *lease, uint64_t now_ns) {
    if (has_lapsed(lease, now_ns))
        report_lapse(lease->access);
}

/* Does nothing when the lease already reaches its end. */
static bool renew_later(xf_lease *lease, uint64_t last_try_ns) {
    return xf_max(end_ns(lease), last_try_ns) >= lease->until_ns ||
           xf_timers_set(&lease->leases->records->env->timers, &lease->timer,
                         xf_after_ms(last_try_ns, lease->lease_ms / RENEWALS_PER_LEASE + 1));
}

static void tell_holder(xf_renewal *renewal, xf_lease *lease) {
    xfetch_lease_answer answer = xf_reply(&renewal->access)->lease.answer;
    lease->renewal = NULL;
    if (answer == XFETCH_LEASE_LOST) {
        renewal->found_lapse = has_lapsed(lease, xf_access_now(&renewal->access).steady_ns);
        if (lease->lost)
            lease->lost(lease);
        return;
    }
    if (answer == XFETCH_LEASE_OK) {
        lease->sent_ns = renewal->sent_ns;
        lease->lease_ms = renewal->lease_ms;
    } else {
        XF_COUNT(lease->leases->records->env, backend_errors);
    }
    renew_later(lease, renewal->sent_ns);
}

/* It cannot end before its batch runs, so it may be started with the mutex held. */
static bool renew(xf_runner *runner) {
    xf_renewal *renewal = XF_CONTAINER(runner, xf_renewal, access.runner);
    XF_BEGIN(runner);
    xf_send(runner);
    XF_WAIT;
    pthread_mutex_lock(&renewal->leases->mutex);
    if (renewal->lease)
        tell_holder(renewal, renewal->lease);
    pthread_mutex_unlock(&renewal->leases->mutex);
    if (renewal->found_lapse)
        report_lapse(&renewal->access);
    XF_END;
}

static void begin_renewal(xf_batch *batch, xf_lease *lease) {
    uint64_t now_ns = batch->now.steady_ns;
    xf_renewal *renewal =
        xf_detached_new(lease->leases->records, sizeof *renewal, lease->access->key);
    if (!renewal) {
        renew_later(lease, now_ns);
        return;
    }
    xfetch_lease *request = xf_prepare_request(&renewal->access, XFETCH_OP_RENEW);
    request->token = lease->token;
    /* It never shrinks, or a renewal whose reply is lost could end it before the next try. */
    renewal->lease_ms = xf_max(lease->lease_ms, least_ms(lease->leases));
    request->lease_ms = xf_min(renewal->lease_ms, xf_span(now_ns, lease->until_ns) / XF_MS + 1);
    renewal->leases = lease->leases;
    renewal->lease = lease;
    renewal->sent_ns = now_ns;
    lease->renewal = renewal;
    xf_batch_start(batch, &renewal->access.runner, renew, xf_detached_free);
}

static void renew_due(xf_timer *const *timers, size_t count) {
    xf_leases *leases = XF_CONTAINER(timers[0], xf_lease, timer)->leases;
    xf_batch batch;
    xf_batch_init(&batch, leases->records->backend, xf_backend_now(leases->records->backend));
    pthread_mutex_lock(&leases->mutex);
    for (size_t i = 0; i < count; i++) {
        xf_lease *lease = XF_CONTAINER(timers[i], xf_lease, timer);
        if (lease->renewing)
            begin_renewal(&batch, lease);
    }
    pthread_mutex_unlock(&leases->mutex);
    xf_batch_run(&batch);
}

/* The estimate of the round trip rises at once, and falls by an eighth with each grant. */
void xf_renewal_start(xf_lease *lease) {
    uint64_t now_ns = xf_access_now(lease->access).steady_ns;
    _Atomic uint64_t *estimate = &lease->leases->round_trip_ms;
    uint64_t trip_ms = xf_span(lease->sent_ns, now_ns) / XF_MS;
    atomic_store(estimate, xf_min(xf_max(trip_ms, atomic_load(estimate) * 7 / 8), LEASE_MS));

    lease->leases->held += weight_of(lease);
    lease->until_ns = xf_after_ms(now_ns, lease->hold_ms);
    lease->timer = (xf_timer){.fire = renew_due};
    lease->renewal = NULL;
    lease->lapsed = false;
    lease->renewing = true;
    if (!renew_later(lease, lease->sent_ns))
        xf_log(&lease->leases->records->env->config, XFETCH_LOG_WARNING,
               "cannot start the timer thread, so a slow recompute may lose its lease");
}

void xf_renewal_stop(xf_lease *lease) {
    pthread_mutex_lock(&lease->leases->mutex);
    if (lease->renewing)
        lease->leases->held -= weight_of(lease);
    lease->renewing = false;
    if (lease->renewal)
        lease->renewal->lease = NULL;
    pthread_mutex_unlock(&lease->leases->mutex);
    xf_timers_cancel(&lease->leases->records->env->timers, &lease->timer);
}
