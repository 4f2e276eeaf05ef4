#include "backends/redis/clock.h"

#include "base/buffer.h"
#include "base/record.h"

enum {
    OLDEST_SET_MS = 24 * 60 * 60 * 1000,
    NEGLIGIBLE_SKEW_MS = 50
};

void xf_clock_init(xf_server_clock *clock) {
    clock->wall_offset_ns = xf_clock_ns(CLOCK_REALTIME) - xf_now_ns();
    clock->offset_ns = clock->wall_offset_ns;
}

/* The server looked at its clock between the request and the reply, so a slow round trip proves
 * little and moves the offset little. */
void xf_clock_correct(xf_server_clock *clock, uint64_t sent_ns, uint64_t server_ns) {
    uint64_t now_ns = xf_now_ns(), offset_ns = clock->offset_ns;
    if (now_ns + offset_ns < server_ns)
        clock->offset_ns = server_ns - now_ns;
    else if (sent_ns + offset_ns > server_ns)
        clock->offset_ns = server_ns - sent_ns;
    if (clock->met_ns == 0)
        clock->met_ns = xf_now_ns();
}

bool xf_clock_restamp(const xf_server_clock *clock, const xf_allocator *allocator,
                      const xfetch_record *record, xfetch_record *copy) {
    /* A record with tags was made after its tags were read, and so on the server's clock. */
    if (record->size < XF_RECORD_OVERHEAD || !xf_record_is_plain(record->data))
        return true;
    uint64_t now_ns = xf_now_ns(), written_ns = xf_record_written_ns(record->data);
    uint64_t wall_ns = now_ns + clock->wall_offset_ns, server_ns = now_ns + clock->offset_ns;
    /* The library's own records have a random id where others have a time. */
    if (xf_distance(written_ns, wall_ns) > OLDEST_SET_MS * XF_MS ||
        written_ns > clock->met_ns + clock->wall_offset_ns ||
        xf_distance(wall_ns, server_ns) < NEGLIGIBLE_SKEW_MS * XF_MS ||
        xf_distance(written_ns, wall_ns) > xf_distance(written_ns, server_ns) ||
        !xf_record_verify(record->data, record->size))
        return true;

    const void *old = record->data;
    xf_header header = {.not_found = xf_record_not_found(old),
                        .ttl_ms = (xf_record_expiry_ns(old) - written_ns) / XF_MS,
                        .stale_ms = xf_record_stale_ms(old),
                        .delta_ns = xf_record_delta_ns(old),
                        .written_ns = xf_min(written_ns - wall_ns + server_ns, XF_NEVER)};
    unsigned char *bytes = xf_record_new(allocator, record->size, copy);
    if (!bytes)
        return false;
    memcpy(bytes, old, record->size);
    xf_record_seal(bytes, record->size - XF_RECORD_OVERHEAD - XF_RECORD_CHECKSUM_SIZE, &header,
                   true);
    return true;
}
