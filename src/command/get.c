/* The action `get`, whose recompute runs a command and takes its standard output.
 *
 * No signal that asks for a stop may end the process while it holds the key. So the thread that
 * gets is ended instead, which makes the library free the key without recording a failure, and the
 * process ends after that. */
#include "backends/common/report.h"
#include "base/checksum.h"
#include "base/clock.h"
#include "command/command.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    PATIENCE_MS = 3000 /* a get that has waited this long says for whom */
};

typedef struct run {
    const arguments *a;
    xfetch_cache *cache;
    xfetch_policy policy;
    pthread_t getter, watcher;
    _Atomic bool watched; /* `watcher` has yet to be joined */
    bool held_above;      /* by the get whose command this process is part of */
    bool holder_unknown;
    bool happened; /* the command has run here */
    buffer output;
    xfetch_status status;
    int error; /* the status of the command that failed, here or elsewhere */
    xfetch_value value;
} run;

static void inspect_key(run *r, xfetch_visit_fn *visit) {
    xfetch_inspect(r->cache, r->a->keys.items[0].data, r->a->keys.items[0].size, visit, r);
}

/* ---- A command that gets its own key ---- */

/* A command's environment has a variable that stands for the key and for its holder. So it does not
 * matter how the cache's URL is spelled, and the variable means nothing once that get has ended. */
typedef struct variable {
    char text[64];
} variable;

/* Without a holder, it gives the start that every variable for this key has. */
static variable variable_for(const run *r, const xfetch_holder *holder) {
    const xf_text *key = &r->a->keys.items[0];
    variable v;
    int size = sprintf(v.text, "XFETCH_HOLDER_%016" PRIX64 "_", xf_xxh64(key->data, key->size, 0));
    if (holder)
        sprintf(v.text + size, "%016" PRIX64 "=1",
                xf_xxh64(holder->host, strlen(holder->host), holder->pid));
    return v;
}

static bool is_inherited(variable v) {
    char **entry = environ;
    while (*entry && !xf_text_starts(xf_text_of(*entry), v.text))
        entry++;
    return *entry != NULL;
}

static int note_holder(const xfetch_key_state *state, void *arg) {
    run *r = arg;
    r->held_above = state->held && is_inherited(variable_for(r, &state->holder));
    r->holder_unknown = state->held && state->holder.pid == 0;
    return 0;
}

/* memcached names a holder only once it has renewed its lease. */
static void find_out_if_held_above(run *r) {
    r->holder_unknown = is_inherited(variable_for(r, NULL));
    for (int waited_ms = 0; r->holder_unknown && waited_ms < 3 * PATIENCE_MS; waited_ms += 50) {
        poll(NULL, 0, waited_ms ? 50 : 0);
        r->holder_unknown = false;
        inspect_key(r, note_holder);
    }
}

/* ---- Until the command starts, a second thread watches the get ---- */

static int name_holder(const xfetch_key_state *state, void *arg) {
    (void)arg;
    const xfetch_holder *holder = &state->holder;
    if (holder->pid != 0 && holder->pid != (uint32_t)getpid())
        complain(0, "waiting for process %" PRIu32 " on %s, which has held %s for %" PRIu64 " s",
                 holder->pid, xf_quote(holder->host, strlen(holder->host)).text,
                 xf_quote(state->key, state->key_size).text, holder->held_ms / 1000);
    return 0;
}

static void *watch(void *arg) {
    run *r = arg;
    uint64_t patience_ns = xf_after_ms(xf_now_ns(), PATIENCE_MS);
    while (r->watched) {
        await_signal((int)xf_min(xf_ms_until(xf_now_ns(), patience_ns), INT32_MAX));
        if (last_stop()) {
            pthread_cancel(r->getter);
            break;
        }
        if (r->watched && xf_now_ns() >= patience_ns) {
            patience_ns = XF_NEVER;
            inspect_key(r, name_holder);
        }
    }
    return NULL;
}

static void end_watching(run *r) {
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    if (!r->watched)
        return;
    r->watched = false;
    raise(SIGCHLD); /* which ends await_signal */
    pthread_join(r->watcher, NULL);
}

/* ---- Getting ---- */

