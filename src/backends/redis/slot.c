#include "backends/redis/slot.h"

static unsigned char joined_at(xf_text prefix, xf_text key, size_t at) {
    return (unsigned char)(at < prefix.size ? prefix.data[at] : key.data[at - prefix.size]);
}

static size_t joined_find(xf_text prefix, xf_text key, size_t from, unsigned char wanted) {
    while (from < prefix.size + key.size && joined_at(prefix, key, from) != wanted)
        from++;
    return from;
}

unsigned xf_slot_of(xf_text prefix, xf_text key) {
    size_t start = 0, end = prefix.size + key.size;
    size_t open = joined_find(prefix, key, 0, '{'), close = joined_find(prefix, key, open, '}');
    if (close < end && close > open + 1) {
        start = open + 1;
        end = close;
    }
    /* CRC-16/XMODEM, a byte at a time. */
    unsigned crc = 0;
    for (size_t i = start; i < end; i++) {
        unsigned top = (crc >> 8 ^ joined_at(prefix, key, i)) & 0xff;
        top ^= top >> 4;
        crc = (crc << 8 ^ top << 12 ^ top << 5 ^ top) & 0xffff;
    }
    return crc % XF_SLOTS;
}
