/* How the requests for one key find each other. A request that leads a flight, or is reserved, is
 * listed in its key's entry. The rules that these comments cite are at the top of step.c. */
#ifndef XF_ENGINE_FLIGHT_H
#define XF_ENGINE_FLIGHT_H

#include "engine/request.h"

/* These need the shard's mutex. */

/* The leader of the key's open flight, or NULL. It ends one that has overrun. */
xf_request *xf_flight_find(xf_request *request);

void xf_flight_lead(xf_request *request);
void xf_flight_join(xf_request *request, xf_request *leader);
void xf_flight_leave(xf_request *request);

/* Makes a leader that has its token and its turn RUNNING. */
void xf_flight_begin_job(xf_request *leader);

/* Wakes waiters that could run the flight on a borrowed turn. */
void xf_flight_wake_nested(xf_request *leader);

/* Rule 5: takes the key from a callback that has kept it past its grace, and
 * returns whether that is an overrun for the caller to log. */
bool xf_flight_check_time(xf_request *leader, uint64_t now_ns);

/* For a leader whose callback has returned. Returns whether that was after `recompute_ms`. */
bool xf_flight_end_job(xf_request *leader);

/* Ends a flight, if there is one, with nothing. Its waiters start again. */
void xf_flight_abandon(xf_request *leader);

/* Ends a flight with its leader's outcome. A value reaches gets that began before `stamp`. */
void xf_flight_land(xf_request *leader, uint64_t stamp);

/* Rule 3, for the flights of the key that `mutator` has written. */
void xf_flights_revoke(const xf_request *mutator);

/* Whether another callback for this key on a worker would take too many of them. */
bool xf_key_is_stuck(const xf_request *request);

/* Whether a background refresh of the key has been queued and has yet to run. */
bool xf_is_reserved(const xf_request *request);

/* Such a request that callers with XFETCH_DETACH may wait for, or NULL. */
xf_request *xf_find_detached(const xf_request *request);

/* These take the mutex themselves. */

/* Makes a new request the only one that does the background work which `get` wants. A get that
 * is detaching then waits for that work. On false, destroy the request without a step. */
bool xf_reserve(xf_request *request, xf_request *get);

/* Whether `caller` is running a callback for the request's key. */
bool xf_is_recomputing(const xf_caller *caller, const xf_request *request);

/* When the key's oldest callback that may still store its result began, or XF_NEVER. */
uint64_t xf_running_since_ns(xf_engine *engine, xf_key key);

/* Visits every request that leads a flight or is reserved, with its shard's mutex held. */
void xf_each_listed(xf_engine *engine, void (*visit)(xf_request *request, void *arg), void *arg);

/* The host's `wake`: pollers of one key, or of all with NULL, ask for their lease again. */
void xf_flights_wake(const xfetch_host *host, const void *key, size_t key_size);

/* Rule 3, for every key. */
void xf_flights_revoke_all(xf_engine *engine);

/* From now on, requests that have yet to begin a recompute end with XFETCH_CLOSED. */
void xf_flights_close(xf_engine *engine);

#endif
