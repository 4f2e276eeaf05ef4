/* Throwing and catching, for tests in C. */
#ifndef BEHAVIOUR_THROW_H
#define BEHAVIOUR_THROW_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

void throw_exception(void);

/* Whether `call(arg)` was left by that exception. */
bool throws(void (*call)(void *arg), void *arg);

#ifdef __cplusplus
}
#endif
#endif
