/* The simulated server, which keeps the contract of <xfetch/backend.h>. Each operation takes effect
 * in an instant; backend.c spends the time on either side of it. */
#ifndef SIMULATION_SERVER_H
#define SIMULATION_SERVER_H

#include "simulation/world.h"

#include <xfetch/backend.h>

enum {
    MAX_RECORD_SIZE = 1024 /* under a user's key */
};

void server_reset(void);

/* A user's key is one byte: its number. Any other is the library's own, and is HISTORY_ALL. */
uint32_t key_number(const void *key, size_t key_size);

/* Gives the operation its outcome. A record in that is the server's, until the next operation. */
void server_apply(const process *sender, xfetch_operation *operation);

/* Removes one key, as a scan does. Returns false when none is left. The cursor starts at 0. */
bool server_clear_next(size_t *cursor);

/* Asks for one backend_wake, when the key's lease is next freed. */
void server_watch(const process *p, const void *key, size_t key_size);

/* Each puts the harm that it does into the history. */
void server_evict(void);
void server_damage(void);
void server_flush(void);

bool server_has_holder(const process *p);

#endif
