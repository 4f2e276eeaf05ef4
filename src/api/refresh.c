/* XFETCH_BACKGROUND and xfetch_refresh. */
#include "api/refresh.h"

#include "api/background.h"

typedef struct refresh {
    xf_background_task task;
    xfetch_policy policy;
    xf_work work;
    xf_driven requests[]; /* and then a job pointer for each */
} refresh;

static void destroy(refresh *self) {
    xf_driver_destroy(&self->work.driver);
    xf_free(&self->task.cache->engine.store.allocator, self);
}

static void end(xf_background_task *task) {
    refresh *self = XF_CONTAINER(task, refresh, task);
    xf_release_arg(&self->policy, self->work.callback.arg);
    destroy(self);
}

/* A task with room for `count` requests, a place in the backlog and a worker to run it. */
static xfetch_status create(xfetch_cache *cache, size_t count, const xfetch_policy *policy,
                            xf_callback callback, refresh **made) {
    if (!xf_backlog_enter(cache))
        return XFETCH_OVERLOADED;
    size_t size = sizeof(refresh) + count * (sizeof(xf_driven) + sizeof(xfetch_job *));
    refresh *self =
        xf_background_prepare(cache) ? xf_alloc(&cache->engine.store.allocator, size) : NULL;
    if (!self) {
        xf_backlog_leave(cache);
        return XFETCH_NO_MEMORY;
    }
    self->task = (xf_background_task){.end = end, .in_backlog = true, .cache = cache};
    self->policy = *policy;
    callback.jobs = (void *)(self->requests + count);
    xf_work_init(&self->work, &self->task, callback, self->requests);
    *made = self;
    return XFETCH_OK;
}

/* Returns false, and frees the task, if it got no request. */
static bool submit(refresh *self) {
    if (self->work.driver.count == 0) {
        xf_backlog_leave(self->task.cache);
        destroy(self);
        return false;
    }
    self->work.callback.arg = xf_retain_arg(&self->policy, self->work.callback.arg);
    xf_background_submit(&self->task);
    return true;
}

void xf_refresh_later(const xf_blocking *gets) {
    size_t count = xf_driver_refreshes_wanted(&gets->driver);
    refresh *self;
    if (count == 0 || xf_driver_forked(&gets->driver) ||
        create(gets->driver.cache, count, &gets->policy, gets->callback, &self) != XFETCH_OK)
        return;
    xf_driver_add_refreshes(&self->work.driver, &gets->driver, &self->policy);
    submit(self);
}

static xfetch_status refresh_on_worker(xfetch_cache *cache, xf_key key, const xfetch_policy *policy,
                                       xf_callback callback) {
    xf_guard guard;
    xfetch_status status = xf_enter(cache, &guard);
    if (status != XFETCH_OK)
        return status;
    refresh *self;
    status = create(cache, 1, policy, callback, &self);
    if (status == XFETCH_OK) {
        self->policy.wait_ms = XFETCH_FOREVER; /* nobody is there to hear of a timeout */
        xf_driver_add(&self->work.driver, XF_REFRESH, key, &self->policy);
        status = submit(self) ? XFETCH_OK : XFETCH_NO_MEMORY;
    }
    xf_leave(&guard);
    return status;
}

xfetch_status xfetch_refresh(xfetch_cache *cache, const void *key, size_t key_size,
                             const xfetch_policy *policy, xfetch_recompute_fn *recompute,
                             void *arg) {
    xf_single single;
    xf_key hashed;
    xf_callback callback = {.one = recompute, .arg = arg};
    xfetch_status status =
        recompute ? xf_check_call(cache, key, key_size, policy, &hashed, &single.call.policy)
                  : XFETCH_INVALID;
    if (status != XFETCH_OK)
        return status;
    if (xf_in_background(&cache->engine, &single.call.policy))
        return refresh_on_worker(cache, hashed, &single.call.policy, callback);

    status = xf_single_begin(&single, cache, XF_REFRESH, hashed, callback);
    if (status != XFETCH_OK)
        return status;
    xf_blocking_run(&single.call);
    status = xf_status_of_refresh(&single.only.request.outcome);
    xf_blocking_end(&single.call);
    return status;
}
