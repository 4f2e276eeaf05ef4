#include "store/blocking.h"

#include "store/store.h"

enum {
    FEW = 16 /* requests that go together without allocating */
};

/* Room for a call's arrays, in whichever form its method takes. */
typedef struct arrays {
    size_t room;
    xfetch_operation **ios;
    void *pointers;
    xfetch_read *reads;
} arrays;

static xfetch_status perform_alone(const xf_store *store, xfetch_operation *io) {
    const xfetch_backend_methods *methods = &store->methods;
    xfetch_lease *lease = &io->lease;
    if (io->kind == XFETCH_OP_GET)
        return methods->get(store->backend, lease->key, lease->key_size, &lease->record);
    if (io->kind == XFETCH_OP_SET)
        return methods->set(store->backend, lease->key, lease->key_size, lease->record.data,
                            lease->record.size, lease->keep_ms);
    return (io->kind == XFETCH_OP_EXPIRE ? methods->expire : methods->remove)(
        store->backend, lease->key, lease->key_size);
}

static void read_together(const xf_store *store, const arrays *call, size_t count) {
    xfetch_read **pointers = call->pointers;
    for (size_t i = 0; i < count; i++) {
        const xfetch_lease *lease = &call->ios[i]->lease;
        call->reads[i] = (xfetch_read){lease->key, lease->key_size, XFETCH_BACKEND_FAILED, {0}};
        pointers[i] = &call->reads[i];
    }
    store->methods.get_many(store->backend, pointers, count);
    for (size_t i = 0; i < count; i++) {
        call->ios[i]->status = call->reads[i].status;
        call->ios[i]->lease.record = call->reads[i].record;
    }
}

/* Without `perform`, the requests are all of one kind. */
static void perform_together(const xf_store *store, const arrays *call, size_t count) {
    const xfetch_backend_methods *methods = &store->methods;
    xfetch_operation_kind kind = call->ios[0]->kind;
    if (methods->perform) {
        methods->perform(store->backend, call->ios, count);
    } else if (kind >= XFETCH_OP_ACQUIRE) {
        xfetch_lease **leases = call->pointers;
        for (size_t i = 0; i < count; i++)
            leases[i] = &call->ios[i]->lease;
        (kind == XFETCH_OP_ACQUIRE ? methods->acquire
         : kind == XFETCH_OP_RENEW ? methods->renew
                                   : methods->commit)(store->backend, leases, count);
    } else if (kind == XFETCH_OP_GET && methods->get_many && count > 1) {
        read_together(store, call, count);
    } else {
        for (size_t i = 0; i < count; i++)
            call->ios[i]->status = perform_alone(store, call->ios[i]);
    }
}

/* `kinds` has a bit for each kind of request to perform. */
static void perform_kinds(const xf_store *store, const xf_link *ops, unsigned kinds,
                          const arrays *call) {
    size_t count = 0;
    XF_LIST_EACH (link, ops) {
        xfetch_operation *io = &XF_CONTAINER(link, xf_op, link)->io;
        if (kinds >> io->kind & 1 && (!io->wanted || io->wanted(io)))
            call->ios[count++] = io;
        if (count == call->room || (count > 0 && link->next == ops)) {
            perform_together(store, call, count);
            count = 0;
        }
    }
}

void xf_perform_blocking(const xf_store *store, const xf_link *ops) {
    size_t count = 0;
    unsigned kinds = 0;
    XF_LIST_EACH (link, ops) {
        count++;
        kinds |= 1U << XF_CONTAINER(link, xf_op, link)->io.kind;
    }
    xfetch_operation *ios[FEW];
    union {
        xfetch_read *reads[FEW];
        xfetch_lease *leases[FEW];
    } pointers;
    xfetch_read reads[FEW];
    arrays call = {FEW, ios, &pointers, reads};
    xfetch_read *block =
        count > FEW ? xf_alloc(&store->allocator, count * (sizeof *block + 2 * sizeof(void *)))
                    : NULL;
    if (block) {
        xfetch_operation **all = (void *)(block + count);
        call = (arrays){count, all, all + count, block};
    }

    while (kinds != 0) {
        unsigned now = store->methods.perform ? kinds : kinds & -kinds;
        perform_kinds(store, ops, now, &call);
        kinds &= ~now;
    }
    xf_free(&store->allocator, block);
}
