/* Making, finding and refusing regions. */
#include "shm/rig.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#define BYTES (256 * KIB)

static size_t free_bytes = 1024 * MIB;

int __wrap_fstatvfs(int fd, struct statvfs *disk);

int __wrap_fstatvfs(int fd, struct statvfs *disk) {
    (void)fd;
    *disk = (struct statvfs){.f_frsize = 4096, .f_blocks = 1 << 20, .f_bavail = free_bytes / 4096};
    return 0;
}

static void assert_fails(const char *path, const xfetch_shm_options *options,
                         xfetch_status expected, const char *cause) {
    xfetch_backend other, *backend = &other;
    xfetch_error error = {""};
    assert_int_equal(xfetch_shm_open(path, options, &backend, &error), expected);
    assert_null(backend);
    if (!strstr(error.message, cause))
        fail_msg("no \"%s\" in: %s", cause, error.message);
    assert_int_equal(xfetch_shm_open(path, options, &backend, NULL), expected);
}

static const xfetch_shm_options *sized(size_t bytes) {
    static xfetch_shm_options options = XFETCH_SHM_OPTIONS_INIT;
    options.bytes = bytes;
    return &options;
}

static void assert_opens(unsigned mode) {
    xfetch_shm_options options = {sizeof options, BYTES, mode};
    xfetch_backend *backend;
    assert_int_equal(xfetch_shm_open(region_path, &options, &backend, NULL), XFETCH_OK);
    close_region(backend);
}

static size_t read_file(char *bytes, size_t size) {
    int fd = open(region_path, O_RDONLY | O_CLOEXEC);
    ssize_t length = read(fd, bytes, size);
    assert_true(length >= 0);
    close(fd);
    return (size_t)length;
}

