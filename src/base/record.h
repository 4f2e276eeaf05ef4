/* The record format. Integers are little-endian; docs/format.md is its specification.
 *
 *    0  version          7  stale_ms (5)    16  written_ns (8), which is also the id
 *    1  kind            12  delta_us (4)    24  expiry_ns (8)
 *    2  ttl_ms (5)                          32  the value, then a zero byte
 *
 * A record that leaves the process ends with an 8-byte checksum. It skips the expiry, which a
 * backend rewrites in place; the expiry is checked against the TTL instead.
 *
 * Version 2 is written only for a record with tags, or one that is kept for longer than it may be
 * served. After the zero byte it has padding to a
 * multiple of 8, then sections, and always room for the checksum. A section is a type (2), flags
 * (2), a size (4), and that many bytes, padded likewise. The last section has type 0 and no bytes,
 * and its size field holds the size of the value. */
#ifndef XF_BASE_RECORD_H
#define XF_BASE_RECORD_H

#include "base/bytes.h"
#include "base/clock.h"

#include <stdbool.h>
#include <xfetch/backend.h>

enum {
    XF_RECORD_PLAIN = 1, /* the two versions */
    XF_RECORD_SECTIONED = 2,
    XF_RECORD_VALUE = 'v',
    XF_RECORD_NOT_FOUND = 'n',
    XF_RECORD_OVERHEAD = XFETCH_RECORD_HEADER_SIZE + 1,
    XF_RECORD_CHECKSUM_SIZE = 8,
    XF_RECORD_SECTION_TAGS = 1, /* the type of the section that holds them */
    XF_RECORD_TAG_SIZE = 24,
    XF_MOST_TAGS = 4096
};

/* Longer durations are stored as this, which is 34 years. The expiry alone holds the exact TTL. */
#define XF_RECORD_MAX_MS (((uint64_t)1 << 40) - 1)

typedef struct xf_header {
    bool not_found;
    uint64_t ttl_ms;
    uint64_t stale_ms; /* how long the record is kept after its expiry */
    uint64_t delta_ns;
    uint64_t written_ns;
    unsigned repeat; /* not 0 if another record of the key may have been written at that time */
} xf_header;

/* A tag as a record carries it. The nonces are 0 in a result that never leaves the process. */
typedef struct xf_record_tag {
    uint64_t hash, hard, soft;
} xf_record_tag;

typedef struct xf_record_tags {
    const unsigned char *bytes;
    size_t count;
} xf_record_tags;

/* Writes all but the value, which is already in place. */
void xf_record_seal(unsigned char *record, size_t value_size, const xf_header *header,
                    bool checksum);

/* Whether bytes from outside the process are a whole record that this release understands. */
bool xf_record_verify(const void *record, size_t size);
/* The same, but for the checksum. */
bool xf_record_is_well_formed(const void *record, size_t size);

/* A record with tags is made in three steps. Allocate the size that the first gives, and that of
 * any sections that the record already has. Begin it as a copy of that record, which gives the
 * place to put the tags. Then finish it. */
size_t xf_record_tagged_size(size_t value_size, size_t tag_count);
size_t xf_record_sections_size(const void *record, size_t value_size);
unsigned char *xf_record_begin_tagged(unsigned char *record, const void *from, size_t value_size,
                                      size_t tag_count);
void xf_record_put_tag(unsigned char *tags, size_t index, xf_record_tag tag);
void xf_record_finish_tagged(unsigned char *record, size_t size, bool checksum);

/* Makes a copy of a plain record that is kept for `keep_ms` after its expiry. Backends read that
 * from `stale_ms`, so the time for which it may be served moves to a section. */
size_t xf_record_retained_size(size_t value_size);
void xf_record_retain(unsigned char *record, const void *plain, size_t value_size, uint64_t keep_ms,
                      bool checksum);

/* How long after its expiry a record may be served. */
uint64_t xf_record_window_ms(const void *record, size_t value_size);

