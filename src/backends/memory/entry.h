/* An entry is one block of a chunk: this header, the key, padding, a front, and the record. The
 * store never changes those once readers can reach them.
 *
 * Most entries have no front. It holds a note of the record's object, a label that is the writer's
 * own, or both. A hit then reads one short run of cache lines, however long the record is. */
#ifndef XF_MEMORY_ENTRY_H
#define XF_MEMORY_ENTRY_H

#include "base/bytes.h"
#include "base/list.h"

#include <stdatomic.h>
#include <xfetch/object.h>

enum {
    XF_UNIT = 16, /* blocks are multiples of this, and keys and records are aligned to it */
    XF_LABEL_SIZE = 40,
    XF_MAX_USES = 3
};

/* The parts of an entry's marks. */
enum {
    XF_USES_LACKING = XF_MAX_USES, /* counts down */
    XF_HAS_OBJECT = 4,
    XF_HAS_LABEL = 8,
    XF_FRONT_SIZE = 0xf0
};

/* A number that is changed under one lock, and that other threads read without the lock to choose
 * where to work. It orders nothing, so every access is relaxed. */
typedef _Atomic int64_t xf_gauge;

static inline int64_t xf_gauge_read(const xf_gauge *gauge) {
    return atomic_load_explicit(gauge, memory_order_relaxed);
}

static inline void xf_gauge_set(xf_gauge *gauge, int64_t value) {
    atomic_store_explicit(gauge, value, memory_order_relaxed);
}

static inline void xf_gauge_add(xf_gauge *gauge, int64_t change) {
    xf_gauge_set(gauge, xf_gauge_read(gauge) + change);
}

/* Says which of its partition's lists has a block. */
typedef enum xf_block_place {
    XF_SMALL, /* the two queues of stored entries */
    XF_MAIN,
    XF_UNLISTED,   /* being prepared, or on its way out */
    XF_STILL_HELD, /* removed, but a reader still has it */
    XF_FREE_BLOCK
} xf_block_place;

/* The partition's lock guards the fields above `marks`. What a hit reads is last, by the key. */
typedef struct xf_entry {
    xf_link link;
    uint32_t stamp;        /* when it joined its queue, plus its laps (room.c) */
    uint16_t offset;       /* in units, from its chunk's first block */
    uint16_t units;        /* 0 in a chunk's last block */
    uint16_t units_before; /* of the previous block; 0 in a chunk's first */
    _Atomic uint8_t place;
    _Atomic uint8_t marks;
    _Atomic uint32_t references; /* the store's, and pins that are not hazard slots */
    uint32_t key_size, record_size;
    unsigned char key[];
} xf_entry;

/* Unless told that it may use this instruction, which every x86-64 accepts, a compiler asks for a
 * line to read. Another processor then keeps its copy, and the write waits for it after all. */
