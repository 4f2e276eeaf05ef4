# shellcheck shell=bash
# What break-rules does to its copy of the source, one `try` at a time.
step=src/engine/step.c flight=src/engine/flight.c
lease=src/store/lease.c plain=src/store/plain.c gate=src/store/local.c
near=src/store/near.c journal=src/store/journal.c tag=src/store/tag.c tagging=src/store/tagging.c
server=tests/simulation/server.c

# ---- The rules at the top of step.c, and the half of each that a backend keeps ----

try "rule 1" "an acquire does not look for a different fresh record" \
    $lease:send_acquire 'request->force = op->force;' 'request->force = true;'
try "rule 1" "a local token is taken with no second read" \
    $plain:xf_plain_acquire '!op->shared && !xf_view_may_be_old(op)' 'true'
try "rule 1" "a recorded failure counts as a grant" \
    $lease:after_acquire 'answer(op, XF_BACKOFF);' 'grant(op, XF_TOKEN_NONE);'
try "rule 1" "a lease held by another counts as a grant" \
    $lease:meet_holder 'answer(op, XF_HELD);' 'grant(op, XF_TOKEN_NONE);'
try "rule 1" "a process that has waited recomputes though the lease has not changed hands" \
    $lease:meet_holder 'changed && lease->handovers >= MOST_HANDOVERS && op->impatient' 'op->waited'

try "rule 2" "a result is stored with no check of its lease" \
    $lease:after_commit 'xf_view_drop(&op->fetched);' 'xf_view_drop(&op->fetched);
        if (reply == XFETCH_LEASE_LOST && op->commit == XFETCH_COMMIT_STORE) {
            xf_write_record(op, &op->result); return; }'
try "rule 2" "a recompute with nothing to store does not commit" \
    $lease:commit_with_lease 'xf_then(op, after_commit);' \
    'if (commit == XFETCH_COMMIT_KEEP) { xf_return(op); return; } xf_then(op, after_commit);'
try "rule 2" "a failure records no backoff" \
    $lease:send_commit 'op->failure.backoff_ms' '0'
try "rule 2" "an unknown outcome counts as committed" \
    $lease:after_commit 'op->held =' 'op->held = reply == XFETCH_LEASE_UNKNOWN ||'
try "rule 2" "the backend commits any token" \
    $server:commit 'e->has.token != lease->token' 'false'
try "rule 2" "a revoked claim may still store" \
    $plain:commit_at_gate '!op->local.revoked' 'true'
try "rule 2" "the write gate lets everybody in" \
    $gate:may_enter 'return' 'return true ||'
try "rule 2" "a result under a marker is stored though the marker has gone" \
    $lease:replace_marker 'if (op->held)' 'if (true)'

try "rule 3" "a write does not revoke local flights" \
    $step:after_mutation 'xf_flights_revoke(request);' ''
try "rule 3" "later callers still join a revoked flight" \
    $flight:xf_flight_find 'peer->flight.phase == XF_OPEN' \
    'peer->flight.phase == XF_OPEN || peer->flight.phase == XF_REVOKED'
try "rule 3" "remove leaves the token" \
    $server:remove_key 'revoke_token(e);' ''
try "rule 3" "set leaves the token" \
    $server:set 'revoke_token(e);' ''
try "rule 3" "expire leaves the token" \
    $server:expire 'revoke_token(e);' ''

try "rule 4" "a waiter accepts any value" \
    $flight:accepts 'waiter->began < stamp' 'true'
try "rule 4" "a record that was found is vouched for by the reply, not the request" \
    $step:found 'request->flight.sent' 'next_in_sequence(request)'
try "rule 4" "a stored result is vouched for by the reply, not the request" \
    $step:after_commit '? request->flight.sent' '? next_in_sequence(request)'
try "rule 4" "a commit vouches for nobody who came during the callback" \
    $step:commit 'request->flight.sent = next_in_sequence(request);' ''
try "rule 4" "a refused commit vouches like one that held" \
    $step:after_commit ': request->flight.started' ': request->flight.sent'
try "rule 4" "a refused result is given to no waiter, so writes can starve them" \
    $step:after_commit ': request->flight.started' ': 0'
try "rule 4" "a failure does not go to all waiters" \
    $flight:accepts 'return true;' 'return false;'
try "rule 4" "a refresh accepts a recompute that began before it" \
    $flight:accepts 'waiter->kind == XF_REFRESH' 'false'
try "rule 4" "a late result is not offered to waiters that have moved on" \
    $flight:xf_flight_land 'if (leader->op.shared)' 'if (leader->op.shared && leader->outcome.status)'

try "rule 5" "a leader's timeout is passed to its waiters" \
    $step:refuse 'return xf_finish_failed' 'request->outcome.status = status;
        if (request->flight.phase != XF_NO_FLIGHT) xf_flight_land(request, 0); return xf_finish_failed'
