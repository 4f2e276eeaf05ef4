/* The lines that memcached sends, parsed without I/O. A line is given without its CRLF, and may
 * hold any bytes. */
#ifndef XF_MEMCACHED_REPLY_H
#define XF_MEMCACHED_REPLY_H

#include "backends/net/text.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* No memcached stores more: its -I stops at 1 GiB. */
#define XF_META_MAX_VALUE_SIZE ((size_t)1 << 30)

typedef enum xf_meta_code {
    XF_META_MALFORMED = 0, /* also ERROR and CLIENT_ERROR: the stream has lost its place */
    XF_META_VALUE,         /* VA: `size` bytes and a CRLF follow */
    XF_META_DONE,          /* HD */
    XF_META_MISS,          /* EN */
    XF_META_NOT_STORED,    /* NS */
    XF_META_CHANGED,       /* EX */
    XF_META_NOT_FOUND,     /* NF */
    XF_META_END,           /* MN */
    XF_META_REFUSED        /* SERVER_ERROR: this command failed, and the next reply is in step */
} xf_meta_code;

typedef struct xf_meta_reply {
    xf_meta_code code;
    uint32_t stamp; /* the client flags; 0 when the line has none */
    size_t size;
    uint64_t cas;   /* 0 when the line has none */
    uint64_t ttl_s; /* XF_NEVER when the line has none, or the item never expires */
} xf_meta_reply;

xf_meta_reply xf_meta_parse(const char *line, size_t size);

/* A line of the reply to a classic `get`. VALUE counts as VA and gives `name`; END counts as MN. */
xf_meta_reply xf_meta_parse_classic(const char *line, size_t size, xf_text *name);

/* The reply to `version` as a number, such as 1006013 for 1.6.13; or 0 for other wording. */
unsigned xf_meta_parse_version(const char *line, size_t size);

/* What matters of `version` and `stats settings`. */
typedef struct xf_meta_settings {
    size_t item_size_max;
    uint64_t memory; /* all that the server has for items; 0 if it does not say */
    unsigned version;
    bool cas_enabled, never_evicts;
} xf_meta_settings;

/* Notes one line of `stats settings`. Returns false when it is not a STAT line. */
bool xf_meta_parse_setting(const char *line, size_t size, xf_meta_settings *settings);

#endif
