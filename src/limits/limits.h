/* The limits on an origin's callbacks, as the engine sees them: max_recomputes,
 * max_shared_recomputes, the adaptive limit and a pause are one line, in which a caller waits for
 * its turn. While no limit is set or engaged, a miss reads one word here and writes none.
 *
 *     places.h    takes the fleet's places, and gives them back
 *     sharing.h   merges an origin's state with the fleet's
 *     origin.h    the table of origins, and each one's line
 *     rule.h      finds the adaptive limit */
#ifndef XF_LIMITS_LIMITS_H
#define XF_LIMITS_LIMITS_H

#include "limits/origin.h"

typedef xf_origins xf_limits;

typedef enum xf_admission {
    XF_ADMITTED,
    XF_ASKING,  /* as the next, but keep the token: the answer is a few round trips away */
    XF_IN_LINE, /* ask again when woken, or at `patience_ns` */
    XF_REFUSED, /* the origin is dead, the wait is too long, or there are too many origins */
    XF_PAUSED   /* `failure` says why, and for how long */
} xf_admission;

/* One request's wish to run a callback. */
typedef struct xf_wish {
    const char *origin;
    xf_time now;
    uint64_t since_ns; /* when it began to wait, or now */
    bool needed;       /* somebody waits for its value, and has no old one to take */
    bool has_token;    /* so it runs if it is admitted. Without one, it may then acquire. */
    xf_failure *failure;
    uint64_t patience_ns; /* out */
    bool scarce;          /* out: other processes compete for the same turns */
} xf_wish;

/* A copy of a name has its zero. One that is too long is refused before it is used, so a copy only
 * has to be too long as well. */
enum {
    XF_NAME_ROOM = XFETCH_MAX_ORIGIN_SIZE + 1
};

static inline size_t xf_name_room(const char *name) {
    return strnlen(name, XFETCH_MAX_ORIGIN_SIZE) + 1;
}

static inline bool xf_name_is_too_long(const char *name) {
    return name && name[xf_name_room(name) - 1] != 0;
}

/* Also in a forked child. */
void xf_limits_init(xf_limits *limits, xf_leases *leases);

/* Once no caller is left. It gives back the last places, and sends the last news. */
void xf_limits_close(xf_limits *limits);

/* Whether a wish has to be asked at all. A named origin may have been paused by another process. */
static XF_ALWAYS_INLINE bool xf_limits_apply(xf_limits *limits, const char *origin) {
    return atomic_load(&limits->watchful) > 0 || (origin && limits->shared);
}

/* Sets `*claims`, which is the request's note that it wants or uses the turn, and must drop it. */
xf_admission xf_turn_ask(xf_limits *limits, xf_turn *turn, xf_wish *wish, bool *claims);
void xf_turn_drop(xf_limits *limits, xf_turn *turn, uint64_t now_ns);

/* Another call waits for the value of a request that has a claim. */
void xf_turn_add_call(xf_limits *limits, xf_turn *turn);

/* Blocks until the place that the turn has given back is free, so that a program which exits
 * straight afterwards leaves none taken. */
void xf_turn_await_return(xf_limits *limits, const xf_turn *turn);

/* Whether the origin is dead, so that nobody should wait for its probe. */
bool xf_limits_dead(xf_limits *limits, const char *name, uint64_t now_ns);

void xf_limits_pause(xf_limits *limits, const char *name, const xf_failure *failure, xf_time now);

enum {
    XF_QUICK_SAMPLE = 64
};

/* How a callback ended. */
typedef struct xf_news {
    const char *origin;
    uint64_t key_hash;
    xf_ending ending;
    uint64_t job_ns;
    unsigned count; /* of callbacks that it stands for */
    xf_time now;
} xf_news;

/* For a turn that has yet to be dropped. A callback that borrows its parent's is left out, since
 * its time is part of that one's. */
void xf_limits_note(xf_limits *limits, const xf_turn *turn, const xf_news *news);

/* That count, or 0. While all is dormant, quick callbacks are sampled by their `number`. */
static XF_ALWAYS_INLINE unsigned xf_limits_sample(xf_limits *limits, uint64_t job_ns,
                                                  uint64_t number) {
    if (job_ns >= XF_MS || atomic_load(&limits->watchful) > 0)
        return 1;
    return number % XF_QUICK_SAMPLE == 0 ? XF_QUICK_SAMPLE : 0;
}

#endif
