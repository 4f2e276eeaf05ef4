#include "backends/net/server.h"

#include "base/random.h"

#include <stdio.h>

enum {
    /* A refusal is cheap to meet again, and silence is not. Either pause doubles twice. */
    PAUSE_AFTER_REFUSAL_MS = 50,
    SHORTEST_PAUSE_AFTER_SILENCE_MS = 500,
    LONGEST_PAUSE_AFTER_SILENCE_MS = 1000,
    MOST_DOUBLINGS = 2,

    /* After a connection that could be done without was refused. It doubles up to 3.2 s. */
    GROWTH_PAUSE_MS = 100,
    MOST_GROWTH_DOUBLINGS = 5,

    /* So many connections may open at once, and then one in each interval. */
    BURST = 32,
    INTERVAL_MS = 50,

    RETIRE_PAUSE_MS = 500,
    COMPLAINT_PAUSE_MS = 60000
};

void xf_server_start(xf_server *server) {
    xf_resolver_init(&server->target.resolver, &server->target.address);
    memset(server->lanes, 0, sizeof *server - offsetof(xf_server, lanes));
    server->target.busy_ns = 0;
    server->listen_ns = XF_NEVER;
    xf_list_init(&server->parked);
    pthread_mutex_init(&server->mutex, NULL);
    xf_list_init(&server->idle);
    xf_list_init(&server->spare);
    xf_random_secrets(&server->random, 1);
}

void xf_server_free_lines(xf_server *server, bool forked) {
    for (xf_line *line = atomic_exchange(&server->made, NULL), *next; line; line = next) {
        next = line->next_made;
        if (forked)
            xf_stream_disown(&line->pipeline.stream);
        if (!line->taken) {
            xf_line_hang_up(line);
            xf_line_clear(line);
        }
        xf_free(&server->target.net->allocator, line);
    }
}

void xf_server_report(xf_server *server, const char *cause) {
    if (!server->target.protocol->notice)
        xf_trouble_report(&server->trouble, server->target.net, &server->target.address, cause);
}

/* Once a minute at most, since it comes and goes with the load. */
static void complain(xf_server *server, const char *cause, uint64_t now_ns) {
    uint64_t due_ns = server->complaint_ns;
    if (now_ns < due_ns || !atomic_compare_exchange_strong(&server->complaint_ns, &due_ns,
                                                           xf_after_ms(now_ns, COMPLAINT_PAUSE_MS)))
        return;
    char text[300];
    (void)snprintf(text, sizeof text,
                   "no further connection can be opened, so the open ones are shared: %s", cause);
    xf_net_log(server->target.net, &server->target.address, XFETCH_LOG_WARNING, text);
}

/* Shortens a pause by up to a quarter, at random, so that the processes of a fleet do not all come
 * back in step. It needs the mutex. */
static uint64_t jittered_ns(xf_server *server, uint64_t pause_ms) {
    return pause_ms * XF_MS - xf_random_next(&server->random) % (pause_ms * XF_MS / 4);
}

/* ---- The breakers ---- */

static bool breaker_admits(xf_server *server, xf_breaker *breaker, const xf_exchange *exchange,
                           uint64_t now_ns) {
    if (breaker->trips == 0)
        return true;
    pthread_mutex_lock(&server->mutex);
    if (now_ns >= breaker->trial_ns) {
        /* A trial that is never sent reports nothing, so it cannot be waited for. */
        breaker->trial_ns =
            xf_after_ms(now_ns, server->target.net->timeout_ms + PAUSE_AFTER_REFUSAL_MS);
        breaker->tried_ns = exchange->submitted_ns;
    }
    bool admitted = breaker->tried_ns == exchange->submitted_ns;
    pthread_mutex_unlock(&server->mutex);
    return admitted;
}

bool xf_server_admits(xf_server *server, const xf_exchange *exchange, uint64_t now_ns) {
    if ((exchange->traffic == XF_TRAFFIC_RENEWAL || exchange->insistent) && exchange->losses == 0)
        return true;
    return breaker_admits(server, &server->breakers[0], exchange, now_ns) &&
           (exchange->traffic == XF_TRAFFIC_READ ||
            breaker_admits(server, &server->breakers[1], exchange, now_ns));
}

void xf_server_heard(xf_server *server, bool write, uint64_t now_ns) {
    for (size_t i = 0; i <= (size_t)write; i++) {
        xf_breaker *breaker = &server->breakers[i];
        /* Not on every reply, or threads would fight over the cache line. */
        if (now_ns > breaker->heard_ns + XF_MS)
            breaker->heard_ns = now_ns;
        if (breaker->trips > 0)
            breaker->trips = 0;
    }
    if (server->breakers[1].trips == 0)
        xf_trouble_end(&server->trouble, server->target.net, &server->target.address,
                       "the server answers again");
}

