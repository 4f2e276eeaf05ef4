/* The numbers that programs compile in and that no function's type shows to abidiff. */
#include <xfetch/backend.h>
#include <xfetch/origin.h>

#define FROZEN(name, value) _Static_assert((name) == (value), #name " is part of the ABI")

FROZEN(XFETCH_LOCK, 1);
FROZEN(XFETCH_EARLY, 2);
FROZEN(XFETCH_STALE, 4);
FROZEN(XFETCH_BACKGROUND, 8);
FROZEN(XFETCH_DIRECT, 16);
FROZEN(XFETCH_DETACH, 32);
FROZEN(XFETCH_FAIL_FINAL, 1);
FROZEN(XFETCH_FAIL_ORIGIN, 2);
FROZEN(XFETCH_FOREVER, 0x7fffffffffffffff);
FROZEN(XFETCH_AUTO, 0x7ffffffffffffffe);
FROZEN(XFETCH_RECORD_HEADER_SIZE, 32);
FROZEN(XFETCH_RECORD_ID_OFFSET, 16);
FROZEN(XFETCH_RECORD_EXPIRY_OFFSET, 24);
FROZEN(XFETCH_RECORD_EXPIRED, 0x8000000000000000);
