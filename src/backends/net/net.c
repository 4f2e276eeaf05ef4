#include "backends/net/net.h"

#include "backends/net/errand.h"
#include "base/checksum.h"
#include "base/message.h"

enum {
    LONGEST_TIMEOUT_MS = 3600 * 1000,
    LARGEST_POOL = 4096
};

xfetch_status xf_net_check(const xf_net *net, xfetch_error *error) {
    if (net->connect_timeout_ms == 0 || net->connect_timeout_ms > LONGEST_TIMEOUT_MS)
        return xf_fail(error, XFETCH_INVALID, "connect_timeout_ms must be from 1 to %d",
                       LONGEST_TIMEOUT_MS);
    if (net->timeout_ms == 0 || net->timeout_ms > LONGEST_TIMEOUT_MS)
        return xf_fail(error, XFETCH_INVALID, "timeout_ms must be from 1 to %d",
                       LONGEST_TIMEOUT_MS);
    if (net->pool_size == 0 || net->pool_size > LARGEST_POOL)
        return xf_fail(error, XFETCH_INVALID, "pool_size must be from 1 to %d", LARGEST_POOL);
    return XFETCH_OK;
}

void xf_net_log(const xf_net *net, const xf_address *address, xfetch_log_level level,
                const char *text) {
    xf_errand_begin(XF_ERRAND_SLOW);
    xf_log(net->config, level, "%s %s: %s", net->name, xf_address_format(address).text, text);
    xf_errand_end(XF_ERRAND_SLOW);
}

void xf_trouble_report(xf_trouble *trouble, const xf_net *net, const xf_address *address,
                       const char *cause) {
    uint32_t hash = (uint32_t)xf_xxh64(cause, strlen(cause), 0) | 1;
    for (size_t i = 0; i < XF_TROUBLE_CAUSES; i++) {
        uint32_t logged = 0;
        if (atomic_compare_exchange_strong(&trouble->causes[i], &logged, hash)) {
            xf_net_log(net, address, XFETCH_LOG_ERROR, cause);
            return;
        }
        if (logged == hash)
            return;
    }
}

void xf_trouble_end(xf_trouble *trouble, const xf_net *net, const xf_address *address,
                    const char *news) {
    if (!atomic_load(&trouble->causes[0]) || !atomic_exchange(&trouble->causes[0], 0))
        return;
    for (size_t i = 1; i < XF_TROUBLE_CAUSES; i++)
        atomic_store(&trouble->causes[i], 0);
    xf_net_log(net, address, XFETCH_LOG_INFO, news);
}
