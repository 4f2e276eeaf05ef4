#include "os/sharing.h"

#include "os/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(__GLIBC__)
#define LIBRARY "glibc"
#elif defined(__linux__)
#define LIBRARY "musl"
#else
#define LIBRARY "bsd"
#endif

const char *xf_robust_platform(void) {
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)
        return sizeof(void *) == 8 ? LIBRARY " 64-bit" : LIBRARY " 32-bit";
    return sizeof(void *) == 8 ? LIBRARY " 64-bit be" : LIBRARY " 32-bit be";
}

#ifdef __APPLE__

bool xf_robust_init(xf_robust_mutex *mutex) {
    (void)mutex;
    return false;
}

int xf_robust_lock(xf_robust_mutex *mutex, const xf_robust_mutex *model, uint64_t timeout_ns) {
    (void)mutex, (void)model, (void)timeout_ns;
    return ENOTSUP;
}

int xf_file_reserve(int fd, uint64_t size) {
    (void)fd, (void)size;
    return ENOTSUP;
}

#else

bool xf_robust_init(xf_robust_mutex *mutex) {
    pthread_mutexattr_t attributes;
    if (pthread_mutexattr_init(&attributes) != 0)
        return false;
    bool made = pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED) == 0 &&
                pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST) == 0 &&
                pthread_mutex_init(&mutex->mutex, &attributes) == 0;
    pthread_mutexattr_destroy(&attributes);
    return made;
}

/* glibc aborts on some kinds of mutex when their other fields make no sense. */
static bool same_kind(const xf_robust_mutex *mutex, const xf_robust_mutex *model) {
#ifdef __GLIBC__
    return mutex->mutex.__data.__kind == model->mutex.__data.__kind;
#else
    (void)mutex, (void)model;
    return true;
#endif
}

int xf_robust_lock(xf_robust_mutex *mutex, const xf_robust_mutex *model, uint64_t timeout_ns) {
    if (!same_kind(mutex, model))
        return EINVAL;
    int result = pthread_mutex_trylock(&mutex->mutex);
    if (result == EBUSY && timeout_ns > 0) {
        struct timespec deadline = xf_timespec(xf_clock_ns(CLOCK_REALTIME) + timeout_ns);
        result = pthread_mutex_timedlock(&mutex->mutex, &deadline);
    }
    if (result == EOWNERDEAD) {
        pthread_mutex_consistent(&mutex->mutex);
        return 0;
    }
    return result == EBUSY ? ETIMEDOUT : result;
}

int xf_file_reserve(int fd, uint64_t size) {
    if ((uint64_t)(off_t)size != size)
        return EFBIG;
    int result = EINTR;
    while (result == EINTR)
        result = posix_fallocate(fd, 0, (off_t)size);
    return result;
}

#endif

void xf_robust_unlock(xf_robust_mutex *mutex) {
    pthread_mutex_unlock(&mutex->mutex);
}

/* Reads the start of a file into zeroed `text`, and returns its length. */
static size_t read_text(const char *path, char *text, size_t room) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t length = read(fd, text, room - 1);
    close(fd);
    return length < 0 ? 0 : (size_t)length;
}

/* The file holds a random UUID. Its first 8 and last 12 digits are plenty. */
uint64_t xf_boot_id(void) {
    char text[37] = "";
    if (read_text("/proc/sys/kernel/random/boot_id", text, sizeof text) != sizeof text - 1)
        return 0;
    return strtoull(text, NULL, 16) << 32 ^ strtoull(text + 24, NULL, 16);
}

uint64_t xf_clock_offset(void) {
    char text[128] = "";
    read_text("/proc/self/timens_offsets", text, sizeof text);
    char *at = strstr(text, "boottime");
    if (!at)
        return 0;
    uint64_t seconds = (uint64_t)strtoll(at + strlen("boottime"), &at, 10);
    return 2 * (seconds * 1000000000 + strtoull(at, NULL, 10)) + 1;
}
