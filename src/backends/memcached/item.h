/* The memcached item, version 1. Integers are little-endian; docs/format.md is its specification.
 *
 *    0  "xfm", version     16  written_ns (8)     39  ttl_s (3)
 *    4  flags              24  lease_ms (5)       42  failures (2)
 *    5  key_size (3)       29  backoff_ms (5)     44  error (4)
 *    8  token (8)          34  remember_ms (5)    48  the record, if any; then the key, if hashed
 *
 * The header has one size, so a record that fits can always be leased, and it keeps the record
 * aligned. Durations count from written_ns, on the writer's wall clock. Nothing here does I/O or
 * reads a clock. */
#ifndef XF_MEMCACHED_ITEM_H
#define XF_MEMCACHED_ITEM_H

#include "backends/common/rules.h"

#include <stdbool.h>

enum {
    XF_ITEM_HEADER_SIZE = 48,
    XF_PARTS_FIELDS_SIZE = 16,
    XF_MOST_PARTS = 1024,
    XF_LARGEST_IN_PARTS = 65 << 20, /* a record with a value of 64 MiB and any tags */
    /* memcached takes a longer TTL for a date, which would depend on its clock being right. */
    XF_LONGEST_TTL_S = 30 * 24 * 3600,
    XF_STAMPED_SIZE = 4096 /* a smaller record costs about as much to fetch as to ask about */
};

/* Says where a record is that no item could hold. The key's item has only the record's header, and
 * then these fields; the rest of the record is in items that are named after the nonce. */
typedef struct xf_parts {
    uint64_t nonce; /* 0 without parts */
    uint32_t record_size, part_size;
} xf_parts;

static inline size_t xf_parts_count(xf_parts parts) {
    return (parts.record_size - XFETCH_RECORD_HEADER_SIZE - 1) / parts.part_size + 1;
}

/* A zeroed item is a key with nothing. */
typedef struct xf_item {
    const unsigned char *record;
    size_t record_size; /* 0 without a record */
    uint64_t keep_s;    /* how long the server must keep the record, or XF_NEVER */
    xf_parts parts;     /* with these, `record` is only the header */

    uint64_t token; /* 0 without one. It may have outlived its lease. */
    uint64_t lease_ms, backoff_ms;
    uint64_t remember_ms; /* how long `failures` counts */
    unsigned failures;
    int error;

    /* Set by xf_item_apply for the write that follows it. */
    const unsigned char *addition; /* the last `addition_size` of `record_size` bytes are here */
    size_t addition_size;
    bool expires; /* the record is to be written with xf_record_expire applied */
    bool stamped; /* the lease can be renewed without the value */

    /* Set by xf_item_parse for xf_item_age. */
    uint64_t written_ns, written_ttl_s;
    bool lasting;
} xf_item;

/* Reads an item that must end with `key`, which is empty unless the name is hashed. Returns false,
 * and an item with nothing, for foreign data. The record points into `bytes`. */
bool xf_item_parse(const unsigned char *bytes, size_t size, const void *key, size_t key_size,
                   xf_item *item);

/* Leaves in each duration of a parsed item what is left of it, given the wall clock and what the
 * server says is left of the item's TTL. */
void xf_item_age(xf_item *item, uint64_t now_ns, uint64_t ttl_left_s);

/* The keep_s that makes memcached hold a record for at least `keep_ms`. */
uint64_t xf_item_keep_s(uint64_t keep_ms);

/* Whether the item holds nothing worth storing. */
bool xf_item_empty(const xf_item *item);

/* Writes the header, and returns the TTL to store the item with: never a date, and 0 for ever. */
uint64_t xf_item_seal(const xf_item *item, size_t key_size, uint64_t now_ns,
                      unsigned char header[XF_ITEM_HEADER_SIZE]);
void xf_item_seal_parts(xf_parts parts, unsigned char fields[XF_PARTS_FIELDS_SIZE]);

/* Makes an aged item what the operation would leave, and fills in the operation's outcome. `room`
 * is the largest record that the server takes. A stored record is borrowed from the operation. */
xf_change xf_item_apply(xf_item *item, size_t room, uint64_t now_ns, xfetch_operation *operation);

/* A lease on a large item is renewed without moving the item. Every reader takes an item to be no
 * older than the server's countdown of its TTL allows, so putting the TTL back renews the lease, to
 * within a second. The holder must first know that the item is still its own, and what that TTL
 * was. Both are in the item's stamp, which is kept in its client flags and can be read without the
 * value. Any other write of the item clears the stamp. */

/* The client flags of an item that is stored for `ttl_s`. */
uint32_t xf_item_stamp(const xf_item *item, uint64_t ttl_s);

/* The TTL that renews `lease` on an item with this stamp, or 0 if the item does not hold such a
 * lease. One foreign stamp in twenty million passes, so a commit never relies on this. */
uint64_t xf_stamp_ttl_s(uint32_t stamp, uint64_t ttl_left_s, const xfetch_lease *lease);

#endif
