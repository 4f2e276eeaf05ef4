/* A trial is one run of one check against one backend. These are the helpers that checks use.
 *
 * A trial keeps its first failure and the check carries on, so checks have no error paths. Every
 * helper may be called from several threads. A `when` argument says what the check had just done,
 * for the failure's message. */
#ifndef XF_CONFORMANCE_TRIAL_H
#define XF_CONFORMANCE_TRIAL_H

#include "base/message.h"
#include "base/record.h"

#include <stdatomic.h>

#define XF_HOUR_MS ((uint64_t)3600000)

enum {
    XF_TRIAL_KEYS = 8,
    XF_MANY_KEYS = 1200,      /* more than a page of most scans */
    XF_TRIAL_ERROR = -1234567 /* what xf_failing records */
};

typedef struct xf_key_bytes {
    const void *data;
    size_t size;
} xf_key_bytes;

typedef struct xf_key_buffer {
    char text[48];
} xf_key_buffer;

typedef struct xf_trial {
    xfetch_backend *subject; /* the backend under test */
    /* What `perform` and the blocking methods are called on: the subject, or run.c's adapter. */
    xfetch_backend *backend;
    const xfetch_backend_methods *methods; /* a full-size copy; NULL once the backend is closed */
    uint64_t nonce;                        /* keeps this trial's keys and tokens apart */
    /* The first keys of xf_trial_key. They are removed when the trial ends. */
    xf_key_bytes keys[XF_TRIAL_KEYS];
    xf_key_buffer key_buffers[XF_TRIAL_KEYS];
    /* Calls of the host's `changed` that named keys[0]: exactly, or with other bytes before it. */
    atomic_uint notices, prefixed_notices;
    atomic_uint wakes; /* calls of the host's `wake` that could mean keys[0] */
    atomic_bool failed;
    char failure[256];
} xf_trial;

/* A small sealed record. Samples with different numbers differ in id and in value. */
typedef struct xf_sample {
    unsigned char bytes[XF_RECORD_OVERHEAD + 64 + XF_RECORD_CHECKSUM_SIZE];
} xf_sample;

typedef struct xf_check {
    const char *name;
    void (*run)(xf_trial *trial);
    size_t needs; /* the offset in xfetch_backend_methods of a method that it needs, or 0 */
    bool direct;  /* it runs once, on the subject itself, and not along each route of run.c */
    xfetch_operation_kind kind; /* one that `last_kind` must cover, or 0 */
} xf_check;

