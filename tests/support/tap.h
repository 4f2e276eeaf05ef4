/* A backend in front of another, with the same methods, through which a test counts, pauses and
 * fails operations. One with leases also runs on the fake clock. */
#ifndef SUPPORT_TAP_H
#define SUPPORT_TAP_H

#include "support/latch.h"
#include "support/warp.h"

enum {
    MOST_OWN_KEYS = 8
};

typedef struct library_key {
    char data[64];
    size_t size;
} library_key;

/* Shared by every backend of one test. */
typedef struct tap {
    atomic_bool down;              /* nothing gets through */
    atomic_bool writes_fail;       /* reads and acquires still do */
    atomic_bool leases_fail;       /* reads and writes still do */
    atomic_bool misaligns;         /* records are lent at odd addresses */
    atomic_bool passes_notices;    /* they come at any time, and the first drops all copies */
    atomic_size_t max_record_size; /* 0 leaves the limit to the backend */
    latch after_read, before_acquire, after_acquire, before_write, after_write;
    atomic_uint reads, acquires, writes, renewals; /* calls, however many keys each has */
    atomic_uint listens, notices, closes;
    fuse nth_fails, nth_stops; /* these count operations of all kinds but renewals */
    latch before_nth;
    /* The first few keys that the library has written for itself, once `notes_own_keys` is set. */
    atomic_bool notes_own_keys;
    atomic_size_t own_key_count;
    library_key own_keys[MOST_OWN_KEYS];
    warp time;
} tap;

/* Consumes `inner`. */
xfetch_backend *tap_open(tap *controls, xfetch_backend *inner);

#endif
