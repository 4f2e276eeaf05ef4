/* Starts the relay, and passes it the test's orders. */
#include "support/relay.h"
#include "support/retry.h"

#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct test_proxy {
    int control, port;
    char url[32];
};

static _Noreturn void give_up(const char *why) {
    perror(why);
    _exit(EXIT_FAILURE);
}

static relay_report order(const test_proxy *proxy, relay_order what) {
    relay_report report;
    if (TEMP_FAILURE_RETRY(send(proxy->control, &what, sizeof what, MSG_NOSIGNAL)) != sizeof what ||
        TEMP_FAILURE_RETRY(recv(proxy->control, &report, sizeof report, 0)) != sizeof report)
        give_up("test proxy: the relay is gone");
    return report;
}

/* The shell puts the relay in the background and exits, so that it is not our child. */
static int spawn_relay(void) {
    static char shell_name[] = "sh", flag[] = "-c", command[] = RELAY_EMULATOR " \"$0\" &";
    static char path[] = RELAY_PATH;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        give_up("test proxy: socketpair");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], RELAY_CONTROL);
    pid_t shell = 0;
    errno = posix_spawn(&shell, "/bin/sh", &actions, NULL,
                        (char *[]){shell_name, flag, command, path, NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (errno)
        give_up("test proxy: cannot run the shell");
    close(ends[1]);
    (void)TEMP_FAILURE_RETRY(waitpid(shell, NULL, 0));
    return ends[0];
}

test_proxy *proxy_start(int server_port, proxy_delay delay) {
    test_proxy *proxy = malloc(sizeof *proxy);
    if (!proxy)
        give_up("test proxy");
    proxy->control = spawn_relay();
    proxy_set_server(proxy, server_port);
    proxy->port = order(proxy, (relay_order){.verb = RELAY_SET_DELAY, .delay = delay}).port;
    (void)snprintf(proxy->url, sizeof proxy->url, "redis://127.0.0.1:%d", proxy->port);
    return proxy;
}

void proxy_stop(test_proxy *proxy) {
    if (!proxy)
        return;
    /* Unlike close, this reaches the relay even when a forked child still has the descriptor. */
    shutdown(proxy->control, SHUT_WR);
    (void)TEMP_FAILURE_RETRY(recv(proxy->control, &(char){0}, 1, 0));
    close(proxy->control);
    free(proxy);
}

int proxy_port(const test_proxy *proxy) {
    return proxy->port;
}

const char *proxy_address(const test_proxy *proxy) {
    return proxy->url + sizeof "redis://" - 1;
}

const char *proxy_redis_url(const test_proxy *proxy) {
    return proxy->url;
}

void proxy_set_delay(test_proxy *proxy, proxy_delay delay) {
    order(proxy, (relay_order){.verb = RELAY_SET_DELAY, .delay = delay});
}

void proxy_set_server(test_proxy *proxy, int server_port) {
    order(proxy, (relay_order){.verb = RELAY_SET_SERVER, .number = server_port});
}

proxy_counts proxy_count(test_proxy *proxy) {
    return order(proxy, (relay_order){.verb = RELAY_COUNT}).counts;
}

void proxy_cut(test_proxy *proxy, int connection) {
    order(proxy, (relay_order){.verb = RELAY_CUT, .number = connection});
}

void proxy_stall(test_proxy *proxy, int connection) {
    order(proxy, (relay_order){.verb = RELAY_STALL, .number = connection});
}

void proxy_resume(test_proxy *proxy) {
    order(proxy, (relay_order){.verb = RELAY_RESUME});
}
