/* Borrowed runs of bytes, and the few cuts that parsers of addresses and replies need. */
#ifndef XF_NET_TEXT_H
#define XF_NET_TEXT_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* `data` is never NULL, and need not end in a zero. */
typedef struct xf_text {
    const char *data;
    size_t size;
} xf_text;

static inline xf_text xf_text_of(const char *string) {
    return (xf_text){string, strlen(string)};
}

static inline xf_text xf_text_skip(xf_text text, size_t size) {
    return (xf_text){text.data + size, text.size - size};
}

static inline bool xf_text_starts(xf_text text, const char *prefix) {
    size_t size = strlen(prefix);
    return text.size >= size && memcmp(text.data, prefix, size) == 0;
}

static inline bool xf_text_is(xf_text text, const char *string) {
    return text.size == strlen(string) && xf_text_starts(text, string);
}

bool xf_text_has(xf_text text, const char *part);

/* Writes digits that end at `end`, and returns their start. snprintf would double a hit's cost. */
static inline char *xf_digits_before(char *end, uint64_t number) {
    do
        *--end = (char)('0' + number % 10);
    while (number /= 10);
    return end;
}

/* Whether an address or a URL names a file. */
static inline bool xf_is_path(xf_text text) {
    return xf_text_starts(text, "/") || xf_text_starts(text, "./");
}

/* Without white space at either end. */
xf_text xf_text_trim(xf_text text);

/* Returns what comes before the first `separator`, or everything; `*rest` keeps what follows. */
xf_text xf_text_cut(xf_text *rest, char separator);

/* Reads nothing but decimal digits, at least one, whose value is `limit` at most. */
bool xf_text_number(xf_text text, uint64_t limit, uint64_t *number);

#endif
