#include "backends/net/parameters.h"

#include "base/message.h"
#include "os/libc.h"

#include <limits.h>

/* The units of the config's options, and then those that only a URL has. */
typedef enum syntax {
    COUNT = XF_UNIT_COUNT,
    SIZE = XF_UNIT_BYTES,
    MILLISECONDS = XF_UNIT_MS, /* a duration, in these units unless it names its own */
    MILLISECONDS_OR_AUTO = XF_UNIT_MS_OR_AUTO,
    SWITCH = XF_UNIT_SWITCH,
    STRING,
    SECRET, /* a string that the next parameter may really be the end of */
    OCTAL,
    SECONDS,
    DURATION, /* one that must name its unit, since clients disagree on it */
    CHECK,    /* a switch for a security check, which must be on */
    NO_CHECK, /* a switch that skips one, which must be off */
    IGNORED   /* another client's tuning, which changes nothing that a cache can see */
} syntax;

enum {
    MEMORY = XF_SCHEME_MEMORY,
    SHM = XF_SCHEME_SHM,
    REDIS = XF_SCHEME_REDIS,
    SERVERS = REDIS | XF_SCHEME_MEMCACHED,
    ALL = MEMORY | SHM | SERVERS
};

typedef struct known {
    const char *name;
    unsigned schemes;
    syntax syntax;
    xf_setting setting;
} known;

