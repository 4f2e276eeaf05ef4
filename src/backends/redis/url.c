#include "backends/redis/url.h"

#include "base/message.h"
#include "os/libc.h"

#include <strings.h>

enum {
    REDIS_PORT = 6379,
    SENTINEL_PORT = 26379
};

static bool is_any_case(xf_text text, const char *word) {
    return text.size == strlen(word) && strncasecmp(text.data, word, text.size) == 0;
}

static bool is_path(xf_text text) {
    return xf_text_starts(text, "/") || xf_text_starts(text, "./");
}

static int hex_digit(xf_text text, size_t at) {
    const char *digits = "0123456789abcdef0123456789ABCDEF";
    const char *found = at < text.size && text.data[at] ? strchr(digits, text.data[at]) : NULL;
    return found ? (int)(found - digits) % 16 : -1;
}

static xfetch_status decode(xf_text text, const char *part, xf_word *word, xfetch_error *error) {
    word->size = 0;
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.data[i];
        if (byte == '%') {
            int high = hex_digit(text, i + 1), low = hex_digit(text, i + 2);
            if (high < 0 || low < 0)
                return xf_fail(error, XFETCH_INVALID,
                               "the %s has a %% without two hex digits; write %% as %%25", part);
            byte = (char)(high * 16 + low);
            i += 2;
        }
        if (word->size == sizeof word->data)
            return xf_fail(error, XFETCH_INVALID, "the %s is longer than %zu bytes", part,
                           sizeof word->data);
        word->data[word->size++] = byte;
    }
    return XFETCH_OK;
}

/* A scheme is words joined by + or -, such as "rediss+sentinel". */
static xfetch_status parse_scheme(xf_text scheme, xf_url *url, bool *local, xfetch_error *error) {
    do {
        xf_text word = xf_text_cut(&scheme, memchr(scheme.data, '+', scheme.size) ? '+' : '-');
        if (is_any_case(word, "rediss") || is_any_case(word, "valkeys") || is_any_case(word, "tls"))
            url->tls = true;
        else if (is_any_case(word, "unix") || is_any_case(word, "socket"))
            *local = true;
        else if (is_any_case(word, "cluster") && url->mode == XF_REDIS_SINGLE)
            url->mode = XF_REDIS_CLUSTER;
        else if (is_any_case(word, "sentinel") && url->mode == XF_REDIS_SINGLE)
            url->mode = XF_REDIS_SENTINEL;
        else if (!is_any_case(word, "redis") && !is_any_case(word, "valkey") &&
                 !is_any_case(word, "tcp"))
            return xf_fail(error, XFETCH_INVALID,
                           "the scheme must be redis, rediss, valkey, valkeys or unix; "
                           "+cluster or +sentinel may follow");
    } while (scheme.size > 0);
    if (*local && (url->tls || url->mode != XF_REDIS_SINGLE))
        return xf_fail(error, XFETCH_INVALID, "the scheme unix combines with no other");
    return XFETCH_OK;
}

/* The login ends at the last @, so a password may hold any punctuation without encoding. An @ in a
 * path or in a parameter is none of its business. */
static xfetch_status parse_login(xf_text *rest, xf_login *login, xfetch_error *error) {
    const char *at = xf_memrchr(rest->data, '@', rest->size);
    const char *parameter = memmem(rest->data, rest->size, "password=", strlen("password="));
    if (at && parameter && parameter < at &&
        memchr(rest->data, '?', (size_t)(parameter - rest->data)))
        at = xf_memrchr(rest->data, '@', (size_t)(parameter - rest->data));
    if (!at || is_path(*rest))
        return XFETCH_OK;

    xf_text password = {rest->data, (size_t)(at - rest->data)};
    *rest = xf_text_skip(*rest, password.size + 1);
    xfetch_status status = XFETCH_OK;
    if (memchr(password.data, ':', password.size))
        status = decode(xf_text_cut(&password, ':'), "username", &login->username, error);
    return status ? status : decode(password, "password", &login->password, error);
}

static xfetch_status parse_database(xf_text text, xf_url *url, xfetch_error *error) {
    if (text.size > 0 && !xf_text_number(text, INT32_MAX, &url->database))
        return xf_fail(error, XFETCH_INVALID, "the database must be a number, such as /0");
    return XFETCH_OK;
}

