/* The action `get`, whose recompute runs a command and takes its standard output. */
#include "command/command.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct run {
    const arguments *a;
    bool happened;
    child_result child;
} run;

static int recompute(xfetch_job *job, void *arg) {
    run *r = arg;
    r->happened = true;
    for (size_t i = 0; i < r->a->tags.count; i++)
        if (xfetch_job_tag(job, r->a->tags.items[i].data, r->a->tags.items[i].size) != XFETCH_OK)
            return EXIT_GET_FAILED;
    int exit_status = run_child(r->a->command, &r->child);
    /* The output may be cut short even with status 0, and an error code would start a backoff. When
     * a callback's thread exits, the library frees the key and records neither. */
    if (r->child.interruption)
        pthread_exit(NULL);
    if (exit_status == 0)
        xfetch_job_set(job, r->child.output, r->child.size);
    return exit_status;
}

static int report_failure(xfetch_status status, int error, const run *r) {
    if (status == XFETCH_TIMEOUT || status == XFETCH_BUSY)
        return complain(EXIT_GET_TIMEOUT, "another process is still running the command");
    if (status != XFETCH_RECOMPUTE_FAILED)
        return complain(EXIT_GET_FAILED, "%s", xfetch_strerror(status));
    if (!r->happened)
        complain(0, "the command has just failed in another process, with status %d", error);
    /* A program that shares the key may have failed with any number. */
    return error >= 1 && error <= 255 ? error : EXIT_GET_FAILED;
}

/* Follows the pthread_exit in `recompute`, once the library has freed the key. A shell stops its
 * script after Ctrl-C only if the program was ended by the signal. */
static void end_by_signal(void *arg) {
    const run *r = arg;
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, r->child.interruption);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    raise(r->child.interruption);
    _exit(EXIT_SIGNALLED + r->child.interruption); /* Process 1 of a container survives raise. */
}

static xfetch_status get_value(xfetch_cache *cache, run *r, xfetch_value *value) {
    const xf_text *key = &r->a->keys.items[0];
    xfetch_status status;
    pthread_cleanup_push(end_by_signal, r);
    status = xfetch_get(cache, key->data, key->size, &r->a->policy, recompute, r, value);
    pthread_cleanup_pop(0);
    return status;
}

int run_get(xfetch_cache *cache, const arguments *a) {
    run r = {.a = a};
    xfetch_value value;
    xfetch_status status = get_value(cache, &r, &value);
    if (status == XFETCH_OK)
        fwrite(value.data, 1, value.size, stdout);
    else if (r.child.size > 0) /* A failure is not cached, but its own caller gets the output. */
        fwrite(r.child.output, 1, r.child.size, stdout);
    if (status == XFETCH_OK && value.error != 0)
        complain(0, "the command failed with status %d, so this output is old", value.error);
    int exit_status = status == XFETCH_OK ? 0 : report_failure(status, value.error, &r);
    xfetch_release(&value);
    free(r.child.output);
    return exit_status;
}
