/* Everything that the simulation counts. A run in which one of these never occurred has not tested
 * what it claims to. */
#ifndef SIMULATION_TALLY_H
#define SIMULATION_TALLY_H

/* Things that happen by a world's odds, with the highest odds in a thousand. */
#define CHANCES(X)                                                                                 \
    X(KILLED, 80, "process killed")                                                                \
    X(PAUSED, 100, "process paused")                                                               \
    X(STALLED, 4, "thread stalled")                                                                \
    X(CLOSED, 30, "cache closed")                                                                  \
    X(UNREACHABLE, 150, "backend unreachable")                                                     \
    X(SILENT, 100, "link silent")                                                                  \
    X(EVICTED, 200, "key evicted")                                                                 \
    X(FLUSHED, 100, "backend flushed")                                                             \
    X(DAMAGED, 300, "record damaged")                                                              \
    X(CLOCK_STEPPED, 100, "wall clock stepped")                                                    \
    X(LATE, 40, "request or reply late")                                                           \
    X(OWN_KEY_LATE, 100, "request or reply about a tag or a place late")                           \
    X(REQUEST_LOST, 60, "request lost")                                                            \
    X(REPLY_LOST, 60, "reply lost")                                                                \
    X(STRAGGLED, 60, "request lands after its timeout")                                            \
    X(WAKE_LOST, 500, "wake-up lost")                                                              \
    X(NOTICE_LOST, 1000, "notice of a write lost")                                                 \
    X(SPURIOUS_WAKE, 200, "thread woken for no reason")                                            \
    X(CANCELLED, 300, "call cancelled")                                                            \
    X(THREAD_EXITED, 100, "callback ends its worker")                                              \
    X(LOOP_CLOSED, 40, "event loop closed")                                                        \
    X(FAILING, 600, "callback fails")                                                              \
    X(SLOW, 400, "callback slow")                                                                  \
    X(HANGING, 200, "callback hangs")                                                              \
    X(TIMED_OUT, 400, "callback fails at its deadline")                                            \
    X(FINAL, 600, "failure is final")                                                              \
    X(FAILURE_PAUSE, 800, "failure has its own pause")                                             \
    X(ORIGIN_PAUSE, 600, "failure pauses its origin")                                              \
    X(EXPLAINED, 900, "failure has a message")                                                     \
    X(ASKS_PREVIOUS, 1000, "callback asks for the previous value")                                 \
    X(NOT_FOUND, 400, "callback finds nothing")                                                    \
    X(ORIGIN_TTL, 500, "callback sets the TTL")                                                    \
    X(TOO_LARGE, 300, "value too large")                                                           \
    X(NESTED, 500, "nested call")                                                                  \
    X(BATCH, 400, "batch")                                                                         \
    X(ON_LOOP, 900, "call on an event loop")                                                       \
    X(PEEK, 200, "peek")                                                                           \
    X(SET, 200, "set")                                                                             \
    X(INVALIDATE, 300, "invalidate")                                                               \
    X(EXPIRE, 200, "expire")                                                                       \
    X(CLEAR, 100, "clear")                                                                         \
    X(NAMED, 1000, "policy that names its origin")                                                 \
    X(DIRECT, 300, "policy with XFETCH_DIRECT")                                                    \
    X(DETACH, 1000, "policy with XFETCH_DETACH")                                                   \
    X(MAX_AGE, 800, "policy with max_age_ms")                                                      \
    X(KEEP, 1000, "policy with keep_ms")                                                           \
    X(REJECTED, 500, "invalidate by value")                                                        \
    X(UNTAGGED, 800, "cache without config.tags among those with it")                              \
    X(READ_BACK, 1000, "get straight after a write")                                               \
    X(REFRESH, 200, "refresh")                                                                     \
    X(SCHEDULED, 200, "schedule")

