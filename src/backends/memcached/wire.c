#include "backends/memcached/wire.h"

#include "backends/memcached/greeting.h"
#include "backends/memcached/input.h"
#include "backends/memcached/lease.h"
#include "base/record.h"

enum {
    /* memcached counts its own header against its limit: 63 bytes in 1.6, with client flags. */
    SERVER_OVERHEAD = 128,
    MOST_DIGITS = 20
};

/* One command's line, which has a name and four numbers at most. */
typedef struct command {
    size_t size;
    char text[XF_NAME_MAX_SIZE + 4 * (MOST_DIGITS + 2) + 16];
} command;

static void add(command *line, const char *text) {
    size_t size = strlen(text);
    memcpy(line->text + line->size, text, size);
    line->size += size;
}

static void add_number(command *line, const char *flag, uint64_t number) {
    char digits[MOST_DIGITS + 1] = "", *first = digits + MOST_DIGITS;
    do {
        first--;
        *first = (char)('0' + number % 10);
        number /= 10;
    } while (number);
    add(line, flag);
    add(line, first);
}

static void begin(command *line, const char *verb, const xf_location *location) {
    line->size = 0;
    add(line, verb);
    memcpy(line->text + line->size, location->name.text, location->name.size);
    line->size += location->name.size;
}

static void begin_store(command *line, const xf_location *location, size_t size, uint64_t ttl_s) {
    begin(line, "ms ", location);
    add_number(line, " ", size);
    add_number(line, " T", ttl_s);
}

static void send_line(xf_pipeline *pipeline, command *line) {
    add(line, "\r\n");
    xf_stream_copy(&pipeline->stream, line->text, line->size);
}

void xf_location_of(xf_location *location, const xf_name *prefix, const void *key,
                    size_t key_size) {
    xf_name_of(&location->name, prefix, key, key_size);
    location->carried_key = (xf_text){key, location->name.hashed ? key_size : 0};
}

size_t xf_meta_room(const xf_pipeline *pipeline, const xf_location *location) {
    const xf_meta_session *session = pipeline->state;
    return (size_t)xf_span(SERVER_OVERHEAD + location->name.size + XF_ITEM_HEADER_SIZE +
                               location->carried_key.size,
                           session->settings.item_size_max);
}

/* `expected` has a bit for each code that the request can have, besides a refusal. */
static xf_meta_code check_reply(xf_pipeline *pipeline, unsigned expected) {
    const xf_meta_session *session = pipeline->state;
    xf_meta_server *server = pipeline->owner;
    xf_meta_code code = session->reply.code;
    if (code == XF_META_REFUSED) {
        xf_trouble_report(&server->refusals, &server->shared->net, pipeline->stream.address,
                          xf_quote(session->line.data, session->line.size).text);
    } else if (!(expected >> code & 1)) {
        xf_meta_reject(pipeline, "unexpected reply");
        return XF_META_MALFORMED;
    }
    return code;
}

void xf_meta_fetch(xf_pipeline *pipeline, const xf_location *location, xf_fetch what) {
    static const char flags[][9] = {[XF_FETCH_VALUE] = " v",
                                    [XF_FETCH_ALL] = " v c t f",
                                    [XF_FETCH_VERSION] = " c t f",
                                    [XF_FETCH_SIZE] = " s",
                                    [XF_FETCH_UNUSED] = " v t u"};
    command line;
    begin(&line, "mg ", location);
    add(&line, flags[what]);
    send_line(pipeline, &line);
}

xf_meta_code xf_meta_fetched(xf_pipeline *pipeline, xf_fetch what) {
    const xf_meta_session *session = pipeline->state;
    xf_meta_code hit =
        what == XF_FETCH_VERSION || what == XF_FETCH_SIZE ? XF_META_DONE : XF_META_VALUE;
    xf_meta_code code = check_reply(pipeline, 1U << hit | 1U << XF_META_MISS);
    uint64_t cas = session->reply.cas;
    if (code == hit && what != XF_FETCH_VALUE && what != XF_FETCH_SIZE &&
        (cas == XF_IF_ABSENT || cas == XF_ALWAYS)) {
        xf_meta_refuse_without_cas(pipeline);
        return XF_META_MALFORMED;
    }
    return code;
}

bool xf_meta_lend(xf_pipeline *pipeline, size_t size, xfetch_record *record) {
    const unsigned char *bytes = xf_meta_keep_value(pipeline, record);
    if (!bytes)
        return false;
    record->data = size ? bytes + XF_ITEM_HEADER_SIZE : bytes;
    record->size = size;
    return true;
}

