/* Writes commands in RESP2.
 *
 * They are framed here and not by hiredis, whose formatter would copy each value into memory from
 * malloc. Every argument goes with its length, so keys and values stay data. */
#ifndef XF_REDIS_RESP_H
#define XF_REDIS_RESP_H

#include "backends/net/stream.h"

/* Starts a command of `count` arguments, of which the first are these, parted by spaces. */
void xf_resp_begin(xf_stream *stream, const char *words, size_t count);
void xf_resp_word(xf_stream *stream, const char *word);
void xf_resp_number(xf_stream *stream, uint64_t number);

/* One argument from two parts. A large `second` is lent to the stream, here and below. */
void xf_resp_joined(xf_stream *stream, xf_text first, xf_text second);

static inline void xf_resp_text(xf_stream *stream, xf_text text) {
    xf_resp_joined(stream, xf_text_of(""), text);
}

#endif
