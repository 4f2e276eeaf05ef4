#include "api/blocking.h"

static xf_blocking *call_of(xf_driver *driver) {
    return XF_CONTAINER(driver, xf_blocking, driver);
}

static void notify(xf_driver *driver) {
    xf_monitor_wake_one(&driver->monitor);
}

static const xf_front_end on_thread = {XF_ON_THREAD, notify, NULL};

xfetch_status xf_blocking_begin(xf_blocking *call, xfetch_cache *cache, xf_callback callback,
                                xf_driven *requests) {
    xfetch_status status = xf_enter(cache, &call->guard);
    if (status != XFETCH_OK)
        return status;
    call->callback = callback;
    call->abandon = NULL;
    call->memory = NULL;
    xf_driver_init(&call->driver, &on_thread, &cache->engine, true, requests);
    return XFETCH_OK;
}

void xf_blocking_end(xf_blocking *call) {
    xf_driver_destroy(&call->driver);
    xf_free(&call->guard.cache->engine.store.env.allocator, call->memory);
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

static void cancelled_asleep(void *arg) {
    xf_driver *driver = arg;
    xf_cancel_hold();
    xf_monitor_unlock(&driver->monitor);
    unwind(driver);
}

static XF_NOINLINE void sleep_until_woken(xf_driver *driver, int cancel_state) {
    xf_monitor_lock(&driver->monitor);
    pthread_cleanup_push(cancelled_asleep, driver);
    xf_cancel_restore(cancel_state);
    if (driver->idle)
        xf_monitor_wait(&driver->monitor, xf_driver_wake_ns(driver));
    xf_cancel_hold();
    pthread_cleanup_pop(0);
    xf_monitor_unlock(&driver->monitor);
}

static void queue_refreshes(xf_blocking *call) {
    if (call->policy.strategy & (XFETCH_BACKGROUND | XFETCH_DETACH))
        xf_queue_refreshes(&call->guard.cache->scheduler, &call->driver, &call->policy,
                           call->callback);
}

static void drive(xf_blocking *call, int cancel_state) {
    for (xf_progress progress; (progress = xf_driver_advance(&call->driver)) != XF_ALL_DONE;)
        if (progress == XF_JOBS_READY)
            xf_run_callback(&call->driver, &call->callback, cancel_state, unwind);
        else if (progress == XF_TO_DECODE)
            xf_driver_decode(&call->driver);
        else if (progress == XF_HANDING_OFF)
            queue_refreshes(call);
        else
            sleep_until_woken(&call->driver, cancel_state);
}

void xf_blocking_run(xf_blocking *call) {
    xf_driver *driver = &call->driver;
    drive(call, call->guard.cancel_state);
    if (driver->in_callback)
        xf_driver_pass_up(driver);
    if (driver->caller.turn.ticket > 0 && !xf_driver_forked(driver))
        xf_turn_await_return(&driver->engine->limits, &driver->caller.turn);
    queue_refreshes(call);
}
