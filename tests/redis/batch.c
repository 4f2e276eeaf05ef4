/* Batches that are larger than any buffer, and the largest there can be. */
#include "redis/client.h"

typedef struct batch {
    client *user;
    xfetch_item *items;
    size_t count;
    unsigned calls, held;
} batch;

/* Also asks, as another process would, for the first lease taken and for the last. */
static int echo_keys(xfetch_job *const *jobs, size_t count, void *arg) {
    batch *self = arg;
    self->calls++;
    for (size_t i = 0; i < count; i++) {
        xfetch_lease rival = lease_on("", 2);
        rival.key = xfetch_job_key(jobs[i], &rival.key_size);
        xfetch_job_set(jobs[i], rival.key, rival.key_size);
        if (i == 0 || i == count - 1)
            self->held += client_acquire(self->user, &rival) == XFETCH_LEASE_HELD;
    }
    return 0;
}

static void get_all(batch *self, xfetch_source source) {
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.strategy = XFETCH_LOCK;
    policy.ttl_ms = policy.recompute_ms = 3600000;
    assert_int_equal(
        xfetch_get_many(self->user->cache, self->items, self->count, &policy, echo_keys, self),
        XFETCH_OK);
    for (xfetch_item *item = self->items; item < self->items + self->count; item++) {
        assert_int_equal(item->status, XFETCH_OK);
        assert_int_equal(item->value.source, source);
        assert_int_equal(item->value.size, item->key_size);
        assert_string_equal(item->value.data, item->key);
        xfetch_release(&item->value);
    }
}

static void get_cold_and_warm(size_t count, size_t key_size) {
    test_server *server = server_start(SERVER_REDIS, NULL);
    char *keys = calloc(count, key_size);
    batch self = {.user = client_open(NULL, "%s", server_address(server)),
                  .items = calloc(count, sizeof(xfetch_item)),
                  .count = count};
    assert_true(keys && self.items);
    for (size_t i = 0; i < count; i++) {
        snprintf(keys + i * key_size, key_size, "%zu\r\n", i);
        self.items[i] = (xfetch_item){.key = keys + i * key_size, .key_size = key_size};
    }
    get_all(&self, XFETCH_FROM_RECOMPUTE);
    get_all(&self, XFETCH_FROM_CACHE);
    assert_int_equal(self.calls, 1);
    assert_int_equal(self.held, 2);
    assert_int_equal(client_counters(self.user).backend_errors, 0);
    client_close(self.user);
    free(self.items);
    free(keys);
    server_stop(server);
}

static void pipeline_larger_than_the_socket_buffers_completes(void **state) {
    (void)state;
    get_cold_and_warm(4200, 2000);
}

static void hundred_thousand_cold_keys_take_one_callback_and_are_all_stored(void **state) {
    (void)state;
    get_cold_and_warm(100000, 16);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pipeline_larger_than_the_socket_buffers_completes),
        cmocka_unit_test(hundred_thousand_cold_keys_take_one_callback_and_are_all_stored),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
