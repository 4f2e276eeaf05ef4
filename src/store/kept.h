/* What a process keeps in its own memory beside a backend. A cache that needs none pays nothing.
 *
 * - Near copies of the backend's records, for `near_ms`. near.h makes them.
 * - Results that could not go to the backend, for `outage_ms`, so that a hot key is not recomputed
 *   back to back. They all go when their server returns, and are never written to it.
 * - Hints: the tags that a key had, so that its next read can ask for them in the same round trip.
 * - Objects whose records have no near copy to carry them, each with a copy of its record.
 *
 * A write of a key drops what is kept for it. A write of a tag, or a clear, is only counted as a
 * change, after it is over. Each copy has the count from before its record was asked for, and a few
 * loads tell whether a change has touched it since. */
#ifndef XF_STORE_KEPT_H
#define XF_STORE_KEPT_H

#include "store/records.h"
#include "store/tagset.h"

typedef struct xf_kept {
    xf_records *records;
    xf_memory *copies;            /* NULL without near copies */
    _Atomic(xf_memory *) results; /* and hints and objects; made when it is first needed */
    atomic_bool has_objects;      /* or may have */

    alignas(XF_CACHE_LINE) _Atomic uint64_t changes;
    _Atomic uint64_t all_changed;           /* the count at the latest change of every key */
    _Atomic(struct xf_tag_change *) by_tag; /* made at the first change of a tag */
    xf_mutex changing;                      /* guards writes of those three */
} xf_kept;

/* The label of a near copy. Its times are on the clock of xf_near_now_ns. */
typedef struct xf_near_label {
    _Atomic uint64_t refill_ns; /* when to fetch the next copy; `until_ns` once that has begun */
    _Atomic uint64_t changes;
    uint64_t clock_offset; /* from that clock to the records', modulo 2^64 */
    uint64_t until_ns;
    _Atomic uint64_t held_ns; /* another process is refreshing it, so do not ask before then */
} xf_near_label;

/* For a zeroed struct. Without memory it returns false. */
bool xf_kept_init(xf_kept *kept, xf_records *records);
void xf_kept_after_fork(xf_kept *kept);
void xf_kept_destroy(xf_kept *kept);

/* ---- Writes ---- */

/* Keeps the answers that are on their way from leaving a copy. Returns the key's shard, locked. */
xf_shard *xf_kept_overtake(xf_kept *kept, xf_key key);

/* The first of these overtakes them too. */
void xf_kept_drop_copy(xf_kept *kept, xf_key key);
void xf_kept_drop_result(xf_kept *kept, xf_key key);
void xf_kept_drop_object(xf_kept *kept, xf_key key);
void xf_kept_note_tag(xf_kept *kept, uint64_t hash);
void xf_kept_note_all(xf_kept *kept);
void xf_kept_clear(xf_kept *kept);

/* Whether no change since `*changes` has touched a record of version 2. If so, it brings that up to
 * date. */
bool xf_kept_check(xf_kept *kept, const void *record, size_t size, _Atomic uint64_t *changes);

static inline bool xf_kept_is_current(xf_kept *kept, const xfetch_record *copy,
                                      _Atomic uint64_t *changes) {
    uint64_t seen = atomic_load(changes);
    return XF_LIKELY(atomic_load(&kept->changes) == seen) ||
           (xf_record_is_plain(copy->data) ? atomic_load(&kept->all_changed) <= seen
                                           : xf_kept_check(kept, copy->data, copy->size, changes));
}

/* ---- Copies ---- */

/* Prepares a copy of a record for a table in memory. Returns the place of its label, or NULL. The
 * copy has the record's object, if that fits. */
void *xf_prepare_copy(xf_kept *kept, xf_memory *memory, xf_key key, const xf_view *view,
                      xf_entry **entry);

/* ---- Results through an outage ---- */

/* Keeps a result until `until_ns`, if the access has met an outage and its claim still holds.
 * `changes` is the count from before the callback. */
void xf_keep_result(xf_kept *kept, xf_access *access, const xf_view *result, uint64_t changes,
                    uint64_t until_ns);

/* Pins the key's result, fresh or not, if the outage that it met is still going on. */
bool xf_find_result(xf_kept *kept, const xf_access *access, xf_view *result);

/* The id of such a result, or 0. */
static inline uint64_t xf_result_id(xf_kept *kept, const xf_access *access) {
    xf_view result = {0};
    uint64_t id = xf_find_result(kept, access, &result) ? xf_view_id(&result) : 0;
    xf_view_drop(&result);
    return id;
}

/* ---- Objects ---- */

/* A reference to the object of any entry that has the view's record, or NULL. In memory, the view
 * must be one that was read. */
xf_object *xf_kept_object(xf_kept *kept, xf_key key, const xf_view *view);

/* Gives such an entry another object. XFETCH_BUSY means that the entry was replaced meanwhile. */
xfetch_status xf_keep_object(xf_kept *kept, xf_key key, const xf_view *view, xf_object *object,
                             uint64_t now_ns);

/* ---- Hints ---- */

void xf_keep_hint(xf_kept *kept, const xf_access *access, const xf_view *view);
void xf_drop_hint(xf_kept *kept, const xf_access *access);

/* The caller drops `pin` when it has done with the tags. */
xf_record_tags xf_find_hint(xf_kept *kept, const xf_access *access, xfetch_record *pin);

#endif
