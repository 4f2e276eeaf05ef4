#include "backends/redis/resp.h"

enum {
    LONGEST_HEADER = sizeof "$18446744073709551615\r\n"
};

static void send_header(xf_stream *stream, char type, size_t number) {
    char header[LONGEST_HEADER], *end = header + sizeof header;
    end[-2] = '\r';
    end[-1] = '\n';
    char *start = xf_digits_before(end - 2, number);
    *--start = type;
    xf_stream_copy(stream, start, (size_t)(end - start));
}

void xf_resp_joined(xf_stream *stream, xf_text first, xf_text second) {
    send_header(stream, '$', first.size + second.size);
    xf_stream_copy(stream, first.data, first.size);
    xf_stream_lend(stream, second.data, second.size);
    xf_stream_copy(stream, "\r\n", 2);
}

void xf_resp_word(xf_stream *stream, const char *word) {
    xf_resp_text(stream, xf_text_of(word));
}

void xf_resp_number(xf_stream *stream, uint64_t number) {
    char digits[LONGEST_HEADER], *end = digits + sizeof digits,
                                 *start = xf_digits_before(end, number);
    xf_resp_text(stream, (xf_text){start, (size_t)(end - start)});
}

void xf_resp_begin(xf_stream *stream, const char *words, size_t count) {
    send_header(stream, '*', count);
    for (xf_text rest = xf_text_of(words); rest.size > 0;)
        xf_resp_text(stream, xf_text_cut(&rest, ' '));
}
