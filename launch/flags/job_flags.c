#include "launch/flags/job_flags.h"

#include <errno.h>
#include <glib.h>
#include <stdlib.h>

#include "common/duration.h"
#include "coordinator/api/job_spec.h"
#include "launch/code/pack.h"
#include "launch/flags/env_file.h"
#include "launch/flags/job_folder.h"
#include "os/disk/size.h"
#include "os/log.h"
#include "worker/rank/environment.h"

#define PRIORITY_MAX 1000000
#define DEFAULT_GRACE_MS (30 * SECOND_MS)

/* The flags that need more reading than their type gives them. */
struct job_args {
    const char *max, *hosts, *grow, *cooldown, *backoff, *visibility, *dir, *priority, *preload;
    const char *stragglers, *python_hooks, *checkpoint_memory, *bind;
    const char *working_dir, *shipped_dir;
    char **env, **env_files, **topology;
    bool is_preemptible, is_horovod, no_mask;
};

int size_parse(const char *text, int *ret, struct muster_error *err) {
    if (!g_str_equal(text, "all"))
        return count_parse(text, 1, ret, err);
    *ret = UNLIMITED;
    return 0;
}

static int read_size(Wire__JobSpec *spec, const struct job_args *args, struct muster_error *err) {
    if (args->hosts && (spec->min || args->max))
        return muster_error_set(err, -EINVAL, "give either --hosts, or --min and --max");
    if (args->hosts) {
        g_auto(GStrv) bounds = g_strsplit(args->hosts, ":", 2);
        spec->whole_hosts = true;
        const char *least = bounds[0] ?: "";
        if (count_parse(least, 1, &spec->min, err) < 0 ||
            size_parse(bounds[1] ?: least, &spec->max, err) < 0)
            return muster_error_prefix(err, -EINVAL, "--hosts");
    } else if (args->max) {
        spec->min = spec->min ?: 1;
        if (size_parse(args->max, &spec->max, err) < 0)
            return muster_error_prefix(err, -EINVAL, "--max");
    } else {
        spec->max = spec->min;
    }
    return 0;
}

static int read_cooldown(Wire__JobSpec *spec, const char *text, struct muster_error *err) {
    g_auto(GStrv) bounds = g_strsplit(text, ":", -1);
    if (g_strv_length(bounds) != 2)
        return muster_error_set(err, -EINVAL, "--cooldown: '%s' is not MIN:MAX, as in 10s:10m",
                                text);
    if (duration_parse(bounds[0], &spec->cooldown_min, err) < 0 ||
        duration_parse(bounds[1], &spec->cooldown_max, err) < 0)
        return muster_error_prefix(err, -EINVAL, "--cooldown");
    return 0;
}

int backoff_parse(const char *text, int64_t *ret_min_ms, int64_t *ret_max_ms,
                  struct muster_error *err) {
    if (!text)
        return 0;
    g_auto(GStrv) bounds = g_strsplit(text, ":", 2);
    int64_t min_ms = 0, max_ms = 0;
    if (!bounds[0] || duration_parse(bounds[0], &min_ms, err) < 0 ||
        (bounds[1] && duration_parse(bounds[1], &max_ms, err) < 0) || (min_ms > 0) != (max_ms > 0))
        return muster_error_set(
            err, -EINVAL, "--backoff: '%s' is neither MIN:MAX, as in 2s:2m, nor 0 for none", text);
    *ret_min_ms = min_ms ?: -1;
    *ret_max_ms = max_ms;
    return 0;
}

int checkpoint_memory_parse(const char *text, int64_t *ret_bytes, struct muster_error *err) {
    if (!text)
        return 0;
    if (size_parse_bytes(text, ret_bytes, err) < 0)
        return muster_error_prefix(err, -EINVAL, "--checkpoint-memory");
    *ret_bytes = *ret_bytes ?: -1;
    return 0;
}

void preload_apply(const char *text, Wire__JobSpec *spec) {
    spec->no_preload = g_strcmp0(text, "none") == 0;
    spec->preload = empty_if_null(spec->no_preload || g_strcmp0(text, "auto") == 0 ? NULL : text);
}

