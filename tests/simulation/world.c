#include "simulation/world.h"

#include "base/random.h"
#include "simulation/fiber.h"

#include <err.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdlib.h>

#define TALLY_ROW(constant, odds, words) {odds, words},
const tally_row tally_rows[TALLIES] = {CHANCES(TALLY_ROW) OUTCOMES(TALLY_ROW)};

simulation world;

void world_reset(uint64_t seed) {
    world.random = xf_random_next(&seed);
    world.now_ns = ORIGIN_NS;
    world.event_count = 0;
    world.failure = (history_verdict){0};
    for (uint32_t i = 0; i < MAX_PROCESSES; i++) {
        world.processes[i] = (process){.number = i};
        xf_list_init(&world.processes[i].blocks);
    }
}

void world_fail(int promise, const char *reason) {
    world.failure = (history_verdict){.promise = promise, .reason = reason};
    fibers_halt();
}

/* ---- Chance ---- */

uint64_t below(uint64_t limit) {
    return xf_random_next(&world.random) % limit;
}

bool one_in(uint64_t count) {
    return below(count) == 0;
}

uint64_t up_to(uint64_t limit_ns) {
    uint64_t bits = xf_random_next(&world.random);
    return (bits >> 3) % limit_ns >> (bits & 7);
}

/* Chance runs out well before the history is full, which leaves room for every call. */
bool happens(tally what) {
    unsigned odds = world.settings.odds[what];
    bool does = odds && world.event_count < MAX_EVENTS / 8 && below(1000) < odds;
    world.tallies[what] += does;
    return does;
}

/* ---- The history and the timeline ---- */

void tell(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(world.timeline, "%10.3f ms  ", (double)(world.now_ns - ORIGIN_NS) / 1e6);
    vfprintf(world.timeline, format, arguments);
    fputc('\n', world.timeline);
    va_end(arguments);
}

history_event *begin_event(history_kind kind, uint32_t process_number, uint32_t key) {
    if (world.event_count == MAX_EVENTS)
        world_fail(1, "callbacks were run without end");
    history_event *event = &world.events[world.event_count++];
    *event = (history_event){
        .kind = kind, .process = process_number, .key = key, .start_ns = instant_ns()};
    return event;
}

void note_fault(tally what, history_kind kind, uint32_t process_number, uint32_t key,
                uint64_t duration_ns) {
    history_event *fault = begin_event(kind, process_number, key);
    fault->end_ns = world.now_ns + duration_ns;
    fault->total = what == UNREACHABLE;
    if (!world.timeline)
        return;
    tell("!! %s", tally_rows[what].words);
    fprintf(world.timeline, "%18s", "");
    history_print_event(world.timeline, fault, ORIGIN_NS);
}

/* ---- Memory ---- */

typedef struct block {
    xf_link link;
    size_t size;
    alignas(max_align_t) unsigned char bytes[];
} block;

void *process_allocate(void *owner, size_t size) {
    process *p = owner;
    block *made = malloc(sizeof *made + size);
    if (!made)
        err(EXIT_FAILURE, NULL);
    made->size = size;
    xf_list_append(&p->blocks, &made->link);
    return made->bytes;
}

void process_free(void *owner, void *memory) {
    (void)owner;
    block *made = XF_CONTAINER(memory, block, bytes);
    xf_list_remove(&made->link);
    explicit_bzero(memory, made->size);
    free(made);
}

bool process_reclaim(process *p) {
    bool any = !xf_list_empty(&p->blocks);
    for (xf_link *link; (link = xf_list_pop(&p->blocks));)
        free(link);
    return any;
}
