#include "redis/client.h"

xfetch_redis_options patient_options(void) {
    xfetch_redis_options options = XFETCH_REDIS_OPTIONS_INIT;
    options.connect_timeout_ms = options.timeout_ms = PATIENCE_MS / 2;
    return options;
}

client *client_open(const xfetch_redis_options *options, const char *url_format, ...) {
    char url[512];
    va_list arguments;
    va_start(arguments, url_format);
    vsnprintf(url, sizeof url, url_format, arguments);
    va_end(arguments);

    client *self = calloc(1, sizeof *self);
    assert_non_null(self);
    xfetch_config config = XFETCH_CONFIG_INIT;
    hooks_install(&self->hooks, &config);
    config.now_ns = NULL;
    config.outage_ms = 0; /* so that a hit always means that the server has the value */
    xfetch_redis_options patient = patient_options();
    xfetch_error error = {""};
    xfetch_redis_open(url, options ? options : &patient, &config.backend, &error);
    assert_string_equal(error.message, "");
    self->backend = config.backend;
    assert_int_equal(xfetch_open(&config, &self->cache, &error), XFETCH_OK);
    return self;
}

void client_close(client *self) {
    xfetch_close(self->cache);
    assert_int_equal(self->hooks.live_blocks, 0);
    assert_false(self->hooks.log_unprintable);
    free(self);
}

static int echo_key(xfetch_job *job, void *arg) {
    size_t size = 0;
    const void *key = xfetch_job_key(job, &size);
    ((client *)arg)->recomputes++;
    xfetch_job_set(job, key, size);
    return 0;
}

xfetch_source client_get(client *self, const char *key) {
    xfetch_value value;
    xfetch_status status = xfetch_get(self->cache, key, strlen(key), NULL, echo_key, self, &value);
    bool right = status == XFETCH_OK && value.size == strlen(key) && strcmp(value.data, key) == 0;
    xfetch_source source = right ? value.source : XFETCH_FROM_NONE;
    xfetch_release(&value);
    return source;
}

bool client_caches(client *self, const char *key) {
    xfetch_source first = client_get(self, key);
    return first == XFETCH_FROM_RECOMPUTE && client_get(self, key) == XFETCH_FROM_CACHE;
}

unsigned client_logged(client *self, const char *text) {
    unsigned count = 0;
    pthread_mutex_lock(&self->hooks.log_mutex);
    for (const char *at = strstr(self->hooks.log, text); at; at = strstr(at + 1, text))
        count++;
    pthread_mutex_unlock(&self->hooks.log_mutex);
    return count;
}

xfetch_counters client_counters(client *self) {
    xfetch_counters counters = XFETCH_COUNTERS_INIT;
    xfetch_stats(self->cache, &counters);
    return counters;
}

void assert_works(client *user) {
    assert_true(client_caches(user, "k"));
    assert_int_equal(xfetch_invalidate(user->cache, "k", 1), XFETCH_OK);
    assert_string_equal(user->hooks.log, "");
    client_close(user);
}

/* Goes on past the breaker's first pauses, so that the cause is met several times. */
void assert_logged_once(client *user, const char *cause) {
    for (int i = 0; i < 8; i++, nap_ms(25))
        assert_int_equal(client_get(user, "k"), XFETCH_FROM_RECOMPUTE);
    assert_int_equal(xfetch_invalidate(user->cache, "k", 1), XFETCH_BACKEND_FAILED);
    if (client_logged(user, cause) != 1 || client_logged(user, "secret"))
        fail_msg("wanted \"%s\" once in: %s", cause, user->hooks.log);
    client_close(user);
}

static void add_finding(xfetch_log_level level, const char *topic, const char *message, void *arg) {
    static const char *const levels[] = {
        [XFETCH_LOG_ERROR] = "error", [XFETCH_LOG_WARNING] = "warning", [XFETCH_LOG_INFO] = "info"};
    findings *found = arg;
    size_t used = strlen(found->text);
    snprintf(found->text + used, sizeof found->text - used, "%s %s: %s\n", levels[level], topic,
             message);
}

findings client_check(client *self) {
    findings found = {""};
    self->backend->methods->check(self->backend, add_finding, &found);
    return found;
}

void expect_ok(const char *reply) {
    assert_string_equal(reply, "+OK\r\n");
}

unsigned calls_of(test_server *server, const char *command) {
    char label[64];
    snprintf(label, sizeof label, "cmdstat_%s:calls=", command);
    const char *line = strstr(server_command(server, "INFO commandstats"), label);
    return line ? (unsigned)strtoul(line + strlen(label), NULL, 10) : 0;
}

xfetch_lease lease_on(const char *key, uint64_t token) {
    return (xfetch_lease){.key = key, .key_size = strlen(key), .token = token, .lease_ms = 60000};
}

xfetch_lease_answer client_acquire(client *self, xfetch_lease *lease) {
    lease->answer = XFETCH_LEASE_UNKNOWN;
    self->backend->methods->acquire(self->backend, &lease, 1);
    return lease->answer;
}

xfetch_lease_answer client_commit(client *self, xfetch_lease *lease) {
    lease->answer = XFETCH_LEASE_UNKNOWN;
    self->backend->methods->commit(self->backend, &lease, 1);
    return lease->answer;
}

static void *get_held_key(void *user) {
    return client_get(user, "held") == XFETCH_FROM_RECOMPUTE ? user : NULL;
}

void assert_waits_by_polling(client *user) {
    xfetch_lease lease = lease_on("held", 1);
    assert_int_equal(client_acquire(user, &lease), XFETCH_LEASE_OK);

    pthread_t waiter;
    void *answered = NULL;
    assert_int_equal(pthread_create(&waiter, NULL, get_held_key, user), 0);
    AWAIT(client_logged(user, "waiters will poll"));
    assert_int_equal(client_commit(user, &lease), XFETCH_LEASE_OK);
    pthread_join(waiter, &answered);
    assert_non_null(answered);
}

static void *run_load(void *arg) {
    load *self = arg;
    do {
        unsigned turn = self->gets++;
        char key[32];
        snprintf(key, sizeof key, "{%s}%u", self->tag, turn % 50);
        if (turn % 7 == 0)
            xfetch_invalidate(self->client->cache, key, strlen(key));
        if (client_get(self->client, key) == XFETCH_FROM_NONE)
            self->failures++;
        nap_ms(1);
    } while (!self->stopping);
    return NULL;
}

void load_start(load *self, client *target, const char *tag, size_t thread_count) {
    *self = (load){.client = target, .tag = tag, .thread_count = thread_count};
    for (size_t i = 0; i < thread_count; i++)
        assert_int_equal(pthread_create(&self->threads[i], NULL, run_load, self), 0);
    load_advance(self);
}

void load_advance(load *self) {
    unsigned goal = self->gets + 200 + 3 * (unsigned)self->thread_count;
    AWAIT(self->gets >= goal);
}

void load_stop(load *self) {
    self->stopping = true;
    for (size_t i = 0; i < self->thread_count; i++)
        pthread_join(self->threads[i], NULL);
    assert_int_equal(self->failures, 0);
}
