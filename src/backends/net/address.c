#include "backends/net/address.h"

#include "base/message.h"
#include "os/libc.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

/* ASCII alone, whatever the locale. */
static bool is_name(const char *name) {
    return name[0] && !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789.-_")];
}

static bool is_ipv6(const char *host) {
    char bare[INET6_ADDRSTRLEN] = "";
    struct in6_addr parsed;
    size_t size = strcspn(host, "%");
    if (size >= sizeof bare || (host[size] == '%' && !is_name(host + size + 1)))
        return false;
    memcpy(bare, host, size);
    return inet_pton(AF_INET6, bare, &parsed) == 1;
}

xf_text xf_address_unwrap(xf_text text) {
    text = xf_text_trim(xf_text_skip(text, xf_text_starts(text, "\xef\xbb\xbf") ? 3 : 0));
    if (text.size >= 2 && (text.data[0] == '"' || text.data[0] == '\'') &&
        text.data[text.size - 1] == text.data[0])
        text = xf_text_trim((xf_text){text.data + 1, text.size - 2});
    return text;
}

const char *xf_address_mistake(xf_text text) {
    static const char *const signs[][2] = {
        {"$<{", "the address has a variable or placeholder that was not filled in"},
        {"=", "the address has NAME=VALUE where its scheme or host should be; give only the value"},
        {"\"'`", "the address has a stray quote"},
        {" \t\n;", "the address has a space or semicolon; only commas go between hosts"}};
    if (xf_text_has(text, "-cli -"))
        return "this is a command line; give the URL alone, and write rediss:// for --tls";
    for (size_t i = 0; i < sizeof signs / sizeof *signs; i++)
        for (const char *sign = signs[i][0]; *sign; sign++)
            if (memchr(text.data, *sign, text.size))
                return signs[i][1];
    for (size_t i = 0; i < text.size; i++)
        if ((unsigned char)text.data[i] > '~')
            return "the address has a character that is not ASCII, perhaps an invisible one";
    return NULL;
}

/* Puts a better cause in `error`, if there is one. */
static xfetch_status explain(xf_text text, xfetch_error *error) {
    const char *cause = xf_address_mistake(text);
    xf_text ports = text;
    uint64_t port = 0;
    xf_text_cut(&ports, ':');
    if (xf_text_has(text, "://"))
        cause = "the host has a scheme that does not belong there";
    else if (memchr(text.data, '@', text.size))
        cause = "the host has a login, which goes in the options, or before a URL's first host";
    else if (!cause && xf_text_number(xf_text_cut(&ports, ':'), UINT16_MAX, &port) &&
             ports.size > 0)
        cause = "something follows the host's port; is the port there twice?";
    return cause ? xf_fail(error, XFETCH_INVALID, "%s", cause) : XFETCH_INVALID;
}

xfetch_status xf_address_of_host(xf_text host, uint16_t port, xf_address *address,
                                 xfetch_error *error) {
    if (host.size == 0)
        return xf_fail(error, XFETCH_INVALID, "the host is missing");
    if (host.size >= sizeof address->host)
        return xf_fail(error, XFETCH_INVALID, "the host is longer than 255 bytes");
    if (port == 0)
        return xf_fail(error, XFETCH_INVALID, "the port must be a number from 1 to 65535");

    *address = (xf_address){.port = port};
    for (size_t i = 0; i < host.size; i++) {
        char c = host.data[i];
        address->host[i] = (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
    }
    if (strlen(address->host) != host.size || !(is_name(address->host) || is_ipv6(address->host)))
        return xf_fail(error, XFETCH_INVALID, "the host is neither a name nor an IP address");
    return XFETCH_OK;
}

xfetch_status xf_address_of_path(xf_text path, xf_address *address, xfetch_error *error) {
    const size_t limit = sizeof(struct sockaddr_un) - sizeof(sa_family_t) - 1;
    if (path.size == 0 || path.data[path.size - 1] == '/')
        return xf_fail(error, XFETCH_INVALID, "the socket path names no file");
    if (path.size > limit)
        return xf_fail(error, XFETCH_INVALID, "the socket path is longer than %zu bytes", limit);
    for (size_t i = 0; i < path.size; i++)
        if ((unsigned char)path.data[i] < ' ' || path.data[i] == '\x7f')
            return xf_fail(error, XFETCH_INVALID, "the socket path has a control character");
    *address = (xf_address){0};
    memcpy(address->host, path.data, path.size);
    return XFETCH_OK;
}

xfetch_status xf_address_parse(xf_text text, uint16_t default_port, xf_address *address,
                               xfetch_error *error) {
    text = xf_address_unwrap(text);
    if (xf_text_starts(text, "unix://"))
        return xf_address_of_path(xf_text_skip(text, strlen("unix://")), address, error);
    if (xf_text_starts(text, "unix:/"))
        text = xf_text_skip(text, strlen("unix:"));
    if (xf_is_path(text))
        return xf_address_of_path(text, address, error);
    if (text.size > 0 && text.data[text.size - 1] == '/')
        text.size--;

    xf_text host = text, port = xf_text_skip(text, text.size);
    if (xf_text_starts(text, "[")) {
        if (!memchr(text.data, ']', text.size))
            return xf_fail(error, XFETCH_INVALID, "the host lacks its closing bracket");
        port = xf_text_skip(text, 1);
        host = xf_text_cut(&port, ']');
        if (xf_text_cut(&port, ':').size > 0)
            return xf_fail(error, XFETCH_INVALID, "the port must follow \"]:\"");
    } else if (memchr(text.data, ':', text.size) == xf_memrchr(text.data, ':', text.size)) {
        port = text;
        host = xf_text_cut(&port, ':');
    }

    uint64_t number = default_port;
    if (port.size > 0 && !xf_text_number(port, UINT16_MAX, &number))
        number = 0;
    return xf_address_of_host(host, (uint16_t)number, address, error) ? explain(text, error)
                                                                      : XFETCH_OK;
}

xf_address_name xf_address_format(const xf_address *address) {
    xf_address_name name;
    if (address->port == 0)
        (void)snprintf(name.text, sizeof name.text, "%s", address->host);
    else
        (void)snprintf(name.text, sizeof name.text,
                       strchr(address->host, ':') ? "[%s]:%u" : "%s:%u", address->host,
                       address->port);
    return name;
}
