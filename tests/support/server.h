/* Private Redis, Sentinel and memcached servers on loopback, for tests, benchmarks and examples.
 *
 * A server gets a free port and a temporary directory, and dies with the process that started it.
 * XFETCH_REDIS_SERVER, XFETCH_REDIS_SENTINEL and XFETCH_MEMCACHED choose other binaries. A server
 * that is missing or will not start ends the program with its log. Nothing here uses cmocka, starts
 * a thread or leaves a child process to wait for. */
#ifndef TESTS_SUPPORT_SERVER_H
#define TESTS_SUPPORT_SERVER_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct test_server test_server;

typedef enum server_kind {
    SERVER_REDIS,
    SERVER_SENTINEL,
    SERVER_MEMCACHED,
    SERVER_TWEMPROXY /* its arguments are the ports of its Redis servers */
} server_kind;

/* Returns once the server answers. `arguments` is NULL or ends with NULL, and is copied. In one,
 * "{dir}" stands for the server's directory and "{port2}" for its second port. A memcached whose
 * arguments start with "-Z" keeps its first port plain. */
test_server *server_start(server_kind kind, const char *const *arguments);

/* Kills it if need be, removes its directory and frees it. NULL is ignored. */
void server_stop(test_server *server);

/* "redis://127.0.0.1:PORT" for Redis; "127.0.0.1:PORT" for the others. */
const char *server_address(const test_server *server);
int server_port(const test_server *server);
int server_second_port(const test_server *server); /* for TLS, or a cluster's bus */
const char *server_directory(const test_server *server);
int server_pid(const test_server *server);

/* Each returns once it has taken effect. The ports stay reserved while the server is dead. */
void server_freeze(test_server *server);
void server_thaw(test_server *server);
void server_kill(test_server *server);
void server_restart(test_server *server); /* kills it first if need be; it comes back empty */

/* Sends one line, to which it adds "\r\n", on a new connection. Returns the raw reply, such as
 * "+OK\r\n", "$2\r\nhi\r\n" or "HD\r\n"; or "" if there is none. Redis takes "quoted \x00 words".
 * With several lines, it returns all their replies. The text lasts until this thread's next command
 * and is cut at 64 KiB. */
__attribute__((format(printf, 2, 3))) const char *server_command(test_server *server,
                                                                 const char *format, ...);

/* The same for any bytes, sent as they are. Returns the length of the reply, of which
 * `capacity - 1` bytes at most and a zero are stored. */
size_t server_exchange(test_server *server, const void *request, size_t size, char *reply,
                       size_t capacity);

/* Repeats a command until its reply contains `wanted`. Returns false after 30 s. */
bool server_await(test_server *server, const char *command, const char *wanted);

#ifdef __cplusplus
}
#endif
#endif
