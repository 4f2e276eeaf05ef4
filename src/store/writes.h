/* Writes of a key or of a tag, and those of them that the backend did not confirm.
 *
 * The process remembers each of those, and removes or expires the key once its server answers
 * again: from a timer, or first thing in any operation on that key. Until then it does not trust
 * the server's record of it. A set is made good by a removal, since its value may be out of date by
 * then. */
#ifndef XF_STORE_WRITES_H
#define XF_STORE_WRITES_H

#include "store/journal.h"
#include "store/kept.h"

typedef struct xf_writes {
    xf_records *records;
    xf_kept *kept;
    xf_journal *journal;
    atomic_uint clears; /* in progress */

    alignas(XF_CACHE_LINE) atomic_size_t unconfirmed; /* keys */
    _Atomic uint64_t failed; /* writes so far, which orders them against their retries */

    xf_mutex mutex; /* guards the rest */
    xf_table keys;
    xf_link order; /* in which they are next retried */
    size_t bytes;
    bool full; /* and that has been logged */
    xf_timer timer;
    bool retrying; /* the timer is set, or a round is under way */
    size_t in_flight;
    bool progressed; /* in this round */
    uint64_t pause_ms;
} xf_writes;

typedef enum xf_mutation {
    XF_MUTATE_SET,
    XF_MUTATE_REMOVE,
    XF_MUTATE_EXPIRE,
    XF_MUTATE_REMOVE_IF /* which leaves tokens and backoffs alone */
} xf_mutation;

/* One write. If its access has a tag's key, it is a write of that tag. */
typedef struct xf_write {
    xf_writes *writes;
    xf_access *access;
    xf_mutation mutation;
    const xf_view *record; /* to set */
    uint64_t id;           /* of the record to remove */
    bool unconfirmed;      /* out, from xf_confirm */

    uint64_t failed_before; /* the count when it began */
    xf_addition addition;   /* to the journal */
    uint64_t soft;          /* the nonce that it is to replace */
} xf_write;

void xf_writes_init(xf_writes *writes, xf_records *records, xf_kept *kept, xf_journal *journal);

/* Tries once more, and forgets the keys. The timers have stopped, and nothing is in flight. */
void xf_writes_close(xf_writes *writes);

/* A routine that carries the write out, revokes the key's claims, and drops what is kept for it. */
bool xf_mutate(xf_write *write);

/* A routine that makes good any unconfirmed write of the access's key. If it cannot, it sets
 * `unconfirmed`, and the status is a failure. */
bool xf_confirm(xf_write *write);

bool xf_find_unconfirmed(xf_writes *writes, xf_key key);

static inline bool xf_is_unconfirmed(xf_writes *writes, xf_key key) {
    return atomic_load(&writes->unconfirmed) > 0 && xf_find_unconfirmed(writes, key);
}

/* Removes every record, and revokes every claim. It blocks, with cancellation held. */
xfetch_status xf_clear(xf_writes *writes);

/* ---- A tag's key ----
 *
 * It holds two random nonces, which records copy. Invalidating the tag removes the key, so that no
 * record's hard nonce matches again. Expiring it replaces the soft nonce. The key is only ever
 * changed by a swap, since a plain write could bring back a nonce that was removed. */

typedef struct xf_tag_key {
    uint64_t hard, soft; /* 0 when there is no such key */
    uint64_t expired_ns; /* when `soft` was last replaced */
    const void *name;
    size_t name_size;
} xf_tag_key;

enum {
    XF_MOST_TAG_SWAPS = 16
};

/* Reads the record of a tag's key, which may be empty. The name points into it. */
xf_tag_key xf_tag_key_of(const xf_view *view);

/* As xf_draft_own. */
void xf_draft_tag_key(xf_access *access, xf_tag_key state, uint64_t until_ns);

#endif
