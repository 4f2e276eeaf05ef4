#include "store/journal.h"

enum {
    LENGTH = XF_JOURNAL_PAGE * XF_JOURNAL_PAGES,
    OFFSET_BITS = 24, /* a position is a page's number, and then an entry's within it */
    PAGE_HEADER_SIZE = XFETCH_RECORD_HEADER_SIZE + 16,
    STALE_MS_OFFSET = 7,
    HEAD_SIZE = 40,
    CHECK_PRIME = 65521,
    KEEP_MS = 24 * 60 * 60 * 1000,
    KEEP_TURNED_MS = 60 * 60 * 1000, /* a page that is no longer the newest */
    ADDED_AT_ONCE = XF_JOURNAL_PAGE / 4 + 1,
    ENTRIES_PER_TURNER = (XF_JOURNAL_PAGE + 31) / 32,
    MOST_TRIES = 16,
    MOST_RACES = 1000 /* each lost race is another writer's progress */
};

static bool is_in_backend(const xf_journal *journal) {
    return xf_backend_has_leases(journal->records->backend);
}

static xf_bookmark *bookmark_of(xf_link *link) {
    return XF_CONTAINER(link, xf_bookmark, ticket.link);
}

/* ---- Entries ---- */

/* Unlike a parity, a remainder also shows two changes that are alike. */
static bool is_sound(uint64_t entry) {
    return entry % CHECK_PRIME == 1;
}

/* The top 47 bits of the tag's hash, a bit for an invalidation, and 16 bits that make it sound. */
static uint64_t entry_for(uint64_t hash, bool hard) {
    uint64_t entry = hash >> 17 << 17 | (uint64_t)hard << 16;
    return entry | (CHECK_PRIME + 1 - entry % CHECK_PRIME);
}

typedef struct xf_tag_write {
    uint64_t entry; /* 0 in an empty slot */
    uint64_t position;
} xf_tag_write;

static xf_tag_write *slot_for(const xf_env *env, const xf_tag_writes *writes, uint64_t entry) {
    size_t mask = writes->size - 1, at = (size_t)xf_hash(&env->hasher, &entry, sizeof entry) & mask;
    while (writes->slots[at].entry != 0 && writes->slots[at].entry != entry)
        at = (at + 1) & mask;
    return &writes->slots[at];
}

static void forget_writes(const xf_env *env, xf_tag_writes *writes) {
    xf_free(&env->allocator, writes->slots);
    *writes = (xf_tag_writes){0};
}

/* Makes room for as many again as there are from `oldest` on, and forgets the others. */
static bool make_room(const xf_env *env, xf_tag_writes *writes, uint64_t oldest) {
    xf_tag_writes kept = {.size = 16};
    for (size_t i = 0; i < writes->size; i++)
        kept.count += writes->slots[i].entry != 0 && writes->slots[i].position >= oldest;
    while (kept.size < 3 * kept.count)
        kept.size *= 2;
    if (!(kept.slots = xf_alloc_zeroed(&env->allocator, kept.size * sizeof *kept.slots)))
        return false;
    for (size_t i = 0; i < writes->size; i++)
        if (writes->slots[i].entry != 0 && writes->slots[i].position >= oldest)
            *slot_for(env, &kept, writes->slots[i].entry) = writes->slots[i];
    forget_writes(env, writes);
    *writes = kept;
    return true;
}

/* Returns false without memory. */
static bool note_write(const xf_env *env, xf_tag_writes *writes, xf_tag_write write,
                       uint64_t oldest) {
    if (3 * writes->count >= 2 * writes->size && !make_room(env, writes, oldest))
        return false;
    xf_tag_write *slot = slot_for(env, writes, write.entry);
    writes->count += slot->entry == 0;
    *slot = (xf_tag_write){write.entry, xf_max(write.position, slot->position)};
    return true;
}

