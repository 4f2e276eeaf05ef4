/* The methods of the shared-memory backend. layout.h describes the region. */
#include <xfetch/shm.h>

#include "backends/common/methods.h"
#include "backends/common/report.h"
#include "backends/shm/eviction.h"
#include "backends/shm/watcher.h"
#include "backends/shm/writer.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/message.h"
#include "base/sized.h"
#include "os/thread.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    /* A call of `usage` sweeps up to a GiB, and lets other writers in after each slice. */
    SLICE_WORDS = 1 << 15,
    MOST_SLICES = 1 << 12
};

typedef struct shm {
    xfetch_backend base;
    xf_allocator allocator;
    xf_shm_path path;
    const xfetch_config *config;
    pid_t pid;
    atomic_bool failing; /* the last write could not get the lock, and that has been logged */
    _Atomic uint64_t evictions; /* by this process, so that the counters of several add up */
    xf_watcher watcher;
} shm;

/* ---- Reading, which takes no lock and so works while a writer is stopped ---- */

/* Lends a copy of an entry's body. It is XFETCH_BUSY if a writer reused the entry's words, or the
 * process has left the region. */
static XF_ALWAYS_INLINE xfetch_status lend(shm *self, const xf_region *region, uint64_t begun,
                                           const xf_shm_item *item, xfetch_record *record) {
    size_t size = xf_ring_record_size(region, &item->entry);
    uint64_t words = xf_shm_words(size);
    unsigned char *copy = xf_record_new(&self->allocator, (size_t)words * XF_SHM_WORD, record);
    if (!copy)
        return XFETCH_NO_MEMORY;
    record->size = size;
    xf_ring_read(region, xf_ring_body(region, &item->entry), copy, words);
    if (!xf_ring_read_is_whole(region, begun, item->entry.offset) ||
        atomic_load(&self->path.current) != region) {
        xf_record_drop(record);
        return XFETCH_BUSY;
    }
    return XFETCH_OK;
}

static XF_ALWAYS_INLINE xfetch_status read_record(shm *self, const void *data, size_t size,
                                                  bool is_a_use, xfetch_record *record) {
    for (unsigned tries = 0; tries < XF_SHM_MOST_TRIES; tries++) {
        const xf_region *region = xf_shm_path_region(&self->path);
        if (XF_UNLIKELY(!region))
            break;
        xf_shm_key key = xf_shm_key_of(region, data, size);
        uint64_t begun = xf_ring_begin_read(region);
        xf_shm_item item;
        if (xf_shm_index_find(region, &key, XF_SLOT_RECORD, &item)) {
            xfetch_status status = lend(self, region, begun, &item, record);
            if (status == XFETCH_OK && is_a_use)
                xf_shm_index_touch(&item);
            if (status != XFETCH_BUSY)
                return status;
        } else if (xf_ring_reused_since(region, begun) == 0 &&
                   atomic_load(&self->path.current) == region) {
            return XFETCH_NOT_FOUND;
        }
    }
    return XFETCH_BACKEND_FAILED;
}

static xfetch_status peek(xfetch_backend *backend, const void *data, size_t size,
                          xfetch_record *record) {
    return read_record((shm *)backend, data, size, true, record);
}

static xf_shm_lease read_lease(const xf_region *region, const xf_shm_key *key) {
    for (unsigned tries = 0; tries < XF_SHM_MOST_TRIES; tries++) {
        uint64_t begun = xf_ring_begin_read(region);
        xf_shm_item item;
        xf_shm_index_find(region, key, XF_SLOT_LEASE, &item);
        xf_shm_lease lease = xf_shm_lease_read(region, &item);
        if (xf_ring_reused_since(region, begun) == 0)
            return lease;
    }
    return (xf_shm_lease){0};
}

static void inspect_lease(const xf_region *region, xfetch_inspection *inspection) {
    xf_shm_key key = xf_shm_key_of(region, inspection->read.key, inspection->read.key_size);
    xf_shm_lease lease = read_lease(region, &key);
    const xf_lease_state *state = &lease.state;
    uint64_t now_ns = xf_boot_ns();
    inspection->held = state->token && now_ns < state->lease_end_ns;
    if (inspection->held) {
        inspection->holder = xf_this_holder(); /* for the name of the host */
        inspection->holder.pid = (uint32_t)lease.pid;
        inspection->holder.held_ms = xf_span(lease.acquired_ns, now_ns) / XF_MS;
    }
    if (now_ns < state->failures_end_ns) {
        inspection->failures = state->failures;
        inspection->error = state->error;
        inspection->backoff_ms = xf_ms_until(now_ns, state->backoff_end_ns);
    }
}

