#include "backends/redis/url.h"

#include "base/message.h"

enum {
    REDIS_PORT = 6379,
    SENTINEL_PORT = 26379
};

/* A scheme is words joined by + or -, such as "rediss+sentinel". */
static xfetch_status parse_scheme(xf_text scheme, xf_url *url, bool *local, xfetch_error *error) {
    const char *mistake = xf_address_mistake(scheme);
    do {
        xf_text word = xf_text_cut(&scheme, memchr(scheme.data, '+', scheme.size) ? '+' : '-');
        if (xf_is_any_case(word, "rediss") || xf_is_any_case(word, "valkeys") ||
            xf_is_any_case(word, "tls"))
            url->tls = true;
        else if (xf_is_any_case(word, "unix") || xf_is_any_case(word, "socket"))
            *local = true;
        else if (xf_is_any_case(word, "cluster") && url->mode == XF_REDIS_SINGLE)
            url->mode = XF_REDIS_CLUSTER;
        else if (xf_is_any_case(word, "sentinel") && url->mode == XF_REDIS_SINGLE)
            url->mode = XF_REDIS_SENTINEL;
        else if (!xf_is_any_case(word, "redis") && !xf_is_any_case(word, "valkey") &&
                 !xf_is_any_case(word, "tcp"))
            return xf_fail(error, XFETCH_INVALID, "%s",
                           mistake ? mistake
                                   : "the scheme must be redis, rediss, valkey, valkeys or unix; "
                                     "+cluster or +sentinel may follow");
    } while (scheme.size > 0);
    if (*local && (url->tls || url->mode != XF_REDIS_SINGLE))
        return xf_fail(error, XFETCH_INVALID,
                       "a Unix socket takes no scheme for TLS, a cluster or Sentinel");
    return XFETCH_OK;
}

static xfetch_status parse_database(xf_text text, xf_url *url, xfetch_error *error) {
    if (text.size > 0 && !xf_text_number(text, INT32_MAX, &url->database))
        return xf_fail(error, XFETCH_INVALID, "the database must be a number, such as /0");
    return XFETCH_OK;
}

/* Takes what the parameters say of where the server is, and of how to log in. */
static xfetch_status adopt_parameters(xf_url *url, bool local, xfetch_error *error) {
    const xf_parameters *given = &url->parameters;
    url->login = (xf_login){xf_parameter_text(given, XF_SET_USERNAME),
                            xf_parameter_text(given, XF_SET_PASSWORD)};
    url->sentinel_login = (xf_login){xf_parameter_text(given, XF_SET_SENTINEL_USERNAME),
                                     xf_parameter_text(given, XF_SET_SENTINEL_PASSWORD)};
    url->master = xf_parameter_text(given, XF_SET_MASTER);
    XF_OVERRIDE(&url->parameters, XF_SET_DATABASE, url->database);

    bool scheme_has_tls = url->tls;
    XF_OVERRIDE(&url->parameters, XF_SET_TLS, url->tls);
    if (scheme_has_tls && !url->tls)
        return xf_fail(error, XFETCH_INVALID,
                       "the parameter tls or ssl would switch off the scheme's TLS");
    if (local && url->tls)
        return xf_fail(error, XFETCH_INVALID, "a Unix socket takes no parameter tls or ssl");
    return XFETCH_OK;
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
    if (xf_text_has(rest, "://"))
        return xf_fail(error, XFETCH_INVALID, "the scheme goes before the first host alone");
    if (xf_is_path(rest))
        return xf_fail(error, XFETCH_INVALID,
                       "the host is missing; a socket's path follows unix://");
    xfetch_status status = parse_hosts(xf_text_cut(&rest, '/'), url, error);
    if (!status && url->mode == XF_REDIS_SENTINEL && url->master.size == 0) {
        status = xf_parameter_keep(&url->parameters, XF_SET_MASTER, "master name",
                                   xf_text_cut(&rest, '/'), true, error);
        url->master = xf_parameter_text(&url->parameters, XF_SET_MASTER);
    }
    if (rest.size > 0 && rest.data[rest.size - 1] == '/')
        rest.size--;
    return status ? status : parse_database(rest, url, error);
}

static xfetch_status parse_local(xf_text rest, xf_url *url, xfetch_error *error) {
    char path[sizeof url->hosts->host];
    size_t size = sizeof path;
    xfetch_status status = xf_percent_decode(rest, "socket path", path, &size, error);
    url->host_count = 1;
    return status ? status : xf_address_of_path((xf_text){path, size}, url->hosts, error);
}

static xfetch_status check(const xf_url *url, xfetch_error *error) {
    bool sentinel = url->mode == XF_REDIS_SENTINEL;
    if (sentinel && url->master.size == 0)
        return xf_fail(error, XFETCH_INVALID, "the master name is missing, as in /mymaster");
    if (!sentinel && (url->master.size > 0 || url->sentinel_login.password.size > 0))
        return xf_fail(error, XFETCH_INVALID,
                       "a master name, #fragment or sentinel_password needs redis+sentinel://; "
                       "in a value, write # as %%23");
    return XFETCH_OK;
}

/* Takes the scheme off `*rest`. A password may start with a slash as a path does, and must not be
 * taken for one, since a path goes into the log. */
static xfetch_status parse_start(xf_text *rest, xf_url *url, bool *local, xfetch_error *error) {
    xf_text after = *rest, scheme = xf_text_cut(&after, ':');
    if (xf_text_has(scheme, "-cli -"))
        return xf_fail(error, XFETCH_INVALID, "%s", xf_address_mistake(scheme));
    if (!xf_is_path(*rest) && xf_text_starts(after, "//")) {
        *rest = xf_text_skip(after, 2);
        *local = xf_is_path(*rest) && xf_text_has(*rest, ".sock");
        return parse_scheme(scheme, url, local, error);
    }
    if (xf_text_is(scheme, "unix") && xf_text_starts(after, "/")) {
        *rest = after;
        *local = true;
    } else if (xf_text_has((xf_text){rest->data, xf_size_before_list(*rest)}, "password=") &&
               !xf_text_has(*rest, "?")) {
        return xf_fail(error, XFETCH_INVALID,
                       "the host comes first, and a comma before each NAME=VALUE");
    } else if (xf_is_path(*rest)) {
        size_t login_size = xf_login_size(*rest);
        *local = login_size == 0 || xf_text_has(*rest, ".sock");
        if (!*local && !xf_text_has(xf_text_skip(*rest, login_size), ":"))
            return xf_fail(
                error, XFETCH_INVALID,
                "put unix:// before a path that has an @, or redis:// before a password");
    }
    return XFETCH_OK;
}

xfetch_status xf_url_parse(xf_text text, xf_url *url, xfetch_error *error) {
    memset(url, 0, sizeof *url);
    xf_text rest = xf_address_unwrap(text);
    bool local = false;
    xfetch_status status = parse_start(&rest, url, &local, error);
    if (!status)
        status = xf_parameters_parse(&rest, XF_SCHEME_REDIS | (local ? XF_SCHEME_SOCKET : 0),
                                     &url->parameters, error);
    if (!status)
        status = adopt_parameters(url, local, error);
    if (!status)
        status = local ? parse_local(rest, url, error) : parse_remote(rest, url, error);
    return status ? status : check(url, error);
}

void xf_url_override(const xf_url *url, xfetch_redis_options *options) {
    XF_OVERRIDE_SERVER_OPTIONS(&url->parameters, options);
    XF_OVERRIDE_STRING(&url->parameters, XF_SET_CLIENT_NAME, options->client_name);
    XF_OVERRIDE(&url->parameters, XF_SET_NOTICES, options->notices);
}
