/* A name is the key with its awkward bytes escaped, so that people can still read it; or a hash of
 * the key when that is too long. No escaped key contains the '#' that marks a hash. */
#include "backends/memcached/name.h"

#include "base/checksum.h"
#include "base/compiler.h"
#include "base/random.h"

#include <string.h>

static const char hex_digits[] = "0123456789ABCDEF";

static bool is_plain(unsigned char byte) {
    return XF_LIKELY(byte > '%' && byte <= '~') || byte == '!' || byte == '"' || byte == '$';
}

/* Returns false when the name has no room. */
static bool append_escaped(xf_name *name, const unsigned char *bytes, size_t size) {
    char *to = name->text + name->size;
    size_t needed = name->size + size;
    if (needed > XF_NAME_MAX_SIZE)
        return false;
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = bytes[i];
        if (is_plain(byte)) {
            *to++ = (char)byte;
            continue;
        }
        needed += 2;
        if (needed > XF_NAME_MAX_SIZE)
            return false;
        *to++ = '%';
        *to++ = hex_digits[byte >> 4];
        *to++ = hex_digits[byte & 15];
    }
    name->size = (size_t)(to - name->text);
    return true;
}

static void append_hex(xf_name *name, uint64_t number, int digits) {
    while (digits-- > 0)
        name->text[name->size++] = hex_digits[number >> 4 * digits & 15];
}

void xf_name_prefix(xf_name *prefix, const char *text, size_t size) {
    *prefix = (xf_name){0};
    append_escaped(prefix, (const unsigned char *)text, size);
}

void xf_name_of(xf_name *name, const xf_name *prefix, const void *key, size_t key_size) {
    memcpy(name->text, prefix->text, prefix->size);
    name->size = prefix->size;
    name->hashed = !append_escaped(name, key, key_size) || name->size == 0;
    if (!name->hashed)
        return;
    name->text[name->size++] = '#';
    for (uint64_t seed = 0; seed < 2; seed++)
        append_hex(name, xf_xxh64(key, key_size, seed), 16);
}

xf_name xf_name_of_note(const xf_name *prefix, uint64_t token) {
    xf_name name = *prefix;
    name.text[name.size++] = '#';
    append_hex(&name, token, 16);
    return name;
}

xf_name xf_name_of_part(const xf_name *prefix, uint64_t nonce, size_t index) {
    xf_name name = xf_name_of_note(prefix, nonce);
    append_hex(&name, index, 4);
    return name;
}

uint64_t xf_name_server_seed(const char *address) {
    return xf_xxh64(address, strlen(address), 0);
}

size_t xf_name_server(const xf_name *name, const uint64_t *seeds, size_t count) {
    uint64_t hash = xf_xxh64(name->text, name->size, 0), best_score = 0;
    size_t best = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t state = hash ^ seeds[i], score = xf_random_next(&state);
        if (score > best_score) {
            best_score = score;
            best = i;
        }
    }
    return best;
}
