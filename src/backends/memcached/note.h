/* A holder's note says which process has a token, for xfetch_inspect. The item's header has no room
 * for that, so the note is an item of its own, on the key's server and named after the token.
 *
 *    0  acquired_ns (8)     8  pid (4)     12  the host's name
 *
 * The first renewal writes it, and later ones extend its TTL. So a quick recompute costs nothing,
 * and nobody has to remove a note. Losing one loses only the name. */
#ifndef XF_MEMCACHED_NOTE_H
#define XF_MEMCACHED_NOTE_H

#include "backends/memcached/session.h"

/* Each sends one command. The first is answered with XF_META_DONE or XF_META_MISS. `acquired_ns`
 * may be 0, for a lease whose item has not been written since it was acquired. */
void xf_note_extend(xf_pipeline *pipeline, const xfetch_lease *lease);
void xf_note_write(xf_pipeline *pipeline, const xfetch_lease *lease, uint64_t acquired_ns);
void xf_note_fetch(xf_pipeline *pipeline, uint64_t token);

/* The holder that the last reply's value names, of an item that was written at `written_ns`. */
xfetch_holder xf_note_read(const xf_meta_session *session, uint64_t written_ns);

#endif
