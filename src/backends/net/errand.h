/* Keeps a fork or an exit from meeting one of our threads inside code that is not ours.
 *
 * A forked child inherits every lock as it was, and nobody will free one that the resolver, OpenSSL
 * or a hook held on another thread. So each call of those is made as an errand, and a fork
 * waits until all errands have ended. A handler takes no argument, so the state is global. */
#ifndef XF_NET_ERRAND_H
#define XF_NET_ERRAND_H

#include <stdbool.h>

typedef enum xf_errand {
    /* OpenSSL, which never waits. An exit waits for it too, since OpenSSL then frees its state. */
    XF_ERRAND_TLS,
    /* A lookup or a hook. After a second it is taken to be waiting for the network, with no lock
     * held, and no longer holds a fork up. */
    XF_ERRAND_SLOW,
    XF_ERRANDS
} xf_errand;

/* Each installs its handlers, once. Call the second after OpenSSL has installed its own. */
void xf_errands_guard_forks(void);
void xf_errands_guard_exit(void);

/* Waits out a fork. Returns false, and begins none, for TLS once the process is exiting. */
bool xf_errand_begin(xf_errand errand);
void xf_errand_end(xf_errand errand);

/* Whether this process comes from a fork that cut a slow errand short. */
bool xf_errand_was_cut(void);

#endif
