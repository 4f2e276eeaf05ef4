/* xfetch_open_url: what a URL's parameters mean, what is refused, and that they reach real servers.
 */
#include "api/cache.h"
#include "backends/net/parameters.h"
#include "support/server.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xfetch/url.h>

#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

__attribute__((format(printf, 1, 2))) static xfetch_cache *open_url(const char *format, ...) {
    char url[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(url, sizeof url, format, arguments);
    va_end(arguments);
    xfetch_cache *cache;
    xfetch_error error;
    if (xfetch_open_url(url, NULL, &cache, &error) != XFETCH_OK)
        fail_msg("%s: %s", url, error.message);
    return cache;
}

static xfetch_status set_and_close(xfetch_cache *cache) {
    xfetch_status status = xfetch_set(cache, "key", 3, NULL, "value", 5);
    xfetch_close(cache);
    return status;
}

static xfetch_status peek_and_close(xfetch_cache *cache) {
    xfetch_value value;
    xfetch_status status = xfetch_peek(cache, "key", 3, &value);
    xfetch_release(&value);
    xfetch_close(cache);
    return status;
}

static const xf_parameters *parsed(const char *text) {
    static xf_parameters parameters;
    memset(&parameters, 0, sizeof parameters);
    xf_text rest = xf_text_of(text);
    xfetch_error error;
    if (xf_parameters_parse(&rest, XF_SCHEME_REDIS, &parameters, &error) != XFETCH_OK)
        fail_msg("%s: %s", text, error.message);
    assert_true(xf_text_is(rest, "h"));
    return &parameters;
}

static void numbers_are_read_in_each_clients_units(void **state) {
    (void)state;
    static const struct {
        const char *url;
        xf_setting setting;
        uint64_t number;
    } cases[] = {
        {"h?timeout_ms=250", XF_SET_TIMEOUT_MS, 250},
        {"h?TIMEOUT_MS=1.5s", XF_SET_TIMEOUT_MS, 1500},
        {"h?socket_timeout=5", XF_SET_TIMEOUT_MS, 5000},
        {"h?socket_timeout=0.0001", XF_SET_TIMEOUT_MS, 1},
        {"h?read_timeout=300ms&write_timeout=9s", XF_SET_TIMEOUT_MS, 300},
        {"h?timeout=2m", XF_SET_TIMEOUT_MS, 120000},
        {"h?dial_timeout=3", XF_SET_CONNECT_TIMEOUT_MS, 3000},
        {"h?connectTimeout=3", XF_SET_CONNECT_TIMEOUT_MS, 3},
        {"h?memory_bytes=1000", XF_SET_CONFIG, 1000},
        {"h?memory_bytes=64mb", XF_SET_CONFIG, 64 << 20},
        {"h?memory_bytes=1.5GiB", XF_SET_CONFIG, 3u << 29},
        {"h?pool_size=1&&max_connections=%32&", XF_SET_POOL_SIZE, 2},
        {"h?protocol=3&ssl_cert_reqs=CERT_REQUIRED&skip_verify=false&ssl=True", XF_SET_TLS, 1},
        {"h?notices=off", XF_SET_NOTICES, 0},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_int_equal(xf_parameter_number(parsed(cases[i].url), cases[i].setting, 7),
                         cases[i].number);
}

static void outage_ms_may_be_auto(void **state) {
    (void)state;
    xfetch_config config = {.outage_ms = 5};
    xf_parameters_configure(parsed("h?outage_ms=Auto"), &config);
    assert_int_equal(config.outage_ms, XFETCH_AUTO);
    xfetch_close(open_url("memory://?outage_ms=auto"));
}

static void at_sign_in_a_value_starts_no_login(void **state) {
    (void)state;
    const xf_parameters *parameters = parsed("ann:p@?s@h?client_name=web@a&prefix=%26@");
    assert_string_equal(xf_parameter_string(parameters, XF_SET_PASSWORD, ""), "p@?s");
    assert_string_equal(xf_parameter_string(parameters, XF_SET_CLIENT_NAME, ""), "web@a");
    assert_string_equal(xf_parameter_string(parameters, XF_SET_PREFIX, ""), "&@");
}

static void assert_refused(const char *url, const xfetch_config *config, const char *part) {
    xfetch_cache *cache = (xfetch_cache *)&cache;
    xfetch_error error = {""};
    if (xfetch_open_url(url, config, &cache, &error) != XFETCH_INVALID ||
        !strstr(error.message, part) || strstr(error.message, "secret"))
        fail_msg("%.99s gave \"%s\", not %s", url, error.message, part);
    assert_null(cache);
}

static void bad_url_names_its_part_and_no_password(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "must start with"},
        {"ann:secret@h:6379", "must start with"},
        {"http://ann:secret@h", "must start with"},
        {"memory://secret", "no host"},
        {"memory://?colour=secret", "\"colour\" is unknown"},
        {"memory://?a\nb=1", "\"a\\x0ab\" is unknown"},
        {"memory://?timeout_ms=5", "\"timeout_ms\" does not apply"},
        {"memory://?bytes=0", "memory_bytes"},
        {"memory://?bytes=5s", "bytes must be a size"},
        {"memory://?bytes=99999999999T", "bytes must be a size"},
        {"memory://?workers=-1", "workers"},
        {"memory://?workers=4294967297", "workers"},
        {"memory://?tags=maybe", "true or false"},
        {"memory://?near_ms=auto", "near_ms must be a duration"},
        {"memory://?outage_ms=25h", "outage_ms must be a day at most"},
        {"memory://?tags", "name=value"},
        {"memory://#secret", "fragment"},
        {"shm://app", "shm:///dev/shm/app"},
        {"shm:///a%00b", "zero byte"},
        {"shm://?prefix=a", "\"prefix\" does not apply"},
        {"shm://?mode=680", "octal"},
        {"shm://?bytes=1K", "bytes"},
        {"redis://:secret@h?colour=red", "\"colour\" is unknown"},
        {"redis://h?password=a&secret=b", "%26"},
        {"redis://h?timeout=5", "timeout must be a duration"},
        {"redis://h?timeout_ms=0", "timeout_ms"},
        {"redis://h?workers=5000", "workers"},
        {"redis://h?prefix=a?password=secret", "put & between"},
        {"redis://h?prefix=a#secret", "%23"},
        {"redis://h?prefix=a%00", "zero byte"},
        {"redis://h?tls_ca_file=ca.pem", "tls_"},
        {"rediss://h?ssl_cert_reqs=none", "ssl_cert_reqs would switch off"},
        {"rediss://h?ssl_cert_reqs=CERT_OPTIONAL", "ssl_cert_reqs would switch off"},
        {"rediss://h?ssl_check_hostname=false", "ssl_check_hostname would switch off"},
        {"rediss://h?skip_verify=true", "skip_verify would switch off"},
        {"rediss://h?verifyPeer=CA", "verifyPeer would switch off"},
        {"rediss://h?ssl=false", "would switch off"},
        {"CACHE_URL=memcached://ann:secret@h", "NAME=VALUE"},
        {"$CACHE_URL", "not filled in"},
        {"redis-cli -h h -a secret", "command line"},
        {"h:1,password=secret,ssl=perhaps", "true or false"},
        {"memcached://ann:secret@a:1;b:1", "commas"},
        {"memcached://ann:secret@{{host}}", "not filled in"},
        {"'memcached://h?pool_size=0'", "pool_size must"},
        {"memcached://", "servers"},
        {"memcached://ann:secret@h?db=1", "\"db\" does not apply"},
        {"memcached://h?pool_size=0", "pool_size"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(cases[i][0], NULL, cases[i][1]);

    static char overlong[30000];
    snprintf(overlong, sizeof overlong, "memcached://h?password=%029000d", 0);
    assert_refused(overlong, NULL, "password is longer");
    assert_refused(NULL, NULL, "NULL");
    assert_refused("memory://", &(xfetch_config){0}, "struct_size");
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.backend = &(xfetch_backend){NULL};
    assert_refused("memory://", &config, "config.backend");
    assert_int_equal(xfetch_open_url("memory://", NULL, NULL, NULL), XFETCH_INVALID);
}

static void parameters_override_the_config_on_every_backend(void **state) {
    (void)state;
    static const char *const places[] = {"memory://", " SHM://", "redis://127.0.0.1",
                                         "memcached://127.0.0.1"};
    for (size_t i = 0; i < COUNT(places); i++) {
        char url[256];
        snprintf(url, sizeof url,
                 "%s?near_ms=0.1s&outage_ms=5&tags=1&max_recomputes=3&max_shared_recomputes=4&"
                 "workers=2&memory_bytes=1M&memory_entries=9&adaptive_limit=0\n",
                 places[i]);
        xfetch_config given = XFETCH_CONFIG_INIT;
        given.max_recomputes = given.max_waiters = 77;
        xfetch_cache *cache;
        assert_int_equal(xfetch_open_url(url, &given, &cache, NULL), XFETCH_OK);
        const xfetch_config *config = &cache->engine.store.env.config;
        assert_true(config->max_waiters == 77 && config->max_recomputes == 3);
        assert_true(config->workers == 2 && config->tags && config->outage_ms == 5);
        assert_true(config->memory_bytes == 1 << 20 && config->memory_entries == 9);
        assert_false(config->adaptive_limit);
        if (config->backend)
            assert_true(config->near_ms == 100 && config->max_shared_recomputes == 4);
        xfetch_close(cache);
    }
}

static void shm_takes_its_path_size_and_mode(void **state) {
    (void)state;
    char directory[] = "/tmp/xfetch-url-XXXXXX", path[64];
    assert_non_null(mkdtemp(directory));
    assert_int_equal(set_and_close(open_url("shm://%s/a%%20b?bytes=1M&mode=640", directory)), 0);
    assert_int_equal(peek_and_close(open_url("shm://%s/a b?bytes=1024K&mode=640", directory)),
                     XFETCH_OK);
    snprintf(path, sizeof path, "%s/a b", directory);
    struct stat file;
    assert_int_equal(stat(path, &file), 0);
    assert_int_equal(file.st_size, 1 << 20);
    assert_int_equal(file.st_mode & 0777, 0640);
    unlink(path);
    rmdir(directory);
}

static void redis_takes_its_login_prefix_and_name(void **state) {
    (void)state;
    test_server *server = server_start(SERVER_REDIS, NULL);
    server_command(server, "ACL SETUSER ann on >p@ss ~shop:* &* +@all");
    xfetch_cache *cache =
        open_url("redis://ann:p@ss@127.0.0.1:%d/2?prefix=shop:&clientName=till&protocol=3",
                 server_port(server));
    assert_int_equal(xfetch_set(cache, "key", 3, NULL, "", 0), XFETCH_OK);
    assert_non_null(strstr(server_command(server, "CLIENT LIST"), "name=till"));
    assert_string_equal(server_command(server, "SELECT 2\r\nEXISTS shop:key"), "+OK\r\n:1\r\n");
    xfetch_close(cache);
    cache = open_url("127.0.0.1:%d,user=ann,password=p@ss,defaultDatabase=2,prefix=shop:,ssl=False",
                     server_port(server));
    assert_int_equal(peek_and_close(cache), XFETCH_OK);
    server_stop(server);
}

static void memcached_takes_its_login_and_prefix(void **state) {
    (void)state;
    char logins[] = "/tmp/xfetch-url-XXXXXX";
    int file = mkstemp(logins);
    assert_true(dprintf(file, "ann:p@ss\n") > 0 && fchmod(file, 0644) == 0 && close(file) == 0);
    test_server *server = server_start(SERVER_MEMCACHED, (const char *[]){"-Y", logins, NULL});
    const char *at = server_address(server);
    assert_int_equal(set_and_close(open_url("memcached://ann:p%%40ss@%s?prefix=a:", at)), 0);
    assert_int_equal(peek_and_close(open_url("memcache://ann:p@ss@%s/?prefix=a:", at)), XFETCH_OK);
    assert_int_equal(peek_and_close(open_url("memcached://ann:p@ss@%s?prefix=b:", at)),
                     XFETCH_NOT_FOUND);
    assert_int_equal(peek_and_close(open_url("memcached://%s?prefix=a:", at)),
                     XFETCH_BACKEND_FAILED);
    server_stop(server);
    unlink(logins);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_are_read_in_each_clients_units),
        cmocka_unit_test(outage_ms_may_be_auto),
        cmocka_unit_test(at_sign_in_a_value_starts_no_login),
        cmocka_unit_test(bad_url_names_its_part_and_no_password),
        cmocka_unit_test(parameters_override_the_config_on_every_backend),
        cmocka_unit_test(shm_takes_its_path_size_and_mode),
        cmocka_unit_test(redis_takes_its_login_prefix_and_name),
        cmocka_unit_test(memcached_takes_its_login_and_prefix),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
