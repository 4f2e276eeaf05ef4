/* A mock on loopback that greets like Redis, and then behaves as no Redis should. */
#include "redis/client.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

typedef struct behaviour {
    const char *reply;  /* to every command but the greeting's and HSTRLEN; NULL hangs up at once */
    size_t filler_size; /* so many x follow it, and then a line end */
    size_t filler_piece;    /* they come this many at a time, with a pause between; 0 is at once */
    bool stays;             /* or else it hangs up after the reply */
    unsigned delay_ms;      /* before the reply */
    const char *time_error; /* NULL, or the reply to TIME */
} behaviour;

static struct {
    behaviour acts;
    int listener;
    uint16_t port;
    pthread_t thread;
    atomic_uint connections, requests;
} mock;

static bool say(int peer, const char *text, size_t size) {
    return send(peer, text, size, MSG_NOSIGNAL) == (ssize_t)size;
}

static bool misbehave(int peer) {
    static char filler[64 << 10];
    const behaviour *acts = &mock.acts;
    memset(filler, 'x', sizeof filler);
    nap_ms(acts->delay_ms);
    bool open = say(peer, acts->reply, strlen(acts->reply));
    size_t piece = acts->filler_piece ? acts->filler_piece : sizeof filler;
    for (size_t sent = 0; open && sent < acts->filler_size; sent += piece) {
        open = say(peer, filler, piece);
        if (acts->filler_piece)
            nap_ms(10);
    }
    return open && (acts->filler_size == 0 || say(peer, "\r\n", 2)) && acts->stays;
}

static long read_header(FILE *in) {
    char line[32];
    return fgets(line, sizeof line, in) ? strtol(line + 1, NULL, 10) : -1;
}

static bool serve_command(FILE *in) {
    char name[16] = "";
    long count = read_header(in);
    if (count < 1 || read_header(in) < 0 || !fgets(name, sizeof name, in))
        return false;
    if (strcmp(name, "TIME\r\n") == 0 && mock.acts.time_error)
        return say(fileno(in), mock.acts.time_error, strlen(mock.acts.time_error));
    if (strcmp(name, "TIME\r\n") == 0)
        return say(fileno(in), "*2\r\n:1800000000\r\n:0\r\n", 21);
    bool greeting = strcmp(name, "CLIENT\r\n") == 0 || strcmp(name, "PING\r\n") == 0;
    mock.requests += !greeting;
    if (!mock.acts.reply && !greeting)
        return false;
    while (--count > 0)
        for (long left = read_header(in) + 2; left > 0; left--)
            getc(in);
    if (greeting)
        return say(fileno(in), "+OK\r\n", 5);
    return strcmp(name, "HSTRLEN\r\n") == 0 ? say(fileno(in), ":500000000\r\n", 12)
                                            : misbehave(fileno(in));
}

static void *serve(void *arg) {
    for (int peer; (peer = accept4(mock.listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        mock.connections++;
        FILE *in = fdopen(peer, "r");
        while (serve_command(in)) {
        }
        fclose(in);
    }
    return arg;
}

static client *meet(behaviour acts, uint64_t timeout_ms) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    mock.acts = acts;
    mock.connections = mock.requests = 0;
    mock.listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(mock.listener, (struct sockaddr *)&address, size), 0);
    assert_int_equal(listen(mock.listener, 16), 0);
    assert_int_equal(getsockname(mock.listener, (struct sockaddr *)&address, &size), 0);
    assert_int_equal(pthread_create(&mock.thread, NULL, serve, NULL), 0);

    mock.port = ntohs(address.sin_port);

    xfetch_redis_options options = patient_options();
    options.timeout_ms = timeout_ms;
    return client_open(&options, "127.0.0.1:%d", mock.port);
}

static void part(client *user) {
    client_close(user);
    shutdown(mock.listener, SHUT_RDWR);
    pthread_join(mock.thread, NULL);
    close(mock.listener);
}

static xfetch_status read_key(client *user, xfetch_record *record) {
    return user->backend->methods->get(user->backend, "k", 1, record);
}

static void senseless_reply_fails_every_call_cleanly(void **state) {
    (void)state;
    static const char *const replies[] = {
        "HTTP/1.1 400 Bad Request\r\n\r\n",
        "$536870912\r\ncut short",
        "$9223372036854775807\r\n",
        "$-2\r\n",
        "$x\r\n",
        "*2147483647\r\n",
        "*500000\r\n:1\r\n",
        "*1\r\n*1\r\n*1\r\n*1\r\n*1\r\n*1\r\n*1\r\n*1\r\n*1\r\n*1\r\n*0\r\n",
        "*2\r\n:2\r\n$1\r\nx\r\n",
        "*3\r\n:3\r\n:1\r\n:-1\r\n",
        "*2\r\n,1.5\r\n#t\r\n",
        "%1\r\n:1\r\n:1\r\n",
        ":99999999999999999999\r\n",
        ":7\r\n",
        "-\x1b[2J\xff%n%s\r\n",
        "-MOVED 16384 127.0.0.1:1\r\n",
        "-MOVED 1 /tmp/socket:0\r\n",
        "-ASK 1\r\n",
        "-NOSCRIPT for ever\r\n",
    };
    for (size_t i = 0; i < COUNT(replies); i++) {
        client *user = meet((behaviour){.reply = replies[i]}, PATIENCE_MS);
        xfetch_record record;
        xfetch_lease lease = lease_on("k", 1);
        assert_int_equal(read_key(user, &record), XFETCH_BACKEND_FAILED);
        assert_int_equal(client_acquire(user, &lease), XFETCH_LEASE_UNKNOWN);
        assert_int_equal(client_commit(user, &lease), XFETCH_LEASE_UNKNOWN);
        assert_int_equal(xfetch_invalidate(user->cache, "k", 1), XFETCH_BACKEND_FAILED);
        assert_int_equal(client_get(user, "k"), XFETCH_FROM_RECOMPUTE);
        assert_true(user->hooks.log_lines > 0);
        part(user);
    }
}