static void write_file(off_t offset, const void *bytes, size_t size) {
    int fd = open(region_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    assert_int_equal(pwrite(fd, bytes, size, offset), size);
    close(fd);
}

static void assert_refused_and_untouched(size_t bytes, const char *cause) {
    static char before[2 * BYTES], after[sizeof before];
    size_t length = read_file(before, sizeof before);
    assert_fails(region_path, sized(bytes), XFETCH_INVALID, cause);
    assert_fails(region_path, sized(bytes), XFETCH_INVALID, region_path);
    assert_int_equal(read_file(after, sizeof after), length);
    assert_memory_equal(before, after, length);
}

/* Leaves a region that has version 1 of key 1, and that nobody has open. */
static void make_region(void) {
    xfetch_backend *backend = open_region(region_path, BYTES);
    store(backend, 1, 1, 100);
    close_region(backend);
}

static uint64_t version_after_reopening(size_t bytes) {
    xfetch_backend *backend = open_region(region_path, bytes);
    uint64_t version = load(backend, 1).version;
    store(backend, 2, 1, 100);
    assert_int_equal(load(backend, 2).version, 1);
    close_region(backend);
    return version;
}

static void bad_arguments_are_named(void **state) {
    (void)state;
    assert_int_equal(xfetch_shm_open(NULL, NULL, NULL, NULL), XFETCH_INVALID);
    assert_fails("", NULL, XFETCH_INVALID, "path is empty");
    assert_fails(region_path, &(xfetch_shm_options){0}, XFETCH_INVALID, "XFETCH_SHM_OPTIONS_INIT");
    assert_fails(region_path, sized(64), XFETCH_INVALID, "bytes is 64,");
    assert_fails(region_path, sized(64 * KIB - 1), XFETCH_INVALID, "from 64 KiB");
    if (sizeof(size_t) > 4)
        assert_fails(region_path, sized(SIZE_MAX), XFETCH_INVALID, "to 1 TiB");
    xfetch_shm_options options = XFETCH_SHM_OPTIONS_INIT;
    options.mode = 600;
    assert_fails(region_path, &options, XFETCH_INVALID, "octal");
    options.mode = 0444;
    assert_fails(region_path, &options, XFETCH_INVALID, "mode is 0444");
    assert_int_equal(access(region_path, F_OK), -1);

    char nested[sizeof region_path + 8];
    (void)snprintf(nested, sizeof nested, "%s/below", region_path);
    assert_fails(nested, NULL, XFETCH_INVALID, "cannot create it: No such file");
}

static void a_new_file_has_its_mode_and_all_its_space(void **state) {
    (void)state;
    xfetch_backend *backend;
    struct stat file;
    assert_int_equal(xfetch_shm_open(region_path, NULL, &backend, NULL), XFETCH_OK);
    close_region(backend);
    assert_int_equal(stat(region_path, &file), 0);
    assert_int_equal(file.st_mode & 0777, 0600);
    assert_int_equal(file.st_size, 64 * MIB);
    assert_true((size_t)file.st_blocks * 512 >= 64 * MIB);

    unlink(region_path);
    xfetch_shm_options options = {sizeof options, BYTES + 3, 0660};
    mode_t mask = umask(077);
    assert_int_equal(xfetch_shm_open(region_path, &options, &backend, NULL), XFETCH_OK);
    umask(mask);
    flood(backend, 2 * BYTES);
    close_region(backend);
    assert_int_equal(stat(region_path, &file), 0);
    assert_int_equal(file.st_mode & 0777, 0660);
    assert_int_equal(file.st_size, BYTES + 3);
}

static off_t size_after_opening_by_default(void) {
    xfetch_backend *backend;
    struct stat file;
    assert_int_equal(xfetch_shm_open(region_path, NULL, &backend, NULL), XFETCH_OK);
    store(backend, 2, 1, 100);
    close_region(backend);
    assert_int_equal(stat(region_path, &file), 0);
    return file.st_size;
}

static void by_default_a_new_region_leaves_half_of_the_free_space(void **state) {
    (void)state;
    size_t before = free_bytes;
    free_bytes = 64 * MIB;
    assert_int_equal(size_after_opening_by_default(), 32 * MIB);
    unlink(region_path);
    free_bytes = 0;
    assert_int_equal(size_after_opening_by_default(), 64 * KIB);
    free_bytes = before;
}

static void by_default_a_region_keeps_its_size(void **state) {
    (void)state;
    make_region();
    assert_int_equal(size_after_opening_by_default(), BYTES);
    xfetch_backend *user = open_region(region_path, BYTES);
    assert_int_equal(size_after_opening_by_default(), BYTES);
    assert_int_equal(load(user, 1).version, 1);
    close_region(user);
    const uint64_t earlier_boot = xf_boot_id() + 1;
    write_file(offsetof(xf_shm_identity, boot_id), &earlier_boot, sizeof earlier_boot);
    assert_int_equal(size_after_opening_by_default(), BYTES);
}

/* A limit on the size of files stands in for a full file system. */
static void lack_of_space_is_an_error_at_open(void **state) {
    (void)state;
    pid_t child = start_child();
    if (child == 0) {
        signal(SIGXFSZ, SIG_IGN);
        assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, MIB}), 0);
        assert_fails(region_path, sized(2 * MIB), XFETCH_NO_MEMORY, "cannot reserve its space");
        end_child();
    }
    assert_child_passed(child);
    char byte;
    assert_int_equal(read_file(&byte, 1), 0);
    assert_int_equal(version_after_reopening(BYTES), 0);
}

static void a_nameless_region_is_shared_with_children_only(void **state) {
    (void)state;
    xfetch_backend *backend = open_region(NULL, BYTES), *other = open_region(NULL, BYTES);
    store(backend, 1, 1, 100);
    pid_t child = start_child();
    if (child == 0) {
        backend->methods->after_fork(backend);
        assert_int_equal(load(backend, 1).version, 1);
        store(backend, 1, 2, 100);
        close_region(backend);
        end_child();
    }
    assert_child_passed(child);
    assert_int_equal(load(backend, 1).version, 2);
    assert_int_equal(load(other, 1).version, 0);
    close_region(backend);
    close_region(other);
}

