/* One shard's memory of failing keys, under that shard's mutex. It is bounded, oldest out first,
 * and keeps a key's 64-bit keyed hash in place of the key. Without memory it forgets. */
#ifndef XF_STORE_BACKOFF_H
#define XF_STORE_BACKOFF_H

#include "base/list.h"
#include "base/table.h"

typedef struct xf_backoff {
    int error;
    unsigned count;       /* failures in a row; 0 for a key that is not failing */
    uint64_t until_ns;    /* the end of the pause */
    uint64_t record_mark; /* of the record that the key had then */
    uint64_t forget_ns;   /* when `count` is forgotten */
} xf_backoff;

typedef struct xf_backoffs {
    xf_table table;
    xf_link by_age;
    size_t most;
} xf_backoffs;

/* It remembers as many keys as fit in `bytes`, and a few at least. */
void xf_backoffs_init(xf_backoffs *backoffs, size_t bytes);
/* Forgets them all and frees their memory. It may be used again. */
void xf_backoffs_clear(xf_backoffs *backoffs, const xf_allocator *allocator);

xf_backoff xf_backoff_find(const xf_backoffs *backoffs, uint64_t hash, uint64_t now_ns);
void xf_backoff_note(xf_backoffs *backoffs, uint64_t hash, xf_backoff backoff, uint64_t now_ns,
                     const xf_allocator *allocator);
void xf_backoff_forget(xf_backoffs *backoffs, uint64_t hash, const xf_allocator *allocator);

#endif
