/* Runs the command of a `get`, takes its standard output, and passes signals on to it.
 *
 * The signal handler only writes the signal's number to a pipe. One loop reads that pipe and
 * signals the child, which is reaped last, so that its process id is not reused meanwhile.
 *
 * The child gets a process group of its own, as from timeout(1), so that a signal to our group does
 * not reach it twice. At a terminal it stays in ours: only there can it read the keyboard, and get
 * Ctrl-C and Ctrl-Z together with the rest of its pipeline.
 *
 * The output is whole when nothing has it open but daemons, which have left our session. Any other
 * process is a step of the command, and may have more to write. A step that does not end looks the
 * same as one that is slow, so in the end the get fails: it can neither wait nor store. */
#include "base/clock.h"
#include "command/command.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LINGER_MS = 500, /* for the first words of a daemon, and for a step that one look has missed */
    GRACE_MS = 3000, /* for steps that outlive the command, and for cleaning up after a signal */
    MOST_AT_ONCE = 256, /* signals */
    POLL_MS = 20        /* between looks at processes that are not our children */
};

typedef struct child {
    pid_t pid;
    bool has_own_group;
    pid_t *family; /* the child and what it started, as far as a signal has had to find them */
    size_t family_size;
    int output; /* -1 after its end */
    int error;  /* from reading it */
    buffer *taken;
    bool ended, timed_out, cut_short;
    uint64_t deadline_ns;      /* for the next stage of `await_child` */
    uint64_t look_ns, step_ns; /* when it last looked for a step with the output, and saw one */
} child;

static bool open_pipe(int ends[2], int flags) {
    if (pipe(ends) != 0)
        return false;
    for (int i = 0; i < 2; i++) {
        fcntl(ends[i], F_SETFD, FD_CLOEXEC);
        fcntl(ends[i], F_SETFL, flags);
    }
    return true;
}

/* ---- Signals to this process ---- */

static const int STOPS[] = {SIGTERM, SIGINT, SIGHUP, SIGQUIT};

typedef struct caught_signal {
    int number;
    int from_keyboard;
} caught_signal;

static int signal_pipe[2];
static _Atomic int latest_stop;

static void note_signal(int number, siginfo_t *info, void *context) {
    (void)info, (void)context;
    int saved_errno = errno;
    caught_signal caught = {.number = number};
#ifdef SI_KERNEL
    caught.from_keyboard = (number == SIGINT || number == SIGQUIT) && info->si_code == SI_KERNEL;
#endif
    if (number != SIGCHLD)
        latest_stop = number;
    ssize_t written = write(signal_pipe[1], &caught, sizeof caught);
    (void)written; /* A full pipe wakes the loop as well. */
    errno = saved_errno;
}

