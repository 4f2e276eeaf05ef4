#include "simulation/server.h"

#include "base/bytes.h"
#include "base/reserved.h"
#include "simulation/backend.h"
#include "simulation/system.h"

#include <err.h>
#include <stdlib.h>

enum {
    MAX_ENTRIES = 256,
    MAX_KEY_SIZE = 64
};

typedef struct entry {
    unsigned char key[MAX_KEY_SIZE];
    size_t key_size;
    unsigned char *record; /* kept for the next record, and the next seed */
    unsigned watchers;     /* a bit for each process */
    struct contents {
        size_t size; /* 0 for no record */
        uint64_t keep_until_ns;
        uint64_t token, lease_until_ns;
        const process *holder;
        uint64_t granted_ns;
        unsigned hindered; /* a bit for each process that has found this lease stranded */
        int error;
        unsigned failures;
        uint64_t backoff_until_ns, failures_until_ns;
    } has;
} entry;

static entry entries[MAX_ENTRIES];
static size_t entry_count;
static history_event *turns_awaited[MAX_PROCESSES]; /* the latest of each, for a swap */

void server_reset(void) {
    entry_count = 0;
    memset(turns_awaited, 0, sizeof turns_awaited);
}

uint32_t key_number(const void *key, size_t key_size) {
    const unsigned char *bytes = key;
    return key_size == 1 && bytes[0] < MAX_KEYS ? bytes[0] : HISTORY_ALL;
}

static entry *find(const void *key, size_t key_size) {
    for (entry *e = entries; e < entries + entry_count; e++)
        if (e->key_size == key_size && memcmp(e->key, key, key_size) == 0)
            return e;
    if (entry_count == MAX_ENTRIES || key_size > MAX_KEY_SIZE)
        world_fail(7, "the library made up too many keys, or too long a one");
    entry *e = &entries[entry_count++];
    *e = (entry){.key_size = key_size, .record = e->record};
    memcpy(e->key, key, key_size);
    return e;
}

static entry *entry_of(const xfetch_lease *lease) {
    entry *e = find(lease->key, lease->key_size);
    if (world.now_ns >= e->has.keep_until_ns && !world.settings.keeps_records)
        e->has.size = 0;
    if (world.now_ns >= e->has.lease_until_ns && world.settings.strict_leases)
        e->has.token = 0;
    return e;
}

/* ---- Records ---- */

static uint64_t field(const entry *e, size_t offset) {
    return e->has.size >= XFETCH_RECORD_HEADER_SIZE ? xf_load_le(e->record + offset, 8) : 0;
}

static bool is_fresh(const entry *e) {
    uint64_t expiry_ns = field(e, XFETCH_RECORD_EXPIRY_OFFSET);
    return !(expiry_ns & XFETCH_RECORD_EXPIRED) && expiry_ns > system_wall_ns();
}

static void lend(const entry *e, xfetch_lease *lease) {
    lease->record = (xfetch_record){.data = e->record, .size = e->has.size};
}

static void wake_watchers(entry *e) {
    for (uint32_t i = 0; i < MAX_PROCESSES; i++)
        if (e->watchers >> i & 1)
            backend_wake(&world.processes[i], e->key, e->key_size);
    e->watchers = 0;
}

static void free_lease(entry *e) {
    e->has.token = 0;
    wake_watchers(e);
    backend_announce(e->key, e->key_size);
}

static void forget_failures(entry *e) {
    e->has.backoff_until_ns = e->has.failures_until_ns = 0;
}

/* What set, remove and expire do to the key besides its record. */
static void revoke_token(entry *e) {
    free_lease(e);
    forget_failures(e);
}

static bool store(entry *e, const xfetch_lease *lease) {
    uint32_t key = key_number(e->key, e->key_size);
    if (key != HISTORY_ALL && lease->record.size > MAX_RECORD_SIZE) {
        note_fault(TOO_LARGE, HISTORY_LOSS, HISTORY_ALL, key, 0);
        return false;
    }
    unsigned char *record = realloc(e->record, lease->record.size);
    if (!record)
        err(EXIT_FAILURE, NULL);
    e->record = memcpy(record, lease->record.data, lease->record.size);
    e->has.size = lease->record.size;
    e->has.keep_until_ns = xf_after_ms(world.now_ns, lease->keep_ms);
    return true;
}

static xfetch_status get(const entry *e, xfetch_lease *lease) {
    if (e->has.size == 0)
        return XFETCH_NOT_FOUND;
    lend(e, lease);
    return XFETCH_OK;
}

static xfetch_status set(entry *e, const xfetch_lease *lease) {
    if (!store(e, lease))
        return XFETCH_TOO_LARGE;
    revoke_token(e);
    return XFETCH_OK;
}

static xfetch_status swap(entry *e, const xfetch_lease *lease) {
    if (field(e, XFETCH_RECORD_ID_OFFSET) == lease->seen_id)
        return set(e, lease);
    world.tallies[SWAP_REFUSED]++;
    return XFETCH_BUSY;
}

