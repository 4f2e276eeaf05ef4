#include "store/grants.h"

#include "base/checksum.h"

enum {
    MOST_HANDOVERS = 2,
    LARGEST_AT_ONCE = 4096, /* a value that is copied with the shard's mutex held */
    HAS_NOTE = XF_MOST_FAILURES + 1,
    NOTE_HEADER_SIZE = 5,
    NOTE_SPARE_MS = 2000
};

static xf_kept *kept_of(const xf_grant *grant) {
    return grant->read->write.writes->kept;
}

static uint64_t record_ns(const xf_grant *grant) {
    return xf_access_now(grant->access).record_ns;
}

static bool answer(xf_grant *grant, xf_answer how) {
    grant->answer = how;
    return true;
}

static bool give(xf_grant *grant, xf_token token) {
    grant->token = token;
    return answer(grant, XF_GRANTED);
}

static bool is_claim(xf_token token) {
    return token == XF_TOKEN_CLAIM || token == XF_TOKEN_OUTAGE;
}

static bool must_reread(const xf_grant *grant) {
    return grant->waited || grant->rereads || grant->read->from_copy;
}

static void adopt_reread(xf_grant *grant) {
    grant->reread_failed = !xf_was_read(grant->access->status);
    if (!grant->reread_failed)
        xf_adopt_fetched(grant->read);
}

/* ---- Failures ---- */

bool xf_is_backing_off(xf_grant *grant, xf_time now) {
    uint64_t stamp = xf_failure_recall(&grant->access->user, &grant->failure, now);
    return grant->failure.backoff_ms > 0 && stamp == xf_view_stamp(&grant->read->view);
}

/* The process also remembers the failures that a lease has carried, in case of an outage. */
static void remember_failure(xf_grant *grant) {
    xf_key_user *user = &grant->access->user;
    xf_lock(&user->shard->mutex);
    xf_failure_remember(user, &grant->failure, xf_view_stamp(&grant->read->view),
                        xf_access_now(grant->access));
    xf_unlock(&user->shard->mutex);
}

/* A lease carries only a failure's code. Whatever else the callback said is in a note, under a key
 * of the library's own: the code again, whether the failure is final, and the message. */
static bool has_note(const xf_failure *failure) {
    return failure->final || failure->message[0];
}

static xf_access *new_note(xf_access *access) {
    if (!xf_children_new(access, 1, sizeof(xf_access)))
        return NULL;
    xf_access_aim(access->children, XF_KEY_FAILURE,
                  xf_xxh64(access->key.data, access->key.size, 0));
    return access->children;
}

static bool write_note(xf_grant *grant) {
    const xf_failure *failure = &grant->failure;
    XF_BEGIN(&grant->access->runner);
    xf_access *note = new_note(grant->access);
    if (!note)
        return true;
    unsigned char value[NOTE_HEADER_SIZE + XF_MESSAGE_SIZE];
    size_t length = strlen(failure->message);
    xf_store_le(value, 4, (uint32_t)failure->error);
    value[4] = failure->final;
    memcpy(value + NOTE_HEADER_SIZE, failure->message, length);
    xf_draft_own(note, value, NOTE_HEADER_SIZE + length,
                 xf_after_ms(record_ns(grant), xf_add(failure->backoff_ms, NOTE_SPARE_MS)));
    xf_start_child(&grant->access->runner, &note->runner, xf_put_own);
    XF_WAIT;
    xf_children_free(grant->access);
    XF_END;
}

