/* The actions that read and change keys: show, list, invalidate, expire, clear and set. */
#include "command/command.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int worse(int status, int other) {
    return status > other ? status : other;
}

static int show_one(const xfetch_key_state *state, void *json) {
    print_state(state, *(bool *)json);
    return 0;
}

int run_show(xfetch_cache *cache, const arguments *a) {
    int exit_status = 0;
    bool json = a->json;
    for (const xf_text *key = a->keys.items; key < a->keys.items + a->keys.count; key++) {
        if (key > a->keys.items && !json)
            putchar('\n');
        xfetch_status status = xfetch_inspect(cache, key->data, key->size, show_one, &json);
        if (status == XFETCH_NOT_FOUND)
            print_state(&(xfetch_key_state){.key = key->data, .key_size = key->size}, json);
        exit_status = worse(exit_status, status == XFETCH_NOT_FOUND
                                             ? EXIT_ABSENT
                                             : report_status(status, "cannot read a key"));
    }
    return exit_status;
}

/* ---- Lists ---- */

typedef struct row {
    uint64_t rank; /* the larger comes first, and then the keys' own order */
    xfetch_key_state state;
    void *bytes; /* owns the tags, their names and the key */
} row;

typedef struct table {
    const arguments *a;
    uint64_t printed;
    row *rows; /* only when they are to be sorted */
    size_t count, capacity;
} table;

/* Returns whether that is enough. */
static bool print_next(table *t, const xfetch_key_state *state) {
    if (t->printed == 0 && !t->a->json)
        print_heading();
    if (t->a->json)
        print_state(state, true);
    else
        print_row(state);
    return ++t->printed == t->a->limit || ferror(stdout);
}

static row copy_row(const xfetch_key_state *state, order by) {
    size_t size = state->tag_count * sizeof *state->tags + state->key_size + 1;
    for (size_t i = 0; i < state->tag_count; i++)
        size += state->tags[i].name_size;
    xfetch_tag_state *tags = resize(NULL, size, 1);
    char *next = (char *)(tags + state->tag_count);
    for (size_t i = 0; i < state->tag_count; i++) {
        tags[i] = state->tags[i];
        if (tags[i].name)
            tags[i].name = memcpy(next, tags[i].name, tags[i].name_size);
        next += tags[i].name_size;
    }
    const uint64_t ranks[] = {
        [BY_SIZE] = state->size, [BY_TIME] = state->recompute_us, [BY_AGE] = state->age_ms};
    row copy = {ranks[by], *state, tags};
    copy.state.tags = tags;
    copy.state.key = memcpy(next, state->key, state->key_size);
    return copy;
}

static int compare_rows(const void *first, const void *second) {
    const row *a = first, *b = second;
    if (a->rank != b->rank)
        return a->rank > b->rank ? -1 : 1;
    size_t a_size = a->state.key_size, b_size = b->state.key_size;
    int difference = memcmp(a->state.key, b->state.key, a_size < b_size ? a_size : b_size);
    return difference ? difference : (a_size > b_size) - (a_size < b_size);
}

/* Sorts the rows, and frees all but the first `most`. */
static void keep_first(table *t, uint64_t most) {
    if (t->count > 0)
        qsort(t->rows, t->count, sizeof *t->rows, compare_rows);
    while (t->count > most)
        free(t->rows[--t->count].bytes);
}

static int take_row(const xfetch_key_state *state, void *arg) {
    table *t = arg;
    if (t->a->order == UNSORTED)
        return print_next(t, state);
    /* The ten largest of many millions take the memory of a few. */
    if (t->count == t->capacity && t->count / 2 >= t->a->limit)
        keep_first(t, t->a->limit);
    if (t->count == t->capacity) {
        t->capacity = t->capacity ? 2 * t->capacity : 16;
        t->rows = resize(t->rows, t->capacity, sizeof *t->rows);
    }
    t->rows[t->count++] = copy_row(state, t->a->order);
    return 0;
}

int run_list(xfetch_cache *cache, const arguments *a) {
    table t = {.a = a};
    xf_text prefix = a->keys.count > 0 ? a->keys.items[0] : xf_text_of("");
    xfetch_status status = xfetch_list(cache, prefix.data, prefix.size, take_row, &t);
    keep_first(&t, a->limit);
    for (size_t i = 0; i < t.count; i++) {
        print_next(&t, &t.rows[i].state);
        free(t.rows[i].bytes);
    }
    free(t.rows);
    return report_status(status, "cannot list the keys");
}

/* ---- Changes ---- */

typedef xfetch_status change_fn(xfetch_cache *cache, const void *name, size_t size);

static int change_each(xfetch_cache *cache, const texts *names, change_fn *change) {
    int exit_status = 0;
    for (const xf_text *name = names->items; name < names->items + names->count; name++)
        exit_status = worse(exit_status, report_status(change(cache, name->data, name->size),
                                                       xf_quote(name->data, name->size).text));
    return exit_status;
}

int run_invalidate(xfetch_cache *cache, const arguments *a) {
    int exit_status = change_each(cache, &a->keys, xfetch_invalidate);
    return worse(exit_status, change_each(cache, &a->tags, xfetch_invalidate_tag));
}

int run_expire(xfetch_cache *cache, const arguments *a) {
    int exit_status = change_each(cache, &a->keys, xfetch_expire);
    return worse(exit_status, change_each(cache, &a->tags, xfetch_expire_tag));
}

int run_clear(xfetch_cache *cache, const arguments *a) {
    (void)a;
    xfetch_status status = xfetch_clear(cache);
    if (status == XFETCH_INVALID)
        return complain(EXIT_USAGE, "clear needs a prefix, or other programs' keys would go too");
    return report_status(status, "cannot clear the cache");
}

bool read_more(int fd, buffer *into, int *error) {
    if (into->size == into->capacity) {
        /* Never quite a power of two, so that it passes the limit without doubling again. */
        size_t capacity = into->capacity ? 2 * into->capacity - 1 : 65537;
        char *grown = realloc(into->data, capacity);
        if (!grown) {
            *error = ENOMEM;
            return false;
        }
        into->data = grown;
        into->capacity = capacity;
    }
    ssize_t size = read(fd, into->data + into->size, into->capacity - into->size);
    if (size < 0) {
        *error = errno;
        return false;
    }
    into->size += (size_t)size;
    *error = into->size > XFETCH_MAX_VALUE_SIZE ? EFBIG : 0;
    return size > 0 && !*error;
}

int run_set(xfetch_cache *cache, const arguments *a) {
    const xf_text *key = &a->keys.items[0];
    buffer input = {0};
    int error;
    while (read_more(STDIN_FILENO, &input, &error))
        ;
    int exit_status = error ? complain(error == EFBIG ? EXIT_USAGE : EXIT_FAILED,
                                       "cannot take the input: %s", strerror(error))
                            : report_status(xfetch_set(cache, key->data, key->size, &a->policy,
                                                       input.data, input.size),
                                            xf_quote(key->data, key->size).text);
    free(input.data);
    return exit_status;
}
