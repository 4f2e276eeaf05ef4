/* What an operator sees: the exchanges behind xfetch_inspect and xfetch_check, which change nothing
 * on the server, and the notes that holders leave for the first.
 *
 * A holder's note says which process has a token. The item's header has no room for that, so the
 * note is an item of its own, on the key's server and named after the token.
 *
 *    0  acquired_ns (8)     8  pid (4)     12  the host's name
 *
 * The first renewal writes it, and later ones extend its TTL. So a quick recompute costs nothing,
 * and nobody has to remove a note. Losing one loses only the name. */
#ifndef XF_MEMCACHED_INSPECT_H
#define XF_MEMCACHED_INSPECT_H

#include "backends/common/report.h"
#include "backends/memcached/parts.h"

/* Each sends one command. The first is answered with XF_META_DONE or XF_META_MISS. `acquired_ns`
 * may be 0, for a lease whose item has not been written since it was acquired. */
void xf_note_extend(xf_pipeline *pipeline, const xfetch_lease *lease);
void xf_note_write(xf_pipeline *pipeline, const xfetch_lease *lease, uint64_t acquired_ns);

/* Reads a key's item, and then its parts and the note of its holder. */
typedef struct xf_inspector {
    xf_exchange exchange;
    xfetch_inspection *inspection;
    uint64_t written_ns;
    xf_transfer transfer;
    xfetch_record gathered;
} xf_inspector;

void xf_inspector_init(xf_inspector *inspector, xf_meta_server *server,
                       xfetch_inspection *inspection);

/* Copies what a connection's greeting learnt about its server. */
typedef struct xf_meta_survey {
    xf_exchange exchange;
    bool answered, ambiguous;
    xf_meta_settings settings;
    size_t room;
} xf_meta_survey;

void xf_meta_survey_init(xf_meta_survey *survey, xf_meta_server *server);
void xf_meta_survey_report(const xf_meta_survey *survey, const xf_findings *findings);

#endif