static const known KNOWN[] = {
    {"bytes", MEMORY, SIZE, XF_SET_CONFIG}, /* memory_bytes */
    {"bytes", SHM, SIZE, XF_SET_BYTES},
    {"mode", SHM, OCTAL, XF_SET_MODE},
    /* A cache in memory has its keys to itself already. A region has no prefixes, so two caches
     * that relied on them there would read each other's values. */
    {"prefix", MEMORY | SERVERS, STRING, XF_SET_PREFIX},
    {"connect_timeout_ms", SERVERS, MILLISECONDS, XF_SET_CONNECT_TIMEOUT_MS},
    {"timeout_ms", SERVERS, MILLISECONDS, XF_SET_TIMEOUT_MS},
    {"pool_size", SERVERS, COUNT, XF_SET_POOL_SIZE},
    {"username", SERVERS, STRING, XF_SET_USERNAME},
    {"password", SERVERS, SECRET, XF_SET_PASSWORD},
    {"tls", SERVERS, SWITCH, XF_SET_TLS},
    {"tls_ca_file", SERVERS, STRING, XF_SET_TLS_CA_FILE},
    {"tls_cert_file", SERVERS, STRING, XF_SET_TLS_CERT_FILE},
    {"tls_key_file", SERVERS, STRING, XF_SET_TLS_KEY_FILE},
    {"tls_server_name", SERVERS, STRING, XF_SET_TLS_SERVER_NAME},
    {"tls_pinned_file", SERVERS, STRING, XF_SET_TLS_PINNED_FILE},
    {"db", REDIS, COUNT, XF_SET_DATABASE},
    {"master", REDIS, STRING, XF_SET_MASTER},
    {"sentinel_username", REDIS, STRING, XF_SET_SENTINEL_USERNAME},
    {"sentinel_password", REDIS, SECRET, XF_SET_SENTINEL_PASSWORD},
    {"client_name", REDIS, STRING, XF_SET_CLIENT_NAME},
    {"notices", REDIS, SWITCH, XF_SET_NOTICES},

    /* redis-py */
    {"socket_timeout", SERVERS, SECONDS, XF_SET_TIMEOUT_MS},
    {"socket_connect_timeout", SERVERS, SECONDS, XF_SET_CONNECT_TIMEOUT_MS},
    {"max_connections", SERVERS, COUNT, XF_SET_POOL_SIZE},
    {"ssl", SERVERS, SWITCH, XF_SET_TLS},
    {"ssl_ca_certs", SERVERS, STRING, XF_SET_TLS_CA_FILE},
    {"ssl_certfile", SERVERS, STRING, XF_SET_TLS_CERT_FILE},
    {"ssl_keyfile", SERVERS, STRING, XF_SET_TLS_KEY_FILE},
    {"ssl_cert_reqs", SERVERS, CHECK, XF_SET_NOTHING},
    {"ssl_check_hostname", SERVERS, CHECK, XF_SET_NOTHING},
    {"protocol", REDIS, IGNORED, XF_SET_NOTHING},
    {"decode_responses", REDIS, IGNORED, XF_SET_NOTHING},
    {"health_check_interval", REDIS, IGNORED, XF_SET_NOTHING},
    {"retry_on_timeout", REDIS, IGNORED, XF_SET_NOTHING},
    {"socket_keepalive", REDIS, IGNORED, XF_SET_NOTHING},
    /* go-redis */
    {"dial_timeout", SERVERS, SECONDS, XF_SET_CONNECT_TIMEOUT_MS},
    {"read_timeout", SERVERS, SECONDS, XF_SET_TIMEOUT_MS},
    {"master_name", REDIS, STRING, XF_SET_MASTER},
    {"skip_verify", SERVERS, NO_CHECK, XF_SET_NOTHING},
    {"write_timeout", REDIS, IGNORED, XF_SET_NOTHING},
    {"pool_timeout", REDIS, IGNORED, XF_SET_NOTHING},
    {"max_retries", REDIS, IGNORED, XF_SET_NOTHING},
    {"min_idle_conns", REDIS, IGNORED, XF_SET_NOTHING},
    {"max_idle_conns", REDIS, IGNORED, XF_SET_NOTHING},
    {"conn_max_idle_time", REDIS, IGNORED, XF_SET_NOTHING},
    /* Lettuce */
    {"database", REDIS, COUNT, XF_SET_DATABASE},
    {"timeout", SERVERS, DURATION, XF_SET_TIMEOUT_MS},
    {"clientName", REDIS, STRING, XF_SET_CLIENT_NAME},
    {"sentinelMasterId", REDIS, STRING, XF_SET_MASTER},
    {"verifyPeer", SERVERS, CHECK, XF_SET_NOTHING},
    /* ioredis */
    {"connectTimeout", SERVERS, MILLISECONDS, XF_SET_CONNECT_TIMEOUT_MS},
    {"commandTimeout", SERVERS, MILLISECONDS, XF_SET_TIMEOUT_MS},
    {"family", REDIS, IGNORED, XF_SET_NOTHING},
    /* StackExchange.Redis */
    {"user", SERVERS, STRING, XF_SET_USERNAME},
    {"defaultDatabase", REDIS, COUNT, XF_SET_DATABASE},
    {"serviceName", REDIS, STRING, XF_SET_MASTER},
    {"sslHost", REDIS, STRING, XF_SET_TLS_SERVER_NAME},
    {"syncTimeout", REDIS, MILLISECONDS, XF_SET_TIMEOUT_MS},
    {"asyncTimeout", REDIS, IGNORED, XF_SET_NOTHING},
    {"abortConnect", REDIS, IGNORED, XF_SET_NOTHING},
    {"allowAdmin", REDIS, IGNORED, XF_SET_NOTHING},
    {"connectRetry", REDIS, IGNORED, XF_SET_NOTHING},
    {"keepAlive", REDIS, IGNORED, XF_SET_NOTHING},
};

/* Its name is NULL if there is none. */
static known find(xf_text name, unsigned schemes) {
    for (unsigned i = 0; i < XF_OPTIONS; i++)
        if (xf_is_any_case(name, xf_options[i].name))
            return (known){xf_options[i].name, ALL, (syntax)xf_options[i].unit, XF_SET_CONFIG + i};
    for (size_t i = 0; i < sizeof KNOWN / sizeof *KNOWN; i++)
        if (KNOWN[i].schemes & schemes && xf_is_any_case(name, KNOWN[i].name))
            return KNOWN[i];
    return (known){.name = NULL};
}

/* ---- Values ---- */

static int hex_digit(xf_text text, size_t at) {
    const char *digits = "0123456789abcdef0123456789ABCDEF";
    const char *found = at < text.size && text.data[at] ? strchr(digits, text.data[at]) : NULL;
    return found ? (int)(found - digits) % 16 : -1;
}