/* Foreign data is lent as an empty record. An item with only a lease or a failure is a miss. */
xfetch_status xf_meta_take_record(xf_pipeline *pipeline, xf_text carried_key, xf_item *item,
                                  xfetch_record *record) {
    const xf_meta_session *session = pipeline->state;
    *item = (xf_item){0};
    xf_meta_code code = xf_meta_fetched(pipeline, XF_FETCH_VALUE);
    if (code != XF_META_VALUE)
        return code == XF_META_MISS ? XFETCH_NOT_FOUND : XFETCH_BACKEND_FAILED;
    bool ours = session->value && xf_item_parse(session->value, session->reply.size,
                                                carried_key.data, carried_key.size, item);
    if (ours && !item->record_size)
        return XFETCH_NOT_FOUND;
    return xf_meta_lend(pipeline, item->record_size, record) ? XFETCH_OK : XFETCH_NO_MEMORY;
}

static void add_condition(command *line, uint64_t condition) {
    if (condition == XF_IF_ABSENT)
        add(line, " ME");
    else if (condition != XF_ALWAYS)
        add_number(line, " C", condition);
}

static void send_record(xf_stream *stream, const xf_item *item, uint64_t now_ns) {
    unsigned char header[XFETCH_RECORD_HEADER_SIZE];
    size_t rewritten = item->expires ? sizeof header : 0;
    if (item->expires) {
        memcpy(header, item->record, sizeof header);
        xf_record_expire(header, now_ns);
        xf_stream_copy(stream, header, sizeof header);
    }
    if (item->record_size)
        xf_stream_lend(stream, item->record + rewritten,
                       item->record_size - item->addition_size - rewritten);
    if (item->addition_size)
        xf_stream_lend(stream, item->addition, item->addition_size);
}

void xf_meta_write(xf_pipeline *pipeline, const xf_location *location, const xf_item *item,
                   uint64_t now_ns, uint64_t condition) {
    command line;
    if (xf_item_empty(item)) {
        begin(&line, "md ", location);
        add_condition(&line, condition);
        send_line(pipeline, &line);
        return;
    }
    xf_text key = location->carried_key;
    unsigned char header[XF_ITEM_HEADER_SIZE];
    uint64_t ttl_s = xf_item_seal(item, key.size, now_ns, header);
    begin_store(&line, location, sizeof header + item->record_size + key.size, ttl_s);
    if (item->tagged)
        add_number(&line, " F", xf_item_tag(item, ttl_s));
    add_condition(&line, condition);
    send_line(pipeline, &line);

    xf_stream *stream = &pipeline->stream;
    xf_stream_copy(stream, header, sizeof header);
    send_record(stream, item, now_ns);
    xf_stream_lend(stream, key.data, key.size);
    xf_stream_copy(stream, "\r\n", 2);
}

void xf_meta_append(xf_pipeline *pipeline, const xf_location *location, const void *bytes,
                    size_t size) {
    command line;
    begin(&line, "ms ", location);
    add_number(&line, " ", size);
    add(&line, " MA");
    send_line(pipeline, &line);
    xf_stream_copy(&pipeline->stream, bytes, size);
    xf_stream_copy(&pipeline->stream, "\r\n", 2);
}

/* Only md can change a TTL on a condition. With I it keeps the item and marks it stale, which
 * shows in nothing but flags of later replies that no release reads. */
void xf_meta_touch(xf_pipeline *pipeline, const xf_location *location, uint64_t ttl_s,
                   uint64_t cas) {
    command line;
    begin(&line, "md ", location);
    add_number(&line, " I T", ttl_s);
    add_condition(&line, cas);
    send_line(pipeline, &line);
}

xf_meta_code xf_meta_written(xf_pipeline *pipeline, size_t record_size) {
    xf_meta_server *server = pipeline->owner;
    xf_meta_code code = check_reply(pipeline, 1U << XF_META_DONE | 1U << XF_META_NOT_STORED |
                                                  1U << XF_META_CHANGED | 1U << XF_META_NOT_FOUND);
    /* A full server still takes some sizes, and deletes: those must not end its trouble. */
    if (code == XF_META_REFUSED && record_size > server->refused_size)
        server->refused_size = record_size;
    if (code == XF_META_DONE && record_size && record_size >= server->refused_size) {
        if (server->refused_size)
            server->refused_size = 0;
        xf_trouble_end(&server->refusals, &server->shared->net, pipeline->stream.address,
                       "the server stores again");
    }
    return code;
}

void xf_meta_store(xf_pipeline *pipeline, const xf_location *location, const void *value,
                   size_t size, uint64_t ttl_s) {
    command line;
    begin_store(&line, location, size, ttl_s);
    send_line(pipeline, &line);
    xf_stream_copy(&pipeline->stream, value, size);
    xf_stream_copy(&pipeline->stream, "\r\n", 2);
}

void xf_meta_extend(xf_pipeline *pipeline, const xf_location *location, uint64_t ttl_s) {
    command line;
    begin(&line, "mg ", location);
    add_number(&line, " T", ttl_s);
    send_line(pipeline, &line);
}

void xf_meta_ping(xf_pipeline *pipeline) {
    xf_stream_copy(&pipeline->stream, "mn\r\n", 4);
}

bool xf_meta_pinged(xf_pipeline *pipeline) {
    return check_reply(pipeline, 1U << XF_META_END) == XF_META_END;
}
