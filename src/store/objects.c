#include "store/objects.h"

#include <unistd.h>

enum {
    STRIPES = 16,
    MOST_TYPES = 4 /* that one record keeps objects of */
};

/* An object that a type has made, or a pair that lets one record have those of several types. */
typedef struct box {
    xf_object object; /* with no pointer, it says that the bytes do not decode */
    struct xf_object_pool *pool;
    pid_t pid;
    atomic_bool ready; /* the pointer and the weight are final */
    unsigned types;
    struct box *first, *rest; /* of a pair, whose own type and pointer are those of `first` */
    struct box *next_unused;
} box;

typedef struct xf_listing {
    xf_link link;
    xf_key key;
    xf_view view;    /* which has the object */
    bool superseded; /* a later record's object has been kept, and must stay */
} xf_listing;

typedef struct stripe {
    alignas(
        XF_CACHE_LINE) xf_mutex mutex; /* guards the list, and giving its keys' entries objects */
    xf_link listings;
} stripe;

/* It lasts as long as any object does, which may be longer than the cache. */
typedef struct xf_object_pool {
    xf_owner owner;
    alignas(XF_CACHE_LINE) _Atomic(box *) unused; /* a stack */
    atomic_bool closed;
    stripe stripes[STRIPES];
} pool;

static box *box_of(xf_object *object) {
    return object ? XF_CONTAINER(object, box, object) : NULL;
}

/* ---- Destroying ---- */

static void destroy_if_ours(void *pointer, const xfetch_type *type, pid_t maker) {
    if (pointer && type->destroy && maker == getpid())
        type->destroy(pointer, type->user);
}

static void destroy(box *dead) {
    const xf_object *object = &dead->object;
    xf_owner *owner = &dead->pool->owner;
    if (dead->first) {
        xf_object_release(&dead->first->object);
        xf_object_release(&dead->rest->object);
    } else {
        destroy_if_ours(object->pointer, &object->type, dead->pid);
    }
    xf_free(&owner->allocator, dead);
    xf_owner_release(owner);
}

/* The caller has a reference to the pool. */
XF_NOINLINE void xf_pool_tidy(pool *p) {
    while (atomic_load(&p->unused)) {
        int cancel_state = xf_cancel_hold();
        for (box *dead = atomic_exchange(&p->unused, NULL), *next; dead; dead = next) {
            next = dead->next_unused;
            destroy(dead);
        }
        xf_cancel_restore(cancel_state);
    }
}

/* Either this sees that the pool is closed, or the close sees the object. */
static void put_aside(xf_object *object) {
    box *dead = box_of(object);
    pool *p = dead->pool;
    atomic_fetch_add(&p->owner.references, 1);
    dead->next_unused = atomic_load(&p->unused);
    while (!atomic_compare_exchange_weak(&p->unused, &dead->next_unused, dead))
        continue;
    if (atomic_load(&p->closed))
        xf_pool_tidy(p);
    xf_owner_release(&p->owner);
}

/* Ends a pin that has a reference to `object`. */
static void release_and_tidy(xf_object *object, void (*release)(void *pin), void *pin) {
    xf_object_retain(object);
    release(pin);
    if (atomic_fetch_sub(&object->references, 1) > 1)
        return;
    pool *p = box_of(object)->pool;
    atomic_fetch_add(&p->owner.references, 1);
    put_aside(object);
    xf_pool_tidy(p);
    xf_owner_release(&p->owner);
}

void xf_release_typed_slot(void *slot) {
    xf_entry *entry = xf_slot_empty(slot);
    if (XF_UNLIKELY(entry))
        release_and_tidy(xf_entry_object(entry), xf_entry_release, entry);
}

void xf_release_typed_view(void *pin) {
    release_and_tidy(xf_pinned_object(xf_buffer_release, pin), xf_buffer_release, pin);
}

/* ---- The pool ---- */

static void forget_listings(pool *p) {
    for (stripe *s = p->stripes; s < p->stripes + STRIPES; s++) {
        s->mutex = (xf_mutex){0};
        xf_list_init(&s->listings);
    }
}

/* Returns NULL without memory. */
static pool *open_pool(xf_objects *objects) {
    pool *p = atomic_load(&objects->pool);
    const xf_allocator *allocator = &objects->kept->records->env->allocator;
    pool *made = p ? NULL : xf_alloc_lines(allocator, sizeof *made);
    if (!made)
        return p;
    made->owner = (xf_owner){*allocator, 1};
    forget_listings(made);
    atomic_store(&objects->kept->has_objects, true);
    if (atomic_compare_exchange_strong(&objects->pool, &p, made))
        return made;
    xf_owner_release(&made->owner);
    return p;
}

