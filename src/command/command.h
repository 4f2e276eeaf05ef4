/* The xfetch command. xfetch.1 is its manual. It reaches a cache through the public API alone. */
#ifndef XF_COMMAND_COMMAND_H
#define XF_COMMAND_COMMAND_H

#include "backends/net/text.h"
#include "base/message.h"

#include <xfetch/inspect.h>

extern char **environ; /* NOLINT(readability-redundant-declaration): only glibc declares it */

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
    bool json, refresh;
    texts keys, tags;
    order order;
    uint64_t limit, timeout_ms;
    xfetch_policy policy;
    char **command; /* ends with NULL */
} arguments;

/* Each returns the exit status. Only run_get closes the cache. */
typedef int action_fn(xfetch_cache *cache, const arguments *a);
action_fn run_show, run_list, run_invalidate, run_expire, run_clear, run_check, run_origins,
    run_set, run_get;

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

/* main.c. Returns 0, or the exit status after it has said why. */
int open_cache(const arguments *a, xfetch_cache **cache);

/* keys.c */

typedef struct buffer {
    char *data; /* the caller frees it */
    size_t size, capacity;
} buffer;

/* Reads part of a value. Returns whether to read again; if not, `*error` is an errno or 0. */
bool read_more(int fd, buffer *into, int *error);

/* child.c. A stop is one of the signals SIGTERM, SIGINT, SIGHUP and SIGQUIT. */

/* From now on a stop is only noted. Returns false when descriptors have run out. */
bool catch_stops(void);
/* The last stop that has come, or 0. */
int last_stop(void);
/* Waits for a stop or for SIGCHLD, for `ms` at most. */
void await_signal(int ms);
/* Ends the process if a stop has come, and lets later ones end it. */
void obey_stops(void);

/* Runs a command with one more variable in its environment, and passes stops on to it. Returns its
 * exit status as a shell would give it. */
int run_child(char **command, char *variable, uint64_t timeout_ms, buffer *output);

/* output.c */

/* Prints a line on standard error, and returns `exit_status`. */
XF_PRINTF(2) int complain(int exit_status, const char *format, ...);
int exit_status_for(xfetch_status failure);
/* Says why a call failed, if it did, and returns the exit status for that. */
int report_status(xfetch_status status, const char *what);
/* As realloc, but it exits when out of memory. */
void *resize(void *memory, size_t count, size_t size);

void print_state(const xfetch_key_state *state, bool json);
void print_origin(const xfetch_origin_state *state, bool json);
void print_heading(void);
void print_row(const xfetch_key_state *state);
void print_finding(xfetch_log_level level, const char *topic, const char *message, bool json);

#endif
