/* Links xfetch-url, which has to bring the backends. Their refusals show that they run. */
#include <xfetch/url.h>

int main(void) {
    xfetch_cache *cache;
    return xfetch_open_url("redis://[::1", NULL, &cache, NULL) != XFETCH_INVALID ||
           xfetch_open_url("memcached://[::1", NULL, &cache, NULL) != XFETCH_INVALID;
}
