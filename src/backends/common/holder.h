/* Says which process holds a lease, for backends to store beside its token. */
#ifndef XF_COMMON_HOLDER_H
#define XF_COMMON_HOLDER_H

#include <xfetch/inspect.h>

/* This process, with `held_ms` 0. It makes system calls, so call it at open and after a fork. */
xfetch_holder xf_this_holder(void);

/* Sets the host from stored bytes, which may be too many and need not end in a zero. */
void xf_holder_set_host(xfetch_holder *holder, const void *name, size_t size);

#endif
