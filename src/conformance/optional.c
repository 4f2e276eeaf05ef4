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
    for (unsigned i = 0; i < READS; i++) {
        xfetch_read *read = &b->reads[i];
        xf_expect(trial, read->status == (i % 3 ? XFETCH_OK : XFETCH_NOT_FOUND),
                  "read %u of a batch gave: %s", i, xfetch_strerror(read->status));
        if (read->status != XFETCH_OK)
            continue;
        xf_expect(trial,
                  xf_record_equals(&read->record, &samples[i % XF_TRIAL_KEYS], sizeof *samples),
                  "read %u of a batch lent the wrong bytes", i);
        xf_record_drop(&read->record);
    }
    free(b);
}

/* A wake is only a hint, so none is required. The second watch is still open at close. */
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
    xf_expect(trial, status == (sample ? XFETCH_OK : XFETCH_NOT_FOUND), "%s, peek gave: %s", when,
              xfetch_strerror(status));
    if (status != XFETCH_OK)
        return;
    xf_expect(trial, !sample || xf_record_equals(&record, sample, sizeof *sample),
              "%s, peek lent the wrong bytes", when);
    xf_record_drop(&record);
}

static void peek_answers_as_get_does(xf_trial *trial) {
    xf_key_bytes key = trial->keys[0];
    for (unsigned i = 0; i < 2; i++) {
        xf_sample sample = xf_trial_sample(trial, i, i == 0);
        xf_trial_set(trial, key, &sample);
        expect_peek(trial, key, &sample, i == 0 ? "with a fresh record" : "with a stale record");
    }
    xf_trial_remove(trial, key);
    expect_peek(trial, key, NULL, "after remove");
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
    if (trial->methods->acquire) {
        xf_acquire_free_key(trial, held);
        xf_acquire_free_key(trial, failed);
        xf_commit_failure(trial, failed, XF_HOUR_MS, 1);
    }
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
    if (trial->methods->acquire && status == XFETCH_OK) {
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
    if (trial->methods->acquire)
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
    if (trial->methods->commit)
        xf_expect_commit(trial, lease, XFETCH_LEASE_OK, "commit after a child closed the backend");
}

const xf_check *xf_optional_checks(void) {
    static const xf_check checks[] = {
        XF_CHECK_WITH(get_many, get_many_answers_as_get_does),
        XF_CHECK_WITH(watch, watch_leaves_the_lease_alone),
        XF_CHECK_DIRECT(usage, usage_counts_what_is_stored),
        XF_CHECK_WITH(after_fork, both_sides_of_a_fork_work),
        XF_CHECK_WITH(peek, peek_answers_as_get_does),
        XF_CHECK_DIRECT(listen, notices_follow_listen_and_name_the_key),
        XF_CHECK_DIRECT(clear, clear_removes_records_tokens_and_failures),
        {0}};
    return checks;
}
