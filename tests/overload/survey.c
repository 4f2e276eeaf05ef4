/* Judges the rule on seeded cases of each kind, against the best fixed limit where a limit helps
 * and against no limit where none can. It fails when a kind falls below its marks.
 *
 * Usage: overload-survey FIRST_SEED COUNT [KIND]. With a COUNT of 1 and a KIND it traces the rule.
 * The rule was tuned on seeds 1 to 16 and 2020 to 2059 only. */
#include "fleet.h"

#include "base/random.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint64_t dice;

/* Evenly on a logarithmic scale. */
static double between(double low, double high) {
    return low * pow(high / low, xf_random_unit(xf_random_next(&dice)));
}

static bool coin(void) {
    return xf_random_next(&dice) & 1;
}

static scenario fleet_of(unsigned processes, unsigned threads, double work_ms, double knee) {
    scenario s = {.processes = processes, .threads = threads, .work_ms = work_ms, .sigma = 0.5};
    s.usual = s.during = (origin_model){.knee = knee, .slowness = 1};
    s.thrash = 0.1;
    s.timeout_ms = 1000;
    s.round_trip_ms = 1;
    s.flush = true;
    s.event_ms = 2000;
    s.end_ms = s.return_ms = 26000;
    return s;
}

static void threaded(scenario *s) {
    *s = fleet_of(8, 64, 50, 16);
    s->gets_per_s = 1500;
    s->keys = 12000;
    s->cold = coin();
}

static void prefork(scenario *s) {
    *s = fleet_of(64, 1, 100, 4);
    s->gets_per_s = 250;
    s->keys = 2500;
    s->cold = coin();
}

/* A fleet with enough threads to drive its origin into timeouts, and traffic that does. */
static void flush(scenario *s) {
    double knee = round(between(2, 32)), work_ms = between(40, 160);
    double threads = knee * 1000 / work_ms * between(1.2, 4);
    unsigned processes = (unsigned)(coin() ? fmin(threads, 200) : between(1, 16));
    *s = fleet_of(processes, (unsigned)ceil(threads / processes), work_ms, knee);
    s->gets_per_s = knee * 1000 / work_ms * between(3, 7);
    s->keys = (unsigned)(s->gets_per_s * between(5, 12));
    s->sigma = between(0.25, 0.8);
    s->thrash = between(0.03, 0.2);
    s->round_trip_ms = between(0.05, 4);
    s->uncached = 0.02;
}

static void cold_start(scenario *s) {
    flush(s);
    s->cold = true;
    s->event_ms = 0;
}

static void lost_capacity(scenario *s) {
    flush(s);
    s->flush = false;
    s->uncached = between(0.4, 0.8) * s->usual.knee * 1000 / s->work_ms / s->gets_per_s;
    s->during.knee = fmax(s->usual.knee / between(2, 6), 1);
    s->return_ms = coin() ? 16000 : s->end_ms;
}

static void stretch(scenario *s, double factor) {
    s->work_ms *= factor;
    s->timeout_ms *= factor;
    s->event_ms *= factor;
    s->return_ms *= factor;
    s->end_ms *= factor;
    s->gets_per_s /= factor;
}

static void long_timeouts(scenario *s) {
    flush(s);
    stretch(s, between(3, 30));
}

static void short_timeouts(scenario *s) {
    flush(s);
    s->end_ms = s->return_ms = 50000;
    s->keys *= 2;
    s->round_trip_ms /= 4;
    stretch(s, between(0.2, 0.5));
}

static void refusing(scenario *s) {
    flush(s);
    s->connections = (unsigned)(s->processes * s->threads * between(0.4, 0.9));
}

static void keeps_working(scenario *s) {
    flush(s);
    s->keeps_working = true;
}

static void mixed_costs(scenario *s) {
    flush(s);
    s->costly = between(0.03, 0.2);
    s->work_ms /= 4;
    s->gets_per_s *= 4 / (1 + 19 * s->costly);
}

static void killed(scenario *s) {
    flush(s);
    s->kill_ms = between(5000, 15000);
}

/* An origin with room for every thread, and steady misses. */
static void roomy(scenario *s) {
    flush(s);
    s->usual.knee = s->during.knee = 1e6;
    s->flush = coin();
    s->cold = coin();
    s->uncached = between(0.03, 0.2);
}

static void healthy(scenario *s) {
    roomy(s);
    s->sigma = 0.25;
}

static void slower(scenario *s) {
    roomy(s);
    s->during.slowness = between(200, 1000) / s->work_ms;
}

static void long_tail(scenario *s) {
    roomy(s);
    s->sigma = between(1, 2.5);
}

static void quick_failures(scenario *s) {
    roomy(s);
    s->during.failing = between(0.2, 1);
}

static void few_keys_hang(scenario *s) {
    roomy(s);
    s->during.hanging = between(0.02, 0.4);
}

static void most_keys_hang(scenario *s) {
    roomy(s);
    s->during.hanging = between(0.4, 0.8);
}

