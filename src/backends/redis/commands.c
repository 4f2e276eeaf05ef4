#include "backends/redis/commands.h"

#include "base/bytes.h"

#include <stdio.h>

/* 2,200 years. Sums of such times are still exact in Lua, and in the server's own arithmetic. */
#define LONGEST_MS ((uint64_t)1 << 46)

static void write_ms(xf_stream *stream, uint64_t ms) {
    xf_resp_number(stream, xf_min(ms, LONGEST_MS));
}

/* To the scripts, 0 is for ever. */
static void write_stored(xf_stream *stream, const xf_command *command) {
    const xfetch_lease *lease = &command->operation->lease;
    const xfetch_record *record = command->restamped.data ? &command->restamped : &lease->record;
    xf_resp_number(stream, lease->keep_ms < LONGEST_MS ? xf_max(lease->keep_ms, 1) : 0);
    xf_resp_text(stream, (xf_text){record->data, command->too_large ? 0 : record->size});
}

static void write_id(xf_stream *stream, uint64_t id) {
    char bytes[8];
    xf_store_le(bytes, sizeof bytes, id);
    xf_resp_text(stream, (xf_text){bytes, sizeof bytes});
}

static void write_get(xf_pipeline *pipeline, xf_text key) {
    static const char start[] = "*3\r\n$4\r\nHGET\r\n", end[] = "$6\r\nrecord\r\n";
    xf_stream *stream = &pipeline->stream;
    xf_stream_copy(stream, start, sizeof start - 1);
    xf_resp_joined(stream, xf_session_settings(pipeline)->prefix, key);
    xf_stream_copy(stream, end, sizeof end - 1);
}

static void write_now(xf_pipeline *pipeline) {
    const xf_peer *peer = pipeline->owner;
    xf_resp_number(&pipeline->stream, xf_clock_now_ns(&peer->time->clock));
}

static void write_acquire(xf_pipeline *pipeline, const xf_command *command) {
    const xfetch_lease *lease = &command->operation->lease;
    xf_stream *stream = &pipeline->stream;
    xf_session_script(pipeline, XF_SCRIPT_ACQUIRE, xf_operation_key(command->operation), 5);
    xf_resp_number(stream, lease->token);
    write_ms(stream, lease->lease_ms);
    if (lease->force)
        xf_resp_word(stream, "");
    else
        write_id(stream, lease->seen_id);
    write_now(pipeline);
    xf_resp_word(stream, xf_session_settings(pipeline)->process);
}

static void write_commit(xf_pipeline *pipeline, const xf_command *command) {
    static const struct {
        const char *name;
        size_t count;
    } actions[] = {[XFETCH_COMMIT_KEEP] = {"keep", 2},
                   [XFETCH_COMMIT_STORE] = {"store", 4},
                   [XFETCH_COMMIT_REMOVE] = {"remove", 2},
                   [XFETCH_COMMIT_FAILURE] = {"failure", 6}};
    const xfetch_lease *lease = &command->operation->lease;
    xf_stream *stream = &pipeline->stream;
    xfetch_commit action = command->too_large ? XFETCH_COMMIT_REMOVE : lease->commit;
    xf_session_script(pipeline, XF_SCRIPT_COMMIT, xf_operation_key(command->operation),
                      actions[action].count);
    xf_resp_number(stream, lease->token);
    xf_resp_word(stream, actions[action].name);
    if (action == XFETCH_COMMIT_STORE) {
        write_stored(stream, command);
    } else if (action == XFETCH_COMMIT_FAILURE) {
        char error[sizeof "-2147483648"];
        (void)snprintf(error, sizeof error, "%d", lease->error);
        write_ms(stream, lease->keep_ms);
        write_ms(stream, lease->backoff_ms);
        xf_resp_number(stream, lease->failures);
        xf_resp_word(stream, error);
    }
}

