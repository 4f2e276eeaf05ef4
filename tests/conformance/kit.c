/* The kit passes sound backends that need no server, and rejects each flawed one. */
#include "conformance/model.h"
#include "conformance/verdicts.h"

#include <pthread.h>
#include <string.h>

static void a_sound_model_passes_every_check(void **state) {
    (void)state;
    assert_int_equal(assert_conforms(model_open, &(flaw){NO_FLAW}), 0);
}

/* The model with fewer methods: `user` points at the offset at which its table ends. */
static xfetch_backend *open_cut_short(void *user) {
    xfetch_backend *backend = model_open(&(flaw){NO_FLAW});
    if (backend)
        ((xfetch_backend_methods *)backend->methods)->struct_size = *(const size_t *)user;
    return backend;
}

static void checks_of_what_a_backend_lacks_are_skipped(void **state) {
    (void)state;
    size_t end = offsetof(xfetch_backend_methods, last_kind);
    assert_int_equal(assert_conforms(open_cut_short, &end), 4);
    end = offsetof(xfetch_backend_methods, perform);
    assert_int_equal(assert_conforms(open_cut_short, &end), 20);
}

typedef struct suspect {
    const char *name, *check;
    flaw flaw;
    pthread_t thread;
    verdicts verdicts;
} suspect;

static void *examine(void *arg) {
    suspect *s = arg;
    s->verdicts = run_kit(model_open, &s->flaw, s->check);
    return NULL;
}

#define AS_SUSPECT(which, catcher) {.name = #which, .check = #catcher, .flaw = (which)},

/* Side by side, since some flaws take seconds to show; but the one that forks goes alone. */
static void every_flaw_is_caught_and_explained(void **state) {
    (void)state;
    static suspect suspects[] = {FLAWS(AS_SUSPECT)};
    suspect *end = suspects + sizeof suspects / sizeof *suspects;
    for (suspect *s = suspects; s < end; s++)
        if (s->flaw == CHILD_CANNOT_WRITE)
            examine(s);
    for (suspect *s = suspects; s < end; s++)
        if (s->flaw != CHILD_CANNOT_WRITE)
            assert_int_equal(pthread_create(&s->thread, NULL, examine, s), 0);
    for (suspect *s = suspects; s < end; s++)
        if (s->flaw != CHILD_CANNOT_WRITE)
            pthread_join(s->thread, NULL);

    for (suspect *s = suspects; s < end; s++) {
        if (s->verdicts.status != XFETCH_BACKEND_FAILED)
            fail_msg("%s did not catch %s", s->check, s->name);
        assert_int_equal(s->verdicts.counts[XFETCH_CHECK_FAILED], 1);
        assert_true(strlen(s->verdicts.first_failure) > strlen(s->check) + sizeof ": ");
    }
}

static xfetch_backend *open_nothing(void *user) {
    (void)user;
    return NULL;
}

static void a_backend_that_does_not_open_fails(void **state) {
    (void)state;
    verdicts v = run_kit(open_nothing, NULL, NULL);
    assert_int_equal(v.status, XFETCH_BACKEND_FAILED);
    assert_int_equal(v.counts[XFETCH_CHECK_PASSED] + v.counts[XFETCH_CHECK_SKIPPED], 0);
    assert_non_null(strstr(v.first_failure, "open returned NULL"));
}

static void a_run_that_could_check_nothing_is_invalid(void **state) {
    (void)state;
    xfetch_conformance run = XFETCH_CONFORMANCE_INIT;
    assert_int_equal(xfetch_conformance_run(NULL), XFETCH_INVALID);
    assert_int_equal(xfetch_conformance_run(&run), XFETCH_INVALID);
    run.open = open_nothing;
    assert_int_equal(xfetch_conformance_run(&run), XFETCH_BACKEND_FAILED);
    run.only = "no_such_check";
    assert_int_equal(xfetch_conformance_run(&run), XFETCH_INVALID);
    assert_int_equal(xfetch_conformance_run(&(xfetch_conformance){.open = open_nothing}),
                     XFETCH_INVALID);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_sound_model_passes_every_check),
                                       cmocka_unit_test(checks_of_what_a_backend_lacks_are_skipped),
                                       cmocka_unit_test(every_flaw_is_caught_and_explained),
                                       cmocka_unit_test(a_backend_that_does_not_open_fails),
                                       cmocka_unit_test(a_run_that_could_check_nothing_is_invalid)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