try "rule 5" "a leader's cancellation is passed to its waiters" \
    $step:after_commit 'if (xf_is_interruption(outcome->status))' \
    'if (xf_is_interruption(outcome->status) && (xf_flight_land(request, 0), true))'
try "rule 5" "a leader that gives up does not wake its waiters" \
    $flight:xf_flight_abandon 'dismiss_all(leader);' 'while (!xf_list_empty(&leader->flight.waiters))
        xf_flight_leave(waiter_of(leader->flight.waiters.next));'
try "rule 5" "a callback that hangs is not taken over" \
    $step:run 'request->op.hold_ms' '100000'
try "rule 5" "a lease is renewed past recompute_ms" \
    src/store/renewal.c:xf_renewal_start 'op->hold_ms' 'XFETCH_FOREVER'
try "rule 5" "a callback is taken over with no grace" \
    src/engine/policy.c:xf_hold_ms 'xf_add(policy->recompute_ms, grace_ms)' 'policy->recompute_ms'
try "rule 5" "a late failure starts no backoff" \
    $step:starts_backoff 'return' 'return !request->op.late &&'
try "rule 5" "a failure that has outlived its lease is not recorded" \
    $lease:after_commit 'failed && op->late' 'false'
try "rule 5" "waiters take over again from an origin that is failing late" \
    $flight:xf_flight_check_time 'pass_on_inherited_failure(flight);' ';'
try "rule 5" "a late result is stored" \
    $step:after_run 'request->op.late ?' 'false ?'

try "rule 6" "a wait ends in a timeout with no last look" \
    $step:park '!may_look || wait->looked_last' 'true'
try "rule 6" "a set does not make waiters look again" \
    $flight:xf_flights_revoke 'mutator->op.mutation == XF_MUTATE_SET' 'false'

# ---- What the promises need besides those rules ----

try leases "a lease is not renewed" \
    src/store/renewal.c:xf_renewal_start 'op->hold_ms' '0'
try leases "a process polls for ever while the lease keeps changing hands" \
    $lease:meet_holder '&& op->impatient' '&& false'
try leases "processes take turns on a result that cannot be stored" \
    src/store/marker.c:xf_marker_applies 'return' 'return false &&'
try leases "a refresh goes by a marker, and so may not store its result" \
    $lease:goes_by_marker '!op->force &&' ''
try outages "an unreachable backend counts as held" \
    $lease:after_acquire 'case XFETCH_LEASE_HELD:' 'case XFETCH_LEASE_UNKNOWN: case XFETCH_LEASE_HELD:'
try outages "a result that cannot be stored is not shared" \
    $flight:accepts 'waiter->began < stamp' '(waiter->began < stamp && leader->op.token != XF_TOKEN_OUTAGE)'
try permits "one permit too many is given out" \
    src/engine/admission.c:xf_permit_claim 'permits_out <' 'permits_out <='
try permits "a nested get does not borrow its parent's permit" \
    src/engine/admission.c:xf_permit_claim 'caller->nested' 'false'
try workers "one key that hangs may take every worker" \
    $flight:xf_key_is_stuck 'return' 'return false && stuck; return'
try windows "a reader's stale window is not capped by the writer's" \
    src/engine/policy.c:within 'xf_record_stale_ms(view->header)' 'XFETCH_FOREVER'

# ---- The rules at the top of near.h ----

try "near rule 1" "a copy's age counts from the reply" \
    $near:prepare_copy 'xf_add(op->near.sent_ns, bound_ns)' 'xf_add(now_ns, bound_ns)'
try "near rule 1" "a copy lasts until a notice drops it" \
    $near:prepare_copy 'xf_add(op->near.sent_ns, bound_ns)' \
    'xf_add(op->near.sent_ns, store->methods.listen ? 60000 * XF_MS : bound_ns)'
try "near rule 1" "a read follows another however long ago that was sent" \
    $near:read_to_follow 'op->store->config.near_ms' 'XFETCH_FOREVER'
try "near rule 2" "a late reply brings back a copy that a write has dropped" \
    $near:xf_near_drop 'overtake(shard, key, XF_NEVER);' ''
try "near rule 2" "a late reply brings back a copy whose tag has been written" \
    $near:prepare_copy '= op->near.changes' '= atomic_load(&store->changes.count)'
try "near rule 3" "a write leaves its own process's copy" \
    src/store/protocol.c:after_mutation 'if (store->copies)' 'if (false)'
try "near rule 3" "a write drops the copy before it is sent" \
    src/store/protocol.c:after_mutation 'if (store->copies)' 'if (false)' \
    src/store/protocol.c:xf_store_mutate 'xf_before_write(op);' \
    'xf_before_write(op); if (op->store->copies) xf_near_drop(op->store, op->key);'
try "near rule 3" "a write of a tag leaves its own process's copies" \
    src/store/protocol.c:after_mutation 'xf_changes_note_tag(' 'if (!store->copies) xf_changes_note_tag('
try "near rule 4" "a hit inside a callback uses a copy" \
    src/api/hit.c:xf_hit 'direct = parent ||' 'direct ='