static int recompute(xfetch_job *job, void *arg) {
    run *r = arg;
    /* A worker is asked only when there is old output to print. Its work would end with this
     * process, so it gives the key up to the one that `refresh_later` leaves behind. */
    if (!pthread_equal(pthread_self(), r->getter))
        pthread_exit(NULL);
    end_watching(r);
    r->happened = true;
    for (size_t i = 0; i < r->a->tags.count; i++)
        if (xfetch_job_tag(job, r->a->tags.items[i].data, r->a->tags.items[i].size) != XFETCH_OK)
            return EXIT_GET_FAILED;
    xfetch_holder self = xf_this_holder();
    variable mark = variable_for(r, &self);
    int exit_status =
        last_stop() ? 0 : run_child(r->a->command, mark.text, r->a->timeout_ms, &r->output);
    if (last_stop()) /* The output may be cut short, even with status 0. */
        pthread_exit(NULL);
    if (exit_status == 0)
        xfetch_job_set(job, r->output.data, r->output.size);
    return r->error = exit_status;
}

static int note_error(const xfetch_key_state *state, void *arg) {
    ((run *)arg)->error = state->error;
    return 0;
}

static void ask(run *r) {
    const xf_text *key = &r->a->keys.items[0];
    find_out_if_held_above(r);
    if (r->held_above)
        r->policy.wait_ms = 0;
    if (r->a->refresh)
        r->status = xfetch_refresh(r->cache, key->data, key->size, &r->policy, recompute, r);
    /* A refresh that shared another caller's run has no output yet, nor the code of a failure. */
    if (!r->a->refresh || (r->status == XFETCH_OK && !r->happened)) {
        r->status = xfetch_get(r->cache, key->data, key->size, &r->policy, recompute, r, &r->value);
        r->error = r->value.error;
    } else if (r->status == XFETCH_RECOMPUTE_FAILED && !r->happened) {
        inspect_key(r, note_error);
    }
}

static void finish(void *arg) {
    run *r = arg;
    end_watching(r);
    xfetch_close(r->cache);
    obey_stops();
}

/* Fills in the answer, and closes the cache. */
static void get(run *r) {
    r->getter = pthread_self();
    r->watched = true;
    if (!catch_stops() || pthread_create(&r->watcher, NULL, watch, r) != 0)
        exit(complain(EXIT_GET_FAILED, "%s", xfetch_strerror(XFETCH_NO_MEMORY)));
    pthread_cleanup_push(finish, r);
    pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
    ask(r);
    pthread_cleanup_pop(1);
}

/* Leaves a process behind that runs the command, unless another already does. It lets go of the
 * output streams, since whoever reads those waits for their end. */
static void refresh_later(const arguments *a) {
    pid_t pid = fork();
    if (pid < 0)
        complain(0, "cannot start a process to refresh the output");
    if (pid != 0)
        return;
    setsid();
    /* As under nohup, a read of the lost terminal fails, and does not pass for an empty input. */
    int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    for (int fd = isatty(STDIN_FILENO) ? STDIN_FILENO : STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(nowhere, fd);
    run r = {.a = a, .policy = a->policy};
    r.policy.wait_ms = 0;
    if (open_cache(a, &r.cache) == 0)
        get(&r);
    _exit(0);
}

static int report_failure(const run *r) {
    bool waited = r->status == XFETCH_TIMEOUT || r->status == XFETCH_BUSY;
    if (waited && r->held_above)
        return complain(EXIT_GET_FAILED, "a command asks for its own key, %s",
                        xf_quote(r->a->keys.items[0].data, r->a->keys.items[0].size).text);
    if (waited)
        return complain(EXIT_GET_TIMEOUT, "another process is still running the command");
    if (r->status != XFETCH_RECOMPUTE_FAILED)
        return complain(EXIT_GET_FAILED, "%s", xfetch_strerror(r->status));
    if (!r->happened)
        complain(0, "the command has just failed in another process, with status %d", r->error);
    /* A program that shares the key may have failed with any number. */
    return r->error >= 1 && r->error <= 255 ? r->error : EXIT_GET_FAILED;
}

int run_get(xfetch_cache *cache, const arguments *a) {
    run r = {.a = a, .cache = cache, .policy = a->policy};
    bool prints_stale = (a->policy.strategy & XFETCH_STALE) && !a->refresh;
    if (prints_stale)
        r.policy.strategy |= XFETCH_BACKGROUND;
    get(&r);
    if (prints_stale && r.value.source == XFETCH_FROM_STALE && !r.happened)
        refresh_later(a);
    if (r.value.data)
        fwrite(r.value.data, 1, r.value.size, stdout);
    else if (r.output.size > 0) /* A failure is not cached, but its own caller gets the output. */
        fwrite(r.output.data, 1, r.output.size, stdout);
    if (r.status == XFETCH_OK && r.value.error != 0)
        complain(0, "the command failed with status %d, so this output is old", r.value.error);
    int exit_status = r.status == XFETCH_OK ? 0 : report_failure(&r);
    xfetch_release(&r.value);
    free(r.output.data);
    return exit_status;
}
