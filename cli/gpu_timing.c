#include "cli/gpu_timing.h"

#include <errno.h>

#include "cli/views/json_read.h"
#include "launch/flags/job_flags.h"
#include "launch/watch.h"

#define MARK "timed "

static const struct {
    const char *name;
    size_t size;
    const unsigned char *text;
} scripts[] = {
#include "cli/time_gpus.inc"
};

static int count_idle_hosts(const json_t *status) {
    int idle = 0, idle_with_gpus = 0;
    bool has_gpus = false;
    FOR_EACH_IN (host, status, "hosts") {
        bool is_idle = g_str_equal(text_at(host, "state"), "ready") &&
                       number_at(host, "slots") > 0 && number_at(host, "slots_used") == 0;
        has_gpus |= length_at(host, "gpus") > 0;
        idle += is_idle;
        idle_with_gpus += is_idle && length_at(host, "gpus") > 0;
    }
    return has_gpus ? idle_with_gpus : idle;
}

static void take_entry(const Wire__Message *entry, uint64_t offset, size_t bytes, void *timings) {
    if (entry->body_case != WIRE__MESSAGE__BODY_OUTPUT)
        return;
    const Wire__Output *output = entry->output;
    const char *lines = (const char *)output->lines.data;
    const char *mark =
        output->lines.len ? g_strstr_len(lines, (gssize)output->lines.len, MARK "{") : NULL;
    if (!mark)
        return;
    const char *start = mark + strlen(MARK);
    json_t *timing =
        json_loadb(start, lines + output->lines.len - start, JSON_DISABLE_EOF_CHECK, NULL);
    json_object_set_new(timing, "host", json_string(output->host));
    json_array_append_new(timings, timing);
}

int gpu_timing_run(const struct command *command, struct client *client, const json_t *status,
                   const char *python, json_t **ret, struct muster_error *err) {
    json_auto_t *timings = json_array();
    int hosts = count_idle_hosts(status);
    g_autofree char *size = g_strdup_printf("--hosts=%d", MAX(hosts, 1));
    const char *argv[] = {"doctor",
                          size,
                          "--name=doctor",
                          "--elastic-timeout=10s",
                          "--reset-limit=0",
                          "--time-limit=5m",
                          "--preload=none",
                          "--python-hooks=off",
                          "--",
                          python,
                          "-c",
                          (const char *)scripts->text,
                          NULL};
    struct command submit = *command;
    submit.takes_program = true;
    submit.max_arguments = G_MAXINT;
    g_autoptr(Wire__JobSpec) spec =
        job_flags_parse(&submit, (struct flag[]){{0}}, (char **)argv, NULL);
    struct watch watch = {client, .visit = take_entry, .visit_context = timings, .owns_job = true};
    int r = 0;
    if (hosts > 0) {
        watch_catch_signals(&watch);
        r = job_flags_finish(spec, err) ?: watch_submit(&watch, spec, err);
        r = r ?: watch_follow(&watch, err);
    }
    if (r > 0)
        return muster_error_set(
            err, -EIO,
            "job %u did not succeed, and 'muster logs %u' says why; %s must have "
            "PyTorch on every host",
            watch.id, watch.id, python);
    if (r == 0)
        *ret = json_incref(timings);
    return r;
}
