/* A get, a set, a remove and an append are one round trip each. For the rest, memcached runs no
 * code of ours: the item is read with its CAS value, changed here, and written back only if that
 * value still stands.
 *
 *     get          take_record
 *     set, remove  confirm_plain_write
 *     append       take_append -> take_size
 *     the rest     take_item -> decide -> confirm_write, and after a lost race all of that again
 *     a poll       take_poll, and take_item if the item has changed
 *     a renewal    take_stamp -> confirm_write, or take_item if the item lacks our stamp
 *
 * A record in parts adds a step: take_stored_part before `decide` can store it, or take_part before
 * it is lent. When a part is lost, `decide` drops the record, and the operation starts again.
 *
 * The read and the write share a connection, because a restarted server hands out the same CAS
 * values anew. A task that is resent starts again from its read. */
#include "backends/memcached/task.h"

#include "backends/memcached/inspect.h"
#include "backends/memcached/watcher.h"
#include "backends/memcached/wire.h"
#include "base/buffer.h"
#include "base/record.h"
#include "base/reserved.h"

enum {
    UPLOAD_BYTES_PER_MS = 4096, /* the slowest link on which a lease outlasts its commit */
    MOST_RACES = 64             /* each lost race is another client's progress */
};

/* What a step has to hand. Names are long, so they are worked out anew and not kept in the task. */
typedef struct step {
    xf_pipeline *pipeline;
    xf_meta_session *session;
    xf_meta_task *task;
    xfetch_operation *operation;
    xf_location location;
} step;

static void start(step *s);

static xf_meta_task *task_of(xf_exchange *exchange) {
    return XF_CONTAINER(exchange, xf_meta_task, exchange);
}

static void begin_step(step *s, xf_pipeline *pipeline, xf_exchange *exchange) {
    s->pipeline = pipeline;
    s->session = pipeline->state;
    s->task = task_of(exchange);
    s->operation = s->task->exchange.operation;
    xf_text key = xf_operation_key(s->operation);
    xf_location_of(&s->location, &s->task->server->shared->prefix, key.data, key.size);
}

static void note_size(const xf_meta_task *task, const xf_item *item) {
    xf_sizes_note(&task->server->shared->sizes, xf_operation_key(task->exchange.operation),
                  (size_t)xf_max(item->record_size, item->parts.record_size));
}

static void fetch(step *s, const char *flags, xf_reply_fn *handler) {
    xf_meta_send(s->pipeline, "mg", &s->location.name, flags, XF_NEVER, XF_ALWAYS);
    xf_pipeline_await(s->pipeline, &s->task->exchange, handler);
}

static void write_item(step *s, const xf_item *item, uint64_t now_ns, uint64_t condition,
                       xf_reply_fn *handler) {
    s->task->written_size = item->record_size;
    s->task->exchange.size = item->record_size;
    note_size(s->task, item);
    xf_meta_write(s->pipeline, &s->location, item, now_ns, condition);
    xf_pipeline_await(s->pipeline, &s->task->exchange, handler);
}

/* Starts again, unless that has gone on for too long. */
static bool retry(step *s) {
    if (++s->task->races_lost >= MOST_RACES)
        return false;
    start(s);
    return true;
}

/* A reply that overtakes its write is no answer to it, and the stream still borrows the record. */
static xf_meta_code take_confirmation(xf_pipeline *pipeline, const xf_meta_task *task) {
    xf_meta_code code = xf_meta_written(pipeline, task->written_size);
    if (code == XF_META_REFUSED || task->exchange.loans_end <= pipeline->stream.written)
        return code;
    xf_meta_reject(pipeline, "the server answered before the request's end");
    return XF_META_MALFORMED;
}

/* ---- The holder's note ---- */

static void take_extension(xf_pipeline *pipeline, xf_exchange *exchange) {
    const xf_meta_session *session = pipeline->state;
    task_of(exchange)->lacks_note = session->reply.code == XF_META_MISS;
}

