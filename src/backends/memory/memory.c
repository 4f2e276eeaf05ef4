#include "backends/memory/memory.h"

#include "base/clock.h"

enum {
    RETIRE_COUNT = 6,
    RETIRE_SHARE = 128 /* of max_bytes, which the retired may hold on top of it */
};

static xf_memory *memory_of(xfetch_backend *backend) {
    return XF_CONTAINER(backend, xf_memory, backend);
}

static const xf_allocator *allocator_of(const xf_memory *memory) {
    return &memory->pins->allocator;
}

/* Pins whatever the cell holds, and keeps it if it has this key. */
static bool pin(xf_pins *pins, unsigned lane, xf_cell *cell, const void *key, size_t key_size,
                xfetch_record *record) {
    for (xf_entry *entry; (entry = atomic_load(cell));) {
        bool spare;
        xf_slot *slot = xf_pins_claim(pins, lane, entry, &spare);
        if (atomic_load(cell) != entry) {
            xf_slot_release(slot);
            continue;
        }
        if (!xf_entry_has_key(entry, key, key_size)) {
            xf_slot_release(slot);
            break;
        }
        xf_entry_touch(entry);
        *record =
            (xfetch_record){xf_entry_record(entry), entry->record_size, xf_slot_release, slot};
        if (spare) {
            atomic_fetch_add(&entry->references, 1);
            xf_slot_release(slot);
            record->release = xf_entry_release;
            record->pin = entry;
        }
        return true;
    }
    return false;
}

bool xf_memory_find(xf_memory *memory, unsigned lane, uint64_t hash, const void *key,
                    size_t key_size, xfetch_record *record) {
    xf_probe probe;
    do {
        probe = xf_probe_start(&memory->index, hash);
        for (xf_cell *cell; (cell = xf_probe_next(&probe));)
            if (pin(memory->pins, lane, cell, key, key_size, record))
                return true;
    } while (xf_index_segment(&memory->index, hash) != probe.segment);
    return false;
}

static xfetch_status memory_get(xfetch_backend *backend, const void *key, size_t key_size,
                                xfetch_record *record) {
    xf_memory *memory = memory_of(backend);
    bool found =
        xf_memory_find(memory, xf_lane(&memory->pins->lanes),
                       xf_hash(&memory->index.hasher, key, key_size), key, key_size, record);
    return found ? XFETCH_OK : XFETCH_NOT_FOUND;
}

static void retire(xf_memory *memory, xf_entry *entry) {
    xf_list_append(&memory->retired, &entry->link);
    memory->retired_count++;
    memory->retired_bytes += xf_entry_charge(entry->key_size, entry->record_size);
}

static void unlock_and_free(xf_memory *memory) {
    xf_link retired;
    xf_list_init(&retired);
    if (memory->retired_count >= RETIRE_COUNT ||
        memory->retired_bytes > memory->max_bytes / RETIRE_SHARE) {
        xf_list_splice(&retired, &memory->retired);
        memory->retired_count = memory->retired_bytes = 0;
    }
    xf_unlock(&memory->mutex);
    xf_pins_retire(memory->pins, &retired);
}

static void remove_key(xf_memory *memory, uint64_t hash, const void *key, size_t key_size) {
    xf_cell *cell = xf_index_find(&memory->index, hash, key, key_size);
    if (!cell)
        return;
    xf_entry *entry = atomic_load(cell);
    xf_index_remove(&memory->index, hash, cell);
    xf_queues_remove(&memory->queues, entry);
    retire(memory, entry);
}

static void evict(xf_memory *memory, bool by_count, uint64_t now_ns) {
    xf_entry *dead = xf_queues_find_dead(&memory->queues, now_ns);
    xf_entry *victim = dead ? dead : xf_queues_find_victim(&memory->queues, by_count);
    uint64_t hash = xf_hash(&memory->index.hasher, victim->key, victim->key_size);
    if (!dead && victim->queue == XF_SMALL)
        xf_ghost_add(&memory->ghost, hash, xf_queues_count(&memory->queues) / 10 * 9,
                     allocator_of(memory));
    remove_key(memory, hash, victim->key, victim->key_size);
    memory->evictions++;
}

static size_t used_bytes(const xf_memory *memory) {
    return xf_queues_bytes(&memory->queues) + memory->index.bytes + xf_ghost_bytes(&memory->ghost);
}

