#include "limits/places.h"

enum {
    SLICE_MS = 100, /* how long a process may pass a place along its own line */
    POLL_MS = 20,   /* on average */
    POLL_SPARE = 3, /* keys that a poll tries, beyond those that it needs */
    FAILURES = 16,  /* keys that fail, with no answer, before the backend counts as unreachable */
    SWEEP = 128,    /* keys that are tried before a refusal, and in one round at most */
    ANNOUNCE_EVERY_MS = 200,
    ANNOUNCEMENT_MS = 500
};

typedef struct xf_place {
    xf_access access;
    xf_lease lease;
    xf_places *places;
    xfetch_lease_answer answer;
    xf_link link; /* in a round that is about to start, in `in_use` or in `spent` */
    xf_routine *routine;
    void (*done)(xf_runner *runner);
    size_t number;
    uint64_t taken_ns;
} xf_place;

static xf_place *place_of(xf_runner *op) {
    return XF_CONTAINER(op, xf_place, access.runner);
}

static xf_env *env_of(const xf_places *self) {
    return self->leases->records->env;
}

static xf_seeker *seeker_of(xf_link *link) {
    return XF_CONTAINER(link, xf_seeker, link);
}

static size_t limit_of(const xf_places *self) {
    return self->limit;
}

static bool is_ours(const xf_places *self, size_t number) {
    return self->ours[number / 64] >> number % 64 & 1;
}

static void flip_ours(xf_places *self, size_t number) {
    self->ours[number / 64] ^= (uint64_t)1 << number % 64;
}

static void pause_polling(xf_places *self) {
    uint64_t pause_ns = POLL_MS * XF_MS / 2 + xf_random_next(&self->random) % (POLL_MS * XF_MS);
    self->not_before_ns = xf_now_ns() + pause_ns;
}

/* Sets the timer for the next round, unless one is under way. */
static void plan(xf_places *self) {
    if (self->in_flight > 0)
        return;
    if (!xf_list_empty(&self->spent))
        xf_timers_set(&env_of(self)->timers, &self->timer, 0);
    else if (self->wanted > 0)
        xf_timers_set(&env_of(self)->timers, &self->timer, self->not_before_ns);
}

/* ---- The line ---- */

static void serve_first(xf_places *self, xf_place *place) {
    xf_seeker *first = seeker_of(self->line.next);
    xf_list_remove(self->line.next);
    self->wanted--;
    first->state = XF_PLACED;
    first->place = place;
    if (place)
        xf_list_append(&self->in_use, &place->link);
    first->wake(first);
}

/* Returns false when the place is to be given back instead. */
static bool hand_on(xf_places *self, xf_place *place) {
    if (self->wanted > 0 && xf_now_ns() < xf_after_ms(place->taken_ns, SLICE_MS)) {
        serve_first(self, place);
        return true;
    }
    xf_list_append(&self->spent, &place->link);
    return false;
}

static bool line_was_refused(const xf_places *self) {
    return self->wanted > 0 && seeker_of(self->line.next)->state == XF_REFUSED;
}

static void refuse(xf_places *self, xf_seeker *seeker) {
    seeker->state = XF_REFUSED;
    XF_COUNT(env_of(self), shared_waits);
}

xf_seeking xf_place_seek(xf_places *places, xf_seeker *seeker) {
    pthread_mutex_lock(&places->mutex);
    if (seeker->state == XF_NOT_SEEKING && !xf_timers_prepare(&env_of(places)->timers)) {
        seeker->state = XF_PLACED;
    } else if (seeker->state == XF_NOT_SEEKING) {
        seeker->state = XF_ASKING;
        if (line_was_refused(places))
            refuse(places, seeker);
        xf_list_append(&places->line, &seeker->link);
        places->wanted++;
        plan(places);
    }
    xf_seeking state = seeker->state;
    pthread_mutex_unlock(&places->mutex);
    return state;
}

void xf_place_leave(xf_places *places, xf_seeker *seeker) {
    pthread_mutex_lock(&places->mutex);
    if (seeker->place) {
        xf_list_remove(&seeker->place->link);
        if (!hand_on(places, seeker->place))
            seeker->returning_round = places->rounds + 1;
    } else if (seeker->state == XF_ASKING || seeker->state == XF_REFUSED) {
        xf_list_remove(&seeker->link);
        places->wanted--;
    }
    seeker->state = XF_NOT_SEEKING;
    seeker->place = NULL;
    plan(places);
    pthread_mutex_unlock(&places->mutex);
}

