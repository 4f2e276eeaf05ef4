#include "store/journal.h"

#include "store/records.h"
#include "store/reserved.h"
#include "store/store.h"

enum {
    CHUNK = XF_JOURNAL_CHUNK,
    CHUNKS = XF_JOURNAL_LENGTH / CHUNK,
    HEAD_ENTRIES = 2 * CHUNK,
    PAGE_HEADER_SIZE = 16,
    KEEP_MS = 24 * 60 * 60 * 1000,
    MOST_SWAPS = 64
};

/* An entry is a tag's hash, whose lowest bit is cleared for an expire. */
enum {
    HARD = 1
};

void xf_journal_init(xf_journal *journal, uint64_t *ring) {
    journal->ring = ring;
    xf_list_init(&journal->reads.waiting);
    xf_list_init(&journal->reads.served);
    xf_list_init(&journal->appends.waiting);
    xf_list_init(&journal->appends.served);
}

static bool is_in_backend(const xf_op *op) {
    return op->store->methods.perform != NULL;
}

static void weigh_entry(xf_op *op, uint64_t entry) {
    if (xf_tags_have(op->tags, entry | HARD))
        xf_raise_verdict(op, entry & HARD ? XF_TAGS_DEAD : XF_TAGS_EXPIRED);
}

/* Whether entries that the operation has yet to see have already been overwritten. */
static bool is_overrun(xf_op *op, uint64_t sequence) {
    if (sequence - op->journal.sequence <= XF_JOURNAL_LENGTH)
        return false;
    XF_COUNT(op->store, tag_overruns);
    xf_raise_verdict(op, XF_TAGS_DEAD);
    return true;
}

/* ---- Pages: the head and the chunks ---- */

/* The entries from `first` up to `end`. */
typedef struct page {
    uint64_t epoch; /* 0 when there is no such page */
    uint64_t first, end;
    const unsigned char *entries;
} page;

static page page_of(const xf_view *view) {
    if (!view->header || view->size < PAGE_HEADER_SIZE || view->size % 8 != 0)
        return (page){0};
    const unsigned char *value = xf_view_value(view);
    uint64_t count = (view->size - PAGE_HEADER_SIZE) / 8, end = xf_load_le(value + 8, 8);
    if (count > HEAD_ENTRIES || count > end || (end - count) % CHUNK != 0)
        return (page){0};
    return (page){xf_load_le(value, 8), end - count, end, value + PAGE_HEADER_SIZE};
}

static uint64_t entry_of(page from, uint64_t sequence) {
    return xf_load_le(from.entries + (sequence - from.first) * 8, 8);
}

static void weigh_page(xf_op *op, page from) {
    for (uint64_t at = xf_max(from.first, op->journal.sequence); at < from.end; at++)
        weigh_entry(op, entry_of(from, at));
}

/* A page on its way to the backend. */
typedef struct draft_page {
    unsigned char bytes[PAGE_HEADER_SIZE + HEAD_ENTRIES * 8];
    size_t size;
} draft_page;

static void add_entry(draft_page *draft, uint64_t entry) {
    xf_store_le(draft->bytes + draft->size, 8, entry);
    xf_store_le(draft->bytes + 8, 8, xf_load_le(draft->bytes + 8, 8) + 1);
    draft->size += 8;
}

static void copy_entries(draft_page *draft, page from, uint64_t first, uint64_t end) {
    xf_store_le(draft->bytes, 8, from.epoch);
    xf_store_le(draft->bytes + 8, 8, first);
    draft->size = PAGE_HEADER_SIZE;
    for (uint64_t at = first; at < xf_min(end, from.end); at++)
        add_entry(draft, entry_of(from, at));
}

static uint64_t keep_until_ns(const xf_op *op) {
    return xf_after_ms(op->batch->now.record_ns, KEEP_MS);
}

/* ---- Taking turns ---- */

static xf_op *op_of(xf_link *link) {
    return XF_CONTAINER(link, xf_op, link);
}

/* A routine that returns when the operation has been served, or is to lead. Even the first leader
 * yields once, so that the rest of its batch can join it. */
static void join_queue(xf_op *op, xf_journal_queue *queue) {
    xf_journal *journal = &op->store->journal;
    xf_lock(&journal->mutex);
    op->journal.leads = !queue->busy;
    if (queue->busy)
        xf_list_append(&queue->waiting, &op->link);
    else
        xf_op_wake(op, op->batch);
    queue->busy = true;
    xf_unlock(&journal->mutex);
}

