#include "backends/memcached/inspect.h"

#include "backends/memcached/wire.h"
#include "base/buffer.h"
#include "base/bytes.h"

enum {
    ACQUIRED_NS = 0,
    PID = 8,
    HOST = 12,
    LONGEST_KEEP_S = 24 * 3600
};

/* ---- Notes ---- */

static xf_name note_of(const xf_pipeline *pipeline, uint64_t token) {
    const xf_meta_server *server = pipeline->owner;
    return xf_name_of_note(&server->shared->prefix, token);
}

/* A stamped lease lasts up to two seconds longer than was asked. */
static uint64_t keep_s(const xfetch_lease *lease) {
    return xf_min(xf_item_keep_s(lease->lease_ms) + 2, LONGEST_KEEP_S);
}

void xf_note_extend(xf_pipeline *pipeline, const xfetch_lease *lease) {
    xf_name name = note_of(pipeline, lease->token);
    xf_meta_send(pipeline, "mg", &name, "", keep_s(lease), XF_ALWAYS);
}

void xf_note_write(xf_pipeline *pipeline, const xfetch_lease *lease, uint64_t acquired_ns) {
    const xf_meta_server *server = pipeline->owner;
    const xfetch_holder *holder = &server->shared->holder;
    unsigned char note[HOST + sizeof holder->host];
    xf_store_le(note + ACQUIRED_NS, 8, acquired_ns);
    xf_store_le(note + PID, 4, holder->pid);
    memcpy(note + HOST, holder->host, sizeof holder->host);
    xf_name name = note_of(pipeline, lease->token);
    xf_meta_store(pipeline, &name, "", (xf_text){(const char *)note, HOST + strlen(holder->host)},
                  keep_s(lease));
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
    const xf_meta_session *session = pipeline->state;
    const xf_inspector *inspector = inspector_of(exchange);
    const unsigned char *note = session->value;
    if (xf_meta_fetched(pipeline, XF_META_VALUE) != XF_META_VALUE || !note ||
        session->reply.size < HOST)
        return;
    xfetch_holder *holder = &inspector->inspection->holder;
    uint64_t acquired_ns = xf_load_le(note + ACQUIRED_NS, 8), now_ns = xf_clock_ns(CLOCK_REALTIME);
    holder->held_ms = xf_span(acquired_ns ? acquired_ns : inspector->written_ns, now_ns) / XF_MS;
    holder->pid = (uint32_t)xf_load_le(note + PID, 4);
    xf_holder_set_host(holder, note + HOST, session->reply.size - HOST);
}

static void take_part(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_inspector *inspector = inspector_of(exchange);
    xf_parts_fetched(pipeline, &inspector->transfer, &inspector->gathered);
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
        xf_name note = note_of(pipeline, item.token);
        xf_meta_send(pipeline, "mg", &note, " v", XF_NEVER, XF_ALWAYS);
        xf_pipeline_await(pipeline, exchange, take_note);
    }
    if (item.parts.nonce)
        xf_parts_fetch(pipeline, exchange, &inspector->transfer, &item, false, &inspector->gathered,
                       take_part);
}

static void ask_for_item(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_location location = location_of(pipeline, &inspector_of(exchange)->inspection->read);
    xf_meta_send(pipeline, "mg", &location.name, " v t u", XF_NEVER, XF_ALWAYS);
    xf_pipeline_await(pipeline, exchange, take_item);
}

static xf_sequel finish_inspection(xf_exchange *exchange, xf_ending ending) {
    (void)ending;
    xf_inspector *inspector = inspector_of(exchange);
    xfetch_read *read = &inspector->inspection->read;
    xf_transfer_state state = inspector->transfer.state;
    if (state == XF_TRANSFER_WHOLE) {
        read->status = XFETCH_OK;
        read->record = inspector->gathered;
        return XF_FINISHED;
    }
    if (state == XF_TRANSFER_LOST || state == XF_TRANSFER_NO_MEMORY)
        read->status = state == XF_TRANSFER_LOST ? XFETCH_NOT_FOUND : XFETCH_NO_MEMORY;
    xf_record_drop(&inspector->gathered);
    return XF_FINISHED;
}

void xf_inspector_init(xf_inspector *inspector, xf_meta_server *server,
                       xfetch_inspection *inspection) {
    static const xf_exchange_methods methods = {.write = ask_for_item, .finish = finish_inspection};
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
    survey->answered = session->reply.code == XF_META_END;
    survey->ambiguous = xf_meta_is_ambiguous(pipeline);
    survey->settings = session->settings;
    survey->room = (size_t)xf_max(xf_parts_room(pipeline), session->settings.item_size_max);
}

static void ping(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_stream_copy(&pipeline->stream, "mn\r\n", 4);
    xf_pipeline_await(pipeline, exchange, take_settings);
}

void xf_meta_survey_init(xf_meta_survey *survey, xf_meta_server *server) {
    static const xf_exchange_methods methods = {.write = ping};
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
    xf_report_finding(findings, XFETCH_LOG_INFO, "size",
                      "%s takes items of up to %zu bytes, and values of up to %zu KiB",
                      address.text, settings->item_size_max, survey->room >> 10);
    if (settings->never_evicts)
        xf_report_finding(findings, XFETCH_LOG_WARNING, "eviction",
                          "%s runs with -M, so once it is full it refuses values and leases",
                          address.text);
    if (survey->ambiguous)
        xf_report_finding(findings, XFETCH_LOG_WARNING, "address", "%s: " XF_META_AMBIGUITY,
                          address.text);
}
