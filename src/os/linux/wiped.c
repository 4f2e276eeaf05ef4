#include "os/wiped.h"

#include <sys/mman.h>

void *xf_wiped_map(size_t size, bool *wipes) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    /* Some emulators accept any advice and follow none. Nonsense advice gives them away. */
    *wipes = madvise(memory, size, -1) != 0 && madvise(memory, size, MADV_WIPEONFORK) == 0;
    return memory;
}

void xf_wiped_unmap(void *memory, size_t size) {
    munmap(memory, size);
}