static xfetch_status parse_parameter(xf_text value, xf_url *url, xfetch_error *error) {
    const struct {
        const char *name;
        xf_word *word;
    } words[] = {{"username", &url->login.username},
                 {"password", &url->login.password},
                 {"sentinel_username", &url->sentinel_login.username},
                 {"sentinel_password", &url->sentinel_login.password},
                 {"master", &url->master},
                 {"master_name", &url->master},
                 {"sentinelMasterId", &url->master}};
    if (value.size == 0)
        return XFETCH_OK;
    xf_text name = xf_text_cut(&value, '=');
    if (is_any_case(name, "db") || is_any_case(name, "database"))
        return parse_database(value, url, error);
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (is_any_case(name, words[i].name))
            return decode(value, words[i].name, words[i].word, error);
    return xf_fail(error, XFETCH_INVALID,
                   "a parameter is none of db, username, password, master, sentinel_username and "
                   "sentinel_password");
}

static xfetch_status parse_hosts(xf_text hosts, xf_url *url, xfetch_error *error) {
    uint16_t port = url->mode == XF_REDIS_SENTINEL ? SENTINEL_PORT : REDIS_PORT;
    xfetch_status status = XFETCH_OK;
    do {
        if (url->host_count == XF_URL_MOST_HOSTS)
            return xf_fail(error, XFETCH_INVALID, "there are more than %d hosts",
                           XF_URL_MOST_HOSTS);
        status =
            xf_address_parse(xf_text_cut(&hosts, ','), port, &url->hosts[url->host_count++], error);
    } while (!status && hosts.size > 0);
    if (url->host_count > 1 && url->mode == XF_REDIS_SINGLE)
        url->mode = XF_REDIS_CLUSTER;
    return status;
}

/* "hosts/database", or for Sentinel "hosts/master/database" unless the master is named already. */
static xfetch_status parse_remote(xf_text rest, xf_url *url, xfetch_error *error) {
    if (memmem(rest.data, rest.size, "://", strlen("://")))
        return xf_fail(error, XFETCH_INVALID, "the scheme goes before the first host alone");
    xfetch_status status = parse_hosts(xf_text_cut(&rest, '/'), url, error);
    if (!status && url->mode == XF_REDIS_SENTINEL && url->master.size == 0)
        status = decode(xf_text_cut(&rest, '/'), "master name", &url->master, error);
    if (rest.size > 0 && rest.data[rest.size - 1] == '/')
        rest.size--;
    return status ? status : parse_database(rest, url, error);
}

static xfetch_status parse_local(xf_text rest, xf_url *url, xfetch_error *error) {
    xf_word path;
    xfetch_status status = decode(rest, "socket path", &path, error);
    url->host_count = 1;
    return status ? status : xf_address_of_path(xf_word_text(&path), url->hosts, error);
}

static xfetch_status check(const xf_url *url, xfetch_error *error) {
    bool sentinel = url->mode == XF_REDIS_SENTINEL;
    if (sentinel && url->master.size == 0)
        return xf_fail(error, XFETCH_INVALID, "the master name is missing, as in /mymaster");
    if (!sentinel && (url->master.size > 0 || url->sentinel_login.password.size > 0))
        return xf_fail(error, XFETCH_INVALID,
                       "a master name, #fragment or sentinel_password needs redis+sentinel://");
    if (url->mode == XF_REDIS_CLUSTER && url->database != 0)
        return xf_fail(error, XFETCH_INVALID, "the database of a cluster must be 0");
    return XFETCH_OK;
}

xfetch_status xf_url_parse(xf_text text, xf_url *url, xfetch_error *error) {
    memset(url, 0, sizeof *url);
    xf_text rest = xf_text_trim(text);
    if (xf_text_starts(rest, "unix:/") && !xf_text_starts(rest, "unix://"))
        rest = xf_text_skip(rest, strlen("unix:"));
    bool local = is_path(rest);

    xfetch_status status = XFETCH_OK;
    xf_text after = rest, scheme = xf_text_cut(&after, ':');
    if (!local && xf_text_starts(after, "//")) {
        status = parse_scheme(scheme, url, &local, error);
        rest = xf_text_skip(after, 2);
    }
    if (!status)
        status = parse_login(&rest, &url->login, error);

    xf_text fragment = rest, query = xf_text_cut(&fragment, '#');
    rest = xf_text_cut(&query, '?');
    if (!status)
        status = decode(fragment, "master name", &url->master, error);
    while (!status && query.size > 0)
        status = parse_parameter(xf_text_cut(&query, '&'), url, error);
    if (!status)
        status = local ? parse_local(rest, url, error) : parse_remote(rest, url, error);
    return status ? status : check(url, error);
}
