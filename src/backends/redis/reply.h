/* Turns bytes into replies, through hiredis's reader. It does no I/O.
 *
 * A reply is its items in the order of the wire: an array, then its elements. Memory is taken as
 * bytes arrive, never for a length that is merely announced. */
#ifndef XF_REDIS_REPLY_H
#define XF_REDIS_REPLY_H

#include "backends/net/text.h"
#include "base/buffer.h"

typedef enum xf_reply_type {
    XF_REPLY_NIL,
    XF_REPLY_INTEGER,
    XF_REPLY_STRING, /* bulk or simple */
    XF_REPLY_ERROR,
    XF_REPLY_ARRAY
} xf_reply_type;

/* One item. A pointer to an array also stands for the elements that follow it. */
typedef struct xf_reply {
    xf_reply_type type;
    int64_t number;      /* an integer's value; an array's length */
    xfetch_record bytes; /* of a string or an error; xf_reply_take moves them out */
} xf_reply;

/* Must not move once initialised. */
typedef struct xf_reply_reader {
    const xf_allocator *allocator;
    struct redisReader *codec; /* made on demand */
    xf_reply *items;           /* the reply */
    size_t count, capacity;
    size_t missing; /* items until the reply is whole */
    size_t size;    /* bytes in its strings */
    bool senseless;
    xf_reply first_items[4];
} xf_reply_reader;

typedef enum xf_reading {
    XF_READ_MORE,
    XF_READ_DONE, /* `items` is a whole reply, until the next call */
    XF_READ_SENSELESS,
    XF_READ_NO_MEMORY
} xf_reading;

void xf_reader_init(xf_reply_reader *reader, const xf_allocator *allocator);
void xf_reader_destroy(xf_reply_reader *reader);

/* Looks for the next reply, and takes from `input` until it has one. `input` may be empty, and is
 * after XF_READ_MORE. After a failure, destroy the reader. */
xf_reading xf_reader_next(xf_reply_reader *reader, xf_text *input);

/* Lets go of a whole reply. Returns false if bytes beyond it have arrived. */
bool xf_reader_finish(xf_reply_reader *reader);

/* An array's element; NULL past its end, and for NULL or any other type. */
xf_reply *xf_reply_at(xf_reply *array, size_t index);

/* What follows an item and all its elements. */
xf_reply *xf_reply_after(xf_reply *item);

static inline bool xf_reply_is(const xf_reply *item, xf_reply_type type) {
    return item && item->type == type;
}

/* Empty for NULL, and for an item without bytes. */
static inline xf_text xf_reply_text(const xf_reply *item) {
    return item && item->bytes.data ? (xf_text){item->bytes.data, item->bytes.size}
                                    : xf_text_of("");
}

static inline bool xf_reply_is_error(const xf_reply *item, const char *start) {
    return xf_reply_is(item, XF_REPLY_ERROR) && xf_text_starts(xf_reply_text(item), start);
}

static inline xfetch_record xf_reply_take(xf_reply *item) {
    xfetch_record bytes = item->bytes;
    item->bytes = (xfetch_record){0};
    return bytes;
}

#endif
