/* Runs the library through many simulated worlds, or shows one of them.
 *
 *     test-simulation [SEEDS [FIRST]]             10,000 seeds from 1, unless given
 *     test-simulation --survey [SEEDS [FIRST]]    a line for each of those that fails
 *     test-simulation --replay SEED               the timeline of one seed */
#include "simulation/scenario.h"
#include "simulation/world.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    USUAL_SEEDS = 10000
};

static uint64_t first_seed = 1, seed_count = USUAL_SEEDS, seeds_passed;

static void promises_hold_in_every_world(void **state) {
    (void)state;
    for (; seeds_passed < seed_count; seeds_passed++)
        if (simulate(first_seed + seeds_passed, NULL).promise) {
            simulate(first_seed + seeds_passed, stdout);
            fail();
        }
}

/* As a teardown, it also runs after a crash. */
static int name_failing_seed(void **state) {
    (void)state;
    if (seeds_passed < seed_count)
        printf("seed %" PRIu64 " failed; see it again with: %s --replay %" PRIu64 "\n",
               first_seed + seeds_passed, program_invocation_name, first_seed + seeds_passed);
    return 0;
}

static void every_fault_and_outcome_occurred(void **state) {
    (void)state;
    if (seeds_passed < seed_count || seed_count < USUAL_SEEDS)
        skip();
    for (size_t i = 0; i < TALLIES; i++)
        printf("%12" PRIu64 "  %s\n", world.tallies[i], tally_rows[i].words);
    for (size_t i = 0; i < TALLIES; i++)
        if (world.tallies[i] == 0)
            fail_msg("never occurred: %s", tally_rows[i].words);
}

static char *timeline_of(uint64_t seed) {
    char *text;
    size_t size;
    FILE *timeline = open_memstream(&text, &size);
    assert_non_null(timeline);
    simulate(seed, timeline);
    fclose(timeline);
    return text;
}

static void a_seed_replays_exactly(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= 50; seed++) {
        char *first = timeline_of(seed), *other = timeline_of(seed + 1), *again = timeline_of(seed);
        assert_string_equal(first, again);
        assert_string_not_equal(first, other);
        /* Telling the story must not change it. */
        uint64_t random = world.random;
        simulate(seed, NULL);
        assert_int_equal(world.random, random);
        free(first);
        free(other);
        free(again);
    }
}

static bool read_number(const char *text, uint64_t *number) {
    char *end;
    errno = 0;
    *number = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && !errno;
}

/* Lists every seed that fails, where the test stops at the first. */
static int survey(void) {
    for (uint64_t seed = first_seed; seed < first_seed + seed_count; seed++) {
        history_verdict verdict = simulate(seed, NULL);
        if (verdict.promise)
            printf("%" PRIu64 "\t%zu events\t%s\n", seed, world.event_count, verdict.reason);
        seeds_passed += !verdict.promise;
    }
    return seeds_passed == seed_count ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc == 3 && strcmp(argv[1], "--replay") == 0 && read_number(argv[2], &first_seed))
        return simulate(first_seed, stdout).promise ? EXIT_FAILURE : EXIT_SUCCESS;
    bool surveying = argc > 1 && strcmp(argv[1], "--survey") == 0;
    int count = argc - 1 - surveying;
    char **numbers = argv + 1 + surveying;
    if (count > 2 || (count > 0 && (!read_number(numbers[0], &seed_count) || seed_count == 0)) ||
        (count > 1 && !read_number(numbers[1], &first_seed))) {
        fprintf(stderr, "usage: %s [--survey] [SEEDS [FIRST]]\n       %s --replay SEED\n", argv[0],
                argv[0]);
        return 2;
    }
    if (surveying)
        return survey();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(promises_hold_in_every_world, name_failing_seed),
        cmocka_unit_test(every_fault_and_outcome_occurred),
        cmocka_unit_test(a_seed_replays_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
