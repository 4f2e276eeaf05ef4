#include "backends/memcached/wire.h"

#include "base/record.h"

enum {
    /* memcached counts its own header against its limit: 63 bytes in 1.6, with client flags. */
    SERVER_OVERHEAD = 128,
    MOST_DIGITS = 20
};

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

/* ---- Requests ---- */

/* One command's line, which has a name and four numbers at most. */
typedef struct command {
    size_t size;
    char text[XF_NAME_MAX_SIZE + 4 * (MOST_DIGITS + 2) + 24];
} command;

static void add(command *line, const char *text) {
    size_t size = strlen(text);
    memcpy(line->text + line->size, text, size);
    line->size += size;
}

static void add_number(command *line, const char *flag, uint64_t number) {
    char digits[MOST_DIGITS + 1] = "";
    add(line, flag);
    add(line, xf_digits_before(digits + MOST_DIGITS, number));
}

static void begin(command *line, const char *verb, const xf_name *name) {
    memcpy(line->text, verb, 2);
    line->text[2] = ' ';
    memcpy(line->text + 3, name->text, name->size);
    line->size = 3 + name->size;
}

static void end(xf_pipeline *pipeline, command *line, const char *flags, uint64_t ttl_s,
                uint64_t condition) {
    add(line, flags);
    if (ttl_s != XF_NEVER)
        add_number(line, " T", ttl_s);
    if (condition == XF_IF_ABSENT)
        add(line, " ME");
    else if (condition != XF_ALWAYS)
        add_number(line, " C", condition);
    add(line, "\r\n");
    xf_stream_copy(&pipeline->stream, line->text, line->size);
}

void xf_meta_send(xf_pipeline *pipeline, const char *verb, const xf_name *name, const char *flags,
                  uint64_t ttl_s, uint64_t condition) {
    command line;
    begin(&line, verb, name);
    end(pipeline, &line, flags, ttl_s, condition);
}

void xf_meta_store(xf_pipeline *pipeline, const xf_name *name, const char *flags, xf_text bytes,
                   uint64_t ttl_s) {
    command line;
    begin(&line, "ms", name);
    add_number(&line, " ", bytes.size);
    end(pipeline, &line, flags, ttl_s, XF_ALWAYS);
    xf_stream_lend(&pipeline->stream, bytes.data, bytes.size);
    xf_stream_copy(&pipeline->stream, "\r\n", 2);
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
    if (xf_item_empty(item)) {
        xf_meta_send(pipeline, "md", &location->name, "", XF_NEVER, condition);
        return;
    }
    xf_text key = location->carried_key;
    unsigned char header[XF_ITEM_HEADER_SIZE], parts[XF_PARTS_FIELDS_SIZE];
    size_t parts_size = item->parts.nonce ? sizeof parts : 0;
    uint64_t ttl_s = xf_item_seal(item, key.size, now_ns, header);
    xf_item_seal_parts(item->parts, parts);
    command line;
    begin(&line, "ms", &location->name);
    add_number(&line, " ", sizeof header + item->record_size + parts_size + key.size);
    if (item->stamped)
        add_number(&line, " F", xf_item_stamp(item, ttl_s));
    end(pipeline, &line, "", ttl_s, condition);

    xf_stream *stream = &pipeline->stream;
    xf_stream_copy(stream, header, sizeof header);
    send_record(stream, item, now_ns);
    xf_stream_copy(stream, parts, parts_size);
    xf_stream_lend(stream, key.data, key.size);
    xf_stream_copy(stream, "\r\n", 2);
}

/* ---- Replies ---- */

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

xf_meta_code xf_meta_fetched(xf_pipeline *pipeline, xf_meta_code hit) {
    return check_reply(pipeline, 1U << hit | 1U << XF_META_MISS);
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
    xf_meta_code code = xf_meta_fetched(pipeline, XF_META_VALUE);
    if (code != XF_META_VALUE)
        return code == XF_META_MISS ? XFETCH_NOT_FOUND : XFETCH_BACKEND_FAILED;
    bool ours = session->value && xf_item_parse(session->value, session->reply.size,
                                                carried_key.data, carried_key.size, item);
    if (ours && !item->record_size)
        return XFETCH_NOT_FOUND;
    if (item->parts.nonce)
        return XFETCH_BACKEND_FAILED;
    return xf_meta_lend(pipeline, item->record_size, record) ? XFETCH_OK : XFETCH_NO_MEMORY;
}