void xf_place_await_return(xf_places *places, const xf_seeker *seeker) {
    pthread_mutex_lock(&places->mutex);
    while (places->rounds - (places->in_flight > 0) < seeker->returning_round)
        pthread_cond_wait(&places->round_ended, &places->mutex);
    pthread_mutex_unlock(&places->mutex);
}

/* ---- The end of a round ---- */

/* A place that is still being renewed shows that a server answers, even if the sweep met none. */
static bool has_heard_nothing(const xf_places *self) {
    if (self->sweep.answered || self->sweep.failures == 0)
        return false;
    XF_LIST_EACH (link, &self->in_use) {
        const xf_lease *lease = &XF_CONTAINER(link, xf_place, link)->lease;
        if (xf_now_ns() < xf_after_ms(atomic_load(&lease->sent_ns), lease->lease_ms / 2))
            return false;
    }
    return true;
}

static void end_sweep(xf_places *self, bool unreachable) {
    self->sweep.width = 0;
    while (self->wanted > 0 && unreachable)
        serve_first(self, NULL);
    if (self->wanted == 0)
        return;
    if (!line_was_refused(self))
        XF_LIST_EACH (link, &self->line) {
            refuse(self, seeker_of(link));
            seeker_of(link)->wake(seeker_of(link));
        }
    pause_polling(self);
}

/* A sweep that ran while this process gave a place back starts again, since it had to skip that. */
static void end_round(xf_places *self) {
    bool exhausted = self->sweep.tried >= xf_min(limit_of(self), SWEEP);
    bool skipped = self->sweep.gave_back || !xf_list_empty(&self->spent);
    if (self->sweep.width > 0 && has_heard_nothing(self)) {
        if (exhausted || self->sweep.failures >= FAILURES || self->wanted == 0)
            end_sweep(self, true);
        else
            self->sweep.width = FAILURES;
    } else if (self->sweep.width > 0) {
        if (exhausted && skipped)
            self->sweep.width = 0;
        else if (exhausted || self->wanted == 0 || line_was_refused(self))
            end_sweep(self, false);
    }
    plan(self);
    pthread_cond_broadcast(&self->round_ended);
}

static xf_places *lock_broker(xf_runner *op) {
    pthread_mutex_lock(&place_of(op)->places->mutex);
    return place_of(op)->places;
}

/* Ends one request of the round, and unlocks. */
static void end_request(xf_places *self, xf_runner *finished) {
    if (--self->in_flight == 0)
        end_round(self);
    pthread_mutex_unlock(&self->mutex);
    if (finished)
        xf_detached_free(finished);
}

static void after_taking(xf_runner *op) {
    bool failed = place_of(op)->answer == XFETCH_LEASE_UNKNOWN;
    bool taken = place_of(op)->answer == XFETCH_LEASE_OK;
    xf_places *self = lock_broker(op);
    self->sweep.failures += failed;
    self->sweep.answered |= !failed;
    self->met_holder |= !failed && !taken;
    place_of(op)->taken_ns = xf_now_ns();
    if (taken)
        hand_on(self, place_of(op));
    else
        flip_ours(self, place_of(op)->number);
    end_request(self, taken ? NULL : op);
}

static void after_giving_back(xf_runner *op) {
    xf_places *self = lock_broker(op);
    flip_ours(self, place_of(op)->number);
    self->sweep.gave_back = true;
    self->not_before_ns = self->met_holder ? self->not_before_ns : 0;
    end_request(self, op);
}

static void after_announcement(xf_runner *op) {
    xf_places *self = lock_broker(op);
    if (xf_view_left_ns(&place_of(op)->access.fetched, op->batch->now.record_ns) > 0) {
        self->met_holder = true;
        pause_polling(self);
    }
    end_request(self, op);
}

/* ---- The start of a round ---- */

static void add_to_round(xf_places *self, xf_link *round, xf_place *place, xf_routine *routine,
                         void (*done)(xf_runner *runner)) {
    place->routine = routine;
    place->done = done;
    xf_list_append(round, &place->link);
    self->in_flight++;
}

static xf_place *new_request(xf_places *self, xf_reserved_kind kind, size_t number) {
    xf_place *place = xf_detached_new(self->leases->records, sizeof *place, (xf_key){.data = ""});
    if (!place)
        return NULL;
    xf_access_aim(&place->access, kind, number);
    place->places = self;
    place->lease.leases = self->leases;
    place->lease.access = &place->access;
    return place;
}

static bool announce(xf_runner *op) {
    xf_access *access = &place_of(op)->access;
    XF_BEGIN(op);
    xf_draft_own(access, "", 0, xf_after_ms(op->batch->now.record_ns, ANNOUNCEMENT_MS));
    XF_AWAIT(xf_put_own(access));
    xf_view_drop(&access->fetched);
    XF_END;
}

