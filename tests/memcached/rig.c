#include "memcached/rig.h"

#include "base/buffer.h"

#include <stdlib.h>

xfetch_memcached_options patient_options(void) {
    xfetch_memcached_options options = XFETCH_MEMCACHED_OPTIONS_INIT;
    options.prefix = "";
    options.connect_timeout_ms = options.timeout_ms = 30000;
    return options;
}

xf_trial *rig_open(rig *r, const char *servers, const xfetch_memcached_options *options) {
    *r = (rig){.config = XFETCH_CONFIG_INIT, .host = {.config = &r->config}};
    hooks_install(&r->hooks, &r->config);
    xfetch_memcached_options patient = patient_options();
    xfetch_error error = {""};
    xfetch_memcached_open(servers, options ? options : &patient, &r->trial.backend, &error);
    assert_string_equal(error.message, "");
    r->trial.subject = r->trial.backend;
    r->trial.methods = r->trial.backend->methods;
    r->trial.methods->attach(r->trial.backend, &r->host);
    r->old = xf_trial_sample(&r->trial, 1, false);
    r->fresh = xf_trial_sample(&r->trial, 2, true);
    return &r->trial;
}

void rig_close(rig *r) {
    xf_trial_close(&r->trial);
    assert_string_equal(r->trial.failure, "");
    assert_int_equal(r->hooks.live_blocks, 0);
    assert_false(r->hooks.log_unprintable);
}

xfetch_status rig_get(rig *r, xf_key_bytes key) {
    xfetch_record record = {0};
    xfetch_status status = r->trial.methods->get(r->trial.backend, key.data, key.size, &record);
    if (status == XFETCH_OK)
        xf_record_drop(&record);
    return status;
}

xfetch_status rig_set(rig *r, xf_key_bytes key, const void *record, size_t size, uint64_t keep_ms) {
    return r->trial.methods->set(r->trial.backend, key.data, key.size, record, size, keep_ms);
}

void rig_await_recovery(rig *r, xf_key_bytes key) {
    uint64_t deadline_ns = xf_now_ns() + 60 * XF_SECOND;
    while (rig_get(r, key) == XFETCH_BACKEND_FAILED) {
        assert_true(xf_now_ns() < deadline_ns);
        xf_trial_pause_ms(5);
    }
}

unsigned char *rig_record(rig *r, size_t size) {
    unsigned char *record = malloc(size);
    assert_non_null(record);
    xf_trial_seal(&r->trial, record, size, (unsigned)size, true);
    return record;
}
