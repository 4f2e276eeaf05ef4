#include "base/options.h"

#include <stdbool.h>
#include <string.h>

#define DAY_MS UINT64_C(86400000)
#define OPTION(field, unit, least, most, rule)                                                     \
    {                                                                                              \
        (#field), unit, offsetof(xfetch_config, field), sizeof((xfetch_config *)NULL)->field,      \
            least, most, #field " must " rule                                                      \
    }
#define UNBOUNDED(field, unit) OPTION(field, unit, 0, UINT64_MAX, "")

const xf_option xf_options[] = {
    OPTION(memory_bytes, XF_UNIT_BYTES, 1, UINT64_MAX, "not be 0"),
    UNBOUNDED(memory_entries, XF_UNIT_BYTES),
    UNBOUNDED(max_recomputes, XF_UNIT_COUNT),
    OPTION(max_shared_recomputes, XF_UNIT_COUNT, 0, 65536, "be 65536 at most"),
    UNBOUNDED(max_waiters, XF_UNIT_COUNT),
    OPTION(workers, XF_UNIT_COUNT, 0, 1024, "be 1024 at most"),
    OPTION(near_ms, XF_UNIT_MS, 0, DAY_MS, "be a day at most"),
    OPTION(outage_ms, XF_UNIT_MS_OR_AUTO, 0, DAY_MS, "be a day at most, or XFETCH_AUTO"),
    UNBOUNDED(tags, XF_UNIT_SWITCH),
    UNBOUNDED(adaptive_limit, XF_UNIT_SWITCH),
};

void xf_option_set(const xf_option *option, xfetch_config *config, uint64_t value) {
    uint32_t narrow = (uint32_t)value;
    memcpy((char *)config + option->offset, option->size == sizeof value ? (void *)&value : &narrow,
           option->size);
}

static uint64_t value_of(const xf_option *option, const xfetch_config *config) {
    uint64_t wide = 0;
    uint32_t narrow = 0;
    memcpy(option->size == sizeof wide ? (void *)&wide : &narrow,
           (const char *)config + option->offset, option->size);
    return wide | narrow;
}

const char *xf_options_fault(const xfetch_config *config) {
    for (const xf_option *option = xf_options; option < xf_options + XF_OPTIONS; option++) {
        uint64_t value = value_of(option, config);
        bool automatic = option->unit == XF_UNIT_MS_OR_AUTO && value == XFETCH_AUTO;
        if (!automatic && (value < option->least || value > option->most))
            return option->fault;
    }
    return NULL;
}
