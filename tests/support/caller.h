/* Calls made on threads of their own. Each copies the fixture's policy as it starts. */
#ifndef SUPPORT_CALLER_H
#define SUPPORT_CALLER_H

#include "support/fixture.h"

typedef struct caller caller;

struct caller {
    fixture *f;
    xfetch_cache *cache;
    xfetch_policy policy;
    const char *key;
    answer (*call)(caller *self);
    answer got; /* XFETCH_CANCELLED if the thread ends before the call returns */
    atomic_bool returned;
    pthread_t thread;
    key_name key_storage;
};

caller *start_call(fixture *f, xfetch_cache *cache, const char *key, answer (*call)(caller *self));
caller *start_get(fixture *f, const char *key);
caller *start_get_on(fixture *f, xfetch_cache *cache, const char *key);
caller *start_refresh(fixture *f, const char *key);
caller *start_close(fixture *f);

/* A get that has reached the origin, and is held there until origin_let_go. */
caller *start_leader(fixture *f, const char *key);
/* A get that is waiting. */
caller *start_waiter(fixture *f, const char *key);
caller *start_waiter_on(fixture *f, xfetch_cache *cache, const char *key);

/* Has a get or a write stop before its nth operation on the backend, until `tap.before_nth` is
 * opened. Returns NULL, with the call finished, if it makes fewer than that. */
caller *start_until_operation(fixture *f, long nth, const char *key, answer (*call)(caller *self));
answer call_get(caller *self);

/* Joins the thread and frees the caller. */
answer finish(caller *self);

#endif
