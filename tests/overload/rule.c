/* The rule, fed with reports by hand. survey.c judges how well it does. */
#include "limits/rule.h"

#include "base/random.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* After 100 ms, reports callbacks that ended alike, and that somebody waits if there is a limit. */
static void tell(xf_rule *rule, xf_ending ending, float count, float ms) {
    xf_report report = {0};
    xf_report_ending(&report, rule, ending, rule->phase != XF_DORMANT, ms, count);
    report.held_back = rule->phase != XF_DORMANT;
    xf_rule_merge(rule, &report, rule->now_ms + 100);
}

static void idle(xf_rule *rule, uint32_t ms) {
    xf_rule_merge(rule, &(xf_report){0}, rule->now_ms + ms);
}

static xf_rule warm(void) {
    xf_rule rule = {0};
    tell(&rule, XF_SUCCEEDED, 100, 50);
    return rule;
}

static xf_rule cut(void) {
    xf_rule rule = warm();
    tell(&rule, XF_FAILED, 16, 1000);
    assert_int_equal(xf_rule_limit(&rule), 2);
    return rule;
}

/* Runs an origin that slows in proportion beyond its capacity. Returns the mean limit at the end.
 */
static unsigned settle(xf_rule *rule, float capacity, float work_ms) {
    unsigned sum = 0;
    for (int i = 0; i < 600; i++) {
        float limit = (float)xf_rule_limit(rule), ms = work_ms * fmaxf(limit / capacity, 1);
        tell(rule, XF_SUCCEEDED, limit * 100 / ms, ms);
        sum += i < 400 ? 0 : xf_rule_limit(rule);
    }
    return sum / 200;
}

static void only_slow_failures_of_many_keys_engage_it(void **state) {
    (void)state;
    xf_rule slower = warm(), quick = warm(), one_key = warm(), some_keys = warm();
    for (int i = 0; i < 1000; i++) {
        tell(&slower, XF_SUCCEEDED, 100, 900);
        tell(&quick, XF_FAILED, 100, 60);
        tell(&one_key, XF_FAILED_AGAIN, 0.1f, 1000);
        tell(&some_keys, XF_FAILED, 4, 1000);
        tell(&some_keys, XF_SUCCEEDED, 4, 50);
        assert_int_equal(slower.phase | quick.phase | one_key.phase | some_keys.phase, XF_DORMANT);
    }
    tell(&quick, XF_FAILED, 16, 1000);
    assert_int_equal(quick.phase, XF_CUTTING);
}

/* A process that starts under load learns such a usual time even from a quick origin. */
static void short_timeouts_engage_it_when_successes_took_half_as_long(void **state) {
    (void)state;
    xf_rule rule = {0};
    tell(&rule, XF_SUCCEEDED, 100, 150);
    tell(&rule, XF_FAILED, 100, 170);
    assert_int_equal(rule.phase, XF_DORMANT);
    tell(&rule, XF_FAILED, 16, 300);
    assert_int_equal(rule.phase, XF_CUTTING);
}

static void limit_follows_the_capacity_down_and_up(void **state) {
    (void)state;
    xf_rule rule = cut();
    assert_in_range(settle(&rule, 40, 50), 40, 64);
    assert_in_range(settle(&rule, 5, 50), 5, 8);
    assert_in_range(settle(&rule, 300, 50), 300, 480);
}

static void origin_that_becomes_slower_under_the_limit_keeps_its_level(void **state) {
    (void)state;
    xf_rule rule = cut();
    settle(&rule, 40, 50);
    assert_in_range(settle(&rule, 40, 100), 40, 64);
}

static void cut_that_does_not_help_is_undone_and_not_soon_repeated(void **state) {
    (void)state;
    xf_rule rule = cut();
    tell(&rule, XF_SUCCEEDED, 3, 800);
    for (int i = 0; i < 100; i++) {
        assert_int_equal(rule.phase, XF_DORMANT);
        tell(&rule, XF_SUCCEEDED, 5, 800);
        tell(&rule, XF_FAILED, 20, 1000);
    }
    tell(&rule, XF_FAILED, 100, 1000);
    assert_int_equal(rule.phase, XF_CUTTING);
}

