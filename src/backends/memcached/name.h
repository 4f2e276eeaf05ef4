/* Where a key lives: its name in memcached, and the server that has it. Both are part of the stored
 * format, which docs/format.md specifies. */
#ifndef XF_MEMCACHED_NAME_H
#define XF_MEMCACHED_NAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    XF_NAME_MAX_SIZE = 250,
    XF_NAME_MAX_PREFIX_SIZE = 64 /* before escaping, which may triple it */
};

typedef struct xf_name {
    size_t size;
    bool hashed; /* then the item carries the key, since two keys may share the name */
    char text[XF_NAME_MAX_SIZE];
} xf_name;

/* `size` is XF_NAME_MAX_PREFIX_SIZE at most. */
void xf_name_prefix(xf_name *prefix, const char *text, size_t size);
void xf_name_of(xf_name *name, const xf_name *prefix, const void *key, size_t key_size);

/* Two kinds of item belong to no key: a holder's note, and a part of a record. No key has these
 * names, since they are shorter than a hashed one. */
xf_name xf_name_of_note(const xf_name *prefix, uint64_t token);
xf_name xf_name_of_part(const xf_name *prefix, uint64_t nonce, size_t index);

/* A server's identity for xf_name_server. */
uint64_t xf_name_server_seed(const char *address);

/* Rendezvous hashing: the order of the servers does not matter, and adding or removing one moves
 * only its own share of the keys. */
size_t xf_name_server(const xf_name *name, const uint64_t *seeds, size_t count);

#endif
