/* Performs requests with a backend's blocking methods, in as few calls as those allow. */
#ifndef XF_STORE_BLOCKING_H
#define XF_STORE_BLOCKING_H

#include "store/op.h"

/* Gives the `io` of each operation in the list its outcome. */
void xf_perform_blocking(const xf_store *store, const xf_link *ops);

#endif