static xf_verdict weigh(const xf_env *env, const xf_tag_writes *writes,
                        const xf_bookmark *bookmark) {
    xf_verdict verdict = XF_TAGS_CURRENT;
    XF_EACH_TAG (tag, bookmark->tags)
        for (int hard = 0; hard <= 1 && writes->count > 0; hard++) {
            const xf_tag_write *write = slot_for(env, writes, entry_for(tag->hash, hard));
            if (write->entry != 0 && write->position >= bookmark->position)
                xf_raise_verdict(&verdict, hard ? XF_TAGS_DEAD : XF_TAGS_EXPIRED);
        }
    return verdict;
}

/* ---- The head and the pages ---- */

typedef struct page {
    uint64_t number, id; /* the id is 0 when there is no such page */
} page;

/* A new journal's head names a page that is not stored, and that stays empty. So rivals who start
 * a journal at once write nothing but the head, however often that is removed. */
static bool is_blank(uint64_t id) {
    return id % 2 == 0;
}

/* The head has a shape that release 1.1 takes for its journal: an epoch, the number 3, and three
 * entries. So the two can share a server. Each write here changes the epoch, which voids the
 * recomputes of that release. Each write there adds an entry, and the head then names no page. */
static const char head_mark[16] = {3, [8] = 'x', 'f', 'e', 't', 'c', 'h', 'J', 2};

static page named_by(const xf_view *head) {
    const unsigned char *words = head->header ? xf_view_value(head) : NULL;
    return words && head->size == HEAD_SIZE && memcmp(words + 8, head_mark, sizeof head_mark) == 0
               ? (page){xf_load_le(words + 24, 8), xf_load_le(words + 32, 8)}
               : (page){0};
}

static void draft_head(xf_access *head, page newest) {
    unsigned char words[HEAD_SIZE];
    xf_store_le(words, 8, xf_new_token(head->user.shard));
    memcpy(words + 8, head_mark, sizeof head_mark);
    xf_store_le(words + 24, 8, newest.number);
    xf_store_le(words + 32, 8, newest.id);
    xf_draft_own(head, words, sizeof words, xf_after_ms(xf_access_now(head).record_ns, KEEP_MS));
}

/* A page is a record's header, its own id, the id of the page before, and the entries. It has no
 * checksum, since it grows. It is read into `fetched`, where all but the header is the value. */
static uint64_t word_of(const xf_view *page_view, size_t index) {
    bool whole = page_view->header && page_view->size % 8 == 0 && page_view->size / 8 > index;
    return whole ? xf_load_le((const unsigned char *)xf_view_value(page_view) + 8 * index, 8) : 0;
}

static size_t entries_in(const xf_view *page_view) {
    return page_view->size / 8 - 2;
}

static bool read_page(xf_runner *runner) {
    xf_access *access = xf_access_of(runner);
    XF_BEGIN(runner);
    xf_view_drop(&access->fetched);
    xf_prepare_request(access, XFETCH_OP_GET);
    xf_send(runner);
    XF_WAIT;
    xfetch_record *record = &xf_reply(access)->lease.record;
    access->status = xf_tally(access, xf_reply(access)->status);
    access->fetched_id = access->status == XFETCH_OK ? xf_lent_id(record) : 0;
    if (access->status == XFETCH_OK && record->size >= PAGE_HEADER_SIZE)
        access->fetched = xf_view_of(record, record->size - XFETCH_RECORD_HEADER_SIZE);
    else if (access->status == XFETCH_OK)
        xf_record_drop(record);
    XF_END;
}

/* Drafts a page whose value is `first` and then `more`. Expiring it leaves its stale window. */
static void draft_page(xf_access *access, const void *first, size_t size, const void *more,
                       size_t more_size) {
    uint64_t until_ns = xf_after_ms(xf_access_now(access).record_ns, KEEP_MS);
    xf_draft_own(access, NULL, size + more_size, until_ns);
    if (!access->outgoing.header)
        return;
    unsigned char *record = (unsigned char *)access->outgoing.header;
    xf_store_le(record + STALE_MS_OFFSET, 5, KEEP_TURNED_MS);
    memcpy(record + XFETCH_RECORD_HEADER_SIZE, first, size);
    memcpy(record + XFETCH_RECORD_HEADER_SIZE + size, more, more_size);
    access->outgoing_size = XFETCH_RECORD_HEADER_SIZE + size + more_size;
}

