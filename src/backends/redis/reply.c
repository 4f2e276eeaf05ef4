#include "backends/redis/reply.h"

#include <hiredis/hiredis.h>

#define LARGEST_REPLY (XFETCH_MAX_VALUE_SIZE + 4096)

enum {
    MOST_ITEMS = 1 << 19, /* a cluster's map with every slot on its own */
    PIECE_SIZE = 2 << 10,
    LONG_REPLY_SIZE = 16 << 10,
    LONGEST_LINE = 64 << 10,
    KEPT_BUFFER_SIZE = 256 << 10
};

#if HIREDIS_MAJOR >= 1
typedef size_t array_length;
#else
typedef int array_length;
#endif

static bool grow(xf_reply_reader *reader) {
    xf_reply *items = xf_alloc(reader->allocator, 4 * reader->capacity * sizeof *items);
    if (!items)
        return false;
    memcpy(items, reader->items, reader->count * sizeof *items);
    if (reader->items != reader->first_items)
        xf_free(reader->allocator, reader->items);
    reader->items = items;
    reader->capacity *= 4;
    return true;
}

/* hiredis only tests what these return against NULL, which makes it fail. */
static xf_reply *add(xf_reply_reader *reader, xf_reply_type type, int64_t number) {
    reader->senseless |= reader->count + reader->missing > MOST_ITEMS;
    if (reader->senseless || (reader->count == reader->capacity && !grow(reader)))
        return NULL;
    reader->missing--;
    reader->items[reader->count] = (xf_reply){.type = type, .number = number};
    return &reader->items[reader->count++];
}

static void *add_string(const redisReadTask *task, char *bytes, size_t size) {
    xf_reply_reader *reader = task->privdata;
    reader->size += size;
    reader->senseless |= reader->size > LARGEST_REPLY;
    xf_reply *item =
        add(reader, task->type == REDIS_REPLY_ERROR ? XF_REPLY_ERROR : XF_REPLY_STRING, 0);
    unsigned char *copy = item ? xf_record_new(reader->allocator, size, &item->bytes) : NULL;
    return copy ? memcpy(copy, bytes, size) : NULL;
}

static void *add_array(const redisReadTask *task, array_length length) {
    xf_reply_reader *reader = task->privdata;
    if (length >= MOST_ITEMS || task->type != REDIS_REPLY_ARRAY)
        reader->senseless = true;
    else
        reader->missing += (size_t)length;
    return add(reader, XF_REPLY_ARRAY, (int64_t)length);
}

static void *add_integer(const redisReadTask *task, long long value) {
    return add(task->privdata, XF_REPLY_INTEGER, value);
}

static void *add_nil(const redisReadTask *task) {
    return add(task->privdata, XF_REPLY_NIL, 0);
}

static bool start_codec(xf_reply_reader *reader) {
    static const redisReplyObjectFunctions functions = {.createString = add_string,
                                                        .createArray = add_array,
                                                        .createInteger = add_integer,
                                                        .createNil = add_nil};
    reader->codec = redisReaderCreateWithFunctions((redisReplyObjectFunctions *)&functions);
    if (reader->codec) {
        reader->codec->privdata = reader;
        reader->codec->maxbuf = KEPT_BUFFER_SIZE;
    }
    return reader->codec;
}

static void stop_codec(xf_reply_reader *reader) {
    if (reader->codec)
        redisReaderFree(reader->codec);
    reader->codec = NULL;
}

static void drop_reply(xf_reply_reader *reader) {
    for (size_t i = 0; i < reader->count; i++)
        xf_record_drop(&reader->items[i].bytes);
    if (reader->items != reader->first_items)
        xf_free(reader->allocator, reader->items);
    reader->items = reader->first_items;
    reader->capacity = sizeof reader->first_items / sizeof *reader->first_items;
    reader->count = reader->size = 0;
    reader->missing = 1;
}

void xf_reader_init(xf_reply_reader *reader, const xf_allocator *allocator) {
    *reader = (xf_reply_reader){.allocator = allocator};
    drop_reply(reader);
}

void xf_reader_destroy(xf_reply_reader *reader) {
    drop_reply(reader);
    stop_codec(reader);
}

static xf_text held_by(const xf_reply_reader *reader) {
    const redisReader *codec = reader->codec;
    return (xf_text){codec->buf + codec->pos, codec->len - codec->pos};
}

/* hiredis buffers without limit. Only a string that announces a possible length may be long. */
static bool worth_waiting_for(const xf_reply_reader *reader) {
    xf_text held = held_by(reader);
    if (held.size <= LONGEST_LINE)
        return true;
    held.size = sizeof "536870912\r\n";
    uint64_t length = 0;
    return xf_text_number(xf_text_cut(&held, '\r'), LARGEST_REPLY - reader->size, &length) &&
           xf_text_starts(held, "\n");
}

static xf_reading parse(xf_reply_reader *reader, xf_text piece) {
    void *whole = NULL;
    if (redisReaderFeed(reader->codec, piece.data, piece.size) != REDIS_OK ||
        redisReaderGetReply(reader->codec, &whole) != REDIS_OK)
        return reader->codec->err == REDIS_ERR_OOM && !reader->senseless ? XF_READ_NO_MEMORY
                                                                         : XF_READ_SENSELESS;
    /* Items are missing from a whole reply when it has RESP3 types, which nothing asked for. */
    if (whole)
        return reader->missing == 0 ? XF_READ_DONE : XF_READ_SENSELESS;
    return worth_waiting_for(reader) ? XF_READ_MORE : XF_READ_SENSELESS;
}

xf_reading xf_reader_next(xf_reply_reader *reader, xf_text *input) {
    if (reader->missing == 0)
        drop_reply(reader);
    if (!reader->codec && !start_codec(reader))
        return XF_READ_NO_MEMORY;

    xf_reading reading = held_by(reader).size > 0 ? parse(reader, xf_text_of("")) : XF_READ_MORE;
    while (reading == XF_READ_MORE && input->size > 0) {
        /* hiredis moves all that it holds after each kB that it has read. So it gets a run of small
         * replies in pieces, and only a large value all at once. */
        bool large = held_by(reader).size > LONG_REPLY_SIZE;
        xf_text piece = {input->data, large || input->size < PIECE_SIZE ? input->size : PIECE_SIZE};
        *input = xf_text_skip(*input, piece.size);
        reading = parse(reader, piece);
    }
    return reading;
}

bool xf_reader_finish(xf_reply_reader *reader) {
    if (!reader->codec)
        return true;
    bool clean = held_by(reader).size == 0;
    /* Or an idle connection would keep a buffer the size of its last value. */
    if (reader->size > KEPT_BUFFER_SIZE)
        stop_codec(reader);
    drop_reply(reader);
    return clean;
}

xf_reply *xf_reply_after(xf_reply *item) {
    for (int64_t left = 1; left > 0; left--, item++)
        if (item->type == XF_REPLY_ARRAY)
            left += item->number;
    return item;
}

xf_reply *xf_reply_at(xf_reply *array, size_t index) {
    if (!xf_reply_is(array, XF_REPLY_ARRAY) || index >= (size_t)array->number)
        return NULL;
    xf_reply *item = array + 1;
    for (; index > 0; index--)
        item = xf_reply_after(item);
    return item;
}