static bool take(xf_runner *op) {
    xf_place *place = place_of(op);
    XF_BEGIN(op);
    xf_prepare_acquire(&place->lease, XFETCH_FOREVER)->force = true;
    xf_send(op);
    XF_WAIT;
    place->answer = xf_reply(&place->access)->lease.answer;
    if (place->answer == XFETCH_LEASE_UNKNOWN)
        xf_tally(&place->access, XFETCH_BACKEND_FAILED);
    if (place->answer == XFETCH_LEASE_OK)
        xf_renewal_start(&place->lease);
    XF_END;
}

static bool give_back(xf_runner *op) {
    XF_BEGIN(op);
    xf_renewal_stop(&place_of(op)->lease);
    xf_prepare_commit(&place_of(op)->lease, XFETCH_COMMIT_KEEP);
    xf_send(op);
    XF_WAIT;
    XF_END;
}

static void add_announcement(xf_places *self, xf_link *round, xf_routine *routine) {
    xf_place *request = new_request(self, XF_KEY_CROWDED, 0);
    if (request)
        add_to_round(self, round, request, routine, after_announcement);
}

static void add_attempt(xf_places *self, xf_link *round, size_t number) {
    xf_place *place = new_request(self, XF_KEY_PLACE, number);
    if (!place) {
        self->sweep.failures++;
        return;
    }
    place->number = number;
    flip_ours(self, number);
    add_to_round(self, round, place, take, after_taking);
}

static void add_attempts(xf_places *self, xf_link *round, uint64_t now_ns) {
    bool polling = line_was_refused(self);
    if (polling && self->met_holder &&
        now_ns >= xf_after_ms(self->announced_ns, ANNOUNCE_EVERY_MS)) {
        self->announced_ns = now_ns;
        add_announcement(self, round, announce);
    }
    if (self->sweep.width == 0) {
        self->sweep.next = (size_t)(xf_random_next(&self->random) % limit_of(self));
        self->sweep.tried = 0;
        self->sweep.answered = false;
        self->sweep.failures = 0;
        self->sweep.gave_back = false;
        self->met_holder = false;
    }
    size_t needed = self->wanted + (polling ? POLL_SPARE : 0);
    self->sweep.width = (size_t)xf_min(xf_max(2 * self->sweep.width, needed), SWEEP);
    for (size_t room = self->sweep.width; room > 0 && self->sweep.tried < limit_of(self);) {
        size_t number = (self->sweep.next + self->sweep.tried++) % limit_of(self);
        if (!is_ours(self, number)) {
            add_attempt(self, round, number);
            room--;
        }
    }
}

static void begin_round(xf_timer *const *timers, size_t count) {
    (void)count;
    xf_places *self = XF_CONTAINER(timers[0], xf_places, timer);
    xf_batch batch;
    xf_batch_init(&batch, self->leases->records->backend,
                  xf_backend_now(self->leases->records->backend));
    xf_link round;
    xf_list_init(&round);
    pthread_mutex_lock(&self->mutex);
    if (self->in_flight == 0) {
        self->rounds++;
        if (!xf_list_empty(&self->spent))
            add_announcement(self, &round, xf_run_fetch);
        if (self->wanted > 0 && batch.now.steady_ns >= self->not_before_ns)
            add_attempts(self, &round, batch.now.steady_ns);
        for (xf_link *link; (link = xf_list_pop(&self->spent));)
            add_to_round(self, &round, XF_CONTAINER(link, xf_place, link), give_back,
                         after_giving_back);
        if (self->in_flight == 0)
            end_round(self);
    }
    pthread_mutex_unlock(&self->mutex);
    for (xf_link *link; (link = xf_list_pop(&round));) {
        xf_place *place = XF_CONTAINER(link, xf_place, link);
        xf_batch_start(&batch, &place->access.runner, place->routine, place->done);
    }
    xf_batch_run(&batch);
}

void xf_places_init(xf_places *places, xf_leases *leases, size_t limit) {
    *places = (xf_places){.leases = leases, .limit = limit, .mutex = PTHREAD_MUTEX_INITIALIZER};
    xf_cond_init(&places->round_ended);
    xf_list_init(&places->line);
    xf_list_init(&places->in_use);
    xf_list_init(&places->spent);
    xf_random_secrets(&places->random, 1);
    places->timer.fire = begin_round;
}

void xf_places_close(xf_places *places) {
    pthread_mutex_lock(&places->mutex);
    while (places->in_flight > 0 || !xf_list_empty(&places->spent))
        pthread_cond_wait(&places->round_ended, &places->mutex);
    pthread_mutex_unlock(&places->mutex);
}
