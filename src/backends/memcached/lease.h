/* Leases in items: the common rules applied to one, and the way to renew a large one without
 * moving it. No I/O and no clock.
 *
 * Every reader, of any release, takes an item to be no older than the server's countdown of its TTL
 * allows. Putting the TTL back to what the item was stored with therefore renews its lease, to
 * within a second. The holder must first know that the item is still its own, and what that TTL
 * was. Both are in the item's tag, which is kept in its client flags and can be read without the
 * value. Any other write of the item clears the tag. */
#ifndef XF_MEMCACHED_LEASE_H
#define XF_MEMCACHED_LEASE_H

#include "backends/common/rules.h"
#include "backends/memcached/item.h"

enum {
    XF_TAGGED_SIZE = 4096 /* a smaller record costs about as much to fetch as to ask about */
};

/* Makes an aged item what the operation would leave, and fills in the operation's outcome. `room`
 * is the largest record that the server takes. A stored record is borrowed from the operation. */
xf_change xf_item_apply(xf_item *item, size_t room, uint64_t now_ns, xfetch_operation *operation);

/* The client flags of an item that is stored for `ttl_s`. */
uint32_t xf_item_tag(const xf_item *item, uint64_t ttl_s);

/* The TTL that renews `lease` on an item with this tag, or 0 if the item does not hold such a
 * lease. One foreign tag in twenty million passes, so a commit never relies on this. */
uint64_t xf_tag_ttl_s(uint32_t tag, uint64_t ttl_left_s, const xfetch_lease *lease);

#endif