/* Evicts until one more entry of this charge fits. The index leaves room for it. */
static void make_room(xf_memory *memory, size_t charge, uint64_t now_ns) {
    for (;;) {
        size_t count = xf_queues_count(&memory->queues);
        bool by_count = count >= memory->max_entries;
        if (!by_count && used_bytes(memory) <= memory->max_bytes - charge)
            return;
        if (count == 0) {
            xf_ghost_clear(&memory->ghost, allocator_of(memory));
            return;
        }
        evict(memory, by_count, now_ns);
    }
}

static xfetch_status insert(xf_memory *memory, uint64_t hash, xf_entry *entry, uint64_t now_ns) {
    size_t charge = xf_entry_charge(entry->key_size, entry->record_size);
    xf_cell *cell = xf_index_find(&memory->index, hash, entry->key, entry->key_size);
    if (!cell && !xf_index_reserve(&memory->index, hash, allocator_of(memory)))
        return XFETCH_NO_MEMORY;
    if (memory->index.bytes > memory->max_bytes - charge) {
        make_room(memory, 0, now_ns);
        return XFETCH_TOO_LARGE;
    }

    if (!cell) {
        xf_queue_name queue = xf_ghost_take(&memory->ghost, hash) ? XF_MAIN : XF_SMALL;
        make_room(memory, charge, now_ns);
        xf_queues_add(&memory->queues, entry, queue);
        xf_index_add(&memory->index, hash, entry);
        return XFETCH_OK;
    }
    /* The old entry leaves its queue first, so that it is not evicted while readers still need it.
     */
    xf_entry *old = atomic_load(cell);
    xf_queues_remove(&memory->queues, old);
    make_room(memory, charge, now_ns);
    xf_entry_set_uses(entry, xf_entry_uses(old));
    xf_queues_add(&memory->queues, entry, old->queue);
    atomic_store(cell, entry);
    retire(memory, old);
    return XFETCH_OK;
}

static uint64_t memory_now_ns(xfetch_backend *backend) {
    xf_memory *memory = memory_of(backend);
    return memory->now_ns ? memory->now_ns(memory->user) : xf_now_ns();
}

unsigned char *xf_memory_prepare(xf_memory *memory, const void *key, size_t key_size, size_t size,
                                 xf_entry **entry, xfetch_status *status) {
    bool fits = xf_entry_charge(key_size, size) <= memory->max_bytes;
    *entry = fits ? xf_alloc(allocator_of(memory), xf_entry_size(key_size, size)) : NULL;
    if (!*entry) {
        *status = fits ? XFETCH_NO_MEMORY : XFETCH_TOO_LARGE;
        return NULL;
    }
    **entry =
        (xf_entry){.references = 1, .key_size = (uint32_t)key_size, .record_size = (uint32_t)size};
    memcpy((*entry)->key, key, key_size);
    *status = XFETCH_OK;
    return (*entry)->key + xf_entry_record_offset(key_size);
}

void xf_memory_discard(xf_memory *memory, xf_entry *entry) {
    xf_free(allocator_of(memory), entry);
}

xfetch_status xf_memory_publish(xf_memory *memory, uint64_t hash, xf_entry *entry,
                                uint64_t now_ns) {
    xf_lock(&memory->mutex);
    xfetch_status status = insert(memory, hash, entry, now_ns);
    unlock_and_free(memory);
    if (status != XFETCH_OK)
        xf_memory_discard(memory, entry);
    return status;
}

xfetch_status xf_memory_set(xf_memory *memory, uint64_t hash, const void *key, size_t key_size,
                            const void *record, size_t size, uint64_t now_ns) {
    xf_entry *entry;
    xfetch_status status;
    unsigned char *room = xf_memory_prepare(memory, key, key_size, size, &entry, &status);
    if (!room)
        return status;
    memcpy(room, record, size);
    return xf_memory_publish(memory, hash, entry, now_ns);
}

void xf_memory_remove(xf_memory *memory, uint64_t hash, const void *key, size_t key_size) {
    xf_lock(&memory->mutex);
    remove_key(memory, hash, key, key_size);
    unlock_and_free(memory);
}

void xf_memory_clear(xf_memory *memory) {
    xf_lock(&memory->mutex);
    for (size_t i = 0; i < 2; i++) {
        xf_link *queue = &memory->queues.queue[i].entries;
        while (!xf_list_empty(queue)) {
            xf_entry *entry = XF_CONTAINER(queue->next, xf_entry, link);
            uint64_t hash = xf_hash(&memory->index.hasher, entry->key, entry->key_size);
            remove_key(memory, hash, entry->key, entry->key_size);
        }
    }
    unlock_and_free(memory);
}

