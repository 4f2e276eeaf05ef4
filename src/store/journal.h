/* The journal lists the latest writes of tags. A recompute puts a bookmark in it before its
 * callback runs, and looks at what has been added since before it stores. That catches a write of a
 * tag that the callback had yet to name. docs/tags.md gives the whole protocol.
 *
 * On a backend with leases, the journal is a ring of pages there, and a head that names the newest.
 * Writers append to that page, so they do not take turns. Each page has a random id and the id of
 * the one before it, so a reader notices any that was lost or replaced. A process has one read of
 * the journal and one append in flight at most, and those who come meanwhile share the next.
 *
 * On any other backend, it is a table in this process. */
#ifndef XF_STORE_JOURNAL_H
#define XF_STORE_JOURNAL_H

#include "store/records.h"
#include "store/tagset.h"

/* Where each tag was last written. Zeroed is empty. */
typedef struct xf_tag_writes {
    struct xf_tag_write *slots;
    size_t size, count;
} xf_tag_writes;

/* Those who wait to read the journal, or to add to it. One leads, and works for several. */
typedef struct xf_journal_queue {
    bool busy;
    xf_link waiting;
    xf_link served; /* only the leader uses it */
} xf_journal_queue;

/* One who is in such a queue. */
typedef struct xf_ticket {
    xf_link link;
    xf_access *access;
    bool leads;
    xfetch_status status;
} xf_ticket;

typedef struct xf_journal {
    xf_records *records;
    xf_mutex mutex; /* guards the rest */

    /* In the backend. */
    xf_journal_queue reads, adds;
    uint64_t last_page; /* that the head was seen to name. Only the reader uses it. */

    /* In this process. */
    xf_link bookmarks;   /* oldest first */
    uint64_t end, floor; /* the next position, and the first that is known */
    xf_tag_writes writes;
} xf_journal;

typedef struct xf_bookmark {
    xf_ticket ticket;
    uint64_t position;
    uint64_t page_id;       /* 0 if the journal could not be read */
    const xf_tag_set *tags; /* to check; or NULL, to be set */
    xf_verdict verdict;
} xf_bookmark;

typedef struct xf_addition {
    xf_ticket ticket;
    uint64_t entry;
} xf_addition;

void xf_journal_init(xf_journal *journal, xf_records *records);

/* A routine. It starts the journal if there is none. */
bool xf_bookmark_set(xf_journal *journal, xf_access *access, xf_bookmark *bookmark);

/* A routine that gives `bookmark->verdict` on the writes of these tags since it was set. */
bool xf_bookmark_check(xf_journal *journal, xf_access *access, xf_bookmark *bookmark,
                       const xf_tag_set *tags);

/* Every bookmark that was set must be removed. */
void xf_bookmark_remove(xf_journal *journal, xf_bookmark *bookmark);

/* A routine that adds a write of a tag, with the outcome in `addition->ticket.status`. */
bool xf_journal_add(xf_journal *journal, xf_access *access, xf_addition *addition, uint64_t hash,
                    bool hard);

#endif