#define XF_METHOD(method) offsetof(xfetch_backend_methods, method)
#define XF_CHECK(function)                                                                         \
    { #function, .run = (function) }
#define XF_CHECK_WITH(method, function)                                                            \
    { #function, function, .needs = XF_METHOD(method) }
#define XF_CHECK_DIRECT(method, function)                                                          \
    { #function, function, XF_METHOD(method), .direct = true }
#define XF_CHECK_KIND(which, function)                                                             \
    { #function, function, XF_METHOD(perform), .kind = (which) }

/* Each list ends with a zeroed entry. */
extern const xf_check xf_storage_checks[], xf_lease_checks[], xf_timing_checks[], xf_race_checks[],
    xf_operation_checks[], xf_agreement_checks[], xf_optional_checks[];

/* Returns `holds`, and fails the trial unless it does. */
XF_PRINTF(3) bool xf_expect(xf_trial *trial, bool holds, const char *format, ...);
bool xf_expect_status(xf_trial *trial, xfetch_status got, xfetch_status wanted, const char *when);
/* As malloc, but NULL also fails the trial. */
void *xf_trial_allocate(xf_trial *trial, size_t size);
void xf_trial_close(xf_trial *trial);
uint64_t xf_trial_now_ns(xf_trial *trial);
void xf_trial_pause_ms(uint64_t ms);

/* For a check that needs more than `trial->keys`. It must remove the others itself. */
xf_key_bytes xf_trial_key(const xf_trial *trial, unsigned number, xf_key_buffer *buffer);

/* Fills and seals `size` bytes. The record is fresh for an hour, or expired an hour ago. */
void xf_trial_seal(xf_trial *trial, unsigned char *record, size_t size, unsigned number,
                   bool fresh);
xf_sample xf_trial_sample(xf_trial *trial, unsigned number, bool fresh);
bool xf_record_equals(const xfetch_record *record, const void *bytes, size_t size);

/* These two leave the status for the caller to judge. */
xfetch_status xf_trial_get(xf_trial *trial, xf_key_bytes key, xfetch_record *record);
xfetch_status xf_trial_set_bytes(xf_trial *trial, xf_key_bytes key, const void *bytes, size_t size,
                                 uint64_t keep_ms);
/* These four expect XFETCH_OK. The last is one of the others, by its kind. */
void xf_trial_set(xf_trial *trial, xf_key_bytes key, const xf_sample *sample);
void xf_trial_remove(xf_trial *trial, xf_key_bytes key);
void xf_trial_expire(xf_trial *trial, xf_key_bytes key);
void xf_trial_write(xf_trial *trial, xfetch_operation_kind kind, xf_key_bytes key,
                    const xf_sample *sample);
/* Expects a read to have lent these bytes, or with NULL to have found nothing. Drops the record. */
void xf_expect_lent(xf_trial *trial, xfetch_status status, xfetch_record *record, const void *bytes,
                    size_t size, const char *when);
/* Expects the key to hold these bytes, or with NULL to have no record. */
void xf_expect_bytes(xf_trial *trial, xf_key_bytes key, const void *bytes, size_t size,
                     const char *when);
void xf_expect_sample(xf_trial *trial, xf_key_bytes key, const xf_sample *sample, const char *when);

/* An hour's lease. Different holders have different tokens. */
xfetch_lease xf_trial_lease(const xf_trial *trial, xf_key_bytes key, unsigned holder);
typedef void xf_lease_method(xfetch_backend *backend, xfetch_lease *const *leases, size_t count);
/* Calls a lease method for one key, and drops any record that acquire lends. */
xfetch_lease_answer xf_trial_ask(xf_trial *trial, xf_lease_method *method, xfetch_lease *lease);
bool xf_expect_answer(xf_trial *trial, xfetch_lease_answer got, xfetch_lease_answer wanted,
                      const char *when);
/* These work on a copy of the lease, and the first returns it with its outputs. They and the steps
 * below do nothing on a backend without leases. */
xfetch_lease xf_expect_acquire(xf_trial *trial, xfetch_lease lease, xfetch_lease_answer wanted,
                               const char *when);
void xf_expect_renew(xf_trial *trial, xfetch_lease lease, xfetch_lease_answer wanted,
                     const char *when);
void xf_expect_commit(xf_trial *trial, xfetch_lease lease, xfetch_lease_answer wanted,
                      const char *when);

/* Steps that prepare a key, and must succeed. */
void xf_acquire_free_key(xf_trial *trial, xfetch_lease lease);
void xf_commit_failure(xf_trial *trial, xfetch_lease lease, uint64_t backoff_ms, unsigned failures);

/* Each returns the lease with the inputs for one kind of commit. */
xfetch_lease xf_storing(xfetch_lease lease, const xf_sample *sample);
xfetch_lease xf_removing(xfetch_lease lease);
xfetch_lease xf_failing(xfetch_lease lease, uint64_t backoff_ms, unsigned failures);

/* Operations with the outcome that backend.h presets. */
xfetch_operation xf_operation(xfetch_operation_kind kind, xfetch_lease lease);
xfetch_operation xf_swapping(const xf_trial *trial, xf_key_bytes key, uint64_t seen_id,
                             const xf_sample *sample);
xfetch_operation xf_appending(xf_key_bytes key, const void *bytes, size_t size);
xfetch_operation xf_forgetting(xf_key_bytes key, uint64_t seen_id);
xfetch_status xf_trial_perform(xf_trial *trial, xfetch_operation *operation);

#endif
