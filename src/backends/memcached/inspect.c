#include "backends/memcached/inspect.h"

#include "backends/memcached/greeting.h"
#include "backends/memcached/note.h"
#include "backends/memcached/wire.h"

static xf_sequel finish(xf_exchange *exchange, xf_ending ending) {
    (void)exchange, (void)ending;
    return XF_FINISHED;
}

/* ---- A key ---- */

static xf_inspector *inspector_of(xf_exchange *exchange) {
    return XF_CONTAINER(exchange, xf_inspector, exchange);
}

static xf_location location_of(const xf_pipeline *pipeline, const xfetch_read *read) {
    const xf_meta_server *server = pipeline->owner;
    xf_location location;
    xf_location_of(&location, &server->shared->prefix, read->key, read->key_size);
    return location;
}

static void take_note(xf_pipeline *pipeline, xf_exchange *exchange) {
    const xf_inspector *inspector = inspector_of(exchange);
    if (xf_meta_fetched(pipeline, XF_FETCH_VALUE) == XF_META_VALUE)
        inspector->inspection->holder = xf_note_read(pipeline->state, inspector->written_ns);
}

static void take_item(xf_pipeline *pipeline, xf_exchange *exchange) {
    const xf_meta_session *session = pipeline->state;
    xf_inspector *inspector = inspector_of(exchange);
    xfetch_inspection *inspection = inspector->inspection;
    xfetch_read *read = &inspection->read;
    xf_item item;
    read->status = xf_meta_take_record(pipeline, location_of(pipeline, read).carried_key, &item,
                                       &read->record);
    exchange->repeatable = false; /* the record is lent */

    xf_item_age(&item, xf_clock_ns(CLOCK_REALTIME), session->reply.ttl_s);
    inspection->held = item.lease_ms > 0;
    inspection->failures = item.failures;
    inspection->error = item.failures ? item.error : 0;
    inspection->backoff_ms = item.backoff_ms;
    if (inspection->held) {
        inspector->written_ns = item.written_ns;
        xf_note_fetch(pipeline, item.token);
        xf_pipeline_await(pipeline, exchange, take_note);
    }
}

static void ask_for_item(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_location location = location_of(pipeline, &inspector_of(exchange)->inspection->read);
    xf_meta_fetch(pipeline, &location, XF_FETCH_UNUSED);
    xf_pipeline_await(pipeline, exchange, take_item);
}

void xf_inspector_init(xf_inspector *inspector, xf_meta_server *server,
                       xfetch_inspection *inspection) {
    static const xf_exchange_methods methods = {.write = ask_for_item, .finish = finish};
    xf_text key = {inspection->read.key, inspection->read.key_size};
    *inspector = (xf_inspector){.exchange = {.methods = &methods,
                                             .server = server->server,
                                             .size = xf_sizes_find(&server->shared->sizes, key),
                                             .repeatable = true},
                                .inspection = inspection};
}

/* ---- A server ---- */

static void take_settings(xf_pipeline *pipeline, xf_exchange *exchange) {
    const xf_meta_session *session = pipeline->state;
    xf_meta_survey *survey = XF_CONTAINER(exchange, xf_meta_survey, exchange);
    survey->answered = xf_meta_pinged(pipeline);
    survey->ambiguous = xf_meta_is_ambiguous(pipeline);
    survey->settings = session->settings;
}

static void ping(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_meta_ping(pipeline);
    xf_pipeline_await(pipeline, exchange, take_settings);
}

void xf_meta_survey_init(xf_meta_survey *survey, xf_meta_server *server) {
    static const xf_exchange_methods methods = {.write = ping, .finish = finish};
    *survey = (xf_meta_survey){
        .exchange = {.methods = &methods, .server = server->server, .repeatable = true}};
}

void xf_meta_survey_report(const xf_meta_survey *survey, const xf_findings *findings) {
    const xf_meta_settings *settings = &survey->settings;
    xf_address_name address = xf_address_format(xf_server_address(survey->exchange.server));
    if (!survey->answered) {
        xf_report_finding(findings, XFETCH_LOG_ERROR, "server",
                          "%s cannot be used, so its keys are not cached", address.text);
        return;
    }
    unsigned version = settings->version;
    if (version)
        xf_report_finding(findings, XFETCH_LOG_INFO, "version", "%s is memcached %u.%u.%u",
                          address.text, version / 1000000, version / 1000 % 1000, version % 1000);
    else
        xf_report_finding(findings, XFETCH_LOG_WARNING, "version",
                          "%s gives no version, and leases need memcached 1.6.13 or later",
                          address.text);
    xf_report_finding(findings, XFETCH_LOG_INFO, "size", "%s takes items of up to %zu bytes",
                      address.text, settings->item_size_max);
    if (settings->never_evicts)
        xf_report_finding(findings, XFETCH_LOG_WARNING, "eviction",
                          "%s runs with -M, so once it is full it refuses values and leases",
                          address.text);
    if (survey->ambiguous)
        xf_report_finding(findings, XFETCH_LOG_WARNING, "address", "%s: " XF_META_AMBIGUITY,
                          address.text);
}
