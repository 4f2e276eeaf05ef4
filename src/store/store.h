/* The store is all that the engine knows of where records are kept. It has one protocol, whatever
 * the backend can do:
 *
 *     peek      the record, if that takes no waiting; every hit comes through here (peek.h)
 *     get       the record
 *     acquire   a fresh record, a backoff, word that another process is at work, or a grant
 *     commit    ends a grant, and says whether its token held
 *     mutate    sets, removes or expires, and revokes the key's tokens
 *
 * All but the first are routines for xf_batch_start, with arguments and outcomes in op.h. They pass
 * down through these layers, of which a cache pays only for those that it uses:
 *
 *     near.h                copies in this process
 *     shared.h              unconfirmed writes (unconfirmed.h) and tags (read.h, tagging.h)
 *     lease.h or plain.h    the right to store a result; the second also serves in an outage
 *     records.h, io.h       one request to the backend */
#ifndef XF_STORE_STORE_H
#define XF_STORE_STORE_H

#include "backends/memory/memory.h"
#include "base/hash.h"
#include "base/lanes.h"
#include "store/io.h"
#include "store/journal.h"
#include "store/near.h"
#include "store/outage.h"
#include "store/places.h"
#include "store/renewal.h"
#include "store/unconfirmed.h"

/* Counts an event that happens outside the engine's locks. */
#define XF_COUNT(store, name) atomic_fetch_add(&(store)->counts.name, 1)

struct xf_store {
    /* Fixed once open. */
    xf_memory *memory; /* NULL when there is a backend */
    xf_memory *copies; /* NULL without near copies */
    xf_lanes *lanes;   /* gives each thread its own cache lines */
    xf_hasher hasher;
    xfetch_config config;    /* with every hook filled in, but for the clock */
    xfetch_backend *backend; /* NULL in memory, where `methods` is all NULL too */
    xfetch_backend_methods methods;
    xf_allocator allocator;
    xfetch_host host;
    _Atomic(xf_memory *) kept; /* set once, when it is first needed; see kept.h */

    /* A forked child starts these afresh. */
    alignas(XF_CACHE_LINE) struct {
        _Atomic uint64_t too_large, damaged, backend_errors, leases_lost, unconfirmed_lost, notices,
            outage_answers, shared_waits, tag_misses, tag_overflows, tag_overruns;
    } counts;
    _Atomic uint64_t round_trip_ms;
    atomic_uint clears; /* in progress */
    xf_timers timers;
    pthread_mutex_t renewals; /* guards each renewed lease; taken before a shard's */
    xf_detached detached;
    xf_io io;
    xf_local local;
    xf_journal journal;
    xf_places places;
    xf_near near;
    alignas(XF_CACHE_LINE) xf_unconfirmed unconfirmed;
    alignas(XF_CACHE_LINE) xf_outages outages;
    xf_changes changes;

    xf_lanes own_lanes; /* unless it shares those of a table in memory */
};

/* Sets up a zeroed store, with a valid config whose backend has `methods`. `wake` is the host's.
 * Without memory it returns false, and leaves the backend unused. */
bool xf_store_init(xf_store *store, const xfetch_config *config,
                   const xfetch_backend_methods *methods,
                   void (*wake)(const xfetch_host *host, const void *key, size_t key_size));

/* Lets the backend begin, and call `wake`. */
void xf_store_attach(xf_store *store);

/* Leaves the parent's operations and locks behind, untouched. */
void xf_store_after_fork(xf_store *store);

/* Once the engine has no operation left. Closes the backend. */
void xf_store_destroy(xf_store *store);

/* Fills in the counters that the store keeps. */
void xf_store_stats(xf_store *store, xfetch_counters *counters);

uint64_t xf_store_record_ns(const xf_store *store);
xf_time xf_store_now(const xf_store *store);

static XF_ALWAYS_INLINE xf_key xf_store_key(const xf_store *store, const void *data, size_t size) {
    return (xf_key){data, size, xf_hash(&store->hasher, data, size)};
}

/* Turns a draft into a record for this store. */
static inline xf_view xf_store_seal(const xf_store *store, xf_draft *draft,
                                    const xf_header *header) {
    return xf_draft_seal(draft, header, !store->memory);
}

/* Records in memory have no checksum, and need no checking. */
static inline xf_view xf_memory_view(const xfetch_record *record) {
    return xf_view_of(record, xf_record_value_size(record->data, record->size, false));
}

static inline bool xf_kept_exists(const xf_store *store) {
    return atomic_load(&store->kept) != NULL;
}

/* Whether a read's status tells what the key holds, even if that is nothing. */
static inline bool xf_was_read(xfetch_status status) {
    return status == XFETCH_OK || status == XFETCH_NOT_FOUND;
}

/* Gives an operation the outcome of a peek, in place of its first read. */
void xf_store_adopt(xf_op *op, xf_view *view);

void xf_store_get(xf_op *op);
void xf_store_acquire(xf_op *op);
void xf_store_commit(xf_op *op);
void xf_store_mutate(xf_op *op);

/* Makes a new operation's mutation act on the tag that its key names. */
void xf_store_aim_at_tag(xf_op *op);

/* Removes every record, and revokes every token. It blocks, with cancellation held. */
xfetch_status xf_store_clear(xf_store *store);

#endif
