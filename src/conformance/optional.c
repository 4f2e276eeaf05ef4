/* Checks of the methods that a backend may each leave out. */
#include "conformance/trial.h"

#include "base/buffer.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    READS = 3000,
    FAILURES = 3,
    WAKE_TIMEOUT_MS = 10000,
    NOTICE_ATTEMPTS = 20,
    CHILD_TIMEOUT_MS = 60000
};

typedef struct batch {
    xf_key_buffer buffers[READS];
    xfetch_read reads[READS], *pointers[READS];
} batch;

/* Every third read is of a key that was never written; the others repeat a few keys. */
static void get_many_answers_as_get_does(xf_trial *trial) {
    batch *b = xf_trial_allocate(trial, sizeof *b);
    if (!b)
        return;
    xf_sample samples[XF_TRIAL_KEYS];
    for (unsigned i = 0; i < XF_TRIAL_KEYS; i++) {
        samples[i] = xf_trial_sample(trial, i, i % 2);
        xf_trial_set(trial, trial->keys[i], &samples[i]);
    }
    for (unsigned i = 0; i < READS; i++) {
        xf_key_bytes key =
            xf_trial_key(trial, i % 3 ? i % XF_TRIAL_KEYS : READS + i, &b->buffers[i]);
        b->reads[i] = (xfetch_read){key.data, key.size, XFETCH_BACKEND_FAILED, {0}};
        b->pointers[i] = &b->reads[i];
    }
    trial->methods->get_many(trial->backend, b->pointers, READS);
    for (unsigned i = 0; i < READS; i++)
        xf_expect_lent(trial, b->reads[i].status, &b->reads[i].record,
                       i % 3 ? &samples[i % XF_TRIAL_KEYS] : NULL, sizeof *samples,
                       "a read of a batch");
    free(b);
}

/* The second watch is still open at close. */
static void watch_leaves_the_lease_alone(xf_trial *trial) {
    xf_key_bytes key = trial->keys[0];
    if (!xf_expect(trial, trial->methods->acquire != NULL, "watch needs leases"))
        return;
    for (unsigned i = 1; i <= 2; i++) {
        xfetch_lease holder = xf_trial_lease(trial, key, i), rival = xf_trial_lease(trial, key, 0);
        xf_acquire_free_key(trial, holder);
        xf_expect_acquire(trial, rival, XFETCH_LEASE_HELD, "acquire of a held key");
        trial->methods->watch(trial->subject, key.data, key.size);
        xf_expect_acquire(trial, rival, XFETCH_LEASE_HELD, "acquire of a watched key");
        if (i == 1)
            xf_expect_commit(trial, holder, XFETCH_LEASE_OK, "commit of a watched key");
    }
}

/* A wake is only a hint unless it was promised, which a backend may do once it has been watching.
 */
static void a_promised_wake_comes(xf_trial *trial) {
    xf_key_bytes key = trial->keys[0];
    xfetch_lease holder = xf_trial_lease(trial, key, 1);
    xfetch_operation rival = {0};
    xf_acquire_free_key(trial, holder);
    for (unsigned i = 0; i < NOTICE_ATTEMPTS && !rival.watched && trial->methods->watch; i++) {
        xf_trial_pause_ms(i ? 5 : 0);
        rival = xf_operation(XFETCH_OP_ACQUIRE, xf_trial_lease(trial, key, 2));
        xf_trial_perform(trial, &rival);
        trial->wakes = 0;
        trial->methods->watch(trial->subject, key.data, key.size);
    }
    xf_expect_commit(trial, holder, XFETCH_LEASE_OK, "commit of a watched key");
    for (unsigned ms = 0; rival.watched && !trial->wakes && ms < WAKE_TIMEOUT_MS; ms += 5)
        xf_trial_pause_ms(5);
    xf_expect(trial, !rival.watched || trial->wakes, "acquire set `watched`, but no wake came");
}

static void usage_counts_what_is_stored(xf_trial *trial) {
    xf_sample sample = xf_trial_sample(trial, 1, true);
    for (unsigned i = 0; i < XF_TRIAL_KEYS; i++)
        xf_trial_set(trial, trial->keys[i], &sample);
    xfetch_counters counters = XFETCH_COUNTERS_INIT;
    trial->methods->usage(trial->subject, &counters);
    xf_expect(trial, counters.entries >= XF_TRIAL_KEYS && counters.bytes > 0,
              "with %d records stored, usage gave %ju entries and %ju bytes", XF_TRIAL_KEYS,
              (uintmax_t)counters.entries, (uintmax_t)counters.bytes);
}

