/* The library's own keys, which it keeps in the backend beside the users'. A name is a prefix that
 * no text starts with, a letter for its kind, and a number in 16 hexadecimal digits. Losing any of
 * these keys costs misses at most. docs/format.md says what each holds. */
#ifndef XF_BASE_RESERVED_H
#define XF_BASE_RESERVED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef enum xf_reserved_kind {
    XF_KEY_TAG = 't',
    XF_KEY_JOURNAL = 'j',
    XF_KEY_JOURNAL_PAGE = 'l',
    XF_KEY_FAILURE = 'f',
    XF_KEY_PLACE = 'p',
    XF_KEY_ORIGIN = 'o',
    XF_KEY_PROBE = 'x', /* which xfetch_check writes and removes */
    XF_KEY_HINT = 'h',  /* these two never leave the process */
    XF_KEY_OBJECT = 'd'
} xf_reserved_kind;

enum {
    XF_RESERVED_KEY_SIZE = 25
};

/* The entries in a page of the journal, and the pages in its ring. The simulation has fewer. */
#ifndef XF_JOURNAL_PAGE
#define XF_JOURNAL_PAGE 512
#define XF_JOURNAL_PAGES 2048
#endif

#define XF_RESERVED_PREFIX                                                                         \
    "\xff"                                                                                         \
    "xfetch:"

static inline bool xf_is_reserved_key(const void *data, size_t size) {
    return size == XF_RESERVED_KEY_SIZE &&
           memcmp(data, XF_RESERVED_PREFIX, sizeof XF_RESERVED_PREFIX - 1) == 0;
}

/* Whether a key is of this kind. If so, it fills in the number. */
bool xf_reserved_number(const void *data, size_t size, xf_reserved_kind kind, uint64_t *number);

void xf_reserved_name(xf_reserved_kind kind, uint64_t number, char name[XF_RESERVED_KEY_SIZE]);

#endif
