#include "api/callback.h"

#include "api/frame.h"

typedef struct running {
    xf_frame frame;
    void (*unwind)(xf_driver *driver);
} running;

/* The library is built with -fexceptions, so with glibc an exception runs this handler too. */
static void left_callback(void *arg) {
    const running *run = arg;
    xf_cancel_hold();
    xf_frame_pop(&run->frame);
    run->unwind(run->frame.driver);
}

static void call(running *run, const xf_callback *callback, int cancel_state, int *code) {
    xfetch_job *job;
    size_t count = xf_driver_jobs(run->frame.driver, callback->many ? callback->jobs : &job);
    pthread_cleanup_push(left_callback, run);
    xf_cancel_restore(cancel_state);
    *code = callback->many ? callback->many(callback->jobs, count, callback->arg)
                           : callback->one(job, callback->arg);
    xf_cancel_hold();
    pthread_cleanup_pop(0);
}

void xf_run_callback(xf_driver *driver, const xf_callback *callback, int cancel_state,
                     void (*unwind)(xf_driver *driver)) {
    running run = {.unwind = unwind};
    int code;
    xf_frame_push(&run.frame, driver, driver->cache);
    call(&run, callback, cancel_state, &code);
    xf_frame_pop(&run.frame);
    xf_driver_end_jobs(driver, code);
}
