#include "compat/horovod/flags/args.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>

#include "common/duration.h"
#include "compat/horovod/flags/tuning.h"
#include "coordinator/api/job_spec.h"
#include "launch/flags/job_flags.h"
#include "launch/flags/job_folder.h"

#define COOLDOWN_MAX_SECONDS 3600
/* horovodrun waits for ever for a worker's next commit, and for it to come back after a failure. */
#define ELASTIC_GRACE_MS (10 * MINUTE_MS)
#define STATIC_GRACE_MS (5 * SECOND_MS)
#define GLOO_ONLY "muster runs Horovod on Gloo, never through MPI; leave it out"

/* The flags that need more reading than their type gives them. */
struct raw_args {
    int start_timeout, elastic_timeout;
    const char *cooldown, *backoff, *python_hooks, *stragglers;
    char **interfaces;
    bool wants_version, is_ignored;
};

static int read_timeout(int seconds, const char *variable, int fallback, int64_t *ret_ms,
                        struct muster_error *err) {
    const char *inherited = g_getenv(variable);
    if (seconds == 0 && inherited && count_parse(inherited, 1, &seconds, err) < 0)
        return muster_error_prefix(err, -EINVAL, "%s", variable);
    *ret_ms = (seconds ?: fallback) * SECOND_MS;
    return 0;
}

static int read_cooldown(struct horovodrun_args *args, const char *text, struct muster_error *err) {
    args->cooldown_min_ms = args->cooldown_max_ms = NEVER;
    if (!text)
        return 0;
    g_auto(GStrv) bounds = g_strsplit(text, " ", 2);
    int least, most;
    if (g_strv_length(bounds) != 2 || count_parse(bounds[0], 1, &least, err) < 0 ||
        count_parse(bounds[1], least, &most, err) < 0 || most > COOLDOWN_MAX_SECONDS)
        return muster_error_set(err, -EINVAL,
                                "--blacklist-cooldown-range takes two numbers of seconds, in "
                                "order, from 1 to %d, as in 10 100",
                                COOLDOWN_MAX_SECONDS);
    args->cooldown_min_ms = least * SECOND_MS;
    args->cooldown_max_ms = most * SECOND_MS;
    return 0;
}

static int read_size(struct horovodrun_args *args, struct muster_error *err) {
    if (!args->num_proc)
        return muster_error_set(err, -EINVAL, "give the number of processes, as in -np 4");
    if (!!args->hosts + !!args->hostfile + !!args->discovery_script > 1)
        return muster_error_set(err, -EINVAL,
                                "give only one of -H, --hostfile and --host-discovery-script");
    args->is_elastic = args->discovery_script || args->min_proc;
    args->min_proc = args->min_proc ?: args->num_proc;
    if (!args->is_elastic)
        args->max_proc = args->num_proc;
    if (args->min_proc > args->max_proc)
        return muster_error_set(err, -EINVAL,
                                "--max-np is %d, and the job needs %d; raise it, or lower --min-np",
                                args->max_proc, args->min_proc);
    return 0;
}

/* As horovodrun does, this passes on all but what belongs to this shell or this machine. */
static char **exported_environment(void) {
    g_auto(GStrv) all = g_get_environ();
    g_autoptr(GStrvBuilder) kept = g_strv_builder_new();
    for (char **entry = all; *entry; entry++)
        if (!g_regex_match_simple("^(BASH_FUNC_|OLDPWD=|PWD=|[^=]*CUDA_VISIBLE_DEVICES=|"
                                  "_HOROVOD_SECRET_KEY=|MUSTER_TOKEN_FILE=)",
                                  *entry, G_REGEX_RAW, 0))
            g_strv_builder_add(kept, *entry);
    return g_environ_setenv(g_strv_builder_end(kept), "PYTHONUNBUFFERED", "1", TRUE);
}

static int read_interfaces(struct horovodrun_args *args, char **given, struct muster_error *err) {
    if (!given)
        return 0;
    g_autofree char *list = g_strjoinv(",", given);
    if (!g_regex_match_simple("^[\\w.:@-]+(,[\\w.:@-]+)*\\z", list, G_REGEX_RAW, 0))
        return muster_error_set(err, -EINVAL, "--network-interfaces takes names, as in eth0,eth1");
    args->interface = g_strndup(list, strcspn(list, ","));
    args->env = g_environ_setenv(args->env, "HOROVOD_GLOO_IFACE", args->interface, TRUE);
    args->env = g_environ_setenv(args->env, "NCCL_SOCKET_IFNAME", list, TRUE);
    return 0;
}

