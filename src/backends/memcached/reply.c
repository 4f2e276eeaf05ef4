/* Parses reply lines. Nothing here reads past the given size or needs a terminator. */
#include "backends/memcached/reply.h"

#include "base/clock.h"

/* Takes the next word off `rest`. It is empty at the end of the line. Words are too short for
 * memchr to pay. */
static inline xf_text next_word(xf_text *rest) {
    while (rest->size > 0 && *rest->data == ' ')
        *rest = xf_text_skip(*rest, 1);
    xf_text word = {rest->data, 0};
    while (word.size < rest->size && word.data[word.size] != ' ')
        word.size++;
    *rest = xf_text_skip(*rest, word.size);
    return word;
}

static xf_meta_code parse_code(xf_text code) {
    static const char names[][3] = {
        [XF_META_VALUE] = "VA",      [XF_META_DONE] = "HD",    [XF_META_MISS] = "EN",
        [XF_META_NOT_STORED] = "NS", [XF_META_CHANGED] = "EX", [XF_META_NOT_FOUND] = "NF",
        [XF_META_END] = "MN"};
    for (int i = XF_META_VALUE; code.size == 2 && i <= XF_META_END; i++)
        if (memcmp(code.data, names[i], 2) == 0)
            return (xf_meta_code)i;
    return xf_text_is(code, "SERVER_ERROR") ? XF_META_REFUSED : XF_META_MALFORMED;
}

/* Flags that were not asked for, such as W, X and Z, are skipped. */
static bool parse_flags(xf_text rest, xf_meta_reply *reply) {
    uint64_t stamp = 0, size = 0;
    for (xf_text flag = next_word(&rest); flag.size; flag = next_word(&rest)) {
        xf_text token = xf_text_skip(flag, 1);
        if (*flag.data == 'c' && !xf_text_number(token, UINT64_MAX, &reply->cas))
            return false;
        if (*flag.data == 'f' && !xf_text_number(token, UINT32_MAX, &stamp))
            return false;
        if (*flag.data == 's' && !xf_text_number(token, XF_META_MAX_VALUE_SIZE, &size))
            return false;
        if (*flag.data == 't' && !xf_text_is(token, "-1") &&
            !xf_text_number(token, UINT32_MAX, &reply->ttl_s))
            return false;
    }
    reply->size = (size_t)size;
    reply->stamp = (uint32_t)stamp;
    return true;
}

xf_meta_reply xf_meta_parse(const char *line, size_t size) {
    xf_text rest = {line, size};
    xf_meta_reply reply = {.code = parse_code(next_word(&rest)), .ttl_s = XF_NEVER};
    if (reply.code == XF_META_REFUSED)
        return reply;
    uint64_t value_size = 0;
    if ((reply.code == XF_META_VALUE &&
         !xf_text_number(next_word(&rest), XF_META_MAX_VALUE_SIZE, &value_size)) ||
        !parse_flags(rest, &reply))
        return (xf_meta_reply){.code = XF_META_MALFORMED};
    if (reply.code == XF_META_VALUE)
        reply.size = (size_t)value_size;
    return reply;
}

xf_meta_reply xf_meta_parse_classic(const char *line, size_t size, xf_text *name) {
    xf_text rest = {line, size}, code = next_word(&rest);
    uint64_t value_size;
    *name = next_word(&rest);
    next_word(&rest); /* the client flags */
    if (xf_text_is(code, "VALUE") &&
        xf_text_number(next_word(&rest), XF_META_MAX_VALUE_SIZE, &value_size))
        return (xf_meta_reply){XF_META_VALUE, .size = (size_t)value_size};
    return (xf_meta_reply){.code = xf_text_is(code, "END") ? XF_META_END : XF_META_MALFORMED};
}

unsigned xf_meta_parse_version(const char *line, size_t size) {
    xf_text rest = {line, size};
    if (!xf_text_is(next_word(&rest), "VERSION"))
        return 0;
    xf_text number = next_word(&rest);
    number = xf_text_cut(&number, '-');
    uint64_t version = 0;
    for (int i = 0; i < 3; i++) {
        uint64_t part;
        if (!xf_text_number(xf_text_cut(&number, '.'), 999, &part))
            return 0;
        version = version * 1000 + part;
    }
    return (unsigned)version;
}

bool xf_meta_parse_setting(const char *line, size_t size, xf_meta_settings *settings) {
    xf_text rest = {line, size};
    if (!xf_text_is(next_word(&rest), "STAT"))
        return false;
    xf_text name = next_word(&rest), value = next_word(&rest);
    uint64_t number;
    if (xf_text_is(name, "cas_enabled"))
        settings->cas_enabled = !xf_text_is(value, "no");
    if (xf_text_is(name, "evictions"))
        settings->never_evicts = xf_text_is(value, "off");
    if (xf_text_is(name, "maxbytes") && xf_text_number(value, UINT64_MAX, &number))
        settings->memory = number;
    if (xf_text_is(name, "item_size_max") && xf_text_number(value, XF_META_MAX_VALUE_SIZE, &number))
        settings->item_size_max = (size_t)number;
    return true;
}