/* A note that is lost may have said that the failure is final, so it is taken to. */
static bool read_note(xf_grant *grant) {
    xf_failure *failure = &grant->failure;
    XF_BEGIN(&grant->access->runner);
    failure->final = true;
    xf_access *note = new_note(grant->access);
    if (!note)
        return true;
    xf_start_child(&grant->access->runner, &note->runner, xf_run_fetch);
    XF_WAIT;
    const xf_view *found = &((xf_access *)grant->access->children)->fetched;
    const unsigned char *value = found->header ? xf_view_value(found) : NULL;
    if (value && found->size - NOTE_HEADER_SIZE < XF_MESSAGE_SIZE &&
        xf_load_le(value, 4) == (uint32_t)failure->error) {
        failure->final = value[4];
        memcpy(failure->message, value + NOTE_HEADER_SIZE, found->size - NOTE_HEADER_SIZE + 1);
    }
    xf_children_free(grant->access);
    XF_END;
}

/* ---- Acquiring a claim ---- */

/* For a second read, whose outcome is in the access. */
static xf_answer judge_recheck(xf_grant *grant) {
    const xf_view *fetched = &grant->access->fetched;
    bool found = !grant->force && xf_view_left_ns(fetched, record_ns(grant)) > 0 &&
                 xf_view_stamp(fetched) != grant->read->seen_stamp;
    adopt_reread(grant);
    return found                                            ? XF_FOUND
           : grant->shared && grant->failure.backoff_ms > 0 ? XF_BACKOFF
                                                            : XF_GRANTED;
}

/* The claim comes before the read, so that a write is either seen by the one or revokes the other.
 */
static bool take_claim(xf_grant *grant) {
    xf_access *access = grant->access;
    XF_BEGIN(&access->runner);
    grant->changes = atomic_load(&kept_of(grant)->changes);
    xf_lock(&access->user.shard->mutex);
    xf_claim(&access->user);
    xf_failure_recall(&access->user, &grant->failure, xf_access_now(access));
    xf_unlock(&access->user.shard->mutex);
    if (!grant->shared && !must_reread(grant))
        return true;
    XF_AWAIT(xf_fetch_checked(grant->read));
    grant->answer = judge_recheck(grant);
    if (grant->answer != XF_FOUND && !grant->force && xf_recall_result(grant->read))
        grant->answer = XF_FOUND;
    /* In an outage, only a result that is kept here can be read again. */
    if (grant->token == XF_TOKEN_OUTAGE && grant->read->is_kept)
        grant->reread_failed =
            xf_result_id(kept_of(grant), access) != xf_view_id(&grant->read->view);
    XF_END;
}

static bool is_gone(const xf_view *view, uint64_t now_ns) {
    return !view->header || now_ns >= xf_view_death_ns(view);
}

/* A key with no entry has no write under way, and none can begin while the mutex is held. */
bool xf_acquire_alone(xf_grant *grant, unsigned lane, uint64_t now_ns) {
    xf_access *access = grant->access;
    const xf_backend *backend = access->records->backend;
    if (!backend->memory || backend->env->config.tags || !is_gone(&grant->read->view, now_ns) ||
        !xf_key_is_idle(&access->user))
        return false;
    xf_view again = {0};
    xf_backend_peek(backend, lane, access->key, &again);
    bool gone = is_gone(&again, now_ns);
    xf_view_drop(&again);
    if (!gone)
        return false;
    xf_memory_expect_set(backend->memory, access->key.hash);
    grant->failure.count = 0;
    return give(grant, XF_TOKEN_CLAIM);
}

/* ---- Acquiring a lease ---- */

static bool ask_for_lease(xf_grant *grant) {
    XF_BEGIN(&grant->access->runner);
    xfetch_lease *request = xf_prepare_acquire(&grant->lease, grant->hold_ms);
    request->seen_id = grant->read->seen_id;
    request->force = grant->force;
    xf_reply(grant->access)->crowded = grant->crowded;
    XF_AWAIT(xf_send_acquire(&grant->lease));
    xfetch_lease_answer reply = xf_reply(grant->access)->lease.answer;
    if (reply == XFETCH_LEASE_UNKNOWN || reply == XFETCH_LEASE_OK)
        grant->access->status =
            xf_tally(grant->access, reply == XFETCH_LEASE_OK ? XFETCH_OK : XFETCH_BACKEND_FAILED);
    XF_END;
}

