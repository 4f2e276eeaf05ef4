#include "backends/shm/writer.h"

#include "backends/shm/eviction.h"
#include "base/record.h"

#include <errno.h>

/* A writer waits in short spells. A waiter that is stopped or killed just as it is woken takes the
 * wake-up with it, and a pause of the whole machine must count as one spell and not as a stall. */
enum {
    SPINS = 100,
    SPELL_MS = 10,
    STALL_SPELLS = 50,
    MOST_SPELLS = 500
};

static int try_lock(const xf_region *region, uint64_t timeout_ns) {
    return xf_robust_lock(&region->header->lock, &region->model_lock, timeout_ns);
}

static int wait_for_lock(const xf_region *region) {
    xf_shm_header *header = region->header;
    int result = ETIMEDOUT;
    for (unsigned spins = 0; spins < SPINS && result == ETIMEDOUT; spins++)
        result = try_lock(region, 0);

    unsigned idle_spells = 0;
    for (unsigned spells = 0; spells < MOST_SPELLS && result == ETIMEDOUT; spells++) {
        uint64_t progress = xf_shm_load(&header->progress);
        if (progress == xf_shm_load(&header->stalled))
            break;
        result = try_lock(region, SPELL_MS * XF_MS);
        idle_spells = xf_shm_load(&header->progress) == progress ? idle_spells + 1 : 0;
        if (idle_spells == STALL_SPELLS)
            xf_shm_store(&header->stalled, progress);
    }
    return result;
}

xf_shm_locking xf_shm_lock(const xf_region *region, xf_shm_writer *writer) {
    int result = wait_for_lock(region);
    if (result != 0)
        return result == ETIMEDOUT ? XF_SHM_STALLED : XF_SHM_BROKEN;
    xf_shm_note_progress(region);
    *writer = (xf_shm_writer){.region = region, .now_ns = xf_boot_ns()};
    if (!xf_ring_is_sound(region))
        xf_shm_index_wipe(writer);
    return XF_SHM_LOCKED;
}

void xf_shm_unlock(const xf_shm_writer *writer) {
    xf_shm_note_progress(writer->region);
    xf_robust_unlock(&writer->region->header->lock);
}

/* ---- Operations ----
 *
 * A key's lease state and its record are two entries. The state always changes first, so a writer
 * that is killed between the two has only revoked a lease. */

static xf_shm_word *spare_leases(const xf_region *region, const xf_shm_entry *entry) {
    xf_shm_header *header = region->header;
    const size_t lists = sizeof header->spare_leases / sizeof *header->spare_leases;
    return &header->spare_leases[xf_shm_words_of(entry) % lists];
}

/* Every recompute leaves a lease's entry behind. If the next did not use it again, the ring would
 * turn many times in a record's life, and its order would no longer tell which record is oldest. */
static void leave_spare_lease(const xf_region *region, const xf_shm_entry *entry) {
    xf_shm_word *list = spare_leases(region, entry);
    xf_shm_publish(xf_ring_word(region, entry->offset, XF_ENTRY_END_NS), xf_shm_load(list));
    xf_shm_publish(list, entry->position + 1);
}

/* Gives an entry the position and offset of a spare one, if there is one of its length. */
static bool take_spare_lease(const xf_region *region, xf_shm_entry *entry) {
    xf_shm_word *list = spare_leases(region, entry);
    uint64_t link = xf_shm_load(list);
    xf_shm_item spare;
    if (link <= xf_shm_load(&region->header->tail) ||
        !xf_ring_entry_at(region, link - 1, &spare.entry) ||
        xf_shm_words_of(&spare.entry) != xf_shm_words_of(entry) ||
        xf_shm_index_is_void(region, &spare.entry) || xf_shm_index_find_slot(region, &spare))
        return false;
    xf_shm_store(list, spare.entry.end_ns);
    entry->position = spare.entry.position;
    entry->offset = spare.entry.offset;
    return true;
}

static void put(xf_shm_writer *writer, const xf_shm_key *key, unsigned kind, const void *body,
                size_t size, uint64_t end_ns) {
    const xf_region *region = writer->region;
    xf_shm_entry entry = {.hash = key->hash,
                          .end_ns = end_ns,
                          .key_size = (uint32_t)key->size,
                          .size = (uint32_t)size};
    if (kind == XF_SLOT_LEASE && take_spare_lease(region, &entry)) {
        xf_ring_overwrite(region, &entry, key->data, body);
    } else {
        xf_shm_make_room(writer, xf_shm_words_of(&entry));
        xf_ring_append(region, &entry, key->data, body);
    }
    xf_shm_item old;
    if (!xf_shm_index_find(region, key, kind, &old))
        old.slot = xf_shm_free_slot(writer, key->hash, kind);
    xf_shm_index_replace(region, &old, &entry, kind);
    if (kind == XF_SLOT_RECORD)
        xf_shm_note_tags(region, key, &entry);
}

static void put_state(xf_shm_writer *writer, const xf_shm_key *key, const xf_shm_item *old,
                      xf_shm_lease lease) {
    const xf_lease_state *state = &lease.state;
    const xf_region *region = writer->region;
    uint64_t end_ns =
        xf_max(state->lease_end_ns, xf_max(state->backoff_end_ns, state->failures_end_ns));
    if (!state->token && end_ns <= writer->now_ns) {
        if (old->slot) {
            xf_shm_index_remove(region, old);
            leave_spare_lease(region, &old->entry);
        }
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

/* The expiry is one word, so a reader sees it either before or after. The entry is then needed only
 * until its stale window ends. */
static void expire(const xf_shm_writer *writer, const xf_shm_item *record, unsigned char *header) {
    const xf_region *region = writer->region;
    xf_record_expire(header, writer->now_ns);
    uint64_t offset = xf_ring_step(region, xf_ring_body(region, &record->entry),
                                   XFETCH_RECORD_EXPIRY_OFFSET / XF_SHM_WORD);
    xf_ring_write(region, offset, header + XFETCH_RECORD_EXPIRY_OFFSET, XF_SHM_WORD);
    uint64_t grows = record->entry.end_ns & XF_ENTRY_GROWS;
    xf_shm_store(xf_ring_word(region, record->entry.offset, XF_ENTRY_END_NS),
                 xf_min(record->entry.end_ns - grows, xf_record_death_ns(header)) | grows);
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

static void change_record(xf_shm_writer *writer, const xf_shm_key *key, xf_change change,
                          xfetch_operation *operation, xf_shm_item *record, unsigned char *header) {
    const xfetch_lease *given = &operation->lease;
    if (change == XF_CHANGE_STORE) {
        put(writer, key, XF_SLOT_RECORD, given->record.data, given->record.size,
            xf_after_ms(writer->now_ns, given->keep_ms));
    } else if (change == XF_CHANGE_EXPIRE) {
        expire(writer, record, header);
    } else if (change == XF_CHANGE_APPEND) {
        operation->status = append(writer, key, record, &given->record);
    } else if ((change == XF_CHANGE_REMOVE || change == XF_CHANGE_FORGET) && record->slot) {
        xf_shm_index_remove(writer->region, record);
        xf_shm_note_tags(writer->region, key, NULL);
    }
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

    change_record(writer, key, change, operation, record, header);
    return old_token && body.state.token != old_token;
}
