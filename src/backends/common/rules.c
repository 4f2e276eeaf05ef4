/* What each operation does to a key. */
#include "backends/common/rules.h"

#include "base/record.h"

static bool has_header(const xf_rule_input *input) {
    return input->record_size >= XFETCH_RECORD_HEADER_SIZE;
}

static bool has_different_record(const xf_rule_input *input, const xfetch_lease *lease) {
    return !lease->force && has_header(input) &&
           xf_record_left_ns(input->record, input->record_now_ns) &&
           xf_record_id(input->record) != lease->seen_id;
}

static xf_change acquire(xf_lease_state *state, const xf_rule_input *input,
                         xfetch_operation *operation) {
    xfetch_lease *lease = &operation->lease;
    uint64_t now_ns = input->lease_now_ns;
    if (has_different_record(input, lease)) {
        lease->answer = XFETCH_LEASE_FOUND;
        return XF_CHANGE_NOTHING;
    }
    if (now_ns < state->backoff_end_ns) {
        lease->answer = XFETCH_LEASE_BACKOFF;
        lease->error = state->error;
        lease->failures = state->failures;
        lease->backoff_ms = xf_ms_until(now_ns, state->backoff_end_ns);
        return XF_CHANGE_NOTHING;
    }
    /* The holder's own token is a request that was sent twice, so it is granted again. */
    if (state->token && state->token != lease->token && now_ns < state->lease_end_ns) {
        lease->answer = XFETCH_LEASE_HELD;
        operation->holder = state->token;
        return XF_CHANGE_NOTHING;
    }
    state->token = lease->token;
    state->lease_end_ns = xf_after_ms(now_ns, lease->lease_ms);
    lease->answer = XFETCH_LEASE_OK;
    lease->failures = now_ns < state->failures_end_ns ? state->failures : 0;
    return XF_CHANGE_STATE;
}

static xf_change renew(xf_lease_state *state, const xf_rule_input *input, xfetch_lease *lease) {
    if (state->token != lease->token) {
        lease->answer = XFETCH_LEASE_LOST;
        return XF_CHANGE_NOTHING;
    }
    uint64_t end_ns = xf_after_ms(input->lease_now_ns, lease->lease_ms);
    state->lease_end_ns = xf_max(state->lease_end_ns, end_ns);
    lease->answer = XFETCH_LEASE_OK;
    return XF_CHANGE_STATE;
}

/* Every write of the record revokes the token and forgets failures. */
static xf_change write_record(xf_lease_state *state, xf_change change) {
    *state = (xf_lease_state){0};
    return change;
}

static xf_change commit(xf_lease_state *state, const xf_rule_input *input, xfetch_lease *lease) {
    if (state->token != lease->token) {
        lease->answer = XFETCH_LEASE_LOST;
        return XF_CHANGE_NOTHING;
    }
    lease->answer = XFETCH_LEASE_OK;
    state->token = 0;
    state->lease_end_ns = 0;
    switch (lease->commit) {
    case XFETCH_COMMIT_KEEP:
        break;
    case XFETCH_COMMIT_STORE:
        if (lease->record.size <= input->room)
            return write_record(state, XF_CHANGE_STORE);
        lease->answer = XFETCH_LEASE_TOO_LARGE;
        return write_record(state, XF_CHANGE_REMOVE);
    case XFETCH_COMMIT_REMOVE:
        return write_record(state, XF_CHANGE_REMOVE);
    case XFETCH_COMMIT_FAILURE:
        state->error = lease->error;
        state->failures = lease->failures;
        state->backoff_end_ns = xf_after_ms(input->lease_now_ns, lease->backoff_ms);
        state->failures_end_ns = xf_after_ms(input->lease_now_ns, lease->keep_ms);
        break;
    }
    return XF_CHANGE_STATE;
}

static xf_change set(xf_lease_state *state, const xf_rule_input *input,
                     xfetch_operation *operation) {
    if (operation->lease.record.size > input->room) {
        operation->status = XFETCH_TOO_LARGE;
        return XF_CHANGE_NOTHING;
    }
    operation->status = XFETCH_OK;
    return write_record(state, XF_CHANGE_STORE);
}

static xf_change swap(xf_lease_state *state, const xf_rule_input *input,
                      xfetch_operation *operation) {
    uint64_t id = has_header(input) ? xf_record_id(input->record) : 0;
    if (id == operation->lease.seen_id)
        return set(state, input, operation);
    operation->status = XFETCH_BUSY;
    return XF_CHANGE_NOTHING;
}

static xf_change append(const xf_rule_input *input, xfetch_operation *operation) {
    operation->size = input->record_size + operation->lease.record.size;
    operation->status = input->record_size == 0         ? XFETCH_NOT_FOUND
                        : operation->size > input->room ? XFETCH_TOO_LARGE
                                                        : XFETCH_OK;
    return operation->status == XFETCH_OK ? XF_CHANGE_APPEND : XF_CHANGE_NOTHING;
}

static xf_change remove_if(const xf_rule_input *input, xfetch_operation *operation) {
    operation->status = XFETCH_OK;
    return has_header(input) && xf_record_id(input->record) == operation->lease.seen_id
               ? XF_CHANGE_FORGET
               : XF_CHANGE_NOTHING;
}

xf_change xf_rule_apply(xf_lease_state *state, const xf_rule_input *input,
                        xfetch_operation *operation) {
    switch (operation->kind) {
    case XFETCH_OP_GET:
        operation->status = input->record_size ? XFETCH_OK : XFETCH_NOT_FOUND;
        break;
    case XFETCH_OP_SET:
        return set(state, input, operation);
    case XFETCH_OP_REMOVE:
        operation->status = XFETCH_OK;
        return write_record(state, XF_CHANGE_REMOVE);
    case XFETCH_OP_EXPIRE:
        operation->status = XFETCH_OK;
        return write_record(state, has_header(input) ? XF_CHANGE_EXPIRE : XF_CHANGE_REMOVE);
    case XFETCH_OP_ACQUIRE:
        return acquire(state, input, operation);
    case XFETCH_OP_RENEW:
        return renew(state, input, &operation->lease);
    case XFETCH_OP_COMMIT:
        return commit(state, input, &operation->lease);
    case XFETCH_OP_SWAP:
        return swap(state, input, operation);
    case XFETCH_OP_APPEND:
        return append(input, operation);
    case XFETCH_OP_REMOVE_IF:
        return remove_if(input, operation);
    }
    return XF_CHANGE_NOTHING;
}
