/* A TCP proxy on loopback that stands for a network: it delays what it carries, counts it, and can
 * cut or stall connections. It sets no limit on throughput, and connecting to it is not delayed.
 *
 * A proxy is a process of its own, so a test may fork, and it dies with the process that started
 * it. Each call returns once it has taken effect. Make calls on one proxy from one thread at a
 * time. Like server.h, this uses no cmocka, starts no thread and leaves no child to wait for. */
#ifndef TESTS_SUPPORT_PROXY_H
#define TESTS_SUPPORT_PROXY_H

#include <stdint.h>

typedef struct test_proxy test_proxy;

/* What a round trip gains: `ms`, and up to `uneven_ms` more, drawn from `seed` for each piece of
 * data. Each direction gets half. The bytes of a connection stay in order. */
typedef struct proxy_delay {
    unsigned ms, uneven_ms;
    uint64_t seed;
} proxy_delay;

typedef struct proxy_counts {
    uint64_t connections, open_connections;
    uint64_t bytes_to_server, bytes_to_client;
    uint64_t commands; /* that clients sent, if they speak Redis's or memcached's protocol */
    /* The longest chain of requests of which each was sent after the reply to the one before had
     * arrived, on any connection. Requests that are on their way together count as one. */
    uint64_t round_trips;
} proxy_counts;

/* Connections are numbered from 0 as they arrive. These stand for several. */
enum {
    PROXY_OPEN = -1,  /* all that are open now */
    PROXY_LATER = -2, /* every later one, until proxy_resume */
    PROXY_ALL = -3    /* both */
};

/* Forwards to a port of 127.0.0.1. */
test_proxy *proxy_start(int server_port, proxy_delay delay);
void proxy_stop(test_proxy *proxy); /* NULL is ignored */

int proxy_port(const test_proxy *proxy);
const char *proxy_address(const test_proxy *proxy); /* "127.0.0.1:PORT" */
const char *proxy_redis_url(const test_proxy *proxy);

void proxy_set_delay(test_proxy *proxy, proxy_delay delay);
/* Sends later connections to another port, as when a name has moved. */
void proxy_set_server(test_proxy *proxy, int server_port);
proxy_counts proxy_count(test_proxy *proxy);

/* Closes both ends, and drops what was on its way. */
void proxy_cut(test_proxy *proxy, int connection);
/* Carries nothing more either way, not even a hang-up, and loses nothing. */
void proxy_stall(test_proxy *proxy, int connection);
/* Lets every stalled connection go on, and stops cutting or stalling new ones. */
void proxy_resume(test_proxy *proxy);

#endif
