/* Threads, with the clock arithmetic that their deadlines need. */
#ifndef XF_BASE_THREAD_H
#define XF_BASE_THREAD_H

#include "base/clock.h"
#include "os/thread.h"

#endif
