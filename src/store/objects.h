/* The objects that records are decoded to.
 *
 * An object is counted, and is shared by the entry in memory that has its record and by the views
 * that have been given it (view.h). kept.h finds that entry, and makes one if the backend's record
 * has no copy. A record is recognised by its id and its bytes, so two never get each other's object
 * even if a clock gives them the same id.
 *
 * While an object is being decoded, or its result is on its way to a backend, no entry has it. It
 * is listed here meanwhile, so that nobody decodes that record again.
 *
 * The last reference may go under any lock, and on any thread. The object then waits here until a
 * call ends, where user code may run. */
#ifndef XF_STORE_OBJECTS_H
#define XF_STORE_OBJECTS_H

#include "store/kept.h"

#include <sys/types.h>

/* Zeroed but for `kept`, it is ready. It allocates nothing until a type is used. */
typedef struct xf_objects {
    xf_kept *kept;
    _Atomic(struct xf_object_pool *) pool;
} xf_objects;

void xf_objects_after_fork(xf_objects *objects);

/* Destroys all that no value holds, while `destroy` can still call the cache. */
void xf_objects_empty(xf_objects *objects);

/* Once the tables are gone. From then on an object is destroyed with its last value. */
void xf_objects_destroy(xf_objects *objects);

void xf_pool_tidy(struct xf_object_pool *pool);

/* Destroys the objects that wait for it. It runs user code, with cancellation held. */
static inline void xf_objects_tidy(xf_objects *objects) {
    struct xf_object_pool *pool = atomic_load(&objects->pool);
    if (XF_UNLIKELY(pool))
        xf_pool_tidy(pool);
}

/* ---- Stored records ---- */

typedef enum xf_decoding {
    XF_UNDECODED,
    XF_DECODING, /* on another thread; ask again later */
    XF_DECODED,
    XF_UNUSABLE /* its bytes do not decode, or there is no memory */
} xf_decoding;

/* Gives a view of a value its object of this type, if the process has one. It runs no user code. */
xf_decoding xf_objects_find(xf_objects *objects, xf_key key, const xfetch_type *type,
                            xf_view *view);

/* Decodes the view's value, unless it `may_wait` and another thread has begun to. Returns false
 * without memory. Otherwise xf_objects_find no longer says XF_UNDECODED. */
bool xf_objects_decode(xf_objects *objects, xf_key key, const xfetch_type *type, xf_view *view,
                       bool may_wait, uint64_t now_ns);

/* ---- Results ---- */

/* An object that a callback has made. */
typedef struct xf_given {
    void *pointer; /* NULL if there is none */
    size_t weight;
    pid_t pid; /* a child that the callback forks must not destroy it */
} xf_given;

void xf_given_drop(xf_given *given, const xfetch_type *type);

/* Gives a result the object that its callback has made, which it takes over even when it fails.
 * Without one it decodes the bytes, and gives XFETCH_RECOMPUTE_FAILED if they are of no use. It
 * takes no lock, so a child that a callback has forked may call it. */
xfetch_status xf_objects_make(xf_objects *objects, const xfetch_type *type, xf_view *result,
                              xf_given *given, bool bare);

/* Lists a result's object before its commit to a backend. Returns NULL without memory. */
struct xf_listing *xf_objects_list(xf_objects *objects, xf_key key, xf_view *result);

/* Ends that, and keeps the object if the result has been `stored`. */
void xf_objects_unlist(xf_objects *objects, struct xf_listing *listing, bool stored,
                       uint64_t now_ns);

/* ---- Values ---- */

static XF_ALWAYS_INLINE bool xf_same_type(const xfetch_type *a, const xfetch_type *b) {
    return XF_LIKELY(a->decode == b->decode) && XF_LIKELY(a->destroy == b->destroy) &&
           XF_LIKELY(a->user == b->user);
}

/* The object of this type that a view has been given, or NULL. */
void *xf_view_pointer(const xf_view *view, const xfetch_type *type);

/* How a value with an object ends its pin, which is a slot or a view's. Both mark it as such a
 * value, and destroy the object if they were the last to need it. */
void xf_release_typed_slot(void *slot);
void xf_release_typed_view(void *pin);

#endif