static xfetch_status copy_text(xf_text text, bool encoded, const char *part, char *bytes,
                               size_t *size, xfetch_error *error) {
    size_t used = 0;
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.data[i];
        if (encoded && byte == '%') {
            int high = hex_digit(text, i + 1), low = hex_digit(text, i + 2);
            if (high < 0 || low < 0)
                return xf_fail(error, XFETCH_INVALID,
                               "the %s has a %% without two hex digits; write %% as %%25", part);
            byte = (char)(high * 16 + low);
            i += 2;
        }
        if (used == *size)
            return xf_fail(error, XFETCH_INVALID, "the %s is longer than %zu bytes", part, *size);
        bytes[used++] = byte;
    }
    *size = used;
    return XFETCH_OK;
}

xfetch_status xf_percent_decode(xf_text text, const char *part, char *bytes, size_t *size,
                                xfetch_error *error) {
    return copy_text(text, true, part, bytes, size, error);
}

xfetch_status xf_parameter_keep(xf_parameters *parameters, xf_setting setting, const char *name,
                                xf_text text, bool encoded, xfetch_error *error) {
    if (parameters->used == sizeof parameters->bytes)
        return xf_fail(error, XFETCH_INVALID, "the URL is too long");
    char *bytes = parameters->bytes + parameters->used;
    size_t size = sizeof parameters->bytes - parameters->used - 1;
    xfetch_status status = copy_text(text, encoded, name, bytes, &size, error);
    if (status != XFETCH_OK)
        return status;
    parameters->settings[setting] = (struct xf_parameter){true, 0, parameters->used, size};
    parameters->used += size + 1;
    return XFETCH_OK;
}

static xf_text cut_digits(xf_text *rest) {
    xf_text digits = {rest->data, 0};
    while (digits.size < rest->size && (unsigned)(rest->data[digits.size] - '0') <= 9)
        digits.size++;
    *rest = xf_text_skip(*rest, digits.size);
    return digits;
}

/* What the unit after a number multiplies it by, or 0 for a unit that does not fit the syntax. */
static uint64_t factor_of(xf_text unit, syntax kind) {
    static const struct {
        const char *name;
        uint64_t factor;
    } times[] = {{"ms", 1}, {"s", 1000}, {"m", 60000}, {"h", 3600000}};
    static const char *const sizes[][3] = {
        {"K", "KB", "KiB"}, {"M", "MB", "MiB"}, {"G", "GB", "GiB"}, {"T", "TB", "TiB"}};
    if (unit.size == 0)
        return kind == SECONDS ? 1000 : kind != DURATION;
    for (size_t i = 0; i < 4; i++) {
        if (kind != SIZE && xf_is_any_case(unit, times[i].name))
            return times[i].factor;
        for (size_t j = 0; kind == SIZE && j < 3; j++)
            if (xf_is_any_case(unit, sizes[i][j]))
                return (uint64_t)1024 << 10 * i;
    }
    return 0;
}

/* Such as "1.5s" or "64MiB", rounded up. strtod would depend on the locale. */
static bool read_quantity(xf_text text, syntax kind, uint64_t limit, uint64_t *number) {
    xf_text whole = cut_digits(&text), fraction = xf_text_of("0");
    if (xf_text_starts(text, ".")) {
        text = xf_text_skip(text, 1);
        fraction = cut_digits(&text);
    }
    uint64_t factor = factor_of(text, kind), units, parts, scale = 1;
    if (factor == 0 || fraction.size > 6 || !xf_text_number(whole, limit / factor, &units) ||
        !xf_text_number(fraction, UINT32_MAX, &parts))
        return false;
    for (size_t i = 0; i < fraction.size; i++)
        scale *= 10;
    uint64_t extra = (parts * factor + scale - 1) / scale;
    *number = units * factor + extra;
    return extra <= limit - units * factor;
}

bool xf_read_seconds(xf_text text, uint64_t *ms) {
    return read_quantity(text, SECONDS, XFETCH_FOREVER, ms);
}

