/* The methods of the shared-memory backend. layout.h describes the region. */
#include <xfetch/shm.h>

#include "backends/common/methods.h"
#include "backends/shm/inspect.h"
#include "backends/shm/region.h"
#include "backends/shm/update.h"
#include "backends/shm/watcher.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/message.h"
#include "base/sized.h"
#include "os/thread.h"

#include <stdlib.h>
#include <unistd.h>

#define LEAST_BYTES ((uint64_t)64 << 10)
#define MOST_BYTES ((uint64_t)1 << 40)

typedef struct shm {
    xfetch_backend base;
    xf_region region;
    xf_allocator allocator;
    const xfetch_config *config;
    xf_quoted name;
    pid_t pid;
    atomic_bool failing; /* the last write could not get the lock, and that has been logged */
    _Atomic uint64_t evictions; /* by this process, so that the counters of several add up */
    xf_watcher watcher;
} shm;

/* Lends a copy of an entry's body. It is XFETCH_BUSY if a writer reused the entry's words. */
static XF_ALWAYS_INLINE xfetch_status lend(shm *self, uint64_t begun, const xf_shm_item *item,
                                           xfetch_record *record) {
    const xf_region *region = &self->region;
    size_t size = xf_ring_record_size(region, &item->entry);
    uint64_t words = xf_shm_words(size);
    unsigned char *copy = xf_record_new(&self->allocator, (size_t)words * XF_SHM_WORD, record);
    if (!copy)
        return XFETCH_NO_MEMORY;
    record->size = size;
    xf_ring_read(region, xf_ring_body(region, &item->entry), copy, words);
    if (!xf_ring_read_is_whole(region, begun, item->entry.offset)) {
        xf_record_drop(record);
        return XFETCH_BUSY;
    }
    return XFETCH_OK;
}

static XF_ALWAYS_INLINE xfetch_status read_record(shm *self, const void *data, size_t size,
                                                  bool is_a_use, xfetch_record *record) {
    const xf_region *region = &self->region;
    xf_shm_key key = xf_shm_key_of(region, data, size);
    for (unsigned tries = 0; tries < XF_SHM_MOST_TRIES; tries++) {
        uint64_t begun = xf_ring_begin_read(region);
        xf_shm_item item;
        if (xf_shm_index_find(region, &key, XF_SLOT_RECORD, &item)) {
            xfetch_status status = lend(self, begun, &item, record);
            if (status == XFETCH_OK && is_a_use)
                xf_shm_index_touch(&item);
            if (status != XFETCH_BUSY)
                return status;
        } else if (xf_ring_reused_since(region, begun) == 0) {
            return XFETCH_NOT_FOUND;
        }
    }
    return XFETCH_BACKEND_FAILED;
}

static xfetch_status peek(xfetch_backend *backend, const void *data, size_t size,
                          xfetch_record *record) {
    return read_record((shm *)backend, data, size, true, record);
}

static void inspect(xfetch_backend *backend, xfetch_inspection *const *inspections, size_t count) {
    shm *self = (shm *)backend;
    for (size_t i = 0; i < count; i++) {
        xfetch_read *read = &inspections[i]->read;
        read->status = read_record(self, read->key, read->key_size, false, &read->record);
        xf_shm_inspect_lease(&self->region, inspections[i]);
    }
}

static xfetch_status list(xfetch_backend *backend, xfetch_key_fn *visit, void *arg) {
    shm *self = (shm *)backend;
    return xf_shm_list(&self->region, &self->allocator, visit, arg);
}

static bool lock(shm *self, xf_shm_writer *writer) {
    xf_shm_locking result = xf_shm_lock(&self->region, writer);
    if (result == XF_SHM_LOCKED)
        return true;
    if (!atomic_exchange(&self->failing, true))
        xf_log(self->config, XFETCH_LOG_ERROR, "shared memory %s: nothing can be written: %s",
               self->name.text,
               result == XF_SHM_STALLED ? "a process is stopped in the middle of a write"
                                        : "its lock is damaged, until every process has closed it");
    return false;
}

/* `freed` has the watch bits of the leases that the writer has freed. */
static void unlock(shm *self, const xf_shm_writer *writer, uint64_t freed) {
    xf_shm_unlock(writer);
    if (freed)
        xf_shm_announce(&self->region, freed);
    if (writer->evictions)
        atomic_fetch_add(&self->evictions, writer->evictions);
    if (writer->wiped)
        xf_log(self->config, XFETCH_LOG_WARNING,
               "shared memory %s: it was damaged, and has been emptied", self->name.text);
    if (atomic_load(&self->failing) && atomic_exchange(&self->failing, false))
        xf_log(self->config, XFETCH_LOG_INFO, "shared memory %s: writes work again",
               self->name.text);
}

