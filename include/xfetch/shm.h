/**
 * @file shm.h
 * @brief A backend in memory that the processes of one machine share, with leases.
 *
 * It is part of the core library. docs/shm.md is its manual.
 *
 * @par Caveats
 * - Truncating a file that is in use kills its users. Removing or replacing it is safe: they move
 *   to the new file within a second.
 * - A process may be killed at any moment. While one is stopped in the middle of a write, reads go
 *   on, but other processes' writes are ::XFETCH_BACKEND_FAILED.
 * - A key and its value may take a quarter of `bytes`. A larger one may be returned but not cached.
 */
#ifndef XFETCH_SHM_H
#define XFETCH_SHM_H

#include <xfetch/xfetch.h>

#ifdef __cplusplus
extern "C" {
#endif

/** How to make a region. NULL options mean the defaults. */
typedef struct xfetch_shm_options {
    size_t struct_size; /**< Set by ::XFETCH_SHM_OPTIONS_INIT. */
    /**
     * The size of the region, with its index. From 64 KiB to 1 TiB, and that of the file if it is
     * a region already. Default: 0, which takes that size. A new region then gets 64 MiB, or half
     * of the free space on its file system if that is less.
     */
    size_t bytes;
    /**
     * The permissions of a new file, whatever the umask, and the widest that an existing one may
     * have. With 0660, it may belong to another user if its group is one of yours. Default: 0600.
     */
    unsigned mode;
} xfetch_shm_options;

/** The default options. */
#define XFETCH_SHM_OPTIONS_INIT                                                                    \
    { sizeof(xfetch_shm_options), 0, 0600 }

/**
 * Makes a backend for `config.backend`.
 *
 * `path` names a file, usually under /dev/shm, which is created if it is missing or empty. Every
 * process that opens it shares one cache, which lasts until the machine restarts. A NULL `path`
 * makes a region that only this process and the children that it forks later share.
 *
 * @return ::XFETCH_OK, or one of these with `*backend` NULL and the cause in `error`:
 * - ::XFETCH_INVALID: a bad option, or a file that cannot be opened, is open to other users than
 *   `mode` allows, is a link, is not a region, or has another size, version or platform. The file
 * is left as it was.
 * - ::XFETCH_NO_MEMORY: there is no room for the region, or no descriptor.
 * - ::XFETCH_TIMEOUT: another process has been creating the region for 10 s.
 * - ::XFETCH_UNSUPPORTED: the system has no lock that survives its holder's death, as on macOS.
 */
XFETCH_API xfetch_status xfetch_shm_open(const char *path, const xfetch_shm_options *options,
                                         xfetch_backend **backend, xfetch_error *error);

#ifdef __cplusplus
}
#endif
#endif