static void a_restart_finds_a_named_region_warm(void **state) {
    (void)state;
    pid_t child = start_child();
    if (child == 0) {
        make_region();
        end_child();
    }
    assert_child_passed(child);
    assert_int_equal(version_after_reopening(BYTES), 1);
}

static void many_processes_create_one_region_at_once(void **state) {
    (void)state;
    for (unsigned round = 0; round < 20; round++) {
        int gate[2];
        assert_int_equal(pipe(gate), 0);
        pid_t children[12];
        for (unsigned i = 0; i < COUNT(children); i++) {
            children[i] = start_child();
            if (children[i] != 0)
                continue;
            close(gate[1]);
            char byte;
            assert_int_equal(read(gate[0], &byte, 1), 0);
            xfetch_backend *backend = open_region(region_path, 4 * MIB);
            store(backend, i, 1, 100);
            close_region(backend);
            end_child();
        }
        close(gate[0]);
        close(gate[1]);
        for (unsigned i = 0; i < COUNT(children); i++)
            assert_child_passed(children[i]);
        xfetch_backend *backend = open_region(region_path, 4 * MIB);
        for (unsigned i = 0; i < COUNT(children); i++)
            assert_int_equal(load(backend, i).version, 1);
        close_region(backend);
        unlink(region_path);
    }
}

/* The limit on its files kills the creator when it has written the identity and no more. */
static void the_next_process_finishes_what_a_dead_creator_began(void **state) {
    (void)state;
    pid_t child = start_child();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, MIB});
        signal(SIGXFSZ, SIG_DFL);
        open_region(region_path, 2 * MIB);
        end_child();
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGXFSZ);
    char bytes[512];
    assert_int_equal(read_file(bytes, sizeof bytes), sizeof(xf_shm_identity));
    assert_int_equal(version_after_reopening(BYTES), 0);
}

static void entries_from_before_a_reboot_are_gone(void **state) {
    (void)state;
    make_region();
    const uint64_t earlier_boot = xf_boot_id() + 1;
    write_file(offsetof(xf_shm_identity, boot_id), &earlier_boot, sizeof earlier_boot);
    assert_int_equal(version_after_reopening(BYTES), 0);
    make_region();
    assert_int_equal(version_after_reopening(BYTES), 1);
}

static void a_file_that_is_not_ours_is_refused(void **state) {
    (void)state;
    write_file(0, "x", 1);
    assert_refused_and_untouched(BYTES, "not an xfetch region");
    write_file(0, XF_SHM_MAGIC, strlen(XF_SHM_MAGIC));
    assert_refused_and_untouched(BYTES, "not an xfetch region");
    unlink(region_path);
    write_file(BYTES - 1, "", 1);
    assert_refused_and_untouched(BYTES, "not an xfetch region");
}

static void links_and_special_files_are_refused(void **state) {
    (void)state;
    char link[sizeof region_path + 8];
    (void)snprintf(link, sizeof link, "%s-link", region_path);
    assert_int_equal(symlink(region_path, link), 0);
    assert_fails(link, sized(BYTES), XFETCH_INVALID, "it is a symbolic link");
    assert_int_equal(access(region_path, F_OK), -1);
    make_region();
    assert_fails(link, sized(BYTES), XFETCH_INVALID, "it is a symbolic link");
    unlink(link);

    assert_int_equal(mkfifo(link, 0600), 0);
    assert_fails(link, sized(BYTES), XFETCH_INVALID, "not a regular file");
    unlink(link);
    assert_int_equal(mkdir(link, 0700), 0);
    assert_fails(link, sized(BYTES), XFETCH_INVALID, "not a regular file");
}

static void a_wider_mode_or_a_second_name_is_refused(void **state) {
    (void)state;
    write_file(0, "", 0);
    assert_int_equal(chmod(region_path, 0666), 0);
    assert_refused_and_untouched(BYTES, "its mode is 0666, which is wider than the 0600");
    assert_int_equal(chmod(region_path, 0600), 0);
    make_region();
    assert_int_equal(chmod(region_path, 0640), 0);
    assert_refused_and_untouched(BYTES, "its mode is 0640");
    assert_opens(0660);

    assert_int_equal(chmod(region_path, 0600), 0);
    char other[sizeof region_path + 8];
    (void)snprintf(other, sizeof other, "%s-link", region_path);
    assert_int_equal(link(region_path, other), 0);
    assert_refused_and_untouched(BYTES, "hard link");
}

