/* A descriptor by which any thread can wake one that is in poll(). No call blocks. A forked child
 * shares it with the parent, and may only close it. */
#ifndef XF_OS_WAKEUP_H
#define XF_OS_WAKEUP_H

#include <stdbool.h>

typedef struct xf_wakeup {
    int read_fd, write_fd; /* the same on Linux */
} xf_wakeup;

/* Returns false, with errno set, when descriptors have run out. */
bool xf_wakeup_open(xf_wakeup *wakeup);
void xf_wakeup_close(xf_wakeup *wakeup);

static inline int xf_wakeup_fd(const xf_wakeup *wakeup) {
    return wakeup->read_fd;
}

/* Makes the descriptor readable until the next xf_wakeup_clear. */
void xf_wakeup_signal(const xf_wakeup *wakeup);

/* Clear before looking for work, or a signal between the two is lost. */
void xf_wakeup_clear(const xf_wakeup *wakeup);

#endif
