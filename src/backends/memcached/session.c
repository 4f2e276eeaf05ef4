#include "backends/memcached/session.h"

#include "base/buffer.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    LONGEST_LINE = 8 << 10,
    LARGEST_IN_PLACE = 16 << 10,
    TRUSTED_SIZE = 1 << 20,
    GROWTH = 4,
    CRLF_SIZE = 2,
    DEFAULT_ITEM_SIZE_MAX = 1 << 20,
    OLDEST_VERSION = 1006013,
    MOST_SETTINGS = 1000,
    SETTINGS_TRUSTED_MS = 5000,
    LONGEST_CREDENTIAL = 4096
};

/* ---- Input ----
 *
 * A reply is a line, and after "VA" a value. A small value is left in the stream's input, so that
 * reading a lease needs no memory. A large one is gathered in a buffer, which grows with the bytes
 * that arrive and not with the size that was announced. */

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
    if (session->classic && session->reply.code == XF_META_MALFORMED) {
        xf_text name;
        session->reply = xf_meta_parse_classic(session->line.data, session->line.size, &name);
        session->name_hash = xf_xxh64(name.data, name.size, 0);
    }
    /* This cannot be left to handlers, since a late reply has none. */
    if (session->greeted_ns && session->reply.code == XF_META_MALFORMED)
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

