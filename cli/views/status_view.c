#include "cli/views/status_view.h"

#include <stdio.h>

#include "cli/views/grid.h"
#include "cli/views/json_read.h"
#include "common/text.h"
#include "os/clock.h"
#include "os/disk/size.h"

#define ENDED_JOBS_SHOWN 10

/* Unix milliseconds; now if there is no such time. */
static int64_t time_of(const json_t *object, const char *key) {
    int64_t time_ms;
    return timestamp_parse(text_at(object, key), NULL, &time_ms) ? time_ms
                                                                 : clock_read_ms(CLOCK_REALTIME);
}

static char *join(const json_t *object, const char *key, const char *separator) {
    GString *joined = g_string_new(NULL);
    FOR_EACH_IN (item, object, key) {
        g_string_append(joined, item_at ? separator : "");
        if (json_is_string(item))
            g_string_append(joined, json_string_value(item));
        else
            g_string_append_printf(joined, "%lld", (long long)json_integer_value(item));
    }
    return g_string_free(joined, FALSE);
}

static char *size_range(const json_t *job) {
    const char *unit = !g_str_equal(text_at(job, "unit"), "hosts") ? ""
                       : number_at(job, "max") == 1                ? " host"
                                                                   : " hosts";
    if (!has(job, "max"))
        return g_strdup_printf("%lld or more%s", number_at(job, "min"), unit);
    if (number_at(job, "min") == number_at(job, "max"))
        return g_strdup_printf("%lld%s", number_at(job, "min"), unit);
    return g_strdup_printf("%lld to %lld%s", number_at(job, "min"), number_at(job, "max"), unit);
}

static void print_hosts(const json_t *status) {
    g_autoptr(GPtrArray) grid = grid_new("HOST\tSTATE\tSLOTS\tGPUS\tADDRESS\tREASON");
    FOR_EACH_IN (host, status, "hosts") {
        grid_add(grid, "%s", text_at(host, "name"));
        grid_add(grid, "%s", text_at(host, "state"));
        grid_add(grid, "%lld/%lld", number_at(host, "slots_used"), number_at(host, "slots"));
        grid_add(grid, "%zu", json_array_size(json_object_get(host, "gpus")));
        grid_add(grid, "%s", text_at(host, "address"));
        grid_add(grid, "%s", text_at(host, "reason"));
    }
    if (grid->len > 1)
        grid_print(grid);
    else
        puts("No hosts. Start 'muster agent' on each.");
}

static bool may_be_hidden(const json_t *job) {
    return has(job, "ended_at") && !g_str_equal(text_at(job, "state"), "failed");
}

static void print_jobs(const json_t *status, bool shows_all) {
    g_autoptr(GPtrArray) grid =
        grid_new("JOB\tNAME\tSTATE\tRANKS\tWANTS\tRESETS\tFAILURES\tTIME\tDETAIL");
    int ended = 0;
    FOR_EACH_IN (job, status, "jobs")
        ended += !shows_all && may_be_hidden(job);
    int hidden = MAX(ended - ENDED_JOBS_SHOWN, 0), to_hide = hidden;
    FOR_EACH_IN (job, status, "jobs") {
        if (may_be_hidden(job) && to_hide-- > 0)
            continue;
        g_autofree char *range = size_range(job);
        int64_t since_ms = time_of(job, has(job, "started_at") ? "started_at" : "submitted_at");
        grid_add(grid, "%s", text_at(job, "id"));
        grid_add(grid, "%s", text_at(job, "name"));
        if (has(job, "queue_position"))
            grid_add(grid, "queued #%lld", number_at(job, "queue_position"));
        else
            grid_add(grid, "%s", text_at(job, "state"));
        grid_add(grid, "%lld", number_at(job, "world_size"));
        grid_add(grid, "%s", range);
        grid_add(grid, "%lld", number_at(job, "resets"));
        grid_add(grid, "%lld", number_at(job, "failures"));
        grid_add(grid, "%s", duration_format(MAX(time_of(job, "ended_at") - since_ms, 0)).text);
        grid_add(grid, "%s", text_at(job, "detail"));
    }
    if (grid->len > 1)
        grid_print(grid);
    else
        puts("No jobs.");
    if (hidden > 0)
        printf("--all also lists %d older job%s that did not fail.\n", hidden, plural(hidden));
}

G_GNUC_PRINTF(2, 3) static void print_fact(const char *label, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *raw = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *line = text_one_line(raw);
    if (*line)
        printf("%-14s%s\n", label, line);
}

void status_print_pool(const json_t *status, bool shows_all) {
    print_hosts(status);
    print_fact("Discovery is failing: ", "%s", text_at(status, "discovery_failure"));
    print_fact("The journal is failing: ", "%s", text_at(status, "journal_failure"));
    print_fact("Autoscaling is failing: ", "%s", text_at(status, "autoscale_failure"));
    long long wanted = number_at(status, "slots_wanted"), idle = length_at(status, "idle_hosts");
    if (wanted > 0)
        printf("Jobs lack %lld slot%s.\n", wanted, plural(wanted));
    if (idle > 0)
        printf("%lld host%s idle.\n", idle, idle == 1 ? " is" : "s are");
    putchar('\n');
    print_jobs(status, shows_all);
}

void status_print_matches(const json_t *status) {
    bool has_hosts = length_at(status, "hosts"), has_jobs = length_at(status, "jobs");
    if (has_hosts)
        print_hosts(status);
    if (has_hosts && has_jobs)
        putchar('\n');
    if (has_jobs)
        print_jobs(status, true);
    if (!has_hosts && !has_jobs)
        puts("No host or job matches.");
}