static void aim_at_page(xf_access *access, uint64_t number) {
    xf_access_aim(access, XF_KEY_JOURNAL_PAGE, number % XF_JOURNAL_PAGES);
}

/* Whether a page's server has failed while the head's, which is another, works. */
static bool is_out_of_reach(const xf_access *access, const xf_access *head) {
    return access->status == XFETCH_BACKEND_FAILED && access->server != head->server;
}

/* ---- Sharing round trips ---- */

static xf_ticket *ticket_of(xf_link *link) {
    return XF_CONTAINER(link, xf_ticket, link);
}

/* Returns whether the ticket leads at once. Otherwise its routine has something to wait for: to be
 * served, or to lead. */
static bool join_queue(xf_journal *journal, xf_journal_queue *queue, xf_ticket *ticket,
                       xf_access *access) {
    xf_lock(&journal->mutex);
    bool leads = !queue->busy;
    *ticket = (xf_ticket){.access = access, .leads = leads};
    queue->busy = true;
    if (!leads) {
        xf_expect(&access->runner);
        xf_list_append(&queue->waiting, &ticket->link);
    }
    xf_unlock(&journal->mutex);
    return leads;
}

/* Makes the leader and those behind it the ones who are served, up to `most` in all. */
static void take_along(xf_journal *journal, xf_journal_queue *queue, xf_ticket *leader,
                       size_t most) {
    xf_list_append(&queue->served, &leader->link);
    xf_lock(&journal->mutex);
    for (xf_link *link; --most > 0 && (link = xf_list_pop(&queue->waiting));)
        xf_list_append(&queue->served, link);
    xf_unlock(&journal->mutex);
}

/* Gives those who were served the outcome of the leader's child, and the lead to the next in line.
 * A failure also answers those in line, so that none of them waits for more than one timeout. */
static void end_lead(xf_journal *journal, xf_journal_queue *queue, xf_ticket *leader) {
    xf_access *access = leader->access;
    const xf_access *head = access->children;
    leader->status = head ? head->status : XFETCH_NO_MEMORY;
    xf_link served;
    xf_list_init(&served);
    xf_list_remove(&leader->link);
    xf_list_splice(&served, &queue->served);
    xf_lock(&journal->mutex);
    if (leader->status == XFETCH_BACKEND_FAILED)
        xf_list_splice(&served, &queue->waiting);
    xf_link *next = xf_list_pop(&queue->waiting);
    queue->busy = next != NULL;
    xf_unlock(&journal->mutex);
    if (next) {
        ticket_of(next)->leads = true;
        xf_list_append(&served, next);
    }
    for (xf_link *link; (link = xf_list_pop(&served));) {
        xf_access *follower = ticket_of(link)->access;
        ticket_of(link)->status = leader->status;
        if (head && follower->outage.epoch == 0)
            follower->outage = head->outage;
        xf_wake(&follower->runner, access->runner.batch);
    }
    xf_children_free(access);
}

/* ---- Reading ---- */

/* One read of the journal, for a group of bookmarks. Its children read the pages. */
typedef struct reading {
    xf_access head;
    xf_journal *journal;
    uint64_t first; /* the number of its first child's page */
    page newest;
    uint64_t newest_end; /* the position after that page's last entry */
    uint64_t blank_id;   /* that the journal began with, if nothing since then is missing */
} reading;

static xf_view *page_of(const reading *read, uint64_t number) {
    return &((xf_access *)xf_child(&read->head, (size_t)(number - read->first)))->fetched;
}

static void start_reading_pages(reading *read, uint64_t last) {
    read->first = last;
    XF_LIST_EACH (link, &read->journal->reads.served) {
        uint64_t number = bookmark_of(link)->position >> OFFSET_BITS;
        if (bookmark_of(link)->tags && number < read->first && last - number < XF_JOURNAL_PAGES)
            read->first = number;
    }
    xf_children_free(&read->head);
    xf_children_new(&read->head, (size_t)(last - read->first + 1), sizeof(xf_access));
    for (size_t i = 0; i < read->head.child_count; i++) {
        xf_access *child = xf_child(&read->head, i);
        aim_at_page(child, read->first + i);
        xf_start_child(&read->head.runner, &child->runner, read_page);
    }
}

