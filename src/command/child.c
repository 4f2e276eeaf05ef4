/* Runs the command of a `get`, takes its standard output, and passes signals on to it.
 *
 * The signal handler only writes the signal's number to a pipe. One loop reads that pipe, signals
 * the child and reaps it, so it never signals a process id that has been reused. */
#include "command/command.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ; /* NOLINT(readability-redundant-declaration): only glibc declares it */

/* Returns 0, or an errno. */
static int open_pipe(int ends[2], int flags) {
    if (pipe(ends) != 0)
        return errno;
    for (int i = 0; i < 2; i++) {
        fcntl(ends[i], F_SETFD, FD_CLOEXEC);
        fcntl(ends[i], F_SETFL, flags);
    }
    return 0;
}

/* ---- Signals ---- */

/* SIGCHLD only wakes the loop. The others are passed on. */
static const int SIGNALS[] = {SIGCHLD, SIGTERM, SIGINT, SIGHUP};
enum {
    SIGNAL_COUNT = sizeof SIGNALS / sizeof *SIGNALS
};

typedef struct caught_signal {
    int number;
    int from_keyboard;
} caught_signal;

static int signal_pipe[2];

static void note_signal(int number, siginfo_t *info, void *context) {
    (void)info, (void)context;
    int saved_errno = errno;
    caught_signal caught = {.number = number};
#ifdef SI_KERNEL
    caught.from_keyboard = number == SIGINT && info->si_code == SI_KERNEL;
#endif
    ssize_t written = write(signal_pipe[1], &caught, sizeof caught);
    (void)written; /* A full pipe wakes the loop as well. */
    errno = saved_errno;
}

/* A signal that the parent ignored, as nohup does, stays ignored. SIGCHLD is the exception:
 * ignoring it would discard the child's status, and blocking it would leave the loop asleep. */
static void catch_signals(struct sigaction before[SIGNAL_COUNT]) {
    struct sigaction noting = {.sa_sigaction = note_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigemptyset(&noting.sa_mask);
    for (size_t i = 0; i < SIGNAL_COUNT; i++) {
        sigaction(SIGNALS[i], NULL, &before[i]);
        if (before[i].sa_handler != SIG_IGN || SIGNALS[i] == SIGCHLD)
            sigaction(SIGNALS[i], &noting, NULL);
    }
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    pthread_sigmask(SIG_UNBLOCK, &child_signal, NULL);
}

/* Empties the pipe. `child` is 0 when there is none to signal. A child that `is_new` may have
 * missed what came from the keyboard. */
static void pass_signals_on(pid_t child, bool is_new, child_result *result) {
    caught_signal caught;
    while (read(signal_pipe[0], &caught, sizeof caught) == sizeof caught) {
        if (caught.number == SIGCHLD)
            continue;
        result->interruption = caught.number;
        /* Ctrl-C goes to the whole process group, and many programs take a second one as an order
         * to skip their cleanup. */
        bool has_it = caught.from_keyboard && !is_new && getpgid(child) == getpgrp();
        if (child != 0 && !has_it)
            kill(child, caught.number);
    }
}

/* ---- The child ---- */

/* Returns an errno, or 0 with the pipe that the command writes to in `*output`. */
static int spawn(char **command, pid_t *child, int *output) {
    int ends[2], error = open_pipe(ends, 0);
    if (error)
        return error;
    posix_spawn_file_actions_t actions;
    error = posix_spawn_file_actions_init(&actions);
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

/* Reads once. Returns whether to read again; if not, `*error` is an errno, or 0 at the end. */
static bool read_output(int output, child_result *result, int *error) {
    if (result->size == result->capacity) {
        /* Never quite a power of two, so that it passes the limit without doubling again. */
        size_t capacity = result->capacity ? 2 * result->capacity - 1 : 65537;
        char *grown = realloc(result->output, capacity);
        if (!grown) {
            *error = ENOMEM;
            return false;
        }
        result->output = grown;
        result->capacity = capacity;
    }
    ssize_t size = read(output, result->output + result->size, result->capacity - result->size);
    if (size < 0) {
        *error = errno;
        return false;
    }
    result->size += (size_t)size;
    *error = result->size > XFETCH_MAX_VALUE_SIZE ? EFBIG : 0;
    return size > 0 && !*error;
}

/* Waits for the end of the output and of the child, and closes `output`. After a signal it waits
 * only for the child, whose own children may keep the output open. Returns 0, or an errno. */
static int await_child(pid_t child, int output, child_result *result, int *status) {
    int error = 0;
    pid_t reaped = 0;
    for (bool is_new = true; reaped == 0; is_new = false) {
        struct pollfd inputs[] = {{output, POLLIN, 0}, {signal_pipe[0], POLLIN, 0}};
        poll(inputs, 2, is_new ? 0 : -1);
        if (inputs[0].revents && !read_output(output, result, &error)) {
            close(output);
            output = -1;
        }
        pass_signals_on(child, is_new, result);
        if (output < 0 || result->interruption)
            reaped = waitpid(child, status, WNOHANG);
    }
    if (reaped < 0)
        error = errno;
    if (output >= 0)
        close(output);
    return error;
}

static int cannot_run(const char *program, int error) {
    return complain(error == ENOENT ? EXIT_NO_SUCH_COMMAND : EXIT_CANNOT_RUN, "cannot run %s: %s",
                    xf_quote(program, strlen(program)).text, strerror(error));
}

static int spawn_and_await(char **command, child_result *result) {
    pid_t child = 0;
    int output = -1, error = spawn(command, &child, &output);
    if (error)
        return cannot_run(command[0], error);
    int status = 0;
    error = await_child(child, output, result, &status);
    if (error)
        return complain(EXIT_GET_FAILED, "cannot take the command's output: %s", strerror(error));
    return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_SIGNALLED + WTERMSIG(status);
}

int run_child(char **command, child_result *result) {
    result->size = 0;
    int error = open_pipe(signal_pipe, O_NONBLOCK);
    if (error)
        return cannot_run(command[0], error);
    struct sigaction before[SIGNAL_COUNT];
    catch_signals(before);
    int exit_status = spawn_and_await(command, result);
    /* After one signal, a second must not end the process before the key is free. */
    sigset_t all, mask;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &mask);
    for (size_t i = 0; i < SIGNAL_COUNT; i++)
        sigaction(SIGNALS[i], &before[i], NULL);
    pass_signals_on(0, false, result); /* One may have come since the child ended. */
    if (!result->interruption)
        pthread_sigmask(SIG_SETMASK, &mask, NULL);
    close(signal_pipe[0]);
    close(signal_pipe[1]);
    return exit_status;
}
