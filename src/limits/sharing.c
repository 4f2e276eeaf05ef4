#include "limits/sharing.h"

#include "base/message.h"

/* A version, the rule, the pause's end and error, and then the name and the message, each with a
 * zero after it. */
enum {
    VERSION = 1,
    RULE_AT = 4,
    PAUSE_AT = RULE_AT + XF_RULE_SIZE,
    ERROR_AT = PAUSE_AT + 8,
    NAME_AT = ERROR_AT + 4,
    MOST_BYTES = NAME_AT + XFETCH_MAX_ORIGIN_SIZE + 1 + XF_MESSAGE_SIZE,

    RECENT_MS = 7000,
    KEEP_MS = 120000,
    MOST_CONFLICTS = 8
};

typedef struct merge {
    xf_access access;
    xf_origin *origin;
    xf_report sent;
    bool writes, urgent;
} merge;

static bool read_text(const char **from, const char *end, char *text, size_t room) {
    const char *zero = memchr(*from, 0, (size_t)xf_min((size_t)(end - *from), room));
    if (!zero)
        return false;
    memcpy(text, *from, (size_t)(zero + 1 - *from));
    *from = zero + 1;
    return true;
}

bool xf_read_state(const xf_view *view, xf_shared_state *state) {
    if (!view->header || view->size < NAME_AT)
        return false;
    const unsigned char *bytes = xf_view_value(view);
    const char *text = (const char *)bytes + NAME_AT, *end = (const char *)bytes + view->size;
    state->pause.until_ns = xf_min(xf_load_le(bytes + PAUSE_AT, 8), XF_NEVER);
    state->pause.error = (int)(uint32_t)xf_load_le(bytes + ERROR_AT, 4);
    return xf_load_le(bytes, 4) == VERSION && xf_rule_decode(&state->rule, bytes + RULE_AT) &&
           read_text(&text, end, state->name, sizeof state->name) &&
           read_text(&text, end, state->pause.message, sizeof state->pause.message);
}

static size_t write_state(const xf_origin *origin, unsigned char bytes[MOST_BYTES]) {
    xf_store_le(bytes, 4, VERSION);
    xf_rule_encode(&origin->rule, bytes + RULE_AT);
    xf_store_le(bytes + PAUSE_AT, 8, origin->pause.until_ns);
    xf_store_le(bytes + ERROR_AT, 4, (uint32_t)origin->pause.error);
    char *name = (char *)bytes + NAME_AT;
    return (size_t)(stpcpy(stpcpy(name, origin->name) + 1, origin->pause.message) + 1 - name) +
           NAME_AT;
}

/* Returns whether this process knows better than the fleet's state. That is so when the state was
 * lost, and perhaps written afresh by a process that had yet to hear of the limit. */
static bool adopt(xf_origin *origin, const xf_shared_state *state, xf_time now) {
    const xf_rule *rule = &state->rule;
    bool engaged = origin->rule.phase != XF_DORMANT;
    bool lost = engaged && rule->phase == XF_DORMANT && rule->changes < origin->rule.changes;
    int32_t age_ms = (int32_t)(xf_rule_time(now) - rule->now_ms);
    if (rule->wait_reports != origin->rule.wait_reports)
        origin->others_wait_until_ns =
            xf_after_ms(now.steady_ns, xf_rule_crowd_ms(rule, (float)age_ms));
    bool recent = now.steady_ns < xf_after_ms(origin->shared_ns, RECENT_MS);
    origin->rivals = recent ? (uint32_t)xf_span(origin->rule.wait_reports, rule->wait_reports) : 0;
    origin->rule.wait_reports = rule->wait_reports;
    if (!lost && (origin->awake || rule->phase != XF_DORMANT)) {
        if (!origin->awake)
            origin->report = (xf_report){0};
        origin->rule = *rule;
        xf_origin_set_awake(origin, true);
    }
    /* If the clock has been set back, a pause lasts only for what it had left when written. */
    uint64_t step_ms = age_ms <= -XF_SKEW_MS ? -(uint64_t)age_ms : 0;
    xf_pause theirs = state->pause;
    theirs.until_ns = xf_span(step_ms * XF_MS, theirs.until_ns);
    if (theirs.until_ns > origin->pause.until_ns && state->pause.until_ns != origin->pause_id) {
        xf_origin_set_pause(origin, &theirs, now);
        origin->pause_id = state->pause.until_ns;
    }
    return lost || origin->pause.until_ns > xf_max(theirs.until_ns, now.record_ns);
}

