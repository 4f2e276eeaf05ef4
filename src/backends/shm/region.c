/* Every process holds a shared flock on the file for as long as it has the region open. A process
 * that can get the exclusive one is alone, and only then does it make the region or renew its lock.
 * The kernel drops a dead process's flock, so the next one finishes what that one began. */
#include "backends/shm/region.h"

#include "base/checksum.h"
#include "base/clock.h"
#include "base/message.h"
#include "base/random.h"
#include "os/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define USUAL_BYTES ((size_t)64 << 20)

static xfetch_status fail_with(xfetch_error *error, const char *what, int code) {
    bool no_room = code == ENOSPC || code == EDQUOT || code == EFBIG || code == ENOMEM ||
                   code == EMFILE || code == ENFILE || code == ENOLCK;
    return xf_fail(error, no_room ? XFETCH_NO_MEMORY : XFETCH_INVALID, "cannot %s: %s", what,
                   strerror(code));
}

static xfetch_status map(xf_region *region, xfetch_error *error) {
    if (region->header)
        return XFETCH_OK;
    int flags = region->fd < 0 ? MAP_SHARED | MAP_ANONYMOUS : MAP_SHARED;
    void *memory = mmap(NULL, region->bytes, PROT_READ | PROT_WRITE, flags, region->fd, 0);
    if (memory == MAP_FAILED)
        return fail_with(error, "map it", errno);
    region->header = memory;
    region->buckets = region->bytes / XF_SHM_BYTES_PER_BUCKET;
    region->slots = (xf_shm_word *)(region->header + 1);
    region->ring = region->slots + region->buckets * XF_SHM_BUCKET_SLOTS;
    region->ring_words = (region->bytes - sizeof(xf_shm_header)) / XF_SHM_WORD -
                         region->buckets * XF_SHM_BUCKET_SLOTS;
    return XFETCH_OK;
}

static uint64_t check_of(const xf_shm_identity *identity) {
    return xf_xxh64(identity, offsetof(xf_shm_identity, check), 0);
}

static xf_shm_identity new_identity(size_t bytes, uint64_t boot_id) {
    xf_shm_identity identity = {.version = XF_SHM_VERSION, .bytes = bytes, .boot_id = boot_id};
    memcpy(identity.magic, XF_SHM_MAGIC, sizeof identity.magic);
    memcpy(identity.platform, xf_robust_platform(), strlen(xf_robust_platform()));
    xf_random_secrets(&identity.seed, 1);
    identity.check = check_of(&identity);
    return identity;
}

static uint64_t own_pid_namespace(void) {
    struct stat file;
    return stat("/proc/self/ns/pid", &file) == 0 ? file.st_ino : 0;
}

/* For numbers that are 0 when unknown. */
static bool may_be_equal(uint64_t one, uint64_t other) {
    return !one || !other || one == other;
}

static bool has_our_clock(const xf_region *region) {
    return may_be_equal(region->header->clock_offset, xf_clock_offset());
}

/* The lock names its holder by thread id, and ids repeat across namespaces. When a waiter with the
 * holder's id was killed, the kernel would pass the lock on while it was still held. */
static xfetch_status check_namespaces(const xf_region *region, xfetch_error *error) {
    if (!has_our_clock(region))
        return xf_fail(error, XFETCH_INVALID,
                       "it is open in another time namespace, whose clock differs from ours");
    if (may_be_equal(region->header->pid_namespace, own_pid_namespace()))
        return XFETCH_OK;
    return xf_fail(error, XFETCH_INVALID,
                   "it is open in another PID namespace: containers that share a region must "
                   "share their process ids too");
}

/* No other process has the region open. The lock may name a holder from before a crash. */
static void start_locking(xf_region *region) {
    xf_robust_init(&region->header->lock);
    region->header->pid_namespace = own_pid_namespace();
    region->header->clock_offset = xf_clock_offset();
    region->header->stalled = 0;
    region->header->progress = 1;
}

static xfetch_status open_nameless(xf_region *region, xfetch_error *error) {
    if (region->bytes == 0)
        region->bytes = USUAL_BYTES;
    xfetch_status status = map(region, error);
    if (status != XFETCH_OK)
        return status;
    region->header->identity = new_identity(region->bytes, 0);
    region->seed = region->header->identity.seed;
    start_locking(region);
    return XFETCH_OK;
}

/* ---- Trust ---- */

static bool is_own_group(gid_t group) {
    int count = getgroups(0, NULL);
    gid_t *groups = count > 0 ? calloc((size_t)count, sizeof *groups) : NULL;
    bool own = group == getegid();
    for (count = groups ? getgroups(count, groups) : 0; count > 0; count--)
        own |= groups[count - 1] == group;
    free(groups);
    return own;
}