/* A leader's routine. It takes `most` others along, and has a child run `routine` on the head. */
static void lead_queue(xf_op *op, xf_journal_queue *queue, size_t most, xf_stage *routine) {
    xf_journal *journal = &op->store->journal;
    xf_lock(&journal->mutex);
    for (; most > 0 && !xf_list_empty(&queue->waiting); most--)
        xf_list_append(&queue->served, xf_list_pop(&queue->waiting));
    xf_unlock(&journal->mutex);
    if (xf_children_new(op, 1))
        xf_op_reserve(op->children, XF_KEY_JOURNAL, 0);
    xf_children_start(op, routine);
    xf_children_join(op);
}

/* Gives everybody who was served the child's outcome, and the lead to the next in line. A failure
 * also answers those in line, so that none of them waits for more than one timeout. */
static void end_turn(xf_op *op, xf_journal_queue *queue) {
    xf_store *store = op->store;
    xf_op *head = op->children;
    xfetch_status status = head ? head->status : XFETCH_NO_MEMORY;
    xf_link served;
    xf_list_init(&served);
    xf_lock(&store->journal.mutex);
    xf_list_splice(&served, &queue->served);
    if (status != XFETCH_OK)
        xf_list_splice(&served, &queue->waiting);
    xf_link *next = xf_list_pop(&queue->waiting);
    queue->busy = next != NULL;
    xf_unlock(&store->journal.mutex);

    bool shares_head = status == XFETCH_OK && queue == &store->journal.reads;
    for (xf_link *link; (link = xf_list_pop(&served));) {
        op_of(link)->journal.status = status;
        if (shares_head)
            xf_view_share(&store->allocator, &head->view, &op_of(link)->fetched);
        xf_op_wake(op_of(link), op->batch);
    }
    if (next) {
        op_of(next)->journal.leads = true;
        xf_op_wake(op_of(next), op->batch);
    }
    op->journal.status = status;
    if (shares_head)
        xf_view_move(&op->fetched, &head->view);
    xf_children_free(op);
    xf_return(op);
}

/* ---- Reading the head ---- */

static void read_or_create_head(xf_op *head);

static void after_creating_head(xf_op *head) {
    if (head->status == XFETCH_BUSY && head->swaps < MOST_SWAPS) {
        read_or_create_head(head);
        return;
    }
    xf_view_move(&head->view, &head->result);
    xf_return(head);
}

static void create_head_if_absent(xf_op *head) {
    if (page_of(&head->view).epoch != 0 || !xf_was_read(head->status)) {
        xf_return(head);
        return;
    }
    draft_page draft;
    copy_entries(&draft, (page){.epoch = xf_new_token(head)}, 0, 0);
    xf_then(head, after_creating_head);
    xf_reserved_swap(head, draft.bytes, draft.size, keep_until_ns(head));
}

static void read_or_create_head(xf_op *head) {
    xf_then(head, create_head_if_absent);
    xf_read_unchecked(head);
}

static void end_read(xf_op *op) {
    end_turn(op, &op->store->journal.reads);
}

static void read_if_leading(xf_op *op) {
    if (!op->journal.leads) {
        xf_return(op);
        return;
    }
    xf_then(op, end_read);
    lead_queue(op, &op->store->journal.reads, SIZE_MAX, read_or_create_head);
}

/* A routine that leaves the head in `op->fetched`, or nothing. It never shares a read that was
 * sent before this call, since that could miss a write which has already returned. */
static void read_head(xf_op *op) {
    xf_then(op, read_if_leading);
    join_queue(op, &op->store->journal.reads);
}

static void note_position(xf_op *op) {
    page head = page_of(&op->fetched);
    op->journal.epoch = head.epoch;
    op->journal.sequence = head.end;
    xf_view_drop(&op->fetched);
    xf_return(op);
}

void xf_journal_begin(xf_op *op) {
    xf_journal *journal = &op->store->journal;
    if (is_in_backend(op)) {
        xf_then(op, note_position);
        read_head(op);
        return;
    }
    xf_lock(&journal->mutex);
    op->journal.epoch = 1;
    op->journal.sequence = journal->sequence;
    xf_unlock(&journal->mutex);
    xf_return(op);
}

/* ---- Checking ---- */

static void weigh_chunks(xf_op *op) {
    uint64_t first = op->journal.sequence - op->journal.sequence % CHUNK;
    for (size_t i = 0; i < op->child_count; i++, first += CHUNK) {
        page chunk = page_of(&op->children[i].view);
        if (chunk.epoch == op->journal.epoch && chunk.first == first && chunk.end == first + CHUNK)
            weigh_page(op, chunk);
        else
            xf_raise_verdict(op, XF_TAGS_DEAD);
    }
    xf_children_free(op);
    xf_return(op);
}