void xf_objects_after_fork(xf_objects *objects) {
    if (atomic_load(&objects->pool))
        forget_listings(atomic_load(&objects->pool));
}

void xf_objects_empty(xf_objects *objects) {
    xf_memory *records = objects->kept->records->backend->memory;
    if (!atomic_load(&objects->pool))
        return;
    if (records)
        xf_memory_clear(records);
    xf_kept_clear(objects->kept);
    xf_objects_tidy(objects);
}

void xf_objects_destroy(xf_objects *objects) {
    pool *p = atomic_load(&objects->pool);
    if (!p)
        return;
    atomic_store(&p->closed, true);
    xf_pool_tidy(p);
    xf_owner_release(&p->owner);
}

/* ---- Boxes ---- */

/* With one reference; or NULL. */
static box *new_box(pool *p, const xfetch_type *type) {
    box *made = p ? xf_alloc(&p->owner.allocator, sizeof *made) : NULL;
    if (!made)
        return NULL;
    *made = (box){{.type = *type, .references = 1, .unused = put_aside}, p, getpid(), .types = 1};
    atomic_fetch_add(&p->owner.references, 1);
    return made;
}

/* A weight is capped where sums of it cannot wrap, and it still fits in no cache. */
static void fill(box *made, void *pointer, size_t weight) {
    made->object.pointer = pointer;
    made->object.weight = pointer ? (size_t)xf_min(weight, SIZE_MAX / 2 / MOST_TYPES) : 0;
    atomic_store(&made->ready, true);
}

static void decode(box *made, const xf_view *view) {
    const xfetch_type *type = &made->object.type;
    size_t weight = view->size;
    void *pointer =
        type->decode ? type->decode(xf_view_value(view), view->size, &weight, type->user) : NULL;
    fill(made, pointer, weight);
}

/* The one among a record's objects that has this type, or NULL. */
static box *of_type(xf_object *all, const xfetch_type *type) {
    box *at = box_of(all);
    while (at && !xf_same_type(&at->object.type, type))
        at = at->rest;
    return at;
}

void *xf_view_pointer(const xf_view *view, const xfetch_type *type) {
    const box *found = of_type(xf_view_object(view), type);
    return found && atomic_load(&found->ready) ? found->object.pointer : NULL;
}

/* A reference to what a record should have, if it has `others` and gains `one`. */
static xf_object *combine(box *one, box *others) {
    box *pair = others && others->types < MOST_TYPES && one->types == 1
                    ? new_box(one->pool, &one->object.type)
                    : NULL;
    xf_object_retain(&one->object);
    if (!pair)
        return &one->object;
    xf_object_retain(&others->object);
    pair->first = one;
    pair->rest = others;
    pair->types += others->types;
    fill(pair, one->object.pointer, 0);
    pair->object.weight = one->object.weight + others->object.weight;
    return &pair->object;
}

/* ---- Listings ---- */

static stripe *lock_stripe(pool *p, xf_key key) {
    stripe *s = &p->stripes[key.hash % STRIPES];
    xf_lock(&s->mutex);
    return s;
}

/* A reference to the record's objects, if one of them has this type or they stand for no bytes. */
static xf_object *find_kept(xf_objects *objects, xf_key key, const xfetch_type *type,
                            const xf_view *view) {
    xf_object *found = xf_kept_object(objects->kept, key, view);
    if (!found || found->bare || of_type(found, type))
        return found;
    xf_object_release(found);
    return NULL;
}

/* The same, with the stripe's mutex, for those that are listed too. */
static xf_object *find_any(xf_objects *objects, stripe *s, xf_key key, const xfetch_type *type,
                           const xf_view *view) {
    XF_LIST_EACH (link, &s->listings) {
        const xf_listing *listing = XF_CONTAINER(link, xf_listing, link);
        xf_object *listed = xf_view_object(&listing->view);
        if (listing->key.hash == key.hash && of_type(listed, type) &&
            xf_views_agree(&listing->view, view))
            return xf_object_retain(listed);
    }
    return find_kept(objects, key, type, view);
}

/* A key has room for the objects of one record. Decodes of older ones that are still running must
 * not take it. The order of the list counts as well as the ids, since hosts' clocks differ. */
static void supersede_decodes(stripe *s, const xf_listing *listing) {
    XF_LIST_EACH (link, &s->listings) {
        xf_listing *earlier = XF_CONTAINER(link, xf_listing, link);
        if (earlier == listing)
            break;
        earlier->superseded |= earlier->key.hash == listing->key.hash &&
                               !atomic_load(&box_of(xf_view_object(&earlier->view))->ready) &&
                               xf_view_id(&earlier->view) < xf_view_id(&listing->view);
    }
}

/* Moves an object from the list to its record's entry, which another writer may replace meanwhile.
 */
