/* The functions that need no cache: words for a status, the version, and the defaults. */
#include <string.h>
#include <xfetch/xfetch.h>

const char *xfetch_strerror(xfetch_status status) {
    static const char *const words[] = {
        [XFETCH_OK] = "success",
        [XFETCH_NOT_FOUND] = "not found",
        [XFETCH_BUSY] = "the call would have to wait",
        [XFETCH_TIMEOUT] = "timed out waiting for a recompute",
        [XFETCH_OVERLOADED] = "the origin is overloaded, or too many calls are waiting",
        [XFETCH_RECOMPUTE_FAILED] = "the recompute failed",
        [XFETCH_CYCLE] = "a recompute asked for its own key",
        [XFETCH_BACKEND_FAILED] = "the backend did not confirm",
        [XFETCH_TOO_LARGE] = "too large",
        [XFETCH_INVALID] = "invalid argument",
        [XFETCH_NO_MEMORY] = "out of memory",
        [XFETCH_CLOSED] = "the cache is closing",
        [XFETCH_CANCELLED] = "cancelled",
        [XFETCH_UNSUPPORTED] = "not supported by this backend",
    };
    return (size_t)status < sizeof words / sizeof *words ? words[status] : "unknown status";
}

#define TEXT(number) #number
#define DOTTED(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

const char *xfetch_version(void) {
    return DOTTED(XFETCH_VERSION_MAJOR, XFETCH_VERSION_MINOR, XFETCH_VERSION_PATCH);
}

/* A struct from a later header has fields that this library lacks, so it is given our size. */
static void write_defaults(void *to, size_t room, const void *defaults, size_t size) {
    size = room < size ? room : size;
    if (!to || size < sizeof size)
        return;
    memcpy(to, defaults, size);
    memcpy(to, &size, sizeof size);
}

void xfetch_policy_init(xfetch_policy *policy, size_t struct_size) {
    static const xfetch_policy defaults = XFETCH_POLICY_INIT;
    write_defaults(policy, struct_size, &defaults, sizeof defaults);
}

void xfetch_config_init(xfetch_config *config, size_t struct_size) {
    static const xfetch_config defaults = XFETCH_CONFIG_INIT;
    write_defaults(config, struct_size, &defaults, sizeof defaults);
}
