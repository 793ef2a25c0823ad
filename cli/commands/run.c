#include <errno.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "common/text.h"
#include "compat/horovod/agent/adapter.h"
#include "launch/embedded.h"
#include "launch/flags/job_flags.h"
#include "launch/timeline.h"
#include "launch/watch.h"
#include "os/log.h"
#include "proto/token.h"

static int run_job(const struct command *command, struct watch *watch, Wire__JobSpec *spec) {
    struct muster_error err;
    watch_catch_signals(watch);
    int r = watch_submit(watch, spec, &err);
    if (r < 0)
        return client_fail(command, r, &err);
    if (watch->is_embedded)
        log_line("job %u runs on this machine alone, since no --coordinator is named", watch->id);
    else
        log_line("job %u runs on the pool at %s", watch->id,
                 endpoint_format(client_coordinator(watch->client)).text);
    r = watch_follow(watch, &err);
    json_auto_t *summary = NULL;
    if (r < 0 || (watch->timeline && watch_summarize(watch, &summary, &err) < 0))
        return command_fail(&err);
    if (summary) {
        json_object_set_new(summary, "kind", json_string("end"));
        timeline_write_json(watch->timeline, summary);
    }
    return r;
}

/* No other host can come, so there is nothing to wait for and none to prefer. */
static int fit_to_machine(Wire__JobSpec *spec, const struct embedded *pool,
                          struct muster_error *err) {
    int gpus_each = spec->gpus_per_rank < 0 ? pool->gpus > 0 : spec->gpus_per_rank;
    int slots = pool->cpus / spec->cpus_per_rank;
    if (gpus_each > 0)
        slots = MIN(slots, pool->gpus / gpus_each);
    if (spec->n_required_labels + spec->n_same_labels > 0 || (spec->whole_hosts && spec->min > 1))
        return muster_error_set(err, -EINVAL,
                                "--require, --same and several --hosts need a pool; name its "
                                "--coordinator");
    if (spec->min == 0)
        spec->min = spec->max = MAX(slots - slots % spec->multiple_of, spec->multiple_of);
    spec->settle = MAX(spec->settle, 0);
    spec->blacklist_after = MAX(spec->blacklist_after, 0);
    if (job_flags_finish(spec, err) < 0)
        return -EINVAL;
    if (slots - slots % spec->multiple_of < spec->min)
        return muster_error_set(err, -EINVAL,
                                "the job needs %d rank%s, and this machine has room for %d, with "
                                "%d CPU%s and %d GPU%s; %s, or name a --coordinator",
                                spec->min, plural(spec->min), slots, pool->cpus, plural(pool->cpus),
                                pool->gpus, plural(pool->gpus),
                                slots < pool->cpus / spec->cpus_per_rank ? "lower --gpus-per-rank"
                                                                         : "raise --slots");
    return 0;
}

static int run_here(const struct command *command, struct watch *watch, Wire__JobSpec *spec,
                    int slots, const char *gpus) {
    struct muster_error err;
    struct embedded pool;
    int status;
    if (embedded_start(&pool, slots, gpus, &horovod_adapter, &err) < 0) {
        status = command_fail(&err);
    } else if (fit_to_machine(spec, &pool, &err) < 0) {
        status = command_misused(command, &err);
    } else {
        g_autoptr(Client) client = watch->client =
            client_new(&(struct endpoint_list){1, {pool.coordinator}}, pool.token);
        watch->is_embedded = true;
        status = run_job(command, watch, spec);
    }
    embedded_stop(&pool);
    return status;
}

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    struct watch watch = {.console = {.only_rank = -1, .shows_events = true}, .owns_job = true};
    int slots = -1;
    const char *gpus = NULL, *events_path = NULL;
    const struct flag flags[] = {
        COORDINATOR_FLAG(pool, "none: this machine alone"),
        TOKEN_FILE_FLAG(pool),
        {"slots", FLAG_POSITIVE, &slots, "N",
         "Without a coordinator: this machine's slots (its GPUs, or CPUs)"},
        {"gpus", FLAG_TEXT, &gpus, "LIST", "Without a coordinator: the GPUs to use (all)"},
        {"rank", FLAG_COUNT, &watch.console.only_rank, "N", "Show only this rank's output"},
        {"events-to", FLAG_TEXT, &events_path, "FILE",
         "Write events, reports and the results there, as JSON lines"},
        {0},
    };
    g_autoptr(Wire__JobSpec) spec = job_flags_parse(command, flags, argv, &watch.code_fd);
    struct muster_error err;
    if (events_path && !(watch.timeline = fopen(events_path, "we"))) {
        muster_error_errno(&err, errno, "--events-to: cannot write to %s", events_path);
        return command_fail(&err);
    }
    if (!pool.coordinator)
        return run_here(command, &watch, spec, slots, gpus);
    if (slots >= 0 || gpus) {
        muster_error_format(&err,
                            "--slots and --gpus describe this machine, but the job is for the "
                            "pool at %s; give --min, or unset MUSTER_COORDINATOR",
                            pool.coordinator);
        return command_misused(command, &err);
    }
    if (job_flags_finish(spec, &err) < 0)
        return command_misused(command, &err);
    g_autoptr(Client) client = watch.client = client_from_flags(command, &pool);
    return run_job(command, &watch, spec);
}

const struct command run_command = {
    .name = "run",
    .arguments = "[FLAGS] -- COMMAND...",
    .summary = "Run a job, show its output, and exit with its status",
    .details =
        "Ctrl-C cancels the job, and a second one kills it. A lost connection does neither.\n\n"
        "Examples:\n"
        "  muster run -- python train.py                 on all of this machine's slots\n"
        "  muster run --coordinator head --min 8 --max 32 --env PATH -- python train.py\n",
    .min_arguments = 1,
    .max_arguments = G_MAXINT,
    .takes_program = true,
    .run = run,
};
