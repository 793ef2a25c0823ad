#include "launch/job_flags.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>

#include "coordinator/api/job_spec.h"
#include "launch/env_file.h"
#include "os/log.h"
#include "os/random.h"
#include "worker/rank/environment.h"

#define PRIORITY_MAX 1000000
#define RESUBMIT_PAUSE_MS 250
#define RESUBMIT_TRIES 120

/* The flags that need more reading than their type gives them. */
struct job_words {
    const char *max, *hosts, *grow, *cooldown, *visibility, *dir, *priority;
    char **env, **env_files;
    bool is_preemptible, is_horovod;
};

int size_parse(const char *text, int *ret, struct muster_error *err) {
    if (!g_str_equal(text, "all"))
        return count_parse(text, 1, ret, err);
    *ret = UNLIMITED;
    return 0;
}

static int read_size(Wire__JobSpec *spec, const struct job_words *words, struct muster_error *err) {
    if (words->hosts && (spec->min || words->max))
        return muster_error_set(err, -EINVAL, "give either --hosts, or --min and --max");
    if (words->hosts) {
        g_auto(GStrv) bounds = g_strsplit(words->hosts, ":", 2);
        spec->whole_hosts = true;
        const char *least = bounds[0] ?: "";
        if (count_parse(least, 1, &spec->min, err) < 0 ||
            size_parse(bounds[1] ?: least, &spec->max, err) < 0)
            return muster_error_prefix(err, -EINVAL, "--hosts");
    } else if (words->max) {
        spec->min = spec->min ?: 1;
        if (size_parse(words->max, &spec->max, err) < 0)
            return muster_error_prefix(err, -EINVAL, "--max");
    } else {
        spec->max = spec->min;
    }
    return 0;
}

static int read_cooldown(Wire__JobSpec *spec, const char *text, struct muster_error *err) {
    g_auto(GStrv) bounds = g_strsplit(text, ":", 2);
    if (g_strv_length(bounds) != 2)
        return muster_error_set(err, -EINVAL, "--cooldown: '%s' is not MIN:MAX, as in 10s:10m",
                                text);
    if (duration_parse(bounds[0], &spec->cooldown_min, err) < 0 ||
        duration_parse(bounds[1], &spec->cooldown_max, err) < 0)
        return muster_error_prefix(err, -EINVAL, "--cooldown");
    return 0;
}

static int read_modes(Wire__JobSpec *spec, const struct job_words *words,
                      struct muster_error *err) {
    spec->never_grows = g_str_equal(words->grow, "never");
    bool waits = g_str_has_prefix(words->grow, "after:") && words->grow[strlen("after:")];
    if (!spec->never_grows && !waits && !g_str_equal(words->grow, "now"))
        return muster_error_set(err, -EINVAL, "--grow: '%s' is not now, never or after:PATH",
                                words->grow);
    spec->gpus_are_private = g_str_equal(words->visibility, "rank");
    if (!spec->gpus_are_private && !g_str_equal(words->visibility, "host"))
        return muster_error_set(err, -EINVAL, "--gpu-visibility: '%s' is not host or rank",
                                words->visibility);
    gint64 priority = 0;
    if (!g_ascii_string_to_signed(words->priority, 10, -PRIORITY_MAX, PRIORITY_MAX, &priority,
                                  NULL))
        return muster_error_set(err, -EINVAL,
                                "--priority: '%s' is not a whole number from %d to %d",
                                words->priority, -PRIORITY_MAX, PRIORITY_MAX);
    spec->priority = (int)priority;
    spec->is_preemptible = words->is_preemptible;
    spec->horovod = words->is_horovod;
    if (labels_check(spec->required_labels, err) < 0)
        return muster_error_prefix(err, -EINVAL, "--require");
    for (char **key = spec->same_labels; key && *key; key++)
        if (!**key || strchr(*key, '='))
            return muster_error_set(err, -EINVAL, "--same takes a label's key alone, as in zone");
    return 0;
}