/* Ends a lease with no record. A failure is that of the grant. */
static bool free_lease(xf_grant *grant, xfetch_commit commit) {
    XF_BEGIN(&grant->access->runner);
    xfetch_lease *request = xf_prepare_commit(&grant->lease, commit);
    if (commit == XFETCH_COMMIT_FAILURE) {
        request->error = grant->failure.error;
        request->failures = grant->failure.count | (has_note(&grant->failure) ? HAS_NOTE : 0);
        request->backoff_ms = grant->failure.backoff_ms;
        request->keep_ms = xf_max(grant->failure.keep_ms, grant->failure.backoff_ms);
    }
    xf_send(&grant->access->runner);
    XF_WAIT;
    XF_END;
}

/* Under a marker the first result is kept, which may be from before a refresh. So a refresh takes a
 * lease all the same. */
static bool goes_by_marker(const xf_grant *grant) {
    return !grant->force && xf_marker_applies(&grant->read->view, record_ns(grant));
}

/* The holder that it waited for may have left a marker. Then the lease goes straight back, so that
 * the other waiters learn of that in turn. */
static bool hold_lease(xf_grant *grant) {
    XF_BEGIN(&grant->access->runner);
    grant->failure.count = xf_reply(grant->access)->lease.failures & XF_MOST_FAILURES;
    xf_renewal_start(&grant->lease);
    if (xf_is_unconfirmed(grant->read->write.writes, grant->access->key)) {
        grant->reread_failed = true; /* A write has failed while the lease was being asked for. */
    } else if (must_reread(grant)) {
        XF_AWAIT(xf_fetch_checked(grant->read));
        adopt_reread(grant);
    }
    if (!goes_by_marker(grant))
        return give(grant, XF_TOKEN_LEASE);
    xf_renewal_stop(&grant->lease);
    XF_AWAIT(free_lease(grant, XFETCH_COMMIT_KEEP));
    grant->failure.count = 0;
    give(grant, XF_TOKEN_MARKER);
    XF_END;
}

/* A lease that keeps changing hands with no result is being revoked, or overrun, each time. Waiting
 * for a turn could then take for ever, and no holder's result would be stored either. */
static bool meet_holder(xf_grant *grant) {
    const xfetch_operation *reply = xf_reply(grant->access);
    const xf_backend *backend = grant->access->records->backend;
    bool changed = grant->holder != 0 && reply->holder != grant->holder;
    grant->holder = reply->holder;
    grant->handovers += changed;
    if (changed && grant->handovers >= MOST_HANDOVERS && grant->impatient) {
        grant->reread_failed = true; /* The old value may still stand in for a failure. */
        return give(grant, XF_TOKEN_NONE);
    }
    grant->watched = reply->watched;
    if (backend->methods.watch)
        backend->methods.watch(backend->given, reply->lease.key, reply->lease.key_size);
    return answer(grant, XF_HELD);
}

static bool meet_failure(xf_grant *grant) {
    const xfetch_lease *reply = &xf_reply(grant->access)->lease;
    XF_BEGIN(&grant->access->runner);
    grant->failure.error = reply->error;
    grant->failure.count = reply->failures & XF_MOST_FAILURES;
    grant->failure.backoff_ms = reply->backoff_ms;
    if (reply->failures & HAS_NOTE)
        XF_AWAIT(read_note(grant));
    remember_failure(grant);
    answer(grant, XF_BACKOFF);
    XF_END;
}

/* To the backend a record is fresh whatever has become of its tags, and even if it is damaged. The
 * next acquire must get past such a record, or it would never be replaced. */
