/* A test that waits in vain is ended by meson's time-out. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/clock.h"
#include "tests/unit/machine/files.h"
#include "worker/machine/write_watch.h"

#define QUIET_MS 40

static char *folder;
static struct event_base *base;
static struct write_watch *watch;
static unsigned calls;

static void count_call(void *context) {
    calls++;
}

static void free_watch(void *context) {
    calls++;
    g_clear_pointer(&watch, write_watch_free);
}

static void start(const char *path, void (*on_quiet)(void *context)) {
    watch = write_watch_new(base, NULL, path, QUIET_MS, on_quiet, NULL);
}

/* A scan takes two turns of the loop: one for its timer and one for its result. */
static void run_scans(unsigned count) {
    for (unsigned turn = 0; turn < 2 * count; turn++)
        event_base_loop(base, EVLOOP_ONCE);
}

static void assert_stays_silent(void) {
    run_scans(12);
    assert_int_equal(calls, 0);
}

/* The loop runs dry only when the watch has nothing more to do. */
static void assert_fires_once(void) {
    event_base_dispatch(base);
    assert_int_equal(calls, 1);
}

/* As a file server whose clock is off would stamp it. */
static void write_stamped(const char *name, const char *text, time_t offset_s) {
    scratch_write(folder, "incoming", text);
    struct timespec stamp = {.tv_sec = time(NULL) + offset_s};
    assert_int_equal(utimensat(AT_FDCWD, "incoming", (struct timespec[]){stamp, stamp}, 0), 0);
    assert_int_equal(rename("incoming", name), 0);
}

static int set_up(void **state) {
    folder = scratch_new();
    base = event_base_new();
    calls = 0;
    return chdir(folder) || mkdir("saved", 0700);
}

static int tear_down(void **state) {
    g_clear_pointer(&watch, write_watch_free);
    event_base_free(base);
    scratch_free(folder);
    return 0;
}

static void test_file_that_appears_later(void **state) {
    start("run/7/model.pt", count_call);
    assert_stays_silent();
    scratch_write(folder, "run/7/model.pt", "weights");
    assert_fires_once();
}

static void test_write_straight_after_the_call(void **state) {
    start("model.pt", free_watch);
    scratch_write(folder, "model.pt", "weights");
    assert_fires_once();
}

static void test_rewrite_in_place(void **state) {
    write_stamped("model.pt", "old", -60);
    start("model.pt", count_call);
    assert_stays_silent();
    scratch_write(folder, "model.pt", "new");
    assert_fires_once();
}

static void test_server_clock_does_not_matter(void **state) {
    write_stamped("saved/ahead.pt", "old", 3600);
    start("saved", count_call);
    assert_stays_silent();
    write_stamped("saved/behind.pt", "new", -3600);
    assert_fires_once();
}

static void test_deep_below_a_link(void **state) {
    assert_int_equal(symlink("saved", "link"), 0);
    start("link", count_call);
    assert_stays_silent();
    assert_int_equal(symlink("..", "saved/loop"), 0);
    scratch_write(folder, "saved/step-9/rank-0/shard", "weights");
    assert_fires_once();
}

static void test_removals_new_folders_and_neighbours_are_not_writes(void **state) {
    write_stamped("saved/old.pt", "old", -60);
    start("saved", count_call);
    run_scans(1);
    assert_int_equal(unlink("saved/old.pt"), 0);
    assert_int_equal(mkdir("saved/step-9", 0700), 0);
    scratch_write(folder, "train.log", "loss");
    assert_stays_silent();
}

static void test_waits_until_writing_stops(void **state) {
    start("saved", count_call);
    g_autoptr(GString) text = g_string_new(NULL);
    int64_t last_write_ms = 0;
    /* From here on each write falls between two scans, never during one. */
    event_base_loop(base, EVLOOP_ONCE);
    for (int i = 0; i < 20; i++) {
        last_write_ms = clock_now_ms();
        scratch_write(folder, "saved/model.pt", g_string_append_c(text, 'x')->str);
        run_scans(1);
        assert_int_equal(calls, 0);
    }
    assert_fires_once();
    assert_true(clock_now_ms() - last_write_ms >= QUIET_MS);
}

static void test_free_during_a_scan(void **state) {
    start("saved", count_call);
    scratch_write(folder, "saved/model.pt", "weights");
    g_clear_pointer(&watch, write_watch_free);
    event_base_dispatch(base);
    assert_int_equal(calls, 0);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_free_during_a_scan),
        TEST(test_file_that_appears_later),
        TEST(test_write_straight_after_the_call),
        TEST(test_rewrite_in_place),
        TEST(test_server_clock_does_not_matter),
        TEST(test_deep_below_a_link),
        TEST(test_removals_new_folders_and_neighbours_are_not_writes),
        TEST(test_waits_until_writing_stops),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
