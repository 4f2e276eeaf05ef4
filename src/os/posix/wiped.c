/* A fork handler zeroes the memory. A handler takes no argument, so the list of regions is global:
 * the only such state in the library. */
#include "os/wiped.h"

#include "base/list.h"

#include <pthread.h>
#include <stdalign.h>
#include <string.h>
#include <sys/mman.h>

typedef struct region {
    xf_link link;
    size_t size;
    alignas(max_align_t) unsigned char memory[];
} region;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static bool has_handlers;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* guards the list, also across a fork */
static xf_link regions = {&regions, &regions};

static void lock(void) {
    pthread_mutex_lock(&mutex);
}

static void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

static void wipe_and_unlock(void) {
    XF_LIST_EACH (link, &regions) {
        region *each = XF_CONTAINER(link, region, link);
        memset(each->memory, 0, each->size);
    }
    unlock();
}

static void add_handlers(void) {
    has_handlers = pthread_atfork(lock, unlock, wipe_and_unlock) == 0;
}

/* A child runs its handlers in the order of their installation, and the program's may use a cache.
 * Another constructor may still open one before this has run. */
__attribute__((constructor(101))) static void add_handlers_once(void) {
    pthread_once(&once, add_handlers);
}

void *xf_wiped_map(size_t size, bool *wipes) {
    add_handlers_once();
    region *made =
        mmap(NULL, sizeof *made + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (made == MAP_FAILED)
        return NULL;
    made->size = size;
    lock();
    xf_list_append(&regions, &made->link);
    unlock();
    *wipes = has_handlers;
    return made->memory;
}

void xf_wiped_unmap(void *memory, size_t size) {
    region *gone = XF_CONTAINER(memory, region, memory);
    lock();
    xf_list_remove(&gone->link);
    unlock();
    munmap(gone, sizeof *gone + size);
}
