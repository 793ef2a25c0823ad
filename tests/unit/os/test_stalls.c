/* What goes on while a reader or a disk does not. A pipe stands in for both. */
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/disk/late_write.h"
#include "os/files.h"
#include "os/log/queue.h"
#include "tests/unit/unit.h"

#define LINES 10000

static void test_every_line_for_stderr_is_written_or_counted(void **state) {
    int ends[2], real_stderr = dup(STDERR_FILENO);
    assert_int_equal(pipe(ends), 0);
    dup2(ends[1], STDERR_FILENO);
    g_autofree char *long_line = g_strnfill(1000, 'x');
    for (int i = 0; i < LINES; i++)
        log_queue_add(long_line);

    FILE *reader = fdopen(ends[0], "r");
    long written = 0, counted = 0;
    for (char line[2000]; written + counted < LINES && fgets(line, sizeof line, reader);) {
        written += strstr(line, long_line) != NULL;
        if (strstr(line, "lines were dropped here"))
            counted += strtol(strchr(line, ' '), NULL, 10);
    }
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    close(ends[1]);
    fclose(reader);
    assert_true(counted > 0);
    assert_int_equal(counted, log_queue_dropped_lines());
    assert_int_equal(written + counted, LINES);
}

static void test_a_late_write_lands_unless_it_is_cancelled(void **state) {
    g_autofree char *dir = g_dir_make_tmp(NULL, NULL);
    g_autofree char *stuck = g_strconcat(dir, "/stuck", NULL);
    g_autofree char *draft = g_strconcat(dir, "/draft", NULL);
    g_autofree char *cancelled = g_strconcat(dir, "/cancelled", NULL);
    g_autofree char *wanted = g_strconcat(dir, "/wanted", NULL);
    assert_int_equal(mkfifo(stuck, 0600), 0);

    assert_int_equal(late_write(cancelled, stuck, "old", 0), -EINPROGRESS);
    assert_int_equal(late_write(wanted, draft, "text", 0), -EINPROGRESS);
    assert_true(late_write_wait_ms() >= 400);
    late_write_cancel(cancelled);
    int reader = open(stuck, O_RDONLY);
    while (file_size(wanted) < 0)
        g_usleep(1000);

    assert_int_equal(file_size(wanted), strlen("text"));
    assert_int_equal(file_size(cancelled), -ENOENT);
    close(reader);
    remove_tree(dir);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_line_for_stderr_is_written_or_counted),
        cmocka_unit_test(test_a_late_write_lands_unless_it_is_cancelled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
