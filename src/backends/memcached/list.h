/* The list of servers, parsed from what people type. */
#ifndef XF_MEMCACHED_LIST_H
#define XF_MEMCACHED_LIST_H

#include "backends/net/address.h"

/* Takes the next address off a list, skipping empty ones. Returns false at the end. */
bool xf_meta_next_address(xf_text *list, xf_text *address);

xfetch_status xf_meta_parse_address(xf_text text, xf_address *address, xfetch_error *error);

#endif
