#include "support/latch.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

uint64_t real_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 * MS + (uint64_t)now.tv_nsec;
}

static void nap_ns(uint64_t ns) {
    struct timespec span = {.tv_sec = (time_t)(ns / MS / 1000),
                            .tv_nsec = (long)(ns % (1000 * MS))};
    nanosleep(&span, NULL);
}

void nap_ms(uint64_t ms) {
    nap_ns(ms * MS);
}

void await_again(uint64_t since_ns, const char *condition, const char *file, int line) {
    uint64_t waited_ns = real_ns() - since_ns;
    if (waited_ns > PATIENCE_MS * MS) {
        (void)fprintf(stderr, "%s:%d: never came true: %s\n", file, line, condition);
        abort();
    }
    nap_ns(waited_ns < 10 * MS ? MS / 20 : MS);
}

void latch_arm(latch *stop) {
    stop->armed = true;
}

bool latch_claim(latch *stop) {
    return stop->armed && atomic_exchange(&stop->armed, false);
}

void latch_hold(latch *stop) {
    stop->occupied = true;
    AWAIT(!stop->occupied);
}

void latch_pass(latch *stop) {
    if (latch_claim(stop))
        latch_hold(stop);
}

void latch_await_arrival(latch *stop) {
    AWAIT(stop->occupied);
}

void latch_open(latch *stop) {
    stop->occupied = false;
}
