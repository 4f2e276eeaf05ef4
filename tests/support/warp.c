#include "support/warp.h"

#include "support/latch.h"
#include "support/plain.h"

#include <endian.h>
#include <string.h>

static const uint64_t hour_ms = 3600000;

static struct warp_slot *slot_of(warp *self, const xfetch_lease *lease) {
    return &self->slots[plain_hash(lease->key, lease->key_size) % WARP_SLOTS];
}

static uint64_t field(const xfetch_record *record, size_t offset) {
    uint64_t stored = 0;
    if (record->size >= XFETCH_RECORD_HEADER_SIZE)
        memcpy(&stored, (const char *)record->data + offset, sizeof stored);
    return le64toh(stored);
}

static void give_back(xfetch_record *record) {
    if (record->release)
        record->release(record->pin);
    *record = (xfetch_record){0};
}

/* The library also stores records as expired, but then with a time on the fake clock. */
static bool was_expired_by_the_server(const xfetch_record *record) {
    uint64_t expiry = field(record, XFETCH_RECORD_EXPIRY_OFFSET);
    return expiry & XFETCH_RECORD_EXPIRED && (expiry & ~XFETCH_RECORD_EXPIRED) + hour_ms * MS <
                                                 field(record, XFETCH_RECORD_ID_OFFSET);
}

static void correct_expiry(const struct warp_slot *slot, xfetch_record *record) {
    if (!was_expired_by_the_server(record))
        return;
    uint64_t expiry = htole64(slot->expired_ns | XFETCH_RECORD_EXPIRED);
    xfetch_record lent = *record;
    char *copy = lend_copy(lent.data, lent.size, 0, record);
    memcpy(copy + XFETCH_RECORD_EXPIRY_OFFSET, &expiry, sizeof expiry);
    give_back(&lent);
}

static void note_expiry(warp *self, xfetch_backend *server, const xfetch_lease *lease) {
    struct warp_slot *slot = slot_of(self, lease);
    xfetch_record record = {0};
    uint64_t expiry_ns = hooks_now_ns(self->clock);
    if (server->methods->get(server, lease->key, lease->key_size, &record) == XFETCH_OK) {
        correct_expiry(slot, &record);
        uint64_t own_ns = field(&record, XFETCH_RECORD_EXPIRY_OFFSET) & ~XFETCH_RECORD_EXPIRED;
        expiry_ns = own_ns < expiry_ns ? own_ns : expiry_ns;
        give_back(&record);
    }
    slot->expired_ns = expiry_ns;
}

static void note_failure(warp *self, const xfetch_lease *lease) {
    struct warp_slot *slot = slot_of(self, lease);
    slot->failed_key_hash = plain_hash(lease->key, lease->key_size);
    slot->error = lease->error;
    slot->backoff_until_ns = lease->backoff_ms < UINT32_MAX
                                 ? hooks_now_ns(self->clock) + lease->backoff_ms * MS
                                 : XFETCH_FOREVER;
}

static bool has_failed(warp *self, const xfetch_lease *lease) {
    return slot_of(self, lease)->failed_key_hash == plain_hash(lease->key, lease->key_size);
}

static void forget_failure(warp *self, const xfetch_lease *lease) {
    if (has_failed(self, lease))
        slot_of(self, lease)->backoff_until_ns = 0;
}

void warp_forget_failures(warp *self) {
    for (size_t i = 0; i < WARP_SLOTS; i++)
        self->slots[i].backoff_until_ns = 0;
}

static uint64_t backoff_left_ms(warp *self, const xfetch_lease *lease) {
    uint64_t now_ns = hooks_now_ns(self->clock), until_ns = slot_of(self, lease)->backoff_until_ns;
    return until_ns > now_ns && has_failed(self, lease) ? (until_ns - now_ns + MS - 1) / MS : 0;
}

static bool commits_failure(const xfetch_operation *operation) {
    return operation->kind == XFETCH_OP_COMMIT && operation->lease.commit == XFETCH_COMMIT_FAILURE;
}

bool warp_request_needs_io(const xfetch_operation *operation) {
    return operation->kind == XFETCH_OP_EXPIRE;
}

void warp_request(warp *self, xfetch_backend *server, xfetch_operation *operation) {
    xfetch_lease *lease = &operation->lease;
    xfetch_operation_kind kind = operation->kind;
    if (lease->keep_ms < hour_ms) /* so that the server forgets nothing that the fake clock needs */
        lease->keep_ms = hour_ms;
    if (kind == XFETCH_OP_EXPIRE)
        note_expiry(self, server, lease);
    if (kind == XFETCH_OP_SET || kind == XFETCH_OP_REMOVE || kind == XFETCH_OP_EXPIRE)
        forget_failure(self, lease);
    /* Noted first, since a waiter may ask the moment that the server frees the lease. */
    if (commits_failure(operation))
        note_failure(self, lease);
}

/* Whether the server's answer to an acquire is one that it would not give on the fake clock. */
static bool is_wrong(warp *self, const xfetch_lease *lease) {
    if (lease->answer == XFETCH_LEASE_FOUND)
        return field(&lease->record, XFETCH_RECORD_EXPIRY_OFFSET) <= hooks_now_ns(self->clock);
    bool backs_off = backoff_left_ms(self, lease) > 0;
    return lease->answer == (backs_off ? XFETCH_LEASE_OK : XFETCH_LEASE_BACKOFF);
}

bool warp_reply_needs_io(warp *self, const xfetch_operation *operation) {
    return operation->kind == XFETCH_OP_ACQUIRE && is_wrong(self, &operation->lease);
}

static void correct_answer(warp *self, xfetch_backend *server, xfetch_lease *lease) {
    while (lease->answer != XFETCH_LEASE_OK && is_wrong(self, lease)) {
        if (lease->answer == XFETCH_LEASE_BACKOFF) {
            nap_ms(lease->backoff_ms);
        } else {
            lease->seen_id = field(&lease->record, XFETCH_RECORD_ID_OFFSET);
            give_back(&lease->record);
        }
        lease->answer = XFETCH_LEASE_UNKNOWN;
        server->methods->acquire(server, &lease, 1);
    }
    if (lease->answer == XFETCH_LEASE_OK && is_wrong(self, lease)) {
        lease->commit = XFETCH_COMMIT_KEEP;
        server->methods->commit(server, &lease, 1);
        lease->answer = XFETCH_LEASE_BACKOFF;
        lease->error = slot_of(self, lease)->error;
    }
}

void warp_reply(warp *self, xfetch_backend *server, xfetch_operation *operation, bool may_wait) {
    xfetch_lease *lease = &operation->lease;
    if (operation->kind == XFETCH_OP_GET && operation->status == XFETCH_OK)
        correct_expiry(slot_of(self, lease), &lease->record);
    if (commits_failure(operation) && lease->answer != XFETCH_LEASE_OK)
        forget_failure(self, lease);
    if (operation->kind != XFETCH_OP_ACQUIRE)
        return;
    if (may_wait)
        correct_answer(self, server, lease);
    if (lease->answer == XFETCH_LEASE_BACKOFF)
        lease->backoff_ms = backoff_left_ms(self, lease);
}