/* Ends with XFETCH_NOT_FOUND when there is no journal that can be used. The head usually names the
 * same page as last time, so the pages are asked for with it. */
static bool read_head_and_pages(reading *read) {
    xf_access *head = &read->head;
    XF_BEGIN(&head->runner);
    start_reading_pages(read, read->journal->last_page);
    XF_AWAIT(xf_fetch(head));
    read->newest = named_by(&head->fetched);
    read->newest_end = read->newest.number << OFFSET_BITS;
    if (read->newest.id == 0 && xf_was_read(head->status))
        head->status = XFETCH_NOT_FOUND;
    if (is_blank(read->newest.id))
        return true;
    if (read->newest.number != read->journal->last_page) {
        read->journal->last_page = read->newest.number;
        start_reading_pages(read, read->newest.number);
        XF_WAIT;
    }
    const xf_access *last = head->children ? xf_child(head, head->child_count - 1) : NULL;
    if (!last)
        head->status = XFETCH_NO_MEMORY;
    else if (word_of(&last->fetched, 0) == read->newest.id)
        read->newest_end |= entries_in(&last->fetched);
    else
        head->status = xf_was_read(last->status) || is_out_of_reach(last, head) ? XFETCH_NOT_FOUND
                                                                                : last->status;
    XF_END;
}

/* Notes the entries from `oldest` on, newest first, for as far back as nothing is missing. Returns
 * the position that it got to. It drops the pages that a writer has skipped. */
static uint64_t collect_writes(reading *read, uint64_t oldest, xf_tag_writes *writes) {
    uint64_t id = read->newest.id, floor = read->newest_end;
    for (size_t left = read->head.child_count; left > 0 && !is_blank(id); left--) {
        uint64_t number = read->first + left - 1;
        xf_view *here = page_of(read, number);
        if (word_of(here, 0) != id) {
            xf_view_drop(here);
            continue;
        }
        for (size_t count = entries_in(here); count > 0; count--) {
            xf_tag_write write = {word_of(here, count + 1), (number << OFFSET_BITS) + count - 1};
            if (write.position < oldest || !is_sound(write.entry) ||
                !note_write(read->head.records->env, writes, write, 0))
                return write.position + 1;
        }
        floor = number << OFFSET_BITS;
        id = word_of(here, 1);
    }
    read->blank_id = id;
    return floor;
}

static bool reaches_back_to(const reading *read, uint64_t floor, const xf_bookmark *bookmark) {
    uint64_t number = bookmark->position >> OFFSET_BITS;
    if (is_blank(bookmark->page_id))
        return bookmark->page_id == read->blank_id;
    return !is_blank(read->newest.id) && bookmark->position >= floor &&
           bookmark->position <= read->newest_end &&
           word_of(page_of(read, number), 0) == bookmark->page_id;
}

static void answer_bookmarks(reading *read) {
    const xf_env *env = read->head.records->env;
    uint64_t oldest = UINT64_MAX;
    XF_LIST_EACH (link, &read->journal->reads.served)
        if (bookmark_of(link)->tags)
            oldest = xf_min(oldest, bookmark_of(link)->position);
    xf_tag_writes writes = {0};
    uint64_t floor = collect_writes(read, oldest, &writes);
    XF_LIST_EACH (link, &read->journal->reads.served) {
        xf_bookmark *bookmark = bookmark_of(link);
        if (!bookmark->tags) {
            bookmark->position = read->newest_end;
            bookmark->page_id = read->newest.id;
        } else if (reaches_back_to(read, floor, bookmark)) {
            bookmark->verdict = weigh(env, &writes, bookmark);
        } else {
            bookmark->verdict = XF_TAGS_DEAD;
            bookmark->page_id = 0;
        }
    }
    forget_writes(env, &writes);
}