static void extend_note(step *s) {
    xf_note_extend(s->pipeline, &s->operation->lease);
    xf_pipeline_await(s->pipeline, &s->task->exchange, take_extension);
}

/* A renewal does not depend on its note, so a refusal of this write is skipped. */
static void supply_note(step *s, uint64_t acquired_ns) {
    if (!s->task->lacks_note)
        return;
    xf_note_write(s->pipeline, &s->operation->lease, acquired_ns);
    xf_pipeline_await(s->pipeline, &s->task->exchange, NULL);
}

/* ---- Records in parts ---- */

static void take_part(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_meta_task *task = task_of(exchange);
    if (!xf_parts_fetched(pipeline, &task->transfer, &task->held))
        return;
    step s;
    begin_step(&s, pipeline, exchange);
    if (task->transfer.state == XF_TRANSFER_LOST)
        retry(&s);
    if (task->transfer.state != XF_TRANSFER_WHOLE)
        return;
    s.operation->lease.record = task->held;
    task->held = (xfetch_record){0};
    if (s.operation->kind == XFETCH_OP_ACQUIRE)
        s.operation->lease.answer = XFETCH_LEASE_FOUND;
    else
        s.operation->status = XFETCH_OK;
}

static void lend_parts(xf_pipeline *pipeline, xf_meta_task *task, const xf_item *item) {
    xf_parts_fetch(pipeline, &task->exchange, &task->transfer, item, true, &task->held, take_part);
}

static void take_stored_part(xf_pipeline *pipeline, xf_exchange *exchange) {
    if (!xf_parts_stored(pipeline, &task_of(exchange)->transfer))
        return;
    step s;
    begin_step(&s, pipeline, exchange);
    start(&s);
}

/* Returns false if parts cannot hold the operation's record either. The old record stays readable
 * while they are sent, if the server has room for both. */
static bool store_parts(step *s, const xf_item *stored) {
    xf_meta_task *task = s->task;
    size_t size = s->operation->lease.record.size, room = xf_parts_room(s->pipeline);
    if (size > room)
        xf_meta_doubt_settings(s->pipeline);
    if (size > room || task->transfer.state != XF_TRANSFER_NONE ||
        xf_meta_room(s->pipeline, &s->location) < XFETCH_RECORD_HEADER_SIZE + XF_PARTS_FIELDS_SIZE)
        return false;
    if (!xf_exchange_wanted(&s->task->exchange))
        return true;
    uint64_t memory = s->session->settings.memory;
    if (memory && size + stored->parts.record_size > memory / 4 * 3)
        xf_parts_end(s->pipeline, &task->exchange, stored->parts, 0);
    xf_parts_store(s->pipeline, &task->exchange, &task->transfer, &s->operation->lease,
                   take_stored_part);
    return true;
}

/* Returns whether it has replaced the operation with one that must come first. A record that has
 * lost a part is dropped. A lease is prolonged for its commit's parts, since nothing renews it. */
static bool prepare(const step *s, const xf_item *stored, xfetch_operation *operation) {
    const xf_transfer *transfer = &s->task->transfer;
    xfetch_lease *lease = &operation->lease;
    if (!xf_operation_stores(operation)) {
        if (transfer->state != XF_TRANSFER_LOST || !stored->record ||
            transfer->parts.nonce != stored->parts.nonce)
            return false;
        operation->kind = XFETCH_OP_REMOVE_IF;
        lease->seen_id = xf_record_id(stored->record);
        return true;
    }
    size_t size = lease->record.size;
    if (operation->kind != XFETCH_OP_COMMIT || s->task->prepared || stored->token != lease->token ||
        size <= xf_meta_room(s->pipeline, &s->location) || size > xf_parts_room(s->pipeline))
        return false;
    operation->kind = XFETCH_OP_RENEW;
    lease->lease_ms = stored->lease_ms + size / UPLOAD_BYTES_PER_MS;
    return true;
}

