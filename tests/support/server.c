/* Each server runs under a keeper: a detached shell that starts it, reports its process id, and
 * kills it when its lifeline, a socket to this process, closes. Unlike a parent-death signal, that
 * does not depend on the thread that started it.
 *
 * A port is reserved by a socket that never listens. It binds without SO_REUSEADDR, so that no two
 * reservations share a port, and then sets it, so that the server can bind. That also lets in any
 * other program that names the port while the server is not listening, such as one that was given
 * it as a free port a moment ago and let it go. Nor does the reservation cover ::1. So ports come
 * from above the range that the kernel gives out. */
#include "support/server.h"

#include "support/retry.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_ARGUMENTS = 96,
    LAST_PORT = 65535,
    PATIENCE_MS = 30000,
    STEP_MS = 2
};

struct test_server {
    server_kind kind;
    int ports[2], reservations[2];
    int pid, lifeline;
    char address[40], directory[64];
    size_t argument_count;
    char *arguments[MOST_ARGUMENTS + 1];
};

/* $0 is the directory. A line on the lifeline asks for a kill; its end also for the cleaning up. */
static const char KEEPER[] = "cd \"$0\" || exit; exec 3<&0 </dev/null >>log 2>&1\n"
                             "( trap '' INT TERM HUP PIPE\n"
                             "  ( trap - INT TERM HUP PIPE; exec \"$@\" 3<&- ) & server=$!\n"
                             "  echo $server >&3\n"
                             "  read -r line <&3; asked=$?\n"
                             "  kill -9 $server; wait $server\n"
                             "  [ $asked = 0 ] || rm -rf \"$0\" ) &";

/* twemproxy takes its settings only from a file. $0 and $1 are its ports. */
static const char TWEMPROXY[] =
    "stats=$1; shift\n"
    "{ printf 'pool:\\n  listen: 127.0.0.1:%s\\n  redis: true\\n  servers:\\n' $0\n"
    "  printf '    - 127.0.0.1:%s:1\\n' \"$@\"; } >pool.yml\n"
    "PATH=$PATH:/usr/sbin exec nutcracker -c pool.yml -a 127.0.0.1 -s $stats";

static _Noreturn void give_up(const test_server *server, const char *why) {
    (void)fprintf(stderr, "test server: %s (%s)\n", why, strerror(errno));
    char path[96], line[512];
    (void)snprintf(path, sizeof path, "%s/log", server ? server->directory : "/nonexistent");
    FILE *log = fopen(path, "re");
    while (log && fgets(line, sizeof line, log))
        (void)fputs(line, stderr);
    _exit(EXIT_FAILURE);
}

static void pause_briefly(void) {
    nanosleep(&(struct timespec){.tv_nsec = STEP_MS * 1000000L}, NULL);
}

static struct sockaddr_in loopback(int port) {
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)port),
                                .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

/* LAST_PORT if the system does not tell. */
static int last_ephemeral_port(void) {
    char text[32] = "", *second;
    int file = open("/proc/sys/net/ipv4/ip_local_port_range", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return LAST_PORT;
    ssize_t size = read(file, text, sizeof text - 1);
    close(file);
    (void)strtol(text, &second, 10);
    return size > 0 ? (int)strtol(second, NULL, 10) : LAST_PORT;
}

static bool bind_to(int held, int port) {
    struct sockaddr_in address = loopback(port);
    return bind(held, (struct sockaddr *)&address, sizeof address) == 0;
}

/* The search starts at random, so that a port is seldom reused while its last server's peers still
 * dial it. If there is none above the kernel's range, the kernel chooses. */
static bool bind_to_a_free_port(int held) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int start = (int)now.tv_nsec, count = LAST_PORT - last_ephemeral_port();
    for (int i = 0; i < count; i++)
        if (bind_to(held, LAST_PORT - (start + i) % count))
            return true;
    return bind_to(held, 0);
}

