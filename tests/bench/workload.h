/* What every benchmark stores: 16-byte keys, and 100-byte values that begin with their key, so that
 * reading a value also proves it the right one. driver/workloads.py decides the order of keys. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    BENCH_VALUE_SIZE = 100,
    BENCH_TTL_S = 3600, /* For the peers. It outlasts any run. */
    BENCH_CHUNK = 100   /* The most keys that a subject is handed at once. */
};

typedef struct bench_key {
    uint64_t words[2];
} bench_key;

/* Calls of bench_compute on this thread. */
uint64_t bench_misses(void);

/* Writes a key's value after a miss, and counts the miss. */
void bench_compute(const bench_key *key, void *value);

/* Ends the process with a message. */
__attribute__((noreturn)) void bench_fail(const char *what);

/* A decimal number from the command line or a command. */
uint64_t bench_number(const char *text);

static inline void bench_require(bool holds, const char *otherwise) {
    if (!holds)
        bench_fail(otherwise);
}

static inline void bench_write(const bench_key *key, void *value) {
    memset(value, 'v', BENCH_VALUE_SIZE);
    memcpy(value, key, sizeof *key);
}

static inline void bench_read(const bench_key *key, const void *value) {
    const char *second_word = (const char *)value + sizeof key->words[0];
    bench_require(memcmp(second_word, &key->words[1], sizeof key->words[1]) == 0, "wrong value");
}

#ifdef __cplusplus
}
#endif
#endif