try "near rule 4" "a read inside a callback uses a copy" \
    src/api/driver.c:xf_driver_init 'parent ? parent->nested_copies : XF_ANY_COPIES' 'XF_ANY_COPIES'
try "near rule 4" "XFETCH_DIRECT uses a copy" \
    src/api/driver.c:xf_driver_add '&& !(policy->strategy & XFETCH_DIRECT)' ''

# ---- Outages, the fleet's limit and clear ----

try outages "no result is kept" \
    src/store/outage.c:xf_outage_keep 'wanted =' 'wanted = false &&'
try outages "a result is kept for its whole TTL" \
    src/store/outage.c:xf_outage_keep 'xf_record_shorten(' 'if (false) xf_record_shorten('
try outages "a write leaves the result that its process has kept" \
    src/store/protocol.c:after_mutation 'xf_kept_remove(store, op->key);' ''
try unconfirmed "a process serves the record that it failed to remove" \
    src/store/shared.c:confirm_then '!xf_any_unconfirmed(&op->store->unconfirmed)' 'true'
try unconfirmed "a write is made good only when its process asks for the key" \
    src/store/unconfirmed.c:remember 'if (!self->retrying)' 'if (false)'
try unconfirmed "a removal is made good by an expiry" \
    src/store/unconfirmed.c:remember 'write->mutation = XF_MUTATE_REMOVE;' ';'
try places "there is one place too many" \
    src/store/places.c:limit_of 'return' 'return 1 +'
try places "a place is not renewed" \
    src/store/places.c:add_attempt 'XFETCH_FOREVER' '2000'
try places "a nested get does not borrow its parent's place" \
    src/engine/admission.c:xf_place_claim '|| caller->nested' ''
try clear "a recompute that is committing is not revoked or awaited" \
    $gate:xf_local_clear 'revoke_and_await(' 'if (false) revoke_and_await('
try clear "an expire brings back a record" \
    $plain:write_at_gate '&& !may_revive' ''

# ---- Shortcuts in the protocol for tags. Some of these add a function after the one they name. ----

try tags "there is no journal" \
    $journal:weigh_entry 'if (' 'if (false &&'
try tags "the journal has no epoch" \
    $journal:weigh_head 'head.epoch != op->journal.epoch' 'head.epoch == 0'
try tags "an overrun of the journal is ignored" \
    $journal:is_overrun 'xf_raise_verdict(op, XF_TAGS_DEAD);' ''
try tags "a tag's key starts from a fixed count, and not from a nonce" \
    $tag:create_or_extend 'xf_new_token(op), xf_new_token(op)' '1, 1'
try tags "the tag's key is removed before the journal is appended to" \
    $tag:xf_tag_write 'xf_then(op, write_key); xf_journal_append(op, hash,' \
    'void append(xf_op *op); op->journal.entry = hash; op->journal.status = XFETCH_OK;
        xf_then(op, append); write_key(op); }
        void append(xf_op *op) { xf_journal_append(op, op->journal.entry,'
try tags "the journal is checked before the tags are read" \
    $tagging:after_reading_tags 'op->verdict < XF_TAGS_UNKNOWN' 'false' \
    $tagging:read_tags 'xf_children_join(op);' 'xf_children_join(op); }
        static void read_second(xf_op *op) { xf_children_new(op, op->tags->count); read_tags(op);' \
    $tagging:xf_tag_result 'read_tags(op);' \
    '{ xf_children_free(op); xf_then(op, read_second); xf_journal_check(op); }'
try tags "the soft nonce is replaced by a get and a set" \
    $tag:swap_state 'xf_reserved_swap(' '(op->tag ? xf_reserved_swap : xf_reserved_set)('
try tags "a tag's life is extended by a get and a set" \
    $tag:swap_state 'xf_reserved_swap(' \
    '(op->tag && op->view.header ? xf_reserved_set : xf_reserved_swap)('
try tags "a parent inherits names, and not nonces" \
    src/store/tagset.c:inherit 'if (!tag)' 'if (!tag || from.hard != 0)'
try tags "the commit vouches for waiters who came after the tags were read" \
    $step:commit 'XF_COMMIT);' 'XF_COMMIT); }
        void restamp(xf_op *op) { xf_request *request = XF_CONTAINER(op, xf_request, op);
        request->flight.sent = next_in_sequence(request);' \
    src/store/shared.c:commit 'op->status = XFETCH_OK;' \
    'void restamp(xf_op *op); if (op->tags) restamp(op); op->status = XFETCH_OK;'
try tags "a nested hit passes no tags up" \
    src/api/hit.c:xf_hit 'if (parent)' 'if (false)'
try tags "a parent is stored though its child was discarded" \
    src/api/driver.c:xf_driver_inherit 'xf_tags_taint(&heir->inherited, taint);' ''
try tags "a parent of a stale value is stored as fresh" \
    src/api/driver.c:xf_driver_inherit 'heir->inherited.stale |=' 'if (false) heir->inherited.stale |='
