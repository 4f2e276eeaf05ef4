/* The numbers here were tuned in tests/overload, and the results are not sensitive to any of them.
 * A difference of 1 between two logarithms is a factor of 2. */
#include "limits/rule.h"

#include "base/bytes.h"

#include <math.h>

enum {
    ENGAGING_SCORE = 8,
    CUT_LIMIT = 2,
    TRUSTED = 16, /* successes, before a dormant rule knows what is usual */
    REVIVED_GROWTH = 4,
    WINDOWS_PER_DIP = 24,
    TRIES_PER_TURN = 12, /* by all waiting processes together */
    LET_GO_MS = 30000,
    EXCUSE_MS = 60000
};

#define DAY_MS 86400000.0f

/* The limit aims for successes this much slower than usual, which is just past the capacity. */
#define HEADROOM 0.4f
/* Now and then it drops to this share for one window, to measure what is usual afresh. */
#define DIP 0.6f

static float clamp(float value, float low, float high) {
    return fminf(fmaxf(value, low), high);
}

/* The mean forgets all but about the last `most`. */
static void pool(xf_sample *sample, xf_sample more, float most) {
    if (more.count <= 0)
        return;
    float count = sample->count + more.count;
    sample->mean += (more.mean - sample->mean) * more.count / count;
    sample->count = count < most ? count : most;
}

static void add_results(xf_results *results, const xf_results *more) {
    pool(&results->successes, more->successes, INFINITY);
    pool(&results->failures, more->failures, INFINITY);
    results->squares += more->squares;
    results->repeats += more->repeats;
    results->quick_failures += more->quick_failures;
}

static float count_of(const xf_results *results) {
    return results->successes.count + results->failures.count + results->quick_failures;
}

static bool knows_usual(const xf_rule *rule) {
    return rule->usual.count >= (rule->phase == XF_DORMANT ? (float)TRUSTED : 1);
}

static float failure_ms(const xf_rule *rule) {
    return exp2f(rule->failure.mean);
}

/* ---- Reports ---- */

bool xf_rule_is_harm(const xf_rule *rule, float ms) {
    float usual_ms = exp2f(rule->usual.mean);
    return ms >= (knows_usual(rule) ? clamp(3 * usual_ms, 50, fmaxf(200, 1.25f * usual_ms)) : 200);
}

bool xf_rule_is_suspect(const xf_rule *rule, float ms) {
    return ms >= 200 && (!knows_usual(rule) || ms >= 3 * exp2f(rule->usual.mean));
}

void xf_report_ending(xf_report *report, const xf_rule *rule, xf_ending ending, bool limited,
                      float ms, float count) {
    xf_results *results = limited ? &report->limited : &report->unlimited;
    /* Below a millisecond, differences are the scheduler's and not the origin's. */
    xf_sample sample = {count, ms > 1 ? log2f(ms) : 0};
    if (ending == XF_SUCCEEDED) {
        pool(&results->successes, sample, INFINITY);
        results->squares += count * sample.mean * sample.mean;
    } else if (xf_rule_is_harm(rule, ms)) {
        pool(&results->failures, sample, INFINITY);
        results->repeats += ending == XF_FAILED_AGAIN ? count : 0;
    } else {
        results->quick_failures += count;
    }
}

void xf_report_wait(xf_report *report, float ms) {
    pool(&report->waits, (xf_sample){1, ms}, INFINITY);
}

void xf_report_history(xf_report *report, const xf_rule *own) {
    report->usual = own->usual;
    pool(&report->unlimited.successes, own->recent, INFINITY);
}

void xf_report_add(xf_report *report, const xf_report *more) {
    add_results(&report->limited, &more->limited);
    add_results(&report->unlimited, &more->unlimited);
    pool(&report->usual, more->usual, INFINITY);
    pool(&report->waits, more->waits, INFINITY);
    report->held_back |= more->held_back;
}

bool xf_report_is_empty(const xf_report *report) {
    return count_of(&report->limited) + count_of(&report->unlimited) + report->waits.count == 0 &&
           !report->held_back;
}

/* ---- The phases ---- */

static void start_window(xf_rule *rule, float limit) {
    limit = clamp(limit, 1, XF_MAX_LIMIT);
    bool leaps = rule->phase == XF_LIMITING && fabsf(log2f(limit / rule->limit)) > 0.3f;
    rule->unsettled = leaps ? rule->limit : 0;
    rule->limit = limit;
    rule->window = (xf_results){0};
    rule->window_ms = 0;
}

