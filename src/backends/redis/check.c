#include "backends/redis/check.h"

#include "backends/common/report.h"
#include "backends/redis/probe.h"

enum {
    OLDEST_MAJOR_VERSION = 5
};

static void ask_info(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_resp_begin(&pipeline->stream, "INFO", 1);
    xf_pipeline_await(pipeline, exchange, xf_question_take);
}

static void ask_wake_channel(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_listener_write_subscribe(pipeline, XF_LISTENER_WAKE);
    xf_pipeline_await(pipeline, exchange, xf_question_take);
}

static void ask_publish(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_listener_write_publish(pipeline);
    xf_pipeline_await(pipeline, exchange, xf_question_take);
}

static void take_tracking(xf_pipeline *pipeline, xf_exchange *exchange) {
    if (xf_session_reply(pipeline)->type == XF_REPLY_ERROR) {
        xf_question_take(pipeline, exchange);
        return;
    }
    xf_listener_write_subscribe(pipeline, XF_LISTENER_NOTICES);
    xf_pipeline_await(pipeline, exchange, xf_question_take);
}

static void take_id(xf_pipeline *pipeline, xf_exchange *exchange) {
    const xf_reply *id = xf_session_reply(pipeline);
    if (id->type == XF_REPLY_ERROR) {
        xf_question_take(pipeline, exchange);
        return;
    }
    xf_listener_write_tracking(pipeline, (uint64_t)id->number);
    xf_pipeline_await(pipeline, exchange, take_tracking);
}

static void ask_tracking(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_resp_begin(&pipeline->stream, "CLIENT", 2);
    xf_resp_word(&pipeline->stream, "ID");
    xf_pipeline_await(pipeline, exchange, take_id);
}

/* INFO has a line "name:value" for each field. Empty if there is none. */
static xf_text field(xf_text info, const char *name) {
    while (info.size > 0) {
        xf_text line = xf_text_cut(&info, '\n');
        if (xf_text_is(xf_text_cut(&line, ':'), name))
            return xf_text_cut(&line, '\r');
    }
    return info;
}

static void check_version(const xf_findings *findings, const char *where, xf_text info) {
    xf_text valkey = field(info, "valkey_version");
    xf_text version = valkey.size > 0 ? valkey : field(info, "redis_version");
    xf_quoted quoted = xf_quote(version.data, version.size);
    uint64_t major = 0;
    bool old = xf_text_number(xf_text_cut(&version, '.'), OLDEST_MAJOR_VERSION - 1, &major);
    xf_report_finding(findings, old ? XFETCH_LOG_ERROR : XFETCH_LOG_INFO, "version",
                      "%s is %s %s%s", where, valkey.size > 0 ? "Valkey" : "Redis", quoted.text,
                      old ? ", and Redis 5 or later is needed" : "");
}

static void check_eviction(const xf_findings *findings, const char *where, xf_text info) {
    xf_text policy = field(info, "maxmemory_policy");
    const char *risk = NULL;
    if (xf_text_is(field(info, "maxmemory"), "0"))
        risk = "it has no maxmemory, so it may grow until the system ends it";
    else if (xf_text_is(policy, "noeviction"))
        risk = "once it is full, nothing new is stored";
    else if (xf_text_is(policy, "volatile-ttl") || xf_text_is(policy, "volatile-lfu") ||
             xf_text_is(policy, "allkeys-lfu"))
        risk = "once it is full, leases go first, so that recomputes run twice";
    else if (xf_text_is(policy, "volatile-random") || xf_text_is(policy, "allkeys-random"))
        risk = "once it is full, leases go as readily as values, so that recomputes run twice";
    xf_report_finding(findings, risk ? XFETCH_LOG_WARNING : XFETCH_LOG_INFO, "eviction",
                      "%s has the policy %s%s%s", where, xf_quote(policy.data, policy.size).text,
                      risk ? ": " : "", risk ? risk : "");
}

/* Returns whether the server answers. */
static bool check_settings(const xf_findings *findings, xf_peer *peer, const char *where) {
    xf_question asked = xf_question_ask(peer, ask_info);
    xf_text info = {asked.text.data, asked.text.size};
    if (!asked.answered) {
        xf_report_finding(findings, XFETCH_LOG_ERROR, "servers",
                          "%s does not answer, so its keys are not cached", where);
        return false;
    }
    if (!asked.granted) {
        xf_report_finding(findings, XFETCH_LOG_WARNING, "version",
                          "%s does not tell its version and settings: %s", where,
                          asked.refusal.text);
        return true;
    }
    check_version(findings, where, info);
    check_eviction(findings, where, info);
    if (xf_text_is(field(info, "role"), "slave"))
        xf_report_finding(findings, XFETCH_LOG_ERROR, "role",
                          "%s is a replica, which takes no writes", where);
    xf_record_drop(&asked.text);
    return true;
}

static void check_listeners(const xf_findings *findings, xf_peer *peer, const char *where) {
    static const struct {
        xf_reply_fn *ask;
        const char *topic, *request, *consequence;
    } needs[] = {{ask_wake_channel, "wake-ups", "SUBSCRIBE", "waiters poll"},
                 {ask_publish, "wake-ups", "PUBLISH", "waiters poll"},
                 {ask_tracking, "notices", "tracking", "near copies last for all of near_ms"}};
    for (size_t i = 0; i < sizeof needs / sizeof *needs; i++) {
        if (needs[i].ask == ask_tracking && !peer->settings->notices)
            continue;
        xf_question asked = xf_question_ask(peer, needs[i].ask);
        if (asked.granted)
            xf_report_finding(findings, XFETCH_LOG_INFO, needs[i].topic, "%s allows %s", where,
                              needs[i].request);
        else
            xf_report_finding(findings, XFETCH_LOG_WARNING, needs[i].topic,
                              "%s refuses %s, so %s: %s", where, needs[i].request,
                              needs[i].consequence, asked.refusal.text);
        xf_record_drop(&asked.text);
    }
}

void xf_redis_check(xfetch_backend *backend, xfetch_finding_fn *report, void *arg) {
    xf_redis *redis = xf_redis_of(backend);
    xf_findings findings = {report, arg};
    xfetch_status masters = xf_probe_masters(redis);
    if (masters == XFETCH_UNSUPPORTED) {
        xf_report_finding(&findings, XFETCH_LOG_WARNING, "proxy",
                          "the server is a proxy that passes only commands with a key, so waiters "
                          "poll, and there are no notices, list or clear");
        return;
    }
    if (masters != XFETCH_OK) {
        xf_report_finding(&findings, XFETCH_LOG_ERROR, "servers",
                          "some or all keys have no server that answers");
        return;
    }
    for (xf_peer *peer = redis->topology.servers; peer; peer = peer->next) {
        if (!peer->master)
            continue;
        xf_address_name where = xf_address_format(&peer->address);
        if (check_settings(&findings, peer, where.text))
            check_listeners(&findings, peer, where.text);
    }
}
