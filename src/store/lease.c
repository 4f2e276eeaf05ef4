#include "store/lease.h"

#include "store/marker.h"
#include "store/plain.h"
#include "store/read.h"
#include "store/records.h"
#include "store/store.h"

enum {
    LEASE_MS = 2000,
    LEASE_ROUND_TRIPS = 4, /* on top of that, so that a distant holder has time to renew */
    MOST_HANDOVERS = 2
};

/* ---- Requests ---- */

static void send_acquire(xf_op *op, xf_stage *then) {
    xfetch_lease *request = &op->io.lease;
    uint64_t trip_ms = atomic_load(&op->store->round_trip_ms);
    op->lease.token = xf_new_token(op);
    op->lease.sent_ns = op->batch->now.steady_ns;
    request->token = op->lease.token;
    request->lease_ms = xf_min(LEASE_MS + LEASE_ROUND_TRIPS * trip_ms, op->hold_ms);
    request->seen_id = op->seen_id;
    request->force = op->force;
    request->failures = 0;
    xf_then(op, then);
    xf_io_send(op, XFETCH_OP_ACQUIRE);
}

/* To store, the caller has offered a record. */
static void send_commit(xf_op *op, xfetch_commit commit) {
    xfetch_lease *request = &op->io.lease;
    request->token = op->lease.token;
    request->commit = commit;
    if (commit != XFETCH_COMMIT_STORE)
        request->record = (xfetch_record){0};
    if (commit == XFETCH_COMMIT_FAILURE) {
        request->error = op->failure.error;
        request->failures = op->failure.count;
        request->backoff_ms = op->failure.backoff_ms;
        request->keep_ms = op->failure.keep_ms;
    }
    xf_io_send(op, XFETCH_OP_COMMIT);
}

/* For an acquire that only wanted the lease. Returns whether it has it. */
static bool was_granted(xf_op *op) {
    xfetch_lease *reply = &op->io.lease;
    if (reply->answer == XFETCH_LEASE_FOUND)
        xf_record_drop(&reply->record);
    if (reply->answer == XFETCH_LEASE_UNKNOWN)
        op->status = xf_tally(op, XFETCH_BACKEND_FAILED);
    return reply->answer == XFETCH_LEASE_OK;
}

/* ---- Acquiring ---- */

static void answer(xf_op *op, xf_answer how) {
    op->answer = how;
    xf_return(op);
}

static void grant(xf_op *op, xf_token token) {
    op->token = token;
    answer(op, XF_GRANTED);
}

/* Under a marker the first result is kept, which may be from before a refresh. So a refresh takes a
 * lease all the same. */
static bool goes_by_marker(const xf_op *op) {
    return !op->force && xf_marker_applies(&op->view, op->batch->now.record_ns);
}

static void grant_by_marker(xf_op *op) {
    op->failure.count = 0;
    grant(op, XF_TOKEN_MARKER);
}

/* The holder that it waited for may have left a marker. Then the lease goes straight back, so that
 * the other waiters learn of that in turn. */
static void after_second_read(xf_op *op) {
    if (!goes_by_marker(op)) {
        grant(op, XF_TOKEN_LEASE);
        return;
    }
    xf_renewal_stop(op);
    xf_then(op, grant_by_marker);
    send_commit(op, XFETCH_COMMIT_KEEP);
}

/* The estimate rises at once, and falls by an eighth with each grant. */
static void measure_round_trip(xf_op *op) {
    _Atomic uint64_t *estimate = &op->store->round_trip_ms;
    uint64_t trip_ms = xf_span(op->lease.sent_ns, op->batch->now.steady_ns) / XF_MS;
    uint64_t before_ms = atomic_load(estimate);
    atomic_store(estimate, xf_min(xf_max(trip_ms, before_ms * 7 / 8), LEASE_MS));
}

static void take_lease(xf_op *op) {
    op->failure.count = op->io.lease.failures;
    op->lease.lease_ms = op->io.lease.lease_ms;
    measure_round_trip(op);
    xf_outage_note_answer(op);
    xf_renewal_start(op);
    if (!xf_view_may_be_old(op)) {
        grant(op, XF_TOKEN_LEASE);
        return;
    }
    xf_then(op, after_second_read);
    xf_read_checked(op);
}

static void after_acquire(xf_op *op);