static void expect_peek(xf_trial *trial, xf_key_bytes key, const xf_sample *sample,
                        const char *when) {
    xfetch_record record = {0};
    xfetch_status status = trial->methods->peek(trial->subject, key.data, key.size, &record);
    xf_expect_lent(trial, status, &record, sample, sizeof *sample, when);
}

static void peek_answers_as_get_does(xf_trial *trial) {
    xf_key_bytes key = trial->keys[0];
    for (unsigned i = 0; i < 2; i++) {
        xf_sample sample = xf_trial_sample(trial, i, i == 0);
        xf_trial_set(trial, key, &sample);
        expect_peek(trial, key, &sample, i == 0 ? "peek of a fresh record" : "peek of a stale one");
    }
    xf_trial_remove(trial, key);
    expect_peek(trial, key, NULL, "peek after remove");
}

/* A notice may be lost, so none is required. One that comes must name the key without the
 * backend's prefix. */
static void notices_follow_listen_and_name_the_key(xf_trial *trial) {
    xf_key_bytes key = trial->keys[0];
    xf_sample sample = xf_trial_sample(trial, 1, true);
    xf_trial_set(trial, key, &sample);
    xf_expect(trial, trial->notices + trial->prefixed_notices == 0, "a notice came before listen");
    trial->methods->listen(trial->subject);
    for (unsigned i = 0; i < NOTICE_ATTEMPTS && trial->notices == 0; i++) {
        xf_expect_sample(trial, key, &sample, "after listen");
        xf_trial_set(trial, key, &sample);
        xf_trial_pause_ms(10);
    }
    xf_expect(trial, trial->prefixed_notices == 0, "a notice had other bytes before its key");
}

static void clear_removes_records_tokens_and_failures(xf_trial *trial) {
    xf_key_buffer buffer;
    xf_sample sample = xf_trial_sample(trial, 1, true);
    xfetch_lease held = xf_trial_lease(trial, trial->keys[0], 1);
    xfetch_lease failed = xf_trial_lease(trial, trial->keys[1], 1);
    xf_acquire_free_key(trial, held);
    xf_acquire_free_key(trial, failed);
    xf_commit_failure(trial, failed, XF_HOUR_MS, 1);
    for (unsigned i = 2; i < XF_MANY_KEYS; i++)
        xf_trial_set(trial, xf_trial_key(trial, i, &buffer), &sample);

    xfetch_status status = trial->methods->clear(trial->subject);
    xf_expect(trial, status == XFETCH_OK || status == XFETCH_INVALID, "clear gave: %s",
              xfetch_strerror(status));
    for (unsigned i = 2; i < XF_MANY_KEYS; i++) {
        xf_key_bytes key = xf_trial_key(trial, i, &buffer);
        xf_expect_sample(trial, key, status == XFETCH_OK ? NULL : &sample,
                         status == XFETCH_OK ? "after clear" : "after a refused clear");
        if (status != XFETCH_OK)
            xf_trial_remove(trial, key);
    }
    if (status == XFETCH_OK) {
        xf_expect_commit(trial, xf_storing(held, &sample), XFETCH_LEASE_LOST, "commit after clear");
        xf_expect_acquire(trial, failed, XFETCH_LEASE_OK, "acquire of a failed key after clear");
    }
    xf_key_bytes key = trial->keys[2];
    xf_trial_set(trial, key, &sample);
    xf_expect_sample(trial, key, &sample, "after a set that followed clear");
}

/* Both processes do this at once, so a connection that they share mixes up their replies. */
static void use_own_key(xf_trial *trial, unsigned number) {
    xf_key_bytes key = trial->keys[number];
    for (unsigned i = 0; i < 50 && !trial->failed; i++) {
        xf_sample sample = xf_trial_sample(trial, 100 * number + i, true);
        xf_trial_set(trial, key, &sample);
        xf_expect_sample(trial, key, &sample, "after a fork");
    }
}

static _Noreturn void run_child(xf_trial *trial, int report) {
    trial->methods->after_fork(trial->subject);
    use_own_key(trial, 1);
    xf_trial_close(trial);
    _exit(write(report, trial->failure, sizeof trial->failure) < 0);
}