void xf_command_write(xf_pipeline *pipeline, const xf_command *command) {
    const xfetch_lease *lease = &command->operation->lease;
    xf_stream *stream = &pipeline->stream;
    xf_text key = xf_operation_key(command->operation);
    if (command->variant) {
        static const xf_script_id scripts[] = {[XF_VARIANT_PLANT] = XF_SCRIPT_PLANT,
                                               [XF_VARIANT_DISCARD] = XF_SCRIPT_DISCARD,
                                               [XF_VARIANT_INSPECT] = XF_SCRIPT_INSPECT};
        xf_session_script(pipeline, scripts[command->variant], key, 0);
        return;
    }
    xfetch_operation_kind kind = command->operation->kind;
    switch (kind == XFETCH_OP_SET && command->too_large ? XFETCH_OP_REMOVE : kind) {
    case XFETCH_OP_GET:
        write_get(pipeline, key);
        break;
    case XFETCH_OP_SET:
        xf_session_script(pipeline, XF_SCRIPT_SET, key, 2);
        write_stored(stream, command);
        break;
    case XFETCH_OP_REMOVE:
        xf_session_script(pipeline, XF_SCRIPT_REMOVE, key, 0);
        break;
    case XFETCH_OP_EXPIRE:
        xf_session_script(pipeline, XF_SCRIPT_EXPIRE, key, 1);
        write_now(pipeline);
        break;
    case XFETCH_OP_ACQUIRE:
        write_acquire(pipeline, command);
        break;
    case XFETCH_OP_RENEW:
        xf_session_script(pipeline, XF_SCRIPT_RENEW, key, 2);
        xf_resp_number(stream, lease->token);
        write_ms(stream, lease->lease_ms);
        break;
    case XFETCH_OP_COMMIT:
        write_commit(pipeline, command);
        break;
    case XFETCH_OP_SWAP:
        xf_session_script(pipeline, XF_SCRIPT_SWAP, key, 3);
        write_id(stream, lease->seen_id);
        write_stored(stream, command);
        break;
    case XFETCH_OP_APPEND:
        xf_session_script(pipeline, XF_SCRIPT_APPEND, key, 1);
        xf_resp_text(stream, (xf_text){lease->record.data, lease->record.size});
        break;
    case XFETCH_OP_REMOVE_IF:
        xf_session_script(pipeline, XF_SCRIPT_FORGET, key, 1);
        write_id(stream, lease->seen_id);
        break;
    }
}

/* ---- Replies ---- */

static bool is_number(const xf_reply *reply, int64_t number) {
    return reply->type == XF_REPLY_INTEGER && reply->number == number;
}

static bool read_get(const xf_command *command, xf_reply *reply) {
    xfetch_operation *operation = command->operation;
    if (reply->type == XF_REPLY_INTEGER || reply->type == XF_REPLY_ARRAY)
        return false;
    operation->status = reply->type == XF_REPLY_NIL ? XFETCH_NOT_FOUND : XFETCH_OK;
    if (reply->type != XF_REPLY_NIL)
        operation->lease.record =
            reply->type == XF_REPLY_STRING ? xf_reply_take(reply) : (xfetch_record){.data = ""};
    return true;
}

static bool read_status(const xf_command *command, xf_reply *reply) {
    xfetch_operation *operation = command->operation;
    if (is_number(reply, XF_SCRIPT_OK))
        operation->status = command->too_large ? XFETCH_TOO_LARGE : XFETCH_OK;
    else if (is_number(reply, XF_SCRIPT_LOST) && operation->kind == XFETCH_OP_SWAP)
        operation->status = XFETCH_BUSY;
    else
        return false;
    return true;
}

static bool read_append(const xf_command *command, xf_reply *reply) {
    if (reply->type != XF_REPLY_INTEGER || reply->number < 0)
        return false;
    command->operation->size = (size_t)reply->number;
    command->operation->status = reply->number > 0 ? XFETCH_OK : XFETCH_NOT_FOUND;
    return true;
}

static bool read_answer(const xf_command *command, xf_reply *reply) {
    xfetch_lease *lease = &command->operation->lease;
    if (is_number(reply, XF_SCRIPT_OK))
        lease->answer = command->too_large ? XFETCH_LEASE_TOO_LARGE : XFETCH_LEASE_OK;
    else if (is_number(reply, XF_SCRIPT_LOST))
        lease->answer = XFETCH_LEASE_LOST;
    else
        return false;
    return true;
}

bool xf_command_read(const xf_pipeline *pipeline, const xf_command *command) {
    xfetch_operation *operation = command->operation;
    xf_reply *reply = xf_session_reply(pipeline);
    switch (operation->kind) {
    case XFETCH_OP_GET:
        if (command->variant == XF_VARIANT_INSPECT)
            return xf_parse_lease_state(reply,
                                        XF_CONTAINER(operation, xf_inspecting, get)->inspection) &&
                   read_get(command, xf_reply_at(reply, 0));
        return read_get(command, reply);
    case XFETCH_OP_ACQUIRE:
        return xf_parse_acquire(reply, operation);
    case XFETCH_OP_RENEW:
    case XFETCH_OP_COMMIT:
        return read_answer(command, reply);
    case XFETCH_OP_APPEND:
        return read_append(command, reply);
    default:
        return read_status(command, reply);
    }
}
