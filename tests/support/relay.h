/* What proxy.c and its process, relay.c, say to each other. Each order gets one report. */
#ifndef TESTS_SUPPORT_RELAY_H
#define TESTS_SUPPORT_RELAY_H

#include "support/proxy.h"

enum {
    RELAY_CONTROL = 3 /* the relay's descriptor for orders. It ends when that is closed. */
};

typedef enum relay_verb {
    RELAY_COUNT,
    RELAY_SET_DELAY,
    RELAY_SET_SERVER,
    RELAY_CUT,
    RELAY_STALL,
    RELAY_RESUME
} relay_verb;

typedef struct relay_order {
    relay_verb verb;
    int number; /* a port or a connection */
    proxy_delay delay;
} relay_order;

typedef struct relay_report {
    int port;
    proxy_counts counts;
} relay_report;

#endif