static void expect_child_passed(xf_trial *trial, pid_t child, int report) {
    struct pollfd readable = {report, POLLIN, 0};
    int ready;
    while ((ready = poll(&readable, 1, CHILD_TIMEOUT_MS)) < 0 && errno == EINTR)
        continue;
    char failure[sizeof trial->failure] = "it crashed or hung";
    if (ready <= 0 || read(report, failure, sizeof failure) < 0)
        kill(child, SIGKILL);
    while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    xf_expect(trial, !failure[0], "in the child: %s", failure);
}

static void both_sides_of_a_fork_work(xf_trial *trial) {
    xf_key_bytes key = trial->keys[0];
    xf_sample sample = xf_trial_sample(trial, 1, false);
    xfetch_lease lease = xf_trial_lease(trial, key, 1);
    xf_trial_set(trial, key, &sample);
    xf_acquire_free_key(trial, lease);

    int ends[2];
    if (!xf_expect(trial, pipe2(ends, O_CLOEXEC) == 0, "the kit could not make a pipe"))
        return;
    pid_t child = fork();
    if (child == 0)
        run_child(trial, ends[1]);
    close(ends[1]);
    use_own_key(trial, 2);
    if (xf_expect(trial, child > 0, "the kit could not fork"))
        expect_child_passed(trial, child, ends[0]);
    close(ends[0]);

    xf_expect_sample(trial, key, &sample, "after a child closed the backend");
    xf_expect_commit(trial, lease, XFETCH_LEASE_OK, "commit after a child closed the backend");
}

/* ---- The methods behind inspect.h ---- */

/* The keys of an inspection, by what each is given. */
enum {
    NOTHING,
    RECORD,
    LEASE,
    LEASE_AND_RECORD,
    FAILURE,
    CASES
};

static void expect_inspection(xf_trial *trial, unsigned which, xfetch_inspection *got,
                              const xf_sample *sample, uint64_t start_ns) {
    bool stored = which == RECORD || which == LEASE_AND_RECORD;
    xf_expect_lent(trial, got->read.status, &got->read.record, stored ? sample : NULL,
                   sizeof *sample, "an inspection");
    if (!trial->methods->acquire)
        return;

    /* A backend's clock may be coarse. */
    uint64_t elapsed_ms = (xf_now_ns() - start_ns) / XF_MS + 3000;
    bool held = which == LEASE || which == LEASE_AND_RECORD, failed = which == FAILURE;
    const xfetch_holder *holder = &got->holder;
    xf_expect(trial, !got->held == !held, "inspection %u gave %d for held", which, got->held);
    xf_expect(trial, !holder->pid || (held && holder->pid == (uint32_t)getpid()),
              "inspection %u named process %u", which, (unsigned)holder->pid);
    xf_expect(trial, holder->held_ms <= elapsed_ms, "a new lease has been held for %ju ms",
              (uintmax_t)holder->held_ms);
    xf_expect(trial, memchr(holder->host, 0, sizeof holder->host), "a holder's host has no end");
    xf_expect(trial,
              failed ? got->failures == FAILURES && got->error == XF_TRIAL_ERROR : !got->failures,
              "inspection %u gave %u failures and error %d", which, got->failures, got->error);
    xf_expect(trial,
              failed
                  ? got->backoff_ms + elapsed_ms >= XF_HOUR_MS && got->backoff_ms <= XF_HOUR_MS + 1
                  : !got->backoff_ms,
              "inspection %u gave a backoff of %ju ms", which, (uintmax_t)got->backoff_ms);
}

/* The second round sees whatever the first one changed. */
static void inspect_reports_each_state_and_changes_none(xf_trial *trial) {
    uint64_t start_ns = xf_now_ns();
    xf_sample sample = xf_trial_sample(trial, 1, false);
    xfetch_lease leases[CASES];
    for (unsigned i = 0; i < CASES; i++) {
        xf_key_bytes key = trial->keys[i];
        leases[i] = xf_trial_lease(trial, key, i);
        if (i == RECORD || i == LEASE_AND_RECORD)
            xf_trial_set(trial, key, &sample);
        if (i < LEASE)
            continue;
        xf_acquire_free_key(trial, leases[i]);
        xf_expect_renew(trial, leases[i], XFETCH_LEASE_OK, "renew");
        if (i == FAILURE)
            xf_commit_failure(trial, leases[i], XF_HOUR_MS, FAILURES);
    }

    for (unsigned round = 0; round < 2; round++) {
        xfetch_inspection inspections[CASES], *pointers[CASES];
        for (unsigned i = 0; i < CASES; i++) {
            inspections[i] = (xfetch_inspection){
                .read = {leases[i].key, leases[i].key_size, XFETCH_BACKEND_FAILED, {0}}};
            pointers[i] = &inspections[i];
        }
        trial->methods->inspect(trial->subject, pointers, CASES);
        for (unsigned i = 0; i < CASES; i++)
            expect_inspection(trial, i, &inspections[i], &sample, start_ns);
    }
    xf_expect_commit(trial, leases[LEASE], XFETCH_LEASE_OK, "commit after an inspection");
}

