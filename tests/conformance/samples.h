/* The samples of docs/format.md, byte for byte. They were computed from that page with the
 * reference XXH64, and stay as they are for as long as their version is read or written. */
#ifndef TESTS_CONFORMANCE_SAMPLES_H
#define TESTS_CONFORMANCE_SAMPLES_H

#include <stdint.h>

#define SAMPLE_WRITTEN_NS UINT64_C(1700000000000000000)
#define SAMPLE_TOKEN UINT64_C(0x0102030405060708)
#define SIZE_OF(literal) (sizeof(literal) - 1)

/* "hello", with a TTL of 60 s, 30 s of staleness and a recompute of 250 ms. */
#define SAMPLE_RECORD                                                                              \
    "\x01\x76\x60\xea\x00\x00\x00\x30\x75\x00\x00\x00\x90\xd0\x03\x00"                             \
    "\x00\x00\x2a\x36\xfe\x9c\x97\x17\x00\x58\x71\x2e\x0c\x9d\x97\x17"                             \
    "\x68\x65\x6c\x6c\x6f\x00\xab\xa0\x3f\xc4\x66\xaa\xba\xff"

#define SAMPLE_TAG "product:7"
#define SAMPLE_TAG_HASH UINT64_C(0xc1fadfe406ee35b1)
#define SAMPLE_TAG_KEY                                                                             \
    "\xff"                                                                                         \
    "xfetch:tc1fadfe406ee35b1"
#define SAMPLE_HARD_NONCE UINT64_C(0x1112131415161718)
#define SAMPLE_SOFT_NONCE UINT64_C(0x2122232425262728)

/* The value of that tag's key. */
#define SAMPLE_TAG_VALUE                                                                           \
    "\x18\x17\x16\x15\x14\x13\x12\x11\x28\x27\x26\x25\x24\x23\x22\x21"                             \
    "\x00\x00\x00\x00\x00\x00\x00\x00\x70\x72\x6f\x64\x75\x63\x74\x3a"                             \
    "\x37"

/* The same record in version 2, with that tag. */
#define SAMPLE_TAGGED_RECORD                                                                       \
    "\x02\x76\x60\xea\x00\x00\x00\x30\x75\x00\x00\x00\x90\xd0\x03\x00"                             \
    "\x00\x00\x2a\x36\xfe\x9c\x97\x17\x00\x58\x71\x2e\x0c\x9d\x97\x17"                             \
    "\x68\x65\x6c\x6c\x6f\x00\x00\x00\x01\x00\x01\x00\x18\x00\x00\x00"                             \
    "\xb1\x35\xee\x06\xe4\xdf\xfa\xc1\x18\x17\x16\x15\x14\x13\x12\x11"                             \
    "\x28\x27\x26\x25\x24\x23\x22\x21\x00\x00\x00\x00\x05\x00\x00\x00"                             \
    "\x16\x2a\xc9\x21\x34\xaf\xb8\x9b"

/* That again, with a section of an unknown type first: one that may be skipped, and one that must
 * be understood. */
#define SAMPLE_WITH_OPTIONAL_SECTION                                                               \
    "\x02\x76\x60\xea\x00\x00\x00\x30\x75\x00\x00\x00\x90\xd0\x03\x00"                             \
    "\x00\x00\x2a\x36\xfe\x9c\x97\x17\x00\x58\x71\x2e\x0c\x9d\x97\x17"                             \
    "\x68\x65\x6c\x6c\x6f\x00\x00\x00\xff\x7f\x00\x00\x03\x00\x00\x00"                             \
    "\x6e\x65\x77\x00\x00\x00\x00\x00\x01\x00\x01\x00\x18\x00\x00\x00"                             \
    "\xb1\x35\xee\x06\xe4\xdf\xfa\xc1\x18\x17\x16\x15\x14\x13\x12\x11"                             \
    "\x28\x27\x26\x25\x24\x23\x22\x21\x00\x00\x00\x00\x05\x00\x00\x00"                             \
    "\xe0\x9c\x08\x22\x99\xe8\xff\x9d"
#define SAMPLE_WITH_REQUIRED_SECTION                                                               \
    "\x02\x76\x60\xea\x00\x00\x00\x30\x75\x00\x00\x00\x90\xd0\x03\x00"                             \
    "\x00\x00\x2a\x36\xfe\x9c\x97\x17\x00\x58\x71\x2e\x0c\x9d\x97\x17"                             \
    "\x68\x65\x6c\x6c\x6f\x00\x00\x00\xff\x7f\x01\x00\x03\x00\x00\x00"                             \
    "\x6e\x65\x77\x00\x00\x00\x00\x00\x01\x00\x01\x00\x18\x00\x00\x00"                             \
    "\xb1\x35\xee\x06\xe4\xdf\xfa\xc1\x18\x17\x16\x15\x14\x13\x12\x11"                             \
    "\x28\x27\x26\x25\x24\x23\x22\x21\x00\x00\x00\x00\x05\x00\x00\x00"                             \
    "\x28\x28\x58\x61\x08\x44\xf3\xf0"

/* The marker for a value of 2 MiB that did not fit, with the same times. */
#define SAMPLE_MARKER                                                                              \
    "\x01\x6e\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x90\xd0\x03\x00"                             \
    "\x00\x00\x2a\x36\xfe\x9c\x97\x17\x00\x00\x00\x00\x00\x00\x00\x00"                             \
    "\x00\x00\x20\x00\x00\x00\x00\x00\x00\x23\xeb\x68\xa1\x6f\xa0\x9f"                             \
    "\x7a"

/* The header of a memcached item that keeps a record for 90 s. */
#define SAMPLE_ITEM_HEADER                                                                         \
    "\x78\x66\x6d\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"                             \
    "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"                             \
    "\x00\x00\x00\x00\x00\x00\x00\x5c\x00\x00\x00\x00\x00\x00\x00\x00"

/* A memcached item with no record: a 2 s lease, and a third failure with error -2. */
#define SAMPLE_LEASED_ITEM                                                                         \
    "\x78\x66\x6d\x01\x00\x00\x00\x00\x08\x07\x06\x05\x04\x03\x02\x01"                             \
    "\x00\x00\x2a\x36\xfe\x9c\x97\x17\xd0\x07\x00\x00\x00\x64\x00\x00"                             \
    "\x00\x00\x00\x19\x00\x00\x00\x09\x00\x00\x03\x00\xfe\xff\xff\xff"

/* The name in memcached of a key of 300 times 'k'. */
#define SAMPLE_HASHED_NAME "xfetch:#B4C0EA84F9BE57235CF2F3DE4B1B7829"

/* Which of a:11211, b:11211 and c:11211 has each key from user:0 to user:9. */
#define SAMPLE_OWNERS "acaccaabbb"

#endif