/* These two are for a sound record of version 2. */
xf_record_tags xf_record_find_tags(const void *record, size_t value_size);
size_t xf_record_sectioned_size(const void *record, size_t value_size);

/* Makes a record stale as of `now_ns`, unless it expired earlier. */
void xf_record_expire(unsigned char *record, uint64_t now_ns);

/* Ends a record's TTL at `expiry_ns` at the latest. It also clears the recompute time, since a
 * short life would otherwise be spent on early refreshes. The checksum no longer matches. */
void xf_record_shorten(unsigned char *record, uint64_t expiry_ns);

static inline uint64_t xf_record_field(const void *record, size_t offset, size_t size) {
    return xf_load_le((const unsigned char *)record + offset, size);
}

static inline bool xf_record_is_plain(const void *record) {
    return xf_record_field(record, 0, 1) == XF_RECORD_PLAIN;
}

/* Whether a record is of version 1 and no not-found, with one comparison. */
static inline bool xf_record_is_plain_value(const void *record) {
    return xf_record_field(record, 0, 2) == (XF_RECORD_PLAIN | XF_RECORD_VALUE << 8);
}

/* For a sound record of `size` bytes. Version 1 has a checksum only if it left the process. */
static inline size_t xf_record_value_size(const void *record, size_t size, bool checksum) {
    if (XF_LIKELY(xf_record_is_plain(record)))
        return size - XF_RECORD_OVERHEAD - (checksum ? XF_RECORD_CHECKSUM_SIZE : 0);
    return (size_t)xf_record_field(record, size - XF_RECORD_CHECKSUM_SIZE - 4, 4);
}

static inline xf_record_tag xf_record_tag_at(xf_record_tags tags, size_t index) {
    const unsigned char *at = tags.bytes + index * XF_RECORD_TAG_SIZE;
    return (xf_record_tag){xf_load_le(at, 8) | 1, xf_load_le(at + 8, 8), xf_load_le(at + 16, 8)};
}

static inline bool xf_record_not_found(const void *record) {
    return xf_record_field(record, 1, 1) == XF_RECORD_NOT_FOUND;
}

static inline uint64_t xf_record_ttl_ms(const void *record) {
    return xf_record_field(record, 2, 8) & XF_RECORD_MAX_MS;
}

static inline uint64_t xf_record_stale_ms(const void *record) {
    return xf_record_field(record, 7, 8) & XF_RECORD_MAX_MS;
}

static inline uint64_t xf_record_delta_ns(const void *record) {
    return xf_record_field(record, 12, 4) * XF_US;
}

static inline uint64_t xf_record_written_ns(const void *record) {
    return xf_record_field(record, XFETCH_RECORD_ID_OFFSET, 8);
}

static inline uint64_t xf_record_id(const void *record) {
    return xf_record_written_ns(record);
}

static inline uint64_t xf_record_expiry_ns(const void *record) {
    return xf_record_field(record, XFETCH_RECORD_EXPIRY_OFFSET, 8) & ~XFETCH_RECORD_EXPIRED;
}

/* How long the record stays fresh; 0 when it is not. */
static inline uint64_t xf_record_left_ns(const void *record, uint64_t now_ns) {
    /* As a signed number, an expiry with XFETCH_RECORD_EXPIRED lies before every clock. */
    int64_t expiry_ns = (int64_t)xf_record_field(record, XFETCH_RECORD_EXPIRY_OFFSET, 8);
    return expiry_ns > (int64_t)now_ns ? (uint64_t)expiry_ns - now_ns : 0;
}

/* When no policy can serve the record any more. */
static inline uint64_t xf_record_death_ns(const void *record) {
    return xf_after_ms(xf_record_expiry_ns(record), xf_record_stale_ms(record));
}

static inline const void *xf_record_value(const void *record) {
    return (const unsigned char *)record + XFETCH_RECORD_HEADER_SIZE;
}

#endif
