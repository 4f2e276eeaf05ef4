#include "base/reserved.h"

static const char prefix[] = XF_RESERVED_PREFIX, digits[] = "0123456789abcdef";

enum {
    PREFIX_SIZE = sizeof prefix - 1
};

bool xf_reserved_number(const void *data, size_t size, xf_reserved_kind kind, uint64_t *number) {
    const char *text = data;
    if (!xf_is_reserved_key(data, size) || text[PREFIX_SIZE] != (char)kind)
        return false;
    *number = 0;
    for (size_t at = PREFIX_SIZE + 1; at < size; at++) {
        const char *digit = text[at] ? strchr(digits, text[at]) : NULL;
        if (!digit)
            return false;
        *number = *number << 4 | (uint64_t)(digit - digits);
    }
    return true;
}

void xf_reserved_name(xf_reserved_kind kind, uint64_t number, char name[XF_RESERVED_KEY_SIZE]) {
    memcpy(name, prefix, PREFIX_SIZE);
    name[PREFIX_SIZE] = (char)kind;
    for (size_t at = XF_RESERVED_KEY_SIZE - 1; at > PREFIX_SIZE; at--, number >>= 4)
        name[at] = digits[number & 15];
}
