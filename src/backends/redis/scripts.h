/* The Lua in scripts/, which the build embeds. */
#ifndef XF_REDIS_SCRIPTS_H
#define XF_REDIS_SCRIPTS_H

#include <stddef.h>

typedef enum xf_script_id {
    XF_SCRIPT_ACQUIRE,
    XF_SCRIPT_RENEW,
    XF_SCRIPT_COMMIT,
    XF_SCRIPT_SET,
    XF_SCRIPT_REMOVE,
    XF_SCRIPT_EXPIRE,
    XF_SCRIPT_SWAP,
    XF_SCRIPT_APPEND,
    XF_SCRIPT_FORGET,
    XF_SCRIPT_PLANT,
    XF_SCRIPT_DISCARD,
    XF_SCRIPT_INSPECT
} xf_script_id;

/* What they answer; prelude.lua has the same list. */
enum {
    XF_SCRIPT_OK = 1,
    XF_SCRIPT_FOUND,
    XF_SCRIPT_BACKOFF,
    XF_SCRIPT_HELD,
    XF_SCRIPT_LOST
};

typedef struct xf_script {
    char sha[41];
    const unsigned char *text;
    size_t size;
} xf_script;

extern const xf_script xf_scripts[];

#endif
