#include "backends/net/reads.h"

#include "base/buffer.h"
#include "base/checksum.h"

/* In the low bits of a mark. */
enum {
    SMALL = 1,
    BORROWED = 2,
    MARKS = 3
};

static size_t slot_of(const xf_exchange *exchange) {
    return (size_t)(exchange->hash >> 32) % XF_READ_SLOTS;
}

void xf_reads_accept(xf_exchange *exchange) {
    const xfetch_operation *operation = exchange->operation;
    bool read = operation && operation->kind == XFETCH_OP_GET &&
                exchange->traffic == XF_TRAFFIC_READ && !exchange->insistent;
    exchange->hash =
        read ? xf_xxh64(operation->lease.key, operation->lease.key_size, 0) & ~(uint64_t)MARKS : 0;
    xf_list_init(&exchange->riders);
}

static bool is_small(const xf_reads *reads, const xf_exchange *exchange) {
    return exchange->size < XF_LARGE_SIZE &&
           reads->marks[slot_of(exchange)] == (exchange->hash | SMALL);
}

bool xf_reads_may_borrow(xf_reads *reads, xf_exchange *exchange) {
    if (!exchange->hash || exchange->marked || is_small(reads, exchange))
        return true;
    uint64_t mark = exchange->hash | BORROWED;
    exchange->marked = atomic_exchange(&reads->marks[slot_of(exchange)], mark) != mark;
    return exchange->marked;
}

/* A lone read does not wait for its key's turn in a large batch. */
static bool may_ride(const xf_exchange *rider, const xf_exchange *latest) {
    const xfetch_lease *own = &rider->operation->lease, *other = &latest->operation->lease;
    return latest->hash == rider->hash && latest->server == rider->server &&
           (rider->batched || !latest->batched) && own->key_size == other->key_size &&
           memcmp(own->key, other->key, own->key_size) == 0;
}

bool xf_reads_join(xf_reads *reads, xf_exchange *exchange) {
    if (!exchange->hash)
        return false;
    xf_exchange *latest = reads->latest[slot_of(exchange)];
    if (!latest || !may_ride(exchange, latest) || (latest->written && is_small(reads, exchange))) {
        reads->latest[slot_of(exchange)] = exchange;
        return false;
    }
    exchange->missed = latest->written;
    xf_list_append(&latest->riders, &exchange->link);
    return true;
}

void xf_reads_part(xf_reads *reads, xf_exchange *exchange, xf_link *riders) {
    if (reads->latest[slot_of(exchange)] == exchange)
        reads->latest[slot_of(exchange)] = NULL;
    xf_list_splice(riders, &exchange->riders);
}

void xf_reads_end(xf_reads *reads, xf_exchange *exchange, const xf_allocator *allocator) {
    if (!exchange->hash)
        return;
    xfetch_record *record = &exchange->operation->lease.record;
    xfetch_status status = exchange->operation->status;
    bool found = status == XFETCH_OK, answered = found || status == XFETCH_NOT_FOUND;
    bool small = answered && (!found || record->size < XF_LARGE_SIZE);
    _Atomic uint64_t *mark = &reads->marks[slot_of(exchange)];
    bool was_small = *mark == (exchange->hash | SMALL);
    if (exchange->marked || (answered && small != was_small))
        *mark = small ? exchange->hash | SMALL : 0;
    exchange->marked = false;

    XF_LIST_EACH (link, &exchange->riders) {
        xf_exchange *rider = xf_exchange_at(link);
        xfetch_operation *operation = rider->operation;
        rider->spared = answered && !rider->missed;
        if (rider->spared)
            operation->status =
                found ? xf_record_share(allocator, record, &operation->lease.record) : status;
        /* After a failure they go singly. Or each in turn would meet it, while the rest waited. */
        if (!answered && !exchange->spared && !rider->marked)
            rider->hash = 0;
    }
}