static void origin_is_dead_until_a_probe_succeeds(void **state) {
    (void)state;
    xf_rule rule = cut();
    tell(&rule, XF_FAILED, 3, 1000);
    idle(&rule, 2000);
    assert_int_equal(rule.phase, XF_CUTTING);
    for (int i = 0; i < 1000; i++) {
        tell(&rule, XF_FAILED_AGAIN, 1, 1000);
        assert_int_equal(rule.phase, XF_DEAD);
    }
    assert_int_equal(xf_rule_limit(&rule), 1);
    tell(&rule, XF_SUCCEEDED, 1, 50);
    assert_in_range(settle(&rule, 40, 50), 40, 64);
}

static void revived_origin_that_keeps_up_is_let_go_within_a_second(void **state) {
    (void)state;
    xf_rule rule = cut();
    idle(&rule, 2000);
    tell(&rule, XF_FAILED, 4, 1000);
    assert_int_equal(rule.phase, XF_DEAD);
    for (int i = 0; i < 10; i++)
        tell(&rule, XF_SUCCEEDED, 40, 50);
    assert_int_equal(rule.phase, XF_LIMITING);
    idle(&rule, 1000);
    assert_int_equal(rule.phase, XF_DORMANT);
}

static void it_lets_go_after_30_s_without_a_wait(void **state) {
    (void)state;
    xf_rule rule = cut();
    rule.now_ms = UINT32_MAX - 70000; /* so that the clock wraps meanwhile */
    settle(&rule, 10, 50);
    xf_rule_merge(&rule, &(xf_report){0}, rule.now_ms - 1000);
    idle(&rule, 29999);
    assert_int_equal(rule.phase, XF_LIMITING);
    idle(&rule, 1);
    assert_int_equal(xf_rule_limit(&rule), 0);
}

static void waiting_fleet_tries_as_often_whatever_its_size(void **state) {
    (void)state;
    /* At 40 turns a second, n waiting processes wait n / 40 s each. */
    for (unsigned processes = 8; processes <= 256; processes *= 2) {
        xf_rule rule = {.wait_ms = {8, (float)processes * 25}};
        unsigned width, pause_ms = xf_rule_pace_ms(&rule, 1, 0, processes, &width);
        assert_in_range(processes * width * 1000 / pause_ms, 40 * 11, 40 * 13);
    }
}

static void damaged_state_is_refused_or_harmless(void **state) {
    (void)state;
    uint64_t seed = 1;
    unsigned refused = 0, width;
    xf_rule good = cut();
    settle(&good, 10, 50);
    for (int i = 0; i < 20000; i++) {
        unsigned char bytes[XF_RULE_SIZE];
        xf_rule rule = {0};
        xf_rule_encode(&good, bytes);
        assert_true(xf_rule_decode(&rule, bytes));
        assert_memory_equal(&rule, &good, sizeof rule);
        for (int flips = 0; flips < 6; flips++)
            bytes[xf_random_next(&seed) % sizeof bytes] = (unsigned char)xf_random_next(&seed);
        refused += !xf_rule_decode(&rule, bytes);
        for (int reports = 0; reports < 4; reports++)
            tell(&rule, (xf_ending)(xf_random_next(&seed) % 3), 30, 400);
        assert_in_range(xf_rule_limit(&rule), rule.phase != XF_DORMANT, XF_MAX_LIMIT);
        assert_in_range(xf_rule_pace_ms(&rule, 1, 0, UINT32_MAX, &width), 10, 1000);
        assert_in_range(xf_rule_hang_ms(&rule), 500, 86400000);
    }
    assert_in_range(refused, 1000, 10000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_slow_failures_of_many_keys_engage_it),
        cmocka_unit_test(short_timeouts_engage_it_when_successes_took_half_as_long),
        cmocka_unit_test(limit_follows_the_capacity_down_and_up),
        cmocka_unit_test(origin_that_becomes_slower_under_the_limit_keeps_its_level),
        cmocka_unit_test(cut_that_does_not_help_is_undone_and_not_soon_repeated),
        cmocka_unit_test(origin_is_dead_until_a_probe_succeeds),
        cmocka_unit_test(revived_origin_that_keeps_up_is_let_go_within_a_second),
        cmocka_unit_test(it_lets_go_after_30_s_without_a_wait),
        cmocka_unit_test(waiting_fleet_tries_as_often_whatever_its_size),
        cmocka_unit_test(damaged_state_is_refused_or_harmless),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
