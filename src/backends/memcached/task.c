/* A get, a set and a remove are one command each. For the rest, memcached runs no code of ours: the
 * item is read with its CAS value, changed here, and written back only if that value still stands.
 *
 *     get          take_record
 *     set, remove  confirm_plain_write
 *     the rest     take_item -> decide -> confirm_write, and after a lost race all of that again
 *     a poll       take_poll, and take_item if the item has changed
 *     a renewal    take_tag -> confirm_write, or take_item if the item lacks our tag
 *
 * The read and the write share a connection, because a restarted server hands out the same CAS
 * values anew. A task that is resent starts again from its read. */
#include "backends/memcached/task.h"

#include "backends/memcached/input.h"
#include "backends/memcached/lease.h"
#include "backends/memcached/note.h"
#include "backends/memcached/polls.h"
#include "backends/memcached/wire.h"
#include "base/buffer.h"
#include "base/record.h"

enum {
    MOST_RACES = 64 /* each lost race is another client's progress */
};

/* What a step has to hand. Names are long, so they are worked out anew and not kept in the task. */
typedef struct step {
    xf_pipeline *pipeline;
    const xf_meta_session *session;
    xf_meta_task *task;
    xfetch_operation *operation;
    xf_location location;
} step;

static void start(step *s);

static xf_meta_task *task_of(xf_exchange *exchange) {
    return XF_CONTAINER(exchange, xf_meta_task, exchange);
}

static xf_text key_of(const xfetch_operation *operation) {
    return (xf_text){operation->lease.key, operation->lease.key_size};
}

static void begin_step(step *s, xf_pipeline *pipeline, xf_exchange *exchange) {
    s->pipeline = pipeline;
    s->session = pipeline->state;
    s->task = task_of(exchange);
    s->operation = s->task->operation;
    xf_text key = key_of(s->operation);
    xf_location_of(&s->location, &s->task->server->shared->prefix, key.data, key.size);
}

static bool is_wanted(const xfetch_operation *operation) {
    return !operation->wanted || operation->wanted(operation);
}

void xf_operation_lacks_memory(xfetch_operation *operation) {
    if (operation->kind < XFETCH_OP_ACQUIRE || operation->kind > XFETCH_OP_COMMIT)
        operation->status = XFETCH_NO_MEMORY;
}

static void note_size(const xf_meta_task *task, size_t size) {
    xf_sizes_note(&task->server->shared->sizes, key_of(task->operation), size);
}

static void fetch(step *s, xf_fetch what, xf_reply_fn *handler) {
    xf_meta_fetch(s->pipeline, &s->location, what);
    xf_pipeline_await(s->pipeline, &s->task->exchange, handler);
}