/* Ends the parts that the outcome leaves unnamed: old ones, and the task's own. */
static void end_parts(xf_pipeline *pipeline, xf_meta_task *task, bool own_are_named) {
    task->exchange.repeatable = false;
    xf_parts_end(pipeline, &task->exchange, task->left, task->left_keep_s);
    if (xf_operation_stores(task->exchange.operation) && !own_are_named)
        xf_parts_end(pipeline, &task->exchange, task->transfer.parts, 0);
}

/* ---- Single round trips ---- */

static void take_record(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_meta_task *task = task_of(exchange);
    xfetch_operation *operation = task->exchange.operation;
    xf_text carried_key = {operation->lease.key, task->hashed ? operation->lease.key_size : 0};
    xf_item item;
    operation->status = xf_meta_take_record(pipeline, carried_key, &item, &operation->lease.record);
    if (item.record_size)
        note_size(task, &item);
    if (item.parts.nonce)
        lend_parts(pipeline, task, &item);
}

static void confirm_plain_write(xf_pipeline *pipeline, xf_exchange *exchange) {
    const xf_meta_task *task = task_of(exchange);
    xf_meta_code code = take_confirmation(pipeline, task);
    if (code == XF_META_DONE || (code == XF_META_NOT_FOUND && !task->written_size))
        task->exchange.operation->status = XFETCH_OK;
}

static void set(step *s, uint64_t condition, xf_reply_fn *handler) {
    const xfetch_lease *lease = &s->operation->lease;
    xf_item item = {.record = lease->record.data,
                    .record_size = lease->record.size,
                    .keep_s = xf_item_keep_s(lease->keep_ms)};
    s->task->exchange.repeatable = false;
    write_item(s, &item, 0, condition, handler);
}

static void remove_item(step *s) {
    write_item(s, &(xf_item){0}, 0, XF_ALWAYS, confirm_plain_write);
}

static void take_append(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_meta_code code = xf_meta_written(pipeline, 0);
    task_of(exchange)->status = code == XF_META_DONE         ? XFETCH_OK
                                : code == XF_META_NOT_STORED ? XFETCH_NOT_FOUND
                                                             : XFETCH_BACKEND_FAILED;
}

/* The server gives one answer for an item that is missing, full, or short of memory. */
static void take_size(xf_pipeline *pipeline, xf_exchange *exchange) {
    step s;
    begin_step(&s, pipeline, exchange);
    xf_meta_code code = xf_meta_fetched(pipeline, XF_META_DONE);
    if (code != XF_META_DONE && code != XF_META_MISS)
        return;
    size_t size = (size_t)xf_span(XF_ITEM_HEADER_SIZE, s.session->reply.size);
    s.operation->size = size;
    if (s.task->status != XFETCH_NOT_FOUND || code == XF_META_MISS)
        s.operation->status = s.task->status;
    else if (size + s.operation->lease.record.size > xf_meta_room(pipeline, &s.location))
        s.operation->status = XFETCH_TOO_LARGE;
    else
        retry(&s);
}

/* Not for a hashed name, whose item ends with its key. */
static void append(step *s) {
    const xfetch_record *addition = &s->operation->lease.record;
    xf_meta_store(s->pipeline, &s->location.name, " MA", (xf_text){addition->data, addition->size},
                  XF_NEVER);
    xf_pipeline_await(s->pipeline, &s->task->exchange, take_append);
    fetch(s, " s", take_size);
}

/* ---- Read, change, and write on a condition ---- */

static void report_written(const xf_meta_task *task) {
    xfetch_operation *operation = task->exchange.operation;
    operation->status = task->status;
    operation->lease.answer = task->answer;
    if (operation->kind == XFETCH_OP_ACQUIRE)
        operation->lease.failures = task->failures;
    if (operation->kind == XFETCH_OP_APPEND)
        operation->size = task->written_size;
}

