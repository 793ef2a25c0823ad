/* Archives that no command of ours would make, and the bound on those that an agent keeps. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "os/archive/tar.h"
#include "os/cleanup.h"
#include "os/files.h"
#include "proto/bulk/code.h"
#include "tests/unit/unit.h"
#include "worker/code/archives.h"
#include "worker/code/job_copy.h"

static int set_up(void **state) {
    *state = g_dir_make_tmp("job-copy-XXXXXX", NULL);
    return chdir(*state) || mkdir("outside", 0700);
}

static int tear_down(void **state) {
    remove_tree(*state);
    g_free(*state);
    return 0;
}

static int unpack(const struct tar_entry *entries, struct muster_error *err) {
    MUSTER_AUTOCLOSE int fd = memfd_create("archive", 0);
    g_autoptr(Tar) tar = tar_create(fd, err);
    for (; entries->path; entries++)
        assert_int_equal(tar_add(tar, entries, -1, err), 0);
    assert_int_equal(tar_finish(tar, err), 0);
    return job_copy_unpack(&(struct job_copy){"copy"}, fd, err);
}

static void test_paths_that_lead_out_are_refused(void **state) {
    g_autofree char *absolute = g_build_filename(*state, "outside/file", NULL);
    char *paths[] = {"../outside/file", "a/../../outside/file", absolute, "..", "a//b"};
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++) {
        struct muster_error err;
        const struct tar_entry entries[] = {{TAR_FOLDER, "a"}, {TAR_FILE, paths[i]}, {0}};
        assert_int_equal(unpack(entries, &err), -EINVAL);
        assert_contains(err.message, "outside its folder");
    }
    assert_int_equal(rmdir("outside"), 0);
}

static void test_nothing_is_written_through_a_link(void **state) {
    const struct tar_entry entries[] = {{TAR_LINK, "folder", "../outside"},
                                        {TAR_FILE, "folder/file"},
                                        {TAR_FOLDER, "folder/in"},
                                        {TAR_LINK, "file", "../outside/file"},
                                        {TAR_FILE, "file"},
                                        {TAR_LINK, ".muster-unpacking", "../outside/draft"},
                                        {TAR_FILE, "last"},
                                        {0}};
    unpack(entries, &(struct muster_error){0});
    assert_true(g_file_test("copy/file", G_FILE_TEST_IS_SYMLINK));
    assert_int_equal(rmdir("outside"), 0);
}

static void test_nothing_is_removed_through_a_link(void **state) {
    const struct tar_entry entries[] = {{TAR_FOLDER, "a"}, {TAR_FILE, "a/file"}, {0}};
    assert_int_equal(unpack(entries, &(struct muster_error){0}), 0);
    assert_int_equal(rename("copy/a", "outside/a") || symlink("../outside/a", "copy/a"), 0);
    g_autofree char *kept = job_copy_put_away("copy");
    assert_contains(kept, "wrote 1 file ");
    assert_int_equal(file_size("outside/a/file"), 0);
}

static void test_the_archives_that_were_used_least_lately_make_room(void **state) {
    struct disk_room disk = disk_room_at(".");
    int64_t bound = MIN(2 * GIB, disk.size / 10);
    if (disk.free < bound)
        skip();
    const char *names[] = {"outside/old", "outside/middle", "outside/new"};
    for (int i = 0; i < 3; i++) {
        MUSTER_AUTOCLOSE int fd = open(names[i], O_WRONLY | O_CREAT, 0600);
        assert_int_equal(ftruncate(fd, bound / 3) || futimens(fd, (struct timespec[]){{0}, {i}}),
                         0);
    }
    MUSTER_AUTOCLOSE int fd = archives_begin("outside", "next", KIB, &(struct muster_error){0});
    assert_true(fd >= 0);
    assert_int_equal(file_size(names[0]), -ENOENT);
    assert_int_equal(file_size(names[1]), bound / 3);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_paths_that_lead_out_are_refused),
        TEST(test_nothing_is_written_through_a_link),
        TEST(test_nothing_is_removed_through_a_link),
        TEST(test_the_archives_that_were_used_least_lately_make_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
