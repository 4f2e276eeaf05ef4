/* The exchanges behind xfetch_inspect and xfetch_check. They change nothing on the server. */
#ifndef XF_MEMCACHED_INSPECT_H
#define XF_MEMCACHED_INSPECT_H

#include "backends/common/report.h"
#include "backends/memcached/session.h"

/* Reads a key's item, and then the note of its holder. */
typedef struct xf_inspector {
    xf_exchange exchange;
    xfetch_inspection *inspection;
    uint64_t written_ns;
} xf_inspector;

void xf_inspector_init(xf_inspector *inspector, xf_meta_server *server,
                       xfetch_inspection *inspection);

/* Copies what a connection's greeting learnt about its server. */
typedef struct xf_meta_survey {
    xf_exchange exchange;
    bool answered, ambiguous;
    xf_meta_settings settings;
} xf_meta_survey;

void xf_meta_survey_init(xf_meta_survey *survey, xf_meta_server *server);
void xf_meta_survey_report(const xf_meta_survey *survey, const xf_findings *findings);

#endif