/* Passes on an outcome that needs no write, from the copy that the rules were applied to. */
static void report_unchanged(const step *s, const xf_item *stored,
                             const xfetch_operation *decided) {
    xfetch_operation *operation = s->operation;
    if (decided->lease.answer == XFETCH_LEASE_HELD && operation->crowded)
        operation->watched = xf_meta_watch(s->task->server->watcher, xf_operation_key(operation),
                                           &s->location.name, stored, &s->session->reply);
    operation->status = decided->status;
    operation->holder = decided->holder;
    operation->lease.answer = decided->lease.answer;
    if (decided->lease.answer == XFETCH_LEASE_BACKOFF) {
        operation->lease.error = decided->lease.error;
        operation->lease.failures = decided->lease.failures;
        operation->lease.backoff_ms = decided->lease.backoff_ms;
    }
}

static bool means_wait(xfetch_lease_answer answer) {
    return answer == XFETCH_LEASE_HELD || answer == XFETCH_LEASE_BACKOFF;
}

static void confirm_write(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_meta_task *task = task_of(exchange);
    xf_meta_code code = take_confirmation(pipeline, task);
    if (code == XF_META_REFUSED || code == XF_META_MALFORMED)
        return;
    if (code == XF_META_DONE && !task->prepares) {
        report_written(task);
        end_parts(pipeline, task, task->transfer.state == XF_TRANSFER_WHOLE);
        return;
    }
    step s;
    begin_step(&s, pipeline, exchange);
    exchange->repeatable = true;
    task->prepared |= code == XF_META_DONE;
    if (code == XF_META_DONE)
        xf_parts_end(pipeline, exchange, task->left, 0);
    /* Sets take one round trip to our two, so a stream of them wins every race. An expire may
     * always forget the record instead, and that cannot lose. */
    if (!retry(&s) && s.operation->kind == XFETCH_OP_EXPIRE)
        remove_item(&s);
}

/* While a stamped lease may be alive, renewals on its server ask for the stamp first. */
static void expect_stamps(const step *s) {
    _Atomic uint64_t *until_ns = &s->task->server->stamped_until_ns;
    uint64_t end_ns = xf_after_ms(xf_now_ns(), s->operation->lease.lease_ms);
    *until_ns = xf_max(*until_ns, end_ns);
}

/* So that callers who expire one key at once do not all race to write the same bytes. */
static bool is_expired_and_idle(const xf_item *stored) {
    return stored->record && !stored->written_ns &&
           xf_record_field(stored->record, XFETCH_RECORD_EXPIRY_OFFSET, 8) & XFETCH_RECORD_EXPIRED;
}

/* A set or a remove has a condition only so that it knows whose parts it leaves unnamed. */
static bool must_win(const step *s) {
    xfetch_operation_kind kind = s->operation->kind;
    return (kind == XFETCH_OP_SET || kind == XFETCH_OP_REMOVE) &&
           s->task->races_lost >= MOST_RACES / 2;
}

static void write_back(step *s, const xf_item *stored, const xf_item *item, uint64_t now_ns) {
    xf_meta_task *task = s->task;
    xfetch_operation_kind kind = s->operation->kind;
    uint64_t condition = must_win(s)         ? XF_ALWAYS
                         : s->session->value ? s->session->reply.cas
                                             : XF_IF_ABSENT;
    if (item->expires || item->parts.nonce != stored->parts.nonce)
        task->left = stored->parts;
    task->left_keep_s = item->expires ? item->keep_s : 0;
    /* The stream copies a small record at once, and borrows a large one. */
    if (item->record_size >= XF_LARGE_SIZE && item->record != s->operation->lease.record.data) {
        xf_record_drop(&task->held);
        xf_meta_keep_value(s->pipeline, &task->held);
    }
    if (item->stamped)
        expect_stamps(s);
    /* Repeated after it took effect, a commit would report a loss, and a swap a rival. An add
     * that is only delayed could bring its token back after an invalidation had revoked it. */
    task->exchange.repeatable =
        kind != XFETCH_OP_COMMIT && !xf_operation_stores(s->operation) && condition != XF_IF_ABSENT;
    supply_note(s, stored->written_ns);
    write_item(s, item, now_ns, condition, confirm_write);
}

