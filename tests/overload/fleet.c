#include "fleet.h"

#include "base/list.h"
#include "base/random.h"
#include "limits/rule.h"

#include <err.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    LEASE_MS = 2000,
    NO_PLACE = -1
};

typedef struct event {
    double at;
    void (*happen)(void *subject);
    void *subject;
} event;

typedef struct agenda {
    event *events;
    size_t count, room;
} agenda;

typedef struct process {
    unsigned busy, calls_in_line;
    xf_link line;
    xf_rule rule, proposal;
    xf_report report, sent;
    bool awake, has_news, sharing, trying, refused;
    uint32_t rivals;
    uint64_t version_read;
    double harmed_at, shared_at, share_pause_ms, not_before, others_wait_until;
} process;

typedef struct key {
    bool stored;
    unsigned failures;
    double backoff_until, trait, cost;
    struct flight *running;
    xf_link queued; /* flights */
} key;

typedef struct get {
    xf_link link;
    double arrived;
    process *process;
} get;

/* One process's gets for one key. Once it runs, other processes' gets join it too. */
typedef struct flight {
    xf_link in_line, of_key, gets;
    process *process;
    key *key;
    unsigned calls;
    int place;
    double since, started, place_taken;
    bool limited, counted, ended, at_origin, fails;
} flight;

static struct world {
    const scenario *s;
    int limit;
    bool trace;
    double now, origin_at, work_done; /* the work that a call would have had since time 0 */
    uint64_t random, arrivals;
    agenda agenda, finishes; /* the second is in order of work_done */
    unsigned at_origin, idle_threads;
    size_t gets_made, flights_made, fresh_keys, counted, answered, commands, turns;
    process *processes;
    key *keys;
    get *gets;
    flight *flights;
    double *popularity;
    xf_link backlog;
    xf_rule shared;
    uint64_t version;
    bool has_shared, held[XF_MAX_LIMIT];
    outcome outcome;
} w;

static void *zeroed(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory)
        err(1, "calloc");
    return memory;
}

static double uniform(uint64_t *state) {
    return xf_random_unit(xf_random_next(state));
}

static void push(agenda *a, event e) {
    if (a->count == a->room) {
        a->room = 2 * a->room + 256;
        event *events = realloc(a->events, a->room * sizeof e);
        if (!events)
            err(1, "realloc");
        a->events = events;
    }
    size_t at = a->count++;
    for (; at > 0 && a->events[(at - 1) / 2].at > e.at; at = (at - 1) / 2)
        a->events[at] = a->events[(at - 1) / 2];
    a->events[at] = e;
}

static event pop(agenda *a) {
    event first = a->events[0], last = a->events[--a->count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < a->count; at = child) {
        child += child + 1 < a->count && a->events[child + 1].at < a->events[child].at;
        if (a->events[child].at >= last.at)
            break;
        a->events[at] = a->events[child];
    }
    a->events[at] = last;
    return first;
}

static void after(double ms, void (*happen)(void *), void *subject) {
    push(&w.agenda, (event){w.now + ms, happen, subject});
}

static const origin_model *origin(void) {
    return w.now >= w.s->event_ms && w.now < w.s->return_ms ? &w.s->during : &w.s->usual;
}

static double origin_speed(void) {
    double load = fmax(w.at_origin / origin()->knee, 1);
    return 1 / load / (1 + w.s->thrash * (load - 1)) / origin()->slowness;
}

/* ---- Sharing the state ---- */

static void serve_line(process *p);
static void share_soon(process *p);

static unsigned limit_of(const process *p) {
    return w.limit == ADAPTIVE ? xf_rule_limit(&p->rule) : (unsigned)w.limit;
}

static flight *first_in_line(const process *p) {
    return xf_list_empty(&p->line) ? NULL : XF_CONTAINER(p->line.next, flight, in_line);
}

static double pace_ms(const process *p, unsigned *width) {
    const flight *first = first_in_line(p);
    return xf_rule_pace_ms(&p->rule, first ? p->calls_in_line : 1,
                           first ? (float)(w.now - first->since) : 0, p->rivals, width);
}

static void report_wait(const flight *f) {
    xf_report_wait(&f->process->report, (float)(w.now - f->since));
    f->process->report.held_back = true;
}