static void write_item(step *s, const xf_item *item, uint64_t now_ns, uint64_t condition,
                       xf_reply_fn *handler) {
    s->task->written_size = item->record_size;
    s->task->exchange.size = item->record_size;
    note_size(s->task, item->record_size);
    xf_meta_write(s->pipeline, &s->location, item, now_ns, condition);
    xf_pipeline_await(s->pipeline, &s->task->exchange, handler);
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

/* ---- Single commands ---- */

static void take_record(xf_pipeline *pipeline, xf_exchange *exchange) {
    const xf_meta_session *session = pipeline->state;
    const xf_meta_task *task = task_of(exchange);
    xfetch_operation *operation = task->operation;
    xf_text carried_key = {operation->lease.key, task->hashed ? operation->lease.key_size : 0};
    xf_item item;
    operation->status = xf_meta_take_record(pipeline, carried_key, &item, &operation->lease.record);
    if (session->reply.code == XF_META_VALUE)
        note_size(task, session->reply.size);
}

static void confirm_plain_write(xf_pipeline *pipeline, xf_exchange *exchange) {
    const xf_meta_task *task = task_of(exchange);
    xf_meta_code code = take_confirmation(pipeline, task);
    if (code == XF_META_DONE || (code == XF_META_NOT_FOUND && !task->written_size))
        task->operation->status = XFETCH_OK;
}

static void set(step *s) {
    const xfetch_lease *lease = &s->operation->lease;
    xf_item item = {.record = lease->record.data,
                    .record_size = lease->record.size,
                    .keep_s = xf_item_keep_s(lease->keep_ms)};
    if (item.record_size > xf_meta_room(s->pipeline, &s->location))
        s->operation->status = XFETCH_TOO_LARGE;
    else
        write_item(s, &item, 0, XF_ALWAYS, confirm_plain_write);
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
    xf_meta_code code = xf_meta_fetched(pipeline, XF_FETCH_SIZE);
    if (code != XF_META_DONE && code != XF_META_MISS)
        return;
    size_t size = (size_t)xf_span(XF_ITEM_HEADER_SIZE, s.session->reply.size);
    s.operation->size = size;
    if (s.task->status != XFETCH_NOT_FOUND || code == XF_META_MISS)
        s.operation->status = s.task->status;
    else if (size + s.operation->lease.record.size > xf_meta_room(pipeline, &s.location))
        s.operation->status = XFETCH_TOO_LARGE;
    else if (++s.task->races_lost < MOST_RACES)
        start(&s);
}

/* Not for a hashed name, whose item ends with its key. */
static void append(step *s) {
    const xfetch_record *addition = &s->operation->lease.record;
    xf_meta_append(s->pipeline, &s->location, addition->data, addition->size);
    xf_pipeline_await(s->pipeline, &s->task->exchange, take_append);
    fetch(s, XF_FETCH_SIZE, take_size);
}

/* ---- Read, change, and write on a condition ---- */

static void report_written(const xf_meta_task *task) {
    xfetch_operation *operation = task->operation;
    operation->status = task->status;
    operation->lease.answer = task->answer;
    if (operation->kind == XFETCH_OP_ACQUIRE)
        operation->lease.failures = task->failures;
    if (operation->kind == XFETCH_OP_APPEND)
        operation->size = task->written_size;
}

/* Passes on an outcome that needs no write, from the copy that the rules were applied to. */
static void report_unchanged(xfetch_operation *operation, const xfetch_operation *decided) {
    operation->status = decided->status;
    operation->holder = decided->holder;
    operation->lease.answer = decided->lease.answer;
    if (decided->lease.answer == XFETCH_LEASE_BACKOFF) {
        operation->lease.error = decided->lease.error;
        operation->lease.backoff_ms = decided->lease.backoff_ms;
    }
}

static bool means_wait(xfetch_lease_answer answer) {
    return answer == XFETCH_LEASE_HELD || answer == XFETCH_LEASE_BACKOFF;
}

static void confirm_write(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_meta_task *task = task_of(exchange);
    xf_meta_code code = take_confirmation(pipeline, task);
    if (code == XF_META_DONE)
        report_written(task);
    if (code != XF_META_NOT_STORED && code != XF_META_CHANGED && code != XF_META_NOT_FOUND)
        return;

    step s;
    begin_step(&s, pipeline, exchange);
    exchange->repeatable = true;
    task->races_lost++;
    /* Sets take one round trip to our two, so a stream of them wins every race. An expire may
     * always forget the record instead, and that cannot lose. */
    if (task->races_lost < MOST_RACES)
        start(&s);
    else if (s.operation->kind == XFETCH_OP_EXPIRE)
        remove_item(&s);
}

/* While a tagged lease may be alive, renewals on its server ask for the tag first. */
static void expect_tags(const step *s) {
    _Atomic uint64_t *until_ns = &s->task->server->tagged_until_ns;
    uint64_t end_ns = xf_after_ms(xf_now_ns(), s->operation->lease.lease_ms);
    *until_ns = xf_max(*until_ns, end_ns);
}

/* So that callers who expire one key at once do not all race to write the same bytes. */
static bool is_expired_and_idle(const xf_item *stored) {
    return stored->record && !stored->written_ns &&
           xf_record_field(stored->record, XFETCH_RECORD_EXPIRY_OFFSET, 8) & XFETCH_RECORD_EXPIRED;
}

static void write_back(step *s, const xf_item *stored, const xf_item *item, uint64_t now_ns) {
    xf_meta_task *task = s->task;
    uint64_t condition = s->session->value ? s->session->reply.cas : XF_IF_ABSENT;
    /* The stream copies a small record at once, and borrows a large one. */
    if (item->record_size >= XF_LARGE_SIZE && item->record != s->operation->lease.record.data) {
        xf_record_drop(&task->held);
        xf_meta_keep_value(s->pipeline, &task->held);
    }
    if (item->tagged)
        expect_tags(s);
    /* Repeated after it took effect, a commit would report a loss, and a swap a rival. An add
     * that is only delayed could bring its token back after an invalidation had revoked it. */
    xfetch_operation_kind kind = s->operation->kind;
    task->exchange.repeatable =
        kind != XFETCH_OP_COMMIT && kind != XFETCH_OP_SWAP && condition != XF_IF_ABSENT;
    supply_note(s, stored->written_ns);
    write_item(s, item, now_ns, condition, confirm_write);
}

/* Acts on the last reply, a miss or a value. Foreign data counts as a miss, and is overwritten. */
static void decide(step *s) {
    const xf_meta_session *session = s->session;
    xf_text key = s->location.carried_key;
    xf_item stored = {0};
    if (session->value)
        xf_item_parse(session->value, session->reply.size, key.data, key.size, &stored);

    uint64_t now_ns = xf_clock_ns(CLOCK_REALTIME);
    size_t room = xf_meta_room(s->pipeline, &s->location);
    xfetch_operation decided = *s->operation;
    xf_item item = stored;
    xf_item_age(&item, now_ns, session->reply.ttl_s);
    xf_change change = xf_item_apply(&item, room, now_ns, &decided);

    if (change == XF_CHANGE_NOTHING) {
        if (means_wait(decided.lease.answer) && stored.record_size >= XF_TAGGED_SIZE)
            xf_poll_remember(s->pipeline, &s->location.name, &stored);
        if (decided.lease.answer != XFETCH_LEASE_FOUND ||
            xf_meta_lend(s->pipeline, stored.record_size, &s->operation->lease.record))
            report_unchanged(s->operation, &decided);
        return;
    }
    s->task->status = decided.status;
    s->task->answer = decided.lease.answer;
    s->task->failures = decided.lease.failures;
    bool empty = xf_item_empty(&item);
    if ((empty && !session->value) || (change == XF_CHANGE_EXPIRE && is_expired_and_idle(&stored)))
        report_written(s->task);
    else if ((empty || room > 0) && is_wanted(s->operation))
        write_back(s, &stored, &item, now_ns);
}

static void take_item(xf_pipeline *pipeline, xf_exchange *exchange) {
    step s;
    begin_step(&s, pipeline, exchange);
    xf_meta_code code = xf_meta_fetched(pipeline, XF_FETCH_ALL);
    if (code == XF_META_VALUE)
        note_size(s.task, s.session->reply.size);
    if (code == XF_META_MISS || (code == XF_META_VALUE && s.session->value))
        decide(&s);
    else if (code == XF_META_VALUE)
        xf_operation_lacks_memory(s.operation);
}

/* ---- Large items, without their values ---- */

/* Returns whether the reply is an item's version. A miss needs no second read. */
static bool take_version(step *s) {
    xf_meta_code code = xf_meta_fetched(s->pipeline, XF_FETCH_VERSION);
    if (code == XF_META_MISS) {
        xf_poll_forget(s->pipeline, &s->location.name);
        decide(s);
    }
    return code == XF_META_DONE;
}

static void take_poll(xf_pipeline *pipeline, xf_exchange *exchange) {
    step s;
    begin_step(&s, pipeline, exchange);
    if (!take_version(&s))
        return;
    const xf_item *stored = xf_poll_recall(pipeline, &s.location.name);
    xfetch_operation decided = *s.operation;
    if (stored) {
        uint64_t now_ns = xf_clock_ns(CLOCK_REALTIME);
        xf_item item = *stored;
        xf_item_age(&item, now_ns, s.session->reply.ttl_s);
        xf_item_apply(&item, 0, now_ns, &decided);
    }
    if (stored && means_wait(decided.lease.answer)) {
        report_unchanged(s.operation, &decided);
    } else {
        xf_poll_forget(pipeline, &s.location.name);
        fetch(&s, XF_FETCH_ALL, take_item);
    }
}

static void take_tag(xf_pipeline *pipeline, xf_exchange *exchange) {
    step s;
    begin_step(&s, pipeline, exchange);
    if (!take_version(&s))
        return;
    const xf_meta_reply *reply = &s.session->reply;
    uint64_t ttl_s = xf_tag_ttl_s(reply->tag, reply->ttl_s, &s.operation->lease);
    if (!ttl_s) {
        fetch(&s, XF_FETCH_ALL, take_item);
        return;
    }
    expect_tags(&s);
    s.task->status = s.operation->status;
    s.task->answer = XFETCH_LEASE_OK;
    s.task->written_size = 0;
    supply_note(&s, 0);
    xf_meta_touch(pipeline, &s.location, ttl_s, reply->cas);
    xf_pipeline_await(pipeline, exchange, confirm_write);
}

/* ---- The exchange ---- */

static void start(step *s) {
    xfetch_operation_kind kind = s->operation->kind;
    s->task->hashed = s->location.name.hashed;
    if (kind == XFETCH_OP_RENEW)
        extend_note(s);
    if (kind == XFETCH_OP_GET)
        fetch(s, XF_FETCH_VALUE, take_record);
    else if (kind == XFETCH_OP_SET)
        set(s);
    else if (kind == XFETCH_OP_REMOVE)
        remove_item(s);
    else if (kind == XFETCH_OP_APPEND && !s->task->hashed &&
             s->operation->lease.record.size <= xf_meta_room(s->pipeline, &s->location))
        append(s);
    else if (kind == XFETCH_OP_ACQUIRE && xf_poll_known(s->pipeline, &s->location.name))
        fetch(s, XF_FETCH_VERSION, take_poll);
    else if (kind == XFETCH_OP_RENEW && xf_now_ns() < s->task->server->tagged_until_ns)
        fetch(s, XF_FETCH_VERSION, take_tag);
    else if (kind <= XFETCH_OP_REMOVE_IF)
        fetch(s, XF_FETCH_ALL, take_item);
}

static void write_first_request(xf_pipeline *pipeline, xf_exchange *exchange) {
    step s;
    begin_step(&s, pipeline, exchange);
    if (is_wanted(s.operation))
        start(&s);
}

static xf_sequel finish(xf_exchange *exchange, xf_ending ending) {
    xf_meta_task *task = task_of(exchange);
    xfetch_operation *operation = task->operation;
    xf_record_drop(&task->held);
    if (ending == XF_ENDED_NO_MEMORY && operation->status == XFETCH_BACKEND_FAILED)
        xf_operation_lacks_memory(operation);
    if (task->submitted) {
        xf_free(&task->server->shared->net.allocator, task);
        operation->done(operation);
    }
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
    bool stores = kind == XFETCH_OP_SWAP ||
                  (kind == XFETCH_OP_COMMIT && lease->commit == XFETCH_COMMIT_STORE);
    return xf_sizes_find(&server->shared->sizes, key_of(operation)) +
           (stores ? lease->record.size : 0);
}

void xf_meta_task_init(xf_meta_task *task, xf_meta_server *server, xfetch_operation *operation) {
    static const xf_exchange_methods methods = {.write = write_first_request, .finish = finish};
    xfetch_operation_kind kind = operation->kind;
    *task = (xf_meta_task){.operation = operation, .server = server};
    task->exchange.methods = &methods;
    task->exchange.server = server->server;
    task->exchange.operation = operation;
    task->exchange.insistent = operation->insistent;
    task->exchange.size = size_of(server, operation);
    task->exchange.traffic = kind == XFETCH_OP_GET     ? XF_TRAFFIC_READ
                             : kind == XFETCH_OP_RENEW ? XF_TRAFFIC_RENEWAL
                                                       : XF_TRAFFIC_WRITE;
    /* A second copy of a set could undo an invalidation that came between the two. */
    task->exchange.repeatable = kind != XFETCH_OP_SET;
}
