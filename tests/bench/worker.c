/* Drives one subject: `bench-SUBJECT CAPACITY [ADDRESS]`, with a command on each line of input.
 *
 *   load PATH            maps a file of 16-byte keys for the commands that follow
 *   pass                 gets each of them once, in order
 *   count                the same, inside bench_counted_pass, for callgrind to count
 *   run THREADS MS       each thread cycles through its own slice of them
 *   mix THREADS MS       the same, but every tenth operation is a set
 *   watch THREADS        each thread gets all of them, between two writes to a marker
 *   spread BUCKETS       hashes them into that many buckets, a power of two
 *
 * Each command is answered with a line: operations, nanoseconds, misses. But `watch` gives the
 * marker's address, and `spread` gives the buckets used in place of the operations.
 * subjects/CaffeineWorker.java speaks the same protocol, without `count` and `watch`. */
#include "subject.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_THREADS = 64,
    WARM_PASSES = 4 /* Enough to saturate an eviction policy's counters. */
};

typedef struct tally {
    uint64_t operations, ns, misses;
} tally;

typedef struct runner {
    const bench_key *slice;
    size_t chunks;     /* In the slice. */
    size_t next_chunk; /* Kept between rounds, so that none replays keys that the CPU has cached. */
    uint64_t began_ns, ended_ns;
    tally tally;
} runner;

static const bench_key *keys;
static size_t key_count;
static runner runners[MAX_THREADS];
static pthread_barrier_t barrier;
static atomic_uint_least32_t marker;

/* Set before a round's threads start. */
static void (*operate)(const bench_key *keys, size_t count);
static uint64_t round_ms;

static void load(const char *path) {
    if (keys)
        munmap((void *)keys, key_count * sizeof *keys);
    struct stat status;
    int file = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    bench_require(file >= 0 && fstat(file, &status) == 0, "cannot open the file of keys");
    key_count = (size_t)status.st_size / sizeof *keys;
    keys = mmap(NULL, key_count * sizeof *keys, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file, 0);
    bench_require(keys != MAP_FAILED, "cannot map the file of keys");
    close(file);
}

static tally pass(void) {
    uint64_t misses = bench_misses();
    uint64_t began_ns = xf_now_ns();
    for (size_t i = 0; i < key_count; i += BENCH_CHUNK)
        subject_get(keys + i, (size_t)xf_min(BENCH_CHUNK, key_count - i));
    return (tally){key_count, xf_now_ns() - began_ns, bench_misses() - misses};
}

tally bench_counted_pass(void);

__attribute__((noinline)) tally bench_counted_pass(void) {
    return pass();
}

static tally spread(uint64_t buckets) {
    bool *taken = calloc((size_t)buckets, sizeof *taken);
    bench_require(buckets > 0 && taken != NULL, "cannot make that many buckets");
    uint64_t used = 0;
    for (size_t i = 0; i < key_count; i++) {
        bool *bucket = &taken[bench_hash(&keys[i]) & (buckets - 1)];
        used += !*bucket;
        *bucket = true;
    }
    free(taken);
    return (tally){.operations = used};
}

static void get_and_set(const bench_key *chunk, size_t count) {
    for (size_t i = 0; i < count; i += 10) {
        subject_get(chunk + i, 9);
        subject_set(chunk + i + 9);
    }
}

static void *cycle(void *arg) {
    runner *shared = arg;
    runner self = *shared; /* Neighbours in `runners` share cache lines. */
    pthread_barrier_wait(&barrier);
    self.began_ns = xf_now_ns();
    uint64_t deadline_ns = xf_after_ms(bench_coarse_ns(), round_ms);
    uint64_t operations = 0;
    for (; bench_coarse_ns() < deadline_ns; operations += BENCH_CHUNK) {
        if (self.next_chunk >= self.chunks)
            self.next_chunk = 0;
        operate(self.slice + BENCH_CHUNK * self.next_chunk++, BENCH_CHUNK);
    }
    shared->ended_ns = xf_now_ns();
    shared->began_ns = self.began_ns;
    shared->next_chunk = self.next_chunk;
    shared->tally = (tally){.operations = operations, .misses = bench_misses()};
    return NULL;
}

/* No thread ends before the others have finished, so none inherits another's stack or slots. */
static void *watched(void *unused) {
    for (int i = 0; i < WARM_PASSES; i++)
        pass();
    pthread_barrier_wait(&barrier);
    atomic_fetch_add(&marker, 1);
    tally hits = pass();
    atomic_fetch_add(&marker, 1);
    bench_require(hits.misses == 0, "a watched get missed");
    pthread_barrier_wait(&barrier);
    return unused;
}

static tally on_threads(uint64_t threads, void *(*body)(void *)) {
    bench_require(threads >= 1 && threads <= MAX_THREADS, "threads must be from 1 to 64");
    size_t chunks = key_count / BENCH_CHUNK / (size_t)threads;
    bench_require(chunks > 0 || body == watched, "too few keys for these threads");
    pthread_t ids[MAX_THREADS];
    pthread_barrier_init(&barrier, NULL, (unsigned)threads);
    for (size_t i = 0; i < threads; i++) {
        runners[i].slice = keys + i * chunks * BENCH_CHUNK;
        runners[i].chunks = chunks;
        bench_require(pthread_create(&ids[i], NULL, body, &runners[i]) == 0, "no more threads");
    }
    tally total = {0};
    uint64_t began_ns = XF_NEVER;
    uint64_t ended_ns = 0;
    for (size_t i = 0; i < threads; i++) {
        pthread_join(ids[i], NULL);
        total.operations += runners[i].tally.operations;
        total.misses += runners[i].tally.misses;
        began_ns = xf_min(began_ns, runners[i].began_ns);
        ended_ns = xf_max(ended_ns, runners[i].ended_ns);
    }
    pthread_barrier_destroy(&barrier);
    total.ns = xf_span(began_ns, ended_ns);
    return total;
}

static void obey(char *line) {
    char *rest;
    const char *command = strtok_r(line, " \n", &rest);
    bench_require(command != NULL, "empty command");
    tally result = {0};
    if (strcmp(command, "load") == 0) {
        load(strtok_r(NULL, "\n", &rest));
    } else if (strcmp(command, "pass") == 0) {
        result = pass();
    } else if (strcmp(command, "count") == 0) {
        result = bench_counted_pass();
    } else if (strcmp(command, "spread") == 0) {
        result = spread(bench_number(strtok_r(NULL, " \n", &rest)));
    } else if (strcmp(command, "watch") == 0) {
        on_threads(bench_number(strtok_r(NULL, " \n", &rest)), watched);
        printf("%" PRIuPTR "\n", (uintptr_t)&marker);
        return;
    } else {
        bool mix = strcmp(command, "mix") == 0;
        bench_require(mix || strcmp(command, "run") == 0, "unknown command");
        operate = mix ? get_and_set : subject_get;
        uint64_t threads = bench_number(strtok_r(NULL, " \n", &rest));
        round_ms = bench_number(strtok_r(NULL, " \n", &rest));
        result = on_threads(threads, cycle);
    }
    printf("%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", result.operations, result.ns, result.misses);
}

int main(int argc, char **argv) {
    bench_require(argc == 2 || argc == 3, "usage: bench-SUBJECT CAPACITY [ADDRESS] < COMMANDS");
    subject_open((size_t)bench_number(argv[1]), argv[2]);
    char line[4200];
    while (fgets(line, sizeof line, stdin)) {
        obey(line);
        (void)fflush(stdout);
    }
    return 0;
}
