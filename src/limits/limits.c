#include "limits/limits.h"

/* Without leases, a limit can only be this process's. */
void xf_limits_init(xf_limits *limits, xf_leases *leases) {
    const xfetch_config *config = &leases->records->env->config;
    bool has_leases = xf_backend_has_leases(leases->records->backend);
    unsigned own = config->max_recomputes, shared = config->max_shared_recomputes;
    limits->max_recomputes = !has_leases && shared > 0 && (own == 0 || own > shared) ? shared : own;
    limits->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    limits->permits_out = 0;
    xf_list_init(&limits->line);
    xf_places_init(&limits->places, leases, has_leases ? shared : 0);
}

void xf_limits_close(xf_limits *limits) {
    xf_places_close(&limits->places);
}

bool xf_permit_claim(xf_limits *limits, xf_turn *turn, bool *flag) {
    if (limits->max_recomputes == 0 || turn->nested)
        return true;
    pthread_mutex_lock(&limits->mutex);
    if (!*flag && turn->claims++ == 0) {
        turn->permitted = limits->permits_out < limits->max_recomputes;
        if (turn->permitted)
            limits->permits_out++;
        else
            xf_list_append(&limits->line, &turn->in_line);
    }
    *flag = true;
    bool permitted = turn->permitted;
    pthread_mutex_unlock(&limits->mutex);
    return permitted;
}

static void pass_on(xf_limits *limits) {
    xf_link *first = xf_list_pop(&limits->line);
    if (!first) {
        limits->permits_out--;
        return;
    }
    xf_turn *next = XF_CONTAINER(first, xf_turn, in_line);
    next->permitted = true;
    next->wake(next);
}

void xf_permit_drop(xf_limits *limits, xf_turn *turn, bool *flag) {
    if (!*flag)
        return;
    *flag = false;
    if (--turn->claims > 0)
        return;
    pthread_mutex_lock(&limits->mutex);
    if (turn->permitted)
        pass_on(limits);
    else
        xf_list_remove(&turn->in_line);
    pthread_mutex_unlock(&limits->mutex);
}

static void wake_seeker(xf_seeker *seeker) {
    xf_turn *turn = XF_CONTAINER(seeker, xf_turn, seeker);
    turn->wake(turn);
}

xf_seeking xf_place_claim(xf_limits *limits, xf_turn *turn, bool *flag) {
    if (limits->places.limit == 0 || turn->nested)
        return XF_PLACED;
    if (!*flag && turn->place_claims++ == 0)
        turn->seeker.wake = wake_seeker;
    *flag = true;
    return xf_place_seek(&limits->places, &turn->seeker);
}

void xf_place_drop(xf_limits *limits, xf_turn *turn, bool *flag) {
    if (*flag && --turn->place_claims == 0)
        xf_place_leave(&limits->places, &turn->seeker);
    *flag = false;
}
