# shellcheck shell=bash
# What break-rules does to its copy of the source, one `try` at a time. Two XF_AWAITs in one
# function must not end up on one line.
step=src/engine/step.c flight=src/engine/flight.c policy=src/engine/policy.c
result=src/engine/result.c driver=src/api/driver.c loop=src/api/loop.c
grants=src/store/grants.c busy=src/store/busy.c writes=src/store/writes.c near=src/store/near.c
kept=src/store/kept.c journal=src/store/journal.c tags=src/store/tags.c records=src/store/records.c
server=tests/simulation/server.c

# ---- The rules at the top of step.c, and the half of each that a backend keeps ----

try "rule 1" "an acquire does not look for a different fresh record" \
    $grants:ask_for_lease 'request->force = grant->force;' 'request->force = true;'
try "rule 1" "a claim is taken with no second read" \
    $grants:take_claim '!grant->shared && !must_reread(grant)' 'true'
try "rule 1" "a claim in memory is taken with no second read" \
    $grants:xf_acquire_alone 'if (!gone)' 'if (false)'
try "rule 1" "a get in memory takes a claim beside a flight, or during a backoff" \
    $grants:xf_acquire_alone '|| !xf_key_is_idle(&access->user)' ''
try "rule 1" "a recorded failure counts as a grant" \
    $grants:meet_failure 'answer(grant, XF_BACKOFF);' 'give(grant, XF_TOKEN_NONE);'
try "rule 1" "a lease held by another counts as a grant" \
    $grants:meet_holder 'answer(grant, XF_HELD);' 'give(grant, XF_TOKEN_NONE);'
try "rule 1" "a process that has waited recomputes though the lease has not changed hands" \
    $grants:meet_holder 'changed && grant->handovers >= MOST_HANDOVERS && grant->impatient' \
    'grant->waited'

