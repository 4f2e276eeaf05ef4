#include "engine/admission.h"

void xf_admission_init(xf_admission *admission, const xfetch_config *config) {
    *admission = (xf_admission){.max_recomputes = config->max_recomputes,
                                .max_waiters = config->max_waiters,
                                .mutex = PTHREAD_MUTEX_INITIALIZER};
    xf_list_init(&admission->line);
}

bool xf_permit_claim(xf_admission *admission, xf_caller *caller, bool *flag) {
    if (admission->max_recomputes == 0 || caller->nested)
        return true;
    pthread_mutex_lock(&admission->mutex);
    if (!*flag && caller->claims++ == 0) {
        caller->permitted = admission->permits_out < admission->max_recomputes;
        if (caller->permitted)
            admission->permits_out++;
        else
            xf_list_append(&admission->line, &caller->in_line);
    }
    *flag = true;
    bool permitted = caller->permitted;
    pthread_mutex_unlock(&admission->mutex);
    return permitted;
}

static void pass_on(xf_admission *admission) {
    xf_link *first = xf_list_pop(&admission->line);
    if (!first) {
        admission->permits_out--;
        return;
    }
    xf_caller *next = XF_CONTAINER(first, xf_caller, in_line);
    next->permitted = true;
    next->wake(next, NULL);
}

void xf_permit_drop(xf_admission *admission, xf_caller *caller, bool *flag) {
    if (!*flag)
        return;
    *flag = false;
    if (--caller->claims > 0)
        return;
    pthread_mutex_lock(&admission->mutex);
    if (caller->permitted)
        pass_on(admission);
    else
        xf_list_remove(&caller->in_line);
    pthread_mutex_unlock(&admission->mutex);
}

static void wake_seeker(xf_seeker *seeker) {
    xf_caller *caller = XF_CONTAINER(seeker, xf_caller, seeker);
    caller->wake(caller, NULL);
}

xf_seeking xf_place_claim(xf_places *places, xf_caller *caller, bool *flag) {
    if (!places->ours || caller->nested)
        return XF_PLACED;
    if (!*flag && caller->place_claims++ == 0)
        caller->seeker.wake = wake_seeker;
    *flag = true;
    return xf_place_seek(places, &caller->seeker);
}

void xf_place_drop(xf_places *places, xf_caller *caller, bool *flag) {
    if (*flag && --caller->place_claims == 0)
        xf_place_leave(places, &caller->seeker);
    *flag = false;
}

bool xf_waiter_enter(xf_admission *admission, xf_caller *caller, bool *flag) {
    if (*flag)
        return true;
    if (caller->waiting == 0 && caller->kind == XF_ON_WORKER) {
        atomic_fetch_add(&admission->queued_waiters, 1);
    } else if (caller->waiting == 0) {
        size_t waiters = atomic_load(&admission->waiters);
        do {
            if (admission->max_waiters > 0 && waiters >= admission->max_waiters)
                return false;
        } while (!atomic_compare_exchange_weak(&admission->waiters, &waiters, waiters + 1));
    }
    caller->waiting++;
    *flag = true;
    return true;
}

void xf_waiter_leave(xf_admission *admission, xf_caller *caller, bool *flag) {
    if (*flag && --caller->waiting == 0)
        atomic_fetch_sub(
            caller->kind == XF_ON_WORKER ? &admission->queued_waiters : &admission->waiters, 1);
    *flag = false;
}
