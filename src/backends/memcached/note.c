#include "backends/memcached/note.h"

#include "backends/common/report.h"
#include "backends/memcached/wire.h"
#include "base/bytes.h"

enum {
    ACQUIRED_NS = 0,
    PID = 8,
    HOST = 12,
    LONGEST_KEEP_S = 24 * 3600
};

static xf_location location_of(const xf_pipeline *pipeline, uint64_t token) {
    const xf_meta_server *server = pipeline->owner;
    xf_location location = {.carried_key = xf_text_of("")};
    xf_name_of_note(&location.name, &server->shared->prefix, token);
    return location;
}

/* A tagged lease lasts up to two seconds longer than was asked. */
static uint64_t keep_s(const xfetch_lease *lease) {
    return xf_min(xf_item_keep_s(lease->lease_ms) + 2, LONGEST_KEEP_S);
}

void xf_note_extend(xf_pipeline *pipeline, const xfetch_lease *lease) {
    xf_location location = location_of(pipeline, lease->token);
    xf_meta_extend(pipeline, &location, keep_s(lease));
}

void xf_note_write(xf_pipeline *pipeline, const xfetch_lease *lease, uint64_t acquired_ns) {
    const xf_meta_server *server = pipeline->owner;
    const xfetch_holder *holder = &server->shared->holder;
    unsigned char note[HOST + sizeof holder->host];
    xf_store_le(note + ACQUIRED_NS, 8, acquired_ns);
    xf_store_le(note + PID, 4, holder->pid);
    memcpy(note + HOST, holder->host, sizeof holder->host);
    xf_location location = location_of(pipeline, lease->token);
    xf_meta_store(pipeline, &location, note, HOST + strlen(holder->host), keep_s(lease));
}

void xf_note_fetch(xf_pipeline *pipeline, uint64_t token) {
    xf_location location = location_of(pipeline, token);
    xf_meta_fetch(pipeline, &location, XF_FETCH_VALUE);
}

xfetch_holder xf_note_read(const xf_meta_session *session, uint64_t written_ns) {
    const unsigned char *note = session->value;
    xfetch_holder holder = {0};
    if (!note || session->reply.size < HOST)
        return holder;
    uint64_t acquired_ns = xf_load_le(note + ACQUIRED_NS, 8);
    uint64_t now_ns = xf_clock_ns(CLOCK_REALTIME);
    holder.held_ms = xf_span(acquired_ns ? acquired_ns : written_ns, now_ns) / XF_MS;
    holder.pid = (uint32_t)xf_load_le(note + PID, 4);
    xf_holder_set_host(&holder, note + HOST, session->reply.size - HOST);
    return holder;
}