static bool read_octal(xf_text text, uint64_t *number) {
    *number = 0;
    for (size_t i = 0; i < text.size; i++) {
        unsigned digit = (unsigned)(text.data[i] - '0');
        if (digit > 7)
            return false;
        *number = *number * 8 + digit;
    }
    return text.size > 0 && text.size <= 4;
}

static bool read_switch(xf_text text, uint64_t *number) {
    static const char *const words[] = {"0", "1", "false", "true", "no", "yes", "off", "on"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (xf_is_any_case(text, words[i])) {
            *number = i % 2;
            return true;
        }
    return false;
}

static bool demands_check(xf_text text) {
    uint64_t on;
    return (read_switch(text, &on) && on) || xf_is_any_case(text, "required") ||
           xf_is_any_case(text, "CERT_REQUIRED") || xf_is_any_case(text, "FULL");
}

/* Returns NULL, or what is wrong with the value. */
static const char *read_value(xf_text text, syntax kind, uint64_t *number) {
    static const char unchecked[] = "would switch off a check of the server's certificate; trust "
                                    "that with tls_ca_file or tls_pinned_file instead";
    switch (kind) {
    case STRING:
        return memchr(text.data, 0, text.size) ? "must not hold a zero byte" : NULL;
    case COUNT:
        return xf_text_number(text, INT_MAX, number) ? NULL : "must be a whole number below 2^31";
    case SIZE:
        return read_quantity(text, kind, SIZE_MAX, number) ? NULL : "must be a size, such as 64M";
    case OCTAL:
        return read_octal(text, number) ? NULL : "must be in octal, such as 660";
    case MILLISECONDS_OR_AUTO:
        *number = XFETCH_AUTO;
        return xf_is_any_case(text, "auto") || read_quantity(text, kind, XFETCH_FOREVER, number)
                   ? NULL
                   : "must be auto, or a duration such as 250ms or 1.5s";
    case MILLISECONDS:
    case SECONDS:
    case DURATION:
        return read_quantity(text, kind, XFETCH_FOREVER, number)
                   ? NULL
                   : "must be a duration with a unit, such as 250ms or 1.5s";
    case SWITCH:
        return read_switch(text, number) ? NULL : "must be true or false";
    case CHECK:
        return demands_check(text) ? NULL : unchecked;
    case NO_CHECK:
        return read_switch(text, number) && !*number ? NULL : unchecked;
    default:
        return NULL;
    }
}

/* ---- The parts of a URL ---- */

static xfetch_status refuse_unknown(xf_text name, bool has_value, const known *previous,
                                    xfetch_error *error) {
    if (previous->syntax == SECRET)
        return xf_fail(error, XFETCH_INVALID,
                       "the parameter after %s is unknown; if it is part of the password, give "
                       "that in a URL, with & as %%26",
                       previous->name);
    if (!has_value)
        return xf_fail(error, XFETCH_INVALID, "a parameter is not of the form name=value");
    return xf_fail(error, XFETCH_INVALID, "the parameter %s %s",
                   xf_quote(name.data, name.size).text,
                   find(name, ALL).name ? "does not apply to this backend" : "is unknown");
}

/* Only a URL's query, with its &, is percent-encoded. */
static xfetch_status parse_query(xf_text query, char separator, xf_scheme scheme,
                                 xf_parameters *parameters, xfetch_error *error) {
    for (known previous = {.name = NULL}; query.size > 0;) {
        xf_text pair = xf_text_cut(&query, separator), value = pair,
                name = xf_text_cut(&value, '=');
        known parameter = find(xf_text_trim(name), scheme);
        if (pair.size == 0 || (parameter.setting == XF_SET_DATABASE && !value.size))
            continue;
        if (!parameter.name || name.size == pair.size)
            return refuse_unknown(name, name.size < pair.size, &previous, error);

        xf_setting setting = parameter.setting;
        xfetch_status status =
            xf_parameter_keep(parameters, setting, parameter.name, value, separator == '&', error);
        if (status != XFETCH_OK)
            return status;
        const char *fault = read_value(xf_parameter_text(parameters, setting), parameter.syntax,
                                       &parameters->settings[setting].number);
        if (parameter.syntax == STRING && memchr(value.data, '?', value.size) &&
            memchr(value.data, '=', value.size) && setting != XF_SET_USERNAME)
            fault = "holds ? and =; put & between parameters, or write ? as %3F";
        if (fault)
            return xf_fail(error, XFETCH_INVALID, "the parameter %s %s", parameter.name, fault);
        previous = parameter;
    }
    return XFETCH_OK;
}

/* How much of the text comes before the first "?name=" or "?...&name=" with a name that we know. */
static size_t size_before_parameters(xf_text text) {
    bool in_query = false;
    for (size_t i = 0; i < text.size; i++) {
        in_query |= text.data[i] == '?';
        if (!in_query || (text.data[i] != '?' && text.data[i] != '&'))
            continue;
        xf_text value = xf_text_skip(text, i + 1);
        if (find(xf_text_cut(&value, '='), ALL).name)
            return i;
    }
    return text.size;
}

/* The login ends at the last @, so a password may hold any punctuation without encoding. An @ in a
 * parameter's value does not count. */
size_t xf_login_size(xf_text text) {
    const char *at = xf_memrchr(text.data, '@', size_before_parameters(text));
    return at ? (size_t)(at - text.data) + 1 : 0;
}

size_t xf_size_before_list(xf_text text) {
    for (size_t i = 0; i < text.size && text.data[i] != '@' && text.data[i] != '?'; i++) {
        if (text.data[i] != ',' && text.data[i] != ';')
            continue;
        xf_text value = xf_text_skip(text, i + 1);
        if (find(xf_text_trim(xf_text_cut(&value, '=')), REDIS).name && value.size > 0)
            return i;
    }
    return text.size;
}

static xfetch_status parse_login(xf_text *rest, xf_parameters *parameters, xfetch_error *error) {
    size_t size = xf_login_size(*rest);
    if (size == 0)
        return XFETCH_OK;
    xf_text password = {rest->data, size - 1};
    *rest = xf_text_skip(*rest, size);
    xfetch_status status = XFETCH_OK;
    if (memchr(password.data, ':', password.size))
        status = xf_parameter_keep(parameters, XF_SET_USERNAME, "username",
                                   xf_text_cut(&password, ':'), true, error);
    return status
               ? status
               : xf_parameter_keep(parameters, XF_SET_PASSWORD, "password", password, true, error);
}

xfetch_status xf_parameters_parse(xf_text *rest, xf_scheme scheme, xf_parameters *parameters,
                                  xfetch_error *error) {
    size_t hosts_size = scheme == XF_SCHEME_REDIS ? xf_size_before_list(*rest) : rest->size;
    if (hosts_size < rest->size) {
        xf_text list = xf_text_skip(*rest, hosts_size + 1);
        rest->size = hosts_size;
        return parse_query(list, rest->data[hosts_size], scheme, parameters, error);
    }
    bool has_login = scheme == XF_SCHEME_REDIS || (scheme & SERVERS && !xf_is_path(*rest));
    xfetch_status status = has_login ? parse_login(rest, parameters, error) : XFETCH_OK;
    if (status != XFETCH_OK)
        return status;
    xf_text fragment = *rest, query = xf_text_cut(&fragment, '#');
    *rest = xf_text_cut(&query, '?');
    if (fragment.size > 0 && scheme != XF_SCHEME_REDIS)
        return xf_fail(error, XFETCH_INVALID, "the URL has a #fragment; write # as %%23");
    if (fragment.size > 0)
        status = xf_parameter_keep(parameters, XF_SET_MASTER, "master name", fragment, true, error);
    return status ? status : parse_query(query, '&', scheme, parameters, error);
}

void xf_parameters_configure(const xf_parameters *parameters, xfetch_config *config) {
    const struct xf_parameter *settings = parameters->settings + XF_SET_CONFIG;
    for (size_t i = 0; i < XF_OPTIONS; i++)
        if (settings[i].given)
            xf_option_set(&xf_options[i], config, settings[i].number);
}