static void weigh_head(xf_op *op) {
    page head = page_of(&op->fetched);
    uint64_t chunk = op->journal.sequence / CHUNK, missing = 0;
    if (head.epoch != op->journal.epoch) {
        xf_raise_verdict(op, head.epoch == 0 ? XF_TAGS_UNKNOWN : XF_TAGS_DEAD);
    } else if (!is_overrun(op, head.end)) {
        weigh_page(op, head);
        missing = xf_span(chunk, head.first / CHUNK);
    }
    xf_view_drop(&op->fetched);
    if (missing > 0 && !xf_children_new(op, (size_t)missing))
        xf_raise_verdict(op, XF_TAGS_UNKNOWN);
    for (size_t i = 0; i < op->child_count; i++)
        xf_op_reserve(&op->children[i], XF_KEY_JOURNAL_CHUNK, (chunk + i) % CHUNKS);
    xf_children_start(op, xf_read_unchecked);
    xf_then(op, weigh_chunks);
    xf_children_join(op);
}

void xf_journal_check(xf_op *op) {
    xf_journal *journal = &op->store->journal;
    if (is_in_backend(op)) {
        xf_then(op, weigh_head);
        read_head(op);
        return;
    }
    xf_lock(&journal->mutex);
    if (!is_overrun(op, journal->sequence))
        for (uint64_t at = op->journal.sequence; at < journal->sequence; at++)
            weigh_entry(op, journal->ring[at % XF_JOURNAL_LENGTH]);
    xf_unlock(&journal->mutex);
    xf_return(op);
}

/* ---- Appending ---- */

static void append_to_head(xf_op *head);

static bool head_overflows(const xf_op *head, page old) {
    uint64_t count = old.end - old.first + 1;
    XF_LIST_EACH (link, &head->store->journal.appends.served)
        count++;
    return count > HEAD_ENTRIES;
}

/* After too many lost swaps it removes the journal. Every running recompute then stores nothing,
 * which is safe although this entry was never added. */
static void after_swapping_head(xf_op *head) {
    if (head->status != XFETCH_BUSY)
        xf_return(head);
    else if (head->swaps < MOST_SWAPS)
        append_to_head(head);
    else
        xf_remove_record(head);
}

/* A chunk that could not be written is a chunk that readers miss, and they then store nothing. */
static void swap_head(xf_op *head) {
    xf_children_free(head);
    page old = page_of(&head->view);
    draft_page draft;
    copy_entries(&draft, old, old.first + (head_overflows(head, old) ? CHUNK : 0), old.end);
    add_entry(&draft, head->parent->journal.entry);
    XF_LIST_EACH (link, &head->store->journal.appends.served)
        add_entry(&draft, op_of(link)->journal.entry);
    xf_then(head, after_swapping_head);
    xf_reserved_swap(head, draft.bytes, draft.size, keep_until_ns(head));
}

/* Rivals write the same bytes here, so this needs no swap. */
static void write_chunk(xf_op *chunk) {
    page old = page_of(&chunk->parent->view);
    draft_page draft;
    copy_entries(&draft, old, old.first, old.first + CHUNK);
    xf_op_reserve(chunk, XF_KEY_JOURNAL_CHUNK, old.first / CHUNK % CHUNKS);
    xf_reserved_set(chunk, draft.bytes, draft.size, keep_until_ns(chunk));
}

/* With no journal, every recompute that is running will find another epoch. */
static void make_room_in_head(xf_op *head) {
    page old = page_of(&head->view);
    if (!xf_was_read(head->status) || old.epoch == 0) {
        head->status = xf_was_read(head->status) ? XFETCH_OK : head->status;
        xf_return(head);
        return;
    }
    if (head_overflows(head, old))
        xf_children_new(head, 1);
    xf_children_start(head, write_chunk);
    xf_then(head, swap_head);
    xf_children_join(head);
}

static void append_to_head(xf_op *head) {
    xf_then(head, make_room_in_head);
    xf_read_unchecked(head);
}

static void end_append(xf_op *op) {
    end_turn(op, &op->store->journal.appends);
}

static void append_if_leading(xf_op *op) {
    if (!op->journal.leads) {
        xf_return(op);
        return;
    }
    xf_then(op, end_append);
    lead_queue(op, &op->store->journal.appends, CHUNK - 1, append_to_head);
}

void xf_journal_append(xf_op *op, uint64_t hash, bool hard) {
    xf_journal *journal = &op->store->journal;
    op->journal.entry = hard ? hash : hash & ~(uint64_t)HARD;
    op->journal.status = XFETCH_OK;
    if (is_in_backend(op)) {
        xf_then(op, append_if_leading);
        join_queue(op, &journal->appends);
        return;
    }
    if (journal->ring) {
        xf_lock(&journal->mutex);
        journal->ring[journal->sequence++ % XF_JOURNAL_LENGTH] = op->journal.entry;
        xf_unlock(&journal->mutex);
    }
    xf_return(op);
}
