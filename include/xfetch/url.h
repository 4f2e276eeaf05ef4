/**
 * @file url.h
 * @brief Opens a cache on any backend from one string, such as a setting.
 *
 * Link `xfetch-url` (pkg-config) or `xfetch::url` (CMake). It links every backend that was built.
 *
 * | Backend | URL |
 * |---|---|
 * | This process's memory | `memory://?bytes=256M` |
 * | Shared memory | `shm:///dev/shm/shop?bytes=256M` |
 * | Redis or Valkey | `redis://user:password@host:6379/0?prefix=shop:&near_ms=100` |
 * | memcached | `memcached://host1,host2:11211?prefix=shop:` |
 *
 * redis.h has more addresses for Redis, and docs/urls.md lists every parameter.
 */
#ifndef XFETCH_URL_H
#define XFETCH_URL_H

#include <xfetch/xfetch.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Opens the backend that `url` names, and a cache on it.
 *
 * `config` may be NULL, and its `backend` must be. A parameter of the URL overrides the config's
 * field of the same name. No server is contacted until the cache is used, except that a cache
 * with `near_ms` on Redis starts a thread at once, to listen for notices.
 *
 * @return ::XFETCH_OK; ::XFETCH_INVALID for a bad URL or config; ::XFETCH_UNSUPPORTED for a backend
 * that was not built; or a status of the backend's own open function. On failure `*cache` is NULL
 * and `error` names the cause.
 */
XFETCH_API xfetch_status xfetch_open_url(const char *url, const xfetch_config *config,
                                         xfetch_cache **cache, xfetch_error *error);

#ifdef __cplusplus
}
#endif
#endif
