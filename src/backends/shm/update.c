/* A key's lease state and its record are two entries. The state always changes first, so a writer
 * that is killed between the two has only revoked a lease. */
#include "backends/shm/update.h"

#include "backends/shm/eviction.h"
#include "backends/shm/lease.h"
#include "base/record.h"

static void put(xf_shm_writer *writer, const xf_shm_key *key, unsigned kind, const void *body,
                size_t size, uint64_t end_ns) {
    const xf_region *region = writer->region;
    xf_shm_entry entry = {.hash = key->hash,
                          .end_ns = end_ns,
                          .key_size = (uint32_t)key->size,
                          .size = (uint32_t)size};
    xf_shm_make_room(writer, xf_shm_entry_words(key->size, size));
    xf_ring_append(region, &entry, key->data, body);
    xf_shm_item old;
    if (!xf_shm_index_find(region, key, kind, &old))
        old.slot = xf_shm_free_slot(writer, key->hash, kind);
    xf_shm_index_replace(region, &old, &entry, kind);
}

static void put_state(xf_shm_writer *writer, const xf_shm_key *key, const xf_shm_item *old,
                      xf_shm_lease lease) {
    const xf_lease_state *state = &lease.state;
    const xf_region *region = writer->region;
    uint64_t end_ns =
        xf_max(state->lease_end_ns, xf_max(state->backoff_end_ns, state->failures_end_ns));
    if (!state->token && end_ns <= writer->now_ns) {
        if (old->slot)
            xf_shm_index_remove(region, old);
        return;
    }
    lease.check = xf_shm_lease_check(state, key->hash);
    if (old->slot && old->entry.size == sizeof lease) {
        xf_shm_store(xf_ring_word(region, old->entry.offset, XF_ENTRY_END_NS), end_ns);
        xf_ring_write(region, xf_ring_body(region, &old->entry), &lease, sizeof lease);
    } else {
        put(writer, key, XF_SLOT_LEASE, &lease, sizeof lease, end_ns);
    }
}

/* The expiry is one word, so a reader sees it either before or after. */
static void expire(const xf_shm_writer *writer, const xf_shm_item *record, unsigned char *header) {
    const xf_region *region = writer->region;
    xf_record_expire(header, writer->now_ns);
    uint64_t offset = xf_ring_step(region, xf_ring_body(region, &record->entry),
                                   XFETCH_RECORD_EXPIRY_OFFSET / XF_SHM_WORD);
    xf_ring_write(region, offset, header + XFETCH_RECORD_EXPIRY_OFFSET, XF_SHM_WORD);
}

/* The largest body that an entry with this key can have. */
static size_t room_beside(const xf_region *region, const xf_shm_key *key) {
    uint64_t words = xf_span(xf_shm_entry_words(key->size, 0), xf_ring_most_words(region));
    return (size_t)xf_min(words * XF_SHM_WORD, INT32_MAX);
}

/* A record that has no room to spare moves to an entry of twice its size, so that a long run of
 * appends does not turn the ring over. */
static xfetch_status append(xf_shm_writer *writer, const xf_shm_key *key, xf_shm_item *record,
                            const xfetch_record *more) {
    const xf_region *region = writer->region;
    size_t used = xf_ring_record_size(region, &record->entry);
    uint64_t needed = (xf_shm_words(used + more->size) + 1) * XF_SHM_WORD;
    if (record->entry.end_ns & XF_ENTRY_GROWS && needed <= record->entry.size) {
        xf_ring_extend(region, &record->entry, used, more->data, more->size);
        xf_shm_index_touch(record);
        return XFETCH_OK;
    }
    uint64_t size = xf_min(2 * needed, room_beside(region, key)) / XF_SHM_WORD * XF_SHM_WORD;
    if (size < xf_max(needed, record->entry.size))
        return XFETCH_TOO_LARGE;
    xf_shm_make_room(writer, xf_shm_entry_words(key->size, size));
    if (!xf_shm_index_find(region, key, XF_SLOT_RECORD, record))
        return XFETCH_NOT_FOUND;
    xf_shm_entry entry = record->entry;
    entry.end_ns |= XF_ENTRY_GROWS;
    xf_ring_append_again(region, &entry, (uint32_t)size);
    xf_ring_extend(region, &entry, used, more->data, more->size);
    xf_shm_index_replace(region, record, &entry, XF_SLOT_RECORD);
    return XFETCH_OK;
}

bool xf_shm_update(xf_shm_writer *writer, const xf_shm_key *key, pid_t pid,
                   xfetch_operation *operation, xf_shm_item *record) {
    const xf_region *region = writer->region;
    unsigned char header[XFETCH_RECORD_HEADER_SIZE];
    xf_rule_input input = {.record = header,
                           .room = room_beside(region, key),
                           .record_now_ns = writer->now_ns,
                           .lease_now_ns = writer->now_ns};
    /* A key that nearly fills a tiny region can have neither a lease nor a record. */
    if (input.room < sizeof(xf_shm_lease)) {
        if (operation->kind == XFETCH_OP_ACQUIRE)
            return false;
        if (operation->kind == XFETCH_OP_SET || operation->kind == XFETCH_OP_SWAP) {
            operation->status = XFETCH_TOO_LARGE;
            return false;
        }
    }
    if (xf_shm_index_find(region, key, XF_SLOT_RECORD, record)) {
        input.record_size = xf_ring_record_size(region, &record->entry);
        xf_ring_read(region, xf_ring_body(region, &record->entry), header,
                     sizeof header / XF_SHM_WORD);
    }
    xf_shm_item lease;
    xf_shm_index_find(region, key, XF_SLOT_LEASE, &lease);
    xf_shm_lease body = xf_shm_lease_read(region, &lease);
    uint64_t old_token = body.state.token;

    xf_change change = xf_rule_apply(&body.state, &input, operation);
    if (body.state.token != old_token) {
        body.acquired_ns = writer->now_ns;
        body.pid = (uint64_t)pid;
    }
    if (change != XF_CHANGE_NOTHING && change != XF_CHANGE_APPEND && change != XF_CHANGE_FORGET)
        put_state(writer, key, &lease, body);
    else if (lease.slot)
        xf_shm_index_touch(&lease);

    const xfetch_lease *given = &operation->lease;
    if (change == XF_CHANGE_STORE)
        put(writer, key, XF_SLOT_RECORD, given->record.data, given->record.size,
            xf_after_ms(writer->now_ns, given->keep_ms));
    else if ((change == XF_CHANGE_REMOVE || change == XF_CHANGE_FORGET) && record->slot)
        xf_shm_index_remove(region, record);
    else if (change == XF_CHANGE_EXPIRE)
        expire(writer, record, header);
    else if (change == XF_CHANGE_APPEND)
        operation->status = append(writer, key, record, &given->record);
    return old_token && body.state.token != old_token;
}