/* Under the mutex. */
static void trip(xf_server *server, xf_breaker *breaker, xf_fault fault, uint64_t now_ns) {
    /* Calls that were under way when the breaker opened tell nothing new. */
    unsigned trips = breaker->trips;
    if (trips > 0 && breaker->tried_ns == 0)
        return;
    uint64_t pause_ms = PAUSE_AFTER_REFUSAL_MS;
    if (fault == XF_FAULT_TIMEOUT)
        pause_ms = xf_min(xf_max(SHORTEST_PAUSE_AFTER_SILENCE_MS, server->target.net->timeout_ms),
                          LONGEST_PAUSE_AFTER_SILENCE_MS);
    trips = (unsigned)xf_min(trips, MOST_DOUBLINGS);
    breaker->trial_ns = now_ns + jittered_ns(server, pause_ms << trips);
    breaker->tried_ns = 0;
    breaker->trips = trips + 1;
}

/* The pool. The next five run under the mutex. */

static xf_line *take_idle(xf_server *server) {
    if (xf_list_empty(&server->idle))
        return NULL;
    /* The one used last: its memory is warm, and its connection the likeliest to be open. */
    xf_line *line = XF_CONTAINER(server->idle.previous, xf_line, link);
    xf_list_remove(&line->link);
    line->taken = true;
    line->unchecked = true;
    line->asked_ns = 0;
    return line;
}

static xf_line *take_spare(xf_server *server) {
    xf_link *spare = xf_list_pop(&server->spare);
    if (spare)
        return XF_CONTAINER(spare, xf_line, link);
    xf_line *line = xf_alloc(&server->target.net->allocator,
                             sizeof *line + server->target.protocol->state_size);
    if (line) {
        memset(line, 0, offsetof(xf_line, lane));
        line->target = &server->target;
        xf_line_reset(line);
        line->next_made = server->made;
        server->made = line;
    }
    return line;
}

static xf_line *take_new(xf_server *server, bool pooled, uint64_t now_ns, bool *no_memory) {
    xf_line *line = take_spare(server);
    if (!line) {
        *no_memory = true;
        return NULL;
    }
    line->taken = true;
    server->pace_ns = xf_max(server->pace_ns, now_ns) + jittered_ns(server, INTERVAL_MS);
    line->started_ns = xf_span((uint64_t)BURST * INTERVAL_MS * XF_MS, server->pace_ns);
    line->pooled = pooled;
    line->counted_ready = false;
    line->generation = server->generation;
    server->pooled += pooled;
    server->lines++;
    return line;
}

static bool may_grow(const xf_server *server, uint64_t now_ns) {
    return server->lines == 0 || now_ns >= server->growth_ns;
}

/* Moves the idle lines to `closing`. */
static void drop_idle(xf_server *server, xf_link *closing) {
    for (xf_line *line = take_idle(server); line; line = take_idle(server))
        xf_list_append(closing, &line->link);
}

xf_line *xf_server_lend(xf_server *server, size_t size, uint64_t now_ns, bool *no_memory) {
    pthread_mutex_lock(&server->mutex);
    /* The values of all blocking callers together fit in one line's window. */
    bool fits = size < XF_LARGE_SIZE || server->load == 0 || server->load + size <= XF_WINDOW_SIZE;
    bool allowed = fits && !server->awaited;
    xf_line *line = allowed ? take_idle(server) : NULL;
    /* Behind other requests on an open connection is sooner than alone on a slow new one. */
    bool worth_opening = server->lines == 0 || (server->near && server->lines == server->ready);
    if (!line && allowed && worth_opening && may_grow(server, now_ns) &&
        server->pooled < xf_max(1, server->target.net->pool_size * 3 / 4))
        line = take_new(server, true, now_ns, no_memory);
    if (line) {
        line->load = size;
        server->load += size;
    }
    pthread_mutex_unlock(&server->mutex);
    return line;
}

xf_line *xf_server_assign(xf_server *server, xf_line_lane lane, bool last_resort, uint64_t now_ns,
                          bool *no_memory) {
    bool pooled = lane != XF_LANE_RENEWALS;
    pthread_mutex_lock(&server->mutex);
    xf_line *line = pooled ? take_idle(server) : NULL;
    /* A lane that has a line, which is slow to open, takes an idle one and opens no second. */
    if (!line && !server->lanes[lane] && may_grow(server, now_ns) &&
        (!pooled || server->pooled < server->target.net->pool_size))
        line = take_new(server, pooled, now_ns, no_memory);
    if (line || last_resort)
        server->awaited = !line && !*no_memory;
    pthread_mutex_unlock(&server->mutex);
    return line;
}

void xf_server_end_claim(xf_server *server) {
    pthread_mutex_lock(&server->mutex);
    server->awaited = false;
    pthread_mutex_unlock(&server->mutex);
}

void xf_server_opened(xf_server *server, xf_line *line) {
    pthread_mutex_lock(&server->mutex);
    line->counted_ready = !xf_server_outdated(server, line);
    server->ready += line->counted_ready;
    server->near = xf_line_near(line);
    server->refusals = 0;
    pthread_mutex_unlock(&server->mutex);
}

/* Under the mutex. */
static void put_back(xf_server *server, xf_line *line, xf_link *list) {
    server->load -= line->load;
    line->load = 0;
    line->taken = false;
    xf_list_append(list, &line->link);
}