/* A signal that the parent ignored, as nohup does, stays ignored. */
static void handle_stops(const struct sigaction *how) {
    for (size_t i = 0; i < sizeof STOPS / sizeof *STOPS; i++) {
        struct sigaction before;
        if (sigaction(STOPS[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(STOPS[i], how, NULL);
    }
}

bool catch_stops(void) {
    if (!open_pipe(signal_pipe, O_NONBLOCK))
        return false;
    struct sigaction noting = {.sa_sigaction = note_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigemptyset(&noting.sa_mask);
    handle_stops(&noting);
    /* Ignoring this one would discard the child's status, and blocking it would hide its end. */
    sigaction(SIGCHLD, &noting, NULL);
    sigaddset(&noting.sa_mask, SIGCHLD);
    pthread_sigmask(SIG_UNBLOCK, &noting.sa_mask, NULL);
    return true;
}

int last_stop(void) {
    return latest_stop;
}

/* Returns how many signals it took from the pipe. */
static size_t take_signals(caught_signal caught[MOST_AT_ONCE]) {
    ssize_t size = read(signal_pipe[0], caught, MOST_AT_ONCE * sizeof *caught);
    return size > 0 ? (size_t)size / sizeof *caught : 0;
}

void await_signal(int ms) {
    caught_signal caught[MOST_AT_ONCE];
    poll(&(struct pollfd){signal_pipe[0], POLLIN, 0}, 1, ms);
    take_signals(caught);
}

void obey_stops(void) {
    handle_stops(&(struct sigaction){.sa_handler = SIG_DFL});
    signal(SIGCHLD, SIG_DFL);
    int stop = last_stop();
    if (stop) {
        raise(stop); /* A shell ends its script after Ctrl-C only if the signal ended us. */
        _exit(EXIT_SIGNALLED + stop); /* Process 1 of a container survives that. */
    }
    close(signal_pipe[0]);
    close(signal_pipe[1]);
}

/* ---- Signals to the child and to what it started ---- */

/* 0 for a process that has ended, or that has left our session, as a daemon does. */
static pid_t parent_of(pid_t pid) {
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/stat", (int)pid);
    int file = getsid(pid) == getsid(0) ? open(text, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return 0;
    ssize_t size = read(file, text, sizeof text - 1);
    close(file);
    text[size > 0 ? size : 0] = 0;
    const char *name_end = strrchr(text, ')'); /* The line is "pid (name) state parent". */
    return name_end && strlen(name_end) > 4 && name_end[2] != 'Z'
               ? (pid_t)strtol(name_end + 4, NULL, 10)
               : 0;
}

static bool is_family(const child *c, pid_t pid) {
    for (size_t i = 0; i < c->family_size; i++)
        if (c->family[i] == pid)
            return true;
    return false;
}

static void add_to_family(child *c, pid_t pid) {
    c->family = resize(c->family, c->family_size + 1, sizeof *c->family);
    c->family[c->family_size++] = pid;
}

static bool is_in_own_group(const child *c, pid_t pid) {
    return c->has_own_group && getpgid(pid) == c->pid;
}

/* A group is not enough: there is none at a terminal, and a step such as timeout(1) leaves it. */
static void find_family(child *c) {
    DIR *all = opendir("/proc");
    for (size_t known = 0; all && known < c->family_size; rewinddir(all)) {
        known = c->family_size;
        for (const struct dirent *entry; (entry = readdir(all));) {
            pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
            if (pid > 0 && !is_family(c, pid) &&
                (is_in_own_group(c, pid) || is_family(c, parent_of(pid))))
                add_to_family(c, pid);
        }
    }
    if (all)
        closedir(all);
}

static void signal_family(const child *c, int number) {
    kill(c->has_own_group ? -c->pid : c->pid, number);
    for (size_t i = 1; i < c->family_size; i++)
        if (parent_of(c->family[i]) && !is_in_own_group(c, c->family[i]))
            kill(c->family[i], number);
}

/* The child is paused meanwhile, so that it starts no step that the search misses. */
static void stop_family(child *c, int number) {
    kill(c->pid, SIGSTOP);
    find_family(c);
    signal_family(c, number);
    signal_family(c, SIGCONT);
}

static bool family_lives(const child *c) {
    for (size_t i = 1; i < c->family_size; i++)
        if (parent_of(c->family[i]))
            return true;
    return false;
}

/* A child that `is_new` may have missed what came from the keyboard. */
static void pass_signals_on(child *c, bool is_new) {
    caught_signal caught[MOST_AT_ONCE];
    for (size_t i = 0, count = take_signals(caught); i < count; i++) {
        /* Ctrl-C has gone to our whole group, and many programs take a second one as an order to
         * skip their cleanup. */
        bool has_it = caught[i].from_keyboard && !is_new && getpgid(c->pid) == getpgrp();
        bool repeats = i > 0 && caught[i].number == caught[i - 1].number;
        if (caught[i].number != SIGCHLD && !has_it && !repeats)
            stop_family(c, caught[i].number);
    }
}

/* ---- The child ---- */

/* Starts a program with `fd` as its standard input or output. Returns 0, or an errno. */
static int spawn(char **words, char **environment, int fd, int as, bool own_group, pid_t *pid) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    if (posix_spawn_file_actions_init(&actions) || posix_spawnattr_init(&attributes) ||
        posix_spawn_file_actions_adddup2(&actions, fd, as))
        exit(complain(EXIT_GET_FAILED, "out of memory"));
    posix_spawnattr_setflags(&attributes, own_group ? POSIX_SPAWN_SETPGROUP : 0);
    int error = posix_spawnp(pid, words[0], &actions, &attributes, words, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

/* A new list of `count` words and then the `rest`, which ends with NULL as the new one does. */
static char **joined(char *const *first, size_t count, char *const *rest) {
    size_t more = 1;
    while (rest[more - 1])
        more++;
    char **all = resize(NULL, count + more, sizeof *all);
    memcpy(all, first, count * sizeof *all);
    memcpy(all + count, rest, more * sizeof *all);
    return all;
}

/* Returns 0, or an errno. */
static int start_child(child *c, char **command, char *variable) {
    int ends[2];
    if (!open_pipe(ends, 0))
        return errno;
    int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    c->has_own_group = terminal < 0;
    if (terminal >= 0)
        close(terminal);
    char **environment = joined(&variable, 1, environ);
    int error = spawn(command, environment, ends[1], STDOUT_FILENO, c->has_own_group, &c->pid);
    if (error == ENOEXEC) { /* The shell knows a script without #! from a foreign program. */
        static char shell[] = "/bin/sh", option[] = "-c", script[] = "exec \"$0\" \"$@\"";
        char **words = joined((char *[]){shell, option, script}, 3, command);
        error = spawn(words, environment, ends[1], STDOUT_FILENO, c->has_own_group, &c->pid);
        free(words);
    }
    free(environment);
    close(ends[1]);
    if (error)
        close(ends[0]);
    c->output = ends[0];
    return error;
}

static void take_output(child *c) {
    if (!read_more(c->output, c->taken, &c->error)) {
        close(c->output);
        c->output = -1;
    }
}

/* Takes what is in the pipe by now. Some process still has its other end, and its next write would
 * raise SIGPIPE, so a reader stays behind for as long as that process does. */
static void leave_output(child *c) {
    int waiting = 0;
    ioctl(c->output, FIONREAD, &waiting);
    for (size_t all = c->taken->size + (size_t)waiting; c->output >= 0 && c->taken->size < all;)
        take_output(c);
    if (c->output < 0)
        return;
    static char shell[] = "/bin/sh", option[] = "-c",
                script[] = "cd /; exec cat >/dev/null 2>&1 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-";
    pid_t reader;
    spawn((char *[]){shell, option, script, NULL}, environ, c->output, STDIN_FILENO, true, &reader);
    close(c->output);
}

/* A process that hides its descriptors, as sudo does, is judged by its group. */
static bool may_have_output(const child *c, pid_t pid, const char *pipe_name) {
    char text[64];
    snprintf(text, sizeof text, "/proc/%d/fd", (int)pid);
    DIR *all = opendir(text);
    bool has_it = false, hides = !all;
    for (const struct dirent *entry; all && !has_it && (entry = readdir(all));) {
        ssize_t size = readlinkat(dirfd(all), entry->d_name, text, sizeof text);
        has_it = size > 0 && xf_text_is((xf_text){text, (size_t)size}, pipe_name);
        hides |= size < 0 && errno == EACCES;
    }
    if (all)
        closedir(all);
    return has_it || (hides && getpgid(pid) == (c->has_own_group ? c->pid : getpgrp()));
}

/* Without Linux's /proc, nothing shows that none has. */
static bool step_may_have_output(const child *c) {
    char path[64], pipe_name[64] = "";
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)getpid(), c->output);
    DIR *all = readlink(path, pipe_name, sizeof pipe_name - 1) > 0 ? opendir("/proc") : NULL;
    bool found = !all;
    for (const struct dirent *entry; !found && (entry = readdir(all));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        found = pid > 0 && pid != getpid() && parent_of(pid) && may_have_output(c, pid, pipe_name);
    }
    if (all)
        closedir(all);
    return found;
}

static bool is_left_to_daemons(child *c) {
    uint64_t now_ns = xf_now_ns();
    if (c->output < 0 || now_ns < xf_after_ms(c->look_ns, LINGER_MS / 5))
        return false;
    c->look_ns = now_ns;
    if (step_may_have_output(c))
        c->step_ns = now_ns;
    return now_ns >= xf_after_ms(c->step_ns, LINGER_MS);
}

static bool has_ended(pid_t pid) {
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

/* Waits for the child, and then a little for the end of its output and of all that was stopped. */
static void await_child(child *c) {
    for (bool is_new = true; !c->ended || c->output >= 0 || family_lives(c); is_new = false) {
        uint64_t left_ms = xf_ms_until(xf_now_ns(), c->deadline_ns);
        struct pollfd inputs[] = {{c->output, POLLIN, 0}, {signal_pipe[0], POLLIN, 0}};
        poll(inputs, 2, is_new ? 0 : (int)xf_min(left_ms, c->ended ? POLL_MS : INT32_MAX));
        if (inputs[0].revents)
            take_output(c);
        pass_signals_on(c, is_new);
        if (!c->ended && has_ended(c->pid)) {
            c->ended = true;
            c->look_ns = c->step_ns = xf_now_ns();
            if (!c->timed_out)
                c->deadline_ns = xf_after_ms(c->look_ns, GRACE_MS);
        } else if (c->ended && is_left_to_daemons(c) && !family_lives(c)) {
            return;
        } else if (left_ms == 0 && c->timed_out) {
            stop_family(c, SIGKILL);
            return;
        } else if (left_ms == 0 && c->ended) {
            c->cut_short = c->output >= 0 && !(inputs[0].revents & POLLHUP);
            return;
        } else if (left_ms == 0) {
            c->timed_out = true;
            c->deadline_ns = xf_after_ms(xf_now_ns(), GRACE_MS);
            stop_family(c, SIGTERM);
        }
    }
}

int run_child(char **command, char *variable, uint64_t timeout_ms, buffer *output) {
    child c = {.taken = output, .deadline_ns = xf_after_ms(xf_now_ns(), timeout_ms)};
    output->size = 0;
    int status = 0, error = start_child(&c, command, variable);
    if (error)
        return complain(error == ENOENT ? EXIT_NO_SUCH_COMMAND : EXIT_CANNOT_RUN,
                        "cannot run %s: %s", xf_quote(command[0], strlen(command[0])).text,
                        strerror(error));
    add_to_family(&c, c.pid);
    await_child(&c);
    free(c.family);
    if (waitpid(c.pid, &status, 0) < 0)
        c.error = errno;
    if (c.output >= 0)
        leave_output(&c);
    if (c.timed_out)
        return complain(EXIT_GET_TIMEOUT, "the command was stopped, since --timeout ran out");
    if (c.error)
        return complain(EXIT_GET_FAILED, "cannot take the command's output: %s", strerror(c.error));
    if (c.cut_short && status == 0 && !last_stop())
        return complain(EXIT_GET_FAILED,
                        "the output may be incomplete, since the command left a process that has "
                        "it open; wait for that process, or redirect its output");
    return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_SIGNALLED + WTERMSIG(status);
}
