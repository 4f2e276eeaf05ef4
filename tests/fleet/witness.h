/* A witness is a process whose threads make random calls and write each into a shared history, in
 * an order that leaves a true record at whatever instruction the process is killed. */
#ifndef FLEET_WITNESS_H
#define FLEET_WITNESS_H

#include "fleet/child.h"
#include "simulation/history.h"

enum {
    MOST_WITNESSES = 16,
    MOST_EVENTS = 20000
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
    atomic_bool closing;
    orders orders[MOST_WITNESSES];
    atomic_uint connections_cut;
    atomic_size_t count;
    history_event events[MOST_EVENTS]; /* one without a start was never written */
} ledger;

/* It runs until the ledger is closing. */
pid_t witness_start(ledger *book, const site *place, uint32_t process, uint64_t seed);

history_event *ledger_add_fault(ledger *book, history_kind kind, uint32_t process,
                                uint64_t start_ns, uint64_t end_ns);

#endif
