/* Gives a result its tags, on the way to its commit. */
#ifndef XF_STORE_TAGGING_H
#define XF_STORE_TAGGING_H

#include "store/op.h"

/* A routine, for a commit with a result. It reads the tags and then the journal, and replaces
 * `op->result` with a record that carries them. As they say, it may make the result stale, or
 * change `op->commit` so that nothing is stored. */
void xf_tag_result(xf_op *op);

/* Leaves `op->result` no time. It is not a routine. */
void xf_make_result_stale(xf_op *op);

#endif