static void enter(xf_rule *rule, xf_phase phase, float limit) {
    /* An origin that has come back may take all that it took before. */
    if (phase != XF_LIMITING)
        rule->growth = rule->phase == XF_DEAD ? REVIVED_GROWTH : 2;
    rule->phase = phase;
    rule->changes++;
    rule->phase_ms = rule->unqueued_ms = rule->calm_ms = rule->score = 0;
    rule->windows = 0;
    start_window(rule, limit);
}

static bool is_calm(const xf_rule *rule, float success) {
    return success <
           (rule->usual.count >= (float)TRUSTED ? rule->usual.mean + 1 : rule->failure.mean - 2);
}

/* Under overload the few successes are slow too. Quick ones say that the failures have some other
 * cause, and so does a key that has failed before. */
static void watch_for_harm(xf_rule *rule, const xf_results *results, float elapsed_ms) {
    bool excused = rule->excused_ms > 0;
    float credit = excused ? 16 : is_calm(rule, rule->recent.mean) ? 2 : 1.0f / 3;
    rule->score *= expf(-elapsed_ms / (8 * failure_ms(rule)));
    rule->score += results->failures.count - results->repeats * 7 / 8;
    rule->score = fmaxf(rule->score - credit * results->successes.count, excused ? -64 : -8);

    /* An overload that builds up must not become what is usual before it does harm. */
    xf_sample lesson = results->successes;
    if (knows_usual(rule) && lesson.mean > rule->usual.mean + 1)
        lesson.count = fminf(lesson.count, rule->usual.count * elapsed_ms / 30000);
    pool(&rule->usual, lesson, 256);
    if (rule->score >= (float)ENGAGING_SCORE)
        enter(rule, XF_CUTTING, CUT_LIMIT);
}

/* Load was not the cause if callbacks stay slow, or go on failing once others are quick. */
static void judge_cut(xf_rule *rule, const xf_report *report, float elapsed_ms) {
    xf_results *window = &rule->window;
    xf_sample *successes = &window->successes, latest = report->limited.successes;
    if (rule->calm_ms > 0)
        rule->calm_ms += elapsed_ms;
    else if (latest.count > 0 && is_calm(rule, latest.mean))
        rule->calm_ms = 1;
    if (rule->calm_ms < 0.8f * fminf(failure_ms(rule), (float)xf_rule_hang_ms(rule)))
        window->failures.count = 0;

    /* Callbacks from before the cut, or from processes that heard of it late, still load it. */
    bool draining = report->unlimited.successes.count + report->unlimited.failures.count > 0 &&
                    rule->phase_ms < 2.2f * failure_ms(rule);
    if (draining && !(knows_usual(rule) && successes->mean < rule->usual.mean + 0.3f))
        successes->count = window->squares = 0;

    if (window->failures.count >= 2 || window->quick_failures >= 8 + 8 * successes->count ||
        (successes->count >= 3 && successes->mean > rule->failure.mean - 1)) {
        pool(&rule->usual, *successes, TRUSTED);
        rule->excused_ms = EXCUSE_MS;
        enter(rule, XF_DORMANT, 1);
    } else if (successes->count >= 4) {
        bool agrees = fabsf(successes->mean - rule->usual.mean) < 1;
        rule->growth = agrees ? rule->growth : 2;
        rule->usual.count = agrees ? fminf(rule->usual.count, 8) : 0;
        pool(&rule->usual, *successes, INFINITY);
        enter(rule, XF_LIMITING, (float)rule->growth * (float)CUT_LIMIT);
    }
}

