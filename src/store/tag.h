/* A tag's own key. It holds two random nonces, which records copy. Invalidating the tag removes the
 * key, so that no record's hard nonce matches again. Expiring it replaces the soft nonce. The key
 * is only ever changed by a swap, since a plain write could bring back a nonce that was removed. */
#ifndef XF_STORE_TAG_H
#define XF_STORE_TAG_H

#include "store/op.h"

typedef struct xf_tag_key {
    uint64_t hard, soft; /* 0 when there is no such key */
    uint64_t expired_ns; /* when `soft` was last replaced */
    const void *name;
    size_t name_size;
} xf_tag_key;

/* Reads the record of a tag's key, which may be empty. The name points into it. */
xf_tag_key xf_tag_key_of(const xf_view *view);

/* The rest are routines, for an operation on a tag's key. */

/* Reads it into `op->view`, once any unconfirmed write of it has been made good. */
void xf_tag_read(xf_op *op);

/* The same for a child of a commit, about `op->tag`. It makes sure that the key outlives the
 * parent's result, and creates it unless the tag was inherited. */
void xf_tag_ensure(xf_op *op);

/* Invalidates or expires the tag with this hash, as `op->mutation` says. */
void xf_tag_write(xf_op *op, uint64_t hash);

#endif
