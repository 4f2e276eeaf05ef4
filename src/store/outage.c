#include "store/outage.h"

#include "store/store.h"

/* A server's word holds its epoch above these flags. */
enum {
    READS_FAIL = 1,
    WRITES_FAIL = 2,
    FLAGS = READS_FAIL | WRITES_FAIL
};

/* What follows a kept result. */
typedef struct trailer {
    xf_outage_hold outage;
    uint64_t value_size;
} trailer;

static _Atomic uint64_t *word_of(const xf_op *op) {
    return &op->store->outages.servers[op->io.server % XF_OUTAGE_SERVERS];
}

/* Never 0. */
static uint64_t epoch_of(uint64_t word) {
    return word | FLAGS;
}

void xf_outage_note_failure(xf_op *op) {
    uint64_t flag = op->io.kind == XFETCH_OP_GET ? READS_FAIL : WRITES_FAIL;
    op->outage.epoch = epoch_of(atomic_fetch_or(word_of(op), flag));
    op->outage.server = op->io.server;
}

void xf_outage_note_answer(const xf_op *op) {
    xfetch_operation_kind kind = op->io.kind;
    bool needed_room =
        kind != XFETCH_OP_GET && kind != XFETCH_OP_REMOVE && kind != XFETCH_OP_EXPIRE;
    uint64_t disproved = needed_room ? FLAGS : READS_FAIL;
    uint64_t word = atomic_load(word_of(op));
    while (word & disproved &&
           !atomic_compare_exchange_weak(word_of(op), &word, epoch_of(word) + 1))
        continue;
}

void xf_outage_keep(xf_op *op) {
    xf_store *store = op->store;
    bool wanted = op->outage.epoch != 0 && store->config.outage_ms > 0;
    xf_memory *kept = wanted ? xf_kept_open(store) : NULL;
    unsigned char *header;
    xf_entry *entry;
    trailer *extra =
        kept ? xf_prepare_copy(kept, op->key, &op->result, sizeof *extra, &header, &entry) : NULL;
    if (!extra)
        return;
    *extra = (trailer){op->outage, op->result.size};
    uint64_t now_ns = op->batch->now.record_ns;
    xf_record_shorten(header, xf_after_ms(now_ns, store->config.outage_ms));
    xf_memory_publish(kept, op->key.hash, entry, now_ns);
}

bool xf_outage_recall(xf_op *op) {
    xf_store *store = op->store;
    xfetch_record copy;
    if (op->copies == XF_NO_COPIES || !xf_kept_get(store, op->key, &copy))
        return false;
    const trailer *extra = xf_copy_extra(&copy, sizeof *extra);
    xf_view view = xf_view_of(&copy, (size_t)extra->value_size);
    bool fresh = xf_view_left_ns(&view, op->batch->now.record_ns) > 0;
    if (extra->outage.server != op->io.server ||
        extra->outage.epoch != epoch_of(atomic_load(word_of(op))) ||
        !xf_unchanged_since(&store->changes, view.header, view.size, extra->outage.changes) ||
        (!fresh && op->view.header && !op->from_copy)) {
        xf_view_drop(&view);
        return false;
    }
    xf_view_move(&op->view, &view);
    op->from_copy = true;
    if (fresh)
        XF_COUNT(store, outage_answers);
    return fresh;
}
