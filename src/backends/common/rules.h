/* The contract of backend.h as changes to the state of one key, for backends that decide in C. The
 * Redis scripts say the same in Lua, and the conformance kit holds the two together.
 *
 * The rules do no I/O and read no clock. A backend applies one under the key's lock, or applies it
 * to copies and tries again when its conditional write loses a race. */
#ifndef XF_COMMON_RULES_H
#define XF_COMMON_RULES_H

#include <xfetch/backend.h>

/* What a backend keeps for a key besides its record. All zero is a key with nothing. */
typedef struct xf_lease_state {
    uint64_t token; /* 0 without one. It may have outlived its lease. */
    uint64_t lease_end_ns;
    uint64_t backoff_end_ns;
    uint64_t failures_end_ns; /* `failures` counts as 0 from then on */
    uint32_t failures;
    int32_t error;
} xf_lease_state;

/* What a rule may look at besides the state. */
typedef struct xf_rule_input {
    const void *record;     /* the key's. Only its header is read. */
    size_t record_size;     /* 0 without one */
    size_t room;            /* the largest record that the key can hold */
    uint64_t record_now_ns; /* the backend's `now_ns`, which judges records */
    uint64_t lease_now_ns;  /* the clock of the state's times, which may be another */
} xf_rule_input;

/* What the backend must do, atomically, for the outcome to stand. */
typedef enum xf_change {
    XF_CHANGE_NOTHING,
    XF_CHANGE_STATE,  /* Keep the record, and store the state. */
    XF_CHANGE_STORE,  /* Store `lease.record` for `lease.keep_ms`. The state is now zero. */
    XF_CHANGE_REMOVE, /* Remove the record. The state is now zero. */
    XF_CHANGE_EXPIRE, /* Apply xf_record_expire() to the record. The state is now zero. */
    XF_CHANGE_APPEND, /* Add `lease.record` to the end of the record. The state is as it was. */
    XF_CHANGE_FORGET  /* Remove the record. The state is as it was. */
} xf_change;

/* Applies an operation of any kind to `state`, and fills in the operation's outcome. The backend
 * itself lends the record, after a get that is XFETCH_OK and with XFETCH_LEASE_FOUND. */
xf_change xf_rule_apply(xf_lease_state *state, const xf_rule_input *input,
                        xfetch_operation *operation);

#endif