/* Learns from a window's successes. Returns the standard error of their distance from the usual. */
static float learn_from_window(xf_rule *rule) {
    xf_sample successes = rule->window.successes;
    float spread = rule->window.squares - successes.count * successes.mean * successes.mean;
    pool(&rule->variance,
         (xf_sample){successes.count - 1, fmaxf(spread / (successes.count - 1), 0.02f)}, 64);
    float doubt =
        sqrtf(rule->variance.mean * (1 / successes.count + 1 / fmaxf(rule->usual.count, 1)));
    float excess = successes.mean - rule->usual.mean;
    if (excess >= 0.2f + doubt)
        rule->growth = 0;
    if (rule->growth > 0 || rule->windows >= WINDOWS_PER_DIP ||
        rule->limit < (float)CUT_LIMIT + 0.5f || excess < -doubt) {
        if (fabsf(excess) > 2 * doubt)
            rule->usual.count = fminf(rule->usual.count, successes.count / 2);
        /* If they are slow even at the lowest limit, it was cut for nothing. */
        if (excess > HEADROOM && rule->limit < (float)CUT_LIMIT + 0.5f)
            rule->growth = 2;
        pool(&rule->usual, successes, fmaxf(48, successes.count));
    }
    return doubt;
}

/* The limit doubles until callbacks slow down, and then moves by how much slower they are. It rises
 * only while somebody waits. */
static void follow(xf_rule *rule) {
    const xf_results *window = &rule->window;
    xf_sample successes = window->successes;
    if (count_of(window) < fmaxf(2 * rule->limit, 6) ||
        rule->window_ms < 1.5f * (float)XF_REPORT_MS)
        return;
    bool queued = rule->unqueued_ms <= rule->window_ms + rule->wait_ms.mean / 2;
    float grown = queued ? fmaxf((float)rule->growth, 2) * rule->limit : rule->limit;
    if (successes.count < 2) {
        bool quick = window->quick_failures > window->failures.count;
        start_window(rule, quick ? grown : rule->limit / 2);
        return;
    }
    float doubt = learn_from_window(rule), excess = successes.mean - rule->usual.mean;
    if (rule->growth > 0 || rule->windows >= WINDOWS_PER_DIP) {
        rule->windows = 0;
        start_window(rule, rule->growth > 0 ? grown : rule->limit / DIP);
        return;
    }
    float room = HEADROOM + 0.3f * doubt - excess;
    if (window->failures.count - window->repeats > successes.count / 3 && excess > doubt)
        room = fminf(room, -0.5f);
    float trust = successes.count / (successes.count + 8 * rule->variance.mean);
    float step = room * trust * (room < 0 ? 0.8f : queued ? 0.5f : 0);
    float limit = rule->limit * exp2f(clamp(step, -1, 1));
    rule->windows += !queued ? 0 : room < 0 ? 2 : 1;
    start_window(rule, rule->windows >= WINDOWS_PER_DIP ? limit * DIP : limit);
}

/* A clock that is far behind has been set back, and is followed. */
static float pass_time(xf_rule *rule, uint32_t now_ms) {
    if (rule->now_ms - now_ms < XF_SKEW_MS)
        return 0;
    float elapsed_ms = now_ms - rule->now_ms > INT32_MAX ? 0 : (float)(now_ms - rule->now_ms);
    rule->now_ms = now_ms;
    rule->phase_ms += elapsed_ms;
    rule->window_ms += elapsed_ms;
    rule->unwaited_ms += elapsed_ms;
    rule->unqueued_ms += elapsed_ms;
    rule->unanswered_ms += elapsed_ms;
    rule->excused_ms = fmaxf(rule->excused_ms - elapsed_ms, 0);
    rule->recent.count *= expf(-elapsed_ms / 1000);
    return elapsed_ms;
}

static void take_in(xf_rule *rule, const xf_report *report) {
    const xf_results *limited = &report->limited, *unlimited = &report->unlimited;
    if (report->waits.count > 0) {
        if (rule->unwaited_ms > 1000 + rule->wait_ms.mean)
            rule->wait_ms.count = 0;
        pool(&rule->wait_ms, report->waits, 8);
        rule->wait_reports++;
        rule->unwaited_ms = 0;
    }
    if (report->held_back)
        rule->unqueued_ms = 0;
    rule->streak += limited->failures.count;
    /* The successes in a first report are old ones. */
    if (limited->successes.count + limited->quick_failures > 0 ||
        (unlimited->successes.count > 0 && report->usual.count == 0))
        rule->streak = rule->unanswered_ms = 0;
    pool(&rule->failure, unlimited->failures, 4);
    pool(&rule->recent, unlimited->successes, 8);
    if (rule->unsettled <= 0 && rule->phase != XF_DORMANT)
        add_results(&rule->window, limited);
    rule->unsettled = fmaxf(rule->unsettled - count_of(limited), 0);
}

