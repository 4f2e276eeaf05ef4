/* Memory that reads as zeroes in the child of a fork. */
#ifndef XF_OS_WIPED_H
#define XF_OS_WIPED_H

#include <stdbool.h>
#include <stddef.h>

/* Returns zeroed memory, or NULL. Sets `wipes` to false if a fork will leave it as it is, which
 * happens on Linux before 4.14 and under some emulators. */
void *xf_wiped_map(size_t size, bool *wipes);
void xf_wiped_unmap(void *memory, size_t size);

#endif
