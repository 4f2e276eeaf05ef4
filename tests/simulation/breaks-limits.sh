# Breaks of the limits, for break-rules.
# shellcheck shell=bash

try permits "one permit too many is given out" \
    src/limits/origin.c:room_under 'xf_span(taken, limit)' 'xf_span(taken, limit + 1)'
try turns "a nested get does not borrow its parent's turn" \
    src/limits/limits.c:xf_turn_ask 'if (!turn->nested)' 'if (true)'
try turns "the first in line is not woken" \
    src/limits/origin.c:xf_serve_first 'first->wake(first);' ''
try places "there is one place too many" \
    src/limits/origin.c:xf_fleet_limit 'xf_lower_limit(fixed,' 'xf_lower_limit(fixed + !!fixed,'
try places "a place is not renewed" \
    src/limits/places.c:take 'XFETCH_FOREVER' '2000'
try origins "all names share one origin" \
    src/limits/origin.c:xf_origin_find 'if (!name || !*name)' 'if (true)'
try origins "a name has no limit in its process" \
    src/limits/origin.c:xf_free_permits 'room_under(fixed,' 'room_under(*origin->name ? 0 : fixed,'
try origins "a name has no limit in the fleet" \
    src/limits/origin.c:xf_fleet_limit 'xf_lower_limit(fixed,' 'xf_lower_limit(*origin->name ? 0 : fixed,'
try origins "origins share their places" \
    src/limits/places.c:xf_begin_round 'origin->number + index' 'index'
try origins "origins share their permits" \
    src/limits/origin.c:xf_free_permits 'room_under(fixed, origin->permits)' \
    'room_under(fixed, origin->permits + (*origin->name ? origin->origins->unnamed.permits : 0))'
try pauses "a pause is only for its key" \
    src/engine/outcome.c:xf_report_job 'pause_origin(request);' '(void)pause_origin;'
try pauses "a pause is for the unnamed origin" \
    src/limits/limits.c:xf_limits_pause 'xf_origin_find(limits, name,' 'xf_origin_find(limits, NULL,'
try pauses "a pause lasts twice as long" \
    src/limits/limits.c:xf_limits_pause 'xf_min(failure->backoff_ms,' 'xf_min(2 * failure->backoff_ms,'
try pauses "a pause is not taken from the fleet's state" \
    src/limits/sharing.c:adopt 'xf_origin_set_pause(origin, &theirs, now);' ';'
try pauses "a miss does not wait for news of a pause" \
    src/limits/limits.c:admit '(origin->unsure || xf_fleet_limit(origin) > 0)' '(xf_fleet_limit(origin) > 0)'
try pauses "the unnamed origin never listens" \
    src/limits/origin.h:xf_listens_for_pauses '|| origin->pause.until_ns != 0' ''
try pauses "the first in line goes by what was known when it came" \
    src/limits/origin.c:must_read_before_serving 'return origin->in_line > 0' 'return false'
try pauses "no old value is served during a pause" \
    src/limits/limits.c:tell_of_pause 'final = false' 'final = true'
try pauses "a pause hides a final failure from those that waited" \
    src/engine/step.c:was_waiting 'return request->state == XF_POLLING ||' 'return false &&'
try pauses "a nested get does not wait for news of a pause" \
    src/limits/limits.c:await_news 'return XF_ASKING;' 'return XF_ADMITTED;'
