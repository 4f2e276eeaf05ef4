#include "store/env.h"

#include "base/message.h"

enum {
    LINES_AT_ONCE = 20, /* of one kind, and then one in each interval */
    LINE_INTERVAL_MS = 1000
};

static void stay_silent(void *user, xfetch_log_level level, const char *message) {
    (void)user;
    (void)level;
    (void)message;
}

void xf_env_init(xf_env *env, const xfetch_config *config) {
    xf_hasher_init(&env->hasher);
    env->allocator = xf_allocator_of(config);
    env->config = *config;
    env->config.allocate = env->allocator.allocate;
    env->config.deallocate = env->allocator.deallocate;
    env->config.log = config->log ? config->log : stay_silent;
    xf_timers_init(&env->timers);
}

void xf_env_after_fork(xf_env *env) {
    memset(env->counts, 0, sizeof env->counts);
    xf_timers_init(&env->timers);
}

void xf_env_stats(xf_env *env, xfetch_counters *counters) {
    char *first = (char *)counters + offsetof(xfetch_counters, hits);
    for (size_t i = 0; i < XF_COUNTERS; i++)
        *(uint64_t *)(void *)(first + 8 * i) += atomic_load(&env->counts[i]);
}

void xf_warn(xf_env *env, size_t counter, xf_key key, const char *what) {
    if (env->config.log == stay_silent)
        return;
    _Atomic uint64_t *logged = &env->logged_until_ns[counter];
    uint64_t now_ns = xf_now_ns(), until_ns = atomic_load(logged);
    do {
        if (until_ns >= xf_after_ms(now_ns, LINES_AT_ONCE * LINE_INTERVAL_MS))
            return;
    } while (!atomic_compare_exchange_weak(
        logged, &until_ns, xf_after_ms(xf_max(until_ns, now_ns), LINE_INTERVAL_MS)));
    xf_log(&env->config, XFETCH_LOG_WARNING, "key %s: %s", xf_quote(key.data, key.size).text, what);
}
