/* The journal lists the latest writes of tags. A recompute notes where it stands before its
 * callback runs, and looks at what has been added since before it stores. That catches a write of a
 * tag that the callback had yet to name. docs/tags.md gives the whole protocol.
 *
 * On a backend with `perform`, the journal is in the backend. Its head is one key, which holds an
 * epoch, a sequence number and the newest entries. Older entries move to a ring of chunks, so that
 * the head stays small. A process has one read and one append of the head in flight at most, and
 * those who come meanwhile share the next.
 *
 * On any other backend, it is a ring in this process. */
#ifndef XF_STORE_JOURNAL_H
#define XF_STORE_JOURNAL_H

#include "base/lock.h"
#include "store/op.h"

#ifndef XF_JOURNAL_LENGTH /* which the simulation shortens */
#define XF_JOURNAL_LENGTH 4096
#endif

enum {
    XF_JOURNAL_CHUNK = XF_JOURNAL_LENGTH < 128 ? XF_JOURNAL_LENGTH / 2 : 64
};

/* Operations that take turns to make one request for all of them. */
typedef struct xf_journal_queue {
    bool busy;
    xf_link waiting;
    xf_link served; /* by the request in flight, whose leader alone uses this */
} xf_journal_queue;

typedef struct xf_journal {
    xf_mutex mutex; /* guards the rest */
    xf_journal_queue reads, appends;
    uint64_t sequence;
    uint64_t *ring; /* NULL unless the journal is in this process and the cache has tags */
} xf_journal;

/* For a zeroed struct. */
void xf_journal_init(xf_journal *journal, uint64_t *ring);

/* The rest are routines. */

/* Notes where the journal stands in `op->journal`, and creates the journal if there is none. */
void xf_journal_begin(xf_op *op);

/* Raises `op->verdict` by what has been added since for any of `op->tags`. */
void xf_journal_check(xf_op *op);

/* Adds a write of a tag, unless there is no journal. The outcome is in `op->journal.status`. */
void xf_journal_append(xf_op *op, uint64_t hash, bool hard);

#endif