/* The operation needs no write. */
static void answer(step *s, const xf_item *stored, const xfetch_operation *decided) {
    xf_meta_session *session = s->session;
    bool lends = decided->lease.answer == XFETCH_LEASE_FOUND ||
                 (decided->kind == XFETCH_OP_GET && decided->status == XFETCH_OK);
    if (lends && stored->parts.nonce)
        lend_parts(s->pipeline, s->task, stored);
    else if (!lends || xf_meta_lend(s->pipeline, stored->record_size, &s->operation->lease.record))
        report_unchanged(s, stored, decided);
    else
        xf_operation_lacks_memory(s->operation);
    if (!lends)
        end_parts(s->pipeline, s->task, false);
    if (!means_wait(decided->lease.answer) || stored->record_size < XF_STAMPED_SIZE)
        return;
    if (!session->polls)
        session->polls =
            xf_alloc_zeroed(&s->pipeline->stream.net->allocator, sizeof *session->polls);
    if (session->polls)
        xf_poll_remember(session->polls, &s->location.name, &session->reply, stored);
}

/* Acts on the last reply, a miss or a value. Foreign data counts as a miss, and is overwritten. */
static void decide(step *s) {
    const xf_meta_session *session = s->session;
    xf_meta_task *task = s->task;
    xf_text key = s->location.carried_key;
    xf_item stored = {0};
    if (session->value &&
        xf_item_parse(session->value, session->reply.size, key.data, key.size, &stored) &&
        stored.record_size)
        note_size(task, &stored);

    xfetch_operation decided = *s->operation;
    bool in_parts = xf_operation_stores(&decided) && task->transfer.state == XF_TRANSFER_WHOLE;
    if (in_parts)
        decided.lease.record.size = XFETCH_RECORD_HEADER_SIZE;
    task->left = (xf_parts){0};
    task->prepares = prepare(s, &stored, &decided);

    uint64_t now_ns = xf_clock_ns(CLOCK_REALTIME);
    size_t room = xf_meta_room(s->pipeline, &s->location);
    xf_item item = stored;
    xf_item_age(&item, now_ns, session->reply.ttl_s);
    xf_change change = xf_item_apply(&item, room, now_ns, &decided);
    if (in_parts)
        item.parts = task->transfer.parts;
    bool too_large =
        decided.status == XFETCH_TOO_LARGE || decided.lease.answer == XFETCH_LEASE_TOO_LARGE;
    if (too_large && xf_operation_stores(&decided) && store_parts(s, &stored))
        return;
    if (change == XF_CHANGE_NOTHING) {
        answer(s, &stored, &decided);
        return;
    }
    task->status = decided.status;
    task->answer = decided.lease.answer;
    task->failures = decided.lease.failures;
    bool empty = xf_item_empty(&item);
    if ((empty && !session->value) || (change == XF_CHANGE_EXPIRE && is_expired_and_idle(&stored)))
        report_written(task);
    else if ((empty || room > 0) && xf_exchange_wanted(&s->task->exchange))
        write_back(s, &stored, &item, now_ns);
}

/* Takes the reply to a read that asked for the CAS value. */
static xf_meta_code take_version(step *s, xf_meta_code hit) {
    xf_meta_code code = xf_meta_fetched(s->pipeline, hit);
    uint64_t cas = s->session->reply.cas;
    if (code == hit && (cas == XF_IF_ABSENT || cas == XF_ALWAYS)) {
        xf_meta_refuse_without_cas(s->pipeline);
        return XF_META_MALFORMED;
    }
    if (code == XF_META_MISS) {
        xf_poll_forget(s->session->polls, &s->location.name);
        decide(s);
    }
    return code;
}

