#include "support/hooks.h"

#include "support/latch.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

void fuse_set(fuse *fault, long nth, bool lasting) {
    fault->blown = false;
    fault->lasting = lasting;
    fault->uses_left = nth;
}

bool fuse_fails(fuse *fault) {
    if (atomic_load_explicit(&fault->uses_left, memory_order_relaxed) <= 0)
        return fault->lasting && fault->blown;
    if (atomic_fetch_sub(&fault->uses_left, 1) != 1)
        return false;
    fault->blown = true;
    return true;
}

bool fuse_clear(fuse *fault) {
    fault->uses_left = 0;
    fault->lasting = false;
    return fault->blown;
}

static void *allocate(void *user, size_t size) {
    hooks *self = user;
    void *memory = fuse_fails(&self->allocation) ? NULL : malloc(size);
    if (memory) {
        atomic_fetch_add_explicit(&self->allocations, 1, memory_order_relaxed);
        atomic_fetch_add_explicit(&self->live_blocks, 1, memory_order_relaxed);
        atomic_fetch_add_explicit(&self->live_bytes, (long)malloc_usable_size(memory),
                                  memory_order_relaxed);
    }
    return memory;
}

static void deallocate(void *user, void *memory) {
    hooks *self = user;
    atomic_fetch_sub_explicit(&self->live_blocks, 1, memory_order_relaxed);
    atomic_fetch_sub_explicit(&self->live_bytes, (long)malloc_usable_size(memory),
                              memory_order_relaxed);
    free(memory);
}

static void capture(void *user, xfetch_log_level level, const char *message) {
    hooks *self = user;
    for (const char *next = message; *next; next++)
        if (*next < ' ' || *next > '~')
            self->log_unprintable = true;
    pthread_mutex_lock(&self->log_mutex);
    size_t used = strlen(self->log);
    (void)snprintf(self->log + used, sizeof self->log - used, "%c %s\n", "EWI"[level], message);
    self->log_lines++;
    pthread_mutex_unlock(&self->log_mutex);
}

void hooks_install(hooks *self, xfetch_config *config) {
    pthread_mutex_init(&self->log_mutex, NULL);
    self->now_ns = ((uint64_t)time(NULL) + 86400) * 1000 * MS;
    config->user = self;
    config->now_ns = hooks_now_ns;
    config->allocate = allocate;
    config->deallocate = deallocate;
    config->log = capture;
}

uint64_t hooks_now_ns(void *self) {
    return atomic_load_explicit(&((hooks *)self)->now_ns, memory_order_relaxed);
}

void hooks_advance_ns(hooks *self, uint64_t ns) {
    atomic_fetch_add_explicit(&self->now_ns, ns, memory_order_relaxed);
}

bool hooks_logged(hooks *self, const char *text) {
    pthread_mutex_lock(&self->log_mutex);
    bool found = strstr(self->log, text) != NULL;
    pthread_mutex_unlock(&self->log_mutex);
    return found;
}