/* A new journal starts at a random page, which is seldom one that the last was still using. */
static bool read_journal(xf_runner *runner) {
    reading *read = XF_CONTAINER(runner, reading, head.runner);
    xf_access *head = &read->head;
    XF_BEGIN(runner);
    do {
        XF_AWAIT(read_head_and_pages(read));
        if (head->status != XFETCH_NOT_FOUND)
            break;
        read->newest.number = xf_new_token(head->user.shard) >> 32;
        read->newest.id = xf_new_token(head->user.shard) << 2 | 2;
        read->newest_end = read->newest.number << OFFSET_BITS;
        draft_head(head, read->newest);
        XF_AWAIT(xf_swap_own(head));
    } while (head->status == XFETCH_BUSY && ++head->tries < MOST_TRIES);
    if (head->status == XFETCH_OK)
        answer_bookmarks(read);
    else if (head->status == XFETCH_BUSY)
        XF_COUNT(head->records->env, backend_errors);
    xf_children_free(head);
    XF_END;
}

/* It never shares a read that was sent before this call, since that could miss a write which has
 * already returned. Even the first to come waits once, so that the rest of its batch can join. */
static bool consult(xf_journal *journal, xf_access *access, xf_bookmark *bookmark) {
    XF_BEGIN(&access->runner);
    bookmark->verdict = XF_TAGS_UNKNOWN;
    if (join_queue(journal, &journal->reads, &bookmark->ticket, access))
        xf_defer(&access->runner);
    XF_WAIT;
    if (!bookmark->ticket.leads)
        return true;
    take_along(journal, &journal->reads, &bookmark->ticket, SIZE_MAX);
    if (xf_children_new(access, 1, sizeof(reading))) {
        reading *read = access->children;
        read->journal = journal;
        xf_access_aim(&read->head, XF_KEY_JOURNAL, 0);
        xf_start_child(&access->runner, &read->head.runner, read_journal);
    }
    XF_WAIT;
    end_lead(journal, &journal->reads, &bookmark->ticket);
    XF_END;
}

/* ---- Bookmarks ---- */

void xf_journal_init(xf_journal *journal, xf_records *records) {
    *journal = (xf_journal){.records = records};
    xf_list_init(&journal->reads.waiting);
    xf_list_init(&journal->reads.served);
    xf_list_init(&journal->adds.waiting);
    xf_list_init(&journal->adds.served);
    xf_list_init(&journal->bookmarks);
}

bool xf_bookmark_set(xf_journal *journal, xf_access *access, xf_bookmark *bookmark) {
    XF_BEGIN(&access->runner);
    *bookmark = (xf_bookmark){0};
    if (is_in_backend(journal)) {
        XF_AWAIT(consult(journal, access, bookmark));
        return true;
    }
    xf_lock(&journal->mutex);
    bookmark->position = journal->end;
    bookmark->page_id = 1;
    xf_list_append(&journal->bookmarks, &bookmark->ticket.link);
    xf_unlock(&journal->mutex);
    XF_END;
}

bool xf_bookmark_check(xf_journal *journal, xf_access *access, xf_bookmark *bookmark,
                       const xf_tag_set *tags) {
    xf_env *env = journal->records->env;
    XF_BEGIN(&access->runner);
    bookmark->tags = tags;
    if (is_in_backend(journal)) {
        XF_AWAIT(consult(journal, access, bookmark));
    } else {
        xf_lock(&journal->mutex);
        bookmark->page_id = bookmark->position >= journal->floor;
        bookmark->verdict =
            bookmark->page_id ? weigh(env, &journal->writes, bookmark) : XF_TAGS_DEAD;
        xf_unlock(&journal->mutex);
    }
    if (bookmark->page_id == 0)
        XF_REPORT(
            env, tag_overruns, access->key,
            "the journal of tags no longer reaches back to the start of its recompute, so the "
            "result is not stored");
    XF_END;
}

void xf_bookmark_remove(xf_journal *journal, xf_bookmark *bookmark) {
    if (is_in_backend(journal))
        return;
    xf_lock(&journal->mutex);
    xf_list_remove(&bookmark->ticket.link);
    if (xf_list_empty(&journal->bookmarks))
        forget_writes(journal->records->env, &journal->writes);
    xf_unlock(&journal->mutex);
}