static void take_item(xf_pipeline *pipeline, xf_exchange *exchange) {
    step s;
    begin_step(&s, pipeline, exchange);
    if (take_version(&s, XF_META_VALUE) != XF_META_VALUE)
        return;
    if (s.session->value)
        decide(&s);
    else
        xf_operation_lacks_memory(s.operation);
}

/* ---- Large items, without their values ---- */

static void take_poll(xf_pipeline *pipeline, xf_exchange *exchange) {
    step s;
    begin_step(&s, pipeline, exchange);
    if (take_version(&s, XF_META_DONE) != XF_META_DONE)
        return;
    const xf_item *stored = xf_poll_recall(s.session->polls, &s.location.name, &s.session->reply);
    xfetch_operation decided = *s.operation;
    if (stored) {
        uint64_t now_ns = xf_clock_ns(CLOCK_REALTIME);
        xf_item item = *stored;
        xf_item_age(&item, now_ns, s.session->reply.ttl_s);
        xf_item_apply(&item, 0, now_ns, &decided);
    }
    if (stored && means_wait(decided.lease.answer)) {
        report_unchanged(&s, stored, &decided);
    } else {
        xf_poll_forget(s.session->polls, &s.location.name);
        fetch(&s, " v c t f", take_item);
    }
}

static void take_stamp(xf_pipeline *pipeline, xf_exchange *exchange) {
    step s;
    begin_step(&s, pipeline, exchange);
    if (take_version(&s, XF_META_DONE) != XF_META_DONE)
        return;
    const xf_meta_reply *reply = &s.session->reply;
    uint64_t ttl_s = xf_stamp_ttl_s(reply->stamp, reply->ttl_s, &s.operation->lease);
    if (!ttl_s) {
        fetch(&s, " v c t f", take_item);
        return;
    }
    expect_stamps(&s);
    s.task->status = s.operation->status;
    s.task->answer = XFETCH_LEASE_OK;
    s.task->written_size = 0;
    supply_note(&s, 0);
    /* Only md can change a TTL on a condition. With I it keeps the item and marks it stale, which
     * shows in nothing but flags of later replies that no reader looks at. */
    xf_meta_send(pipeline, "md", &s.location.name, " I", ttl_s, reply->cas);
    xf_pipeline_await(pipeline, exchange, confirm_write);
}

/* ---- The head of the journal of tags ----
 *
 * Every write of a tag reads the head and then swaps it, so the read keeps the CAS value for the
 * swap. The head never changes without a new id, so no further read need confirm a lost race. */

static bool is_head(const step *s) {
    uint64_t number;
    xf_text key = xf_operation_key(s->operation);
    return xf_reserved_number(key.data, key.size, XF_KEY_JOURNAL, &number) && !s->task->hashed;
}

static void take_head(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_meta_session *session = pipeline->state;
    const xfetch_operation *operation = exchange->operation;
    uint64_t cas = session->head_cas = session->reply.cas;
    take_record(pipeline, exchange);
    bool usable = operation->status == XFETCH_OK && cas != XF_IF_ABSENT && cas != XF_ALWAYS &&
                  operation->lease.record.size >= XFETCH_RECORD_HEADER_SIZE;
    session->head_id = usable ? xf_record_id(operation->lease.record.data) : 0;
}

static void confirm_head(xf_pipeline *pipeline, xf_exchange *exchange) {
    const xf_meta_task *task = task_of(exchange);
    xf_meta_code code = take_confirmation(pipeline, task);
    if (code != XF_META_REFUSED && code != XF_META_MALFORMED)
        exchange->operation->status = code == XF_META_DONE ? XFETCH_OK : XFETCH_BUSY;
}

static bool knows_head(const step *s) {
    return s->session->head_id != 0 && s->session->head_id == s->operation->lease.seen_id &&
           is_head(s);
}

