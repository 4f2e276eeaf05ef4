/* The memcached item, version 1. Integers are little-endian; docs/format.md is its specification.
 *
 *    0  "xfm", version     16  written_ns (8)     39  ttl_s (3)
 *    4  flags              24  lease_ms (5)       42  failures (2)
 *    5  key_size (3)       29  backoff_ms (5)     44  error (4)
 *    8  token (8)          34  remember_ms (5)    48  the record, if any; then the key, if hashed
 *
 * The header has one size, so a record that fits can always be leased, and it keeps the record
 * aligned. Durations count from written_ns, on the writer's wall clock. */
#ifndef XF_MEMCACHED_ITEM_H
#define XF_MEMCACHED_ITEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    XF_ITEM_HEADER_SIZE = 48
};

/* A zeroed item is a key with nothing. */
typedef struct xf_item {
    const unsigned char *record;
    size_t record_size; /* 0 without a record */
    uint64_t keep_s;    /* how long the server must keep the record, or XF_NEVER */

    uint64_t token; /* 0 without one. It may have outlived its lease. */
    uint64_t lease_ms, backoff_ms;
    uint64_t remember_ms; /* how long `failures` counts */
    unsigned failures;
    int error;

    /* Set by xf_item_apply for the write that follows it. */
    const unsigned char *addition; /* the last `addition_size` of `record_size` bytes are here */
    size_t addition_size;
    bool expires; /* the record is to be written with xf_record_expire applied */
    bool tagged;  /* the lease can be renewed without the value; see lease.h */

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

#endif