/* An origin that is back from the dead, and has shown no sign of load, is let go sooner. */
static float let_go_ms(const xf_rule *rule) {
    bool revived = rule->phase == XF_LIMITING && rule->growth == REVIVED_GROWTH;
    return revived ? fminf(1000 + 2 * rule->wait_ms.mean, LET_GO_MS) : (float)LET_GO_MS;
}

void xf_rule_merge(xf_rule *rule, const xf_report *report, uint32_t now_ms) {
    float elapsed_ms = pass_time(rule, now_ms);
    take_in(rule, report);
    if (rule->phase == XF_DORMANT) {
        xf_results all = report->unlimited;
        add_results(&all, &report->limited);
        pool(&rule->usual, report->usual, 256);
        rule->streak = 0;
        watch_for_harm(rule, &all, elapsed_ms);
    } else if (rule->unqueued_ms >= let_go_ms(rule)) {
        enter(rule, XF_DORMANT, 1);
    } else if (rule->phase == XF_DEAD) {
        if (rule->streak == 0)
            enter(rule, XF_CUTTING, CUT_LIMIT);
    } else if (rule->streak >= 4 && rule->unanswered_ms >= 2 * failure_ms(rule)) {
        enter(rule, XF_DEAD, 1);
    } else if (rule->phase == XF_CUTTING) {
        judge_cut(rule, report, elapsed_ms);
    } else {
        follow(rule);
    }
}

/* ---- What the state asks of a process ---- */

unsigned xf_rule_limit(const xf_rule *rule) {
    return rule->phase == XF_DORMANT ? 0 : (unsigned)lroundf(rule->limit);
}

uint32_t xf_rule_hang_ms(const xf_rule *rule) {
    float ms = rule->usual.count > 0 ? 8 * exp2f(rule->usual.mean) : failure_ms(rule);
    return (uint32_t)clamp(ms, rule->phase == XF_DEAD ? 1500 : 500, DAY_MS);
}

uint32_t xf_rule_patience_ms(const xf_rule *rule) {
    return (uint32_t)clamp(failure_ms(rule), 500, DAY_MS);
}

uint32_t xf_rule_crowd_ms(const xf_rule *rule, float age_ms) {
    return (uint32_t)clamp(500 + rule->wait_ms.mean - rule->unwaited_ms - age_ms, 0, 5000);
}

/* By Little's law, the calls that wait are the rate of turns times the mean wait. So if each tries
 * a set number of times in that mean, the server's load follows the turns, whatever the fleet. */
uint32_t xf_rule_pace_ms(const xf_rule *rule, size_t calls, float waited_ms, uint32_t rivals,
                         unsigned *width) {
    float wait_ms = fmaxf(fmaxf(rule->wait_ms.mean, waited_ms / 8), 1);
    float weight = calls > 0 ? (float)calls * clamp(waited_ms / wait_ms, 1, 4) : 0.25f;
    float pause_ms = wait_ms / ((float)TRIES_PER_TURN * weight);
    *width = (unsigned)clamp(10 / pause_ms, 1, 4);
    /* A free place must not stand idle for long, which takes fewer tries from each of many. */
    return (uint32_t)clamp(pause_ms, 10, clamp(20 * (float)rivals, 140, 1000));
}

/* ---- The stored form ---- */

void xf_rule_encode(const xf_rule *rule, unsigned char bytes[XF_RULE_SIZE]) {
    for (size_t at = 0; at < XF_RULE_SIZE; at += 4) {
        uint32_t word;
        memcpy(&word, (const char *)rule + at, 4);
        xf_store_le(bytes + at, 4, word);
    }
}

bool xf_rule_decode(xf_rule *rule, const unsigned char bytes[XF_RULE_SIZE]) {
    xf_rule read = {0};
    for (size_t at = 0; at < XF_RULE_SIZE; at += 4) {
        uint32_t word = (uint32_t)xf_load_le(bytes + at, 4);
        float number;
        memcpy(&number, &word, 4);
        if (at >= offsetof(xf_rule, limit) && !isfinite(number))
            return false;
        memcpy((char *)&read + at, &word, 4);
    }
    if (read.phase > XF_DEAD || read.limit > (float)XF_MAX_LIMIT ||
        (read.phase != XF_DORMANT && read.limit < 1))
        return false;
    *rule = read;
    return true;
}