static bool take_lease(xf_grant *grant) {
    xf_access *access = grant->access;
    xf_read *read = grant->read;
    const xfetch_lease *reply = &xf_reply(access)->lease;
    XF_BEGIN(&access->runner);
    if (!grant->waited && goes_by_marker(grant))
        return give(grant, XF_TOKEN_MARKER);
    for (;;) {
        XF_AWAIT(ask_for_lease(grant));
        if (reply->answer != XFETCH_LEASE_FOUND)
            break;
        xf_take_record(access);
        if (access->status == XFETCH_OK) {
            XF_AWAIT(xf_check_fetched(read));
            xf_adopt_fetched(read);
            if (read->view.header && !(read->view.expiry & XFETCH_RECORD_EXPIRED))
                return answer(grant, XF_FOUND);
            /* It may become the previous value. */
            grant->rereads |= read->view.header != NULL;
            if (read->seen_id == reply->seen_id) /* asking again would never end */
                return give(grant, XF_TOKEN_OUTAGE);
        } else if (grant->force) {
            return give(grant, XF_TOKEN_OUTAGE);
        } else {
            grant->force = access->fetched_id == 0 || access->fetched_id == read->seen_id;
            read->seen_id = access->fetched_id;
        }
    }
    if (reply->answer == XFETCH_LEASE_HELD)
        return meet_holder(grant);
    if (reply->answer == XFETCH_LEASE_OK)
        XF_AWAIT(hold_lease(grant));
    else if (reply->answer == XFETCH_LEASE_BACKOFF)
        XF_AWAIT(meet_failure(grant));
    else /* Waiting as if another process held it would take the service down with its cache. */
        give(grant, XF_TOKEN_OUTAGE);
    XF_END;
}

/* A cache without tags needs the journal only to renew a record that one of its tags may have
 * expired. Any other tag that it inherits comes with nonces from before the result was made. */
static bool needs_bookmark(const xf_grant *grant) {
    const xf_view *previous = &grant->read->view;
    return grant->token != XF_TOKEN_NONE && grant->token != XF_TOKEN_OUTAGE &&
           (grant->access->records->env->config.tags ||
            (previous->expiry & XFETCH_RECORD_EXPIRED && xf_view_tags(previous).count > 0));
}

bool xf_acquire(xf_grant *grant) {
    xf_access *access = grant->access;
    xf_write *write = &grant->read->write;
    XF_BEGIN(&access->runner);
    grant->failure.count = 0;
    grant->failure.message[0] = 0;
    XF_AWAIT(xf_confirm(write));
    if (!grant->shared || !xf_backend_has_leases(access->records->backend))
        give(grant, XF_TOKEN_CLAIM);
    else if (write->unconfirmed)
        give(grant, XF_TOKEN_OUTAGE);
    else
        XF_AWAIT(take_lease(grant));
    if (grant->answer == XF_GRANTED && is_claim(grant->token)) {
        XF_AWAIT(take_claim(grant));
    } else if (grant->answer == XF_GRANTED) { /* in case its result can only be kept */
        grant->changes = atomic_load(&kept_of(grant)->changes);
        xf_lock(&access->user.shard->mutex);
        xf_claim(&access->user);
        xf_unlock(&access->user.shard->mutex);
    }
    grant->has_bookmark = grant->answer == XF_GRANTED && needs_bookmark(grant);
    if (grant->has_bookmark)
        XF_AWAIT(xf_bookmark_set(write->writes->journal, access, &grant->bookmark));
    XF_END;
}

/* ---- Committing a claim ---- */

/* The result's own period ends no later than that of any kept result that went into it. */
static void keep_result(xf_grant *grant) {
    uint64_t until_ns =
        xf_after_ms(record_ns(grant), grant->access->records->env->config.outage_ms);
    xf_tags_descend(grant->tags, (xf_lineage){.kept_ns = until_ns});
    xf_keep_result(kept_of(grant), grant->access, &grant->result, grant->changes,
                   grant->tags->lineage.kept_ns);
}

static bool has_result(const xf_grant *grant) {
    return grant->commit == XFETCH_COMMIT_STORE || grant->commit == XFETCH_COMMIT_REMOVE;
}

/* A failure is not remembered if another recompute has succeeded meanwhile, or has begun a longer
 * pause. */