/* Whether `mode` lets the owner of a file or directory write the region anyway. */
static bool trusts_owner(const struct stat *file, unsigned mode) {
    return file->st_uid == geteuid() || mode & S_IWOTH ||
           (mode & S_IWGRP && is_own_group(file->st_gid));
}

/* Whoever controls the directory could put another of this user's regions under the name, or an old
 * copy of this one. In a user namespace, root's directories have the same owner as "/". */
static xfetch_status check_directory(const char *path, unsigned mode, xfetch_error *error) {
    char copy[PATH_MAX];
    (void)snprintf(copy, sizeof copy, "%s", path);
    const char *name = dirname(copy);
    struct stat root, seen[2], *directory = &seen[1]; /* a link, and where it leads */
    if (stat("/", &root) != 0 || lstat(name, &seen[0]) != 0 || stat(name, directory) != 0)
        return fail_with(error, "create it", errno);
    for (const struct stat *each = seen; each <= directory; each++)
        if (each->st_uid != 0 && each->st_uid != root.st_uid && !trusts_owner(each, mode))
            return xf_fail(error, XFETCH_INVALID, "its directory belongs to another user, %ju",
                           (uintmax_t)each->st_uid);
    mode_t writers = directory->st_mode & S_ISVTX || mode & S_IWOTH ? 0 : directory->st_mode;
    if (writers & S_IWOTH || (writers & S_IWGRP && !is_own_group(directory->st_gid)))
        return xf_fail(error, XFETCH_INVALID,
                       "other users can replace it, since its directory has mode 0%o: take away "
                       "their right to write there, or set the sticky bit",
                       (unsigned)directory->st_mode & 0777);
    return XFETCH_OK;
}

static xfetch_status check_file(const struct stat *file, unsigned mode, xfetch_error *error) {
    if (S_ISLNK(file->st_mode))
        return xf_fail(error, XFETCH_INVALID, "it is a symbolic link");
    if (!S_ISREG(file->st_mode))
        return xf_fail(error, XFETCH_INVALID, "it is not a regular file");
    if (!trusts_owner(file, mode))
        return xf_fail(error, XFETCH_INVALID,
                       "it belongs to another user, %ju: run as that user, or share it through a "
                       "group of yours with mode 0660",
                       (uintmax_t)file->st_uid);
    if (file->st_mode & 0777 & ~mode)
        return xf_fail(error, XFETCH_INVALID,
                       "its mode is 0%o, which is wider than the 0%o that was asked for",
                       (unsigned)file->st_mode & 0777, mode);
    if (file->st_nlink > 1)
        return xf_fail(error, XFETCH_INVALID, "it has another name, which is a hard link");
    return XFETCH_OK;
}

/* ---- Files ---- */

static xfetch_status open_file(xf_region *region, const char *path, unsigned mode,
                               xfetch_error *error) {
    xfetch_status status = check_directory(path, mode, error);
    if (status != XFETCH_OK)
        return status;
    /* A FIFO or a terminal must not block the call, or become the process's own. */
    const int flags = O_RDWR | O_NOFOLLOW | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
    region->fd = xf_descriptor_raise(open(path, flags | O_CREAT | O_EXCL, (mode_t)mode));
    bool made = region->fd >= 0;
    if (!made && errno != EEXIST)
        return fail_with(error, "create it", errno);
    if (!made)
        region->fd = xf_descriptor_raise(open(path, flags));
    int code = errno;
    struct stat file;
    if ((region->fd >= 0 ? fstat(region->fd, &file) : lstat(path, &file)) != 0)
        return fail_with(error, "open it", errno);
    region->device = (uint64_t)file.st_dev;
    region->inode = file.st_ino;
    if (made && fchmod(region->fd, (mode_t)mode) != 0)
        return fail_with(error, "set its mode", errno);
    status = check_file(&file, mode, error);
    return status == XFETCH_OK && region->fd < 0 ? fail_with(error, "open it", code) : status;
}

