/* xfetch_origins and xfetch_shared_origins. Neither disturbs a limit. */
#include "api/origins.h"

#include "engine/flight.h"
#include "limits/sharing.h"

#include <math.h>
#include <stdlib.h>

enum {
    MOST_PLACES = 1024 /* that are looked at, to count the fleet's callbacks */
};

static void describe(xf_origin_copy *copy, const char *name, const xf_rule *rule,
                     const xf_pause *pause, xf_time now) {
    bool paused = pause->until_ns > now.record_ns;
    bool crowded = xf_rule_crowd_ms(rule, (float)(int32_t)(xf_rule_time(now) - rule->now_ms)) > 0;
    stpcpy(copy->name, name);
    stpcpy(copy->message, paused ? pause->message : "");
    copy->state = (xfetch_origin_state){
        .limit = xf_rule_limit(rule),
        .dead = rule->phase == XF_DEAD,
        .usual_ms =
            rule->usual.count > 0 ? (uint64_t)fminf(exp2f(rule->usual.mean) + 0.5f, 1e9f) : 0,
        .wait_ms = crowded ? (uint64_t)fminf(fmaxf(rule->wait_ms.mean, 0), 1e9f) : 0,
        .pause_ms = xf_ms_until(now.record_ns, pause->until_ns),
        .error = paused ? pause->error : 0};
}

static int visit_copy(xf_origin_copy *copy, xfetch_origin_fn *visit, void *arg) {
    copy->state.name = copy->name;
    copy->state.message = copy->message;
    return visit(&copy->state, arg);
}

/* ---- This process ---- */

typedef struct copies {
    xf_origin_copy *all;
    size_t count;
} copies;

static int by_name(const void *one, const void *other) {
    return strcmp(((const xf_origin_copy *)one)->name, ((const xf_origin_copy *)other)->name);
}

/* A dormant origin counts nothing, so its callbacks are found among the flights. */
static void count_callback(xf_request *request, void *arg) {
    const copies *sorted = arg;
    const char *name = request->policy->origin;
    if (!request->reports)
        return;
    xf_origin_copy like;
    stpcpy(like.name, name ? name : "");
    xf_origin_copy *copy = bsearch(&like, sorted->all, sorted->count, sizeof like, by_name);
    if (copy)
        copy->state.running++;
}

xf_origin_copy *xf_copy_origins(xf_engine *engine, size_t *count) {
    xf_limits *limits = &engine->limits;
    const xfetch_config *config = &limits->env->config;
    xf_time now = xf_engine_now(engine);
    xf_monitor_lock(&limits->monitor);
    copies made = {xf_alloc_zeroed(&limits->env->allocator,
                                   (limits->named.count + 1) * sizeof(xf_origin_copy)),
                   0};
    if (made.all)
        XF_LIST_EACH (link, &limits->all) {
            const xf_origin *origin = XF_CONTAINER(link, xf_origin, link);
            xf_origin_copy *copy = &made.all[made.count++];
            describe(copy, origin->name, &origin->rule, &origin->pause, now);
            copy->state.dead = xf_is_dead(origin);
            copy->state.limit =
                xf_lower_limit(xf_lower_limit(xf_adaptive_limit(origin), config->max_recomputes),
                               config->max_shared_recomputes);
            XF_LIST_EACH (at, &origin->waiting)
                copy->state.waiting += xf_max(XF_CONTAINER(at, xf_turn, link)->calls, 1);
        }
    xf_monitor_unlock(&limits->monitor);
    if (made.all) {
        qsort(made.all, made.count, sizeof *made.all, by_name);
        xf_each_listed(engine, count_callback, &made);
    }
    *count = made.count;
    return made.all;
}

xfetch_status xfetch_origins(xfetch_cache *cache, xfetch_origin_fn *visit, void *arg) {
    xf_guard guard;
    xfetch_status status = cache && visit ? xf_enter(cache, &guard) : XFETCH_INVALID;
    if (status != XFETCH_OK)
        return status;
    size_t count;
    xf_origin_copy *all = xf_copy_origins(&cache->engine, &count);
    for (size_t i = 0; i < count && visit_copy(&all[i], visit, arg) == 0;)
        i++;
    xf_free(&xf_env_of(&cache->engine)->allocator, all);
    xf_leave(&guard);
    return count > 0 ? XFETCH_OK : XFETCH_NO_MEMORY;
}

/* ---- The fleet ---- */

typedef struct survey {
    xf_backend *backend;
    xfetch_origin_fn *visit;
    void *arg;
    xfetch_status status; /* the first failure */
} survey;

/* Returns whether the key's lease is held. */
static bool look_at(survey *self, xf_reserved_kind kind, uint64_t number, xf_view *view) {
    char key[XF_RESERVED_KEY_SIZE];
    xf_reserved_name(kind, number, key);
    xfetch_inspection one = {
        .read = {.key = key, .key_size = sizeof key, .status = XFETCH_BACKEND_FAILED}};
    xf_backend_inspect(self->backend, &(xfetch_inspection *){&one}, 1);
    if (one.read.status == XFETCH_OK)
        one.read.status = xf_backend_decode(self->backend, &one.read.record, view);
    if (!xf_was_read(one.read.status))
        self->status = XFETCH_BACKEND_FAILED;
    return one.held != 0;
}

static int visit_shared(survey *self, uint64_t number) {
    xf_view view = {0};
    xf_shared_state shared;
    look_at(self, XF_KEY_ORIGIN, number, &view);
    bool found = xf_read_state(&view, &shared);
    xf_view_drop(&view);
    if (!found)
        return self->status != XFETCH_OK;
    xf_origin_copy copy;
    xf_time now = xf_backend_now(self->backend);
    xf_rule_merge(&shared.rule, &(xf_report){0}, xf_rule_time(now));
    describe(&copy, shared.name, &shared.rule, &shared.pause, now);
    for (size_t i = 0; i < xf_min(copy.state.limit, MOST_PLACES) && self->status == XFETCH_OK;
         i++) {
        copy.state.running += look_at(self, XF_KEY_PLACE, number + i, &view);
        xf_view_drop(&view);
    }
    return self->status != XFETCH_OK || visit_copy(&copy, self->visit, self->arg);
}

static int visit_listed(const void *key, size_t key_size, void *self) {
    uint64_t number;
    return xf_reserved_number(key, key_size, XF_KEY_ORIGIN, &number) && visit_shared(self, number);
}

xfetch_status xfetch_shared_origins(xfetch_cache *cache, const char *name, xfetch_origin_fn *visit,
                                    void *arg) {
    if (xf_name_is_too_long(name))
        return XFETCH_TOO_LARGE;
    xf_guard guard;
    xfetch_status status = cache && visit ? xf_enter(cache, &guard) : XFETCH_INVALID;
    if (status != XFETCH_OK)
        return status;
    survey self = {&cache->engine.store.backend, visit, arg, XFETCH_OK};
    if (!cache->engine.limits.shared)
        status = XFETCH_UNSUPPORTED;
    else if (name)
        visit_shared(&self, xf_origin_number(name, strlen(name)));
    else
        status = xf_backend_list(self.backend, visit_listed, &self);
    xf_leave(&guard);
    return status == XFETCH_OK ? self.status : status;
}