static void inspect(xfetch_backend *backend, xfetch_inspection *const *inspections, size_t count) {
    shm *self = (shm *)backend;
    xf_region *region = xf_shm_path_pin(&self->path, false);
    for (size_t i = 0; i < count && region; i++) {
        xfetch_read *read = &inspections[i]->read;
        read->status = read_record(self, read->key, read->key_size, false, &read->record);
        inspect_lease(region, inspections[i]);
    }
    xf_shm_path_unpin(region);
}

/* When in doubt it says no, since a repeated key does less harm than a missing one. */
static bool has_record(const xf_region *region, const xf_shm_key *key) {
    uint64_t begun = xf_ring_begin_read(region);
    xf_shm_item item;
    return xf_shm_index_find(region, key, XF_SLOT_RECORD, &item) &&
           item.entry.end_ns > xf_boot_ns() &&
           xf_ring_read_is_whole(region, begun, item.entry.offset);
}

/* Copies the key of a slot's entry. A key with both a record and a lease state has two slots, and
 * is found only in the record's. It is XFETCH_BUSY if a writer reused the entry's words. */
static xfetch_status copy_key(const xf_region *region, const xf_shm_word *slot, void *key,
                              size_t *size) {
    uint64_t begun = xf_ring_begin_read(region);
    uint64_t value = atomic_load(slot);
    if (!(value & (XF_SLOT_RECORD | XF_SLOT_LEASE)))
        return XFETCH_NOT_FOUND;
    xf_shm_entry entry = {0};
    bool listed = xf_ring_entry(region, value >> XF_SLOT_OFFSET_SHIFT, &entry) &&
                  entry.key_size <= XFETCH_MAX_KEY_SIZE && !xf_shm_index_is_void(region, &entry) &&
                  entry.end_ns > xf_boot_ns();
    if (listed) {
        *size = entry.key_size;
        xf_ring_read(region, xf_ring_step(region, entry.offset, XF_ENTRY_KEY), key,
                     xf_shm_words(*size));
    }
    if (!xf_ring_read_is_whole(region, begun, value >> XF_SLOT_OFFSET_SHIFT))
        return XFETCH_BUSY;
    if (!listed)
        return XFETCH_NOT_FOUND;
    xf_shm_key copied = xf_shm_key_of(region, key, *size);
    if (copied.hash != entry.hash) /* The key is damaged. */
        return XFETCH_NOT_FOUND;
    return value & XF_SLOT_RECORD || !has_record(region, &copied) ? XFETCH_OK : XFETCH_NOT_FOUND;
}

/* It goes through the index, since an entry moves in the ring but keeps its slot. */
static xfetch_status list(xfetch_backend *backend, xfetch_key_fn *visit, void *arg) {
    shm *self = (shm *)backend;
    void *key = xf_alloc(&self->allocator, XFETCH_MAX_KEY_SIZE);
    if (!key)
        return XFETCH_NO_MEMORY;
    xf_region *region = xf_shm_path_pin(&self->path, false);
    xfetch_status status = region ? XFETCH_OK : XFETCH_BUSY;
    for (uint64_t i = 0; status != XFETCH_BUSY && i < region->buckets * XF_SHM_BUCKET_SLOTS; i++) {
        size_t size = 0;
        status = XFETCH_BUSY;
        for (unsigned tries = 0; tries < XF_SHM_MOST_TRIES && status == XFETCH_BUSY; tries++)
            status = copy_key(region, &region->slots[i], key, &size);
        if (status == XFETCH_OK && visit(key, size, arg))
            break;
    }
    xf_shm_path_unpin(region);
    xf_free(&self->allocator, key);
    return status == XFETCH_BUSY ? XFETCH_BACKEND_FAILED : XFETCH_OK;
}

/* ---- Writing ---- */

static bool lock(shm *self, const xf_region *region, xf_shm_writer *writer) {
    if (!region)
        return false;
    xf_shm_locking result = xf_shm_lock(region, writer);
    if (result == XF_SHM_LOCKED)
        return true;
    if (!atomic_exchange(&self->failing, true))
        xf_log(self->config, XFETCH_LOG_ERROR, "shared memory %s: nothing can be written: %s",
               self->path.quoted.text,
               result == XF_SHM_STALLED ? "a process is stopped in the middle of a write"
                                        : "its lock is damaged, until every process has closed it");
    return false;
}