try "rule 2" "a result is stored with no check of its lease" \
    $grants:commit_lease 'if (grant->commit == XFETCH_COMMIT_FAILURE && reply != XFETCH_LEASE_LOST) {' \
    'if (reply == XFETCH_LEASE_LOST && grant->commit == XFETCH_COMMIT_STORE) {
        XF_AWAIT(xf_put_record(access, &grant->result));
    } else if (grant->commit == XFETCH_COMMIT_FAILURE && reply != XFETCH_LEASE_LOST) {'
try "rule 2" "a recompute with nothing to store does not commit" \
    $grants:commit_lease 'if (has_result(grant))' \
    'if (grant->commit == XFETCH_COMMIT_KEEP) return true; if (has_result(grant))'
try "rule 2" "a failure records no backoff" \
    $grants:free_lease '= grant->failure.backoff_ms' '= 0'
try "rule 2" "an unknown outcome counts as committed" \
    $grants:commit_lease 'grant->held =' 'grant->held = reply == XFETCH_LEASE_UNKNOWN ||'
try "rule 2" "the backend commits any token" \
    $server:commit 'e->has.token != lease->token' 'false'
try "rule 2" "a revoked claim may still store" \
    $grants:commit_claim 'access->user.held' 'true'
try "rule 2" "a revoked claim may still store in memory" \
    $grants:xf_commit_alone '|| !xf_claim_holds(&access->user)' ''
try "rule 2" "a commit in memory passes a write that is at the gate" \
    $grants:xf_commit_alone '!xf_is_only_user(&access->user)' 'false'
try "rule 2" "the write gate lets everybody in" \
    $busy:let_in 'gate->writers > 0' 'false'
try "rule 2" "a result under a marker is stored though the marker has gone" \
    $grants:commit_under_marker 'XF_TOKEN_LEASE && grant->held' 'XF_TOKEN_LEASE'

try "rule 3" "a write does not revoke local flights" \
    $step:after_mutation 'xf_flights_revoke(request);' ';'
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
    $flight:accepts 'return waiter->began < stamp' 'return true'
try "rule 4" "a record that was found is vouched for by the reply, not the request" \
    $step:found 'request->flight.sent' 'xf_next_in_sequence(request)'
try "rule 4" "a stored result is vouched for by the reply, not the request" \
    $step:after_commit '? request->flight.sent' '? xf_next_in_sequence(request)'
try "rule 4" "a commit vouches for nobody who came during the callback" \
    $step:commit 'request->flight.sent = xf_next_in_sequence(request);' ''
try "rule 4" "a refused commit vouches like one that held" \
    $step:after_commit ': request->flight.started' ': request->flight.sent'
try "rule 4" "a refused result is given to no waiter, so writes can starve them" \
    $step:after_commit ': request->flight.started' ': 0'
try "rule 4" "a failure does not go to all waiters" \
    $flight:accepts 'return true;' 'return waiter->policy->strategy & XFETCH_DETACH;'
try "rule 4" "a refresh accepts a recompute that began before it" \
    $flight:accepts 'waiter->kind == XF_REFRESH' 'false'
try "rule 4" "a late result is not offered to waiters that have moved on" \
    $flight:xf_flight_land 'if (leader->op.grant.shared)' \
    'if (leader->op.grant.shared && leader->outcome.status)'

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
    $flight:xf_flight_begin_job 'xf_hold_ms(leader->policy)' '100000'
try "rule 5" "a lease is renewed past recompute_ms" \
    src/store/leases.c:xf_renewal_start 'lease->hold_ms' 'XFETCH_FOREVER'
try "rule 5" "a callback is taken over with no grace" \
    $policy:xf_hold_ms 'xf_add(policy->recompute_ms, grace_ms)' 'policy->recompute_ms'
try "rule 5" "a late failure starts no backoff" \
    $step:starts_backoff 'status == XFETCH_NO_MEMORY' 'request->op.grant.late'
try "rule 5" "a failure that has outlived its lease is not recorded" \
    $grants:commit_lease '&& grant->late' '&& false'
try "rule 5" "waiters take over again from an origin that is failing late" \
    $flight:xf_flight_check_time 'pass_on_inherited_failure(flight);' ';'
try "rule 5" "a late result is stored" \
    $step:after_run 'request->op.grant.late ?' 'false ?'
try "rule 5" "a late result is stored in memory" \
    src/engine/lone.c:has_ended_well 'request->now.steady_ns < request->job.deadline_ns' 'true'

try "rule 6" "a wait ends in a timeout with no last look" \
    $step:park '!may_look || wait->looked_last' 'true'
try "rule 6" "a set does not make waiters look again" \
    $flight:xf_flights_revoke 'mutator->op.read.write.mutation == XF_MUTATE_SET' 'false'

# ---- What the promises need besides those rules ----

try leases "a lease is not renewed" \
    src/store/leases.c:xf_renewal_start 'lease->hold_ms' '0'
try leases "a process polls for ever while the lease keeps changing hands" \
    $grants:meet_holder '&& grant->impatient' '&& false'
try leases "processes take turns on a result that cannot be stored" \
    src/store/view.c:xf_marker_applies 'return' 'return false &&'
try leases "a refresh goes by a marker, and so may not store its result" \
    $grants:goes_by_marker '!grant->force &&' ''
try leases "a waiter polls rarely though no wake-up is sure" \
    $grants:meet_holder 'reply->watched' 'backend->methods.watch'
try leases "a wake-up that crosses an acquire is forgotten" \
    $flight:hint 'leader->state == XF_ACQUIRING' 'false'
try outages "an unreachable backend counts as held" \
    $grants:take_lease 'reply->answer == XFETCH_LEASE_HELD' \
    'reply->answer == XFETCH_LEASE_HELD || reply->answer == XFETCH_LEASE_UNKNOWN'
try outages "a result that cannot be stored is not shared" \
    $flight:accepts 'return waiter->began < stamp' \
    'return waiter->began < stamp && leader->op.grant.token != XF_TOKEN_OUTAGE'
try workers "one key that hangs may take every worker" \
    $flight:xf_key_is_stuck 'return' 'return false && stuck; return'
try windows "a reader's stale window is not capped by the writer's" \
    $policy:within 'xf_record_window_ms(view->header, view->size)' 'XFETCH_FOREVER'

# ---- The rules at the top of near.h, and the changes that kept.c counts ----

try "near rule 1" "a copy's age counts from the reply" \
    $near:prepare_copy 'xf_add(request->sent_ns, bound_ns)' 'xf_add(now_ns, bound_ns)'
try "near rule 1" "a copy lasts until a notice drops it" \
    $near:prepare_copy 'xf_add(request->sent_ns, bound_ns)' \
    'xf_add(request->sent_ns, backend->methods.listen ? 60000 * XF_MS : bound_ns)'
try "near rule 1" "a read follows another however long ago that was sent" \
    $near:could_follow 'leader->sent_ns, near_ms' 'leader->sent_ns, XFETCH_FOREVER'
try "near rule 2" "a late reply brings back a copy that a write has dropped" \
    $kept:xf_kept_overtake 'if (entry)' 'if (false)'
try "near rule 2" "a late reply brings back a copy whose tag has been written" \
    $near:prepare_copy '= request->changes' '= atomic_load(&kept->changes)'
try "near rule 2" "a read follows one from before a write of a tag" \
    $near:could_follow '&& leader->changes == request->changes' ''
try "near rule 3" "a write leaves its own process's copy" \
    $writes:xf_mutate 'xf_kept_drop_copy(kept, access->key);' ''
try "near rule 3" "a write drops the copy before it is sent" \
    $writes:xf_mutate 'xf_kept_drop_copy(kept, access->key);' '' \
    $writes:xf_mutate 'write->failed_before =' \
    'xf_kept_drop_copy(kept, access->key); write->failed_before ='
try "near rule 3" "a write of a tag leaves its own process's copies" \
    $writes:xf_mutate 'xf_kept_note_tag(' 'if (!kept->copies) xf_kept_note_tag('
try "near rule 4" "a hit inside a callback uses a copy" \
    src/api/hit.c:xf_hit 'direct = nested ||' 'direct ='
try "near rule 4" "a read inside a callback uses a copy" \
    $driver:xf_driver_init '? nearest->nested_copies' '? XF_ANY_COPIES'
try "near rule 4" "XFETCH_DIRECT uses a copy" \
    $driver:prepare '&& !(policy->strategy & XFETCH_DIRECT)' ''

try changes "a write of a tag is counted before it is sent" \
    $writes:xf_mutate 'xf_kept_note_tag(kept, hash);' '' \
    $writes:xf_mutate 'write->failed_before =' \
    '{ uint64_t tag; if (names_tag(write, &tag)) xf_kept_note_tag(kept, tag); } write->failed_before ='
try changes "a stripe remembers only its latest tag" \
    $kept:stripe_of '(hash >> 1) % TAG_STRIPES' '0' \
    $kept:xf_kept_check '|| atomic_load(&stripe->count_before) > seen' ''
try changes "the count rises before the change can be found" \
    $kept:xf_kept_note_tag 'xf_tag_change *stripes =' \
    'atomic_store(&kept->changes, count); xf_tag_change *stripes ='
try changes "a clear is not counted" \
    $kept:xf_kept_clear 'xf_kept_note_all(kept);' ''
try changes "a result from an outage is served whatever became of its tags" \
    $kept:xf_find_result 'xf_kept_is_current(kept, &copy, &label->changes)' 'true'
try changes "a result from an outage counts changes from the end of its callback" \
    $grants:keep_result 'grant->changes' 'atomic_load(&kept_of(grant)->changes)'
try changes "a record in memory whose tags were once current stays so" \
    src/store/store.c:check_in_memory 'atomic_load(checked) == note' 'atomic_load(checked) != 0'

# ---- Outages and clear ----

try outages "no result is kept" \
    $kept:xf_keep_result 'wanted =' 'wanted = false &&'
try outages "a result is kept for its whole TTL" \
    $kept:xf_keep_result 'xf_record_shorten(' 'if (false) xf_record_shorten('
try outages "a write leaves the result that its process has kept" \
    $writes:xf_mutate 'xf_kept_drop_result(kept, access->key);' ''
try outages "a result stays kept though its server has answered the commit" \
    $grants:commit_lease 'xf_tally(access, XFETCH_OK);' ';'
try unconfirmed "a process serves the record that it failed to remove" \
    $tags:xf_read_checked 'XF_AWAIT(xf_confirm(&read->write));' ''
try unconfirmed "a write is made good only when its process asks for the key" \
    $writes:remember 'if (!writes->retrying)' 'if (false)'
try unconfirmed "a removal is made good by an expiry" \
    $writes:remember 'entry->mutation = XF_MUTATE_REMOVE;' ';'
try clear "a recompute that is committing is not revoked or awaited" \
    $writes:xf_clear 'xf_busy_clear(writes->records->busy);' ''
try clear "an expire brings back a record" \
    $writes:write_key 'atomic_load(&write->writes->clears) > 0' 'false'

# ---- Shortcuts in the protocol for tags. Some of these add a function after the one they name. ----

try tags "there is no journal" \
    $journal:weigh 'write->entry != 0' 'false'
try tags "a tag's key starts from a fixed count, and not from a nonce" \
    $tags:ensure_tag_key 'xf_new_token(access->user.shard), xf_new_token(access->user.shard)' '1, 1'
try tags "the tag's key is removed before the journal is appended to" \
    $writes:write_tag 'if (write->mutation == XF_MUTATE_REMOVE)' 'if (false)' \
    $writes:write_tag 'XF_AWAIT(xf_journal_add(' 'if (write->mutation == XF_MUTATE_REMOVE)
        XF_AWAIT(write_key(write, XF_DID_NOTHING));
        if (write->mutation == XF_MUTATE_REMOVE && access->status != XFETCH_OK) return true;
        XF_AWAIT(xf_journal_add('
try tags "the journal is checked before the tags are read" \
    $tags:xf_check_result 'XF_AWAIT(xf_bookmark_check(write->writes->journal, access, bookmark, tags));' '' \
    $tags:xf_check_result 'bookmark->verdict = XF_TAGS_UNKNOWN;' 'if (bookmark->page_id != 0)
        XF_AWAIT(xf_bookmark_check(write->writes->journal, access, bookmark, tags));
        if (bookmark->verdict >= XF_TAGS_UNKNOWN) return true;
        tags->lineage.stale |= bookmark->verdict == XF_TAGS_EXPIRED;
        bookmark->verdict = XF_TAGS_UNKNOWN;'
try tags "the soft nonce is replaced by a get and a set" \
    $writes:replace_soft_nonce 'xf_swap_own(access)' 'xf_put_own(&access->runner)'
try tags "a tag's life is extended by a get and a set" \
    $tags:ensure_tag_key 'xf_swap_own(access)' \
    '(access->fetched.header ? xf_put_own(&access->runner) : xf_swap_own(access))'
try tags "a swap under a lease does not compare" \
    src/store/adapter.c:swap_under_lease 'swap->seen_id == xf_lent_id(&old)' 'true'
try tags "a parent inherits names, and not nonces" \
    src/store/tagset.c:inherit 'if (!tag)' 'if (!tag || from.hard != 0)'
try tags "the commit vouches for waiters who came after the tags were read" \
    $step:give_token_back 'return commit(request);' 'return commit(request); }
        void restamp(xf_grant *grant) { xf_request *request = XF_CONTAINER(grant, xf_request, op.grant);
        request->flight.sent = xf_next_in_sequence(request);' \
    $grants:xf_commit 'access->status = XFETCH_OK;' \
    'access->status = XFETCH_OK; void restamp(xf_grant *grant); if (tags->count) restamp(grant);'
try tags "a nested hit passes no tags up" \
    src/api/hit.c:xf_hit 'if (nested)' 'if (false)'
try tags "a parent is stored though its child was discarded" \
    src/store/tagset.c:xf_tags_descend 'xf_tags_taint(set, from.taint);' ''
try tags "a parent of a stale value is stored as fresh" \
    src/store/tagset.c:xf_tags_descend 'own->stale |= from.stale;' ''
try tags "a cache without config.tags drops the tags that it inherits" \
    $grants:apply_verdict 'tags->count > 0 &&' 'tags->count > 0 && grant->has_bookmark &&'
try tags "a cache without config.tags vouches for tags that it has not read" \
    $grants:apply_verdict '(tags->count > 0 && !grant->has_bookmark)' 'false'

try journal "a journal that no longer reaches a bookmark is trusted" \
    $journal:answer_bookmarks 'reaches_back_to(read, floor, bookmark)' 'true'
try journal "every new journal starts at the same page, with the same id" \
    $journal:read_journal 'xf_new_token(head->user.shard) >> 32' '0' \
    $journal:read_journal 'xf_new_token(head->user.shard) << 2 | 2' '2'
try journal "a page's id is its number" \
    $journal:read_journal 'xf_new_token(head->user.shard) >> 32' '0' \
    $journal:prepare_next_page 'xf_new_token(access->user.shard) | 1' '2 * add->next.number + 1'
try journal "a journal in the process is forgotten when any bookmark goes" \
    $journal:xf_bookmark_remove 'xf_list_empty(&journal->bookmarks)' 'true'
try journal "the links to the pages before need not lead back to a new journal's bookmark" \
    $journal:reaches_back_to 'bookmark->page_id == read->blank_id' 'true'
try journal "the links to the pages before are not followed, so one that is missing counts as empty" \
    $journal:reaches_back_to 'return !is_blank(read->newest.id) &&' \
    'if (!is_blank(read->newest.id) && number >= read->first && number < read->newest.number)
        return true; return !is_blank(read->newest.id) &&'
try journal "the newest page counts as empty when it is missing" \
    $journal:reaches_back_to 'if (is_blank(bookmark->page_id))' \
    'if (read->head.child_count && !page_of(read, read->first + read->head.child_count - 1)->header)
        return true; if (is_blank(bookmark->page_id))'
try journal "an entry's remainder is not checked" \
    $journal:is_sound 'entry % CHECK_PRIME == 1' 'entry != 0'
try journal "an append that failed does not remove the head" \
    $journal:add_entries '|| add->page.status != XFETCH_OK' ''
try journal "a page is appended to by a get and a set" \
    $journal:append_by_swapping 'xf_swap_own(access)' 'xf_put_own(&access->runner)'
try journal "the head is moved on by a get and a set" \
    $journal:turn_page 'xf_swap_own(head)' 'xf_put_own(&head->runner)'
try journal "only the newest page is read" \
    $journal:collect_writes 'floor = number << OFFSET_BITS;' \
    'if (left > 1) { read->blank_id = word_of(here, 1); return 0; } floor = number << OFFSET_BITS;'
try journal "those who came during a read share its answer" \
    $journal:answer_bookmarks 'uint64_t oldest = UINT64_MAX;' 'uint64_t oldest = UINT64_MAX;
        xf_lock(&read->journal->mutex);
        xf_list_splice(&read->journal->reads.served, &read->journal->reads.waiting);
        xf_unlock(&read->journal->mutex);'
try journal "writes that came during an append count as added" \
    $journal:end_lead 'leader->status == XFETCH_BACKEND_FAILED' \
    'leader->status == XFETCH_BACKEND_FAILED || queue == &journal->adds'
try journal "a write is confirmed though the journal could not be reached" \
    $writes:write_tag 'access->status = write->addition.ticket.status;' ';'

# ---- What a callback says about its origin, and what a reader asks for ----

try failures "the origin's pause is replaced by the policy's backoff" \
    $step:commit_failure 'request->job.retry_after_ms == XFETCH_AUTO' 'true'
try failures "a late failure shortens the pause that another has begun" \
    $grants:give_up_claim 'grant->failure.backoff_ms >= other.backoff_ms' 'true'
try failures "a message does not reach waiters" \
    $flight:relay 'if (from->error != 0)' 'if (false)'
try failures "a message does not reach other processes" \
    $grants:has_note '|| failure->message[0]' ''
try final "the old value is not removed" \
    $grants:xf_commit 'if (grant->failure.final)' 'if (false)'
try final "the old value stands in for the failure's waiters" \
    $flight:relay 'to->final = from->final;' ''
try final "the old value stands in for other processes' waiters" \
    $grants:read_note 'failure->final = value[4];' 'failure->final = false;'
try final "a note that is lost counts as not final" \
    $grants:read_note 'failure->final = true;' 'failure->final = false;'

try keep_ms "a value is served for as long as it is kept" \
    $policy:within 'xf_record_window_ms(view->header, view->size)' 'xf_record_stale_ms(view->header)'
try keep_ms "a value is not kept" \
    $result:seal 'policy->keep_ms <= header.stale_ms' 'true'
try keep_ms "the previous value is not read again with the token" \
    $grants:must_reread '|| grant->rereads' ''
try keep_ms "a value that is renewed loses its tags" \
    $result:xf_request_end_job 'if (job->used_previous)' 'if (false)'

try rejection "the value stays" \
    $records:xf_remove_if '->seen_id = id;' '->seen_id = id + 1;'
try rejection "any value goes" \
    $writes:write_key 'xf_remove_if(access, write->id)' 'xf_remove(access)'
try rejection "a running recompute is revoked" \
    $step:after_mutation '!= XF_MUTATE_REMOVE_IF' '!= 99'

try max_age_ms "a hit is not held to it" \
    src/engine/policy.h:xf_standing_of 'policy->max_age_ms != XFETCH_FOREVER' 'false'
try max_age_ms "a record that an acquire finds is not held to it" \
    $step:found 'request->asked_ns >= xf_too_old_ns(request->policy, view)' 'false'
try max_age_ms "a record that another caller has found is not held to it" \
    $flight:accepts 'waiter->asked_ns >= xf_too_old_ns(waiter->policy, &leader->outcome.view)' 'false'
try max_age_ms "the stale window counts from the TTL" \
    $policy:within 'xf_too_old_ns(policy, view)' 'XF_NEVER'

try detach "the caller runs the callback" \
    $step:detaches 'return' 'return request->caller->kind != XF_ON_THREAD &&'
try detach "a set does not wake those whose work has no worker yet" \
    $flight:xf_flights_revoke 'revoke(peer,' 'if (peer->flight.phase != XF_NO_FLIGHT) revoke(peer,'
try detach "a get waits for a batch's callback for other keys" \
    $step:xf_step_aside 'request->reserved &= !request->detached;' ''

try "batches on a loop" "a cancelled batch gives up only its first key" \
    $driver:xf_driver_cancel 'i < driver->count' 'i < driver->count && (i == 0 || driver->caller.kind != XF_ON_LOOP)'
try "batches on a loop" "a cancelled batch drops the jobs that it has started" \
    $loop:tend_job 'xf_driver_end_jobs(&call->driver, 0);' \
    'if (call->cancelled && call->start_many) xf_driver_drop_jobs(&call->driver);
        else xf_driver_end_jobs(&call->driver, 0);'