/* To the backend, a record is fresh whatever has become of its tags. */
static void after_checking_found(xf_op *op) {
    bool current = op->fetched.header && !(op->fetched.expiry & XFETCH_RECORD_EXPIRED);
    xf_adopt_fetched(op);
    if (current)
        answer(op, XF_FOUND);
    else if (op->seen_id == op->io.lease.seen_id) /* asking again would never end */
        xf_plain_acquire(op, XF_TOKEN_OUTAGE);
    else
        send_acquire(op, after_acquire);
}

static void take_found(xf_op *op) {
    xfetch_record *record = &op->io.lease.record;
    bool has_id = record->size >= XFETCH_RECORD_HEADER_SIZE;
    uint64_t id = has_id ? xf_record_id(record->data) : 0;
    if (xf_decode(op, record, &op->fetched) == XFETCH_OK) {
        xf_then(op, after_checking_found);
        xf_check_fetched(op);
    } else if (op->force) {
        xf_plain_acquire(op, XF_TOKEN_OUTAGE);
    } else {
        /* The next acquire must get past this record, or it would never be repaired. */
        op->force = !has_id || id == op->seen_id;
        op->seen_id = id;
        send_acquire(op, after_acquire);
    }
}

/* A lease that keeps changing hands with no result is being revoked faster than it is used. Waiting
 * for a turn could then take for ever, and no holder's result would be stored either. */
static void meet_holder(xf_op *op) {
    xf_lease_hold *lease = &op->lease;
    bool changed = lease->holder != 0 && op->io.holder != lease->holder;
    lease->holder = op->io.holder;
    lease->handovers += changed;
    if (changed && lease->handovers >= MOST_HANDOVERS && op->impatient) {
        op->failure.count = 0;
        xf_view_drop(&op->view); /* it has been invalidated since, and must not be built upon */
        grant(op, XF_TOKEN_NONE);
        return;
    }
    const xf_store *store = op->store;
    if (store->methods.watch && op->shared)
        store->methods.watch(store->backend, op->key.data, op->key.size);
    answer(op, XF_HELD);
}

static void after_acquire(xf_op *op) {
    const xfetch_lease *reply = &op->io.lease;
    switch (reply->answer) {
    case XFETCH_LEASE_OK:
        take_lease(op);
        break;
    case XFETCH_LEASE_FOUND:
        take_found(op);
        break;
    case XFETCH_LEASE_HELD:
        meet_holder(op);
        break;
    case XFETCH_LEASE_BACKOFF:
        op->failure.error = reply->error;
        op->failure.count = reply->failures;
        op->failure.backoff_ms = reply->backoff_ms;
        xf_remember_failure(op);
        answer(op, XF_BACKOFF);
        break;
    default:
        /* The server did not answer. Waiting as if another process held the lease would take the
         * service down with its cache, so recompute here, and store nothing there. */
        xf_tally(op, XFETCH_BACKEND_FAILED);
        xf_plain_acquire(op, XF_TOKEN_OUTAGE);
    }
}

void xf_lease_acquire(xf_op *op) {
    if (!op->waited && goes_by_marker(op))
        grant_by_marker(op);
    else
        send_acquire(op, after_acquire);
}

/* ---- Committing a failure ---- */

/* Even when the backend did not take it, this process backs off. */
static void remember_failure(xf_op *op) {
    xf_remember_failure(op);
    xf_return(op);
}

static void after_acquire_for_failure(xf_op *op) {
    if (was_granted(op)) {
        xf_then(op, remember_failure);
        send_commit(op, XFETCH_COMMIT_FAILURE);
    } else if (op->io.lease.answer == XFETCH_LEASE_FOUND) {
        xf_return(op);
    } else {
        remember_failure(op);
    }
}

/* Only a lease can carry a failure to the backend, so a recompute that has none takes a new one. If
 * another process has the key by now, that one's outcome counts instead. */
static void record_failure_anew(xf_op *op) {
    op->force = false;
    send_acquire(op, after_acquire_for_failure);
}

/* ---- Committing with a lease ---- */

static void drop_marker(xf_op *op) {
    xf_view_drop(&op->fetched);
    xf_return(op);
}

static bool offer_marker(xf_op *op, bool too_large) {
    if (!xf_marker_new(&op->store->allocator, &op->result, too_large, op->batch->now.record_ns,
                       &op->fetched))
        return false;
    op->io.lease.record = xf_view_record(&op->fetched, true);
    op->io.lease.keep_ms = xf_marker_life_ms(&op->fetched);
    return true;
}

