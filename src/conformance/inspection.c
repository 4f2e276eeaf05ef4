/* Checks of the methods behind inspect.h. */
#include "conformance/trial.h"

#include "base/buffer.h"

#include <unistd.h>

enum {
    FAILURES = 3
};

/* The keys of an inspection, by what each is given. */
enum {
    NOTHING,
    RECORD,
    LEASE,
    LEASE_AND_RECORD,
    FAILURE,
    CASES
};

static void expect_inspection(xf_trial *trial, unsigned which, const xfetch_inspection *got,
                              const xf_sample *sample, uint64_t start_ns) {
    bool stored = which == RECORD || which == LEASE_AND_RECORD;
    xf_expect(trial, got->read.status == (stored ? XFETCH_OK : XFETCH_NOT_FOUND),
              "inspection %u gave: %s", which, xfetch_strerror(got->read.status));
    xf_expect(trial, !stored || xf_record_equals(&got->read.record, sample, sizeof *sample),
              "inspection %u lent the wrong bytes", which);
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
        if (i < LEASE || !trial->methods->acquire)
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
        for (unsigned i = 0; i < CASES; i++) {
            expect_inspection(trial, i, &inspections[i], &sample, start_ns);
            if (inspections[i].read.status == XFETCH_OK)
                xf_record_drop(&inspections[i].read.record);
        }
    }
    if (trial->methods->acquire)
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

const xf_check *xf_inspection_checks(void) {
    static const xf_check checks[] = {
        XF_CHECK_DIRECT(inspect, inspect_reports_each_state_and_changes_none),
        XF_CHECK_DIRECT(list, list_visits_every_key_until_told_to_stop),
        XF_CHECK_DIRECT(check, check_finds_no_error_and_writes_plain_lines),
        {0}};
    return checks;
}