/* A wrapper script may pass a variable that is not set. */
static void forget_if_empty(const char **value) {
    if (*value && !**value)
        *value = NULL;
}

static int complete(struct horovodrun_args *args, const struct raw_args *raw,
                    struct muster_error *err) {
    args->env = exported_environment();
    forget_if_empty(&args->hosts);
    forget_if_empty(&args->hostfile);
    forget_if_empty(&args->output_dir);
    forget_if_empty(&args->ssh_identity_file);
    if (args->discovery_script && !*args->discovery_script)
        return muster_error_set(err, -EINVAL, "--host-discovery-script is empty; give a command");
    if (!*args->program)
        return muster_error_set(err, -EINVAL, "give a command to run, as in python train.py");
    if (args->ssh_port > UINT16_MAX)
        return muster_error_set(err, -EINVAL, "--ssh-port must be from 1 to %d", UINT16_MAX);
    if (read_size(args, err) < 0 || read_cooldown(args, raw->cooldown, err) < 0 ||
        backoff_parse(raw->backoff, &args->backoff_min_ms, &args->backoff_max_ms, err) < 0 ||
        python_hooks_parse(raw->python_hooks, &args->no_python_hooks, err) < 0 ||
        stragglers_parse(raw->stragglers, &args->replaces_stragglers, err) < 0 ||
        read_timeout(raw->start_timeout, "HOROVOD_START_TIMEOUT", 30, &args->start_timeout_ms,
                     err) < 0 ||
        read_timeout(raw->elastic_timeout, "HOROVOD_ELASTIC_TIMEOUT", 600,
                     &args->elastic_timeout_ms, err) < 0 ||
        read_interfaces(args, raw->interfaces, err) < 0)
        return -EINVAL;
    if (args->replaces_stragglers && !args->is_elastic)
        return muster_error_set(err, -EINVAL,
                                "--stragglers replace needs an elastic job; give --min-np or "
                                "--host-discovery-script");
    return tuning_apply(&args->env, err);
}

