/* The library's own keys, which it keeps in the backend beside the users'. Each is a prefix that no
 * text starts with, a letter for its kind, and a number in 16 hexadecimal digits.
 *
 * What they hold is a plain record with a random id, which is what a swap compares. Losing any of
 * them costs misses at most. */
#ifndef XF_STORE_RESERVED_H
#define XF_STORE_RESERVED_H

#include "store/op.h"

xf_key xf_reserved_key(const xf_store *store, xf_reserved_kind kind, uint64_t number,
                       char room[XF_RESERVED_KEY_SIZE]);

/* Gives an operation that holds nothing one of these keys, in place of its own. */
void xf_op_reserve(xf_op *op, xf_reserved_kind kind, uint64_t number);

/* Routines that write a value of `size` bytes, to be kept until `until_ns`, and leave its record in
 * `op->result`. The swap ends with XFETCH_BUSY if the key has changed since it was last fetched. */
void xf_reserved_set(xf_op *op, const void *value, size_t size, uint64_t until_ns);
void xf_reserved_swap(xf_op *op, const void *value, size_t size, uint64_t until_ns);

#endif