static void a_directory_where_anyone_can_replace_the_file_is_refused(void **state) {
    (void)state;
    assert_int_equal(chmod(region_directory, 0777), 0);
    assert_fails(region_path, sized(BYTES), XFETCH_INVALID, "its directory has mode 0777");
    assert_int_equal(access(region_path, F_OK), -1);
    assert_int_equal(chmod(region_directory, 01777), 0);
    assert_opens(0600);
    assert_int_equal(chmod(region_directory, 0775), 0);
    assert_opens(0600);
}

static void another_users_file_is_refused_unless_a_group_shares_it_on_purpose(void **state) {
    (void)state;
    if (geteuid() != 0)
        skip();
    make_region();
    assert_int_equal(chown(region_path, OTHER_ID, OTHER_ID), 0);
    assert_refused_and_untouched(BYTES, "it belongs to another user, 60001");
    assert_int_equal(chmod(region_path, 0660), 0);
    xfetch_shm_options options = {sizeof options, BYTES, 0660};
    assert_fails(region_path, &options, XFETCH_INVALID, "it belongs to another user");
    assert_int_equal(chown(region_path, OTHER_ID, getegid()), 0);
    assert_refused_and_untouched(BYTES, "it belongs to another user");
    assert_opens(0660);

    assert_int_equal(unlink(region_path), 0);
    char link[sizeof region_path + 8], through[sizeof link + 8];
    (void)snprintf(link, sizeof link, "%s-link", region_path);
    (void)snprintf(through, sizeof through, "%s/region", link);
    assert_int_equal(symlink(".", link), 0);
    assert_int_equal(lchown(link, OTHER_ID, OTHER_ID), 0);
    assert_fails(through, sized(BYTES), XFETCH_INVALID, "its directory belongs to another user");
    assert_int_equal(chown(region_directory, OTHER_ID, OTHER_ID), 0);
    assert_fails(region_path, sized(BYTES), XFETCH_INVALID,
                 "its directory belongs to another user");
    assert_int_equal(access(region_path, F_OK), -1);
}

static void another_version_or_platform_is_refused(void **state) {
    (void)state;
    make_region();
    write_file(offsetof(xf_shm_identity, platform), "pdp\n16-bit\0\0\0\0\0", 16);
    assert_refused_and_untouched(BYTES, "16-bit\" programs");
    write_file(offsetof(xf_shm_identity, version), "\2", 1);
    assert_refused_and_untouched(BYTES, "version 2 of the layout");
}

static void another_size_is_refused_whether_or_not_the_region_is_in_use(void **state) {
    (void)state;
    make_region();
    assert_refused_and_untouched(2 * BYTES, "made with 262144 bytes, not 524288");
    xfetch_backend *user = open_region(region_path, BYTES);
    assert_refused_and_untouched(BYTES / 2, "made with 262144 bytes, not 131072");
    close_region(user);
    assert_int_equal(version_after_reopening(BYTES), 1);
}

static void a_short_file_or_a_damaged_identity_is_refused(void **state) {
    (void)state;
    make_region();
    assert_int_equal(truncate(region_path, BYTES / 2), 0);
    assert_refused_and_untouched(BYTES, "cut short");
    write_file(offsetof(xf_shm_identity, seed), "damaged", 8);
    assert_refused_and_untouched(BYTES, "header is damaged");
}

static void a_region_in_use_in_another_pid_namespace_is_refused(void **state) {
    (void)state;
    xfetch_backend *first = open_region(region_path, MIB), *second;
    xf_shm_header *header = map_region(MIB);
    assert_int_not_equal(header->pid_namespace++, 0);
    xfetch_error error;
    assert_int_equal(try_open(region_path, MIB, &second, &error), XFETCH_INVALID);
    assert_non_null(strstr(error.message, "another PID namespace"));
    munmap(header, MIB);
    close_region(first);
    close_region(open_region(region_path, MIB));
}

