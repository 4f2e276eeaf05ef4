/* Runs the recipes for tokens and for metrics, which check-samples links in. It prints the metrics.
 * The recipe's clock is wrapped, so that a request for a token takes as long as a test says. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <xfetch/xfetch.h>

int call_with_token(xfetch_cache *cache);
void write_metrics(xfetch_cache *pages, xfetch_cache *users, FILE *response);

/* What the recipes call. */
int request_token(char token[256], uint64_t *life_ms, uint64_t timeout_ms);
int call_api(const char *token);
int __wrap_clock_gettime(clockid_t clock, struct timespec *now);

enum {
    LIFE_S = 1000
};

static int now_s, request_s, minted, first_accepted;

int __wrap_clock_gettime(clockid_t clock, struct timespec *now) {
    (void)clock;
    *now = (struct timespec){.tv_sec = now_s};
    return 0;
}

static uint64_t now_ns(void *user) {
    (void)user;
    return (uint64_t)(now_s + 1) * 1000000000;
}

/* A token is its number and the time at which it lapses. */
int request_token(char token[256], uint64_t *life_ms, uint64_t timeout_ms) {
    (void)timeout_ms;
    (void)snprintf(token, 256, "%d %d", ++minted, now_s + LIFE_S);
    *life_ms = (uint64_t)LIFE_S * 1000;
    now_s += request_s;
    return 0;
}

static void check(int holds, const char *what) {
    if (holds)
        return;
    (void)fprintf(stderr, "after a request of %d s: %s\n", request_s, what);
    exit(EXIT_FAILURE);
}

int call_api(const char *token) {
    char *rest;
    long number = strtol(token, &rest, 10);
    check(now_s < strtol(rest, NULL, 10), "a token that had lapsed was served");
    return number >= first_accepted ? 200 : 401;
}

int main(void) {
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.now_ns = now_ns;
    xfetch_cache *cache;
    check(xfetch_open(&config, &cache, NULL) == XFETCH_OK, "no cache");
    first_accepted = 2;
    for (int i = 0; i < 2; i++)
        check(call_with_token(cache) == 200 && minted == 2,
              "a rejected token was not replaced once");
    for (request_s = 0; request_s <= 2 * LIFE_S; request_s += LIFE_S / 4) {
        now_s += 2 * LIFE_S;
        for (int i = 0; i < 40; i++, now_s += LIFE_S / 20)
            check(call_with_token(cache) == (request_s < LIFE_S ? 200 : 503), "a wrong reply");
    }
    write_metrics(cache, cache, stdout);
    xfetch_close(cache);
}
