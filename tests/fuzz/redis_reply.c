/* Any bytes as a server's replies, given to every function that reads one. The replies must not
 * depend on how the network cut the bytes up. */
#include "backends/redis/answers.h"
#include "base/clock.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition) {
    if (!condition)
        abort();
}

static void check_topology(xf_reply *reply) {
    static const xf_address from = {"::1", 6379};
    xf_redirect redirect;
    if (xf_parse_redirect(reply, &from, &redirect))
        require(redirect.slot < XF_SLOTS && redirect.to.port != 0 && redirect.to.host[0]);
    xf_address master;
    if (xf_parse_master(reply, &from, &master))
        require(master.port != 0 && master.host[0]);
    xf_slot_range range;
    if (xf_parse_slot_range(reply, &from, &range))
        require(range.first <= range.last && range.last < XF_SLOTS && range.master.port != 0);
}

static void check_answers(xf_reply *reply) {
    xf_quoted refusal = xf_parse_refusal(reply);
    for (const char *at = refusal.text; *at; at++)
        require(*at >= ' ' && *at <= '~');
    uint64_t time_ns = 0;
    require(!xf_parse_time(reply, &time_ns) || time_ns <= XF_NEVER);

    xfetch_operation operation = {0};
    bool answered = xf_parse_acquire(reply, &operation);
    xfetch_lease lease = operation.lease;
    require(answered == (lease.answer != XFETCH_LEASE_UNKNOWN));
    require((lease.answer == XFETCH_LEASE_FOUND) ==
            (lease.record.size >= XFETCH_RECORD_HEADER_SIZE));
    xf_record_drop(&lease.record);
}

/* Returns how many items the whole replies had. */
static size_t read_in_pieces(xf_text rest, size_t piece_size) {
    xf_allocator allocator = xf_allocator_of(NULL);
    xf_reply_reader reader;
    xf_reader_init(&reader, &allocator);
    size_t items = 0;
    xf_reading reading = XF_READ_MORE;
    while (reading == XF_READ_DONE || (reading == XF_READ_MORE && rest.size > 0)) {
        xf_text piece = {rest.data, reading == XF_READ_DONE ? 0 : xf_min(piece_size, rest.size)};
        const char *start = piece.data;
        reading = xf_reader_next(&reader, &piece);
        rest = xf_text_skip(rest, (size_t)(piece.data - start));
        if (reading == XF_READ_DONE) {
            require(xf_reply_after(reader.items) == reader.items + reader.count);
            items += reader.count;
            check_topology(reader.items);
            check_answers(reader.items);
        }
    }
    require(reading != XF_READ_NO_MEMORY);
    xf_reader_destroy(&reader);
    return items;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size > 0) {
        xf_text text = {(const char *)data, size};
        require(read_in_pieces(text, size) == read_in_pieces(text, 1 + size % 7));
    }
    return 0;
}
