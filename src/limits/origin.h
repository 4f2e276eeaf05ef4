/* What a process keeps about each origin: its copy of the rule, and one line for all the limits.
 *
 * A callback runs when its caller has a turn. A turn is a permit, which this process counts, and
 * under a limit for the fleet also a place, which is a lease in the backend. Nothing here does I/O.
 * An origin says when it is next due, and the timer thread then does what it asks for.
 *
 * One mutex guards all of it, and every function here needs that. */
#ifndef XF_LIMITS_ORIGIN_H
#define XF_LIMITS_ORIGIN_H

#include "limits/rule.h"
#include "store/leases.h"

enum {
    XF_HARMFUL_KEYS = 8
};

typedef enum xf_turn_state {
    XF_TURN_NONE,
    XF_TURN_PERMITTED, /* it may acquire its key, and must then ask again */
    XF_TURN_ASKING,    /* in line with a token, for the few round trips of a first try */
    XF_TURN_WAITING,   /* in line */
    XF_TURN_GRANTED,
    XF_TURN_RUNNING,
    XF_TURN_HUNG /* running, but no longer counted by the adaptive limit */
} xf_turn_state;

/* One caller's standing. Zeroed, but for the first two fields. */
typedef struct xf_turn {
    void (*wake)(struct xf_turn *turn); /* from any thread, under the mutex */
    bool nested;                        /* it borrows its parent's turn */

    size_t claims; /* requests that want or use it */

    /* Under the mutex, once it has a claim. */
    xf_turn_state state;
    bool limited, repeats; /* it began under the adaptive limit; its key has just failed */
    struct xf_origin *origin;
    struct xf_place *place;
    xf_link link;      /* among those that ask, wait or run */
    xf_deadline rank;  /* in line */
    size_t calls;      /* that wait for its value; 0 for a refresh */
    uint64_t since_ns; /* when it began to wait, or to run */
    uint64_t ticket;   /* of the last place that it gave back */
} xf_turn;

/* One that this process holds, or is asking for. */
typedef struct xf_place {
    xf_access access;
    xf_lease lease;
    struct xf_origin *origin;
    xf_node node;
    xf_link link; /* among the origin's spare, used or spent ones */
    xf_link returning;
    uint64_t number, taken_ns, ticket;
} xf_place;

/* What xfetch_job_fail asked of a whole origin. */
typedef struct xf_pause {
    uint64_t until_ns; /* on the records' clock */
    int error;
    char message[XF_MESSAGE_SIZE];
} xf_pause;

typedef struct xf_origin {
    struct xf_origins *origins;
    xf_node node;
    xf_link link; /* among all, least recently used first */
    xf_deadline due;
    uint64_t number; /* of its state's key and of its first place */
    uint64_t used_ns;
    size_t turns;

    /* The line. */
    xf_heap line;
    xf_link asking, waiting, running;
    size_t in_line, calls, permits, hung;
    uint64_t probe_ns; /* when a dead origin may next be probed */

    /* Its places, which places.c takes and gives back in rounds. */
    xf_link spare, used, spent;
    size_t requests; /* of the round that is under way */
    bool full;       /* the last sweep found every place held, and the line has not emptied since */
    uint32_t rivals; /* waits that others reported between its last two merges */
    uint64_t try_ns, others_wait_until_ns;
    struct {
        size_t first, tried, length, width, failures; /* the length is 0 between sweeps */
        bool answered, skipped;
    } sweep;

    /* Its state, which sharing.c merges with the fleet's. */
    xf_rule rule;
    xf_report report;
    xf_pause pause;
    uint64_t pause_end_ns; /* on the steady clock */
    uint64_t pause_id;     /* its `until_ns`, before that was cut short */
    bool awake;            /* it reports to the fleet, and does not just learn alone */
    bool sharing;          /* a merge is under way */
    bool unsure; /* its copy may be too old to act on, so nobody gets a turn until the next merge */
    bool news;   /* there is a reason for a merge */
    unsigned conflicts, harms;
    uint32_t harmful_keys[XF_HARMFUL_KEYS]; /* the hashes of the last few that failed slowly */
    xf_phase logged_phase;
    uint64_t shared_ns, share_ns, wary_until_ns;

    char name[XFETCH_MAX_ORIGIN_SIZE + 1];
} xf_origin;