static int read_environment(char ***env, const struct job_words *words, struct muster_error *err) {
    for (char **path = words->env_files; path && *path; path++)
        if (env_add_file(env, *path, err) < 0)
            return muster_error_prefix(err, -EINVAL, "--env-file");
    for (char **word = words->env; word && *word; word++)
        if (env_add_word(env, *word, err) < 0)
            return muster_error_prefix(err, -EINVAL, "--env");
    for (char **variable = *env; variable && *variable; variable++) {
        g_autofree char *name = g_strndup(*variable, strcspn(*variable, "="));
        if (environment_is_reserved(name))
            log_line("your %s is ignored, because each rank is given its own%s", name,
                     g_str_has_prefix(name, "CUDA") ? "; choose GPUs with the agent's --gpus" : "");
    }
    return 0;
}

static size_t count_of(char **list) {
    return list ? g_strv_length(list) : 0;
}

/* `spec` borrows from the command line; the copy that is returned owns all. */
static Wire__JobSpec *complete(Wire__JobSpec spec, const struct job_words *words,
                               struct muster_error *err) {
    g_auto(GStrv) env = NULL;
    if (read_size(&spec, words, err) < 0 || read_cooldown(&spec, words->cooldown, err) < 0 ||
        read_modes(&spec, words, err) < 0 || read_environment(&env, words, err) < 0)
        return NULL;
    g_autofree char *dir = g_canonicalize_filename(words->dir ?: ".", NULL);
    g_autofree char *checkpoint = g_str_has_prefix(words->grow, "after:")
                                      ? g_canonicalize_filename(words->grow + strlen("after:"), dir)
                                      : NULL;
    g_autofree char *owner = g_strconcat(g_get_user_name(), "@", g_get_host_name(), NULL);
    spec.owner = owner;
    spec.dir = dir;
    spec.dir_is_optional = !words->dir;
    spec.grow_after = empty_if_null(checkpoint);
    spec.env = env;
    spec.n_env = count_of(env);
    spec.n_argv = count_of(spec.argv);
    spec.n_required_labels = count_of(spec.required_labels);
    spec.n_same_labels = count_of(spec.same_labels);
    return message_copy(&spec.base);
}