/* ---- Adding ---- */

/* With no bookmark in it, the journal has nobody to tell. */
static void add_in_process(xf_journal *journal, uint64_t entry) {
    xf_lock(&journal->mutex);
    xf_tag_write write = {entry, journal->end++};
    journal->floor = xf_max(journal->floor, xf_span(LENGTH, journal->end));
    if (!xf_list_empty(&journal->bookmarks) &&
        !note_write(journal->records->env, &journal->writes, write,
                    xf_max(bookmark_of(journal->bookmarks.next)->position, journal->floor)))
        journal->floor = journal->end;
    xf_unlock(&journal->mutex);
}

/* One append to the journal, for a group of writes. */
typedef struct adding {
    xf_access head, page;
    page newest, next;
    size_t page_size, size;
    unsigned stalls;
    unsigned char entries[ADDED_AT_ONCE * 8];
} adding;

/* A backend with no append gets a swap. One that loses although the page stays as it is has met the
 * lease of a writer who has stalled, and must not wait for long. */
static bool append_by_swapping(adding *add) {
    xf_access *access = &add->page;
    XF_BEGIN(&access->runner);
    for (access->tries = 0; access->tries < MOST_RACES && add->stalls < MOST_TRIES;
         access->tries++) {
        XF_AWAIT(read_page(&access->runner));
        if (!access->fetched.header) {
            access->status = xf_was_read(access->status) ? XFETCH_NOT_FOUND : access->status;
            break;
        }
        draft_page(access, xf_view_value(&access->fetched), access->fetched.size, add->entries,
                   add->size);
        add->stalls = access->outgoing_size == add->page_size ? add->stalls + 1 : 0;
        add->page_size = access->outgoing_size;
        XF_AWAIT(xf_swap_own(access));
        if (access->status != XFETCH_BUSY)
            break;
    }
    XF_END;
}

static bool append(xf_runner *runner) {
    adding *add = XF_CONTAINER(runner, adding, page.runner);
    xf_access *access = &add->page;
    XF_BEGIN(runner);
    aim_at_page(access, add->newest.number);
    if (access->records->backend->last_kind < XFETCH_OP_APPEND) {
        XF_AWAIT(append_by_swapping(add));
        return true;
    }
    xf_prepare_request(access, XFETCH_OP_APPEND)->record =
        (xfetch_record){.data = add->entries, .size = add->size};
    xf_send(runner);
    XF_WAIT;
    access->status = xf_tally(access, xf_reply(access)->status);
    add->page_size = xf_reply(access)->size;
    XF_END;
}

/* Finds the page that follows the newest, or makes it. It skips those on a server that is down. */
static bool prepare_next_page(xf_runner *runner) {
    adding *add = XF_CONTAINER(runner, adding, page.runner);
    xf_access *access = &add->page;
    XF_BEGIN(runner);
    add->next.number = add->newest.number + 1;
    for (access->tries = 0; access->tries < MOST_TRIES; access->tries++) {
        aim_at_page(access, add->next.number);
        XF_AWAIT(read_page(runner));
        add->next.id = word_of(&access->fetched, 0);
        if (xf_was_read(access->status) && word_of(&access->fetched, 1) != add->newest.id) {
            unsigned char ids[16];
            add->next.id = xf_new_token(access->user.shard) | 1;
            xf_store_le(ids, 8, add->next.id);
            xf_store_le(ids + 8, 8, add->newest.id);
            draft_page(access, ids, 8, ids + 8, 8);
            XF_AWAIT(xf_swap_own(access));
        }
        if (is_out_of_reach(access, &add->head))
            add->next.number++;
        else if (access->status != XFETCH_BUSY)
            break;
    }
    XF_END;
}

static bool expire_page(xf_runner *runner) {
    return xf_expire(xf_access_of(runner));
}

/* The writer who fills the page turns it. Until that succeeds the page just grows, and one more
 * writer joins in for every few entries. If all did, the whole fleet would wait at each turn. */
