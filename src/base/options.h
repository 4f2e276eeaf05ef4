/* The numbers and switches of xfetch_config that a URL may set. The URL parser finds their names
 * and units here, and xfetch_open their ranges. */
#ifndef XF_BASE_OPTIONS_H
#define XF_BASE_OPTIONS_H

#include <xfetch/xfetch.h>

typedef enum xf_unit {
    XF_UNIT_COUNT,
    XF_UNIT_BYTES,
    XF_UNIT_MS,
    XF_UNIT_MS_OR_AUTO,
    XF_UNIT_SWITCH
} xf_unit;

typedef struct xf_option {
    const char *name;
    xf_unit unit;
    size_t offset, size; /* of its field */
    uint64_t least, most;
    const char *fault; /* the message for a value outside that range */
} xf_option;

enum {
    XF_OPTIONS = 10
};

extern const xf_option xf_options[XF_OPTIONS];

/* The value must fit the field. */
void xf_option_set(const xf_option *option, xfetch_config *config, uint64_t value);

/* The message for the first option that is out of its range, or NULL. */
const char *xf_options_fault(const xfetch_config *config);

#endif
