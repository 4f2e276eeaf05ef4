#include "backends/memcached/list.h"

#include "base/message.h"

#include <strings.h>

enum {
    DEFAULT_PORT = 11211
};

bool xf_meta_next_address(xf_text *list, xf_text *address) {
    static const char schemes[][sizeof "memcached://"] = {"memcached://", "memcache://", "tcp://"};
    do
        *address = xf_text_trim(xf_text_cut(list, ','));
    while (address->size == 0 && list->size > 0);
    if (address->size == 0)
        return false;
    for (size_t i = 0; i < sizeof schemes / sizeof *schemes; i++) {
        size_t size = strlen(schemes[i]);
        if (address->size >= size && strncasecmp(address->data, schemes[i], size) == 0)
            *address = xf_text_skip(*address, size);
    }
    return true;
}

static bool contains(xf_text text, const char *part) {
    return memmem(text.data, text.size, part, strlen(part)) != NULL;
}

/* Names the mistakes that would otherwise pass for a bad host or port. */
xfetch_status xf_meta_parse_address(xf_text text, xf_address *address, xfetch_error *error) {
    if (xf_address_parse(text, DEFAULT_PORT, address, error) == XFETCH_OK)
        return XFETCH_OK;
    if (contains(text, "@"))
        return xf_fail(error, XFETCH_INVALID,
                       "give the username and password in the options, not in an address");
    if (contains(text, " ") || contains(text, "\t") || contains(text, "\n") || contains(text, ";"))
        return xf_fail(error, XFETCH_INVALID, "addresses need commas between them");
    if (xf_text_starts(text, "unix:/") || xf_is_path(text))
        return XFETCH_INVALID;
    if (contains(text, "://"))
        return xf_fail(error, XFETCH_INVALID, "the scheme must be memcached:// or unix://");
    xf_text path = text;
    if (contains(xf_text_cut(&path, '/'), "?") || path.size > 0)
        return xf_fail(error, XFETCH_INVALID, "a host takes no path, database or query");
    return XFETCH_INVALID;
}
