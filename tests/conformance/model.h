/* A small backend with every method, which keeps the contract but for one chosen flaw. */
#ifndef TESTS_CONFORMANCE_MODEL_H
#define TESTS_CONFORMANCE_MODEL_H

#include <xfetch/backend.h>

/* Each flaw, and a check that must catch it. */
#define FLAWS(X)                                                                                   \
    X(LACKS_REMOVE, set_replaces_and_remove_removes)                                               \
    X(LACKS_RENEW, set_replaces_and_remove_removes)                                                \
    X(LEAKS_HOOKED_MEMORY, set_replaces_and_remove_removes)                                        \
    X(REMOVE_OF_NOTHING_FAILS, set_replaces_and_remove_removes)                                    \
    X(GET_HIDES_STALE_RECORDS, get_lends_stale_records)                                            \
    X(SET_KEEPS_THE_POINTER, set_copies_its_arguments)                                             \
    X(KEYS_END_AT_A_ZERO, keys_are_any_bytes)                                                      \
    X(KEYS_END_AT_250_BYTES, long_keys_stay_apart)                                                 \
    X(RECORDS_ARE_CUT_SHORT, records_of_any_size_fit_or_are_too_large)                             \
    X(TOO_LARGE_KEEPS_THE_OLD_RECORD, records_of_any_size_fit_or_are_too_large)                    \
    X(TOO_LARGE_SKIPS_THE_TOKEN, records_of_any_size_fit_or_are_too_large)                         \
    X(GET_REUSES_ONE_BUFFER, lent_records_outlive_writes_and_close)                                \
    X(FINDS_THE_SEEN_RECORD, acquire_finds_only_a_different_fresh_record)                          \
    X(IGNORES_FORCE, acquire_finds_only_a_different_fresh_record)                                  \
    X(HELD_COMES_FIRST, acquire_finds_only_a_different_fresh_record)                               \
    X(ACQUIRE_DROPS_THE_RECORD, one_token_holds_a_key)                                             \
    X(COMMIT_KEEPS_THE_LEASE, commit_frees_the_lease_and_applies_its_action)                       \
    X(STORE_REMEMBERS_FAILURES, commit_frees_the_lease_and_applies_its_action)                     \
    X(TOKENS_ARE_ROUNDED, another_token_changes_nothing)                                           \
    X(BACKOFF_LOSES_THE_ERROR, a_failure_backs_the_key_off)                                        \
    X(SET_KEEPS_THE_TOKEN, set_revokes_and_forgets_failures)                                       \
    X(REMOVE_NEEDS_A_RECORD, remove_revokes_and_forgets_failures)                                  \
    X(EXPIRE_KEEPS_FAILURES, expire_revokes_and_forgets_failures)                                  \
    X(EXPIRE_EXTENDS_STALENESS, expire_rewrites_only_the_expiry)                                   \
    X(IGNORES_THE_EXPIRED_FLAG, the_expired_flag_makes_a_record_stale)                             \
    X(ANSWERS_ONLY_256_LEASES, each_lease_of_a_batch_has_its_own_answer)                           \
    X(KEEP_MS_WRAPS, records_last_for_keep_ms)                                                     \
    X(LEASES_END_AT_ONCE, one_token_holds_a_key)                                                   \
    X(LEASES_NEVER_END, a_lease_lasts_for_lease_ms_and_then_passes_on)                             \
    X(RENEW_DOES_NOTHING, renew_extends_a_lease)                                                   \
    X(BACKOFF_OVERFLOWS, backoff_ends_and_failures_are_remembered)                                 \
    X(CLOCK_STANDS_STILL, the_clock_counts_nanoseconds)                                            \
    X(SET_REMOVES_FIRST, racing_sets_leave_whole_records)                                          \
    X(ACQUIRE_IS_TWO_STEPS, racing_acquires_grant_one_token)                                       \
    X(COMMIT_IS_TWO_STEPS, a_racing_commit_never_undoes_a_revocation)                              \
    X(GET_MANY_SKIPS_THE_LAST, get_many_answers_as_get_does)                                       \
    X(WATCH_FREES_THE_LEASE, watch_leaves_the_lease_alone)                                         \
    X(USAGE_IS_ZERO, usage_counts_what_is_stored)                                                  \
    X(LACKS_PERFORM_BUT_SUBMITS, set_replaces_and_remove_removes)                                  \
    X(PERFORM_SKIPS_EXPIRE, expire_rewrites_only_the_expiry)                                       \
    X(PERFORM_TAKES_ONE_KIND, one_call_mixes_kinds_and_repeats_keys)                               \
    X(PERFORM_CALLS_DONE, one_call_mixes_kinds_and_repeats_keys)                                   \
    X(IGNORES_WANTED, unwanted_operations_are_not_carried_out)                                     \
    X(NAMES_THE_ASKER_AS_HOLDER, acquire_names_the_holder_or_nobody)                               \
    X(HOLDS_THE_HOLDER_OFF, a_holder_that_asks_again_is_granted_again)                             \
    X(SWAP_ROUNDS_IDS, swap_replaces_only_the_record_that_was_seen)                                \
    X(SWAP_TAKES_ANY_ID_FOR_NOTHING, swap_replaces_only_the_record_that_was_seen)                  \
    X(SWAP_KEEPS_THE_TOKEN, only_a_swap_that_stores_revokes)                                       \
    X(SWAP_IS_TWO_STEPS, racing_swaps_have_one_winner)                                             \
    X(APPEND_MAKES_A_RECORD, append_extends_a_record_and_makes_none)                               \
    X(APPEND_GIVES_THE_OLD_SIZE, append_extends_a_record_and_makes_none)                           \
    X(APPEND_ENDS_THE_RECORD, append_extends_a_record_and_makes_none)                              \
    X(APPEND_CUTS_WHAT_IS_TOO_LARGE, append_extends_a_record_and_makes_none)                       \
    X(APPEND_IS_TWO_STEPS, racing_appends_are_all_kept)                                            \
    X(REMOVE_IF_ROUNDS_IDS, remove_if_takes_only_the_record_that_was_seen)                         \
    X(REMOVE_IF_REVOKES, remove_if_takes_only_the_record_that_was_seen)                            \
    X(REMOVE_IF_FORGETS_FAILURES, any_sequence_of_operations_follows_the_rules)                    \
    X(REMOVE_IF_IS_TWO_STEPS, a_racing_remove_if_never_takes_a_newer_record)                       \
    X(PROMISED_WAKE_NEVER_COMES, a_promised_wake_comes)                                            \
    X(DONE_COMES_TWICE, set_replaces_and_remove_removes)                                           \
    X(DONE_COMES_BEFORE_THE_OUTCOME, set_replaces_and_remove_removes)                              \
    X(SUBMIT_FAILS_INSIDE_DONE, done_may_submit_again)                                             \
    X(PEEK_HIDES_STALE_RECORDS, peek_answers_as_get_does)                                          \
    X(NOTICES_NEED_NO_LISTEN, notices_follow_listen_and_name_the_key)                              \
    X(NOTICES_KEEP_A_PREFIX, notices_follow_listen_and_name_the_key)                               \
    X(CLEAR_KEEPS_TOKENS, clear_removes_records_tokens_and_failures)                               \
    X(CLEAR_STOPS_AT_1000_KEYS, clear_removes_records_tokens_and_failures)                         \
    X(KEEP_FORGETS_FAILURES, any_sequence_of_operations_follows_the_rules)                         \
    X(REFUSED_SWAP_FORGETS_FAILURES, any_sequence_of_operations_follows_the_rules)                 \
    X(ONLY_WRITES_NAME_THEIR_SERVER, any_sequence_of_operations_follows_the_rules)                 \
    X(INSPECT_FREES_THE_LEASE, inspect_reports_each_state_and_changes_none)                        \
    X(INSPECT_NAMES_ANOTHER_PROCESS, inspect_reports_each_state_and_changes_none)                  \
    X(INSPECT_MISSES_THE_BACKOFF, inspect_reports_each_state_and_changes_none)                     \
    X(LIST_STOPS_AT_1000_KEYS, list_visits_every_key_until_told_to_stop)                           \
    X(LIST_CANNOT_BE_ENDED, list_visits_every_key_until_told_to_stop)                              \
    X(FINDINGS_HAVE_LINE_ENDS, check_finds_no_error_and_writes_plain_lines)                        \
    X(CHILD_CANNOT_WRITE, both_sides_of_a_fork_work)

#define AS_ENUMERATOR(flaw, check) flaw,

typedef enum flaw {
    NO_FLAW,
    FLAWS(AS_ENUMERATOR) FLAW_COUNT
} flaw;

/* `user` points at a flaw. */
xfetch_backend *model_open(void *user);

#endif