static bool next_reply(xf_pipeline *pipeline) {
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

static void rest(xf_pipeline *pipeline) {
    xf_meta_session *session = pipeline->state;
    if (session->gathering)
        xf_stream_fail(&pipeline->stream, XF_FAULT_REFUSED, "a reply came without a request");
    xf_record_drop(&session->buffer);
}

static void close_session(xf_pipeline *pipeline) {
    xf_meta_session *session = pipeline->state;
    xf_record_drop(&session->buffer);
    xf_free(&pipeline->stream.net->allocator, session->polls);
}

/* ---- The greeting ---- */

#define LOGIN_FORMAT "set login 0 -1 %zu\r\n%s %s\r\n"

static const char too_old[] = "the server is too old, and leases need memcached 1.6.13 or later";
static const char unauthenticated[] = "CLIENT_ERROR unauthenticated";

static void say(xf_pipeline *pipeline, const char *command, xf_reply_fn *handler) {
    xf_stream_copy(&pipeline->stream, command, strlen(command));
    xf_pipeline_await(pipeline, NULL, handler);
}

void xf_meta_refuse_without_cas(xf_pipeline *pipeline) {
    xf_stream_fail(&pipeline->stream, XF_FAULT_REFUSED,
                   "the server runs with -C, and leases need its CAS values");
}

static void check_dialect(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    xf_meta_session *session = pipeline->state;
    if (session->reply.code != XF_META_END)
        xf_meta_reject(pipeline, too_old);
    session->greeted_ns = xf_now_ns();
}

/* A server that is out of connections, or wants a login, says so in place of its version. Older
 * ones ignore the CAS value of an `md`, and before 1.6.10 would read our values as commands. */
static void check_version(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    xf_meta_session *session = pipeline->state;
    xf_text line = session->line;
    session->settings.version = xf_meta_parse_version(line.data, line.size);
    if (session->settings.version && session->settings.version < OLDEST_VERSION)
        xf_meta_reject(pipeline, too_old);
    else if (xf_text_is(line, unauthenticated))
        xf_meta_reject(pipeline, "the server wants a username and password");
    else if (!xf_text_starts(line, "VERSION") && !xf_text_is(line, "ERROR") &&
             session->reply.code != XF_META_REFUSED)
        xf_meta_reject(pipeline, "the server refuses us, or is not memcached");
}

/* A proxy may answer with one line of error, which leaves memcached's defaults. One that gave no
 * version must show that it knows the meta commands. */
static void note_setting(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    xf_meta_session *session = pipeline->state;
    bool more = xf_meta_parse_setting(session->line.data, session->line.size, &session->settings);
    if (!session->settings.cas_enabled)
        xf_meta_refuse_without_cas(pipeline);
    else if (++session->setting_count > MOST_SETTINGS)
        xf_meta_reject(pipeline, "the server's settings do not end");
    else if (more)
        xf_pipeline_await(pipeline, NULL, note_setting);
    else if (!session->settings.version)
        say(pipeline, "mn\r\n", check_dialect);
    else
        session->greeted_ns = xf_now_ns();
}

/* From 1.6.44, a server that wants a login hangs up on `mn`, so that is never said first. */
static void ask_about_server(xf_pipeline *pipeline) {
    xf_meta_session *session = pipeline->state;
    session->settings = (xf_meta_settings){DEFAULT_ITEM_SIZE_MAX, .cas_enabled = true};
    say(pipeline, "version\r\n", check_version);
    say(pipeline, "stats settings\r\n", note_setting);
}

void xf_meta_doubt_settings(const xf_pipeline *pipeline) {
    const xf_meta_session *session = pipeline->state;
    if (xf_now_ns() >= xf_after_ms(session->greeted_ns, SETTINGS_TRUSTED_MS))
        xf_server_retire(pipeline->server);
}

/* The reply is not quoted, since a server might repeat the password in it. */
static void check_login(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    const xf_meta_session *session = pipeline->state;
    if (!xf_text_is(session->line, "STORED"))
        xf_stream_fail(&pipeline->stream, XF_FAULT_REFUSED,
                       "the server refuses the username or password");
}

/* A login looks like a set, and a server that wants none would store it. */
static void log_in_if_asked(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    const xf_meta_session *session = pipeline->state;
    const xf_meta_server *server = pipeline->owner;
    if (xf_text_is(session->line, unauthenticated))
        say(pipeline, server->shared->login, check_login);
    ask_about_server(pipeline);
}

/* One address of each family is one server, as with "localhost". */
bool xf_meta_is_ambiguous(const xf_pipeline *pipeline) {
    const xf_endpoints *endpoints = &pipeline->endpoints;
    const xf_endpoint *end = endpoints->each + endpoints->count;
    for (const xf_endpoint *a = endpoints->each; a < end; a++)
        for (const xf_endpoint *b = a + 1; b < end; b++)
            if (a->as.any.sa_family == b->as.any.sa_family && memcmp(&a->as, &b->as, a->size) != 0)
                return true;
    return false;
}

static void greet(xf_pipeline *pipeline) {
    xf_meta_server *server = pipeline->owner;
    if (xf_meta_is_ambiguous(pipeline))
        xf_trouble_report(&server->ambiguity, &server->shared->net, pipeline->stream.address,
                          XF_META_AMBIGUITY);
    else
        xf_trouble_end(&server->ambiguity, &server->shared->net, pipeline->stream.address,
                       "the name has one address again");
    if (server->shared->login)
        say(pipeline, "version\r\n", log_in_if_asked);
    else
        ask_about_server(pipeline);
}

/* The protocol has no quoting, and a space parts the two. */
static bool is_credential(const char *text) {
    size_t size = strcspn(text, " \r\n");
    return size > 0 && size <= LONGEST_CREDENTIAL && text[size] == 0;
}

xfetch_status xf_meta_login(const char *username, const char *password, char **login,
                            xfetch_error *error) {
    if (!username && !password)
        return XFETCH_OK;
    if (!username || !password)
        return xf_fail(error, XFETCH_INVALID, "username and password must be given together");
    if (!is_credential(username) || !is_credential(password))
        return xf_fail(error, XFETCH_INVALID,
                       "%s must have from 1 to %d bytes, and no space or line end",
                       is_credential(username) ? "password" : "username", LONGEST_CREDENTIAL);
    size_t size = strlen(username) + 1 + strlen(password);
    size_t capacity = sizeof LOGIN_FORMAT + size;
    *login = malloc(capacity);
    if (!*login)
        return xf_fail(error, XFETCH_NO_MEMORY, "out of memory");
    (void)snprintf(*login, capacity, LOGIN_FORMAT, size, username, password);
    return XFETCH_OK;
}

const xf_protocol *xf_meta_protocol(void) {
    static const xf_protocol protocol = {sizeof(xf_meta_session), .greet = greet,
                                         .parse = next_reply, .rest = rest, .close = close_session};
    return &protocol;
}
