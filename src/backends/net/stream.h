/* The bytes of one connection: queued output and buffered input. Only xf_stream_await waits.
 *
 * Sending only queues. The first failure sticks and later calls do nothing, so a caller may queue
 * a whole request without checking. One thread uses a stream at a time. */
#ifndef XF_NET_STREAM_H
#define XF_NET_STREAM_H

#include "backends/net/net.h"
#include "backends/net/resolver.h"
#include "base/message.h"

#include <stdatomic.h>
#include <sys/types.h>

enum {
    XF_STREAM_CHUNK_SIZE = 16 << 10,
    XF_STREAM_INPUT_SIZE = 64 << 10,
    XF_LARGE_SIZE = 64 << 10 /* a value of this size is sent without a copy, and travels apart */
};

typedef enum xf_fault {
    XF_FAULT_NONE,
    XF_FAULT_CLOSED, /* by the peer, or by the network */
    XF_FAULT_TIMEOUT,
    XF_FAULT_REFUSED, /* the server said no, or made no sense */
    XF_FAULT_MEMORY
} xf_fault;

/* Output: bytes of its own, then bytes on loan. */
typedef struct xf_output {
    struct xf_output *next;
    size_t size, sent;
    xf_text loan;
    char bytes[XF_STREAM_CHUNK_SIZE];
} xf_output;

typedef struct xf_stream xf_stream;

/* What stands between a stream and its socket. Neither transfer waits: one that cannot go on
 * returns 0, and may set the stream's `wants_room` or fail it. */
typedef struct xf_cipher {
    size_t (*write)(xf_stream *stream, const void *bytes, size_t size);
    size_t (*read)(xf_stream *stream, void *bytes, size_t size);
    void (*end)(xf_stream *stream);
} xf_cipher;

struct xf_stream {
    const xf_net *net;
    const xf_address *address;
    const xf_cipher *cipher; /* NULL is plain */
    void *session;           /* the cipher's */

    atomic_int socket; /* -1 when closed; atomic for the sake of a forked child */
    ino_t inode;       /* tells the socket from a later descriptor with its number */
    bool wants_room;   /* a call could not go on until the socket is writable */
    xf_fault fault;
    char cause[200];

    uint64_t queued, written; /* bytes of output, since the stream was opened */
    uint64_t loans_end;       /* what `written` must reach before no bytes are on loan */
    xf_output *head, *tail;   /* `first` when nothing is queued */
    size_t input_start, input_end;
    xf_output first;
    char input[XF_STREAM_INPUT_SIZE];
};

/* For whoever speaks the protocol. */

/* Keeps the first fault and its printable cause, but lets a refusal replace the loss of the
 * connection, since a server that hangs up may have said why. Returns false. */
XF_PRINTF(3)
bool xf_stream_fail(xf_stream *stream, xf_fault fault, const char *format, ...);

/* The second queues a copy. The first is its slow path, for bytes that need another chunk. */
void xf_stream_copy_across(xf_stream *stream, const void *bytes, size_t size);

static inline void xf_stream_copy(xf_stream *stream, const void *bytes, size_t size) {
    xf_output *tail = stream->tail;
    if (size > XF_STREAM_CHUNK_SIZE - tail->size || tail->loan.size > 0 || stream->fault) {
        xf_stream_copy_across(stream, bytes, size);
        return;
    }
    memcpy(tail->bytes + tail->size, bytes, size);
    tail->size += size;
    stream->queued += size;
}

/* The same, but from XF_LARGE_SIZE up the bytes are borrowed. Only an exchange may lend, and its
 * bytes must stay until it is finished or written anew. */
void xf_stream_lend(xf_stream *stream, const void *bytes, size_t size);

/* What has arrived and is not consumed. The bytes stay in place, consumed or not, until `parse`
 * returns false. The stream fails if XF_STREAM_INPUT_SIZE bytes are left unconsumed. */
static inline xf_text xf_stream_input(const xf_stream *stream) {
    return (xf_text){stream->input + stream->input_start, stream->input_end - stream->input_start};
}

static inline void xf_stream_consume(xf_stream *stream, size_t size) {
    stream->input_start += size;
}

/* For the owner of the stream. */

void xf_stream_init(xf_stream *stream, const xf_net *net, const xf_address *address);

/* Starts to connect. Returns 0, EINPROGRESS, or another errno value. */
int xf_stream_connect(xf_stream *stream, const xf_endpoint *endpoint);

/* After EINPROGRESS, once the socket is writable. Returns 0 or an errno value. */
int xf_stream_connected(xf_stream *stream);

/* Fails the stream with the words for an errno value after `step`. Returns false. */
bool xf_stream_fail_errno(xf_stream *stream, const char *step, int error);

/* Writes as much of the output as the socket takes. */
void xf_stream_flush(xf_stream *stream);

/* Adds what has arrived to the input, and returns its size. */
size_t xf_stream_receive(xf_stream *stream);

/* The same, but it waits for up to half of timeout_ms. That saves a lone caller the poll, so a
 * round trip is two system calls. Not for TLS. */
size_t xf_stream_await(xf_stream *stream);

/* Has the close discard what the kernel has not delivered, and reset the connection. */
void xf_stream_drop_output(const xf_stream *stream);

/* Leaves it ready to connect again. Writes nothing to the peer. */
void xf_stream_close(xf_stream *stream);

/* In a forked child: closes the inherited socket, if its number still means that socket. */
void xf_stream_disown(xf_stream *stream);

/* The socket itself, for a cipher. They return 0 when they cannot go on, and on failure. */
size_t xf_stream_write_socket(xf_stream *stream, const void *bytes, size_t size);
size_t xf_stream_read_socket(xf_stream *stream, void *bytes, size_t size);

#endif
