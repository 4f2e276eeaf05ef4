/* Runs the conformance kit and keeps what it reports. */
#ifndef TESTS_CONFORMANCE_VERDICTS_H
#define TESTS_CONFORMANCE_VERDICTS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <xfetch/conformance.h>

#include <cmocka.h>

typedef struct verdicts {
    xfetch_backend *(*open)(void *user);
    void *user;
    xfetch_status status;
    unsigned counts[XFETCH_CHECK_SKIPPED + 1];
    char first_failure[400];
    bool beyond_the_sanitizer;
} verdicts;

static inline xfetch_backend *open_subject(void *user) {
    const verdicts *v = user;
    return v->open(v->user);
}

static inline void note_verdict(void *user, const char *check, xfetch_verdict verdict,
                                const char *detail) {
    verdicts *v = user;
#ifdef __SANITIZE_THREAD__
    /* ThreadSanitizer ends a forked child whose new thread reuses the stack of one of the parent's.
     */
    if (verdict == XFETCH_CHECK_FAILED &&
        strstr(detail, "through submit: in the child: it crashed")) {
        v->beyond_the_sanitizer = true;
        return;
    }
#endif
    if (v->counts[verdict]++ == 0 && verdict == XFETCH_CHECK_FAILED)
        snprintf(v->first_failure, sizeof v->first_failure, "%s: %s", check, detail);
}

static inline verdicts run_kit(xfetch_backend *(*open)(void *), void *user, const char *only) {
    verdicts v = {.open = open, .user = user};
    xfetch_conformance run = XFETCH_CONFORMANCE_INIT;
    run.open = open_subject;
    run.report = note_verdict;
    run.user = &v;
    run.only = only;
    v.status = xfetch_conformance_run(&run);
    return v;
}

/* Returns how many checks were skipped for methods that the backend lacks. */
static inline unsigned assert_conforms(xfetch_backend *(*open)(void *), void *user) {
    verdicts v = run_kit(open, user, NULL);
    assert_string_equal(v.first_failure, "");
    assert_true(v.status == XFETCH_OK || v.beyond_the_sanitizer);
    assert_true(v.counts[XFETCH_CHECK_PASSED] > 0);
    return v.counts[XFETCH_CHECK_SKIPPED];
}

#endif