/* Merges into what was read, if anything was, and drafts the record to write. */
static void take_in(merge *self, xf_time now) {
    xf_origin *origin = self->origin;
    xf_shared_state state = {0};
    bool found = xf_read_state(&self->access.fetched, &state);
    bool foreign = found && strcmp(state.name, origin->name) != 0;
    unsigned char bytes[MOST_BYTES];
    if (!found || foreign)
        state = (xf_shared_state){0};

    xf_monitor_lock(&origin->origins->monitor);
    uint32_t phase = origin->rule.phase;
    bool paused = xf_pause_until_ns(origin, now) > now.record_ns;
    if (origin->in_line > 0)
        xf_note_waiting(origin, now.steady_ns);
    self->urgent = found && !foreign ? adopt(origin, &state, now) : phase != XF_DORMANT || paused;
    if (origin->awake) {
        uint32_t changes = origin->rule.changes;
        self->sent = origin->report;
        origin->report = (xf_report){0};
        xf_rule_merge(&origin->rule, &self->sent, xf_rule_time(now));
        self->writes =
            self->urgent || origin->rule.changes != changes || !xf_report_is_empty(&self->sent);
    }
    self->writes =
        self->writes && origin->origins->shared && !foreign && xf_was_read(self->access.status);
    size_t size = self->writes ? write_state(origin, bytes) : 0;
    uint64_t until_ns = xf_after_ms(xf_max(now.record_ns, origin->pause.until_ns), KEEP_MS);
    origin->unsure = origin->news = false;
    origin->shared_ns = now.steady_ns;
    if (origin->rule.phase != phase || xf_is_dead(origin) || origin->pause.until_ns > now.record_ns)
        xf_turn_away(origin, true);
    xf_origin_advance(origin, now.steady_ns);
    xf_monitor_unlock(&origin->origins->monitor);
    if (self->writes)
        xf_draft_own(&self->access, bytes, size, until_ns);
}

static void log_change(const xf_origin *origin, const xf_rule *rule, xf_phase before) {
    const char *what = "has recovered, and its limit is rising";
    if (rule->phase == XF_DEAD)
        what = "seems dead: every callback fails slowly, so misses are refused while it is probed";
    else if (rule->phase == XF_DORMANT && rule->excused_ms > 0)
        what = "is no longer limited: fewer callbacks did not help, so load is not the cause";
    else if (rule->phase == XF_DORMANT)
        what = "is no longer limited: no call has waited for some time";
    else if (before == XF_DORMANT)
        what = "seems overloaded: callbacks for many keys fail slowly, so they are now limited";
    else if (before != XF_DEAD)
        return;
    bool worse = rule->phase == XF_DEAD || before == XF_DORMANT;
    xf_log(&origin->origins->env->config, worse ? XFETCH_LOG_ERROR : XFETCH_LOG_INFO,
           "the origin %s%s%s",
           *origin->name ? xf_quote(origin->name, strlen(origin->name)).text : "",
           *origin->name ? " " : "", what);
}

/* Processes that conflict report less often, so that one key can serve a fleet of any size. */
static void conclude(merge *self, xf_time now) {
    xf_origin *origin = self->origin;
    xf_origins *origins = origin->origins;
    bool conflict = self->writes && self->access.status == XFETCH_BUSY;
    xf_monitor_lock(&origins->monitor);
    xf_rule rule = origin->rule;
    xf_phase before = origin->logged_phase;
    if (!conflict && rule.phase != before && origins->env->config.adaptive_limit) {
        origin->logged_phase = rule.phase;
        xf_monitor_unlock(&origins->monitor);
        log_change(origin, &rule, before);
        xf_monitor_lock(&origins->monitor);
    }
    origin->conflicts = conflict ? (unsigned)xf_min(origin->conflicts + 1, MOST_CONFLICTS) : 0;
    if (conflict && !(origins->closing && origin->conflicts == MOST_CONFLICTS)) {
        xf_report_add(&origin->report, &self->sent);
        origin->news = true;
    }
    uint64_t pause_ms = conflict && self->urgent
                            ? 5 * origin->conflicts
                            : XF_REPORT_MS + XF_REPORT_MS / 2 * origin->conflicts;
    if (origin->share_ns != 0 || !origin->news)
        origin->share_ns = xf_roughly_after(origins, now.steady_ns, pause_ms);
    origin->sharing = false;
    origins->errands--;
    xf_origin_set_awake(origin, origin->rule.phase != XF_DORMANT || origin->full ||
                                    (origin->awake && origin->news) ||
                                    origin->pause.until_ns > now.record_ns ||
                                    now.steady_ns < origin->wary_until_ns);
    xf_origin_advance(origin, now.steady_ns);
    xf_monitor_unlock(&origins->monitor);
}

/* Its first step waits, because it begins with the mutex held. */
static bool run_merge(xf_runner *runner) {
    merge *self = XF_CONTAINER(runner, merge, access.runner);
    XF_BEGIN(runner);
    xf_defer(runner);
    XF_WAIT;
    if (self->origin->origins->shared)
        XF_AWAIT(xf_fetch(&self->access));
    take_in(self, runner->batch->now);
    if (self->writes)
        XF_AWAIT(xf_swap_own(&self->access));
    conclude(self, runner->batch->now);
    XF_END;
}

void xf_begin_merge(xf_origin *origin, xf_batch *batch) {
    xf_origins *origins = origin->origins;
    merge *self = xf_detached_new(origins->leases->records, sizeof *self, (xf_key){.data = ""});
    origin->share_ns = xf_after_ms(batch->now.steady_ns, XF_REPORT_MS);
    if (!self) {
        origin->unsure = origin->news = false;
        origin->shared_ns = batch->now.steady_ns;
        return;
    }
    self->origin = origin;
    self->access.quiet = true;
    origin->sharing = true;
    origins->errands++;
    xf_access_aim(&self->access, XF_KEY_ORIGIN, origin->number);
    xf_batch_start(batch, &self->access.runner, run_merge, xf_detached_free);
}
