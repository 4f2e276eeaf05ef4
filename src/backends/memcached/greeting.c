#include "backends/memcached/greeting.h"

#include "backends/memcached/input.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    DEFAULT_ITEM_SIZE_MAX = 1 << 20,
    OLDEST_VERSION = 1006013,
    MOST_SETTINGS = 1000,
    LONGEST_CREDENTIAL = 4096
};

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

/* A server that is out of connections, or wants a login, says so in place of any reply. */
static void check_dialect(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    const xf_meta_session *session = pipeline->state;
    if (xf_text_is(session->line, "ERROR") || xf_text_is(session->line, "EN"))
        xf_meta_reject(pipeline, too_old);
    else if (xf_text_is(session->line, unauthenticated))
        xf_meta_reject(pipeline, "the server wants a username and password");
    else if (session->reply.code != XF_META_END)
        xf_meta_reject(pipeline, "the server refuses us, or is not memcached");
}

/* Older servers ignore the CAS value of an `md`, and before 1.6.10 they would read our values as
 * commands. A server that gives no version gets the benefit of the doubt. */
static void check_version(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    xf_meta_session *session = pipeline->state;
    session->settings.version = xf_meta_parse_version(session->line.data, session->line.size);
    if (session->settings.version && session->settings.version < OLDEST_VERSION)
        xf_meta_reject(pipeline, too_old);
}

/* A proxy may answer with one line of error, which leaves memcached's defaults. */
static void note_setting(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    xf_meta_session *session = pipeline->state;
    session->setting_count++;
    if (!xf_meta_parse_setting(session->line.data, session->line.size, &session->settings))
        session->greeted = true;
    else if (session->setting_count < MOST_SETTINGS)
        xf_pipeline_await(pipeline, NULL, note_setting);
    else
        xf_meta_reject(pipeline, "the server's settings do not end");
    if (!session->settings.cas_enabled)
        xf_meta_refuse_without_cas(pipeline);
}

static void ask_about_server(xf_pipeline *pipeline) {
    xf_meta_session *session = pipeline->state;
    session->settings = (xf_meta_settings){DEFAULT_ITEM_SIZE_MAX, .cas_enabled = true};
    say(pipeline, "mn\r\n", check_dialect);
    say(pipeline, "version\r\n", check_version);
    say(pipeline, "stats settings\r\n", note_setting);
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

void xf_meta_greet(xf_pipeline *pipeline) {
    xf_meta_server *server = pipeline->owner;
    if (xf_meta_is_ambiguous(pipeline))
        xf_trouble_report(&server->ambiguity, &server->shared->net, pipeline->stream.address,
                          XF_META_AMBIGUITY);
    if (server->shared->login)
        say(pipeline, "mn\r\n", log_in_if_asked);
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