void horovodrun_args_parse(const struct command *command, char **argv,
                           struct horovodrun_args *ret) {
    *ret = (struct horovodrun_args){.max_proc = UNLIMITED, .reset_limit = UNLIMITED};
    struct raw_args raw = {0};
    const struct flag flags[] = {
        {"num-proc", FLAG_POSITIVE, &ret->num_proc, "N",
         "How many ranks; if elastic, how many to start with at least", .alias = "-np"},
        {"hosts", FLAG_TEXT, &ret->hosts, "HOST:N,...", "Hosts and their slots (localhost)",
         .alias = "-H"},
        {"hostfile", FLAG_TEXT, &ret->hostfile, "FILE", "The same, as lines of HOST slots=N",
         .alias = "-hostfile"},
        {"host-discovery-script", FLAG_TEXT, &ret->discovery_script, "CMD",
         "Prints HOST[:N] lines, and makes the job elastic"},
        {"slots-per-host", FLAG_POSITIVE, &ret->slots_per_host, "N", "Where none are listed", "1"},
        {"min-np", FLAG_POSITIVE, &ret->min_proc, "N",
         "The fewest ranks to go on with; makes the job elastic (-np)", .alias = "--min-num-proc"},
        {"max-np", FLAG_POSITIVE, &ret->max_proc, "N", "The most ranks to grow to (no limit)",
         .alias = "--max-num-proc"},
        {"reset-limit", FLAG_COUNT, &ret->reset_limit, "N",
         "Allow this many resets, of any cause (no limit)"},
        {"blacklist-cooldown-range", FLAG_TEXT, &raw.cooldown, "MIN MAX",
         "Seconds for which a failed host is excluded (for good)"},
        {"backoff", FLAG_TEXT, &raw.backoff, "MIN:MAX", BACKOFF_HELP},
        {"preload", FLAG_TEXT, &ret->preload, "WHAT", PRELOAD_HELP},
        {"python-hooks", FLAG_TEXT, &raw.python_hooks, "on|off", PYTHON_HOOKS_HELP},
        {"stragglers", FLAG_TEXT, &raw.stragglers, "report|replace", STRAGGLERS_HELP,
         .needs_whole_name = true},
        {"elastic-timeout", FLAG_POSITIVE, &raw.elastic_timeout, "SECONDS",
         "How long to wait for slots (HOROVOD_ELASTIC_TIMEOUT, or 600)"},
        {"start-timeout", FLAG_POSITIVE, &raw.start_timeout, "SECONDS",
         "How long a host may take to join (HOROVOD_START_TIMEOUT, or 30)"},
        {"network-interfaces", FLAG_LIST, &raw.interfaces, "LIST",
         "For the ranks' traffic (the one that leads to this machine)"},
        {"ssh-port", FLAG_POSITIVE, &ret->ssh_port, "PORT", "Of every host", .alias = "-p"},
        {"ssh-identity-file", FLAG_TEXT, &ret->ssh_identity_file, "FILE", "The private key",
         .alias = "-i"},
        {"output-filename", FLAG_TEXT, &ret->output_dir, "DIR",
         "Also write output to DIR/rank.N/stdout and stderr"},
        {"prefix-output-with-timestamp", FLAG_SWITCH, &ret->stamps_output, NULL,
         "Put the time before each line", .alias = "-prefix-timestamp"},
        {"", FLAG_GROUP, (void *)tuning_flags},
        {"gloo", FLAG_SWITCH, &raw.is_ignored, NULL, "No effect: this is always so"},
        {"disable-cache", FLAG_SWITCH, &raw.is_ignored, NULL, "No effect: this is always so"},
        {"verbose", FLAG_SWITCH, &raw.is_ignored, NULL, "No effect: every reset is explained"},
        {"version", FLAG_SWITCH, &raw.wants_version, NULL, "Print muster's version", .alias = "-v"},
        {"mpi", FLAG_REFUSED, .help = GLOO_ONLY},
        {"jsrun", FLAG_REFUSED, .help = GLOO_ONLY},
        {"mpi-args", FLAG_REFUSED, .help = GLOO_ONLY},
        {"binding-args", FLAG_REFUSED, .help = GLOO_ONLY},
        {"config-file", FLAG_REFUSED, .help = "muster reads no YAML; give its settings as flags"},
        {"check-build", FLAG_REFUSED,
         .help = "muster does not load Horovod; run 'horovodrun --check-build'", .alias = "-cb"},
        {0},
    };
    ret->program = flags_parse(command, flags, argv);
    if (raw.wants_version) {
        puts("muster " MUSTER_VERSION);
        exit(EXIT_SUCCESS);
    }
    struct muster_error err;
    if (complete(ret, &raw, &err) < 0)
        exit(command_misused(command, &err));
}

void horovodrun_args_clear(struct horovodrun_args *args) {
    g_strfreev(args->env);
    g_free(args->interface);
}

Wire__JobSpec *horovodrun_args_job(const struct horovodrun_args *args) {
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    /* horovodrun runs every command through env, so that one may begin with NAME=value. */
    if (strchr(args->program[0], '='))
        g_strv_builder_add(builder, "env");
    g_strv_builder_addv(builder, (const char **)args->program);
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    g_autofree char *dir = g_get_current_dir();
    Wire__JobSpec spec = WIRE__JOB_SPEC__INIT;
    spec.argv = argv;
    spec.n_argv = g_strv_length(argv);
    spec.env = args->env;
    spec.n_env = g_strv_length(spec.env);
    spec.dir = dir;
    spec.dir_is_optional = !job_folder_is_needed(dir, args->program, args->env);
    spec.min = args->min_proc;
    spec.max = args->max_proc;
    spec.multiple_of = spec.cpus_per_rank = 1;
    spec.reset_limit = args->is_elastic ? args->reset_limit : UNLIMITED;
    spec.max_failures = UNLIMITED;
    spec.elastic_timeout = args->elastic_timeout_ms;
    spec.settle = SECOND_MS;
    spec.grace = args->is_elastic ? ELASTIC_GRACE_MS : STATIC_GRACE_MS;
    spec.notice_signal = SIGTERM;
    spec.blacklist_after = args->is_elastic;
    spec.cooldown_min = args->cooldown_min_ms;
    spec.cooldown_max = args->cooldown_max_ms;
    spec.backoff_min = args->backoff_min_ms;
    spec.backoff_max = args->backoff_max_ms;
    preload_apply(args->preload, &spec);
    spec.no_python_hooks = args->no_python_hooks;
    spec.replaces_stragglers = args->replaces_stragglers;
    spec.horovod = spec.horovod_picks_gpus = spec.needs_survivor = true;
    spec.horovod_is_static = !args->is_elastic;
    return message_copy(&spec.base);
}
