/* The memcached backend on its own, without a cache in front. Tests speak to it in the words of the
 * conformance kit, whose first unmet expectation fails the test when the rig closes. */
#ifndef TESTS_MEMCACHED_RIG_H
#define TESTS_MEMCACHED_RIG_H

#include "conformance/trial.h"
#include "support/hooks.h"

#include <setjmp.h>
#include <stdarg.h>
#include <xfetch/memcached.h>

#include <cmocka.h>

#define KEY(text) ((xf_key_bytes){(text), sizeof(text) - 1})

typedef struct rig {
    xf_trial trial;
    hooks hooks;
    xfetch_config config;
    xfetch_host host;
    xf_sample old, fresh;
} rig;

/* No prefix, and timeouts that no loaded machine reaches. */
xfetch_memcached_options patient_options(void);

/* NULL options are the patient ones. */
xf_trial *rig_open(rig *r, const char *servers, const xfetch_memcached_options *options);
void rig_close(rig *r);

/* The status of a get, whose record is dropped. */
xfetch_status rig_get(rig *r, xf_key_bytes key);
xfetch_status rig_set(rig *r, xf_key_bytes key, const void *record, size_t size, uint64_t keep_ms);

/* Returns once the key's server answers again, which takes a trial by the breaker. */
void rig_await_recovery(rig *r, xf_key_bytes key);

/* A sealed, fresh record from malloc. */
unsigned char *rig_record(rig *r, size_t size);

#endif