static void a_region_serves_only_processes_with_its_clock(void **state) {
    (void)state;
    if (!xf_clock_offset())
        skip();
    make_region();
    xfetch_backend *first = open_region(region_path, BYTES), *second;
    xf_shm_header *header = map_region(BYTES);
    assert_int_not_equal(header->clock_offset++, 0);
    xfetch_error error;
    assert_int_equal(try_open(region_path, BYTES, &second, &error), XFETCH_INVALID);
    assert_non_null(strstr(error.message, "another time namespace"));
    munmap(header, BYTES);
    close_region(first);
    assert_int_equal(version_after_reopening(BYTES), 0);
}

static void close_spares_a_descriptor_whose_number_was_used_again(void **state) {
    (void)state;
    int number = dup(STDERR_FILENO);
    close(number);
    xfetch_backend *backend = open_region(region_path, MIB);
    assert_int_equal(close(number), 0);
    assert_int_equal(dup(STDERR_FILENO), number);
    close_region(backend);
    assert_int_equal(close(number), 0);
}

static void a_region_does_not_take_the_number_of_a_closed_standard_stream(void **state) {
    (void)state;
    int input = dup(STDIN_FILENO);
    close(STDIN_FILENO);
    for (int opening = 0; opening < 2; opening++) {
        xfetch_backend *backend = open_region(region_path, MIB);
        assert_int_equal(fcntl(STDIN_FILENO, F_GETFD), -1);
        close_region(backend);
    }
    dup2(input, STDIN_FILENO);
    close(input);
}

static void a_damaged_lock_fails_writes_until_everybody_has_closed(void **state) {
    (void)state;
    xfetch_backend *backend = open_region(region_path, BYTES);
    store(backend, 1, 1, 100);
    unsigned char noise[sizeof(xf_robust_mutex)];
    memset(noise, 0x31, sizeof noise);
    write_file(offsetof(xf_shm_header, lock), noise, sizeof noise);
    assert_int_equal(try_remove(backend, 1), XFETCH_BACKEND_FAILED);
    assert_int_equal(load(backend, 1).version, 1);
    close_region(backend);
    assert_int_equal(version_after_reopening(BYTES), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SHM_TEST(bad_arguments_are_named),
        SHM_TEST(a_new_file_has_its_mode_and_all_its_space),
        SHM_TEST(by_default_a_new_region_leaves_half_of_the_free_space),
        SHM_TEST(by_default_a_region_keeps_its_size),
        SHM_TEST(lack_of_space_is_an_error_at_open),
        SHM_TEST(a_nameless_region_is_shared_with_children_only),
        SHM_TEST(a_restart_finds_a_named_region_warm),
        SHM_TEST(many_processes_create_one_region_at_once),
        SHM_TEST(the_next_process_finishes_what_a_dead_creator_began),
        SHM_TEST(entries_from_before_a_reboot_are_gone),
        SHM_TEST(a_file_that_is_not_ours_is_refused),
        SHM_TEST(links_and_special_files_are_refused),
        SHM_TEST(a_wider_mode_or_a_second_name_is_refused),
        SHM_TEST(a_directory_where_anyone_can_replace_the_file_is_refused),
        SHM_TEST(another_users_file_is_refused_unless_a_group_shares_it_on_purpose),
        SHM_TEST(another_version_or_platform_is_refused),
        SHM_TEST(another_size_is_refused_whether_or_not_the_region_is_in_use),
        SHM_TEST(a_short_file_or_a_damaged_identity_is_refused),
        SHM_TEST(a_region_in_use_in_another_pid_namespace_is_refused),
        SHM_TEST(a_region_serves_only_processes_with_its_clock),
        SHM_TEST(close_spares_a_descriptor_whose_number_was_used_again),
        SHM_TEST(a_region_does_not_take_the_number_of_a_closed_standard_stream),
        SHM_TEST(a_damaged_lock_fails_writes_until_everybody_has_closed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