typedef struct xf_origins {
    /* Origins that are awake, one more under a fixed limit, and one more while the unnamed origin
     * listens for pauses. At 0 a miss passes by. */
    alignas(XF_CACHE_LINE) atomic_size_t watchful;
    bool shared; /* the backend has leases, and so may have other processes */
    xf_leases *leases;
    xf_env *env;

    alignas(XF_CACHE_LINE) xf_monitor monitor; /* taken after a shard's mutex */
    xf_table named, places;
    xf_link all, returning;
    xf_heap due;
    xf_timer timer;
    size_t errands; /* merges and rounds that are under way */
    uint64_t random, tickets;
    bool closing;
    xf_origin unnamed;
} xf_origins;

/* For a struct whose timer has its `fire`. It needs no mutex. */
void xf_origins_init(xf_origins *origins, xf_leases *leases);

/* The number of the key that holds the state of an origin with this name. */
uint64_t xf_origin_number(const char *name, size_t size);

/* NULL and "" name the same one. With `create`, it gives NULL only when there is no memory, or
 * XFETCH_MAX_ORIGINS others are in use. */
xf_origin *xf_origin_find(xf_origins *origins, const char *name, bool create, uint64_t now_ns);
void xf_origin_forget(xf_origin *origin);

/* In these, 0 is no limit. The last is the number of places. */
unsigned xf_lower_limit(unsigned one, unsigned other);
unsigned xf_adaptive_limit(const xf_origin *origin);
unsigned xf_fleet_limit(const xf_origin *origin);

static inline bool xf_is_dead(const xf_origin *origin) {
    return origin->rule.phase == XF_DEAD && origin->origins->env->config.adaptive_limit;
}

/* Hearing of another process's pause takes reads, which a program that never pauses must not pay
 * for. So the unnamed origin listens only once it has known a pause. */
static inline bool xf_listens_for_pauses(const xf_origin *origin) {
    return *origin->name || origin->pause.until_ns != 0;
}

/* For a pause that ends later than the origin's last. */
void xf_origin_set_pause(xf_origin *origin, const xf_pause *pause, xf_time now);

/* When the pause ends, on the records' clock. If that is set back, the end moves with it. */
uint64_t xf_pause_until_ns(xf_origin *origin, xf_time now);

/* How many more turns this process may give, whatever the fleet does. */
size_t xf_free_permits(const xf_origin *origin);

/* When the line should try for places again, and how many. */
uint64_t xf_next_try_ns(xf_origin *origin, uint64_t now_ns, unsigned *width);

/* A time that is about `ms` away, and differs between processes. */
uint64_t xf_roughly_after(xf_origins *origins, uint64_t now_ns, uint64_t ms);

/* Moves a turn between states, and keeps the origin's lists and counts. */
void xf_turn_move(xf_turn *turn, xf_turn_state state);
void xf_turn_set_calls(xf_turn *turn, size_t calls);

/* Takes a turn's place from it, if it has one, for the next in line or to be given back. */
void xf_turn_yield_place(xf_turn *turn, uint64_t now_ns);

/* Gives the first in line its turn, with a place or without. Returns false if it may not. */
bool xf_serve_first(xf_origin *origin, xf_place *place, uint64_t now_ns);

/* Tells those that ask that they must wait. With `all`, wakes those that wait as well. */
void xf_turn_away(xf_origin *origin, bool all);

/* Notes that the fleet's state should hear from this process. */
void xf_origin_set_awake(xf_origin *origin, bool awake);
void xf_note_waiting(xf_origin *origin, uint64_t now_ns);

/* After any change: gives what turns it can, and sets the time at which the origin is due. */
void xf_origin_advance(xf_origin *origin, uint64_t now_ns);

/* The times at which it needs a round of places.c, a merge, and a look at its oldest callback. */
uint64_t xf_round_due_ns(const xf_origin *origin);
uint64_t xf_merge_due_ns(const xf_origin *origin);
uint64_t xf_hang_due_ns(const xf_origin *origin);

#endif