static inline void xf_prefetch_to_write(const void *address) {
#ifdef __x86_64__
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

static inline xf_entry *xf_entry_of(xf_link *link) {
    return XF_CONTAINER(link, xf_entry, link);
}

static inline size_t xf_whole_units(size_t size) {
    return (size + XF_UNIT - 1) & ~(size_t)(XF_UNIT - 1);
}

static inline size_t xf_block_size(size_t key_size, size_t record_size) {
    return xf_whole_units(sizeof(xf_entry) + xf_whole_units(key_size) + record_size);
}

static XF_ALWAYS_INLINE bool xf_entry_has_key(const xf_entry *entry, const void *key,
                                              size_t key_size) {
    return XF_LIKELY(entry->key_size == (uint32_t)key_size) &&
           xf_same_bytes(entry->key, key, key_size);
}

/* Relaxed, pairing with nothing: without the partition's lock, the place is only used as a hint. */
static inline xf_block_place xf_entry_place(const xf_entry *entry) {
    return (xf_block_place)atomic_load_explicit(&entry->place, memory_order_relaxed);
}

static inline void xf_entry_set_place(xf_entry *entry, xf_block_place place) {
    atomic_store_explicit(&entry->place, (uint8_t)place, memory_order_relaxed);
}

static inline bool xf_entry_is_queued(const xf_entry *entry) {
    return xf_entry_place(entry) <= XF_MAIN;
}

/* The count of uses is a hint that orders nothing, so it is relaxed and may lose an update. Every
 * update keeps the other marks, which are set before the entry is published. */
static inline unsigned xf_entry_marks(const xf_entry *entry) {
    return atomic_load_explicit(&entry->marks, memory_order_relaxed);
}

static inline void xf_entry_set_marks(xf_entry *entry, unsigned marks) {
    atomic_store_explicit(&entry->marks, (uint8_t)marks, memory_order_relaxed);
}

static inline unsigned xf_entry_uses(const xf_entry *entry) {
    return XF_MAX_USES - (xf_entry_marks(entry) & XF_USES_LACKING);
}

static inline void xf_entry_set_uses(xf_entry *entry, unsigned uses) {
    xf_entry_set_marks(entry, (xf_entry_marks(entry) | XF_USES_LACKING) - uses);
}

/* From the key to the record. */
static inline size_t xf_record_offset(size_t key_size, size_t marks) {
    return xf_whole_units(key_size) + (marks & XF_FRONT_SIZE);
}

static inline unsigned char *xf_entry_record(xf_entry *entry) {
    return entry->key + xf_record_offset(entry->key_size, xf_entry_marks(entry));
}

/* Counts a use, and returns the record. The count saturates, so a hot entry's line is only ever
 * read. If the marks are the `usual` ones, the record's address does not wait for them. */
static XF_ALWAYS_INLINE unsigned char *xf_entry_use(xf_entry *entry, size_t key_size,
                                                    unsigned usual) {
    unsigned marks = xf_entry_marks(entry);
    if (XF_LIKELY(marks == usual))
        return entry->key + xf_record_offset(key_size, usual);
    if (marks & XF_USES_LACKING)
        xf_entry_set_marks(entry, marks - 1);
    return entry->key + xf_record_offset(key_size, marks);
}

/* The label of a record whose entry has one. It is aligned for a word. */
static inline void *xf_label_of(const void *record) {
    return (char *)record - XF_LABEL_SIZE;
}

/* ---- Objects ---- */

/* What a record was decoded to. An entry has one reference for the store and one for each of its
 * own counted pins, so the object does not wait for the entry's block to be freed. */
typedef struct xf_object {
    xfetch_type type;
    void *pointer;
    size_t weight;
    bool bare; /* its record has no bytes to decode */
    atomic_size_t references;
    void (*unused)(struct xf_object *object); /* may run under any lock */
} xf_object;

/* It repeats what a hit needs, which saves waiting for one more cache line. */
typedef struct xf_object_note {
    xfetch_type type;
    void *pointer;
    xf_object *object;
} xf_object_note;

/* Both are harmless on NULL. */
static inline xf_object *xf_object_retain(xf_object *object) {
    if (object)
        atomic_fetch_add(&object->references, 1);
    return object;
}

static inline void xf_object_release(xf_object *object) {
    if (object && atomic_fetch_sub(&object->references, 1) == 1)
        object->unused(object);
}

/* The marks of an entry that has had all its uses. */
static inline unsigned xf_marks_for(bool has_object, bool has_label) {
    size_t front = has_object * sizeof(xf_object_note) + has_label * (size_t)XF_LABEL_SIZE;
    return (unsigned)xf_whole_units(front) | (has_object ? XF_HAS_OBJECT : 0) |
           (has_label ? XF_HAS_LABEL : 0);
}

static inline size_t xf_front_size(bool has_object, bool has_label) {
    return xf_marks_for(has_object, has_label) & XF_FRONT_SIZE;
}

static inline bool xf_entry_has_object(const xf_entry *entry) {
    return XF_UNLIKELY(xf_entry_marks(entry) & XF_HAS_OBJECT);
}

static inline xf_object_note *xf_entry_note(xf_entry *entry) {
    return (void *)(entry->key + xf_whole_units(entry->key_size));
}

static inline xf_object *xf_entry_object(xf_entry *entry) {
    return xf_entry_has_object(entry) ? xf_entry_note(entry)->object : NULL;
}

static inline size_t xf_entry_block_size(const xf_entry *entry) {
    return xf_block_size(entry->key_size, entry->record_size) +
           (xf_entry_marks(entry) & XF_FRONT_SIZE);
}

/* What the entry counts against memory_bytes. */
static inline size_t xf_entry_size(xf_entry *entry) {
    if (XF_LIKELY(!(xf_entry_marks(entry) & XF_FRONT_SIZE)))
        return xf_block_size(entry->key_size, entry->record_size);
    return xf_entry_block_size(entry) +
           (xf_entry_has_object(entry) ? xf_entry_note(entry)->object->weight : 0);
}

/* Adds a counted pin to an entry that cannot go meanwhile. xf_entry_release ends it. */
static inline void xf_entry_hold(xf_entry *entry) {
    xf_object_retain(xf_entry_object(entry));
    atomic_fetch_add(&entry->references, 1);
}

#endif
