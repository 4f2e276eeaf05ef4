/* The helpers of trial.h: each calls the backend once and judges what came back. */
#include "conformance/trial.h"

#include "base/buffer.h"
#include "base/random.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

bool xf_expect(xf_trial *trial, bool holds, const char *format, ...) {
    if (holds || atomic_exchange(&trial->failed, true))
        return holds;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(trial->failure, sizeof trial->failure, format, arguments);
    va_end(arguments);
    return false;
}

bool xf_expect_status(xf_trial *trial, xfetch_status got, xfetch_status wanted, const char *when) {
    return xf_expect(trial, got == wanted, "%s: the status was \"%s\" and not \"%s\"", when,
                     xfetch_strerror(got), xfetch_strerror(wanted));
}

void *xf_trial_allocate(xf_trial *trial, size_t size) {
    void *memory = malloc(size);
    xf_expect(trial, memory != NULL, "the kit ran out of memory");
    return memory;
}

void xf_trial_close(xf_trial *trial) {
    if (trial->methods && trial->methods->close)
        trial->methods->close(trial->subject);
    trial->methods = NULL;
}

uint64_t xf_trial_now_ns(xf_trial *trial) {
    return trial->methods->now_ns ? trial->methods->now_ns(trial->subject)
                                  : xf_clock_ns(CLOCK_REALTIME);
}

void xf_trial_pause_ms(uint64_t ms) {
    uint64_t end_ns = xf_after_ms(xf_now_ns(), ms);
    struct timespec end = xf_timespec(end_ns);
    while (xf_now_ns() < end_ns)
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL);
}

xf_key_bytes xf_trial_key(const xf_trial *trial, unsigned number, xf_key_buffer *buffer) {
    int size = snprintf(buffer->text, sizeof buffer->text, "conformance:%016" PRIx64 ":%u",
                        trial->nonce, number);
    return (xf_key_bytes){buffer->text, (size_t)size};
}

void xf_trial_seal(xf_trial *trial, unsigned char *record, size_t size, unsigned number,
                   bool fresh) {
    size_t value_size = size - XF_RECORD_OVERHEAD - XF_RECORD_CHECKSUM_SIZE;
    uint64_t stream = number;
    for (size_t at = 0; at < value_size; at += 8)
        xf_store_le(record + XFETCH_RECORD_HEADER_SIZE + at, (size_t)xf_min(8, value_size - at),
                    xf_random_next(&stream));

    /* A monotonic clock may be younger than an hour. */
    uint64_t now_ns = xf_trial_now_ns(trial);
    uint64_t written_ns = fresh ? now_ns : now_ns - xf_min(XF_HOUR_MS * XF_MS, now_ns / 2);
    /* The time of writing is the record's id, so its low bits take the sample's number. */
    xf_header header = {.ttl_ms = fresh ? XF_HOUR_MS : 1,
                        .stale_ms = 2 * XF_HOUR_MS,
                        .written_ns = (written_ns & ~(uint64_t)0xffff) | (number & 0xffff)};
    xf_record_seal(record, value_size, &header, true);
}

xf_sample xf_trial_sample(xf_trial *trial, unsigned number, bool fresh) {
    xf_sample sample;
    xf_trial_seal(trial, sample.bytes, sizeof sample.bytes, number, fresh);
    return sample;
}

bool xf_record_equals(const xfetch_record *record, const void *bytes, size_t size) {
    return record->data && record->size == size && memcmp(record->data, bytes, size) == 0;
}

xfetch_status xf_trial_get(xf_trial *trial, xf_key_bytes key, xfetch_record *record) {
    return trial->methods->get(trial->backend, key.data, key.size, record);
}

xfetch_status xf_trial_set_bytes(xf_trial *trial, xf_key_bytes key, const void *bytes, size_t size,
                                 uint64_t keep_ms) {
    return trial->methods->set(trial->backend, key.data, key.size, bytes, size, keep_ms);
}

static void expect_ok(xf_trial *trial, const char *method, xf_key_bytes key, xfetch_status status) {
    if (status != XFETCH_OK)
        xf_expect(trial, false, "%s of key %s gave: %s", method, xf_quote(key.data, key.size).text,
                  xfetch_strerror(status));
}

void xf_trial_set(xf_trial *trial, xf_key_bytes key, const xf_sample *sample) {
    expect_ok(trial, "set", key,
              xf_trial_set_bytes(trial, key, sample->bytes, sizeof sample->bytes, XF_HOUR_MS));
}

void xf_trial_remove(xf_trial *trial, xf_key_bytes key) {
    expect_ok(trial, "remove", key, trial->methods->remove(trial->backend, key.data, key.size));
}

void xf_trial_expire(xf_trial *trial, xf_key_bytes key) {
    expect_ok(trial, "expire", key, trial->methods->expire(trial->backend, key.data, key.size));
}

void xf_trial_write(xf_trial *trial, xfetch_operation_kind kind, xf_key_bytes key,
                    const xf_sample *sample) {
    if (kind == XFETCH_OP_SET)
        xf_trial_set(trial, key, sample);
    else if (kind == XFETCH_OP_REMOVE)
        xf_trial_remove(trial, key);
    else
        xf_trial_expire(trial, key);
}

void xf_expect_lent(xf_trial *trial, xfetch_status status, xfetch_record *record, const void *bytes,
                    size_t size, const char *when) {
    xf_expect_status(trial, status, bytes ? XFETCH_OK : XFETCH_NOT_FOUND, when);
    if (status != XFETCH_OK)
        return;
    xf_expect(trial, !bytes || xf_record_equals(record, bytes, size),
              "%s: the %zu bytes that were lent are not the %zu expected", when, record->size,
              size);
    xf_record_drop(record);
}

