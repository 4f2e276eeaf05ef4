/* The calls on a stream socket that differ among systems. A failure is -1, with errno set. */
#ifndef XF_OS_STREAM_H
#define XF_OS_STREAM_H

#include <sys/socket.h>
#include <sys/types.h>

/* Opens a socket that is non-blocking and closed on exec. */
int xf_stream_open(int family);

/* Neither blocks nor raises SIGPIPE. */
static inline ssize_t xf_stream_send(int fd, const void *bytes, size_t size) {
    return send(fd, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* Turns Nagle's delay off and keepalive on. That keeps an idle connection known to firewalls, and
 * finds a peer that has vanished within 45 seconds. */
void xf_tcp_configure(int fd);

#endif
