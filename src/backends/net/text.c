#include "backends/net/text.h"

static bool is_space(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

bool xf_text_has(xf_text text, const char *part) {
    return memmem(text.data, text.size, part, strlen(part));
}

xf_text xf_text_trim(xf_text text) {
    while (text.size > 0 && is_space(text.data[0]))
        text = xf_text_skip(text, 1);
    while (text.size > 0 && is_space(text.data[text.size - 1]))
        text.size--;
    return text;
}

xf_text xf_text_cut(xf_text *rest, char separator) {
    const char *at = memchr(rest->data, separator, rest->size);
    xf_text first = {rest->data, at ? (size_t)(at - rest->data) : rest->size};
    *rest = xf_text_skip(*rest, at ? first.size + 1 : first.size);
    return first;
}

bool xf_text_number(xf_text text, uint64_t limit, uint64_t *number) {
    uint64_t value = 0;
    for (size_t i = 0; i < text.size; i++) {
        unsigned digit = (unsigned)(text.data[i] - '0');
        if (digit > 9 || digit > limit || value > (limit - digit) / 10)
            return false;
        value = value * 10 + digit;
    }
    *number = value;
    return text.size > 0;
}
