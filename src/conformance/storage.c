/* Checks of the required methods: get, set and remove. */
#include "conformance/trial.h"

#include "base/buffer.h"
#include "os/thread.h"

#include <stdlib.h>

enum {
    SMALLEST_RECORD = XF_RECORD_OVERHEAD + XF_RECORD_CHECKSUM_SIZE,
    ALWAYS_FITS = 4096,
    LARGEST_RECORD = 3 << 20
};

static void set_replaces_and_remove_removes(xf_trial *trial) {
    xf_key_bytes key = trial->keys[0], other = trial->keys[1];
    xf_sample first = xf_trial_sample(trial, 1, true), second = xf_trial_sample(trial, 2, true);
    xf_trial_remove(trial, key);
    xf_trial_set(trial, other, &first);
    xf_trial_set(trial, key, &first);
    xf_expect_sample(trial, key, &first, "after set");
    xf_trial_set(trial, key, &second);
    xf_expect_sample(trial, key, &second, "after a second set");
    xf_trial_remove(trial, key);
    xf_expect_sample(trial, key, NULL, "after remove");
    xf_expect_sample(trial, other, &first, "after writes to another key");
}

static void get_lends_stale_records(xf_trial *trial) {
    xf_key_bytes key = trial->keys[0];
    xf_sample stale = xf_trial_sample(trial, 1, false);
    xf_trial_set(trial, key, &stale);
    xf_expect_sample(trial, key, &stale, "past the expiry but within keep_ms");
}

static void set_copies_its_arguments(xf_trial *trial) {
    xf_key_buffer lent_key;
    xf_sample sample = xf_trial_sample(trial, 1, true), lent = sample;
    xf_trial_set(trial, xf_trial_key(trial, 0, &lent_key), &lent);
    explicit_bzero(&lent, sizeof lent);
    explicit_bzero(&lent_key, sizeof lent_key);
    xf_expect_sample(trial, trial->keys[0], &sample, "once the arguments changed");
}

/* All keys are in the store at once, so two that a backend confuses overwrite each other. */
static void expect_keys_apart(xf_trial *trial, const xf_key_bytes *keys, xf_sample *samples,
                              unsigned count) {
    for (unsigned i = 0; i < count; i++) {
        samples[i] = xf_trial_sample(trial, i, true);
        xfetch_lease lease = xf_trial_lease(trial, keys[i], i);
        lease.force = 1;
        xf_trial_set(trial, keys[i], &samples[i]);
        xf_expect_acquire(trial, lease, XFETCH_LEASE_OK, "acquire of an odd key");
    }
    for (unsigned i = 0; i < count; i++) {
        xf_expect_commit(trial, xf_storing(xf_trial_lease(trial, keys[i], i), &samples[i]),
                         XFETCH_LEASE_OK, "commit of an odd key");
        xf_expect_sample(trial, keys[i], &samples[i], "among similar keys");
        xf_trial_remove(trial, keys[i]);
        xf_expect_sample(trial, keys[i], NULL, "after remove");
    }
}

static void keys_are_any_bytes(xf_trial *trial) {
    const xf_key_bytes keys[] = {{"", 0},     {"\0", 1},   {"\0\0", 2},     {"k", 1},
                                 {"K", 1},    {"k\0a", 3}, {"k\0b", 3},     {"k ", 2},
                                 {"k%20", 4}, {"k_", 2},   {"k\r\nk\n", 5}, {"{}", 2},
                                 {"}{k}", 4}, {"*", 1},    {"\xff\xfe", 2}, {"\xff\xfd", 2},
                                 {"%s%n", 4}, {"../k", 4}, {"'\"\\", 3},    {"#", 1}};
    xf_sample samples[sizeof keys / sizeof *keys];
    expect_keys_apart(trial, keys, samples, sizeof keys / sizeof *keys);
}

static void long_keys_stay_apart(xf_trial *trial) {
    /* The first four lie on either side of memcached's 250 bytes, in base64 and as they are. */
    static const size_t sizes[] = {186, 187, 250, 251, 256, 4096, XFETCH_MAX_KEY_SIZE};
    enum {
        SIZES = sizeof sizes / sizeof *sizes,
        MIDDLE = XFETCH_MAX_KEY_SIZE
    };
    char *bytes = xf_trial_allocate(trial, 2 * XFETCH_MAX_KEY_SIZE + 1);
    if (!bytes)
        return;
    memset(bytes, 'k', 2 * XFETCH_MAX_KEY_SIZE + 1);
    bytes[MIDDLE] = '!';

    /* Of each size: a plain key, and ones that differ from it in the last and the first byte. */
    xf_key_bytes keys[3 * SIZES];
    xf_sample samples[3 * SIZES];
    for (size_t i = 0; i < SIZES; i++) {
        keys[3 * i] = (xf_key_bytes){bytes, sizes[i]};
        keys[3 * i + 1] = (xf_key_bytes){bytes + MIDDLE + 1 - sizes[i], sizes[i]};
        keys[3 * i + 2] = (xf_key_bytes){bytes + MIDDLE, sizes[i]};
    }
    expect_keys_apart(trial, keys, samples, 3 * SIZES);
    free(bytes);
}