static void note_change(const xf_rule *next) {
    w.outcome.engagements += w.shared.phase == XF_DORMANT && next->phase != XF_DORMANT;
    if (w.trace && (next->phase != w.shared.phase || next->limit != w.shared.limit))
        printf("%8.0f ms: phase %u, limit %6.1f, usual %6.1f ms, at the origin %u, wait %.0f ms\n",
               w.now, next->phase, (double)next->limit, (double)exp2f(next->usual.mean),
               w.at_origin, (double)next->wait_ms.mean);
}

static void swap_state(void *subject) {
    process *p = subject;
    bool swapped = p->version_read == w.version;
    if (swapped) {
        unsigned char bytes[XF_RULE_SIZE];
        note_change(&p->proposal);
        xf_rule_encode(&p->proposal, bytes);
        if (!xf_rule_decode(&w.shared, bytes))
            errx(1, "the rule wrote a state that it cannot read");
        w.has_shared = true;
        w.version++;
    } else {
        xf_report_add(&p->report, &p->sent);
        p->has_news = true;
    }
    p->share_pause_ms = swapped ? XF_REPORT_MS : fmin(1.5 * p->share_pause_ms, 1000);
    p->sharing = false;
    p->awake = p->rule.phase != XF_DORMANT || w.now < p->harmed_at + XF_WARY_MS;
    if (p->has_news)
        share_soon(p);
}

static void read_state(void *subject) {
    process *p = subject;
    if (w.has_shared && w.shared.wait_reports >= p->rule.wait_reports)
        p->rivals = w.shared.wait_reports - p->rule.wait_reports;
    if (w.has_shared && w.shared.wait_reports != p->rule.wait_reports)
        p->others_wait_until =
            w.now + xf_rule_crowd_ms(&w.shared, (float)(w.now - w.shared.now_ms));
    if (w.has_shared && (w.shared.phase != XF_DORMANT || p->rule.phase == XF_DORMANT ||
                         w.shared.changes >= p->rule.changes))
        p->rule = w.shared;
    if (first_in_line(p) && p->refused)
        report_wait(first_in_line(p));
    p->sent = p->report;
    p->report = (xf_report){0};
    p->has_news = false;
    xf_rule_merge(&p->rule, &p->sent, (uint32_t)w.now);
    p->proposal = p->rule;
    p->version_read = w.version;
    p->shared_at = w.now;
    w.commands += 2;
    after(w.s->round_trip_ms, swap_state, p);
    serve_line(p);
}

static void share_soon(process *p) {
    if (p->sharing)
        return;
    p->sharing = true;
    double due = p->shared_at + p->share_pause_ms * (0.75 + uniform(&w.random) / 2);
    after(fmax(due - w.now, 0) + w.s->round_trip_ms, read_state, p);
}

static void report_ending(flight *f, xf_ending ending) {
    process *p = f->process;
    float ms = (float)(w.now - f->started);
    if (w.limit != ADAPTIVE || (f->counted && ending != XF_SUCCEEDED))
        return;
    f->counted = true;
    bool harm = ending != XF_SUCCEEDED && xf_rule_is_harm(&p->rule, ms);
    if (harm)
        p->harmed_at = w.now;
    bool suspect = ending == XF_SUCCEEDED && xf_rule_is_suspect(&p->rule, ms);
    if (!p->awake && (harm || (suspect && w.has_shared && w.shared.phase != XF_DORMANT))) {
        xf_rule_merge(&p->rule, &p->report, (uint32_t)w.now);
        xf_report_history(&p->report, &p->rule);
        p->awake = true;
        p->shared_at = 0;
    }
    xf_report_ending(&p->report, &p->rule, ending, f->limited, ms, 1);
    if (p->awake) {
        p->has_news = true;
        share_soon(p);
    } else {
        xf_rule_merge(&p->rule, &p->report, (uint32_t)w.now);
        p->report = (xf_report){0};
    }
}

/* ---- Callbacks ---- */

static void run(flight *f);

static void end_get(get *g, bool has_value) {
    w.answered +=
        has_value && g->arrived >= w.s->event_ms && w.now - g->arrived <= 2 * w.s->timeout_ms;
    g->process->busy--;
    w.idle_threads++;
}

static void end_gets(flight *f, bool has_value) {
    for (xf_link *link; (link = xf_list_pop(&f->gets));)
        end_get(XF_CONTAINER(link, get, link), has_value);
}

static void leave_line(flight *f) {
    f->process->calls_in_line -= f->calls;
    xf_list_remove(&f->in_line);
    xf_list_remove(&f->of_key);
    f->process->refused &= !xf_list_empty(&f->process->line);
}

