/* glibc's macro for a call that a signal may interrupt, which musl lacks. */
#ifndef TESTS_SUPPORT_RETRY_H
#define TESTS_SUPPORT_RETRY_H

#include <errno.h>
#include <unistd.h>

#ifndef TEMP_FAILURE_RETRY
#define TEMP_FAILURE_RETRY(call)                                                                   \
    __extension__({                                                                                \
        long result_;                                                                              \
        do                                                                                         \
            result_ = (long)(call);                                                                \
        while (result_ == -1 && errno == EINTR);                                                   \
        result_;                                                                                   \
    })
#endif

#endif