void xf_expect_bytes(xf_trial *trial, xf_key_bytes key, const void *bytes, size_t size,
                     const char *when) {
    char what[sizeof trial->failure];
    (void)snprintf(what, sizeof what, "%s, get of key %.100s", when,
                   xf_quote(key.data, key.size).text);
    xfetch_record record = {0};
    xf_expect_lent(trial, xf_trial_get(trial, key, &record), &record, bytes, size, what);
}

void xf_expect_sample(xf_trial *trial, xf_key_bytes key, const xf_sample *sample,
                      const char *when) {
    xf_expect_bytes(trial, key, sample, sizeof *sample, when);
}

xfetch_lease xf_trial_lease(const xf_trial *trial, xf_key_bytes key, unsigned holder) {
    /* Tokens differ only in their lowest bits, which a store that rounds numbers loses. */
    uint64_t token = (trial->nonce | (uint64_t)1 << 63) ^ holder;
    return (xfetch_lease){
        .key = key.data, .key_size = key.size, .token = token, .lease_ms = XF_HOUR_MS};
}

xfetch_lease_answer xf_trial_ask(xf_trial *trial, xf_lease_method *method, xfetch_lease *lease) {
    lease->answer = XFETCH_LEASE_UNKNOWN;
    method(trial->backend, &lease, 1);
    if (lease->answer == XFETCH_LEASE_FOUND)
        xf_record_drop(&lease->record);
    return lease->answer;
}

static const char *answer_name(xfetch_lease_answer answer) {
    static const char names[][10] = {"UNKNOWN", "OK",   "FOUND",    "BACKOFF",
                                     "HELD",    "LOST", "TOO_LARGE"};
    return (size_t)answer < sizeof names / sizeof *names ? names[answer] : "out of range";
}

bool xf_expect_answer(xf_trial *trial, xfetch_lease_answer got, xfetch_lease_answer wanted,
                      const char *when) {
    return xf_expect(trial, got == wanted, "%s: the answer was %s and not %s", when,
                     answer_name(got), answer_name(wanted));
}

static xfetch_lease expect_of(xf_trial *trial, xf_lease_method *method, xfetch_lease lease,
                              xfetch_lease_answer wanted, const char *when) {
    if (method)
        xf_expect_answer(trial, xf_trial_ask(trial, method, &lease), wanted, when);
    return lease;
}

xfetch_lease xf_expect_acquire(xf_trial *trial, xfetch_lease lease, xfetch_lease_answer wanted,
                               const char *when) {
    return expect_of(trial, trial->methods->acquire, lease, wanted, when);
}

void xf_expect_renew(xf_trial *trial, xfetch_lease lease, xfetch_lease_answer wanted,
                     const char *when) {
    expect_of(trial, trial->methods->renew, lease, wanted, when);
}

void xf_expect_commit(xf_trial *trial, xfetch_lease lease, xfetch_lease_answer wanted,
                      const char *when) {
    expect_of(trial, trial->methods->commit, lease, wanted, when);
}

void xf_acquire_free_key(xf_trial *trial, xfetch_lease lease) {
    xf_expect_acquire(trial, lease, XFETCH_LEASE_OK, "acquire of a free key");
}

void xf_commit_failure(xf_trial *trial, xfetch_lease lease, uint64_t backoff_ms,
                       unsigned failures) {
    xf_expect_commit(trial, xf_failing(lease, backoff_ms, failures), XFETCH_LEASE_OK, "a failure");
}

xfetch_lease xf_storing(xfetch_lease lease, const xf_sample *sample) {
    lease.commit = XFETCH_COMMIT_STORE;
    lease.record = (xfetch_record){.data = sample->bytes, .size = sizeof sample->bytes};
    lease.keep_ms = XF_HOUR_MS;
    return lease;
}

xfetch_lease xf_removing(xfetch_lease lease) {
    lease.commit = XFETCH_COMMIT_REMOVE;
    return lease;
}

xfetch_lease xf_failing(xfetch_lease lease, uint64_t backoff_ms, unsigned failures) {
    lease.commit = XFETCH_COMMIT_FAILURE;
    lease.error = XF_TRIAL_ERROR;
    lease.backoff_ms = backoff_ms;
    lease.failures = failures;
    lease.keep_ms = xf_add(backoff_ms, XF_HOUR_MS);
    return lease;
}

xfetch_operation xf_operation(xfetch_operation_kind kind, xfetch_lease lease) {
    return (xfetch_operation){.kind = kind, .status = XFETCH_BACKEND_FAILED, .lease = lease};
}

xfetch_operation xf_swapping(const xf_trial *trial, xf_key_bytes key, uint64_t seen_id,
                             const xf_sample *sample) {
    xfetch_lease lease = xf_storing(xf_trial_lease(trial, key, 0), sample);
    lease.seen_id = seen_id;
    return xf_operation(XFETCH_OP_SWAP, lease);
}

xfetch_operation xf_appending(xf_key_bytes key, const void *bytes, size_t size) {
    xfetch_lease lease = {key.data, key.size, .record = {.data = bytes, .size = size}};
    return xf_operation(XFETCH_OP_APPEND, lease);
}

xfetch_operation xf_forgetting(xf_key_bytes key, uint64_t seen_id) {
    return xf_operation(XFETCH_OP_REMOVE_IF,
                        (xfetch_lease){key.data, key.size, .seen_id = seen_id});
}

xfetch_status xf_trial_perform(xf_trial *trial, xfetch_operation *operation) {
    trial->methods->perform(trial->backend, &operation, 1);
    return operation->status;
}
