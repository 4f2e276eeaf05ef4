/* The xfetch command. xfetch.1 is its manual. It reaches a cache through the public API alone. */
#ifndef XF_COMMAND_COMMAND_H
#define XF_COMMAND_COMMAND_H

#include "backends/net/text.h"
#include "base/message.h"

#include <xfetch/inspect.h>

enum {
    EXIT_ABSENT = 1,
    EXIT_USAGE = 2,
    EXIT_FAILED = 3,
    EXIT_UNSUPPORTED = 4,
    /* `get` ends with its command's status, so it uses those of timeout(1) for its own. */
    EXIT_GET_TIMEOUT = 124,
    EXIT_GET_FAILED = 125,
    EXIT_CANNOT_RUN = 126,
    EXIT_NO_SUCH_COMMAND = 127,
    EXIT_SIGNALLED = 128 /* plus the signal's number */
};

typedef enum order {
    UNSORTED,
    BY_KEY,
    BY_SIZE,
    BY_TIME,
    BY_AGE
} order;

typedef struct texts {
    xf_text *items;
    size_t count;
} texts;

/* The command line, checked. */
typedef struct arguments {
    const struct action *action;
    const char *url;
    bool json;
    texts keys, tags;
    order order;
    uint64_t limit;
    xfetch_policy policy;
    char **command; /* ends with NULL */
} arguments;

/* Each returns the exit status. */
typedef int action_fn(xfetch_cache *cache, const arguments *a);
action_fn run_show, run_list, run_invalidate, run_expire, run_clear, run_check, run_get;

typedef struct action {
    const char *name;
    action_fn *run;
    const char *options;  /* the letters of those that it takes, besides the common ones */
    size_t fewest, most;  /* keys */
    const char *synopsis; /* of its operands */
} action;

/* arguments.c. It exits after --help, and on a mistake. It decodes keys in place. */
arguments read_arguments(int argc, char **argv);
void free_arguments(arguments *a);

/* child.c */

typedef struct child_result {
    char *output; /* the caller frees it */
    size_t size, capacity;
    int interruption; /* the last signal that asked this process to end, or 0 */
} child_result;

/* Runs a command to its end, and returns its exit status as a shell would give it. Meanwhile
 * SIGTERM, SIGINT and SIGHUP go to the command, and do not end this process. After one of them,
 * it returns with every signal blocked. */
int run_child(char **command, child_result *result);

/* output.c */

/* Prints a line on standard error, and returns `exit_status`. */
XF_PRINTF(2) int complain(int exit_status, const char *format, ...);
int exit_status_for(xfetch_status failure);
/* Says why a call failed, if it did, and returns the exit status for that. */
int report_status(xfetch_status status, const char *what);
/* As realloc, but it exits when out of memory. */
void *resize(void *memory, size_t count, size_t size);

void print_state(const xfetch_key_state *state, bool json);
void print_heading(void);
void print_row(const xfetch_key_state *state);
void print_finding(xfetch_log_level level, const char *topic, const char *message, bool json);

#endif
