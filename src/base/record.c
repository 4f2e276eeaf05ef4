#include "base/record.h"

#include "base/checksum.h"

enum {
    SECTION_HEADER_SIZE = 8,
    SECTION_END = 0, /* the types */
    SECTION_TAGS = XF_RECORD_SECTION_TAGS,
    SECTION_WINDOW = 2,
    WINDOW_SIZE = 8,
    REQUIRED = 1 /* a flag: a reader that does not know the type must refuse the record */
};

typedef struct section {
    unsigned type, flags;
    size_t size;
} section;

/* `covered` bytes follow the header: the value in version 1, and the sections too in version 2. */
static uint64_t checksum_of(const void *record, size_t covered) {
    uint64_t seed = xf_xxh64(record, XFETCH_RECORD_EXPIRY_OFFSET, 0);
    return xf_xxh64(xf_record_value(record), covered, seed);
}

/* ---- Sections ---- */

static size_t padded(size_t size) {
    return (size + 7) & ~(size_t)7;
}

static size_t first_section(size_t value_size) {
    return padded(XF_RECORD_OVERHEAD + value_size);
}

static size_t next_section(size_t at, section here) {
    return at + SECTION_HEADER_SIZE + padded(here.size);
}

static section section_at(const void *record, size_t at) {
    return (section){(unsigned)xf_record_field(record, at, 2),
                     (unsigned)xf_record_field(record, at + 2, 2),
                     (size_t)xf_record_field(record, at + 4, 4)};
}

static void put_section(unsigned char *at, section here) {
    xf_store_le(at, 2, here.type);
    xf_store_le(at + 2, 2, here.flags);
    xf_store_le(at + 4, 4, here.size);
}

/* The offset of the first section of a type, or else of the last section. */
static size_t find_section(const void *record, size_t value_size, unsigned type) {
    size_t at = first_section(value_size);
    for (section here = section_at(record, at); here.type != type && here.type != SECTION_END;
         here = section_at(record, at))
        at = next_section(at, here);
    return at;
}

xf_record_tags xf_record_find_tags(const void *record, size_t value_size) {
    size_t at = find_section(record, value_size, SECTION_TAGS);
    section tags = section_at(record, at);
    return (xf_record_tags){(const unsigned char *)record + at + SECTION_HEADER_SIZE,
                            tags.type == SECTION_TAGS ? tags.size / XF_RECORD_TAG_SIZE : 0};
}

size_t xf_record_sectioned_size(const void *record, size_t value_size) {
    return find_section(record, value_size, SECTION_END) + SECTION_HEADER_SIZE +
           XF_RECORD_CHECKSUM_SIZE;
}

/* `end` is the offset of the checksum. */
static bool sections_are_sound(const unsigned char *record, size_t end) {
    size_t last = end - SECTION_HEADER_SIZE;
    if (end % 8 != 0 || last < first_section(0))
        return false;
    section closing = section_at(record, last);
    if (closing.type != SECTION_END || closing.size > last - XF_RECORD_OVERHEAD ||
        record[XFETCH_RECORD_HEADER_SIZE + closing.size] != 0)
        return false;

    bool tagged = false;
    for (size_t at = first_section(closing.size); at < last;) {
        section here = section_at(record, at);
        if (here.type == SECTION_END || here.size > last - at - SECTION_HEADER_SIZE)
            return false;
        if (here.type == SECTION_TAGS ? tagged || here.size % XF_RECORD_TAG_SIZE != 0 ||
                                            here.size / XF_RECORD_TAG_SIZE > XF_MOST_TAGS
            : here.type == SECTION_WINDOW ? here.size != WINDOW_SIZE
                                          : here.flags & REQUIRED)
            return false;
        tagged |= here.type == SECTION_TAGS;
        at = next_section(at, here);
    }
    return true;
}

size_t xf_record_tagged_size(size_t value_size, size_t tag_count) {
    return first_section(value_size) + SECTION_HEADER_SIZE + tag_count * XF_RECORD_TAG_SIZE +
           SECTION_HEADER_SIZE + XF_RECORD_CHECKSUM_SIZE;
}

size_t xf_record_sections_size(const void *record, size_t value_size) {
    return xf_record_is_plain(record)
               ? 0
               : find_section(record, value_size, SECTION_END) - first_section(value_size);
}

/* Copies a record of either version, adds a section, and returns the place for its data. */
static unsigned char *add_section(unsigned char *record, const void *from, size_t value_size,
                                  section added) {
    size_t sections = xf_record_sections_size(from, value_size);
    size_t at = first_section(value_size) + sections;
    memset(record + at - 8, 0, 8);
    memcpy(record, from, sections > 0 ? at : XF_RECORD_OVERHEAD + value_size);
    record[0] = XF_RECORD_SECTIONED;
    put_section(record + at, added);
    put_section(record + next_section(at, added), (section){SECTION_END, 0, value_size});
    return record + at + SECTION_HEADER_SIZE;
}

unsigned char *xf_record_begin_tagged(unsigned char *record, const void *from, size_t value_size,
                                      size_t tag_count) {
    return add_section(record, from, value_size,
                       (section){SECTION_TAGS, REQUIRED, tag_count * XF_RECORD_TAG_SIZE});
}