/* A record that set took must survive a lease, and commit must take what set takes. */
static void expect_leasable(xf_trial *trial, xf_key_bytes key, const void *record, size_t size,
                            bool fits) {
    xf_sample small = xf_trial_sample(trial, 0, false);
    if (!fits)
        xf_trial_set(trial, key, &small);
    xfetch_lease lease = xf_trial_lease(trial, key, 1);
    lease.force = 1;
    xf_expect_acquire(trial, lease, XFETCH_LEASE_OK, "acquire beside a large record");
    if (fits)
        xf_expect_bytes(trial, key, record, size, "with a large record leased");

    xfetch_lease storing = xf_storing(lease, &small);
    storing.record = (xfetch_record){.data = record, .size = size};
    xf_expect_commit(trial, storing, fits ? XFETCH_LEASE_OK : XFETCH_LEASE_TOO_LARGE,
                     "commit of a large record");
    xf_expect_bytes(trial, key, fits ? record : NULL, size, "after commit of a large record");

    /* The same commit again is now a stale holder's. */
    xfetch_lease next = xf_trial_lease(trial, key, 2);
    next.force = 1;
    xf_expect_acquire(trial, next, XFETCH_LEASE_OK, "acquire after commit of a large record");
    xf_expect_commit(trial, storing, XFETCH_LEASE_LOST, "a stale holder's large commit");
    xf_expect_renew(trial, next, XFETCH_LEASE_OK, "renew after a stale holder's large commit");
}

static void records_of_any_size_fit_or_are_too_large(xf_trial *trial) {
    static const size_t sizes[] = {
        SMALLEST_RECORD, SMALLEST_RECORD + 1, ALWAYS_FITS, 65537, 1000000, 1 << 20, LARGEST_RECORD};
    xf_key_bytes key = trial->keys[0];
    unsigned char *record = xf_trial_allocate(trial, LARGEST_RECORD);
    for (unsigned i = 0; record && i < sizeof sizes / sizeof *sizes; i++) {
        xf_trial_seal(trial, record, sizes[i], i, true);
        xfetch_status status = xf_trial_set_bytes(trial, key, record, sizes[i], XF_HOUR_MS);
        xf_expect(trial,
                  status == XFETCH_OK || (status == XFETCH_TOO_LARGE && sizes[i] > ALWAYS_FITS),
                  "set of %zu bytes gave: %s", sizes[i], xfetch_strerror(status));
        if (status == XFETCH_OK)
            xf_expect_bytes(trial, key, record, sizes[i], "after set");
        if (trial->methods->acquire)
            expect_leasable(trial, key, record, sizes[i], status == XFETCH_OK);
    }
    free(record);
}

static void *drop_record(void *record) {
    xf_record_drop(record);
    return NULL;
}

static void expect_intact(xf_trial *trial, const xfetch_record *lent, const xf_sample *sample,
                          const char *after) {
    xf_expect(trial, xf_record_equals(lent, sample, sizeof *sample),
              "a lent record changed after %s", after);
}

static void lent_records_outlive_writes_and_close(xf_trial *trial) {
    xf_key_bytes key = trial->keys[0];
    xf_sample sample = xf_trial_sample(trial, 0, true);
    xf_trial_set(trial, key, &sample);
    xfetch_record lent = {0};
    xfetch_status status = xf_trial_get(trial, key, &lent);
    if (!xf_expect(trial, status == XFETCH_OK, "get gave: %s", xfetch_strerror(status)))
        return;

    if (trial->methods->expire)
        xf_trial_expire(trial, key);
    expect_intact(trial, &lent, &sample, "expire");
    for (unsigned i = 1; i <= 200; i++) {
        xf_sample next = xf_trial_sample(trial, i, true);
        xf_trial_set(trial, key, &next);
        xf_expect_sample(trial, key, &next, "while an older record is lent");
    }
    expect_intact(trial, &lent, &sample, "later sets and gets");
    xf_trial_remove(trial, key);
    expect_intact(trial, &lent, &sample, "remove");
    xf_trial_close(trial);
    expect_intact(trial, &lent, &sample, "close");

    pthread_t thread;
    if (xf_thread_start(&thread, "xfetch-check", drop_record, &lent))
        pthread_join(thread, NULL);
    xf_record_drop(&lent);
}

const xf_check xf_storage_checks[] = {XF_CHECK(set_replaces_and_remove_removes),
                                      XF_CHECK(get_lends_stale_records),
                                      XF_CHECK(set_copies_its_arguments),
                                      XF_CHECK(keys_are_any_bytes),
                                      XF_CHECK(long_keys_stay_apart),
                                      XF_CHECK(records_of_any_size_fit_or_are_too_large),
                                      XF_CHECK(lent_records_outlive_writes_and_close),
                                      {0}};
