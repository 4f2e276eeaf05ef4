#include "api/blocking.h"

#include "api/frame.h"

static xf_blocking *call_of(xf_driver *driver) {
    return XF_CONTAINER(driver, xf_blocking, driver);
}

static void notify(xf_driver *driver) {
    const xf_blocking *call = call_of(driver);
    if (call->changed)
        pthread_cond_signal(call->changed);
}

static const xf_host host = {XF_ON_THREAD, notify, NULL};

xfetch_status xf_blocking_begin(xf_blocking *call, xfetch_cache *cache, xf_callback callback,
                                xf_driven *requests) {
    xfetch_status status = xf_enter(cache, &call->guard);
    if (status != XFETCH_OK)
        return status;
    call->callback = callback;
    call->abandon = NULL;
    call->memory = NULL;
    call->changed = NULL;
    xf_driver_init(&call->driver, &host, cache, xf_enclosing_driver(cache), requests);
    return XFETCH_OK;
}

void xf_blocking_end(xf_blocking *call) {
    xf_driver_destroy(&call->driver);
    xf_free(&call->guard.cache->engine.store.allocator, call->memory);
    xf_leave(&call->guard);
}

xfetch_status xf_single_begin(xf_single *single, xfetch_cache *cache, xf_kind kind, xf_key key,
                              xf_callback callback) {
    xf_blocking *call = &single->call;
    xfetch_status status = xf_blocking_begin(call, cache, callback, &single->only);
    if (status != XFETCH_OK || xf_driver_add(&call->driver, kind, key, &call->policy))
        return status;
    xf_blocking_end(call);
    return XFETCH_NO_MEMORY;
}

static void drive(xf_blocking *call, int cancel_state);

/* The thread is leaving the call for good. Its requests hand their keys on, without backoff. */
static void unwind(xf_driver *driver) {
    xf_blocking *call = call_of(driver);
    if (!xf_driver_forked(driver)) {
        xf_driver_cancel(driver);
        xf_driver_drop_jobs(driver);
        drive(call, PTHREAD_CANCEL_DISABLE);
    }
    if (call->abandon)
        call->abandon(call);
    xf_blocking_end(call);
}

static void stop_sleeping(xf_blocking *call) {
    pthread_cond_destroy(call->changed);
    call->changed = NULL;
    pthread_mutex_unlock(&call->driver.mutex);
}

static void cancelled_asleep(void *arg) {
    xf_blocking *call = arg;
    xf_cancel_hold();
    stop_sleeping(call);
    unwind(&call->driver);
}

/* Most calls never come here, so they never pay for a condition variable. */
static void sleep_until_woken(xf_blocking *call, int cancel_state) {
    xf_driver *driver = &call->driver;
    pthread_cond_t changed;
    xf_cond_init(&changed);
    pthread_mutex_lock(&driver->mutex);
    call->changed = &changed;
    pthread_cleanup_push(cancelled_asleep, call);
    xf_cancel_restore(cancel_state);
    if (driver->idle)
        xf_cond_wait_until(&changed, &driver->mutex, xf_driver_wake_ns(driver));
    xf_cancel_hold();
    pthread_cleanup_pop(0);
    stop_sleeping(call);
}

static void drive(xf_blocking *call, int cancel_state) {
    for (xf_progress progress; (progress = xf_driver_advance(&call->driver)) != XF_ALL_DONE;)
        if (progress == XF_JOBS_READY)
            xf_run_callback(&call->driver, &call->callback, cancel_state, unwind);
        else
            sleep_until_woken(call, cancel_state);
}

void xf_blocking_run(xf_blocking *call) {
    drive(call, call->guard.cancel_state);
    xf_driver *driver = &call->driver;
    if (driver->parent)
        xf_driver_pass_tags_up(driver, driver->parent);
    if (driver->caller.seeker.returning_round > 0 && !xf_driver_forked(driver))
        xf_place_await_return(&driver->cache->engine.store.places, &driver->caller.seeker);
}