/* Refuses a file that this process must not use or replace. An empty one gives a zero identity. */
static xfetch_status read_identity(const xf_region *region, xf_shm_identity *identity,
                                   xfetch_error *error) {
    *identity = (xf_shm_identity){0};
    ssize_t length = pread(region->fd, identity, sizeof *identity, 0);
    if (length <= 0)
        return length == 0 ? XFETCH_OK : fail_with(error, "read it", errno);
    if (memcmp(identity->magic, XF_SHM_MAGIC, sizeof identity->magic) != 0 || !identity->version)
        return xf_fail(error, XFETCH_INVALID, "it is not an xfetch region");
    if (identity->version != XF_SHM_VERSION)
        return xf_fail(error, XFETCH_INVALID,
                       "it has version %u of the layout, and this library knows only version %d",
                       identity->version, XF_SHM_VERSION);
    const char *platform = identity->platform;
    size_t platform_size = strnlen(platform, sizeof identity->platform);
    if (strncmp(platform, xf_robust_platform(), sizeof identity->platform) != 0)
        return xf_fail(error, XFETCH_INVALID, "it is for %s programs, and this one is \"%s\"",
                       xf_quote(platform, platform_size).text, xf_robust_platform());
    if (length != sizeof *identity || identity->check != check_of(identity))
        return xf_fail(error, XFETCH_INVALID, "its header is damaged: remove the file");
    return XFETCH_OK;
}

static void adopt_size(xf_region *region, const xf_shm_identity *identity) {
    if (identity->bytes >= XF_SHM_LEAST_BYTES && identity->bytes <= XF_SHM_MOST_BYTES)
        region->bytes = (size_t)identity->bytes;
}

static xfetch_status check_size(xf_region *region, bool any_size, const xf_shm_identity *identity,
                                xfetch_error *error) {
    if (any_size && !region->header)
        adopt_size(region, identity);
    if (identity->bytes != region->bytes)
        return xf_fail(error, XFETCH_INVALID,
                       "it was made with %" PRIu64 " bytes, not %zu: ask for that size, or remove "
                       "the file",
                       identity->bytes, region->bytes);
    struct stat file;
    if (fstat(region->fd, &file) != 0)
        return fail_with(error, "read its size", errno);
    if ((uint64_t)file.st_size < identity->bytes)
        return xf_fail(error, XFETCH_INVALID, "it has been cut short: remove the file");
    return XFETCH_OK;
}

/* Docker's /dev/shm has only 64 MiB. Half is left for other programs, and for the region that
 * replaces this one. A file system without a limit has no blocks. */
static size_t size_that_fits(int fd) {
    struct statvfs disk;
    if (fstatvfs(fd, &disk) != 0 || disk.f_blocks == 0)
        return USUAL_BYTES;
    uint64_t half = (uint64_t)disk.f_bavail / 2 * disk.f_frsize;
    return (size_t)xf_max(xf_min(half, USUAL_BYTES), XF_SHM_LEAST_BYTES);
}

/* The identity is written first and `ready` last, so a process that dies in between leaves a file
 * that the next one knows and makes anew. */
static xfetch_status create(xf_region *region, uint64_t boot_id, xfetch_error *error) {
    if (ftruncate(region->fd, 0) != 0)
        return fail_with(error, "empty it", errno);
    if (region->bytes == 0)
        region->bytes = size_that_fits(region->fd);
    xf_shm_identity identity = new_identity(region->bytes, boot_id);
    if (pwrite(region->fd, &identity, sizeof identity, 0) < 0)
        return fail_with(error, "write it", errno);
    int code = xf_file_reserve(region->fd, region->bytes);
    xfetch_status status = code ? fail_with(error, "reserve its space", code) : map(region, error);
    if (status != XFETCH_OK) {
        /* This gives back what was reserved. Others may have the file open, so it stays. */
        return ftruncate(region->fd, 0) == 0 ? status : fail_with(error, "empty it", errno);
    }
    start_locking(region);
    atomic_signal_fence(memory_order_release);
    region->header->identity.ready = 1;
    return XFETCH_OK;
}

/* With the exclusive flock. Entries from an earlier boot are dropped: their clock has restarted,
 * and a crash may have lost some of the file's pages and so undone an invalidation. */
static xfetch_status prepare(xf_region *region, bool any_size, uint64_t boot_id,
                             xfetch_error *error) {
    xf_shm_identity identity;
    xfetch_status status = read_identity(region, &identity, error);
    if (status != XFETCH_OK)
        return status;
    if (identity.ready && region->bytes == 0)
        adopt_size(region, &identity);
    if (!identity.ready || !boot_id || identity.boot_id != boot_id)
        return create(region, boot_id, error);
    status = check_size(region, any_size, &identity, error);
    if (status != XFETCH_OK)
        return status;
    /* A copy of a region may have holes. */
    int code = xf_file_reserve(region->fd, region->bytes);
    status = code ? fail_with(error, "reserve its space", code) : map(region, error);
    if (status != XFETCH_OK)
        return status;
    if (!has_our_clock(region))
        return create(region, boot_id, error);
    start_locking(region);
    return XFETCH_OK;
}