/* `freed` has the watch bits of the leases that the writer has freed. */
static void unlock(shm *self, const xf_shm_writer *writer, uint64_t freed) {
    xf_shm_unlock(writer);
    if (freed)
        xf_shm_announce(writer->region, freed);
    if (writer->evictions)
        atomic_fetch_add(&self->evictions, writer->evictions);
    if (writer->wiped)
        xf_log(self->config, XFETCH_LOG_WARNING,
               "shared memory %s: it was damaged, and has been emptied", self->path.quoted.text);
    if (atomic_load(&self->failing) && atomic_exchange(&self->failing, false))
        xf_log(self->config, XFETCH_LOG_INFO, "shared memory %s: writes work again",
               self->path.quoted.text);
}

/* A record that an acquire finds is copied after unlocking, since that calls the allocator. */
static void update(shm *self, const xf_region *region, xfetch_operation *operation) {
    xfetch_lease *lease = &operation->lease;
    xf_shm_key key = xf_shm_key_of(region, lease->key, lease->key_size);
    xfetch_status status = XFETCH_BUSY;
    for (unsigned tries = 0; tries < XF_SHM_MOST_TRIES && status == XFETCH_BUSY; tries++) {
        xf_shm_writer writer;
        if (!lock(self, region, &writer))
            return;
        xf_shm_item record;
        bool freed = xf_shm_update(&writer, &key, self->pid, operation, &record);
        uint64_t begun = xf_ring_begin_read(region);
        unlock(self, &writer, freed ? xf_watch_bit(key.hash) : 0);
        if (operation->kind != XFETCH_OP_ACQUIRE)
            return;
        if (lease->answer == XFETCH_LEASE_HELD)
            operation->watched = !atomic_load(&self->watcher.failing);
        if (lease->answer != XFETCH_LEASE_FOUND)
            return;
        status = lend(self, region, begun, &record, &lease->record);
        if (status == XFETCH_OK)
            xf_shm_index_touch(&record);
        else
            lease->answer = XFETCH_LEASE_UNKNOWN;
    }
}

/* A lease in a region that has just been replaced costs a recompute. A write of a key or a tag
 * there would be lost for good, so it looks at the path first. */
static bool must_not_be_lost(xfetch_operation_kind kind) {
    return kind != XFETCH_OP_ACQUIRE && kind != XFETCH_OP_RENEW && kind != XFETCH_OP_COMMIT &&
           kind != XFETCH_OP_REMOVE_IF;
}

static void perform(xfetch_backend *backend, xfetch_operation *const *operations, size_t count) {
    shm *self = (shm *)backend;
    bool looked = false;
    for (size_t i = 0; i < count; i++) {
        xfetch_operation *operation = operations[i];
        xfetch_lease *lease = &operation->lease;
        if (operation->wanted && !operation->wanted(operation))
            continue;
        if (operation->kind == XFETCH_OP_GET) {
            operation->status = peek(backend, lease->key, lease->key_size, &lease->record);
            continue;
        }
        bool look = !looked && must_not_be_lost(operation->kind);
        looked |= look;
        xf_region *region = xf_shm_path_pin(&self->path, look);
        if (region)
            update(self, region, operation);
        xf_shm_path_unpin(region);
    }
}

static xfetch_status clear(xfetch_backend *backend) {
    shm *self = (shm *)backend;
    xf_region *region = xf_shm_path_pin(&self->path, true);
    xf_shm_writer writer;
    bool locked = lock(self, region, &writer);
    if (locked) {
        xf_shm_index_clear(region);
        unlock(self, &writer, UINT64_MAX);
    }
    xf_shm_path_unpin(region);
    return locked ? XFETCH_OK : XFETCH_BACKEND_FAILED;
}

/* ---- The rest ---- */

static void watch(xfetch_backend *backend, const void *key, size_t key_size) {
    xf_watcher_add(&((shm *)backend)->watcher, key, key_size);
}

static void listen_for_moves(xfetch_backend *backend) {
    atomic_store(&((shm *)backend)->path.listening, true);
}

/* Records take their ids from this clock, so a coarse one will not do. */
static uint64_t now_ns(xfetch_backend *backend) {
    (void)backend;
    return xf_boot_ns();
}