static void print_failure(const json_t *failure) {
    g_autofree char *victims = join(failure, "victims", ", ");
    print_fact("Last failure", "%s", text_at(failure, "summary"));
    print_fact("", "at %s, in generation %lld", text_at(failure, "at"),
               number_at(failure, "generation"));
    g_auto(GStrv) lines =
        g_strsplit(has(failure, "rank") ? text_at(failure, "message") : "", "\n", -1);
    for (char **line = lines; *line; line++)
        print_fact("", "| %s", *line);
    if (*victims)
        print_fact("Victims", "rank%s %s", strchr(victims, ',') ? "s" : "", victims);
}

static void print_ranks(const json_t *job) {
    g_autoptr(GPtrArray) grid = grid_new("RANK\tHOST\tLOCAL\tPID\tSTATE\tGPUS");
    FOR_EACH_IN (rank, job, "ranks") {
        g_autofree char *gpus = join(rank, "gpus", ",");
        grid_add(grid, "%lld", number_at(rank, "rank"));
        grid_add(grid, "%s", text_at(rank, "host"));
        grid_add(grid, "%lld", number_at(rank, "local_rank"));
        grid_add(grid, "%.0lld", number_at(rank, "pid"));
        if (has(rank, "signal"))
            grid_add(grid, "signal %lld", number_at(rank, "signal"));
        else if (has(rank, "exit_code"))
            grid_add(grid, "exited %lld", number_at(rank, "exit_code"));
        else if (is_true_at(rank, "is_stopped"))
            grid_add(grid, "stopped");
        else
            grid_add(grid, "%s", text_at(rank, "state"));
        grid_add(grid, "%s", gpus);
    }
    if (grid->len > 1) {
        putchar('\n');
        grid_print(grid);
    }
}

static struct time_text format_seconds(const json_t *seconds) {
    return duration_format((int64_t)(json_number_value(seconds) * SECOND_MS + 0.5));
}

static void print_progress(const json_t *job) {
    if (!has(job, "goodput")) {
        if (has(job, "started_at"))
            print_fact("Goodput", "unknown, since muster has seen no step");
        return;
    }
    double rate = json_number_value(json_object_get(job, "steps_per_second"));
    if (rate > 0)
        print_fact("Step", "%lld, at %.3g a second", number_at(job, "step"), rate);
    else if (has(job, "step"))
        print_fact("Step", "%lld", number_at(job, "step"));
    print_fact("Goodput", "%s%.1f%%",
               json_is_true(json_object_get(job, "goodput_is_upper_bound")) ? "at most " : "",
               100 * json_number_value(json_object_get(job, "goodput")));
    g_autoptr(GString) losses = g_string_new(NULL);
    const char *cause;
    json_t *seconds;
    json_object_foreach (json_object_get(job, "lost_seconds"), cause, seconds) {
        if (json_number_value(seconds) > 0)
            g_string_append_printf(losses, "%s%s %s", losses->len ? ", " : "", cause,
                                   format_seconds(seconds).text);
    }
    print_fact("Lost", "%s", losses->str);
}

static void print_memory(const json_t *memory) {
    long long step = number_at(memory, "step"), safe_step = number_at(memory, "safe_step");
    g_autofree char *safe =
        has(memory, "safe_step")
            ? g_strdup_printf("the safe copy is of step %lld, %lld behind and %s old", safe_step,
                              step - safe_step,
                              format_seconds(json_object_get(memory, "safe_age_seconds")).text)
            : g_strdup("no commit has a copy on another host");
    if (has(memory, "step"))
        print_fact("In memory", "step %lld, %s in all; %s", step,
                   size_format(number_at(memory, "bytes")).text, safe);
    print_fact(has(memory, "step") ? "" : "In memory", "%s", text_at(memory, "problem"));
}

void status_print_job(const json_t *job) {
    g_autofree char *command = join(job, "command", " ");
    g_autofree char *range = size_range(job);
    const char *detail = text_at(job, "detail");
    print_fact("Job", "%s", text_at(job, "id"));
    print_fact("Name", "%s", text_at(job, "name"));
    print_fact("Owner", "%s", text_at(job, "owner"));
    print_fact("Command", "%s", command);
    print_fact("State", "%s%s%s", text_at(job, "state"), *detail ? ": " : "", detail);
    print_fact("Ranks", "%lld (wants %s), in generation %lld", number_at(job, "world_size"), range,
               number_at(job, "generation"));
    g_autofree char *domains = join(json_object_get(job, "resources"), "placed_in", ", ");
    print_fact("Placed in", "%s", domains);
    print_fact("Resets", "%lld", number_at(job, "resets"));
    print_fact("Failures", "%lld", number_at(job, "failures"));
    print_progress(job);
    if (has(job, "last_reset_seconds"))
        print_fact("Last reset", "%s",
                   format_seconds(json_object_get(job, "last_reset_seconds")).text);
    print_memory(json_object_get(job, "memory_checkpoint"));
    if (has(job, "queue_position"))
        print_fact("In the queue", "number %lld", number_at(job, "queue_position"));
    print_fact("Waited", "%s", format_seconds(json_object_get(job, "waited_seconds")).text);
    print_fact("Submitted", "%s", text_at(job, "submitted_at"));
    print_fact("Started", "%s", text_at(job, "started_at"));
    print_fact("Ended", "%s", text_at(job, "ended_at"));
    FOR_EACH_IN (entry, job, "blacklist")
        print_fact("Blacklisted", "%s, until %s", text_at(entry, "host"), text_at(entry, "until"));
    if (has(job, "last_failure"))
        print_failure(json_object_get(job, "last_failure"));
    print_ranks(job);
}