static void give_up_claim(xf_grant *grant) {
    xf_key_user *user = &grant->access->user;
    xf_failure other;
    xf_lock(&user->shard->mutex);
    grant->held = xf_claim_holds(user);
    xf_failure_recall(user, &other, xf_access_now(grant->access));
    if (grant->commit == XFETCH_COMMIT_FAILURE && user->changes == user->entry->is.changes &&
        grant->failure.backoff_ms >= other.backoff_ms)
        xf_failure_remember(user, &grant->failure, xf_view_stamp(&grant->read->view),
                            xf_access_now(grant->access));
    xf_unlock(&user->shard->mutex);
}

static bool commit_claim(xf_grant *grant) {
    xf_access *access = grant->access;
    XF_BEGIN(&access->runner);
    access->status = grant->token == XF_TOKEN_OUTAGE ? XFETCH_BACKEND_FAILED : XFETCH_OK;
    if (!has_result(grant)) {
        give_up_claim(grant);
        return true;
    }
    xf_gate_enter(&access->user, &access->runner, true);
    XF_WAIT;
    grant->held = access->user.held;
    if (grant->held && grant->token == XF_TOKEN_CLAIM && grant->commit == XFETCH_COMMIT_STORE)
        XF_AWAIT(xf_put_record(access, &grant->result));
    else if (grant->held && grant->token == XF_TOKEN_CLAIM)
        XF_AWAIT(xf_remove(access));
    if (grant->held && grant->commit == XFETCH_COMMIT_STORE &&
        access->status == XFETCH_BACKEND_FAILED)
        keep_result(grant);
    else if (grant->held)
        xf_kept_drop_result(kept_of(grant), access->key);
    xf_gate_leave(&access->user, access->runner.batch,
                  grant->held ? XF_DID_COMMIT : XF_DID_NOTHING);
    XF_END;
}

/* With the shard's mutex held and no other user, that is as good as having the gate. */
bool xf_commit_alone(xf_grant *grant, uint64_t now_ns) {
    xf_access *access = grant->access;
    xf_memory *memory = access->records->backend->memory;
    if (!memory || grant->commit != XFETCH_COMMIT_STORE || grant->has_bookmark ||
        !xf_tags_are_empty(grant->tags) || grant->result.size > LARGEST_AT_ONCE ||
        !xf_is_only_user(&access->user) || !xf_claim_holds(&access->user))
        return false;
    xfetch_record record = xf_view_record(&grant->result, false);
    record.release = grant->result.release;
    record.pin = grant->result.pin;
    if (xf_store_in_memory(memory, access->key, &record, now_ns) != XFETCH_OK)
        return false;
    xf_key_changed(&access->user, XF_DID_COMMIT);
    return true;
}

/* ---- Committing a lease ---- */

/* Only a lease can carry a failure to the backend, so a recompute that has none takes a new one. If
 * another process has the key by now, that one's outcome counts instead. */
static bool record_failure_anew(xf_grant *grant) {
    xfetch_lease *reply = &xf_reply(grant->access)->lease;
    XF_BEGIN(&grant->access->runner);
    grant->force = false;
    XF_AWAIT(ask_for_lease(grant));
    if (reply->answer == XFETCH_LEASE_FOUND) {
        xf_record_drop(&reply->record);
        return true;
    }
    if (reply->answer == XFETCH_LEASE_OK)
        XF_AWAIT(free_lease(grant, XFETCH_COMMIT_FAILURE));
    remember_failure(grant);
    XF_END;
}

/* Makes the marker the argument of the request that has been prepared. */
static bool offer_marker(xf_grant *grant, bool too_large) {
    xf_access *access = grant->access;
    /* Its id must differ from the result's, so that xfetch_invalidate_value leaves it alone. */
    uint64_t now_ns = record_ns(grant) - (record_ns(grant) == xf_view_id(&grant->result));
    if (!xf_marker_new(xf_access_allocator(access), &grant->result, too_large, now_ns,
                       &access->outgoing))
        return false;
    xf_reply(access)->lease.record = xf_view_record(&access->outgoing, true);
    xf_reply(access)->lease.keep_ms = xf_marker_life_ms(&access->outgoing);
    return true;
}