static xfetch_status append(entry *e, xfetch_operation *operation) {
    const xfetch_record *more = &operation->lease.record;
    if (e->has.size == 0)
        return XFETCH_NOT_FOUND;
    unsigned char *record = realloc(e->record, e->has.size + more->size);
    if (!record)
        err(EXIT_FAILURE, NULL);
    memcpy(record + e->has.size, more->data, more->size);
    e->record = record;
    operation->size = e->has.size += more->size;
    return XFETCH_OK;
}

static xfetch_status remove_if(entry *e, const xfetch_lease *lease) {
    if (e->has.size > 0 && field(e, XFETCH_RECORD_ID_OFFSET) == lease->seen_id) {
        e->has.size = 0;
        backend_announce(e->key, e->key_size);
    }
    return XFETCH_OK;
}

static xfetch_status remove_key(entry *e) {
    e->has.size = 0;
    revoke_token(e);
    return XFETCH_OK;
}

static xfetch_status expire(entry *e) {
    uint64_t expiry_ns = field(e, XFETCH_RECORD_EXPIRY_OFFSET) & ~XFETCH_RECORD_EXPIRED;
    if (e->has.size >= XFETCH_RECORD_HEADER_SIZE)
        xf_store_le(e->record + XFETCH_RECORD_EXPIRY_OFFSET, 8,
                    xf_min(expiry_ns, system_wall_ns()) | XFETCH_RECORD_EXPIRED);
    revoke_token(e);
    return XFETCH_OK;
}

/* ---- Leases ---- */

/* A backend without `perform` swaps a key of the tags under a lease, so rivals take turns there. A
 * fault that strands such a lease keeps them from swapping until it ends, and so is theirs too. */
static void note_hindered_swap(entry *e, const process *sender) {
    uint64_t number, left_ns = e->has.lease_until_ns - world.now_ns;
    uint64_t turn_ns = 4 * world.settings.latency_ns + XF_MS;
    if (!xf_reserved_number(e->key, e->key_size, XF_KEY_TAG, &number) &&
        !xf_reserved_number(e->key, e->key_size, XF_KEY_JOURNAL, &number) &&
        !xf_reserved_number(e->key, e->key_size, XF_KEY_JOURNAL_PAGE, &number))
        return;
    history_event **turn = &turns_awaited[sender->number];
    if (!*turn || (*turn)->end_ns < world.now_ns)
        *turn = begin_event(HISTORY_DELAY, sender->number, HISTORY_ALL);
    (*turn)->end_ns = world.now_ns + turn_ns;
    if (e->has.hindered >> sender->number & 1 || world.now_ns <= e->has.granted_ns + turn_ns)
        return;
    e->has.hindered |= 1u << sender->number;
    note_fault(SWAP_HINDERED, HISTORY_DELAY, sender->number, HISTORY_ALL, left_ns);
    note_fault(SWAP_HINDERED, HISTORY_OUTAGE, sender->number, HISTORY_ALL, left_ns);
    world.tallies[SWAP_HINDERED]++;
}

static void note_grant(const process *sender, uint32_t key) {
    for (history_event *e = world.events; e < world.events + world.event_count; e++)
        if (e->process == sender->number && e->key == key && !e->granted_ns)
            e->granted_ns = world.now_ns;
}

static xfetch_lease_answer acquire(entry *e, xfetch_operation *operation, const process *sender) {
    xfetch_lease *lease = &operation->lease;
    if (is_fresh(e) && !lease->force && field(e, XFETCH_RECORD_ID_OFFSET) != lease->seen_id) {
        world.tallies[LEASE_FOUND]++;
        lend(e, lease);
        return XFETCH_LEASE_FOUND;
    }
    if (world.now_ns < e->has.backoff_until_ns) {
        world.tallies[LEASE_BACKOFF]++;
        lease->error = e->has.error;
        lease->failures = e->has.failures;
        lease->backoff_ms = (e->has.backoff_until_ns - world.now_ns + XF_MS - 1) / XF_MS;
        return XFETCH_LEASE_BACKOFF;
    }
    if (e->has.token && world.now_ns < e->has.lease_until_ns) {
        world.tallies[LEASE_HELD]++;
        operation->holder = e->has.token;
        note_hindered_swap(e, sender);
        return XFETCH_LEASE_HELD;
    }
    world.tallies[LEASE_TAKEN_OVER] += e->has.token != 0;
    lease->failures = world.now_ns < e->has.failures_until_ns ? e->has.failures : 0;
    e->has.token = lease->token;
    e->has.holder = sender;
    e->has.granted_ns = world.now_ns;
    e->has.hindered = 0;
    note_grant(sender, key_number(e->key, e->key_size));
    e->has.lease_until_ns = xf_after_ms(world.now_ns, lease->lease_ms);
    return XFETCH_LEASE_OK;
}