Wire__JobSpec *job_flags_parse(const struct command *command, const struct flag *own_flags,
                               char **argv) {
    Wire__JobSpec spec = WIRE__JOB_SPEC__INIT;
    spec.multiple_of = spec.cpus_per_rank = 1;
    spec.gpus_per_rank = spec.blacklist_after = -1;
    spec.settle = -1;
    spec.reset_limit = UNLIMITED;
    spec.max_failures = 3;
    spec.elastic_timeout = 10 * MINUTE_MS;
    spec.grace = 30 * SECOND_MS;
    spec.notice_signal = SIGTERM;
    struct job_words words = {
        .grow = "now", .cooldown = "10s:10m", .visibility = "host", .priority = "0"};
    const struct flag flags[] = {
        {"", FLAG_GROUP, (void *)own_flags},
        {"name", FLAG_TEXT, &spec.name, "NAME", "By which other commands may name the job"},
        {"min", FLAG_POSITIVE, &spec.min, "N", "The fewest ranks to run with"},
        {"max", FLAG_TEXT, &words.max, "N|all", "The most ranks to grow to (--min)"},
        {"hosts", FLAG_TEXT, &words.hosts, "N[:M]", "The size in whole hosts instead"},
        {"multiple-of", FLAG_POSITIVE, &spec.multiple_of, "N", "Allow only such sizes (1)"},
        {"gpus-per-rank", FLAG_COUNT, &spec.gpus_per_rank, "N", "(1 if the pool has GPUs)"},
        {"cpus-per-rank", FLAG_POSITIVE, &spec.cpus_per_rank, "N", "(1)"},
        {"gpu-visibility", FLAG_TEXT, &words.visibility, "host|rank",
         "A rank sees the job's GPUs on its host, or only its own (host)"},
        {"require", FLAG_LIST, &spec.required_labels, "K=V",
         "Use only hosts with this --label; may be repeated"},
        {"same", FLAG_LIST, &spec.same_labels, "LABEL",
         "Use only hosts that agree on this label; may be repeated"},
        {"env", FLAG_LIST, &words.env, "K[=V]",
         "Set a variable, or pass on yours; may be repeated"},
        {"env-file", FLAG_LIST, &words.env_files, "FILE", "Set the K=V lines of a file"},
        {"chdir", FLAG_TEXT, &words.dir, "DIR", "Where ranks run (here, if the host has it)"},
        {"priority", FLAG_TEXT, &words.priority, "N", "Higher ones leave the queue first (0)"},
        {"preemptible", FLAG_SWITCH, &words.is_preemptible, NULL,
         "Shrink toward --min for a queued job of no lower priority"},
        {"time-limit", FLAG_DURATION, &spec.time_limit, "DURATION",
         "From its first start; then it is stopped, and has failed (none)"},
        {"preload", FLAG_TEXT, &spec.preload, "MODULES",
         "Import these once on each host, and fork Python ranks from that, as in torch,numpy"},
        {"horovod", FLAG_SWITCH, &words.is_horovod, NULL,
         "The ranks are Horovod workers: serve them its Gloo rendezvous"},
        {"max-failures", FLAG_COUNT, &spec.max_failures, "N",
         "Rank failures to put up with; the next ends the job (3)"},
        {"reset-limit", FLAG_COUNT, &spec.reset_limit, "N", "Resets of any cause (no limit)"},
        {"fatal-exit-code", FLAG_POSITIVE, &spec.fatal_exit_code, "N",
         "A rank that exits with it ends the job at once"},
        {"elastic-timeout", FLAG_TIMEOUT, &spec.elastic_timeout, "DURATION",
         "How long to wait below --min, or never (600s)"},
        {"settle", FLAG_DURATION, &spec.settle, "DURATION",
         "Hosts that arrive within it share one reset (1s)"},
        {"grow", FLAG_TEXT, &words.grow, "WHEN",
         "now, never, or after:PATH has been written (now)"},
        {"grace", FLAG_DURATION, &spec.grace, "DURATION",
         "Time to save, between a notice and SIGKILL (30s)"},
        {"notice-signal", FLAG_SIGNAL, &spec.notice_signal, "SIG",
         "Warns of a planned reset (TERM)"},
        {"blacklist-after", FLAG_COUNT, &spec.blacklist_after, "N",
         "Blames after which a host sits out; 0 for never (2)"},
        {"cooldown", FLAG_TEXT, &words.cooldown, "MIN:MAX", "Bounds on how long it does (10s:10m)"},
        {"hang-timeout", FLAG_DURATION, &spec.hang_timeout, "DURATION",
         "A rank has hung after this long without a heartbeat (off)"},
        {"startup-timeout", FLAG_DURATION, &spec.startup_timeout, "DURATION",
         "The same, before a generation's first (10m, or --hang-timeout)"},
        {"silence-timeout", FLAG_DURATION, &spec.silence_timeout, "DURATION",
         "The job has hung after this long without output (off)"},
        {0},
    };
    spec.argv = flags_parse(command, flags, argv);
    struct muster_error err;
    Wire__JobSpec *completed = complete(spec, &words, &err);
    if (!completed)
        exit(command_misused(command, &err));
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

int job_submit(struct client *client, Wire__Submit *submit, Wire__Reply **ret,
               struct muster_error *err) {
    submit->job = random_id();
    int r = client_ask(client, &submit->base, ret, err);
    if (r != -ECONNRESET)
        return r;
    /* It may have arrived. Under the same key, it cannot become two jobs. */
    for (int i = 0; i < RESUBMIT_TRIES && (r == -ECONNRESET || r == -ENOTCONN); i++) {
        client_sleep(client, RESUBMIT_PAUSE_MS);
        r = client_ask(client, &submit->base, ret, err);
    }
    if (r < 0)
        muster_error_prepend(err, "the job may or may not have been submitted");
    return r;
}
