/* Compares a hit that gives a parsed document with one that parses it again:
 * `bench-json BYTES NEAR ROUNDS MS`. Each round prints a line with the nanoseconds for a plain hit,
 * a hit with an object, and a plain hit followed by Jansson. NEAR is 1 for near copies. */
#include "base/clock.h"
#include "cache.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <xfetch/object.h>
#include <xfetch/shm.h>

typedef enum way {
    PLAIN,
    OBJECT,
    PARSED
} way;

static void *parse(const void *data, size_t size, size_t *weight, void *user) {
    (void)user;
    *weight = 8 * size;
    return json_loadb(data, size, 0, NULL);
}

static void destroy(void *tree, void *user) {
    (void)user;
    json_decref(tree);
}

/* An array of products, of about the size that is asked for. */
static int write_document(xfetch_job *job, void *bytes) {
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    bench_require(out != NULL, "out of memory");
    for (int id = 0; ftell(out) < *(long *)bytes; id++)
        (void)fprintf(
            out, "%c{\"id\":%d,\"name\":\"Product %d\",\"price\":%d.95,\"sizes\":[\"S\",\"M\"]}",
            id ? ',' : '[', id, id, id % 90);
    bench_require(fputc(']', out) != EOF && fclose(out) == 0, "out of memory");
    xfetch_job_set(job, text, size);
    free(text);
    return 0;
}

static void use(xfetch_cache *cache, const xfetch_policy *policy, way how, long *bytes) {
    bench_key key = {{0, how == OBJECT}};
    xfetch_value value;
    bench_require_ok(xfetch_get(cache, &key, sizeof key, policy, write_document, bytes, &value));
    if (how == PLAIN) {
        bench_require(*(const char *)value.data == '[', "wrong value");
    } else if (how == OBJECT) {
        const json_t *tree = xfetch_value_object(&value);
        bench_require(json_is_array(tree), "wrong object");
    } else {
        json_t *tree = json_loadb(value.data, value.size, 0, NULL);
        bench_require(json_is_array(tree), "wrong document");
        json_decref(tree);
    }
    xfetch_release(&value);
}

static double ns_per_get(xfetch_cache *cache, way how, long *bytes, uint64_t ms) {
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.ttl_ms = BENCH_TTL_S * UINT64_C(1000);
    policy.type = how == OBJECT ? &(xfetch_type){parse, destroy, NULL} : NULL;
    use(cache, &policy, how, bytes);
    uint64_t began_ns = xf_now_ns(), gets = 0, between_looks = how == PARSED ? 1 : 1000;
    for (; xf_now_ns() < xf_after_ms(began_ns, ms); gets += between_looks)
        for (uint64_t i = 0; i < between_looks; i++)
            use(cache, &policy, how, bytes);
    return (double)(xf_now_ns() - began_ns) / (double)gets;
}

int main(int argc, char **argv) {
    bench_require(argc == 5, "usage: bench-json BYTES NEAR ROUNDS MS");
    long bytes = (long)bench_number(argv[1]);
    xfetch_config config = XFETCH_CONFIG_INIT;
    if (bench_number(argv[2])) {
        bench_require_ok(xfetch_shm_open(NULL, NULL, &config.backend, NULL));
        config.near_ms = BENCH_TTL_S * UINT64_C(1000);
    }
    xfetch_cache *cache = bench_open(&config);
    for (uint64_t round = bench_number(argv[3]); round > 0; round--)
        for (way how = PLAIN; how <= PARSED; how++)
            printf("%f%c", ns_per_get(cache, how, &bytes, bench_number(argv[4])),
                   how == PARSED ? '\n' : ' ');
    xfetch_close(cache);
    return 0;
}