typedef struct listing {
    xf_trial *trial;
    unsigned visits, most_visits;
    bool seen[XF_MANY_KEYS];
} listing;

/* The number that xf_trial_key made this key from, or XF_MANY_KEYS for any other key. */
static unsigned number_of(const xf_trial *trial, const char *key, size_t size) {
    unsigned number = 0;
    for (size_t i = 0; i < size; i++)
        number = key[i] == ':' ? 0 : number * 10 + (unsigned)(key[i] - '0');
    xf_key_buffer buffer;
    xf_key_bytes own = xf_trial_key(trial, number, &buffer);
    return own.size == size && memcmp(own.data, key, size) == 0 ? number : XF_MANY_KEYS;
}

/* It removes what it sees, as a caller may, which would deadlock under a lock. */
static int visit_key(const void *key, size_t key_size, void *arg) {
    listing *l = arg;
    unsigned number = number_of(l->trial, key, key_size);
    if (number < XF_MANY_KEYS) {
        l->seen[number] = true;
        xf_trial_remove(l->trial, (xf_key_bytes){key, key_size});
    }
    l->visits++;
    return l->visits == l->most_visits;
}

static void list_visits_every_key_until_told_to_stop(xf_trial *trial) {
    xf_key_buffer buffer;
    xf_sample sample = xf_trial_sample(trial, 1, false);
    for (unsigned i = 0; i < XF_MANY_KEYS; i++)
        xf_trial_set(trial, xf_trial_key(trial, i, &buffer), &sample);

    listing l = {.trial = trial, .most_visits = 2};
    xfetch_status status = trial->methods->list(trial->subject, visit_key, &l);
    bool supported = status != XFETCH_UNSUPPORTED;
    if (supported) {
        xf_expect(trial, status == XFETCH_OK && l.visits == l.most_visits,
                  "a list that was ended at its second key visited %u, and gave: %s", l.visits,
                  xfetch_strerror(status));
        l.most_visits = 0;
        status = trial->methods->list(trial->subject, visit_key, &l);
        xf_expect(trial, status == XFETCH_OK, "list gave: %s", xfetch_strerror(status));
    }
    for (unsigned i = 0; i < XF_MANY_KEYS; i++) {
        xf_expect(trial, l.seen[i] || !supported, "list left out key %u", i);
        if (!l.seen[i])
            xf_trial_remove(trial, xf_trial_key(trial, i, &buffer));
    }
}

static bool is_printable_line(const char *text) {
    size_t size = 0;
    while (text && (unsigned char)text[size] >= ' ' && text[size] != 0x7f)
        size++;
    return size > 0 && !text[size];
}

static void expect_plain_finding(xfetch_log_level level, const char *topic, const char *message,
                                 void *trial) {
    if (xf_expect(trial, is_printable_line(topic) && is_printable_line(message),
                  "a finding's topic or message is not one printable line"))
        xf_expect(trial, level != XFETCH_LOG_ERROR, "a working store has the error: %s", message);
}

static void check_finds_no_error_and_writes_plain_lines(xf_trial *trial) {
    trial->methods->check(trial->subject, expect_plain_finding, trial);
}

const xf_check xf_optional_checks[] = {
    XF_CHECK_WITH(get_many, get_many_answers_as_get_does),
    XF_CHECK_WITH(watch, watch_leaves_the_lease_alone),
    XF_CHECK_DIRECT(perform, a_promised_wake_comes),
    XF_CHECK_DIRECT(usage, usage_counts_what_is_stored),
    XF_CHECK_WITH(after_fork, both_sides_of_a_fork_work),
    XF_CHECK_WITH(peek, peek_answers_as_get_does),
    XF_CHECK_DIRECT(listen, notices_follow_listen_and_name_the_key),
    XF_CHECK_DIRECT(clear, clear_removes_records_tokens_and_failures),
    XF_CHECK_DIRECT(inspect, inspect_reports_each_state_and_changes_none),
    XF_CHECK_DIRECT(list, list_visits_every_key_until_told_to_stop),
    XF_CHECK_DIRECT(check, check_finds_no_error_and_writes_plain_lines),
    {0}};