size_t xf_record_retained_size(size_t value_size) {
    return xf_record_tagged_size(value_size, 0) + WINDOW_SIZE;
}

void xf_record_retain(unsigned char *record, const void *plain, size_t value_size, uint64_t keep_ms,
                      bool checksum) {
    section window = {SECTION_WINDOW, REQUIRED, WINDOW_SIZE};
    xf_store_le(add_section(record, plain, value_size, window), 8, xf_record_stale_ms(plain));
    xf_store_le(record + 7, 5, xf_min(keep_ms, XF_RECORD_MAX_MS));
    xf_record_finish_tagged(record, xf_record_retained_size(value_size), checksum);
}

uint64_t xf_record_window_ms(const void *record, size_t value_size) {
    size_t at = xf_record_is_plain(record) ? 0 : find_section(record, value_size, SECTION_WINDOW);
    if (at == 0 || section_at(record, at).type != SECTION_WINDOW)
        return xf_record_stale_ms(record);
    return xf_min(xf_record_field(record, at + SECTION_HEADER_SIZE, 8), xf_record_stale_ms(record));
}

void xf_record_put_tag(unsigned char *tags, size_t index, xf_record_tag tag) {
    unsigned char *at = tags + index * XF_RECORD_TAG_SIZE;
    xf_store_le(at, 8, tag.hash);
    xf_store_le(at + 8, 8, tag.hard);
    xf_store_le(at + 16, 8, tag.soft);
}

void xf_record_finish_tagged(unsigned char *record, size_t size, bool checksum) {
    size_t end = size - XF_RECORD_CHECKSUM_SIZE;
    xf_store_le(record + end, XF_RECORD_CHECKSUM_SIZE,
                checksum ? checksum_of(record, end - XFETCH_RECORD_HEADER_SIZE) : 0);
}

/* ---- Whole records ---- */

/* A repeat gets an id of its own, a few nanoseconds earlier. Its expiry stays, so its TTL is noted
 * as a millisecond longer. */
void xf_record_seal(unsigned char *record, size_t value_size, const xf_header *header,
                    bool checksum) {
    record[0] = XF_RECORD_PLAIN;
    record[1] = header->not_found ? XF_RECORD_NOT_FOUND : XF_RECORD_VALUE;
    xf_store_le(record + 2, 5, xf_min(header->ttl_ms + (header->repeat > 0), XF_RECORD_MAX_MS));
    xf_store_le(record + 7, 5, xf_min(header->stale_ms, XF_RECORD_MAX_MS));
    xf_store_le(record + 12, 4, xf_min(header->delta_ns / XF_US, UINT32_MAX));
    xf_store_le(record + XFETCH_RECORD_ID_OFFSET, 8,
                xf_distance(header->repeat, header->written_ns));
    xf_store_le(record + XFETCH_RECORD_EXPIRY_OFFSET, 8,
                xf_after_ms(header->written_ns, header->ttl_ms));
    record[XFETCH_RECORD_HEADER_SIZE + value_size] = 0;
    if (checksum)
        xf_store_le(record + XF_RECORD_OVERHEAD + value_size, XF_RECORD_CHECKSUM_SIZE,
                    checksum_of(record, value_size));
}

bool xf_record_is_well_formed(const void *record, size_t size) {
    const unsigned char *bytes = record;
    if (size < XF_RECORD_OVERHEAD + XF_RECORD_CHECKSUM_SIZE ||
        (bytes[1] != XF_RECORD_VALUE && bytes[1] != XF_RECORD_NOT_FOUND))
        return false;

    uint64_t written_ns = xf_record_written_ns(record), ttl_ms = xf_record_ttl_ms(record);
    if (written_ns > XF_NEVER || (ttl_ms < XF_RECORD_MAX_MS &&
                                  xf_record_expiry_ns(record) > xf_after_ms(written_ns, ttl_ms)))
        return false;

    size_t end = size - XF_RECORD_CHECKSUM_SIZE;
    return xf_record_is_plain(record)
               ? bytes[end - 1] == 0
               : bytes[0] == XF_RECORD_SECTIONED && sections_are_sound(bytes, end);
}

bool xf_record_verify(const void *record, size_t size) {
    if (!xf_record_is_well_formed(record, size))
        return false;
    size_t end = size - XF_RECORD_CHECKSUM_SIZE;
    size_t uncovered = xf_record_is_plain(record) ? XF_RECORD_OVERHEAD : XFETCH_RECORD_HEADER_SIZE;
    return xf_record_field(record, end, XF_RECORD_CHECKSUM_SIZE) ==
           checksum_of(record, end - uncovered);
}

void xf_record_expire(unsigned char *record, uint64_t now_ns) {
    xf_store_le(record + XFETCH_RECORD_EXPIRY_OFFSET, 8,
                xf_min(xf_record_expiry_ns(record), now_ns) | XFETCH_RECORD_EXPIRED);
}

void xf_record_shorten(unsigned char *record, uint64_t expiry_ns) {
    xf_store_le(record + 12, 4, 0);
    if (xf_record_left_ns(record, expiry_ns) > 0)
        xf_store_le(record + XFETCH_RECORD_EXPIRY_OFFSET, 8, expiry_ns);
}