/* An unknown outcome counts as refused. */
static void after_commit(xf_op *op) {
    xfetch_lease_answer reply = op->io.lease.answer;
    bool failed = op->commit == XFETCH_COMMIT_FAILURE;
    xf_view_drop(&op->fetched);
    op->held = reply == XFETCH_LEASE_OK || reply == XFETCH_LEASE_TOO_LARGE;
    if (reply == XFETCH_LEASE_LOST)
        xf_note_lost_lease(op, op->batch->now.steady_ns);
    else if (reply != XFETCH_LEASE_OK)
        op->status = xf_tally(op, op->held ? XFETCH_TOO_LARGE : XFETCH_BACKEND_FAILED);
    if (op->held && !failed && op->commit != XFETCH_COMMIT_KEEP)
        xf_forget_failures(op);

    if (failed && reply != XFETCH_LEASE_LOST) {
        remember_failure(op);
    } else if (failed && op->late) {
        record_failure_anew(op);
    } else if (reply == XFETCH_LEASE_TOO_LARGE && offer_marker(op, true)) {
        /* The lease is already free. A set takes the key back from whoever has won it. */
        xf_then(op, drop_marker);
        xf_io_send(op, XFETCH_OP_SET);
    } else {
        xf_return(op);
    }
}

static void commit_with_lease(xf_op *op) {
    xfetch_commit commit = op->commit;
    if (commit == XFETCH_COMMIT_STORE && op->status == XFETCH_TOO_LARGE)
        commit = offer_marker(op, true) ? XFETCH_COMMIT_STORE : XFETCH_COMMIT_REMOVE;
    else if (commit == XFETCH_COMMIT_STORE)
        xf_offer_record(op, &op->result);
    else if (commit == XFETCH_COMMIT_REMOVE && offer_marker(op, false))
        commit = XFETCH_COMMIT_STORE;
    xf_then(op, after_commit);
    send_commit(op, commit);
}

/* ---- Committing under a marker ---- */

/* A routine that sets `held` to whether the key still has the marker that is in `view`. */
static void compare_marker(xf_op *op) {
    op->held = xf_is_marker(&op->fetched) && xf_view_mark(&op->fetched) == xf_view_mark(&op->view);
    xf_view_drop(&op->fetched);
    if (xf_was_read(op->status))
        op->status = XFETCH_OK;
    if (op->status == XFETCH_OK && op->commit == XFETCH_COMMIT_STORE &&
        xf_marker_refuses(&op->view, &op->result))
        op->status = xf_tally(op, XFETCH_TOO_LARGE);
    xf_return(op);
}

static void check_marker(xf_op *op) {
    xf_then(op, compare_marker);
    xf_fetch_record(op);
}

/* The marker shows that no write came before the lease, and the lease that none comes after. */
static void replace_marker(xf_op *op) {
    if (op->held)
        commit_with_lease(op);
    else
        send_commit(op, XFETCH_COMMIT_KEEP);
}

static void after_acquire_for_result(xf_op *op) {
    if (was_granted(op)) {
        op->lease.until_ns = 0; /* it is not renewed, so it cannot be said to lapse */
        xf_then(op, replace_marker);
    }
    check_marker(op);
}

/* Others would not meet the backoff while they saw the marker. */
static void remove_marker_and_fail(xf_op *op) {
    if (!op->held) {
        record_failure_anew(op);
        return;
    }
    xf_then(op, record_failure_anew);
    xf_remove_record(op);
}

static void commit_under_marker(xf_op *op) {
    bool storable = op->commit == XFETCH_COMMIT_STORE && !xf_marker_refuses(&op->view, &op->result);
    if (op->commit == XFETCH_COMMIT_FAILURE) {
        xf_then(op, remove_marker_and_fail);
        check_marker(op);
    } else if (storable || xf_marker_is_old(&op->view, op->batch->now.record_ns)) {
        send_acquire(op, after_acquire_for_result);
    } else {
        check_marker(op);
    }
}

void xf_lease_commit(xf_op *op) {
    op->lease.holder = 0;
    op->lease.handovers = 0;
    if (op->token == XF_TOKEN_LEASE) {
        xf_renewal_stop(op);
        commit_with_lease(op);
    } else if (op->token == XF_TOKEN_MARKER && op->commit != XFETCH_COMMIT_KEEP) {
        commit_under_marker(op);
    } else if (op->commit == XFETCH_COMMIT_FAILURE) {
        record_failure_anew(op);
    } else {
        xf_return(op);
    }
}
