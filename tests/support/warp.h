/* Puts a server's leases on the fake clock.
 *
 * The fake clock is a day ahead of the server's, so the server takes every record for fresh and
 * expires records into the distant past, and it counts a backoff in real time. These functions
 * still send every operation to the server, and then correct those three things. A backoff that
 * the fake clock has left behind is slept off, so a test that outlasts one keeps it short. */
#ifndef SUPPORT_WARP_H
#define SUPPORT_WARP_H

#include "support/hooks.h"

#include <xfetch/backend.h>

enum {
    WARP_SLOTS = 256
};

/* Keys share slots by hash, which is good enough for the few that a test moves through time. */
typedef struct warp {
    hooks *clock;
    struct warp_slot {
        _Atomic uint64_t expired_ns, backoff_until_ns;
        atomic_size_t failed_key_hash;
        atomic_int error;
    } slots[WARP_SLOTS];
} warp;

/* Changes an operation before it goes to the server, and its outcome when it has come back. */
void warp_request(warp *self, xfetch_backend *server, xfetch_operation *operation);
void warp_reply(warp *self, xfetch_backend *server, xfetch_operation *operation, bool may_wait);

/* Whether those would themselves wait for the server. */
bool warp_request_needs_io(const xfetch_operation *operation);
bool warp_reply_needs_io(warp *self, const xfetch_operation *operation);

void warp_forget_failures(warp *self);

#endif
