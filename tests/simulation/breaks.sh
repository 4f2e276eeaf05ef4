# shellcheck shell=bash
# What break-rules does to its copy of the source, one `try` at a time.
step=src/engine/step.c flight=src/engine/flight.c
lease=src/store/lease.c plain=src/store/plain.c gate=src/store/local.c
server=tests/simulation/server.c

# ---- The rules at the top of step.c, and the half of each that a backend keeps ----

try "rule 1" "an acquire does not look for a different fresh record" \
    $lease:send_acquire 'request->force = op->force;' 'request->force = true;'
try "rule 1" "a local token is taken with no second read" \
    $plain:xf_plain_acquire '!op->shared && !op->waited' 'true'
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
    $flight:accepts 'leader->outcome.status != XFETCH_OK ||' 'leader->outcome.status == XFETCH_OK &&'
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