static void free_place(void *held) {
    *(bool *)held = false;
}

/* The most urgent flight that still needs a callback. The others find out as they acquire. */
static flight *next_to_run(process *p) {
    for (;;) {
        flight *best = NULL;
        float most = -1;
        XF_LIST_EACH (link, &p->line) {
            flight *f = XF_CONTAINER(link, flight, in_line);
            float urgency = (float)(f->calls * XF_CALL_MS + w.now - f->since);
            best = urgency > most ? f : best;
            most = fmaxf(most, urgency);
        }
        if (!best)
            return NULL;
        if (p->refused) {
            report_wait(best);
            w.outcome.delayed++;
        }
        leave_line(best);
        if (best->key->running)
            xf_list_splice(&best->key->running->gets, &best->gets);
        else if (best->key->stored || w.now < best->key->backoff_until)
            end_gets(best, best->key->stored);
        else
            return best;
    }
}

static void use_place(process *p, int place, double taken) {
    bool others_wait = w.now < p->others_wait_until;
    bool may_keep =
        (unsigned)place < limit_of(p) && p->rule.phase != XF_DEAD && w.now < taken + XF_SLICE_MS;
    flight *next = may_keep || taken == w.now ? next_to_run(p) : NULL;
    if (next) {
        next->place = place;
        next->place_taken = taken;
        run(next);
        return;
    }
    unsigned width;
    w.commands++;
    after(w.s->round_trip_ms / 2, free_place, &w.held[place]);
    if (others_wait)
        p->not_before = w.now + pace_ms(p, &width) * (0.5 + uniform(&w.random));
}

static void give_place_back(flight *f) {
    int place = f->place;
    f->place = NO_PLACE;
    if (place != NO_PLACE)
        use_place(f->process, place, f->place_taken);
}

static void notice_value(void *subject) {
    flight *f = subject;
    if (xf_list_empty(&f->in_line) || !f->key->stored)
        return;
    leave_line(f);
    end_gets(f, true);
}

static xf_ending failure_of(const flight *f) {
    return f->key->failures > 0 ? XF_FAILED_AGAIN : XF_FAILED;
}

static void end_callback(flight *f, bool succeeded) {
    key *k = f->key;
    f->ended = true;
    report_ending(f, succeeded ? XF_SUCCEEDED : failure_of(f));
    k->running = NULL;
    k->stored = succeeded;
    k->failures = succeeded ? 0 : k->failures + 1;
    k->backoff_until = succeeded ? 0 : w.now + 50 * exp2(fmin(k->failures, 6));
    w.outcome.failures += !succeeded;
    end_gets(f, succeeded);
    XF_LIST_EACH (link, &k->queued)
        after(210 * uniform(&w.random), notice_value, XF_CONTAINER(link, flight, of_key));
    give_place_back(f);
}

static void leave_origin(flight *f) {
    w.at_origin -= f->at_origin;
    f->at_origin = false;
}

static void finish_work(void *subject) {
    flight *f = subject;
    leave_origin(f);
    if (!f->ended)
        end_callback(f, !f->fails);
}

static void give_up(void *subject) {
    flight *f = subject;
    if (!w.s->keeps_working)
        leave_origin(f);
    if (!f->ended)
        end_callback(f, false);
}

static void check_for_hang(void *subject) {
    flight *f = subject;
    if (f->ended)
        return;
    report_ending(f, failure_of(f));
    give_place_back(f);
}

static void run(flight *f) {
    const scenario *s = w.s;
    f->key->running = f;
    f->started = w.now;
    f->limited = f->place != NO_PLACE;
    w.turns += f->limited;
    if (f->limited && w.limit == ADAPTIVE)
        after(xf_rule_hang_ms(&f->process->rule), check_for_hang, f);
    bool refused = s->connections > 0 && w.at_origin >= s->connections;
    after(refused ? 1 : s->timeout_ms, give_up, f);
    if (refused || f->key->trait <= origin()->hanging)
        return;
    double normal = sqrt(-2 * log(uniform(&w.random))) * cos(2 * M_PI * uniform(&w.random));
    f->fails = f->key->trait <= origin()->failing;
    double work = s->work_ms * f->key->cost * exp(s->sigma * (normal - fmin(s->sigma, 0.5) / 2)) /
                  (f->fails ? 10 : 1);
    f->at_origin = true;
    w.at_origin++;
    push(&w.finishes, (event){w.work_done + work, finish_work, f});
}

/* ---- Waiting for a place ---- */

