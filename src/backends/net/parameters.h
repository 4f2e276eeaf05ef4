/* The login and the parameters of a URL, for every backend. docs/urls.md lists them.
 *
 * Parsing is a pure function. Its errors may name a parameter, but never repeat a value. */
#ifndef XF_NET_PARAMETERS_H
#define XF_NET_PARAMETERS_H

#include "backends/net/text.h"
#include "base/options.h"

#include <strings.h>
#include <xfetch/xfetch.h>

typedef enum xf_scheme {
    XF_SCHEME_MEMORY = 1,
    XF_SCHEME_SHM = 2,
    XF_SCHEME_REDIS = 4,
    XF_SCHEME_MEMCACHED = 8,
    XF_SCHEME_SOCKET = 16 /* added to Redis's: a path that comes first is no password */
} xf_scheme;

/* What a URL can set. Several names may lead to one of these. */
typedef enum xf_setting {
    XF_SET_NOTHING,

    XF_SET_BYTES,
    XF_SET_MODE,

    XF_SET_PREFIX,
    XF_SET_CONNECT_TIMEOUT_MS,
    XF_SET_TIMEOUT_MS,
    XF_SET_POOL_SIZE,
    XF_SET_USERNAME,
    XF_SET_PASSWORD,
    XF_SET_TLS,
    XF_SET_TLS_CA_FILE,
    XF_SET_TLS_CERT_FILE,
    XF_SET_TLS_KEY_FILE,
    XF_SET_TLS_SERVER_NAME,
    XF_SET_TLS_PINNED_FILE,

    XF_SET_DATABASE,
    XF_SET_MASTER,
    XF_SET_SENTINEL_USERNAME,
    XF_SET_SENTINEL_PASSWORD,
    XF_SET_CLIENT_NAME,
    XF_SET_NOTICES,

    XF_SET_CONFIG, /* the first of xf_options, which follow in their order */
    XF_SETTINGS = XF_SET_CONFIG + XF_OPTIONS
} xf_setting;

/* Zeroed, it sets nothing. It holds passwords, so wipe it after use. */
typedef struct xf_parameters {
    struct xf_parameter {
        bool given;
        uint64_t number;
        size_t start, size; /* in `bytes`: decoded, and followed by a zero */
    } settings[XF_SETTINGS];
    size_t used;
    char bytes[20 << 10]; /* some clouds' passwords are signed tokens of 4 KiB */
} xf_parameters;

/* `*rest` is what follows a URL's "://". Reads its login, query and fragment into the zeroed
 * `parameters`, and leaves its hosts and path in `*rest`. */
xfetch_status xf_parameters_parse(xf_text *rest, xf_scheme scheme, xf_parameters *parameters,
                                  xfetch_error *error);

/* How much of what follows "://" is a login with its @, or 0. */
size_t xf_login_size(xf_text text);

/* For StackExchange.Redis's "host:port,name=value,...", which Azure's console gives: how much comes
 * before the first parameter's separator. For any other address, its whole size. */
size_t xf_size_before_list(xf_text text);

/* Sets one text, which is percent-decoded if it is `encoded`. `name` is for an error. */
xfetch_status xf_parameter_keep(xf_parameters *parameters, xf_setting setting, const char *name,
                                xf_text text, bool encoded, xfetch_error *error);

/* Replaces each %XX, into `size` bytes at most. `part` names the text in an error. */
xfetch_status xf_percent_decode(xf_text text, const char *part, char *bytes, size_t *size,
                                xfetch_error *error);

/* A duration such as "250ms" or "1.5h". A bare number is in seconds. */
bool xf_read_seconds(xf_text text, uint64_t *ms);

static inline bool xf_is_any_case(xf_text text, const char *word) {
    return text.size == strlen(word) && strncasecmp(text.data, word, text.size) == 0;
}

static inline uint64_t xf_parameter_number(const xf_parameters *parameters, xf_setting setting,
                                           uint64_t otherwise) {
    return parameters->settings[setting].given ? parameters->settings[setting].number : otherwise;
}

/* Empty when it was not given. */
static inline xf_text xf_parameter_text(const xf_parameters *parameters, xf_setting setting) {
    const struct xf_parameter *parameter = &parameters->settings[setting];
    return (xf_text){parameters->bytes + parameter->start, parameter->size};
}

static inline const char *xf_parameter_string(const xf_parameters *parameters, xf_setting setting,
                                              const char *otherwise) {
    return parameters->settings[setting].given ? xf_parameter_text(parameters, setting).data
                                               : otherwise;
}

/* Lays the parameters over the fields that the options of Redis and of memcached both have. Their
 * strings then point into `parameters`. */
#define XF_OVERRIDE_SERVER_OPTIONS(parameters, options)                                            \
    do {                                                                                           \
        XF_OVERRIDE_STRING(parameters, XF_SET_PREFIX, (options)->prefix);                          \
        XF_OVERRIDE(parameters, XF_SET_CONNECT_TIMEOUT_MS, (options)->connect_timeout_ms);         \
        XF_OVERRIDE(parameters, XF_SET_TIMEOUT_MS, (options)->timeout_ms);                         \
        XF_OVERRIDE(parameters, XF_SET_POOL_SIZE, (options)->pool_size);                           \
        XF_OVERRIDE_STRING(parameters, XF_SET_TLS_CA_FILE, (options)->tls_ca_file);                \
        XF_OVERRIDE_STRING(parameters, XF_SET_TLS_CERT_FILE, (options)->tls_cert_file);            \
        XF_OVERRIDE_STRING(parameters, XF_SET_TLS_KEY_FILE, (options)->tls_key_file);              \
        XF_OVERRIDE_STRING(parameters, XF_SET_TLS_SERVER_NAME, (options)->tls_server_name);        \
        XF_OVERRIDE_STRING(parameters, XF_SET_TLS_PINNED_FILE, (options)->tls_pinned_file);        \
    } while (0)

/* Parsing has checked that a number fits its field. */
#define XF_OVERRIDE(parameters, setting, field)                                                    \
    ((field) = (__typeof__(field))xf_parameter_number(parameters, setting, (uint64_t)(field)))
#define XF_OVERRIDE_STRING(parameters, setting, field)                                             \
    ((field) = xf_parameter_string(parameters, setting, field))

/* Lays the parameters over a cache's config. */
void xf_parameters_configure(const xf_parameters *parameters, xfetch_config *config);

#endif
