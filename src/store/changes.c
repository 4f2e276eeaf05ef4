#include "store/changes.h"

static size_t stripe_of(uint64_t hash) {
    return (size_t)(hash >> 1) % XF_TAG_STRIPES;
}

static void note(xf_changes *changes, _Atomic uint64_t *latest) {
    uint64_t count = atomic_fetch_add(&changes->count, 1) + 1;
    uint64_t before = atomic_load(latest);
    while (before < count && !atomic_compare_exchange_weak(latest, &before, count))
        continue;
}

void xf_changes_note_tag(xf_changes *changes, uint64_t hash) {
    note(changes, &changes->of_tag[stripe_of(hash)]);
}

void xf_changes_note_all(xf_changes *changes) {
    note(changes, &changes->of_all);
}

bool xf_tags_unchanged_since(const xf_changes *changes, const void *record, size_t value_size,
                             uint64_t count) {
    xf_record_tags tags = xf_record_find_tags(record, value_size);
    for (size_t i = 0; i < tags.count; i++)
        if (atomic_load(&changes->of_tag[stripe_of(xf_record_tag_at(tags, i).hash)]) > count)
            return false;
    return true;
}