/* A result that is not to be stored, or is known not to fit, leaves a marker. */
static bool store_result(xf_grant *grant) {
    xf_access *access = grant->access;
    XF_BEGIN(&access->runner);
    xfetch_lease *request = xf_prepare_commit(&grant->lease, XFETCH_COMMIT_STORE);
    bool too_large = access->status == XFETCH_TOO_LARGE;
    if (grant->commit == XFETCH_COMMIT_STORE && !too_large)
        xf_offer_record(access, &grant->result);
    else if (!offer_marker(grant, too_large))
        request->commit = XFETCH_COMMIT_REMOVE;
    xf_send(&access->runner);
    XF_WAIT;
    xf_view_drop(&access->outgoing);
    XF_END;
}

/* An unknown outcome counts as refused. Even then, this process backs off after a failure. */
static bool commit_lease(xf_grant *grant) {
    xf_access *access = grant->access;
    XF_BEGIN(&access->runner);
    if (has_result(grant))
        XF_AWAIT(store_result(grant));
    else
        XF_AWAIT(free_lease(grant, grant->commit));
    xfetch_lease_answer reply = xf_reply(access)->lease.answer;
    grant->held = reply == XFETCH_LEASE_OK || reply == XFETCH_LEASE_TOO_LARGE;
    if (reply == XFETCH_LEASE_LOST)
        xf_note_lost_lease(&grant->lease, xf_access_now(access).steady_ns);
    else if (reply != XFETCH_LEASE_OK)
        access->status = xf_tally(access, grant->held ? XFETCH_TOO_LARGE : XFETCH_BACKEND_FAILED);
    else /* If a request for a tag has failed on this server, that outage is over. */
        xf_tally(access, XFETCH_OK);
    if (grant->held && has_result(grant)) {
        xf_lock(&access->user.shard->mutex);
        xf_key_changed(&access->user, XF_DID_COMMIT);
        xf_unlock(&access->user.shard->mutex);
    }

    if (grant->commit == XFETCH_COMMIT_FAILURE && reply != XFETCH_LEASE_LOST) {
        remember_failure(grant);
    } else if (grant->commit == XFETCH_COMMIT_FAILURE && grant->late) {
        XF_AWAIT(record_failure_anew(grant));
    } else if (reply == XFETCH_LEASE_TOO_LARGE) {
        /* The lease is already free. A set takes the key back from whoever has won it. */
        xf_prepare_request(access, XFETCH_OP_SET);
        if (offer_marker(grant, true))
            xf_send(&access->runner);
        XF_WAIT;
        xf_view_drop(&access->outgoing);
    }
    XF_END;
}

/* ---- Committing under a marker ---- */

/* Sets `held` to whether the key still has the marker that the grant went by. An old one is no
 * longer trusted on what fits, since the server may have more room by now. */
static bool check_marker(xf_grant *grant) {
    xf_access *access = grant->access;
    const xf_view *marker = &grant->read->view;
    XF_BEGIN(&access->runner);
    XF_AWAIT(xf_fetch(access));
    grant->held =
        xf_is_marker(&access->fetched) && xf_view_stamp(&access->fetched) == xf_view_stamp(marker);
    xf_view_drop(&access->fetched);
    if (xf_was_read(access->status))
        access->status = XFETCH_OK;
    if (access->status == XFETCH_OK && grant->commit == XFETCH_COMMIT_STORE &&
        xf_marker_refuses(marker, &grant->result) && !xf_marker_is_old(marker, record_ns(grant)))
        access->status = xf_tally(access, XFETCH_TOO_LARGE);
    XF_END;
}