/* A record that an acquire finds is copied after unlocking, since that calls the allocator. */
static void update(shm *self, xfetch_operation *operation) {
    xfetch_lease *lease = &operation->lease;
    xf_shm_key key = xf_shm_key_of(&self->region, lease->key, lease->key_size);
    xfetch_status status = XFETCH_BUSY;
    for (unsigned tries = 0; tries < XF_SHM_MOST_TRIES && status == XFETCH_BUSY; tries++) {
        xf_shm_writer writer;
        if (!lock(self, &writer))
            return;
        xf_shm_item record;
        bool freed = xf_shm_update(&writer, &key, self->pid, operation, &record);
        uint64_t begun = xf_ring_begin_read(&self->region);
        unlock(self, &writer, freed ? xf_watch_bit(key.hash) : 0);
        if (operation->kind != XFETCH_OP_ACQUIRE || lease->answer != XFETCH_LEASE_FOUND)
            return;
        status = lend(self, begun, &record, &lease->record);
        if (status == XFETCH_OK)
            xf_shm_index_touch(&record);
        else
            lease->answer = XFETCH_LEASE_UNKNOWN;
    }
}

static void perform(xfetch_backend *backend, xfetch_operation *const *operations, size_t count) {
    for (size_t i = 0; i < count; i++) {
        xfetch_operation *operation = operations[i];
        xfetch_lease *lease = &operation->lease;
        if (operation->wanted && !operation->wanted(operation))
            continue;
        if (operation->kind == XFETCH_OP_GET)
            operation->status = peek(backend, lease->key, lease->key_size, &lease->record);
        else
            update((shm *)backend, operation);
    }
}

static xfetch_status clear(xfetch_backend *backend) {
    shm *self = (shm *)backend;
    xf_shm_writer writer;
    if (!lock(self, &writer))
        return XFETCH_BACKEND_FAILED;
    xf_shm_index_clear(&self->region);
    unlock(self, &writer, UINT64_MAX);
    return XFETCH_OK;
}

static void watch(xfetch_backend *backend, const void *data, size_t size) {
    shm *self = (shm *)backend;
    xf_shm_key key = xf_shm_key_of(&self->region, data, size);
    xf_watcher_add(&self->watcher, &key);
}

/* Records take their ids from this clock, so a coarse one will not do. */
static uint64_t now_ns(xfetch_backend *backend) {
    (void)backend;
    return xf_boot_ns();
}

static void usage(xfetch_backend *backend, xfetch_counters *counters) {
    shm *self = (shm *)backend;
    const xf_shm_header *header = self->region.header;
    counters->entries = xf_shm_load(&header->records);
    counters->bytes = xf_shm_load(&header->live_words) * XF_SHM_WORD;
    counters->evictions = atomic_load(&self->evictions);
}

static void attach(xfetch_backend *backend, const xfetch_host *host) {
    shm *self = (shm *)backend;
    self->config = host->config;
    self->allocator = xf_allocator_of(host->config);
    self->watcher.host = host;
}

static void after_fork(xfetch_backend *backend) {
    shm *self = (shm *)backend;
    self->pid = getpid();
    atomic_store(&self->failing, false);
    atomic_store(&self->evictions, 0);
    xf_watcher_after_fork(&self->watcher);
}

static void close_backend(xfetch_backend *backend) {
    shm *self = (shm *)backend;
    xf_watcher_stop(&self->watcher);
    xf_region_close(&self->region);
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
    if (bytes < LEAST_BYTES || bytes > MOST_BYTES)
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
    self->name = path ? xf_quote(path, strlen(path)) : (xf_quoted){"without a name"};
    xf_watcher_init(&self->watcher, &self->region, NULL);

    int cancel_state = xf_cancel_hold();
    xfetch_error cause;
    status = xf_region_open(&self->region, path, &full, &cause);
    if (status == XFETCH_OK) {
        *backend = &self->base;
    } else {
        xf_fail(error, status, "shared memory %s: %s", self->name.text, cause.message);
        close_backend(&self->base);
    }
    xf_cancel_restore(cancel_state);
    return status;
}
