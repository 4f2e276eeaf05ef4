/* Reads of a user's key that give only what may be served, and the tags that a result gets on its
 * way to the backend. A record counts as absent when one of its tags is gone, changed or cannot be
 * read, and as stale when one has been expired. */
#ifndef XF_STORE_TAGS_H
#define XF_STORE_TAGS_H

#include "store/writes.h"

/* Which of the records that the process keeps may answer a read. */
typedef enum xf_copies {
    XF_NO_COPIES,
    XF_OUTAGE_COPIES, /* results that were kept through an outage */
    XF_ANY_COPIES     /* near copies too */
} xf_copies;

/* What one caller has learned of one key. */
typedef struct xf_read {
    xf_write write; /* for making an unconfirmed one good. It has the access. */
    xf_copies copies;

    xf_view view;   /* the latest record that was read; a read that fails leaves it alone */
    bool from_copy; /* it did not come from the backend just now */
    bool is_kept;   /* it is a result from an outage */
    xf_verdict verdict;
    uint64_t seen_id, seen_stamp; /* of the latest record, even one that was not usable */
} xf_read;

/* Makes what the access has fetched, which may be nothing, the latest record. */
static inline void xf_adopt_fetched(xf_read *read) {
    xf_view_move(&read->view, &read->write.access->fetched);
    read->from_copy = false;
    read->is_kept = false;
    read->seen_stamp = xf_view_stamp(&read->view);
    if (read->view.header)
        read->seen_id = xf_view_id(&read->view);
}

/* A routine that leaves the record in the access's `fetched`. It fails for a key whose write
 * xf_confirm could not make good. */
bool xf_fetch_checked(xf_read *read);

/* A routine, for a record that is already there. It drops one that is dead. */
bool xf_check_fetched(xf_read *read);

/* A routine for the whole of a read: it confirms, fetches and adopts. */
bool xf_read_checked(xf_read *read);

/* After a read that gave nothing fresh: makes the key's result from an outage the latest record, if
 * it is fresh, or if the read gave nothing but an older copy. Returns whether it is fresh. */
bool xf_recall_result(xf_read *read);

/* Checks a record's tags, if that takes no waiting. XF_TAGS_EXPIRED makes the view stale. */
xf_verdict xf_check_by_peeking(xf_writes *writes, unsigned lane, xf_view *view);

/* The same from what each of its tags' keys holds, which the caller has read. */
xf_verdict xf_check_against(xf_view *view, const xf_view *keys);

/* In memory, a tagged record notes in the place of its checksum that its tags were found current.
 * The note lasts until any tag is written. */
static inline _Atomic uint64_t *xf_tags_note_of(const xfetch_record *record) {
    return (void *)((char *)record->data + record->size - sizeof(uint64_t));
}

static inline uint64_t xf_tags_note(const xf_kept *kept) {
    return atomic_load(&kept->changes) + 1;
}

/* A routine for a result with tags. It reads their keys, which it creates or keeps alive as needed,
 * and then the journal. It puts the nonces in `tags`, and leaves a verdict in the bookmark. */
bool xf_check_result(xf_write *write, const xf_view *result, xf_tag_set *tags,
                     xf_bookmark *bookmark);

/* Replaces a result with a record that carries the tags. Without `known` it has no nonces, and can
 * only be kept in the process. Returns false without memory. */
bool xf_tag_result(const xf_access *access, xf_view *result, const xf_tag_set *tags, bool known);

#endif
