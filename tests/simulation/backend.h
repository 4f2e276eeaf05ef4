/* Each process's backend: the methods that its world's settings call for, over a network that
 * delays and loses requests and replies. */
#ifndef SIMULATION_BACKEND_H
#define SIMULATION_BACKEND_H

#include "simulation/world.h"

/* Returns NULL in a world that uses the memory backend. */
xfetch_backend *backend_open(process *p);

/* Sends word that a lease is free. The key must last as long as the world. */
void backend_wake(process *p, const void *key, size_t key_size);

/* Tells every process that listens that the key may have been written. */
void backend_announce(const void *key, size_t key_size);

/* Whether the process has sent a record for the key, and has had no reply yet. */
bool backend_is_storing(const process *p, uint32_t key);

#endif