/* Under the mutex. */
static void make_spare(xf_server *server, xf_line *line) {
    server->pooled -= line->pooled;
    if (!xf_server_outdated(server, line)) {
        server->lines--;
        server->ready -= line->counted_ready;
    }
    put_back(server, line, &server->spare);
}

/* Returns whether the thread is waiting for a line's place. */
static bool close_lines(xf_server *server, xf_link *lines) {
    bool awaited = false;
    for (xf_link *link = xf_list_pop(lines); link; link = xf_list_pop(lines)) {
        xf_line *line = XF_CONTAINER(link, xf_line, link);
        xf_line_hang_up(line);
        xf_line_clear(line);
        pthread_mutex_lock(&server->mutex);
        make_spare(server, line);
        awaited = server->awaited;
        pthread_mutex_unlock(&server->mutex);
    }
    return awaited;
}

bool xf_server_return(xf_server *server, xf_line *line) {
    xf_link closing;
    xf_list_init(&closing);
    pthread_mutex_lock(&server->mutex);
    bool awaited = server->awaited;
    if (xf_server_outdated(server, line))
        xf_list_append(&closing, &line->link);
    else
        put_back(server, line, &server->idle);
    pthread_mutex_unlock(&server->mutex);
    return close_lines(server, &closing) || awaited;
}

/* Under the mutex. The thread must then be asked to review its lanes. */
static void start_generation(xf_server *server, xf_link *closing) {
    server->generation++;
    server->lines = 0;
    server->ready = 0;
    drop_idle(server, closing);
}

bool xf_server_outdate(xf_server *server) {
    uint64_t now_ns = xf_now_ns();
    xf_link closing;
    xf_list_init(&closing);
    pthread_mutex_lock(&server->mutex);
    bool due = now_ns >= server->retire_ns;
    if (due) {
        server->retire_ns = xf_after_ms(now_ns, RETIRE_PAUSE_MS);
        start_generation(server, &closing);
    }
    pthread_mutex_unlock(&server->mutex);
    close_lines(server, &closing);
    return due;
}

/* ---- Failed lines ---- */

typedef enum verdict {
    VERDICT_NONE,    /* it says nothing of the server */
    VERDICT_CROWDED, /* the server works, but takes no more connections */
    VERDICT_DOWN
} verdict;

/* Under the mutex. */
static void pause_growth(xf_server *server, uint64_t now_ns) {
    unsigned doublings = (unsigned)xf_min(server->refusals, MOST_GROWTH_DOUBLINGS);
    server->growth_ns = now_ns + jittered_ns(server, (uint64_t)GROWTH_PAUSE_MS << doublings);
    server->refusals = doublings + 1;
}

/* Under the mutex, once the line no longer counts. */
static verdict judge(xf_server *server, const xf_line_failure *failure, uint64_t now_ns,
                     xf_link *closing) {
    if (failure->fault == XF_FAULT_MEMORY)
        return VERDICT_NONE;
    xf_breaker *breaker = &server->breakers[failure->writing];
    bool silent = failure->fault == XF_FAULT_TIMEOUT;
    bool heard = xf_span(breaker->heard_ns, now_ns) < server->target.net->timeout_ms * XF_MS / 2;
    /* The exchanges of a line that hangs as it opens have gone on to ready ones, which will tell.
     */
    bool dispensable = failure->opening && !failure->needed && server->ready > 0;
    if (!dispensable && (silent ? !heard : failure->opening && server->lines == 0)) {
        trip(server, breaker, failure->fault, now_ns);
        if (!failure->writing)
            start_generation(server, closing);
        return VERDICT_DOWN;
    }
    if (failure->opening) {
        pause_growth(server, now_ns);
        return server->ready > 0 ? VERDICT_CROWDED : VERDICT_NONE;
    }
    /* Whatever closed one connection, such as a restart, has probably closed the idle ones. */
    if (failure->fault == XF_FAULT_CLOSED)
        drop_idle(server, closing);
    return VERDICT_NONE;
}

bool xf_server_discard(xf_server *server, xf_line *line, const xf_line_failure *failure,
                       uint64_t now_ns) {
    xf_link closing;
    xf_list_init(&closing);
    verdict found = VERDICT_NONE;
    pthread_mutex_lock(&server->mutex);
    bool awaited = server->awaited;
    make_spare(server, line);
    if (server->target.protocol->notice)
        pause_growth(server, now_ns);
    else if (failure)
        found = judge(server, failure, now_ns, &closing);
    pthread_mutex_unlock(&server->mutex);
    awaited |= close_lines(server, &closing);

    if (found == VERDICT_DOWN)
        xf_server_report(server, failure->cause);
    if (found == VERDICT_CROWDED)
        complain(server, failure->cause, now_ns);
    return awaited || found == VERDICT_DOWN || server->target.protocol->notice;
}

uint64_t xf_server_listen_ns(xf_server *server) {
    pthread_mutex_lock(&server->mutex);
    uint64_t from_ns = xf_max(server->listen_ns, server->growth_ns);
    pthread_mutex_unlock(&server->mutex);
    return from_ns;
}
