/* A witness is a process whose threads make random calls and write each into a shared history, in
 * an order that leaves a true record at whatever instruction the process is killed. */
#ifndef FLEET_WITNESS_H
#define FLEET_WITNESS_H

#include "fleet/child.h"
#include "simulation/history.h"

enum {
    MOST_WITNESSES = 4096,
    LANDING_MS = 300, /* how long after its sender has let go a request may still take effect */
    /* Of a service. A batch asks for one group, and a key has one tag. */
    SERVICE_GROUPS = 16,
    SERVICE_GROUP_SIZE = 8,
    SERVICE_KEYS = SERVICE_GROUPS * SERVICE_GROUP_SIZE,
    SERVICE_TAGS = 13
};

/* Each is raised by the test and lowered by the witness, once it has done as asked. */
typedef struct orders {
    atomic_bool cut;  /* your connections */
    atomic_bool hold; /* your next recompute, for as long as `held` stays raised */
    atomic_bool held;
    atomic_bool recover; /* from the cut, which takes a server that answers */
} orders;

typedef struct ledger {
    xfetch_config config; /* of every witness */
    /* They call as a service would: slowly, under lasting policies, with batches and large values,
     * and with an origin that never fails. Otherwise they seek races. */
    bool as_a_service;
    atomic_bool closing;
    orders orders[MOST_WITNESSES];
    atomic_uint connections_cut;
    _Atomic uint64_t near_hits, backend_errors, leases_lost; /* of those that were not killed */
    atomic_size_t count;
    size_t capacity;
    history_event events[]; /* one without a start was never written */
} ledger;

ledger *ledger_new(size_t capacity, const xfetch_config *config);
void ledger_free(ledger *book);

static inline unsigned service_tag(uint32_t key) {
    return 1u << key % SERVICE_TAGS;
}

/* It runs until the ledger is closing. */
pid_t witness_start(ledger *book, const site *place, uint32_t process, uint64_t seed);

history_event *ledger_add_fault(ledger *book, history_kind kind, uint32_t process,
                                uint64_t start_ns, uint64_t end_ns);

/* Blanks what a kill left unwritten, and returns the history of a ledger that is closed. */
history ledger_settle(ledger *book);

/* Fails the test, with the events around the cause, if a promise is broken. */
void assert_promises_hold(const history *past, uint64_t origin_ns, uint64_t seed);

static inline bool is_write(const history_event *e) {
    return e->kind >= HISTORY_SET && e->kind <= HISTORY_EXPIRE;
}

#endif
