#ifndef XF_OS_POSIX_DESCRIPTOR_H
#define XF_OS_POSIX_DESCRIPTOR_H

#include <fcntl.h>

/* Makes a new descriptor non-blocking and close-on-exec. macOS cannot do that as it opens one, so a
 * program that another thread starts at this moment inherits it. */
static inline void xf_descriptor_configure(int fd) {
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    fcntl(fd, F_SETFL, O_NONBLOCK);
}

#endif