int python_hooks_parse(const char *text, protobuf_c_boolean *ret_are_off,
                       struct muster_error *err) {
    *ret_are_off = g_strcmp0(text, "off") == 0;
    if (text && !*ret_are_off && !g_str_equal(text, "on"))
        return muster_error_set(err, -EINVAL, "--python-hooks: '%s' is not on or off", text);
    return 0;
}

int stragglers_parse(const char *text, protobuf_c_boolean *ret_are_replaced,
                     struct muster_error *err) {
    *ret_are_replaced = g_strcmp0(text, "replace") == 0;
    if (text && !*ret_are_replaced && !g_str_equal(text, "report"))
        return muster_error_set(err, -EINVAL, "--stragglers: '%s' is not report or replace", text);
    return 0;
}

static int read_modes(Wire__JobSpec *spec, const struct job_args *args, struct muster_error *err) {
    spec->never_grows = g_str_equal(args->grow, "never");
    bool waits = g_str_has_prefix(args->grow, "after:") && args->grow[strlen("after:")];
    if (!spec->never_grows && !waits && !g_str_equal(args->grow, "now"))
        return muster_error_set(err, -EINVAL, "--grow: '%s' is not now, never or after:PATH",
                                args->grow);
    spec->gpus_are_private = g_str_equal(args->visibility, "rank");
    if (!spec->gpus_are_private && !g_str_equal(args->visibility, "host"))
        return muster_error_set(err, -EINVAL, "--gpu-visibility: '%s' is not host or rank",
                                args->visibility);
    spec->binds_to_numa = g_str_equal(args->bind, "numa");
    if (!spec->binds_to_numa && !g_str_equal(args->bind, "none"))
        return muster_error_set(err, -EINVAL, "--bind: '%s' is not numa or none", args->bind);
    gint64 priority = 0;
    if (!g_ascii_string_to_signed(args->priority, 10, -PRIORITY_MAX, PRIORITY_MAX, &priority, NULL))
        return muster_error_set(err, -EINVAL,
                                "--priority: '%s' is not a whole number from %d to %d",
                                args->priority, -PRIORITY_MAX, PRIORITY_MAX);
    spec->priority = (int)priority;
    spec->is_preemptible = args->is_preemptible;
    spec->horovod = args->is_horovod;
    spec->no_mask = args->no_mask;
    preload_apply(args->preload, spec);
    if (python_hooks_parse(args->python_hooks, &spec->no_python_hooks, err) < 0 ||
        stragglers_parse(args->stragglers, &spec->replaces_stragglers, err) < 0)
        return -EINVAL;
    if (labels_check(spec->required_labels, err) < 0)
        return muster_error_prefix(err, -EINVAL, "--require");
    for (char **key = spec->same_labels; key && *key; key++)
        if (!**key || strchr(*key, '='))
            return muster_error_set(err, -EINVAL, "--same takes a label's key alone, as in zone");
    return 0;
}

static int read_environment(char ***env, const struct job_args *args, struct muster_error *err) {
    if (env_collect(args->env_files, args->env, env, err) < 0)
        return -EINVAL;
    for (char **variable = *env; *variable; variable++) {
        g_autofree char *name = g_strndup(*variable, strcspn(*variable, "="));
        if (environment_is_reserved(name))
            log_line("your %s is ignored, because each rank is given its own%s", name,
                     g_str_has_prefix(name, "CUDA")
                         ? "; choose GPUs with --gpus, which in a pool is the agent's flag"
                         : "");
    }
    return 0;
}

char *job_owner(void) {
    return g_strconcat(g_get_user_name(), "@", g_get_host_name(), NULL);
}

static size_t count_of(char **list) {
    return list ? g_strv_length(list) : 0;
}

