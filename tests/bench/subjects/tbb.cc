// oneTBB's concurrent_hash_map: sized in advance, unbounded, with values inside its nodes and read
// under its shared lock.
#include "subject.h"

#include <oneapi/tbb/concurrent_hash_map.h>

namespace {

struct Entry {
    uint64_t expiry_ns;
    char value[BENCH_VALUE_SIZE];
};

struct HashCompare {
    static size_t hash(const bench_key &key) {
        return bench_hash(&key);
    }
    static bool equal(const bench_key &a, const bench_key &b) {
        return bench_equal(&a, &b);
    }
};

using Map = tbb::concurrent_hash_map<bench_key, Entry, HashCompare>;
Map map; // NOLINT(cert-err58-cpp): a subject that cannot allocate it should end.

bool hit(const bench_key *key) {
    uint64_t now_ns = bench_coarse_ns();
    Map::const_accessor found;
    if (!map.find(found, *key) || found->second.expiry_ns <= now_ns)
        return false;
    bench_read(key, found->second.value);
    return true;
}

} // namespace

void subject_open(size_t capacity, const char *) {
    map.rehash(capacity);
}

void subject_get(const bench_key *keys, size_t count) {
    for (const bench_key *key = keys; key < keys + count; key++)
        if (!hit(key))
            subject_set(key);
}

void subject_set(const bench_key *key) {
    Map::accessor entry;
    map.insert(entry, *key);
    entry->second.expiry_ns = bench_expiry_ns();
    bench_compute(key, entry->second.value);
}
