/* What a region holds, version 1. docs/format.md is its specification.
 *
 * A region is a header, an index and a ring. The ring holds entries, each a record or the
 * lease state of one key. Writers append at its head and reclaim space at its tail. A slot of the
 * index points to each live entry. A *position* counts the words ever appended, so it never
 * repeats; an *offset* is a position modulo the size of the ring.
 *
 * Writers take one lock. Readers take none: they copy an entry out, and then check that its words
 * were not reused meanwhile. Three rules make that safe, and let a writer die at any instruction
 * with nothing to repair:
 *
 * 1. An entry is complete before `head` passes it, and `head` passes it before a slot points to it.
 * 2. No slot points to an entry any more when `tail` passes it.
 * 3. `intact` passes an entry before any of its words is reused, and never passes `tail`.
 *
 * Any word of a region may be damaged. Sizes and offsets are checked against the process's own copy
 * of the geometry before use, and every loop has a bound that does not come from the region. */
#ifndef XF_SHM_LAYOUT_H
#define XF_SHM_LAYOUT_H

#include "backends/common/rules.h"
#include "os/sharing.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stddef.h>

#define XF_SHM_MAGIC "xfetchS"
#define XF_SHM_LEAST_BYTES ((uint64_t)64 << 10)
#define XF_SHM_MOST_BYTES ((uint64_t)1 << 40)

enum {
    XF_SHM_VERSION = 1,
    XF_SHM_WORD = 8,
    XF_SHM_BUCKET_SLOTS = 8,       /* one cache line */
    XF_SHM_BYTES_PER_BUCKET = 1024 /* of the region, so the index takes a sixteenth */
};

typedef _Atomic uint64_t xf_shm_word;

/* Written once, when the region is made. */
typedef struct xf_shm_identity {
    char magic[7];
    uint8_t version;
    char platform[16];
    uint64_t bytes;
    uint64_t seed;  /* of the keys' hash */
    uint64_t check; /* of the fields above */
    uint64_t boot_id;
    uint64_t ready; /* 0 until the rest of the region is */
} xf_shm_identity;

typedef struct xf_shm_header {
    xf_shm_identity identity;

    /* Every hit reads these, and they seldom change. */
    alignas(64) xf_shm_word intact; /* no word from this position on has been reused */
    xf_shm_word cleared;            /* entries before this position are void */

    /* The writers' own. */
    alignas(64) xf_shm_word head;
    xf_shm_word tail;
    /* Of live entries. A writer's death can leave each wrong by one entry, until the next clear. */
    xf_shm_word records, live_words;
    xf_shm_word largest;     /* words in the largest entry, while it needs more than the margin */
    xf_shm_word largest_end; /* where the last such entry ends */
    xf_shm_word progress;    /* rises whenever a holder of the lock gets on */
    xf_shm_word stalled;     /* the progress at which a writer last gave up waiting */

    alignas(64) xf_shm_word watched; /* a bit for each class of keys that has waiters */
    atomic_int releases;             /* rises when a lease in a watched class is freed */
    uint64_t pid_namespace;          /* of the processes that have it open, or 0 if unknown */
    /* The part of `live_words` that is pages of the journal of tags, in the even and the odd laps.
     * Each starts again from 0 when the tail leaves its lap, so that no miscount lasts. */
    xf_shm_word page_words[2];
    xf_shm_word newest_page; /* the number in its key */
    uint64_t clock_offset;   /* xf_clock_offset of the processes that wrote its times, or 0 */

    alignas(256) xf_robust_mutex lock;

    /* Hints for eviction, which a writer may leave as they are. */
    xf_shm_word sweep_at, sweep_end; /* the positions that the sweep has yet to go through */
    xf_shm_word swept_ns;            /* when it began */
    xf_shm_word sweeps_tags;         /* nonzero if it looks up tags */
    xf_shm_word sweep_rest;          /* words to drop before a dead tag may begin another */
    xf_shm_word has_tags;            /* nonzero once a tag's key has been written */
    xf_shm_word tag_died;            /* nonzero if one has been removed since the sweep began */
    /* Lists of the entries that leases have left, by their words modulo 8. A link is a position
     * plus one, and the next is in the entry's XF_ENTRY_END_NS. */
    xf_shm_word spare_leases[8];
} xf_shm_header;

_Static_assert(sizeof(xf_shm_identity) == 64 && sizeof(xf_shm_header) == 512, "a stored format");

/* A slot of the index: 0 when empty, or these fields below the offset of an entry. */
enum {
    XF_SLOT_USES = 3,       /* hits since eviction last looked, up to 3 */
    XF_SLOT_LEASE = 4,      /* the entry is a lease state */
    XF_SLOT_RECORD = 8,     /* or a record */
    XF_SLOT_TAG = 0xfffff0, /* these bits of the key's hash */
    XF_SLOT_OFFSET_SHIFT = 24
};

/* The words of an entry. Its key and then its body follow, each padded with zeroes to a word. */
enum {
    XF_ENTRY_POSITION,
    XF_ENTRY_HASH,
    XF_ENTRY_SIZES,  /* of the key in the low half and of the body in the high half, in bytes */
    XF_ENTRY_END_NS, /* when it is no longer needed */
    XF_ENTRY_KEY
};

/* Set in the end of a record that has been appended to. Its body has room to spare, and the body's
 * last word is the size of the record. */
#define XF_ENTRY_GROWS ((uint64_t)1 << 63)

/* The body of a lease entry. It is changed in place, so it has a checksum: a state that is damaged,
 * or that a killed writer left half written, counts as none and cannot hold a key for ever. */
typedef struct xf_shm_lease {
    xf_lease_state state;
    uint64_t check;
    uint64_t acquired_ns, pid; /* of the token. Only inspection reads them. */
} xf_shm_lease;

_Static_assert(sizeof(xf_shm_lease) == 64, "a stored format");
_Static_assert(offsetof(xf_shm_lease, state.token) == 0, "the watcher reads that word");

/* One process's view of a region. */
typedef struct xf_region {
    xf_shm_header *header;
    xf_shm_word *slots, *ring;
    uint64_t buckets, ring_words, seed;
    size_t bytes;
    int fd; /* -1 for a region without a name */
    uint64_t device, inode;
    xf_robust_mutex model_lock;
    atomic_int pins; /* see path.h */
    bool released;
    struct xf_region *older; /* the one that the process had before */
} xf_region;

#endif
