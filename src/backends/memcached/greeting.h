/* What is said first on a connection: the login, and the questions that tell whether the server
 * can keep leases and how large an item it takes. */
#ifndef XF_MEMCACHED_GREETING_H
#define XF_MEMCACHED_GREETING_H

#include "backends/memcached/session.h"

/* For xf_protocol. */
void xf_meta_greet(xf_pipeline *pipeline);

/* Makes `login` of xf_meta_shared, from malloc. It stays NULL when neither is given. */
xfetch_status xf_meta_login(const char *username, const char *password, char **login,
                            xfetch_error *error);

/* Whether the server's name may lead to several servers, and what to say if so. */
bool xf_meta_is_ambiguous(const xf_pipeline *pipeline);
#define XF_META_AMBIGUITY                                                                          \
    "the name has several addresses. If they are different servers, invalidations are lost: list " \
    "each server by a name of its own"

void xf_meta_refuse_without_cas(xf_pipeline *pipeline);

#endif
