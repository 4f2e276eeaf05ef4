/* Cuts a connection's input into replies, and leaves each in the session. */
#ifndef XF_MEMCACHED_INPUT_H
#define XF_MEMCACHED_INPUT_H

#include "backends/memcached/session.h"

/* For xf_protocol. */
bool xf_meta_next_reply(xf_pipeline *pipeline);
void xf_meta_rest(xf_pipeline *pipeline);
void xf_meta_close(xf_pipeline *pipeline);

/* Fails the connection, and quotes the last reply's line. Returns false. */
bool xf_meta_reject(xf_pipeline *pipeline, const char *complaint);

/* Makes the last reply's value outlast its handler. Returns its bytes, or NULL without memory. */
const unsigned char *xf_meta_keep_value(xf_pipeline *pipeline, xfetch_record *owner);

#endif
