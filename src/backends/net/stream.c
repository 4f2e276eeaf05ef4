/* A socket connects in non-blocking mode. From then on each call says MSG_DONTWAIT for itself, but
 * for xf_stream_await, which the kernel times. */
#include "backends/net/stream.h"

#include "base/clock.h"
#include "os/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

bool xf_stream_fail(xf_stream *stream, xf_fault fault, const char *format, ...) {
    if (!stream->fault || (stream->fault == XF_FAULT_CLOSED && fault == XF_FAULT_REFUSED)) {
        stream->fault = fault;
        va_list arguments;
        va_start(arguments, format);
        (void)vsnprintf(stream->cause, sizeof stream->cause, format, arguments);
        va_end(arguments);
    }
    return false;
}

bool xf_stream_fail_errno(xf_stream *stream, const char *step, int error) {
    xf_fault fault = error == ETIMEDOUT ? XF_FAULT_TIMEOUT : XF_FAULT_CLOSED;
    /* Since glibc 2.32, and in musl, strerror is thread-safe; before, for known errors. */
    return xf_stream_fail(stream, fault, "%s: %s", step, strerror(error));
}

/* ---- Output ---- */

static void empty_chunk(xf_output *chunk) {
    chunk->next = NULL;
    chunk->size = 0;
    chunk->sent = 0;
    chunk->loan = xf_text_of("");
}

static void drop_chunk(xf_stream *stream) {
    xf_output *chunk = stream->head;
    stream->head = chunk->next;
    if (chunk != &stream->first)
        xf_free(&stream->net->allocator, chunk);
    if (!stream->head) {
        stream->head = &stream->first;
        stream->tail = &stream->first;
        empty_chunk(&stream->first);
    }
}

/* The chunk to append to, or NULL after a failure. */
static xf_output *open_chunk(xf_stream *stream) {
    xf_output *tail = stream->tail;
    if (stream->fault)
        return NULL;
    if (tail->size < XF_STREAM_CHUNK_SIZE && tail->loan.size == 0)
        return tail;
    tail->next = xf_alloc(&stream->net->allocator, sizeof *tail);
    if (!tail->next) {
        xf_stream_fail(stream, XF_FAULT_MEMORY, "out of memory");
        return NULL;
    }
    empty_chunk(tail->next);
    stream->tail = tail->next;
    return stream->tail;
}

void xf_stream_copy_across(xf_stream *stream, const void *bytes, size_t size) {
    for (xf_text rest = {bytes, size}; rest.size > 0;) {
        xf_output *chunk = open_chunk(stream);
        if (!chunk)
            return;
        size_t part = (size_t)xf_min(rest.size, XF_STREAM_CHUNK_SIZE - chunk->size);
        memcpy(chunk->bytes + chunk->size, rest.data, part);
        chunk->size += part;
        stream->queued += part;
        rest = xf_text_skip(rest, part);
    }
}

void xf_stream_lend(xf_stream *stream, const void *bytes, size_t size) {
    if (size < XF_LARGE_SIZE) {
        xf_stream_copy(stream, bytes, size);
        return;
    }
    xf_output *chunk = open_chunk(stream);
    if (chunk) {
        chunk->loan = (xf_text){bytes, size};
        stream->queued += size;
        stream->loans_end = stream->queued;
    }
}

size_t xf_stream_write_socket(xf_stream *stream, const void *bytes, size_t size) {
    ssize_t sent = xf_stream_send(stream->socket, bytes, size);
    if (sent >= 0)
        return (size_t)sent;
    if (errno == EAGAIN || errno == EINTR)
        stream->wants_room = true;
    else
        xf_stream_fail_errno(stream, "connection lost", errno);
    return 0;
}

void xf_stream_flush(xf_stream *stream) {
    while (stream->written < stream->queued && !stream->fault) {
        xf_output *chunk = stream->head;
        bool own = chunk->sent < chunk->size;
        xf_text next =
            own ? xf_text_skip((xf_text){chunk->bytes, chunk->size}, chunk->sent) : chunk->loan;
        size_t sent = stream->cipher ? stream->cipher->write(stream, next.data, next.size)
                                     : xf_stream_write_socket(stream, next.data, next.size);
        if (sent == 0)
            return;
        stream->written += sent;
        if (own)
            chunk->sent += sent;
        else
            chunk->loan = xf_text_skip(chunk->loan, sent);
        if (chunk->sent == chunk->size && chunk->loan.size == 0)
            drop_chunk(stream);
    }
}