/* To replace a marker it takes a lease. The marker shows that no write came before that, and the
 * lease that none comes after. */
static bool commit_under_marker(xf_grant *grant) {
    const xf_view *marker = &grant->read->view;
    xfetch_lease *reply = &xf_reply(grant->access)->lease;
    XF_BEGIN(&grant->access->runner);
    if (grant->commit == XFETCH_COMMIT_FAILURE) {
        XF_AWAIT(check_marker(grant));
        if (grant->held) /* Others would not meet the backoff while they saw the marker. */
            XF_AWAIT(xf_remove(grant->access));
        XF_AWAIT(record_failure_anew(grant));
        return true;
    }
    if ((grant->commit == XFETCH_COMMIT_STORE && !xf_marker_refuses(marker, &grant->result)) ||
        xf_marker_is_old(marker, record_ns(grant))) {
        XF_AWAIT(ask_for_lease(grant));
        if (reply->answer == XFETCH_LEASE_FOUND)
            xf_record_drop(&reply->record);
        if (reply->answer == XFETCH_LEASE_OK)
            grant->token = XF_TOKEN_LEASE;
    }
    XF_AWAIT(check_marker(grant));
    if (grant->token == XF_TOKEN_LEASE && grant->held)
        XF_AWAIT(commit_lease(grant));
    else if (grant->token == XF_TOKEN_LEASE)
        XF_AWAIT(free_lease(grant, XFETCH_COMMIT_KEEP));
    XF_END;
}

/* ---- Committing ---- */

/* Gives the result its tags. As they say, it may make it stale, or see that it is not stored. */
static void apply_verdict(xf_grant *grant) {
    xf_tag_set *tags = grant->tags;
    const xf_view *old = &grant->read->view;
    if (grant->verdict != XF_TAGS_DEAD && tags->count > 0 &&
        !xf_tag_result(grant->access, &grant->result, tags, grant->verdict != XF_TAGS_UNKNOWN))
        grant->verdict = XF_TAGS_DEAD;
    tags->lineage.stale |= grant->verdict == XF_TAGS_EXPIRED;
    grant->doubted = grant->verdict != XF_TAGS_CURRENT || tags->lineage.stale ||
                     (tags->count > 0 && !grant->has_bookmark);
    if (grant->verdict == XF_TAGS_DEAD) {
        xf_tags_taint(tags, XF_TAINT_DISCARDED);
        grant->commit = XFETCH_COMMIT_KEEP;
    } else if (grant->verdict == XF_TAGS_UNKNOWN && is_claim(grant->token)) {
        grant->token = XF_TOKEN_OUTAGE;
    } else if (grant->verdict == XF_TAGS_UNKNOWN) {
        /* A marker spares processes from taking turns, but is not worth an old value. */
        grant->commit = old->header && !xf_is_marker(old) && !grant->read->is_kept
                            ? XFETCH_COMMIT_KEEP
                            : XFETCH_COMMIT_REMOVE;
    } else if (grant->commit == XFETCH_COMMIT_STORE) {
        xf_keep_hint(kept_of(grant), grant->access, &grant->result);
    }
}

static bool weigh_tags(xf_grant *grant) {
    xf_tag_set *tags = grant->tags;
    XF_BEGIN(&grant->access->runner);
    if (tags->lineage.taint == XF_TAINT_OVERFLOW) {
        /* It is treated as a result with no TTL, so that processes do not take turns at it. */
        XF_REPORT(grant->access->records->env, tag_overflows, grant->access->key,
                  "the value has more than 4096 tags, and is not stored");
        grant->commit = XFETCH_COMMIT_REMOVE;
        grant->doubted = true;
        return true;
    }
    if (tags->lineage.taint == XF_TAINT_DISCARDED) {
        grant->verdict = XF_TAGS_DEAD;
    } else if (tags->count > 0 &&
               (tags->lineage.taint == XF_TAINT_UNREAD || grant->token == XF_TOKEN_OUTAGE)) {
        grant->verdict = XF_TAGS_UNKNOWN;
    } else if (tags->count > 0 && grant->has_bookmark) {
        XF_AWAIT(xf_check_result(&grant->read->write, &grant->result, tags, &grant->bookmark));
        grant->verdict = grant->bookmark.verdict;
    }
    apply_verdict(grant);
    XF_END;
}

