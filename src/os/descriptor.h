/* What every descriptor that the library keeps goes through when it is opened. */
#ifndef XF_OS_DESCRIPTOR_H
#define XF_OS_DESCRIPTOR_H

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* In a program that has closed its standard streams, a new descriptor takes the number of one. What
 * the program printed would then go into a region, or to a server as commands. This returns the
 * descriptor under a safe number, or -1. It passes -1 on. */
static inline int xf_descriptor_raise(int fd) {
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    int raised = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int code = errno;
    close(fd);
    errno = code;
    return raised;
}

/* The same, and makes it non-blocking and close-on-exec. macOS cannot do that as it opens one, so a
 * program that another thread starts at this moment inherits it. */
static inline int xf_descriptor_configure(int fd) {
    fd = xf_descriptor_raise(fd);
    if (fd >= 0) {
        fcntl(fd, F_SETFD, FD_CLOEXEC);
        fcntl(fd, F_SETFL, O_NONBLOCK);
    }
    return fd;
}

#endif
