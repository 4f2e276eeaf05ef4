/* A reply is a line, and after "VA" a value. A small value is left in the stream's input, so that
 * reading a lease needs no memory. A large one is gathered in a buffer, which grows with the bytes
 * that arrive and not with the size that was announced. */
#include "backends/memcached/input.h"

#include "base/buffer.h"

enum {
    LONGEST_LINE = 8 << 10,
    LARGEST_IN_PLACE = 16 << 10,
    TRUSTED_SIZE = 1 << 20,
    GROWTH = 4,
    CRLF_SIZE = 2
};

bool xf_meta_reject(xf_pipeline *pipeline, const char *complaint) {
    const xf_meta_session *session = pipeline->state;
    return xf_stream_fail(&pipeline->stream, XF_FAULT_REFUSED, "%s: %s", complaint,
                          xf_quote(session->line.data, session->line.size).text);
}

/* Finds the line, and consumes nothing. */
static bool find_line(xf_pipeline *pipeline) {
    xf_meta_session *session = pipeline->state;
    xf_text input = xf_stream_input(&pipeline->stream);
    const char *end = memchr(input.data, '\n', input.size);
    if (!end && input.size <= LONGEST_LINE)
        return false;
    session->line = (xf_text){input.data, end ? (size_t)(end - input.data) : input.size};
    if (!end || end == input.data || end[-1] != '\r')
        return xf_meta_reject(pipeline, "unexpected reply");
    session->line.size--;
    session->reply = xf_meta_parse(session->line.data, session->line.size);
    /* This cannot be left to handlers, since a late reply has none. */
    if (session->greeted && session->reply.code == XF_META_MALFORMED)
        return xf_meta_reject(pipeline, "unexpected reply");
    return true;
}

/* Consumes `size` bytes and the CRLF after them, once all have arrived. */
static bool end_value(xf_pipeline *pipeline, size_t size) {
    xf_meta_session *session = pipeline->state;
    xf_text input = xf_stream_input(&pipeline->stream);
    if (input.size < size + CRLF_SIZE)
        return false;
    if (memcmp(input.data + size, "\r\n", CRLF_SIZE) != 0)
        return xf_stream_fail(&pipeline->stream, XF_FAULT_REFUSED,
                              "a value does not have the length that the server announced");
    xf_stream_consume(&pipeline->stream, size + CRLF_SIZE);
    session->line = xf_text_of("");
    return true;
}

static void grow(xf_meta_session *session, const xf_allocator *allocator) {
    uint64_t size = xf_max(TRUSTED_SIZE, (uint64_t)session->gathered * GROWTH);
    xfetch_record larger = {0};
    unsigned char *bytes =
        xf_record_new(allocator, (size_t)xf_min(size, session->reply.size), &larger);
    if (bytes && session->gathered)
        memcpy(bytes, session->buffer.data, session->gathered);
    xf_record_drop(&session->buffer);
    session->buffer = larger;
    session->discarding = !bytes;
}

static bool gather(xf_pipeline *pipeline) {
    xf_meta_session *session = pipeline->state;
    xf_stream *stream = &pipeline->stream;
    xf_text input = xf_stream_input(stream);
    size_t size = (size_t)xf_min(input.size, session->reply.size - session->gathered);
    if (!session->discarding && session->gathered + size > session->buffer.size)
        grow(session, &stream->net->allocator);
    if (!session->discarding && size)
        memcpy((char *)session->buffer.data + session->gathered, input.data, size);
    session->gathered += size;
    xf_stream_consume(stream, size);
    if (session->gathered < session->reply.size || !end_value(pipeline, 0))
        return false;
    session->gathering = false;
    session->value = session->buffer.data;
    return true;
}

bool xf_meta_next_reply(xf_pipeline *pipeline) {
    xf_meta_session *session = pipeline->state;
    if (session->gathering)
        return gather(pipeline);
    xf_record_drop(&session->buffer);
    session->value = NULL;
    if (!find_line(pipeline))
        return false;

    size_t line_size = session->line.size + CRLF_SIZE;
    if (session->reply.code == XF_META_VALUE && session->reply.size <= LARGEST_IN_PLACE) {
        session->value = (const unsigned char *)session->line.data + line_size;
        return end_value(pipeline, line_size + session->reply.size);
    }
    xf_stream_consume(&pipeline->stream, line_size);
    if (session->reply.code != XF_META_VALUE)
        return true;
    session->gathering = true;
    session->discarding = false;
    session->gathered = 0;
    return gather(pipeline);
}

const unsigned char *xf_meta_keep_value(xf_pipeline *pipeline, xfetch_record *owner) {
    xf_meta_session *session = pipeline->state;
    if (session->buffer.data || !session->value) {
        *owner = session->buffer;
        session->buffer = (xfetch_record){0};
        return session->value;
    }
    size_t size = session->reply.size;
    unsigned char *copy = xf_record_new(&pipeline->stream.net->allocator, size, owner);
    return copy ? memcpy(copy, session->value, size) : NULL;
}

void xf_meta_rest(xf_pipeline *pipeline) {
    xf_meta_session *session = pipeline->state;
    if (session->gathering)
        xf_stream_fail(&pipeline->stream, XF_FAULT_REFUSED, "a reply came without a request");
    xf_record_drop(&session->buffer);
}

void xf_meta_close(xf_pipeline *pipeline) {
    xf_meta_session *session = pipeline->state;
    xf_record_drop(&session->buffer);
    xf_free(&pipeline->stream.net->allocator, session->polled);
}
