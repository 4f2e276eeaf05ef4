/* Proxies and balancers that cannot be installed, imitated by a mock in front of real servers. */
#include "redis/client.h"

#include "base/checksum.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    MOST_CONNECTIONS = 64
};

typedef struct conduct {
    unsigned shards;
    unsigned drops; /* a bit for each connection, in order, that it closes at once */
    bool envoy;     /* it answers PING and TIME itself, the latter with the year 2001 */
} conduct;

static struct {
    conduct acts;
    test_server *shards[2];
    int listener, peers[MOST_CONNECTIONS];
    size_t count;
    pthread_t acceptor, threads[MOST_CONNECTIONS];
} mock;

typedef struct request {
    char bytes[16 << 10];
    size_t size;
    const char *words[4];
    size_t sizes[4];
} request;

static long read_header(FILE *in, request *self) {
    char *line = self->bytes + self->size;
    if (!fgets(line, 32, in))
        return -1;
    self->size += strlen(line);
    return strtol(line + 1, NULL, 10);
}

static bool read_request(FILE *in, request *self) {
    *self = (request){.size = 0};
    long count = read_header(in, self);
    for (long i = 0; i < count; i++) {
        long size = read_header(in, self);
        char *word = self->bytes + self->size;
        if (size < 0 || fread(word, (size_t)size + 2, 1, in) != 1)
            return false;
        self->size += (size_t)size + 2;
        if (i < 4) {
            self->words[i] = word;
            self->sizes[i] = (size_t)size;
        }
    }
    return count > 0;
}

static bool is(const request *self, const char *start) {
    return strncmp(self->words[0], start, strlen(start)) == 0;
}

/* A command without a key, such as SCAN, goes to the first shard. */
static size_t answer(const request *self, char *reply, size_t capacity) {
    if (mock.acts.envoy && (is(self, "PING") || is(self, "TIME")))
        return (size_t)snprintf(reply, capacity, "%s",
                                is(self, "PING") ? "+PONG\r\n" : "*2\r\n:1000000000\r\n:0\r\n");
    size_t key = is(self, "EVAL") ? 3 : is(self, "H") ? 1 : 0;
    size_t shard = key ? xf_xxh64(self->words[key], self->sizes[key], 0) % mock.acts.shards : 0;
    return server_exchange(mock.shards[shard], self->bytes, self->size, reply, capacity);
}

static void *serve(void *peer) {
    FILE *in = fdopen(*(int *)peer, "r");
    char reply[32 << 10];
    for (request each; read_request(in, &each);)
        (void)send(fileno(in), reply, answer(&each, reply, sizeof reply), MSG_NOSIGNAL);
    fclose(in);
    return NULL;
}

static void *accept_all(void *arg) {
    int peer;
    for (unsigned drops = mock.acts.drops;
         (peer = accept4(mock.listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; drops >>= 1) {
        if (drops & 1 || mock.count == MOST_CONNECTIONS) {
            close(peer);
            continue;
        }
        mock.peers[mock.count] = peer;
        pthread_create(&mock.threads[mock.count], NULL, serve, &mock.peers[mock.count]);
        mock.count++;
    }
    return arg;
}

static client *meet(conduct acts) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    mock.acts = acts;
    mock.count = 0;
    for (unsigned i = 0; i < acts.shards; i++)
        mock.shards[i] = server_start(SERVER_REDIS, NULL);
    mock.listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(mock.listener, (struct sockaddr *)&address, size), 0);
    assert_int_equal(listen(mock.listener, 16), 0);
    assert_int_equal(getsockname(mock.listener, (struct sockaddr *)&address, &size), 0);
    assert_int_equal(pthread_create(&mock.acceptor, NULL, accept_all, NULL), 0);
    return client_open(NULL, "127.0.0.1:%d", ntohs(address.sin_port));
}

static void part(client *user) {
    client_close(user);
    shutdown(mock.listener, SHUT_RDWR);
    pthread_join(mock.acceptor, NULL);
    close(mock.listener);
    for (size_t i = 0; i < mock.count; i++)
        pthread_join(mock.threads[i], NULL);
    for (unsigned i = 0; i < mock.acts.shards; i++)
        server_stop(mock.shards[i]);
}

static void envoy_gives_the_servers_clock_and_no_wake_ups_or_clear(void **state) {
    (void)state;
    client *user = meet((conduct){.shards = 2, .envoy = true});
    assert_true(client_caches(user, "k"));
    uint64_t now_s = (uint64_t)time(NULL);
    assert_in_range(user->backend->methods->now_ns(user->backend) / (1000 * MS), now_s - 60,
                    now_s + 60);
    assert_int_equal(xfetch_clear(user->cache), XFETCH_UNSUPPORTED);
    assert_int_equal(client_get(user, "k"), XFETCH_FROM_CACHE);
    assert_non_null(strstr(client_check(user).text, "warning proxy"));
    assert_waits_by_polling(user);
    part(user);
}

static void clear_fails_behind_a_proxy_that_passes_for_a_server_and_scans_one_shard(void **state) {
    (void)state;
    client *user = meet((conduct){.shards = 2});
    assert_int_equal(xfetch_clear(user->cache), XFETCH_BACKEND_FAILED);
    assert_int_equal(client_logged(user, "scans only one server"), 1);
    assert_string_equal(server_command(mock.shards[1], "DBSIZE"), ":0\r\n");

    expect_ok(server_command(mock.shards[1], "CONFIG SET maxmemory 1"));
    assert_int_equal(xfetch_clear(user->cache), XFETCH_BACKEND_FAILED);
    assert_string_equal(server_command(mock.shards[1], "DBSIZE"), ":0\r\n");
    part(user);
}

static void balancer_that_drops_connections_is_not_taken_for_a_proxy_for_long(void **state) {
    (void)state;
    client *user = meet((conduct){.shards = 1, .drops = 1 | 4});
    assert_true(client_caches(user, "k"));
    AWAIT(xfetch_clear(user->cache) == XFETCH_OK);
    /* Only the full greeting gives a name. */
    AWAIT(client_get(user, "k") == XFETCH_FROM_CACHE &&
          calls_of(mock.shards[0], "client|setname") > 0);
    part(user);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(envoy_gives_the_servers_clock_and_no_wake_ups_or_clear),
        cmocka_unit_test(clear_fails_behind_a_proxy_that_passes_for_a_server_and_scans_one_shard),
        cmocka_unit_test(balancer_that_drops_connections_is_not_taken_for_a_proxy_for_long),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