static void endless_line_and_impossible_length_are_cut_off(void **state) {
    (void)state;
    static const char *const starts[] = {"+", "$", "$4000000000\r\n"};
    for (size_t i = 0; i < COUNT(starts); i++) {
        client *user = meet((behaviour){starts[i], SIZE_MAX, 0, true, 0, NULL}, PATIENCE_MS);
        xfetch_record record;
        assert_int_equal(read_key(user, &record), XFETCH_BACKEND_FAILED);
        assert_int_equal(client_logged(user, "makes no sense"), 1);
        part(user);
    }
}

static void extra_reply_never_answers_the_next_request(void **state) {
    (void)state;
    client *user = meet((behaviour){.reply = "$-1\r\n$1\r\nx\r\n", .stays = true}, PATIENCE_MS);
    xfetch_record record;
    for (int i = 0; i < 3; i++)
        assert_int_equal(read_key(user, &record), XFETCH_NOT_FOUND);
    part(user);
}

static void peer_closing_during_a_large_write_fails_it_once_without_sigpipe(void **state) {
    (void)state;
    static char large[4 << 20];
    client *user = meet((behaviour){.reply = NULL}, PATIENCE_MS);
    assert_int_equal(xfetch_set(user->cache, "k", 1, NULL, large, sizeof large),
                     XFETCH_BACKEND_FAILED);
    assert_int_equal(mock.requests, 1);
    part(user);
}

static void large_value_outlasts_the_timeout_while_it_flows(void **state) {
    (void)state;
    /* 200 pauses of 10 ms. */
    client *user = meet((behaviour){"$6553600\r\n", 6553600, 32768, true, 0, NULL}, 1500);
    xfetch_record record;
    assert_int_equal(read_key(user, &record), XFETCH_OK);
    assert_int_equal(record.size, 6553600);
    record.release(record.pin);
    part(user);
}

static void server_busy_with_a_large_record_is_given_time_after_one_timeout(void **state) {
    (void)state;
    client *user = meet((behaviour){.reply = "$1\r\nx\r\n", .stays = true, .delay_ms = 400}, 100);
    xfetch_record record;
    AWAIT(read_key(user, &record) == XFETCH_OK);
    record.release(record.pin);
    part(user);
}

static void dribbled_reply_times_out_and_opens_the_breaker(void **state) {
    (void)state;
    client *user = meet((behaviour){"$6553600\r\n", 6553600, 1, true, 0, NULL}, 200);
    xfetch_record record;
    uint64_t start_ns = real_ns();
    for (int i = 0; i < 100; i++)
        assert_int_equal(read_key(user, &record), XFETCH_BACKEND_FAILED);
    /* One trial is allowed after each pause. */
    assert_true(mock.connections <= 1 + (real_ns() - start_ns) / (700 * MS));
    assert_int_equal(client_logged(user, "timed out"), 1);
    part(user);
}

static void proxy_that_refuses_time_is_asked_by_a_script(void **state) {
    (void)state;
    for (const char *const *error =
             ARGUMENTS("-ERR unknown command 'TIME'\r\n", "-unsupported command 'TIME'\r\n");
         *error; error++) {
        client *user = meet((behaviour){.reply = "*2\r\n:1000000000\r\n:0\r\n",
                                        .stays = true,
                                        .time_error = *error},
                            PATIENCE_MS);
        read_key(user, &(xfetch_record){0});
        assert_in_range(user->backend->methods->now_ns(user->backend) / (1000 * MS), 1000000000,
                        1000000060);
        part(user);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(senseless_reply_fails_every_call_cleanly),
        cmocka_unit_test(endless_line_and_impossible_length_are_cut_off),
        cmocka_unit_test(extra_reply_never_answers_the_next_request),
        cmocka_unit_test(peer_closing_during_a_large_write_fails_it_once_without_sigpipe),
        cmocka_unit_test(large_value_outlasts_the_timeout_while_it_flows),
        cmocka_unit_test(server_busy_with_a_large_record_is_given_time_after_one_timeout),
        cmocka_unit_test(dribbled_reply_times_out_and_opens_the_breaker),
        cmocka_unit_test(proxy_that_refuses_time_is_asked_by_a_script),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