/* The key may have a newer record than the one that was read, so it looks again. One that was
 * written during the callback stays, since the failure does not speak for it. The removal leaves
 * the token, so the failure can still be committed before any waiter takes over. */
static bool remove_old_value(xf_grant *grant) {
    xf_write *write = &grant->read->write;
    XF_BEGIN(&grant->access->runner);
    XF_AWAIT(xf_fetch(grant->access));
    const void *latest = grant->access->fetched.header;
    write->id = latest && xf_record_written_ns(latest) < grant->began_ns ? xf_record_id(latest)
                                                                         : grant->read->seen_id;
    write->mutation = XF_MUTATE_REMOVE_IF;
    xf_kept_drop_result(kept_of(grant), grant->access->key);
    xf_view_drop(&grant->access->fetched);
    XF_AWAIT(xf_mutate(write));
    grant->late |= grant->access->records->backend->last_kind < XFETCH_OP_REMOVE_IF;
    if (!xf_is_marker(&grant->read->view))
        xf_view_drop(&grant->read->view);
    XF_END;
}

bool xf_commit(xf_grant *grant) {
    xf_access *access = grant->access;
    xf_tag_set *tags = grant->tags;
    XF_BEGIN(&access->runner);
    grant->held = false;
    grant->doubted = false;
    grant->verdict = XF_TAGS_CURRENT;
    grant->holder = 0;
    grant->handovers = 0;
    if (has_result(grant) && grant->token != XF_TOKEN_NONE && !xf_tags_are_empty(tags))
        XF_AWAIT(weigh_tags(grant));
    if (grant->has_bookmark)
        xf_bookmark_remove(grant->read->write.writes->journal, &grant->bookmark);
    grant->has_bookmark = false;
    if (grant->result.header && tags->lineage.stale) /* even unstored, it reaches its callers */
        xf_view_set_expiry(&grant->result,
                           xf_min(xf_view_expiry_ns(&grant->result), record_ns(grant)) |
                               XFETCH_RECORD_EXPIRED);
    if (grant->failure.final)
        XF_AWAIT(remove_old_value(grant));
    if (grant->commit == XFETCH_COMMIT_FAILURE && !is_claim(grant->token) &&
        has_note(&grant->failure))
        XF_AWAIT(write_note(grant));

    access->status = XFETCH_OK;
    if (grant->token == XF_TOKEN_LEASE) {
        xf_renewal_stop(&grant->lease);
        XF_AWAIT(commit_lease(grant));
    } else if (is_claim(grant->token)) {
        XF_AWAIT(commit_claim(grant));
    } else if (grant->token == XF_TOKEN_MARKER && grant->commit != XFETCH_COMMIT_KEEP) {
        XF_AWAIT(commit_under_marker(grant));
    } else if (grant->commit == XFETCH_COMMIT_FAILURE) {
        XF_AWAIT(record_failure_anew(grant));
    }

    if (grant->verdict == XF_TAGS_UNKNOWN && grant->held && !is_claim(grant->token))
        keep_result(grant);
    if (grant->verdict == XF_TAGS_UNKNOWN)
        access->status = XFETCH_BACKEND_FAILED;
    else if (has_result(grant) && grant->held && tags->lineage.taint == XF_TAINT_OVERFLOW)
        access->status = XFETCH_TOO_LARGE;
    if (grant->result.header && access->status == XFETCH_BACKEND_FAILED)
        xf_warn(access->records->env, XF_COUNTER(backend_errors), access->key,
                "its result is not stored, since a request to the backend failed");
    XF_END;
}
