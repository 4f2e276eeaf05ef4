/* One operation, as an exchange with its key's server. */
#ifndef XF_MEMCACHED_TASK_H
#define XF_MEMCACHED_TASK_H

#include "backends/memcached/parts.h"

typedef struct xf_meta_task {
    xf_exchange exchange;
    xf_meta_server *server;
    xfetch_record held; /* the item that a write borrows from, or a record gathered from parts */
    size_t written_size;
    xf_transfer transfer; /* of the record that it stores, or of the one that it lends */

    /* The parts that the write on its way leaves behind, and how long they then stay. */
    xf_parts left;
    uint64_t left_keep_s;

    /* The operation's outcome, once the write that is on its way is confirmed. */
    xfetch_status status;
    xfetch_lease_answer answer;
    unsigned failures;

    unsigned char races_lost;
    bool hashed;     /* the key's name is, so its item carries the key */
    bool lacks_note; /* a renewal found no note for its token */
    bool prepares;   /* the write on its way only clears the way for the operation */
    bool prepared;   /* one such write has been confirmed */
} xf_meta_task;

/* For an xf_maker. */
void xf_meta_task_init(xf_exchange *exchange, xf_meta_server *server);

#endif
