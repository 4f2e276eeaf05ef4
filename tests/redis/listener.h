/* A backend without a cache, whose notices and wake-ups a test can see one by one. */
#ifndef TESTS_REDIS_LISTENER_H
#define TESTS_REDIS_LISTENER_H

#include "redis/client.h"

typedef struct listener {
    xfetch_host host;
    xfetch_config config;
    hooks hooks;
    xfetch_backend *backend;
    atomic_uint resets;               /* notices without a key; each subscription brings one */
    atomic_uint wakes, wakes_for_all; /* the first leaves out the empty key */
    pthread_mutex_t mutex;
    char heard[4096]; /* each key between < and > */
} listener;

/* Calls `listen`. NULL `options` are the patient ones. */
listener *listener_open(const xfetch_redis_options *options, const char *url);
void listener_close(listener *self);

bool listener_heard(listener *self, const char *key);

/* Reads a key, as a cache does whose copy has run out. */
xfetch_status listener_read(listener *self, const char *key);

#endif
