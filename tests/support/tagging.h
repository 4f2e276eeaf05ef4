/* An origin whose keys say how their values are built.
 *
 *     "row#a#b"     names the tags "a" and "b"
 *     "page>row#a"  gets "row#a" from the fixture's cache, and gives that key's value as its own
 *     "page>x+y"    gets "x" and then "y"
 *
 * All this happens after origin_hold would stop the call, so a held call has named no tag yet. */
#ifndef SUPPORT_TAGGING_H
#define SUPPORT_TAGGING_H

#include "support/fixture.h"

/* Reopens the cache with `config.tags`, and installs build_from_key as the origin's script. */
void reopen_with_tags(fixture *f);
int build_from_key(xfetch_job *job, void *fixture);

/* A callback passes this latch last, if its key starts with '!'. */
extern latch after_building;

/* These two assert that they succeed. */
void invalidate_tag(xfetch_cache *cache, const char *tag);
void expire_tag(xfetch_cache *cache, const char *tag);

#endif
