/* LMDB in the directory that is its address, for one thread. A get renews a read transaction, looks
 * the key up, checks its TTL and copies the value out, which is what a hit in shared memory does.
 */
#include "subject.h"

#include <lmdb.h>

typedef struct stored {
    uint64_t expiry_ns;
    char value[BENCH_VALUE_SIZE];
} stored;

static MDB_env *environment;
static MDB_dbi database;
static MDB_txn *reader;

static void require_ok(int code) {
    if (code != MDB_SUCCESS)
        bench_fail(mdb_strerror(code));
}

void subject_open(size_t capacity, const char *address) {
    require_ok(mdb_env_create(&environment));
    require_ok(mdb_env_set_mapsize(environment, (capacity + 1024) * 1024));
    require_ok(mdb_env_open(environment, address, MDB_NOSYNC | MDB_WRITEMAP | MDB_NOTLS, 0600));
    require_ok(mdb_txn_begin(environment, NULL, MDB_RDONLY, &reader));
    require_ok(mdb_dbi_open(reader, NULL, 0, &database));
    mdb_txn_reset(reader);
}

static void put(const bench_key *key, stored *item) {
    item->expiry_ns = bench_expiry_ns();
    MDB_txn *writer;
    require_ok(mdb_txn_begin(environment, NULL, 0, &writer));
    require_ok(mdb_put(writer, database, &(MDB_val){sizeof *key, (void *)key},
                       &(MDB_val){sizeof *item, item}, 0));
    require_ok(mdb_txn_commit(writer));
}

void subject_get(const bench_key *keys, size_t count) {
    for (const bench_key *key = keys; key < keys + count; key++) {
        stored item;
        MDB_val found;
        require_ok(mdb_txn_renew(reader));
        bool hit = mdb_get(reader, database, &(MDB_val){sizeof *key, (void *)key}, &found) == 0;
        if (hit)
            memcpy(&item, found.mv_data, found.mv_size);
        mdb_txn_reset(reader);
        if (!hit || item.expiry_ns < bench_coarse_ns()) {
            bench_compute(key, item.value);
            put(key, &item);
        }
        bench_read(key, item.value);
    }
}

void subject_set(const bench_key *key) {
    stored item;
    bench_write(key, item.value);
    put(key, &item);
}