/* ---- Input ---- */

static size_t read_socket(xf_stream *stream, void *bytes, size_t size, int flags) {
    ssize_t got = recv(stream->socket, bytes, size, flags);
    if (got > 0)
        return (size_t)got;
    if (got == 0)
        xf_stream_fail(stream, XF_FAULT_CLOSED, "connection lost: the server closed it");
    else if (errno != EAGAIN && errno != EINTR)
        xf_stream_fail_errno(stream, "connection lost", errno);
    return 0;
}

size_t xf_stream_read_socket(xf_stream *stream, void *bytes, size_t size) {
    return read_socket(stream, bytes, size, MSG_DONTWAIT);
}

static size_t receive(xf_stream *stream, int flags) {
    xf_text kept = xf_stream_input(stream);
    memmove(stream->input, kept.data, kept.size);
    stream->input_start = 0;
    stream->input_end = kept.size;
    char *end = stream->input + kept.size;
    size_t room = XF_STREAM_INPUT_SIZE - kept.size;
    if (room == 0) {
        xf_stream_fail(stream, XF_FAULT_REFUSED, "a line of the reply is too long");
        return 0;
    }
    size_t got = stream->cipher ? stream->cipher->read(stream, end, room)
                                : read_socket(stream, end, room, flags);
    stream->input_end += got;
    return got;
}

size_t xf_stream_receive(xf_stream *stream) {
    return receive(stream, MSG_DONTWAIT);
}

size_t xf_stream_await(xf_stream *stream) {
    return receive(stream, 0);
}

/* ---- Life cycle ---- */

void xf_stream_init(xf_stream *stream, const xf_net *net, const xf_address *address) {
    memset(stream, 0, offsetof(xf_stream, first));
    stream->socket = -1;
    stream->net = net;
    stream->address = address;
    stream->head = &stream->first;
    stream->tail = &stream->first;
    empty_chunk(&stream->first);
}

static void close_socket(xf_stream *stream) {
    /* Forgotten first, so that a fork never finds a number that is free for reuse. */
    int socket = atomic_exchange(&stream->socket, -1);
    if (socket >= 0)
        close(socket);
}

int xf_stream_connected(xf_stream *stream) {
    uint64_t wait_us = stream->net->timeout_ms * 500;
    struct timeval wait = {(time_t)(wait_us / 1000000), (suseconds_t)(wait_us % 1000000)};
    int error = 0;
    socklen_t size = sizeof error;
    if (getsockopt(stream->socket, SOL_SOCKET, SO_ERROR, &error, &size) != 0)
        return errno;
    if (error)
        return error;
    if (setsockopt(stream->socket, SOL_SOCKET, SO_RCVTIMEO, &wait, sizeof wait) != 0 ||
        fcntl(stream->socket, F_SETFL, 0) != 0)
        return errno;
    return 0;
}

int xf_stream_connect(xf_stream *stream, const xf_endpoint *endpoint) {
    close_socket(stream);
    int family = endpoint->as.any.sa_family;
    int socket = xf_stream_open(family);
    if (socket < 0)
        return errno;
    struct stat identity;
    stream->inode = fstat(socket, &identity) == 0 ? identity.st_ino : 0;
    stream->socket = socket;
    if (family != AF_UNIX)
        xf_tcp_configure(socket);
    if (connect(socket, &endpoint->as.any, endpoint->size) == 0)
        return xf_stream_connected(stream);
    return errno == EINTR ? EINPROGRESS : errno;
}

void xf_stream_drop_output(const xf_stream *stream) {
    struct linger none = {.l_onoff = 1, .l_linger = 0};
    if (stream->socket >= 0)
        (void)setsockopt(stream->socket, SOL_SOCKET, SO_LINGER, &none, sizeof none);
}

void xf_stream_close(xf_stream *stream) {
    close_socket(stream);
    if (stream->cipher)
        stream->cipher->end(stream);
    while (stream->head != &stream->first || stream->first.next)
        drop_chunk(stream);
    xf_stream_init(stream, stream->net, stream->address);
}

void xf_stream_disown(xf_stream *stream) {
    struct stat identity;
    if (fstat(stream->socket, &identity) != 0 || !S_ISSOCK(identity.st_mode) ||
        identity.st_ino != stream->inode)
        stream->socket = -1;
    close_socket(stream);
}
