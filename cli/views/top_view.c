#include "cli/views/top_view.h"

#include <stdio.h>

#include "cli/views/grid.h"
#include "cli/views/json_read.h"
#include "common/duration.h"
#include "common/each.h"
#include "common/text.h"
#include "os/disk/size.h"

/* A job's heading, that of its table, the line on ranks left out, and a blank one. */
#define LINES_ROUND_RANKS 4

static void print_heading(const json_t *job) {
    const char *name = text_at(job, "name"), *detail = text_at(job, "detail");
    g_autoptr(GString) line = g_string_new(NULL);
    g_string_printf(line, "Job %s%s%s: %s", text_at(job, "id"), *name ? " " : "", name,
                    text_at(job, "state"));
    if (has(job, "step"))
        g_string_append_printf(line, ", step %lld", number_at(job, "step"));
    if (has(job, "steps_per_second"))
        g_string_append_printf(line, ", %.3g steps/s", real_at(job, "steps_per_second"));
    if (has(job, "goodput"))
        g_string_append_printf(line, ", goodput %s%.1f%%",
                               is_true_at(job, "goodput_is_upper_bound") ? "at most " : "",
                               100 * real_at(job, "goodput"));
    if (*detail)
        g_string_append_printf(line, "; %s", detail);
    g_autofree char *shown = text_one_line(line->str);
    puts(shown);
}

/* Adds a dash instead if the value is unknown. */
static bool is_known(GPtrArray *grid, const json_t *rank, const char *key) {
    if (!has(rank, key))
        grid_add(grid, "-");
    return has(rank, key);
}

static void add_rank(GPtrArray *grid, const json_t *rank) {
    int64_t waiting_ms = (int64_t)(real_at(rank, "waiting_seconds") * SECOND_MS);
    grid_add(grid, "%lld", number_at(rank, "rank"));
    grid_add(grid, "%s", text_at(rank, "host"));
    if (is_known(grid, rank, "step"))
        grid_add(grid, "%lld", number_at(rank, "step"));
    if (is_known(grid, rank, "steps_per_second"))
        grid_add(grid, "%.3g", real_at(rank, "steps_per_second"));
    if (is_known(grid, rank, "wait"))
        grid_add(grid, "%.0f%%", 100 * real_at(rank, "wait"));
    if (is_known(grid, rank, "cpu_percent"))
        grid_add(grid, "%.0f%%", real_at(rank, "cpu_percent"));
    if (is_known(grid, rank, "memory_bytes"))
        grid_add(grid, "%s", size_format(number_at(rank, "memory_bytes")).text);
    if (is_known(grid, rank, "gpu_percent"))
        grid_add(grid, "%.0f%%", real_at(rank, "gpu_percent"));
    if (is_true_at(rank, "is_stopped"))
        grid_add(grid, "stopped");
    else if (waiting_ms >= SECOND_MS)
        grid_add(grid, "in a collective for %s", duration_format(waiting_ms).text);
    else
        grid_add(grid, "%s", text_at(rank, "state"));
}

static int compare_waits(const void *a, const void *b) {
    const json_t *first = *(json_t *const *)a, *second = *(json_t *const *)b;
    double difference = real_at(first, "wait") - real_at(second, "wait");
    return (difference > 0) - (difference < 0);
}

/* Where not all fit, it shows those that wait least, since the others wait for them. */
static void print_ranks(const json_t *job, int room) {
    g_autoptr(GPtrArray) ranks = g_ptr_array_new();
    FOR_EACH_IN (rank, job, "ranks")
        g_ptr_array_add(ranks, (void *)rank);
    int left_out = MAX((int)ranks->len - room, 0);
    if (left_out > 0) {
        g_ptr_array_sort(ranks, compare_waits);
        g_ptr_array_set_size(ranks, room);
    }
    g_autoptr(GPtrArray) grid =
        grid_new("RANK\tHOST\tSTEP\tSTEPS/S\tWAIT\tCPU\tMEMORY\tGPU\tSTATE");
    FOR_EACH (json_t, rank, ranks)
        add_rank(grid, rank);
    if (ranks->len > 0)
        grid_print(grid);
    if (left_out > 0)
        printf("The ranks that wait least are shown; --once has the other %d.\n", left_out);
}

void top_print(const json_t *status, unsigned only_id, int height) {
    g_autofree char *id = g_strdup_printf("%u", only_id);
    g_autoptr(GPtrArray) jobs = g_ptr_array_new();
    FOR_EACH_IN (job, status, "jobs")
        if (only_id ? g_str_equal(text_at(job, "id"), id)
                    : has(job, "started_at") && !has(job, "ended_at"))
            g_ptr_array_add(jobs, (void *)job);
    if (jobs->len == 0) {
        puts(only_id ? "The job has been removed." : "No job is running.");
        return;
    }
    int shown =
        height ? CLAMP((height - 1) / (LINES_ROUND_RANKS + 1), 1, (int)jobs->len) : (int)jobs->len;
    int room = height ? MAX((height - 1) / shown - LINES_ROUND_RANKS, 1) : G_MAXINT;
    for (int i = 0; i < shown; i++) {
        if (i > 0)
            putchar('\n');
        print_heading(jobs->pdata[i]);
        print_ranks(jobs->pdata[i], room);
    }
    if (shown < (int)jobs->len)
        printf("%d more do not fit; name one, or give --once.\n", (int)jobs->len - shown);
}