static xfetch_lease_answer renew(entry *e, const xfetch_lease *lease) {
    if (e->has.token != lease->token)
        return XFETCH_LEASE_LOST;
    world.tallies[RENEWED]++;
    e->has.lease_until_ns = xf_after_ms(world.now_ns, lease->lease_ms);
    return XFETCH_LEASE_OK;
}

static xfetch_lease_answer commit(entry *e, const xfetch_lease *lease) {
    if (e->has.token != lease->token) {
        world.tallies[COMMIT_REFUSED]++;
        return XFETCH_LEASE_LOST;
    }
    free_lease(e);
    if (lease->commit == XFETCH_COMMIT_FAILURE) {
        e->has.error = lease->error;
        e->has.failures = lease->failures;
        e->has.backoff_until_ns = xf_after_ms(world.now_ns, lease->backoff_ms);
        e->has.failures_until_ns = xf_after_ms(world.now_ns, lease->keep_ms);
    } else if (lease->commit != XFETCH_COMMIT_KEEP) {
        forget_failures(e);
        e->has.size = 0;
        if (lease->commit == XFETCH_COMMIT_STORE && !store(e, lease))
            return XFETCH_LEASE_TOO_LARGE;
    }
    return XFETCH_LEASE_OK;
}

void server_apply(const process *sender, xfetch_operation *operation) {
    xfetch_lease *lease = &operation->lease;
    entry *e = entry_of(lease);
    switch (operation->kind) {
    case XFETCH_OP_GET:
        operation->status = get(e, lease);
        break;
    case XFETCH_OP_SET:
        operation->status = set(e, lease);
        break;
    case XFETCH_OP_SWAP:
        operation->status = swap(e, lease);
        break;
    case XFETCH_OP_APPEND:
        operation->status = append(e, operation);
        break;
    case XFETCH_OP_REMOVE_IF:
        operation->status = remove_if(e, lease);
        break;
    case XFETCH_OP_REMOVE:
        operation->status = remove_key(e);
        break;
    case XFETCH_OP_EXPIRE:
        operation->status = expire(e);
        break;
    case XFETCH_OP_ACQUIRE:
        lease->answer = acquire(e, operation, sender);
        break;
    case XFETCH_OP_RENEW:
        lease->answer = renew(e, lease);
        break;
    case XFETCH_OP_COMMIT:
        lease->answer = commit(e, lease);
        break;
    }
}

bool server_clear_next(size_t *cursor) {
    if (*cursor == entry_count)
        return false;
    remove_key(&entries[(*cursor)++]);
    return true;
}

/* Where a wake-up is sure, it also comes for a lease that was freed since the acquire. */
void server_watch(const process *p, const void *key, size_t key_size) {
    entry *e = find(key, key_size);
    e->watchers |= 1u << p->number;
    if (world.settings.watched && !e->has.token)
        wake_watchers(e);
}

bool server_has_holder(const process *p) {
    for (const entry *e = entries; e < entries + entry_count; e++)
        if (e->has.token && e->has.holder == p && world.now_ns < e->has.lease_until_ns)
            return true;
    return false;
}

/* ---- Faults ---- */

static entry *victim_of(tally what) {
    if (entry_count == 0)
        return NULL;
    entry *e = &entries[below(entry_count)];
    uint64_t
        number; /* The journal's pages matter only briefly, so they get more than their share. */
    for (int tries = 3; tries > 0 && world.settings.config.tags &&
                        !xf_reserved_number(e->key, e->key_size, XF_KEY_JOURNAL_PAGE, &number);
         tries--)
        e = &entries[below(entry_count)];
    note_fault(what, HISTORY_LOSS, HISTORY_ALL, key_number(e->key, e->key_size), 0);
    return e;
}

static void lose(entry *e) {
    e->has = (struct contents){0};
    if (world.settings.watched)
        wake_watchers(e);
}

void server_evict(void) {
    entry *e = victim_of(EVICTED);
    if (e)
        lose(e);
}

/* The expiry is spared: a backend rewrites it in place, so no checksum covers it. Nor is a page of
 * the journal cut between two entries, which would leave a sound page. */
void server_damage(void) {
    entry *e = victim_of(DAMAGED);
    if (!e || e->has.size == 0)
        return;
    size_t at = e->has.size - 1 - (size_t)below(one_in(2) ? e->has.size : xf_min(e->has.size, 16));
    TELL("at byte %zu of %zu, in the server's entry %td", at, e->has.size, e - entries);
    if (at >= XFETCH_RECORD_EXPIRY_OFFSET && at < XFETCH_RECORD_HEADER_SIZE)
        e->has.size = (size_t)below(e->has.size - 1) | 1;
    else
        e->record[at]++;
}

void server_flush(void) {
    note_fault(FLUSHED, HISTORY_LOSS, HISTORY_ALL, HISTORY_ALL, 0);
    for (entry *e = entries; e < entries + entry_count; e++)
        lose(e);
}