static void refuse_line(process *p) {
    for (flight *f; (f = first_in_line(p));) {
        leave_line(f);
        end_gets(f, false);
        w.outcome.last_refusal_ms = w.now;
        p->report.held_back = true;
    }
}

static void try_places(void *subject) {
    process *p = subject;
    unsigned limit = limit_of(p), width, won = 0;
    double pause_ms = pace_ms(p, &width);
    if (!p->refused)
        width = w.now < p->others_wait_until ? 4 : 128;
    unsigned first = (unsigned)xf_random_next(&w.random) % XF_MAX_LIMIT;
    for (unsigned i = 0; i < width && i < limit && first_in_line(p); i++) {
        unsigned place = (first + i) % limit;
        w.commands++;
        if (w.held[place])
            continue;
        w.held[place] = true;
        won++;
        width += 2;
        use_place(p, (int)place, w.now);
    }
    p->trying = false;
    if (first_in_line(p) && limit > 0) {
        p->not_before = w.now + (p->rule.phase == XF_DEAD ? XF_PROBE_MS : pause_ms) *
                                    (0.5 + uniform(&w.random));
        if (!p->refused || w.now > p->shared_at + 4 * pause_ms)
            share_soon(p);
        p->refused = true;
    }
    serve_line(p);
}

static void serve_line(process *p) {
    bool unsure = p->rule.phase == XF_DEAD && w.now > p->shared_at + 2 * XF_PROBE_MS;
    if (unsure && first_in_line(p))
        share_soon(p);
    if (p->awake && (p->shared_at == 0 || unsure) && p->sharing)
        return;
    for (flight *f; limit_of(p) == 0 && (f = next_to_run(p));)
        run(f);
    if (!first_in_line(p))
        return;
    if (p->rule.phase == XF_DEAD && w.now < p->not_before) {
        refuse_line(p);
        share_soon(p);
    } else if (!p->trying) {
        p->trying = true;
        after(fmax(p->not_before - w.now, 0) + w.s->round_trip_ms, try_places, p);
    }
}

/* ---- Gets ---- */

static key *draw_key(void) {
    if (uniform(&w.arrivals) <= w.s->uncached)
        return &w.keys[w.s->keys + w.fresh_keys++];
    double drawn = uniform(&w.arrivals) * w.popularity[w.s->keys - 1];
    size_t low = 0;
    for (size_t high = w.s->keys - 1; low < high;) {
        size_t middle = (low + high) / 2;
        if (w.popularity[middle] < drawn)
            low = middle + 1;
        else
            high = middle;
    }
    return &w.keys[low];
}

static void lose_patience(void *subject) {
    flight *f = subject;
    if (xf_list_empty(&f->in_line))
        return;
    report_wait(f);
    w.outcome.last_refusal_ms = w.now;
    leave_line(f);
    end_gets(f, false);
}

static void miss(get *g, key *k) {
    process *p = g->process;
    flight *f = NULL;
    XF_LIST_EACH (link, &k->queued)
        if (XF_CONTAINER(link, flight, of_key)->process == p)
            f = XF_CONTAINER(link, flight, of_key);
    if (!f) {
        f = &w.flights[w.flights_made++];
        *f = (flight){.process = p, .key = k, .place = NO_PLACE, .since = w.now};
        xf_list_init(&f->gets);
        xf_list_append(&p->line, &f->in_line);
        xf_list_append(&k->queued, &f->of_key);
        if (w.limit == ADAPTIVE && p->awake)
            after(p->rule.failure.count > 0 ? xf_rule_patience_ms(&p->rule) : w.s->timeout_ms,
                  lose_patience, f);
    }
    xf_list_append(&f->gets, &g->link);
    f->calls++;
    p->calls_in_line++;
    serve_line(p);
}

static void take_gets(void) {
    for (xf_link *link; w.idle_threads > 0 && (link = xf_list_pop(&w.backlog));) {
        get *g = XF_CONTAINER(link, get, link);
        key *k = draw_key();
        if (w.now - g->arrived > w.s->timeout_ms)
            continue;
        size_t chosen = xf_random_next(&w.random) % w.s->processes;
        while (w.processes[chosen].busy == w.s->threads)
            chosen = (chosen + 1) % w.s->processes;
        g->process = &w.processes[chosen];
        g->process->busy++;
        w.idle_threads--;
        if (k->stored || w.now < k->backoff_until ||
            (k->running && g->process->rule.phase == XF_DEAD))
            end_get(g, k->stored);
        else if (k->running)
            xf_list_append(&k->running->gets, &g->link);
        else
            miss(g, k);
    }
}

