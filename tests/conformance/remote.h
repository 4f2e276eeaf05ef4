/* What the Redis and memcached runs share: a backend that is attached and nothing more. */
#ifndef TESTS_CONFORMANCE_REMOTE_H
#define TESTS_CONFORMANCE_REMOTE_H

#include "base/buffer.h"
#include "conformance/samples.h"
#include "conformance/verdicts.h"
#include "support/server.h"

#include <string.h>

enum {
    PATIENT_MS = 30000
};

static inline xfetch_backend *attached(xfetch_backend *backend) {
    static const xfetch_config config = XFETCH_CONFIG_INIT;
    static const xfetch_host host = {.config = &config, .wake = NULL};
    assert_non_null(backend);
    backend->methods->attach(backend, &host);
    return backend;
}

static inline void set_sample(xfetch_backend *backend, const char *key) {
    assert_int_equal(backend->methods->set(backend, key, strlen(key), SAMPLE_RECORD,
                                           SIZE_OF(SAMPLE_RECORD), 90000),
                     XFETCH_OK);
}

static inline void assert_sample_is_lent(xfetch_backend *backend, const char *key) {
    xfetch_record record = {0};
    assert_int_equal(backend->methods->get(backend, key, strlen(key), &record), XFETCH_OK);
    assert_int_equal(record.size, SIZE_OF(SAMPLE_RECORD));
    assert_memory_equal(record.data, SAMPLE_RECORD, record.size);
    xf_record_drop(&record);
}

/* The request and the reply are literals, which may hold zeros. */
#define ASSERT_EXCHANGE(server, request, wanted)                                                   \
    do {                                                                                           \
        char reply[512];                                                                           \
        assert_int_equal(server_exchange(server, request, SIZE_OF(request), reply, sizeof reply),  \
                         SIZE_OF(wanted));                                                         \
        assert_memory_equal(reply, wanted, SIZE_OF(wanted));                                       \
    } while (0)

#endif