/* ---- The exchange ---- */

/* A write that brings parts, or is known to leave some behind, must read the item first. One
 * that has lost a race reads again, since the size that it noted for its own item is wrong. */
static bool is_plain_write(const step *s) {
    size_t known = xf_sizes_find(&s->task->server->shared->sizes, xf_operation_key(s->operation));
    size_t size = s->operation->kind == XFETCH_OP_SET ? s->operation->lease.record.size : 0;
    return s->task->races_lost == 0 &&
           xf_max(known, size) <= xf_meta_room(s->pipeline, &s->location);
}

static void start(step *s) {
    xf_meta_task *task = s->task;
    xfetch_operation_kind kind = s->operation->kind;
    task->hashed = s->location.name.hashed;
    if (kind == XFETCH_OP_RENEW)
        extend_note(s);
    if (kind == XFETCH_OP_GET && task->transfer.state == XF_TRANSFER_NONE && is_head(s))
        fetch(s, " v c", take_head);
    else if (kind == XFETCH_OP_GET && task->transfer.state == XF_TRANSFER_NONE)
        fetch(s, " v", take_record);
    else if (kind == XFETCH_OP_SET && is_plain_write(s))
        set(s, XF_ALWAYS, confirm_plain_write);
    else if (kind == XFETCH_OP_SWAP && knows_head(s))
        set(s, s->session->head_cas, confirm_head);
    else if (kind == XFETCH_OP_REMOVE && is_plain_write(s))
        remove_item(s);
    else if (kind == XFETCH_OP_APPEND && !task->hashed &&
             s->operation->lease.record.size <= xf_meta_room(s->pipeline, &s->location))
        append(s);
    else if (kind == XFETCH_OP_ACQUIRE && xf_poll_find(s->session->polls, &s->location.name))
        fetch(s, " c t f", take_poll);
    else if (kind == XFETCH_OP_RENEW && xf_now_ns() < task->server->stamped_until_ns)
        fetch(s, " c t f", take_stamp);
    else if (kind <= XFETCH_OP_REMOVE_IF)
        fetch(s, " v c t f", take_item);
}

static void write_first_request(xf_pipeline *pipeline, xf_exchange *exchange) {
    step s;
    begin_step(&s, pipeline, exchange);
    s.task->transfer.state = XF_TRANSFER_NONE;
    start(&s);
}

static xf_sequel finish(xf_exchange *exchange, xf_ending ending) {
    xf_meta_task *task = task_of(exchange);
    xfetch_operation *operation = task->exchange.operation;
    xf_record_drop(&task->held);
    if ((ending == XF_ENDED_NO_MEMORY || task->transfer.state == XF_TRANSFER_NO_MEMORY) &&
        operation->status == XFETCH_BACKEND_FAILED)
        xf_operation_lacks_memory(operation);
    return XF_FINISHED;
}

/* The bytes of value that are likely to travel, which choose the connection. */
static size_t size_of(const xf_meta_server *server, const xfetch_operation *operation) {
    const xfetch_lease *lease = &operation->lease;
    xfetch_operation_kind kind = operation->kind;
    if (kind == XFETCH_OP_REMOVE || kind == XFETCH_OP_RENEW)
        return 0;
    if (kind == XFETCH_OP_SET)
        return lease->record.size;
    return xf_sizes_find(&server->shared->sizes, xf_operation_key(operation)) +
           (xf_operation_stores(operation) ? lease->record.size : 0);
}

void xf_meta_task_init(xf_exchange *exchange, xf_meta_server *server) {
    static const xf_exchange_methods methods = {.write = write_first_request, .finish = finish};
    task_of(exchange)->server = server;
    exchange->methods = &methods;
    exchange->server = server->server;
    exchange->size = size_of(server, exchange->operation);
    /* A second copy of a set could undo an invalidation that came between the two. */
    exchange->repeatable = exchange->operation->kind != XFETCH_OP_SET;
}