static bool must_turn(const adding *add) {
    size_t entries = (size_t)xf_span(PAGE_HEADER_SIZE, add->page_size) / 8;
    return entries >= XF_JOURNAL_PAGE && entries % ENTRIES_PER_TURNER < add->size / 8;
}

static bool turn_page(adding *add) {
    xf_access *head = &add->head;
    XF_BEGIN(&head->runner);
    xf_start_child(&head->runner, &add->page.runner, prepare_next_page);
    XF_WAIT;
    head->status = XFETCH_BUSY;
    for (head->tries = 0;
         add->page.status == XFETCH_OK && head->status == XFETCH_BUSY && head->tries < MOST_TRIES;
         head->tries++) {
        XF_AWAIT(xf_fetch(head));
        if (named_by(&head->fetched).id != add->newest.id)
            return true;
        draft_head(head, add->next);
        XF_AWAIT(xf_swap_own(head));
    }
    if (head->status == XFETCH_OK && !is_blank(add->newest.id)) {
        aim_at_page(&add->page, add->newest.number);
        xf_start_child(&head->runner, &add->page.runner, expire_page);
        XF_WAIT;
    }
    XF_END;
}

/* A recompute that sets its bookmark after the head was read is newer than these writes, and any
 * other will read the page. If the entries cannot be added, as on a full server, the head is
 * removed. No running recompute then stores its result, which is always safe. */
static bool add_entries(adding *add) {
    xf_access *head = &add->head;
    XF_BEGIN(&head->runner);
    XF_AWAIT(xf_fetch(head));
    if (head->status != XFETCH_OK && !xf_fetched_damage(head))
        return true;
    add->newest = named_by(&head->fetched);
    if (add->newest.id != 0 && is_blank(add->newest.id)) {
        XF_AWAIT(turn_page(add));
        add->newest = named_by(&head->fetched);
    }
    if (!is_blank(add->newest.id)) {
        xf_start_child(&head->runner, &add->page.runner, append);
        if (head->records->backend->methods.perform) { /* Only then does release 1.1 look here. */
            draft_head(head, add->newest); /* If this swap loses, another has changed the epoch. */
            XF_AWAIT(xf_swap_own(head));
        }
        XF_WAIT;
    }
    if (is_blank(add->newest.id) || add->page.status != XFETCH_OK ||
        (head->status != XFETCH_OK && head->status != XFETCH_BUSY)) {
        XF_AWAIT(xf_remove(head));
        return true;
    }
    if (must_turn(add))
        XF_AWAIT(turn_page(add));
    head->status = XFETCH_OK;
    XF_END;
}

static bool add_in_backend(xf_runner *runner) {
    adding *add = XF_CONTAINER(runner, adding, head.runner);
    if (!add_entries(add))
        return false;
    if (add->head.status == XFETCH_NOT_FOUND)
        add->head.status = XFETCH_OK;
    xf_view_drop(&add->page.fetched);
    return true;
}

bool xf_journal_add(xf_journal *journal, xf_access *access, xf_addition *addition, uint64_t hash,
                    bool hard) {
    XF_BEGIN(&access->runner);
    addition->entry = entry_for(hash, hard);
    addition->ticket.status = XFETCH_OK;
    if (!is_in_backend(journal)) {
        add_in_process(journal, addition->entry);
        return true;
    }
    join_queue(journal, &journal->adds, &addition->ticket, access);
    XF_WAIT;
    if (!addition->ticket.leads)
        return true;
    take_along(journal, &journal->adds, &addition->ticket, ADDED_AT_ONCE);
    if (xf_children_new(access, 1, sizeof(adding))) {
        adding *add = access->children;
        add->page = add->head;
        XF_LIST_EACH (link, &journal->adds.served) {
            xf_store_le(add->entries + add->size, 8,
                        XF_CONTAINER(link, xf_addition, ticket.link)->entry);
            add->size += 8;
        }
        xf_access_aim(&add->head, XF_KEY_JOURNAL, 0);
        xf_start_child(&access->runner, &add->head.runner, add_in_backend);
    }
    XF_WAIT;
    end_lead(journal, &journal->adds, &addition->ticket);
    XF_END;
}