static void death(scenario *s) {
    roomy(s);
    s->flush = false;
    s->during.hanging = 1;
    s->return_ms = between(8000, 16000);
}

static const struct kind {
    const char *name;
    void (*make)(scenario *s);
    bool limit_helps;
    double mean_mark, worst_mark; /* one case in a hundred may fall below the second */
} kinds[] = {
    {"threaded", threaded, true, 0.97, 0.7},
    {"prefork", prefork, true, 0.97, 0.7},
    {"flush", flush, true, 0.92, 0.3},
    {"cold-start", cold_start, true, 0.92, 0.3},
    {"lost-capacity", lost_capacity, true, 0.92, 0.3},
    {"long-timeouts", long_timeouts, true, 0.92, 0.3},
    {"short-timeouts", short_timeouts, true, 0.92, 0.3},
    {"refusing", refusing, true, 0.92, 0.3},
    {"keeps-working", keeps_working, true, 0.5, 0},
    {"mixed-costs", mixed_costs, true, 0.92, 0.3},
    {"killed", killed, true, 0.92, 0.3},
    {"healthy", healthy, false, 0.999, 0.999},
    {"slower", slower, false, 0.96, 0.4},
    {"long-tail", long_tail, false, 0.98, 0.85},
    {"quick-failures", quick_failures, false, 0.99, 0.97},
    {"few-keys-hang", few_keys_hang, false, 0.98, 0.85},
    {"most-keys-hang", most_keys_hang, false, 0.88, 0.25},
    {"death", death, false, 0.97, 0.85},
};

static double best_fixed(const scenario *s) {
    const double knees[] = {s->during.knee, 1.25 * s->during.knee, 1.6 * s->during.knee,
                            s->usual.knee};
    double best = 0;
    for (size_t i = 0; i < (s->usual.knee > s->during.knee ? 4u : 3u); i++)
        best = fmax(best, simulate(s, (int)ceil(knees[i]), false).answered);
    return best;
}

static bool judge(const struct kind *kind, uint64_t first, unsigned count, bool trace) {
    double none = 0, reference = 0, adaptive = 0, mean = 0, worst = INFINITY, commands = 0;
    uint64_t worst_seed = 0;
    unsigned engaged = 0, poor = 0, faults = 0, late = 0;
    for (uint64_t seed = first; seed < first + count; seed++) {
        scenario s;
        dice = seed * 1000 + (uint64_t)(kind - kinds);
        kind->make(&s);
        s.seed = xf_random_next(&dice);
        if (trace)
            printf("%u processes of %u threads, %.0f gets a second, work of %.0f ms, knee %.0f\n",
                   s.processes, s.threads, s.gets_per_s, s.work_ms, s.during.knee);
        outcome o = simulate(&s, ADAPTIVE, trace);
        double unlimited = simulate(&s, NO_LIMIT, false).answered;
        double best = fmax(kind->limit_helps ? best_fixed(&s) : 0, unlimited);
        double ratio = best > 0 ? o.answered / best : 1;
        none += unlimited / count;
        reference += best / count;
        adaptive += o.answered / count;
        mean += fmin(ratio, 1) / count;
        commands += o.engagements > 0 ? o.commands_per_turn : 0;
        engaged += o.engagements > 0;
        faults += o.failures == 0 && o.delayed > 0;
        late += s.during.hanging == 1 && o.last_refusal_ms > s.return_ms + 3000;
        poor += ratio < kind->worst_mark;
        worst_seed = ratio < worst ? seed : worst_seed;
        worst = fmin(worst, ratio);
    }
    bool passed =
        mean >= kind->mean_mark && poor <= count / 100 && faults == 0 && late <= count / 4;
    printf("%-15s %5.0f%% %5.0f%% %7.0f%% %6.3f %6.2f %6llu %7u %8.0f%s\n", kind->name, 100 * none,
           100 * reference, 100 * adaptive, mean, worst, (unsigned long long)worst_seed, engaged,
           commands / fmax(engaged, 1), passed ? "" : "  FAILED");
    if (late > 0)
        printf("%u of those refused a miss more than 3 s after the origin's return\n", late);
    return passed;
}

int main(int argc, char **argv) {
    unsigned count = argc > 2 ? (unsigned)strtoul(argv[2], NULL, 10) : 0, judged = 0;
    bool passed = true;
    puts("kind              none   best adaptive   mean  worst   seed engaged commands");
    for (size_t i = 0; count > 0 && i < sizeof kinds / sizeof *kinds; i++) {
        if (argc > 3 && !strstr(argv[3], kinds[i].name))
            continue;
        passed &= judge(&kinds[i], strtoull(argv[1], NULL, 10), count, argc > 3 && count == 1);
        judged++;
    }
    if (judged == 0)
        fputs("usage: overload-survey FIRST_SEED COUNT [KIND]\n", stderr);
    return judged == 0 ? 2 : !passed;
}