/* With the shared flock. It is XFETCH_BUSY if the process that was preparing the region died. */
static xfetch_status join(xf_region *region, bool any_size, uint64_t boot_id, xfetch_error *error) {
    xf_shm_identity identity;
    xfetch_status status = read_identity(region, &identity, error);
    if (status != XFETCH_OK)
        return status;
    if (!identity.ready || (boot_id && identity.boot_id && identity.boot_id != boot_id))
        return XFETCH_BUSY;
    region->seed = identity.seed;
    status = check_size(region, any_size, &identity, error);
    if (status == XFETCH_OK)
        status = map(region, error);
    return status == XFETCH_OK ? check_namespaces(region, error) : status;
}

static xfetch_status try_to_join(xf_region *region, bool any_size, uint64_t boot_id,
                                 xfetch_error *error) {
    if (flock(region->fd, LOCK_EX | LOCK_NB) == 0) {
        xfetch_status status = prepare(region, any_size, boot_id, error);
        if (status != XFETCH_OK)
            return status;
    }
    if (flock(region->fd, LOCK_SH | LOCK_NB) != 0)
        return errno == EWOULDBLOCK ? XFETCH_BUSY : fail_with(error, "lock it", errno);
    return join(region, any_size, boot_id, error);
}

static xfetch_status open_named(xf_region *region, const xf_region_request *request,
                                xfetch_error *error) {
    xfetch_status status = open_file(region, request->path, request->mode, error);
    if (status != XFETCH_OK)
        return status;
    uint64_t boot_id = xf_boot_id();
    uint64_t deadline_ns = xf_now_ns() + request->patience_ns;
    for (;;) {
        status = try_to_join(region, request->any_size, boot_id, error);
        if (status == XFETCH_OK)
            return status;
        flock(region->fd, LOCK_UN);
        if (status != XFETCH_BUSY)
            return status;
        if (xf_now_ns() > deadline_ns)
            return xf_fail(error, XFETCH_TIMEOUT,
                           "another process or machine has had it locked for %g s",
                           (double)request->patience_ns / XF_SECOND);
        xf_sleep_ns(XF_MS);
    }
}

xfetch_status xf_region_open(const xf_region_request *request, xf_region **opened,
                             xfetch_error *error) {
    xf_region *region = *opened = malloc(sizeof *region);
    if (!region)
        return xf_fail(error, XFETCH_NO_MEMORY, "out of memory");
    *region = (xf_region){.bytes = request->bytes, .fd = -1};
    xfetch_status status;
    if (!xf_robust_init(&region->model_lock))
        status = xf_fail(error, XFETCH_UNSUPPORTED,
                         "this system has no robust mutexes, so a killed process would block all");
    else
        status = request->path ? open_named(region, request, error) : open_nameless(region, error);
    if (status != XFETCH_OK)
        xf_region_close(region);
    return status;
}

static bool is_its_file(const xf_region *region, const struct stat *file) {
    return (uint64_t)file->st_dev == region->device && file->st_ino == region->inode;
}

/* A daemon may have closed every descriptor after its fork, and used the number again. */
static bool has_descriptor(const xf_region *region, struct stat *file) {
    return fstat(region->fd, file) == 0 && is_its_file(region, file);
}

/* An empty file is one whose maker has yet to give it a size. A process that has lost sight of the
 * path, by a chroot or by giving up its rights, stays for as long as its file has any name. */
xf_region_standing xf_region_standing_at(const xf_region *region, const char *path) {
    struct stat file;
    if (lstat(path, &file) == 0) {
        if (is_its_file(region, &file))
            return XF_REGION_NAMED;
        return file.st_size == 0 ? XF_REGION_REMOVED : XF_REGION_REPLACED;
    }
    bool missing = errno == ENOENT;
    bool removed = has_descriptor(region, &file) ? file.st_nlink == 0 : missing;
    return removed ? XF_REGION_REMOVED : XF_REGION_NAMED;
}

/* Forked children share the flock, so it is left for the kernel to drop with the last of them. */
static void close_file(const xf_region *region) {
    struct stat file;
    if (!region->released && has_descriptor(region, &file))
        close(region->fd);
}

void xf_region_release(xf_region *region) {
    if (region->released || mmap(region->header, region->bytes, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
        return;
    close_file(region);
    region->released = true;
}

void xf_region_close(xf_region *region) {
    if (region->header)
        munmap(region->header, region->bytes);
    close_file(region);
    free(region);
}
