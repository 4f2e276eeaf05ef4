/* A cache under measurement. Each file in subjects/ is linked with worker.c into a program of its
 * own, so no subject shares a heap with another or pays for an indirect call. */
#ifndef BENCH_SUBJECT_H
#define BENCH_SUBJECT_H

#include "workload.h"

#include <time.h>

#ifdef __cplusplus
extern "C" {
#else
#include "base/clock.h" /* which is not C++ */
#endif

/* `address` is the server's URL, or NULL for a cache in memory. subjects/ways.c takes a name. */
void subject_open(size_t capacity, const char *address);

/* For each key in turn: looks it up, checks its TTL, computes and stores it on a miss, and passes
 * its value to bench_read. */
void subject_get(const bench_key *keys, size_t count);

/* Stores a new value, in place of any old one. */
void subject_set(const bench_key *key);

#ifdef __cplusplus
}
#endif

/* Peers check their TTLs on the cheapest clock there is. */
static inline uint64_t bench_coarse_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline uint64_t bench_expiry_ns(void) {
    return bench_coarse_ns() + BENCH_TTL_S * UINT64_C(1000000000);
}

/* For the peers that take a hash function. It is as cheap as one can be that mixes: with a single
 * multiplication, these keys crowd into few buckets. The `spread` command of worker.c checks it. */
static inline size_t bench_hash(const bench_key *key) {
    uint64_t bits = key->words[0] ^ key->words[1];
    bits = (bits ^ bits >> 32) * UINT64_C(0xd6e8feb86659fd93);
    bits = (bits ^ bits >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return (size_t)(bits >> 32);
}

/* The benchmark's servers are all on 127.0.0.1, so this is all that a raw client needs. */
static inline uint16_t bench_port(const char *address) {
    const char *colon = address ? strrchr(address, ':') : NULL;
    return (uint16_t)bench_number(colon ? colon + 1 : NULL);
}

static inline bool bench_equal(const bench_key *a, const bench_key *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

#endif