/* `spec` borrows from the command line; the copy that is returned owns all. */
static Wire__JobSpec *complete(Wire__JobSpec spec, const struct job_args *args,
                               struct muster_error *err) {
    g_auto(GStrv) env = NULL;
    if (read_size(&spec, args, err) < 0 || read_cooldown(&spec, args->cooldown, err) < 0 ||
        backoff_parse(args->backoff, &spec.backoff_min, &spec.backoff_max, err) < 0 ||
        checkpoint_memory_parse(args->checkpoint_memory, &spec.checkpoint_memory, err) < 0 ||
        read_modes(&spec, args, err) < 0 || read_environment(&env, args, err) < 0)
        return NULL;
    if (args->working_dir && args->shipped_dir)
        return muster_error_set(err, NULL, "give either --working-dir or --ship");
    g_autofree char *dir = g_canonicalize_filename(args->dir ?: args->working_dir ?: ".", NULL);
    g_autofree char *checkpoint = g_str_has_prefix(args->grow, "after:")
                                      ? g_canonicalize_filename(args->grow + strlen("after:"), dir)
                                      : NULL;
    g_autofree char *keys = args->topology ? g_strjoinv(",", args->topology) : NULL;
    g_auto(GStrv) topology = g_strsplit(keys ?: "", ",", -1);
    for (char **key = topology; *key; key++)
        g_strstrip(*key);
    g_autofree char *owner = job_owner();
    spec.grace_holds_after_failure = spec.grace > FAILURE_GRACE_MS;
    spec.grace = spec.grace < 0 ? DEFAULT_GRACE_MS : spec.grace;
    spec.owner = owner;
    spec.dir = dir;
    spec.dir_is_optional =
        !args->dir && !args->working_dir && !job_folder_is_needed(dir, spec.argv, env);
    spec.grow_after = empty_if_null(checkpoint);
    spec.env = env;
    spec.n_env = count_of(env);
    spec.n_argv = count_of(spec.argv);
    spec.n_required_labels = count_of(spec.required_labels);
    spec.n_same_labels = count_of(spec.same_labels);
    spec.topology = topology;
    spec.n_topology = count_of(topology);
    return message_copy(&spec.base);
}

