/* Addresses and options, as people type them. Nothing here connects. */
#include "redis/client.h"

#include "backends/redis/answers.h"
#include "backends/redis/url.h"

/* "MODE[+tls] HOST... db=N user:password master sentinel_password" */
static const char *summary(const char *text) {
    static char line[512];
    static xf_url url;
    xfetch_error error;
    if (xf_url_parse(xf_text_of(text), &url, &error) != XFETCH_OK)
        fail_msg("%s: %s", text, error.message);
    FILE *out = fmemopen(line, sizeof line, "w");
    fprintf(out, "%s%s", ARGUMENTS("single", "cluster", "sentinel")[url.mode],
            url.tls ? "+tls" : "");
    for (size_t i = 0; i < url.host_count; i++)
        fprintf(out, " %s", xf_address_format(&url.hosts[i]).text);
    if (url.database != 0)
        fprintf(out, " db=%d", (int)url.database);
    const xf_text *words[] = {&url.login.username, &url.login.password, &url.master,
                              &url.sentinel_login.password};
    for (size_t i = 0; i < COUNT(words); i++)
        if (words[i]->size > 0)
            fprintf(out, " %c=%.*s", "upms"[i], (int)words[i] -> size, words[i] -> data);
    fclose(out);
    return line;
}

static void addresses_parse_as_people_write_them(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"redis://cache", "single cache:6379"},
        {"cache:7000", "single cache:7000"},
        {"  REDIS://Cache.Example:7000/\n", "single cache.example:7000"},
        {"valkey://10.0.0.1:/3/", "single 10.0.0.1:6379 db=3"},
        {"redis://[::1]", "single [::1]:6379"},
        {"rediss://[fe80::1%eth0]:1/2", "single+tls [fe80::1%eth0]:1 db=2"},
        {"::1", "single [::1]:6379"},
        {"valkeys://my_cache?db=4", "single+tls my_cache:6379 db=4"},
        {"redis://:secret@h", "single h:6379 p=secret"},
        {"redis://secret@h", "single h:6379 p=secret"},
        {"redis://ann:@h", "single h:6379 u=ann"},
        {"redis://a%3Ab:p%40%2f%25@h", "single h:6379 u=a:b p=p@/%"},
        {"redis://ann:p@s:s/w?r#d@h/1", "single h:6379 db=1 u=ann p=p@s:s/w?r#d"},
        {"redis://h?password=a@b", "single h:6379 p=a@b"},
        {"unix:///run/a@b.sock", "single /run/a@b.sock"},
        {"./a@b.sock", "single ./a@b.sock"},
        {"redis+socket:///run/r.sock?database=1", "single /run/r.sock db=1"},
        {"/a+b/c=@h:7000", "single h:7000 p=/a+b/c="},
        {"rediss:///a+b=@h?db=1", "single+tls h:6379 db=1 p=/a+b="},
        {"redis:///run/a@b.sock", "single /run/a@b.sock"},
        {"unix:///tmp/redis@1", "single /tmp/redis@1"},
        {"/tmp/redis?password=a@b", "single /tmp/redis p=a@b"},
        {"h:6380,password=/a%b@?#&=,ssl=True,abortConnect=False", "single+tls h:6380 p=/a%b@?#&="},
        {"rediss://h:6380, user=ann, password=pw, defaultDatabase=2",
         "single+tls h:6380 db=2 u=ann p=pw"},
        {"a:1,b:2;password=p,w;ssl=False;", "cluster a:1 b:2 p=p,w"},
        {"redis://ann:a,b=c@h?prefix=a,db=1", "single h:6379 u=ann p=a,b=c"},
        {"\xef\xbb\xbf\"redis://:pw@h/1\"\r\n", "single h:6379 db=1 p=pw"},
        {"'h:1'", "single h:1"},
        {"tcp://h", "single h:6379"},
        {"tls://h", "single+tls h:6379"},
        {"/run/redis.sock\n", "single /run/redis.sock"},
        {"unix:/run/r.sock", "single /run/r.sock"},
        {"redis+unix://ann:pw@/run/r%20s?db=2", "single /run/r s db=2 u=ann p=pw"},
        {"redis://a:1, b:2,", "cluster a:1 b:2"},
        {"valkey://a,b/1", "cluster a:6379 b:6379 db=1"},
        {"rediss+cluster://:pw@a", "cluster+tls a:6379 p=pw"},
        {"redis+sentinel://:pw@a, b:1/main/2", "sentinel a:26379 b:1 db=2 p=pw m=main"},
        {"redis+sentinel://a?master_name=main", "sentinel a:26379 m=main"},
        {"redis-sentinel://a/2?sentinelMasterId=main", "sentinel a:26379 db=2 m=main"},
        {"redis-sentinel://a/2#main", "sentinel a:26379 db=2 m=main"},
        {"sentinel://a?master=main&sentinel_password=x@y", "sentinel a:26379 m=main s=x@y"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_string_equal(summary(cases[i][0]), cases[i][1]);
}

static void assert_refused(const char *url, const xfetch_redis_options *options, const char *part) {
    xfetch_backend *backend = &(xfetch_backend){NULL};
    xfetch_error error = {""};
    if (xfetch_redis_open(url, options, &backend, &error) != XFETCH_INVALID ||
        !strstr(error.message, part) || strstr(error.message, "secret"))
        fail_msg("%s gave \"%s\", not %s", url, error.message, part);
    assert_null(backend);
}

