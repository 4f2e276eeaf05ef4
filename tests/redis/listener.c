#include "redis/listener.h"

static void changed(const xfetch_host *host, const void *key, size_t key_size) {
    listener *self = (listener *)host;
    if (!key) {
        self->resets++;
        return;
    }
    pthread_mutex_lock(&self->mutex);
    size_t used = strlen(self->heard);
    snprintf(self->heard + used, sizeof self->heard - used, "<%.*s>", (int)key_size,
             (const char *)key);
    pthread_mutex_unlock(&self->mutex);
}

static void wake(const xfetch_host *host, const void *key, size_t key_size) {
    listener *self = (listener *)host;
    if (key)
        changed(host, key, key_size);
    self->wakes += key_size > 0;
    self->wakes_for_all += !key;
}

listener *listener_open(const xfetch_redis_options *options, const char *url) {
    listener *self = calloc(1, sizeof *self);
    assert_non_null(self);
    self->config = (xfetch_config)XFETCH_CONFIG_INIT;
    self->host = (xfetch_host){.config = &self->config, .wake = wake, .changed = changed};
    hooks_install(&self->hooks, &self->config);
    pthread_mutex_init(&self->mutex, NULL);
    xfetch_redis_options patient = patient_options();
    assert_int_equal(xfetch_redis_open(url, options ? options : &patient, &self->backend, NULL),
                     XFETCH_OK);
    self->backend->methods->attach(self->backend, &self->host);
    self->backend->methods->listen(self->backend);
    return self;
}

void listener_close(listener *self) {
    self->backend->methods->close(self->backend);
    assert_int_equal(self->hooks.live_blocks, 0);
    free(self);
}

bool listener_heard(listener *self, const char *key) {
    char wanted[64];
    snprintf(wanted, sizeof wanted, "<%s>", key);
    pthread_mutex_lock(&self->mutex);
    bool heard = strstr(self->heard, wanted);
    pthread_mutex_unlock(&self->mutex);
    return heard;
}

xfetch_status listener_read(listener *self, const char *key) {
    xfetch_record record = {0};
    xfetch_status status = self->backend->methods->get(self->backend, key, strlen(key), &record);
    if (record.release)
        record.release(record.pin);
    return status;
}
