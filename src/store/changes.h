/* Counts the changes that reach many keys at once: a write of a tag, and a clear. Whatever keeps a
 * record in the process notes the count before it asks for the record, and can then tell in a few
 * loads whether such a change has touched it since. A change is noted after its write is over. */
#ifndef XF_STORE_CHANGES_H
#define XF_STORE_CHANGES_H

#include "store/view.h"

enum {
    XF_TAG_STRIPES = 1024 /* tags that share one only drop each other's copies */
};

/* Zeroed is ready. */
typedef struct xf_changes {
    _Atomic uint64_t count;
    _Atomic uint64_t of_all; /* these two are the count as of the latest such change */
    _Atomic uint64_t of_tag[XF_TAG_STRIPES];
} xf_changes;

void xf_changes_note_tag(xf_changes *changes, uint64_t hash);
void xf_changes_note_all(xf_changes *changes);

bool xf_tags_unchanged_since(const xf_changes *changes, const void *record, size_t value_size,
                             uint64_t count);

static inline bool xf_unchanged_since(const xf_changes *changes, const void *record,
                                      size_t value_size, uint64_t count) {
    return XF_LIKELY(atomic_load(&changes->count) == count) ||
           (atomic_load(&changes->of_all) <= count &&
            (xf_record_is_plain(record) ||
             xf_tags_unchanged_since(changes, record, value_size, count)));
}

#endif