static void malformed_address_names_its_part_and_no_password(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "host"},
        {"redis://", "host"},
        {"redis://:secret@", "host"},
        {"redis://a b", "only commas"},
        {"redis://a:1;b:2", "only commas"},
        {"/secret@h", "redis:// before a password"},
        {"redis:///run/redis", "follows unix://"},
        {"h:1,password=a,secret=b", "after password"},
        {"h:1,password=secret,ssl=perhaps", "true or false"},
        {"password=a@secret,h:1", "NAME=VALUE"},
        {"h:1 password=a@secret", "NAME=VALUE"},
        {"REDIS_URL=redis://:secret@h", "NAME=VALUE"},
        {"export REDIS_URL=\"redis://:secret@h\"", "NAME=VALUE"},
        {"redis-cli --tls -u redis://default:secret@h:1", "command line"},
        {"valkey-cli -h h -a a@secret", "command line"},
        {"redis://:secret@${REDIS_HOST}:6379", "not filled in"},
        {"redis://h:$PORT", "not filled in"},
        {"redis://default:secret@<endpoint>", "not filled in"},
        {"\"redis://:secret@h", "stray quote"},
        {"redis://h\xe2\x80\x8b:1", "not ASCII"},
        {"redis://h:6379:6379", "twice"},
        {"redis://a,,b", "host"},
        {"redis://[::1", "bracket"},
        {"redis://[::1]6379", "port"},
        {"redis://h:0", "port"},
        {"redis://h:65536", "port"},
        {"redis://ann:secret", "port"},
        {"http://:secret@h", "scheme"},
        {"redis://a,redis://b", "scheme"},
        {"rediss+unix:///run/r.sock", "scheme"},
        {"redis://h/secret", "database"},
        {"redis://h/99999999999999999999", "database"},
        {"redis://:secret%zz@h", "password"},
        {"redis://:secret%4@h", "password"},
        {"redis://h?secret", "parameter"},
        {"redis://h#secret", "sentinel"},
        {"redis+sentinel://a", "master name"},
        {"unix://", "socket path"},
        {"unix:///a%00b", "socket path"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(cases[i][0], NULL, cases[i][1]);
    assert_refused(NULL, NULL, "url");
    assert_int_equal(xfetch_redis_open("h", NULL, NULL, NULL), XFETCH_INVALID);
}

static void overlong_parts_are_refused(void **state) {
    (void)state;
    static char url[22000];
    snprintf(url, sizeof url, "redis://%0256d", 0);
    assert_refused(url, NULL, "host");
    snprintf(url, sizeof url, "/%0107d", 0);
    assert_refused(url, NULL, "socket path");
    snprintf(url, sizeof url, "redis://:%021000d@h", 0);
    assert_refused(url, NULL, "password");
    for (size_t i = 0; i <= XF_URL_MOST_HOSTS; i++)
        memcpy(url + 2 * i, "h,", sizeof "h,");
    assert_refused(url, NULL, "hosts");
}

#define ASSERT_OPTION_REFUSED(url, field, value, part)                                             \
    do {                                                                                           \
        xfetch_redis_options options = XFETCH_REDIS_OPTIONS_INIT;                                  \
        options.field = value;                                                                     \
        assert_refused(url, &options, part);                                                       \
    } while (0)

static void bad_option_is_named(void **state) {
    (void)state;
    static char overlong[21000];
    memset(overlong, 'x', sizeof overlong - 1);
    ASSERT_OPTION_REFUSED("h", struct_size, 0, "struct_size");
    ASSERT_OPTION_REFUSED("h", prefix, overlong, "prefix");
    ASSERT_OPTION_REFUSED("h", password, overlong, "password");
    ASSERT_OPTION_REFUSED("h", timeout_ms, 0, "timeout_ms");
    ASSERT_OPTION_REFUSED("h", connect_timeout_ms, XFETCH_FOREVER, "connect_timeout_ms");
    ASSERT_OPTION_REFUSED("h", pool_size, 0, "pool_size");
    ASSERT_OPTION_REFUSED("redis://h", tls_ca_file, "ca.pem", "rediss://");
    ASSERT_OPTION_REFUSED("rediss://h", tls_ca_file, "/nonexistent", "tls_ca_file");
    ASSERT_OPTION_REFUSED("rediss://h", tls_key_file, "key.pem", "tls_cert_file");
    ASSERT_OPTION_REFUSED("rediss://h", tls_server_name, "a b", "tls_server_name");
}

static void options_from_an_older_header_get_later_defaults(void **state) {
    (void)state;
    xfetch_redis_options options = {.struct_size =
                                        offsetof(xfetch_redis_options, connect_timeout_ms)};
    client_close(client_open(&options, "redis://127.0.0.1"));
}

/* The first is the check value in the cluster specification. */
static void slots_follow_hash_tags_across_the_prefix(void **state) {
    (void)state;
    assert_int_equal(xf_slot_of(xf_text_of("1234"), xf_text_of("56789")), 0x31c3);
    assert_int_equal(xf_slot_of(xf_text_of("a{1234"), xf_text_of("56789}{b}")), 0x31c3);
    assert_int_not_equal(xf_slot_of(xf_text_of("{}"), xf_text_of("{123456789}")), 0x31c3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_parse_as_people_write_them),
        cmocka_unit_test(malformed_address_names_its_part_and_no_password),
        cmocka_unit_test(overlong_parts_are_refused),
        cmocka_unit_test(bad_option_is_named),
        cmocka_unit_test(options_from_an_older_header_get_later_defaults),
        cmocka_unit_test(slots_follow_hash_tags_across_the_prefix),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
