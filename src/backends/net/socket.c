/* A socket connects in non-blocking mode. From then on each call says MSG_DONTWAIT for itself, but
 * for xf_socket_await, which the kernel times: that makes a round trip two system calls. */
#include "backends/net/socket.h"

#include "base/clock.h"
#include "os/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

/* Returns 0 or an errno value. It always looks once, so a process that was stopped past its
 * deadline still finds the reply that came in time. */
static int wait_until(int socket, short events, uint64_t deadline_ns) {
    for (;;) {
        uint64_t left_ms = (xf_span(xf_now_ns(), deadline_ns) + XF_MS - 1) / XF_MS;
        struct pollfd watched = {.fd = socket, .events = events};
        int ready = poll(&watched, 1, (int)xf_min(left_ms, INT_MAX));
        if (ready > 0)
            return 0;
        if (ready < 0 && errno != EINTR)
            return errno;
        if (left_ms == 0)
            return ETIMEDOUT;
    }
}

bool xf_socket_wait(xf_connection *connection, short events) {
    int error = wait_until(connection->socket, events, connection->deadline_ns);
    return !error || xf_connection_fail_errno(connection, "no reply", error);
}

/* Returns 0 or an errno value. */
static int configure(int socket, int family, uint64_t timeout_ms) {
    if (family != AF_UNIX)
        xf_tcp_configure(socket);
    struct timeval timeout = {(time_t)(timeout_ms / 1000), (suseconds_t)(timeout_ms % 1000 * 1000)};
    if (setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) != 0 ||
        fcntl(socket, F_SETFL, 0) != 0)
        return errno;
    return 0;
}

/* Returns 0 or an errno value, and may leave a socket to close either way. */
static int connect_to(xf_connection *connection, const xf_endpoint *to, uint64_t deadline_ns) {
    int family = to->as.any.sa_family;
    int opened = xf_stream_open(family);
    if (opened < 0)
        return errno;
    struct stat identity;
    connection->inode = fstat(opened, &identity) == 0 ? identity.st_ino : 0;
    connection->socket = opened;

    int error = connect(opened, &to->as.any, to->size) == 0 ? 0 : errno;
    if (error == EINPROGRESS || error == EINTR) {
        socklen_t size = sizeof error;
        error = wait_until(opened, POLLOUT, deadline_ns);
        if (!error && getsockopt(opened, SOL_SOCKET, SO_ERROR, &error, &size) != 0)
            error = errno;
    }
    return error ? error : configure(opened, family, connection->net->timeout_ms);
}

bool xf_socket_connect(xf_connection *connection, const xf_endpoints *endpoints) {
    int error = EHOSTUNREACH;
    for (size_t i = 0; i < endpoints->count; i++) {
        /* An endpoint that swallows packets must leave time for the others. */
        uint64_t now_ns = xf_now_ns();
        uint64_t share_ns = xf_span(now_ns, connection->deadline_ns) / (endpoints->count - i);
        error = connect_to(connection, &endpoints->each[i], now_ns + share_ns);
        if (!error)
            return true;
        xf_socket_close(connection);
    }
    return xf_connection_fail_errno(connection, "cannot connect", error);
}

void xf_socket_close(xf_connection *connection) {
    /* Forgotten first, so that a fork never finds a number that is free for reuse. */
    int socket = atomic_exchange(&connection->socket, -1);
    if (socket >= 0)
        close(socket);
}

void xf_connection_disown(xf_connection *connection) {
    struct stat identity;
    if (fstat(connection->socket, &identity) != 0 || !S_ISSOCK(identity.st_mode) ||
        identity.st_ino != connection->inode)
        connection->socket = -1;
    xf_socket_close(connection);
}

static size_t receive(xf_connection *connection, void *bytes, size_t size, int flags) {
    ssize_t got = recv(connection->socket, bytes, size, flags);
    if (got > 0)
        return (size_t)got;
    if (got == 0)
        xf_connection_fail(connection, XF_FAILURE_CLOSED, "connection lost: the server closed it");
    else if (errno != EAGAIN && errno != EINTR)
        xf_connection_fail_errno(connection, "connection lost", errno);
    return 0;
}

size_t xf_socket_await(xf_connection *connection, void *bytes, size_t size) {
    return receive(connection, bytes, size, 0);
}

static size_t plain_read(xf_connection *connection, void *bytes, size_t size, short *events) {
    *events |= POLLIN;
    return receive(connection, bytes, size, MSG_DONTWAIT);
}

static size_t plain_write(xf_connection *connection, const void *bytes, size_t size,
                          short *events) {
    ssize_t sent = xf_stream_send(connection->socket, bytes, size);
    if (sent >= 0)
        return (size_t)sent;
    if (errno == EAGAIN || errno == EINTR)
        *events |= POLLOUT;
    else
        xf_connection_fail_errno(connection, "connection lost", errno);
    return 0;
}

const xf_transport xf_plain_transport = {.write = plain_write, .read = plain_read};