static void reserve_port(test_server *server, size_t which) {
    struct sockaddr_in address = {0};
    socklen_t size = sizeof address;
    int on = 1, held = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (held < 0 || !bind_to_a_free_port(held) ||
        setsockopt(held, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        getsockname(held, (struct sockaddr *)&address, &size) != 0)
        give_up(server, "cannot reserve a port");
    server->reservations[which] = held;
    server->ports[which] = ntohs(address.sin_port);
}

static void add_argument(test_server *server, const char *text) {
    char second_port[8], port[8], *argument = NULL;
    (void)snprintf(port, sizeof port, "%d", server->ports[0]);
    (void)snprintf(second_port, sizeof second_port, "%d", server->ports[1]);
    const char *marks[][2] = {
        {"{dir}", server->directory}, {"{port}", port}, {"{port2}", second_port}, {"", ""}};
    size_t i = 0;
    while (!strstr(text, marks[i][0]))
        i++;
    const char *at = strstr(text, marks[i][0]);
    if (server->argument_count == MOST_ARGUMENTS ||
        asprintf(&argument, "%.*s%s%s", (int)(at - text), text, marks[i][1],
                 at + strlen(marks[i][0])) < 0)
        give_up(server, "too many arguments");
    server->arguments[server->argument_count++] = argument;
}

static void add_arguments(test_server *server, const char *const *arguments) {
    for (; arguments && *arguments; arguments++)
        add_argument(server, *arguments);
}

static void add_command(test_server *server, const char *const *arguments) {
    static const struct {
        const char *variable, *binary, *arguments[12];
    } commands[] = {
        [SERVER_REDIS] = {"XFETCH_REDIS_SERVER",
                          "redis-server",
                          {"--port", "{port}", "--bind", "127.0.0.1", "--save", ""}},
        [SERVER_SENTINEL] = {"XFETCH_REDIS_SENTINEL",
                             "redis-sentinel",
                             {"{dir}/sentinel.conf", "--port", "{port}", "--bind", "127.0.0.1"}},
        [SERVER_MEMCACHED] = {"XFETCH_MEMCACHED",
                              "memcached",
                              {"-p", "{port}", "-U", "0", "-t", "2", "-u",
                               "root"}}, /* -u is ignored unless we are root, who must give it */
        [SERVER_TWEMPROXY] = {"", "sh", {"-c", TWEMPROXY, "{port}", "{port2}"}},
    };
    const char *chosen = getenv(commands[server->kind].variable);
    add_arguments(server, (const char *[]){"sh", "-c", KEEPER, "{dir}", NULL});
    add_argument(server, chosen && *chosen ? chosen : commands[server->kind].binary);
    add_arguments(server, commands[server->kind].arguments);
    if (server->kind == SERVER_MEMCACHED) {
        bool tls = arguments && *arguments && strcmp(*arguments, "-Z") == 0;
        add_argument(server, "-l");
        add_argument(server, tls ? "notls:127.0.0.1" : "127.0.0.1");
    }
    add_arguments(server, arguments);
}

/* The letter that /proc gives the server's state; 'Z' too when it is gone. */
static char process_state(const test_server *server) {
    char path[32], text[128] = "";
    (void)snprintf(path, sizeof path, "/proc/%d/stat", server->pid);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 'Z';
    const char *name_end = read(file, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
    close(file);
    return (char)(name_end ? name_end[2] : 'Z');
}

static void spawn_keeper(test_server *server) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        give_up(server, "cannot make a lifeline");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    pid_t shell = 0;
    errno = posix_spawn(&shell, "/bin/sh", &actions, NULL, server->arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (errno)
        give_up(server, "cannot run the shell");
    close(ends[1]);
    (void)TEMP_FAILURE_RETRY(waitpid(shell, NULL, 0));

    char pid[16] = "";
    if (TEMP_FAILURE_RETRY(read(ends[0], pid, sizeof pid - 1)) <= 0)
        give_up(server, "the keeper did not start");
    server->pid = (int)strtol(pid, NULL, 10);
    server->lifeline = ends[0];
}

static void launch(test_server *server) {
    char path[96];
    (void)snprintf(path, sizeof path, "%s/dump.rdb", server->directory);
    unlink(path);
    if (server->kind == SERVER_SENTINEL) {
        (void)snprintf(path, sizeof path, "%s/sentinel.conf", server->directory);
        close(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    }
    spawn_keeper(server);
    const char *greeting = server->kind == SERVER_MEMCACHED ? "version" : "*1\r\n$4\r\nPING";
    for (int waited_ms = 0; !*server_command(server, "%s", greeting); waited_ms += STEP_MS) {
        if (waited_ms > PATIENCE_MS || process_state(server) == 'Z')
            give_up(server, "the server is missing or did not start");
        pause_briefly();
    }
}

test_server *server_start(server_kind kind, const char *const *arguments) {
    test_server *server = malloc(sizeof *server);
    if (!server)
        give_up(NULL, "out of memory");
    *server = (test_server){.kind = kind, .directory = "/tmp/xfetch-server-XXXXXX"};
    if (!mkdtemp(server->directory))
        give_up(server, "cannot make a directory");
    reserve_port(server, 0);
    reserve_port(server, 1);
    (void)snprintf(server->address, sizeof server->address, "%s127.0.0.1:%d",
                   kind == SERVER_REDIS ? "redis://" : "", server->ports[0]);
    add_command(server, arguments);
    launch(server);
    return server;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

void server_stop(test_server *server) {
    if (!server)
        return;
    server_kill(server);
    nftw(server->directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    close(server->reservations[0]);
    close(server->reservations[1]);
    for (size_t i = 0; i < server->argument_count; i++)
        free(server->arguments[i]);
    free(server);
}

const char *server_address(const test_server *server) {
    return server->address;
}

int server_port(const test_server *server) {
    return server->ports[0];
}

int server_second_port(const test_server *server) {
    return server->ports[1];
}

const char *server_directory(const test_server *server) {
    return server->directory;
}

int server_pid(const test_server *server) {
    return server->pid;
}

static void set_frozen(test_server *server, bool frozen) {
    if (server->pid == 0 || kill(server->pid, frozen ? SIGSTOP : SIGCONT) != 0)
        give_up(server, "the server is not running");
    for (int waited_ms = 0; (process_state(server) == 'T') != frozen; waited_ms += STEP_MS) {
        if (waited_ms > PATIENCE_MS)
            give_up(server, "the server ignores its signal");
        pause_briefly();
    }
}

void server_freeze(test_server *server) {
    set_frozen(server, true);
}

void server_thaw(test_server *server) {
    set_frozen(server, false);
}

void server_kill(test_server *server) {
    if (server->pid == 0)
        return;
    /* The keeper hangs up once it has reaped the server. */
    char ignored = 0;
    if (send(server->lifeline, "\n", 1, MSG_NOSIGNAL) != 1 ||
        TEMP_FAILURE_RETRY(read(server->lifeline, &ignored, 1)) != 0)
        give_up(server, "the keeper is gone");
    close(server->lifeline);
    server->pid = 0;
}

void server_restart(test_server *server) {
    server_kill(server);
    launch(server);
}

/* The reply ends when the server hangs up, which it is asked to do. */
size_t server_exchange(test_server *server, const void *request, size_t size, char *reply,
                       size_t capacity) {
    struct sockaddr_in address = loopback(server->ports[0]);
    struct pollfd peer = {socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), POLLIN, 0};
    size_t total = 0;
    reply[0] = 0;
    if (peer.fd < 0)
        give_up(server, "cannot make a socket");
    if (connect(peer.fd, (struct sockaddr *)&address, sizeof address) == 0 &&
        send(peer.fd, request, size, MSG_NOSIGNAL) == (ssize_t)size) {
        const char *quit = server->kind == SERVER_MEMCACHED ? "quit\r\n" : "";
        (void)send(peer.fd, quit, strlen(quit), MSG_NOSIGNAL);
        /* Redis drops unsent replies at the end of the input, so wait for them to begin. */
        while (TEMP_FAILURE_RETRY(poll(&peer, 1, PATIENCE_MS)) > 0) {
            char part[16384];
            ssize_t got = recv(peer.fd, part, sizeof part, 0);
            if (got <= 0)
                break;
            if (total < capacity - 1) {
                size_t room = capacity - 1 - total, kept = (size_t)got < room ? (size_t)got : room;
                memcpy(reply + total, part, kept);
                reply[total + kept] = 0;
            }
            total += (size_t)got;
            shutdown(peer.fd, SHUT_WR);
        }
    }
    close(peer.fd);
    return total;
}

const char *server_command(test_server *server, const char *format, ...) {
    static _Thread_local char reply[64 << 10];
    char *line = NULL;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&line, format, arguments);
    va_end(arguments);
    char *request = NULL;
    if (size < 0 || asprintf(&request, "%s\r\n", line) < 0)
        give_up(server, "out of memory");
    server_exchange(server, request, (size_t)size + 2, reply, sizeof reply);
    free(request);
    free(line);
    return reply;
}

bool server_await(test_server *server, const char *command, const char *wanted) {
    for (int waited_ms = 0; waited_ms < PATIENCE_MS; waited_ms += 5 * STEP_MS) {
        if (strstr(server_command(server, "%s", command), wanted))
            return true;
        nanosleep(&(struct timespec){.tv_nsec = STEP_MS * 5000000L}, NULL);
    }
    return false;
}
