/* The action `get`, whose recompute runs a command and takes its standard output. */
#include "command/command.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ; /* NOLINT(readability-redundant-declaration): only glibc declares it */

typedef struct run {
    const arguments *a;
    bool happened;
    char *output;
    size_t size;
} run;

/* Returns an errno, or 0 with the pipe that the command writes to in `*output`. */
static int spawn(char **command, pid_t *child, int *output) {
    int ends[2];
    if (pipe(ends) != 0)
        return errno;
    fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (!error) {
        error = posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
        if (!error)
            error = posix_spawnp(child, command[0], &actions, NULL, command, environ);
        posix_spawn_file_actions_destroy(&actions);
    }
    close(ends[1]);
    if (error)
        close(ends[0]);
    *output = ends[0];
    return error;
}

/* Returns 0, or an errno. */
static int read_output(run *r, int from) {
    for (size_t capacity = 0; r->size <= XFETCH_MAX_VALUE_SIZE;) {
        if (r->size == capacity) {
            /* Never quite a power of two, so that it passes the limit without doubling again. */
            capacity = capacity ? 2 * capacity - 1 : 65537;
            char *grown = realloc(r->output, capacity);
            if (!grown)
                return ENOMEM;
            r->output = grown;
        }
        ssize_t size = read(from, r->output + r->size, capacity - r->size);
        if (size <= 0)
            return size < 0 ? errno : 0;
        r->size += (size_t)size;
    }
    return EFBIG;
}

/* Returns the command's exit status, as a shell would give it. */
static int execute(run *r) {
    char **command = r->a->command;
    pid_t child = 0;
    int output = -1, error = spawn(command, &child, &output);
    if (error)
        return complain(error == ENOENT ? EXIT_NO_SUCH_COMMAND : EXIT_CANNOT_RUN,
                        "cannot run %s: %s", xf_quote(command[0], strlen(command[0])).text,
                        strerror(error));
    error = read_output(r, output);
    close(output);
    int status;
    if (waitpid(child, &status, 0) != child || error)
        return complain(EXIT_GET_FAILED, "cannot take the command's output: %s",
                        strerror(error ? error : errno));
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static int recompute(xfetch_job *job, void *arg) {
    run *r = arg;
    r->happened = true;
    r->size = 0;
    for (size_t i = 0; i < r->a->tags.count; i++)
        if (xfetch_job_tag(job, r->a->tags.items[i].data, r->a->tags.items[i].size) != XFETCH_OK)
            return EXIT_GET_FAILED;
    int exit_status = execute(r);
    if (exit_status == 0)
        xfetch_job_set(job, r->output, r->size);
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

int run_get(xfetch_cache *cache, const arguments *a) {
    signal(SIGCHLD, SIG_DFL); /* An inherited SIG_IGN would discard the command's status. */
    run r = {.a = a};
    xf_text key = a->keys.items[0];
    xfetch_value value;
    xfetch_status status = xfetch_get(cache, key.data, key.size, &a->policy, recompute, &r, &value);
    if (status == XFETCH_OK)
        fwrite(value.data, 1, value.size, stdout);
    else if (r.size > 0) /* A failure is not cached, but its own caller still gets the output. */
        fwrite(r.output, 1, r.size, stdout);
    if (status == XFETCH_OK && value.error != 0)
        complain(0, "the command failed with status %d, so this output is old", value.error);
    int exit_status = status == XFETCH_OK ? 0 : report_failure(status, value.error, &r);
    xfetch_release(&value);
    free(r.output);
    return exit_status;
}