/* The record itself says how long it is needed, which spares each entry a field. */
static xfetch_status memory_set(xfetch_backend *backend, const void *key, size_t key_size,
                                const void *record, size_t size, uint64_t keep_ms) {
    (void)keep_ms;
    xf_memory *memory = memory_of(backend);
    uint64_t now_ns = memory->now_ns ? memory_now_ns(backend) : xf_coarse_ns();
    return xf_memory_set(memory, xf_hash(&memory->index.hasher, key, key_size), key, key_size,
                         record, size, now_ns);
}

static xfetch_status memory_remove(xfetch_backend *backend, const void *key, size_t key_size) {
    xf_memory *memory = memory_of(backend);
    xf_memory_remove(memory, xf_hash(&memory->index.hasher, key, key_size), key, key_size);
    return XFETCH_OK;
}

void xf_memory_usage(xf_memory *memory, xfetch_counters *counters) {
    xf_lock(&memory->mutex);
    counters->entries = xf_queues_count(&memory->queues);
    counters->bytes = used_bytes(memory);
    counters->evictions = memory->evictions;
    xf_unlock(&memory->mutex);
}

static void start_empty(xf_memory *memory) {
    atomic_init(&memory->mutex.state, XF_UNLOCKED);
    xf_queues_init(&memory->queues);
    memory->ghost = (xf_ghost){0};
    xf_list_init(&memory->retired);
    memory->retired_count = memory->retired_bytes = 0;
    memory->evictions = 0;
}

/* A thread of the parent may have been halfway through anything, so its entries are left as they
 * are, in pages that stay shared. Inherited values go on using the slots, which must stay too. */
void xf_memory_after_fork(xf_memory *memory) {
    atomic_fetch_add(&memory->pins->references, 1);
    for (unsigned lane = 0; lane < XF_LANES; lane++)
        atomic_store(&memory->pins->lane[lane].slots[XF_SPARE_SLOT], NULL);
    xf_index_forget(&memory->index);
    start_empty(memory);
}

void xf_memory_free(xf_memory *memory) {
    xf_pins *pins = memory->pins;
    xf_list_splice(&memory->retired, &memory->queues.queue[XF_SMALL].entries);
    xf_list_splice(&memory->retired, &memory->queues.queue[XF_MAIN].entries);
    xf_pins_retire(pins, &memory->retired);
    xf_ghost_clear(&memory->ghost, &pins->allocator);
    xf_index_destroy(&memory->index, &pins->allocator);
    xf_free_lines(&pins->allocator, memory);
    xf_pins_release(pins);
}

static void memory_usage(xfetch_backend *backend, xfetch_counters *counters) {
    xf_memory_usage(memory_of(backend), counters);
}

static void memory_after_fork(xfetch_backend *backend) {
    xf_memory_after_fork(memory_of(backend));
}

static void memory_close(xfetch_backend *backend) {
    xf_memory_free(memory_of(backend));
}

static const xfetch_backend_methods methods = {
    .struct_size = sizeof methods,
    .get = memory_get,
    .set = memory_set,
    .remove = memory_remove,
    .now_ns = memory_now_ns,
    .usage = memory_usage,
    .after_fork = memory_after_fork,
    .close = memory_close,
};

xf_memory *xf_memory_new(const xfetch_config *config, const xf_hasher *hasher) {
    xf_allocator allocator = xf_allocator_of(config);
    xf_pins *pins = xf_pins_new(&allocator);
    if (!pins)
        return NULL;
    xf_memory *memory = xf_alloc_lines(&allocator, sizeof *memory);
    if (!memory || !xf_index_init(&memory->index, hasher, &allocator)) {
        xf_free_lines(&allocator, memory);
        xf_pins_release(pins);
        return NULL;
    }
    memory->backend.methods = &methods;
    memory->pins = pins;
    memory->max_bytes = config->memory_bytes;
    memory->max_entries = config->memory_entries ? config->memory_entries : SIZE_MAX;
    memory->now_ns = config->now_ns;
    memory->user = config->user;
    start_empty(memory);
    return memory;
}

xfetch_backend *xf_memory_open(const xfetch_config *config) {
    xf_hasher hasher;
    xf_hasher_init(&hasher);
    xf_memory *memory = xf_memory_new(config, &hasher);
    return memory ? &memory->backend : NULL;
}
