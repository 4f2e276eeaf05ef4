#include "store/renewal.h"

#include "base/message.h"
#include "store/records.h"
#include "store/store.h"

enum {
    RENEWALS_PER_LEASE = 4 /* so that two in a row may fail */
};

/* One request. It has its own key, because the commit does not wait for it. */
typedef struct xf_renewal {
    xf_op op;
    xf_op *holder; /* NULL once the holder has stopped */
    uint64_t sent_ns;
} xf_renewal;

static uint64_t lease_end_ns(const xf_lease_hold *lease) {
    return xf_after_ms(lease->sent_ns, lease->lease_ms);
}

void xf_note_lost_lease(xf_op *op, uint64_t now_ns) {
    xf_lease_hold *lease = &op->lease;
    if (lease->lapsed || now_ns < lease_end_ns(lease) || lease_end_ns(lease) >= lease->until_ns)
        return;
    lease->lapsed = true;
    XF_COUNT(op->store, leases_lost);
    xf_warn(op, "its lease ran out before it could be renewed, so the result is not stored");
}

/* Does nothing when the lease already reaches its end. */
static bool renew_later(xf_op *holder, uint64_t last_try_ns) {
    xf_lease_hold *lease = &holder->lease;
    if (xf_max(lease_end_ns(lease), last_try_ns) >= lease->until_ns)
        return true;
    return xf_timers_set(&holder->store->timers, &lease->timer,
                         xf_after_ms(last_try_ns, lease->lease_ms / RENEWALS_PER_LEASE + 1));
}

static void tell_holder(const xf_renewal *renewal, xf_op *holder) {
    xfetch_lease_answer answer = renewal->op.io.lease.answer;
    holder->lease.renewal = NULL;
    if (answer == XFETCH_LEASE_LOST) {
        xf_note_lost_lease(holder, renewal->op.batch->now.steady_ns);
        holder->lost(holder);
        return;
    }
    if (answer == XFETCH_LEASE_OK)
        holder->lease.sent_ns = renewal->sent_ns;
    else
        XF_COUNT(holder->store, backend_errors);
    renew_later(holder, renewal->sent_ns);
}

static void after_renewal(xf_op *op) {
    xf_renewal *renewal = XF_CONTAINER(op, xf_renewal, op);
    xf_store *store = op->store;
    pthread_mutex_lock(&store->renewals);
    if (renewal->holder)
        tell_holder(renewal, renewal->holder);
    pthread_mutex_unlock(&store->renewals);
    xf_detached_free(op);
}

static void send_renewal(xf_op *op) {
    xf_io_send(op, XFETCH_OP_RENEW);
}

static void begin_renewal(xf_batch *batch, xf_op *holder) {
    xf_store *store = holder->store;
    xf_lease_hold *lease = &holder->lease;
    uint64_t now_ns = batch->now.steady_ns;
    xf_renewal *renewal = xf_detached_new(store, sizeof *renewal, holder->key);
    if (!renewal) {
        renew_later(holder, now_ns);
        return;
    }
    renewal->op.io.lease.token = lease->token;
    renewal->op.io.lease.lease_ms =
        xf_min(lease->lease_ms, xf_span(now_ns, lease->until_ns) / XF_MS + 1);
    renewal->holder = holder;
    renewal->sent_ns = now_ns;
    lease->renewal = renewal;
    xf_batch_start(batch, &renewal->op, send_renewal, after_renewal);
}

static void renew_due(xf_timer *const *timers, size_t count) {
    xf_store *store = XF_CONTAINER(timers[0], xf_op, lease.timer)->store;
    xf_batch batch;
    xf_batch_init(&batch, store, xf_store_now(store));
    pthread_mutex_lock(&store->renewals);
    for (size_t i = 0; i < count; i++) {
        xf_op *holder = XF_CONTAINER(timers[i], xf_op, lease.timer);
        if (holder->lease.renewing)
            begin_renewal(&batch, holder);
    }
    pthread_mutex_unlock(&store->renewals);
    xf_batch_run(&batch);
}

void xf_renewal_start(xf_op *op) {
    op->lease.timer.fire = renew_due;
    op->lease.until_ns = xf_after_ms(op->batch->now.steady_ns, op->hold_ms);
    op->lease.lapsed = false;
    op->lease.renewing = true;
    if (!renew_later(op, op->lease.sent_ns))
        xf_log(&op->store->config, XFETCH_LOG_WARNING,
               "cannot start the timer thread, so a slow recompute may lose its lease");
}

void xf_renewal_stop(xf_op *op) {
    xf_store *store = op->store;
    pthread_mutex_lock(&store->renewals);
    op->lease.renewing = false;
    if (op->lease.renewal)
        op->lease.renewal->holder = NULL;
    op->lease.renewal = NULL;
    pthread_mutex_unlock(&store->renewals);
    xf_timers_cancel(&store->timers, &op->lease.timer);
}