static void unlist(xf_objects *objects, xf_listing *listing, bool keeps, uint64_t now_ns) {
    box *own = box_of(xf_view_object(&listing->view));
    stripe *s = lock_stripe(own->pool, listing->key);
    if (keeps)
        supersede_decodes(s, listing);
    xfetch_status status = keeps && !listing->superseded ? XFETCH_BUSY : XFETCH_OK;
    while (status == XFETCH_BUSY) {
        xf_object *others = xf_kept_object(objects->kept, listing->key, &listing->view);
        xf_object *all = of_type(others, &own->object.type) ? NULL : combine(own, box_of(others));
        status = all ? xf_keep_object(objects->kept, listing->key, &listing->view, all, now_ns)
                     : XFETCH_OK;
        xf_object_release(all);
        xf_object_release(others);
    }
    xf_list_remove(&listing->link);
    xf_unlock(&s->mutex);
    if (status == XFETCH_TOO_LARGE)
        XF_REPORT(objects->kept->records->env, too_large, listing->key,
                  "its object does not fit in memory_bytes, and is decoded for each get");
}

struct xf_listing *xf_objects_list(xf_objects *objects, xf_key key, xf_view *result) {
    pool *p = atomic_load(&objects->pool);
    xf_listing *listing = xf_alloc(&p->owner.allocator, sizeof *listing);
    if (!listing || !xf_view_share(&p->owner.allocator, result, &listing->view)) {
        xf_free(&p->owner.allocator, listing);
        return NULL;
    }
    listing->key = key;
    listing->superseded = false;
    stripe *s = lock_stripe(p, key);
    xf_list_append(&s->listings, &listing->link);
    xf_unlock(&s->mutex);
    return listing;
}

XF_NOINLINE void xf_objects_unlist(xf_objects *objects, xf_listing *listing, bool stored,
                                   uint64_t now_ns) {
    unlist(objects, listing, stored, now_ns);
    xf_view_drop(&listing->view);
    xf_free(&objects->kept->records->env->allocator, listing);
}

/* ---- Decoding ---- */

static bool give(xf_objects *objects, xf_view *view, xf_object *object) {
    return xf_view_give(view, &objects->kept->records->env->allocator, object);
}

xf_decoding xf_objects_find(xf_objects *objects, xf_key key, const xfetch_type *type,
                            xf_view *view) {
    xf_object *all = xf_view_object(view);
    if (!all || !(all->bare || of_type(all, type))) {
        all = find_kept(objects, key, type, view);
        if (!all)
            return XF_UNDECODED;
        if (!give(objects, view, all))
            return XF_UNUSABLE;
    }
    const box *found = of_type(all, type);
    if (found && !atomic_load(&found->ready))
        return XF_DECODING;
    return found && found->object.pointer ? XF_DECODED : XF_UNUSABLE;
}

bool xf_objects_decode(xf_objects *objects, xf_key key, const xfetch_type *type, xf_view *view,
                       bool may_wait, uint64_t now_ns) {
    pool *p = open_pool(objects);
    if (!p)
        return false;
    stripe *s = lock_stripe(p, key);
    xf_object *found = may_wait ? find_any(objects, s, key, type, view) : NULL;
    box *made = found ? NULL : new_box(p, type);
    bool given = (found || made) && give(objects, view, found ? found : &made->object);
    xf_listing listing = {.key = key, .view = *view};
    if (given && made)
        xf_list_append(&s->listings, &listing.link);
    xf_unlock(&s->mutex);
    if (!given || !made)
        return given;
    decode(made, view);
    unlist(objects, &listing, true, now_ns);
    if (!made->object.pointer)
        XF_REPORT(objects->kept->records->env, damaged, key,
                  "ignoring a value that does not decode");
    return true;
}

/* ---- Results ---- */

void xf_given_drop(xf_given *given, const xfetch_type *type) {
    void *pointer = given->pointer;
    given->pointer = NULL;
    destroy_if_ours(pointer, type, given->pid);
}

xfetch_status xf_objects_make(xf_objects *objects, const xfetch_type *type, xf_view *result,
                              xf_given *given, bool bare) {
    box *made = new_box(open_pool(objects), type);
    if (!made) {
        xf_given_drop(given, type);
        return XFETCH_NO_MEMORY;
    }
    made->object.bare = bare;
    if (given->pointer) {
        made->pid = given->pid;
        fill(made, given->pointer, given->weight);
        given->pointer = NULL;
    } else {
        decode(made, result);
    }
    if (!give(objects, result, &made->object))
        return XFETCH_NO_MEMORY;
    return made->object.pointer ? XFETCH_OK : XFETCH_RECOMPUTE_FAILED;
}