/* It sweeps first, so that a cache that is only read does not go on counting what has died. */
static void usage(xfetch_backend *backend, xfetch_counters *counters) {
    shm *self = (shm *)backend;
    counters->evictions = atomic_load(&self->evictions);
    xf_region *region = xf_shm_path_pin(&self->path, false);
    if (!region)
        return;
    uint64_t began_ns = xf_boot_ns();
    xf_shm_writer writer;
    for (unsigned slices = 0; slices < MOST_SLICES && xf_shm_sweep_is_due(region, began_ns) &&
                              lock(self, region, &writer);
         slices++) {
        xf_shm_sweep(&writer, SLICE_WORDS);
        unlock(self, &writer, 0);
    }
    counters->entries = xf_shm_load(&region->header->records);
    counters->bytes = xf_shm_load(&region->header->live_words) * XF_SHM_WORD;
    counters->backend_id = region->header->identity.check;
    xf_shm_path_unpin(region);
}

static void attach(xfetch_backend *backend, const xfetch_host *host) {
    shm *self = (shm *)backend;
    self->config = host->config;
    self->allocator = self->watcher.allocator = xf_allocator_of(host->config);
    self->path.host = host;
}

static void after_fork(xfetch_backend *backend) {
    shm *self = (shm *)backend;
    self->pid = getpid();
    atomic_store(&self->failing, false);
    atomic_store(&self->evictions, 0);
    xf_shm_path_after_fork(&self->path);
    xf_watcher_init(&self->watcher, &self->path, self->allocator);
}

static void close_backend(xfetch_backend *backend) {
    shm *self = (shm *)backend;
    xf_watcher_stop(&self->watcher);
    xf_shm_path_close(&self->path);
    free(self);
}

static const xfetch_backend_methods methods = {
    .struct_size = sizeof methods,
    XF_BLOCKING_METHODS,
    .perform = perform,
    .peek = peek,
    .clear = clear,
    .inspect = inspect,
    .list = list,
    .watch = watch,
    .listen = listen_for_moves,
    .now_ns = now_ns,
    .usage = usage,
    .attach = attach,
    .after_fork = after_fork,
    .close = close_backend,
    .last_kind = XFETCH_OP_REMOVE_IF,
};

static xfetch_status read_options(xfetch_shm_options *options, const xfetch_shm_options *given,
                                  xfetch_error *error) {
    if (!xf_sized_read(options, sizeof *options, given))
        return xf_fail(error, XFETCH_INVALID,
                       "options.struct_size is wrong: start from XFETCH_SHM_OPTIONS_INIT");
    uint64_t bytes = options->bytes;
    if ((bytes > 0 && bytes < XF_SHM_LEAST_BYTES) || bytes > XF_SHM_MOST_BYTES)
        return xf_fail(error, XFETCH_INVALID, "bytes is %zu, and must be from 64 KiB to 1 TiB",
                       options->bytes);
    if (options->mode > 0777 || (options->mode & 0600) != 0600)
        return xf_fail(error, XFETCH_INVALID,
                       "mode is 0%o, and must be octal permissions from 0600 to 0777",
                       options->mode);
    return XFETCH_OK;
}

xfetch_status xfetch_shm_open(const char *path, const xfetch_shm_options *options,
                              xfetch_backend **backend, xfetch_error *error) {
    if (!backend)
        return xf_fail(error, XFETCH_INVALID, "backend is NULL");
    *backend = NULL;
    if (path && !*path)
        return xf_fail(error, XFETCH_INVALID, "path is empty: give NULL for a region with no name");
    xfetch_shm_options full = XFETCH_SHM_OPTIONS_INIT;
    xfetch_status status = read_options(&full, options, error);
    if (status != XFETCH_OK)
        return status;

    /* The cache's allocator is not known before attach. */
    shm *self = calloc(1, sizeof *self);
    if (!self)
        return xf_fail(error, XFETCH_NO_MEMORY, "out of memory");
    self->base.methods = &methods;
    self->pid = getpid();
    self->allocator = xf_allocator_of(NULL);
    xf_watcher_init(&self->watcher, &self->path, self->allocator);

    int cancel_state = xf_cancel_hold();
    status = xf_shm_path_open(&self->path, path, &full, error);
    if (status == XFETCH_OK)
        *backend = &self->base;
    else
        close_backend(&self->base);
    xf_cancel_restore(cancel_state);
    return status;
}
