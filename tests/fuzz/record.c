/* Fuzzes both versions of the record: any bytes as a record, any bytes as the sections of one, and
 * any header, value and tags sealed into one. */
#include "base/record.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum {
    FRAME_SIZE = XF_RECORD_OVERHEAD + XF_RECORD_CHECKSUM_SIZE,
    RECIPE_SIZE = 48
};

static void require(bool holds) {
    if (!holds)
        abort();
}

static void read_sections(const unsigned char *record, size_t size, size_t value_size) {
    xf_record_tags tags = xf_record_find_tags(record, value_size);
    require(xf_record_sectioned_size(record, value_size) == size && tags.count <= XF_MOST_TAGS);
    require(tags.bytes + tags.count * XF_RECORD_TAG_SIZE <=
            record + size - XF_RECORD_CHECKSUM_SIZE);
    for (size_t i = 0; i < tags.count; i++)
        require(xf_record_tag_at(tags, i).hash != 0);
}

/* What the engine relies on in a record that has passed verification. */
static void read_record(const unsigned char *record, size_t size) {
    const unsigned char *value = xf_record_value(record);
    uint64_t expiry_ns = xf_record_expiry_ns(record), now_ns = xf_record_written_ns(record);
    size_t value_size = xf_record_value_size(record, size, true);
    require(size >= FRAME_SIZE && value_size <= size - FRAME_SIZE);
    require(value[value_size] == 0 && now_ns <= XF_NEVER);
    if (!xf_record_is_plain(record))
        read_sections(record, size, value_size);
    require(xf_record_death_ns(record) >= expiry_ns && xf_record_death_ns(record) <= XF_NEVER);
    require(xf_record_left_ns(record, expiry_ns) == 0);
    require(xf_record_ttl_ms(record) == XF_RECORD_MAX_MS ||
            xf_record_left_ns(record, now_ns) <= xf_record_ttl_ms(record) * XF_MS);
}

/* Frees the plain record. */
static unsigned char *add_tags(unsigned char *plain, size_t value_size, size_t count, size_t size) {
    unsigned char *record = malloc(size);
    require(record != NULL);
    unsigned char *room = xf_record_begin_tagged(record, plain, value_size, count);
    for (size_t i = 0; i < count; i++)
        xf_record_put_tag(room, i, (xf_record_tag){2 * i + 1, i, ~i});
    xf_record_finish_tagged(record, size, true);
    xf_record_tags tags = xf_record_find_tags(record, value_size);
    require(tags.count == count && xf_record_tag_at(tags, count - 1).hard == count - 1);
    free(plain);
    return record;
}

/* Random bytes never have a right checksum, so the input also serves as a recipe for a record. */
static void seal_and_damage(const uint8_t *recipe, size_t value_size) {
    xf_header header = {.ttl_ms = xf_load_le(recipe, 8) & XF_NEVER,
                        .stale_ms = xf_load_le(recipe + 8, 8) & XF_NEVER,
                        .delta_ns = xf_load_le(recipe + 16, 8) & XF_NEVER,
                        .written_ns = xf_load_le(recipe + 24, 8) & XF_NEVER,
                        .not_found = recipe[47] & 1};
    size_t size = FRAME_SIZE + value_size;
    unsigned char *record = malloc(size);
    require(record != NULL);
    memcpy(record + XFETCH_RECORD_HEADER_SIZE, recipe + RECIPE_SIZE, value_size);
    xf_record_seal(record, value_size, &header, true);
    size_t tag_count = recipe[45] % 8;
    if (tag_count > 0) {
        size = xf_record_tagged_size(value_size, tag_count);
        record = add_tags(record, value_size, tag_count, size);
    }
    require(xf_record_verify(record, size));
    require(xf_record_value_size(record, size, true) == value_size &&
            memcmp(xf_record_value(record), recipe + RECIPE_SIZE, value_size) == 0);
    read_record(record, size);
    require(xf_record_not_found(record) == header.not_found &&
            xf_record_id(record) == header.written_ns &&
            xf_record_ttl_ms(record) == xf_min(header.ttl_ms, XF_RECORD_MAX_MS) &&
            xf_record_stale_ms(record) == xf_min(header.stale_ms, XF_RECORD_MAX_MS) &&
            xf_record_delta_ns(record) <= header.delta_ns);

    xf_record_expire(record, xf_load_le(recipe + 32, 8) & XF_NEVER);
    require(xf_record_verify(record, size) && xf_record_left_ns(record, 0) == 0);

    size_t at = (size_t)xf_load_le(recipe + 40, 4) % size;
    record[at] ^= (unsigned char)(1 << recipe[44] % 8);
    if (xf_record_verify(record, size)) {
        require(at >= XFETCH_RECORD_EXPIRY_OFFSET && at < XFETCH_RECORD_HEADER_SIZE);
        read_record(record, size);
    }
    free(record);
}

/* Gives the bytes a sound header and checksum, so that only the sections are in question. */
static void frame_as_version_2(const uint8_t *body, size_t body_size) {
    size_t size = XFETCH_RECORD_HEADER_SIZE + body_size + XF_RECORD_CHECKSUM_SIZE;
    unsigned char *record = calloc(1, size);
    require(record != NULL);
    record[0] = XF_RECORD_SECTIONED;
    record[1] = XF_RECORD_VALUE;
    memcpy(record + XFETCH_RECORD_HEADER_SIZE, body, body_size);
    xf_record_finish_tagged(record, size, true);
    if (xf_record_verify(record, size))
        read_record(record, size);
    free(record);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    frame_as_version_2(data, size);
    if (xf_record_verify(data, size))
        read_record(data, size);
    if (size >= RECIPE_SIZE)
        seal_and_damage(data, size - RECIPE_SIZE);
    return 0;
}
