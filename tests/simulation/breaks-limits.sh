# Breaks of the limits, for break-rules.
# shellcheck shell=bash

try permits "one permit too many is given out" \
    src/limits/origin.c:room_under 'xf_span(taken, limit)' 'xf_span(taken, limit + 1)'
try turns "a nested get does not borrow its parent's turn" \
    src/limits/limits.c:xf_turn_ask 'else if (!turn->nested)' 'else'
try turns "the first in line is not woken" \
    src/limits/origin.c:xf_serve_first 'first->wake(first);' ''
try places "there is one place too many" \
    src/limits/origin.c:xf_fleet_limit 'xf_lower_limit(fixed,' 'xf_lower_limit(fixed + !!fixed,'
try places "a place is not renewed" \
    src/limits/places.c:take 'XFETCH_FOREVER' '2000'
