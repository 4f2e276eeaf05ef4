/* The operations as commands: a plain HGET to read, and one script for everything else. */
#ifndef XF_REDIS_COMMANDS_H
#define XF_REDIS_COMMANDS_H

#include "backends/redis/peer.h"

/* Commands that are routed, resent and timed as an operation is, but that run another script. */
typedef enum xf_variant {
    XF_VARIANT_NONE,
    XF_VARIANT_PLANT,   /* a set for `clear`, which a full server does not refuse */
    XF_VARIANT_DISCARD, /* a remove for `clear`, which spares another program's data */
    XF_VARIANT_INSPECT  /* a get that is part of an xf_inspecting */
} xf_variant;

typedef struct xf_inspecting {
    xfetch_operation get;
    xfetch_inspection *inspection;
} xf_inspecting;

typedef struct xf_command {
    xfetch_operation *operation;
    xf_variant variant;
    xfetch_record restamped; /* sent in place of the operation's record, if it has data */
    bool too_large;          /* the server refused its record unread: it goes again without one */
} xf_command;

void xf_command_write(xf_pipeline *pipeline, const xf_command *command);

/* Takes the session's reply, which is any but an error, or for a get WRONGTYPE, and fills in the
 * operation's outcome. Returns false when the reply makes no sense. */
bool xf_command_read(const xf_pipeline *pipeline, const xf_command *command);

#endif