#define OUTCOMES(X)                                                                                \
    X(WITH_MEMORY, 0, "worlds in memory")                                                          \
    X(WITH_THREE_METHODS, 0, "worlds with three methods")                                          \
    X(WITH_LEASES, 0, "worlds with leases")                                                        \
    X(WITH_PERFORM, 0, "worlds with perform")                                                      \
    X(WITH_SUBMIT, 0, "worlds with submit")                                                        \
    X(WITH_NEAR_COPIES, 0, "worlds with near copies")                                              \
    X(WITH_FLEET_LIMIT, 0, "worlds with max_shared_recomputes")                                    \
    X(WITH_TAGS, 0, "worlds with tags")                                                            \
    X(WITH_SURE_WAKES, 0, "worlds with sure wake-ups")                                             \
    X(GET, 0, "get")                                                                               \
    X(BACKGROUND, 0, "background refresh")                                                         \
    X(RECOMPUTE, 0, "recompute")                                                                   \
    X(EARLY, 0, "recompute of a fresh value")                                                      \
    X(UNFENCED, 0, "acquire: no answer")                                                           \
    X(UNSTORED, 0, "result with TTL 0")                                                            \
    X(DISCARDED, 0, "result discarded")                                                            \
    X(HOLDER_KILLED, 0, "lease holder killed")                                                     \
    X(HOLDER_PAUSED, 0, "lease holder paused")                                                     \
    X(LEASE_HELD, 0, "acquire: held")                                                              \
    X(LEASE_FOUND, 0, "acquire: found")                                                            \
    X(LEASE_BACKOFF, 0, "acquire: backoff")                                                        \
    X(LEASE_TAKEN_OVER, 0, "acquire: took over")                                                   \
    X(RENEWED, 0, "lease renewed")                                                                 \
    X(COMMIT_REFUSED, 0, "commit refused")                                                         \
    X(COMMIT_UNKNOWN, 0, "commit outcome unknown")                                                 \
    X(TWO_PART_WRITE, 0, "write of two requests")                                                  \
    X(AT_GATE, 0, "write begun while its key was being stored")                                    \
    X(QUEUED, 0, "get begun with max_recomputes reached")                                          \
    X(FLEET_FULL, 0, "get begun with max_shared_recomputes reached")                               \
    X(TAG_WRITE, 0, "invalidate or expire by tag")                                                 \
    X(INHERITED, 0, "recompute that inherits tags")                                                \
    X(UNTAGGED_HEIR, 0, "the same, without config.tags")                                           \
    X(KEPT, 0, "previous value kept")                                                              \
    X(LOOP_BATCH, 0, "batch on an event loop")                                                     \
    X(LOOP_BATCH_CANCELLED, 0, "the same, cancelled")                                              \
    X(GOT_MESSAGE, 0, "message of another call's failure")                                         \
    X(GOT_PAUSE, 0, "failure of another key, by way of a pause")                                   \
    X(GOT_FAR_PAUSE, 0, "the same, from another process")                                          \
    X(SWAP_REFUSED, 0, "swap refused")                                                             \
    X(SWAP_HINDERED, 0, "swap hindered by a stranded lease")                                       \
    X(NOTICE, 0, "notice of a write")                                                              \
    X(FURTHER_CALLBACK, 0, "batch with a further callback")                                        \
    X(FROM_CACHE, 0, "answer from the cache")                                                      \
    X(FROM_STALE, 0, "answer from a stale window")                                                 \
    X(FROM_RECOMPUTE, 0, "answer from a recompute")                                                \
    X(FROM_WAIT, 0, "answer from a wait")                                                          \
    X(STOOD_IN, 0, "old value stood in for a failure")                                             \
    X(GOT_NOT_FOUND, 0, "XFETCH_NOT_FOUND")                                                        \
    X(GOT_BUSY, 0, "XFETCH_BUSY")                                                                  \
    X(GOT_TIMEOUT, 0, "XFETCH_TIMEOUT")                                                            \
    X(GOT_OVERLOADED, 0, "XFETCH_OVERLOADED")                                                      \
    X(GOT_RECOMPUTE_FAILED, 0, "XFETCH_RECOMPUTE_FAILED")                                          \
    X(GOT_CYCLE, 0, "XFETCH_CYCLE")                                                                \
    X(GOT_BACKEND_FAILED, 0, "XFETCH_BACKEND_FAILED")                                              \
    X(GOT_TOO_LARGE, 0, "XFETCH_TOO_LARGE")                                                        \
    X(GOT_CLOSED, 0, "XFETCH_CLOSED")                                                              \
    X(GOT_CANCELLED, 0, "XFETCH_CANCELLED")

#define TALLY_CONSTANT(constant, odds, words) constant,

typedef enum tally {
    CHANCES(TALLY_CONSTANT) OUTCOMES(TALLY_CONSTANT) TALLIES
} tally;

typedef struct tally_row {
    unsigned most_odds;
    const char *words;
} tally_row;

extern const tally_row tally_rows[TALLIES];

#endif