static void arrive(void *unused) {
    get *g = &w.gets[w.gets_made++];
    g->arrived = w.now;
    w.counted += w.now >= w.s->event_ms;
    xf_list_append(&w.backlog, &g->link);
    if (w.now + 1000 / w.s->gets_per_s < w.s->end_ms)
        after(1000 / w.s->gets_per_s, arrive, unused);
}

/* ---- The story ---- */

static void lose_state(void) {
    w.has_shared = false;
    w.version++;
}

static void begin_event(void *unused) {
    (void)unused;
    for (size_t i = 0; w.s->flush && i < w.s->keys; i++)
        w.keys[i].stored = false;
    if (w.s->flush)
        lose_state();
}

/* The new processes know nothing, and the places of the old stay taken until their leases end. */
static void replace_processes(void *unused) {
    (void)unused;
    for (size_t i = 0; i < w.flights_made; i++) {
        flight *f = &w.flights[i];
        if ((f->process - w.processes) % 2 == 1 && f->place != NO_PLACE && w.limit != NO_LIMIT) {
            after(LEASE_MS * (0.5 + uniform(&w.random) / 2), free_place, &w.held[f->place]);
            f->place = NO_PLACE;
            f->counted = true;
        }
    }
    for (size_t i = 1; i < w.s->processes; i += 2) {
        w.processes[i].rule = (xf_rule){0};
        w.processes[i].awake = false;
    }
    lose_state();
}

static void build_world(const scenario *s, int limit, bool trace) {
    size_t gets = (size_t)(s->gets_per_s * s->end_ms / 1000) + 2;
    w = (struct world){.s = s, .limit = limit, .trace = trace, .random = s->seed};
    w.arrivals = xf_random_next(&w.random);
    w.idle_threads = s->processes * s->threads;
    w.processes = zeroed(s->processes, sizeof(process));
    w.keys = zeroed(s->keys + gets, sizeof(key));
    w.gets = zeroed(gets, sizeof(get));
    w.flights = zeroed(gets, sizeof(flight));
    w.popularity = zeroed(s->keys, sizeof(double));
    xf_list_init(&w.backlog);
    for (size_t i = 0; i < s->keys + gets; i++) {
        w.keys[i] = (key){.stored = i < s->keys, .trait = uniform(&w.random)};
        w.keys[i].cost = uniform(&w.random) <= s->costly ? 20 : 1;
        xf_list_init(&w.keys[i].queued);
        if (i < s->keys)
            w.popularity[i] = (i > 0 ? w.popularity[i - 1] : 0) + pow((double)i + 1, -0.9);
    }
    for (size_t i = 0; i < s->processes; i++) {
        process *p = &w.processes[i];
        xf_list_init(&p->line);
        p->share_pause_ms = XF_REPORT_MS;
        if (!s->cold)
            p->rule.usual = (xf_sample){
                32, (float)(log2(s->work_ms * exp(-s->sigma * fmin(s->sigma, 0.5) / 2)) +
                            s->costly * log2(20))};
    }
}

outcome simulate(const scenario *s, int limit, bool trace) {
    build_world(s, limit, trace);
    after(0, arrive, NULL);
    push(&w.agenda, (event){s->event_ms, begin_event, NULL});
    if (s->kill_ms > 0)
        push(&w.agenda, (event){s->kill_ms, replace_processes, NULL});
    while (w.agenda.count > 0 && w.now < s->end_ms + 2 * s->timeout_ms) {
        double speed = origin_speed(), finish = INFINITY;
        if (w.finishes.count > 0)
            finish = w.now + fmax(w.finishes.events[0].at - w.work_done, 0) / speed;
        bool finishes = finish < w.agenda.events[0].at;
        event next = pop(finishes ? &w.finishes : &w.agenda);
        double at = finishes ? finish : next.at;
        w.work_done += (at - w.now) * speed;
        w.now = at;
        next.happen(next.subject);
        take_gets();
    }
    w.outcome.answered = (double)w.answered / (double)w.counted;
    w.outcome.commands_per_turn = (double)w.commands / fmax((double)w.turns, 1);
    void *blocks[] = {w.processes,  w.keys,          w.gets,           w.flights,
                      w.popularity, w.agenda.events, w.finishes.events};
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++)
        free(blocks[i]);
    return w.outcome;
}