Wire__JobSpec *job_flags_parse(const struct command *command, const struct flag *own_flags,
                               char **argv, int *ret_code_fd) {
    Wire__JobSpec spec = WIRE__JOB_SPEC__INIT;
    spec.gpus_per_rank = spec.blacklist_after = -1;
    spec.settle = spec.grace = -1;
    spec.reset_limit = UNLIMITED;
    struct job_args args = {0};
    const struct flag flags[] = {
        {"", FLAG_GROUP, (void *)own_flags},
        {"name", FLAG_TEXT, &spec.name, "NAME", "A name to use in place of the job's id"},
        {"min", FLAG_POSITIVE, &spec.min, "N", "The fewest ranks to run with"},
        {"max", FLAG_TEXT, &args.max, "N|all", "The most ranks to grow to (--min)"},
        {"hosts", FLAG_TEXT, &args.hosts, "N[:M]",
         "The size in whole hosts, in place of --min and --max"},
        {"multiple-of", FLAG_POSITIVE, &spec.multiple_of, "N",
         "Run only with a multiple of this many ranks", "1"},
        {"gpus-per-rank", FLAG_COUNT, &spec.gpus_per_rank, "N",
         "GPUs for each rank (1 if the pool has GPUs)"},
        {"cpus-per-rank", FLAG_POSITIVE, &spec.cpus_per_rank, "N", "", "1"},
        {"gpu-visibility", FLAG_TEXT, &args.visibility, "host|rank",
         "A rank sees the job's GPUs on its host, or only its own", "host"},
        {"require", FLAG_LIST, &spec.required_labels, "K=V",
         "Use only hosts with this --label; may be repeated"},
        {"same", FLAG_LIST, &spec.same_labels, "LABEL",
         "Use only hosts that agree on this label; may be repeated"},
        {"topology", FLAG_LIST, &args.topology, "LABEL[,LABEL]",
         "Use few values of these labels, as in zone,rack, and order ranks by them"},
        {"bind", FLAG_TEXT, &args.bind, "numa|none", "Pin each rank to the CPUs beside its GPU",
         "none"},
        {"env", FLAG_LIST, &args.env, "K[=V]", "Set a variable, or pass on yours; may be repeated"},
        {"env-file", FLAG_LIST, &args.env_files, "FILE",
         "Set the variables in a file of K=V lines"},
        {"no-mask", FLAG_SWITCH, &args.no_mask, NULL,
         "Do not mask secrets in its output and command"},
        {"chdir", FLAG_TEXT, &args.dir, "DIR", "Where ranks run (here)"},
        {"working-dir", FLAG_TEXT, &args.working_dir, "DIR",
         "Ship this folder as it is now, and run in each host's copy"},
        {"ship", FLAG_TEXT, &args.shipped_dir, "DIR",
         "Only ship it; the copy is in $MUSTER_WORKING_DIR"},
        {"priority", FLAG_TEXT, &args.priority, "N", "Jobs with a higher one start first", "0"},
        {"preemptible", FLAG_SWITCH, &args.is_preemptible, NULL,
         "Shrink toward --min for a queued job of no lower priority"},
        {"time-limit", FLAG_LIMIT, &spec.time_limit, "DURATION",
         "Fail the job this long after its first start (none)"},
        {"preload", FLAG_TEXT, &args.preload, "WHAT", PRELOAD_HELP},
        {"python-hooks", FLAG_TEXT, &args.python_hooks, "on|off", PYTHON_HOOKS_HELP},
        {"checkpoint-memory", FLAG_TEXT, &args.checkpoint_memory, "SIZE", CHECKPOINT_MEMORY_HELP},
        {"horovod", FLAG_SWITCH, &args.is_horovod, NULL,
         "The ranks are Horovod workers: serve them its Gloo rendezvous"},
        {"max-failures", FLAG_COUNT, &spec.max_failures, "N",
         "Restart after this many failures, and end at the next", "3"},
        {"backoff", FLAG_TEXT, &args.backoff, "MIN:MAX", BACKOFF_HELP},
        {"reset-limit", FLAG_COUNT, &spec.reset_limit, "N",
         "Allow this many resets, of any cause (no limit)"},
        {"fatal-exit-code", FLAG_POSITIVE, &spec.fatal_exit_code, "N",
         "A rank that exits with it ends the job at once"},
        {"elastic-timeout", FLAG_TIMEOUT, &spec.elastic_timeout, "DURATION",
         "How long to wait below --min, or never", "600s"},
        {"settle", FLAG_DURATION, &spec.settle, "DURATION",
         "Wait this long for more hosts before growing (1s)"},
        {"grow", FLAG_TEXT, &args.grow, "WHEN",
         "When to grow: now, never, or after:PATH, once that file is written", "now"},
        {"grace", FLAG_DURATION, &spec.grace, "DURATION",
         "Time to save, between a notice and SIGKILL (30s)"},
        {"notice-signal", FLAG_SIGNAL, &spec.notice_signal, "SIG",
         "The signal that warns ranks of a planned reset", "TERM"},
        {"blacklist-after", FLAG_COUNT, &spec.blacklist_after, "N",
         "Exclude a host after it has caused this many failures; 0 for never (2)"},
        {"cooldown", FLAG_TEXT, &args.cooldown, "MIN:MAX",
         "The shortest and longest time that a host is excluded", "10s:10m"},
        {"stragglers", FLAG_TEXT, &args.stragglers, "report|replace", STRAGGLERS_HELP},
        {"hang-timeout", FLAG_LIMIT, &spec.hang_timeout, "DURATION",
         "Restart when a rank makes no step or heartbeat for this long (off)"},
        {"startup-timeout", FLAG_DURATION, &spec.startup_timeout, "DURATION",
         "With --hang-timeout, the time allowed for the first step (10m, or that if longer)"},
        {"silence-timeout", FLAG_LIMIT, &spec.silence_timeout, "DURATION",
         "Restart when the job prints nothing for this long (off)"},
        {0},
    };
    spec.argv = flags_parse(command, flags, argv);
    struct muster_error err;
    Wire__JobSpec *completed = complete(spec, &args, &err);
    if (!completed)
        exit(command_misused(command, &err));
    const char *shipped = args.working_dir ?: args.shipped_dir;
    if (shipped && (*ret_code_fd = code_pack(shipped, args.working_dir, completed, &err)) < 0)
        exit(command_fail(&err));
    return completed;
}

int job_flags_finish(Wire__JobSpec *spec, struct muster_error *err) {
    if (spec->min == 0)
        return muster_error_set(err, -EINVAL,
                                "the job needs a size: give --min N [--max N], or --hosts N[:M]");
    if (spec->settle < 0)
        spec->settle = SECOND_MS;
    if (spec->blacklist_after < 0)
        spec->blacklist_after = 2;
    if (spec->hang_timeout && !spec->startup_timeout)
        spec->startup_timeout = MAX(spec->hang_timeout, 10 * MINUTE_MS);
    return job_spec_check(spec, err);
}
