#include "compat/horovod/invocation.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>

#include "common/duration.h"
#include "compat/horovod/spelling.h"
#include "compat/horovod/tuning.h"
#include "coordinator/core/core.h"

#define COOLDOWN_MAX_SECONDS 3600
/* horovodrun waits for ever for a worker's next commit, and for it to come back after a failure. */
#define ELASTIC_GRACE_MS (10 * MINUTE_MS)
#define STATIC_GRACE_MS (5 * SECOND_MS)

/* The flags that need more reading than their type gives them. */
struct words {
    int start_timeout, elastic_timeout;
    const char *cooldown;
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

static int read_cooldown(struct invocation *invocation, const char *text,
                         struct muster_error *err) {
    invocation->cooldown_min_ms = invocation->cooldown_max_ms = NEVER;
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
    invocation->cooldown_min_ms = least * SECOND_MS;
    invocation->cooldown_max_ms = most * SECOND_MS;
    return 0;
}

static int read_size(struct invocation *invocation, struct muster_error *err) {
    if (!invocation->num_proc)
        return muster_error_set(err, -EINVAL, "give the number of processes, as in -np 4");
    if (!!invocation->hosts + !!invocation->hostfile + !!invocation->discovery_script > 1)
        return muster_error_set(err, -EINVAL,
                                "give only one of -H, --hostfile and --host-discovery-script");
    invocation->is_elastic = invocation->discovery_script || invocation->min_proc;
    invocation->min_proc = invocation->min_proc ?: invocation->num_proc;
    if (!invocation->is_elastic)
        invocation->max_proc = invocation->num_proc;
    if (invocation->min_proc > invocation->max_proc)
        return muster_error_set(err, -EINVAL,
                                "--max-np is %d, and the job needs %d; raise it, or lower --min-np",
                                invocation->max_proc, invocation->min_proc);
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

static int read_interfaces(struct invocation *invocation, char **given, struct muster_error *err) {
    if (!given)
        return 0;
    g_autofree char *list = g_strjoinv(",", given);
    if (!g_regex_match_simple("^[\\w.:@-]+(,[\\w.:@-]+)*\\z", list, G_REGEX_RAW, 0))
        return muster_error_set(err, -EINVAL, "--network-interfaces takes names, as in eth0,eth1");
    invocation->interface = g_strndup(list, strcspn(list, ","));
    invocation->env =
        g_environ_setenv(invocation->env, "HOROVOD_GLOO_IFACE", invocation->interface, TRUE);
    invocation->env = g_environ_setenv(invocation->env, "NCCL_SOCKET_IFNAME", list, TRUE);
    return 0;
}

/* A wrapper script may pass a variable that is not set. */
static void forget_if_empty(const char **value) {
    if (*value && !**value)
        *value = NULL;
}

static int complete(struct invocation *invocation, const struct words *words,
                    struct muster_error *err) {
    invocation->env = exported_environment();
    forget_if_empty(&invocation->hosts);
    forget_if_empty(&invocation->hostfile);
    forget_if_empty(&invocation->output_dir);
    forget_if_empty(&invocation->ssh_identity_file);
    if (invocation->discovery_script && !*invocation->discovery_script)
        return muster_error_set(err, -EINVAL, "--host-discovery-script is empty; give a command");
    if (!*invocation->program)
        return muster_error_set(err, -EINVAL, "give a command to run, as in python train.py");
    if (invocation->ssh_port > UINT16_MAX)
        return muster_error_set(err, -EINVAL, "--ssh-port must be from 1 to %d", UINT16_MAX);
    if (read_size(invocation, err) < 0 || read_cooldown(invocation, words->cooldown, err) < 0 ||
        read_timeout(words->start_timeout, "HOROVOD_START_TIMEOUT", 30,
                     &invocation->start_timeout_ms, err) < 0 ||
        read_timeout(words->elastic_timeout, "HOROVOD_ELASTIC_TIMEOUT", 600,
                     &invocation->elastic_timeout_ms, err) < 0 ||
        read_interfaces(invocation, words->interfaces, err) < 0)
        return -EINVAL;
    return tuning_apply(&invocation->env, err);
}

void invocation_parse(const struct command *command, char **argv, struct invocation *ret) {
    *ret =
        (struct invocation){.max_proc = UNLIMITED, .reset_limit = UNLIMITED, .slots_per_host = 1};
    struct words words = {0};
    const struct flag flags[] = {
        {"num-proc", FLAG_POSITIVE, &ret->num_proc, "N",
         "Or -np. How many ranks; if elastic, how many to start with at least"},
        {"hosts", FLAG_TEXT, &ret->hosts, "HOST:N,...", "Or -H. Hosts and their slots (localhost)"},
        {"hostfile", FLAG_TEXT, &ret->hostfile, "FILE", "The same, as lines of HOST slots=N"},
        {"host-discovery-script", FLAG_TEXT, &ret->discovery_script, "CMD",
         "Prints HOST[:N] lines, and makes the job elastic"},
        {"slots-per-host", FLAG_POSITIVE, &ret->slots_per_host, "N", "Where none are listed (1)"},
        {"min-np", FLAG_POSITIVE, &ret->min_proc, "N",
         "The fewest ranks to go on with; makes the job elastic (-np)"},
        {"max-np", FLAG_POSITIVE, &ret->max_proc, "N", "The most ranks to grow to (no limit)"},
        {"reset-limit", FLAG_COUNT, &ret->reset_limit, "N", "Resets of any cause (no limit)"},
        {"blacklist-cooldown-range", FLAG_TEXT, &words.cooldown, "MIN MAX",
         "Seconds for which a failed host sits out (for good)"},
        {"elastic-timeout", FLAG_POSITIVE, &words.elastic_timeout, "SECONDS",
         "How long to wait for slots (HOROVOD_ELASTIC_TIMEOUT, or 600)"},
        {"start-timeout", FLAG_POSITIVE, &words.start_timeout, "SECONDS",
         "How long a host may take to join (HOROVOD_START_TIMEOUT, or 30)"},
        {"network-interfaces", FLAG_LIST, &words.interfaces, "LIST",
         "For the ranks' traffic (the one that leads to this machine)"},
        {"ssh-port", FLAG_POSITIVE, &ret->ssh_port, "PORT", "Or -p. Of every host"},
        {"ssh-identity-file", FLAG_TEXT, &ret->ssh_identity_file, "FILE", "Or -i. The private key"},
        {"output-filename", FLAG_TEXT, &ret->output_dir, "DIR",
         "Also write output to DIR/rank.N/stdout and stderr"},
        {"prefix-output-with-timestamp", FLAG_SWITCH, &ret->stamps_output, NULL,
         "Put the time before each line"},
        {"", FLAG_GROUP, (void *)tuning_flags()},
        {"gloo", FLAG_SWITCH, &words.is_ignored, NULL, "Always so"},
        {"disable-cache", FLAG_SWITCH, &words.is_ignored, NULL, "Always so"},
        {"verbose", FLAG_SWITCH, &words.is_ignored, NULL, "Always so: each reset is explained"},
        {"version", FLAG_SWITCH, &words.wants_version, NULL, "Print muster's version"},
        {0},
    };
    struct muster_error err;
    g_auto(GStrv) spelled_out = spelling_normalize(argv, flags, &err);
    if (!spelled_out)
        exit(command_misused(command, &err));
    ret->program = flags_parse(command, flags, spelled_out);
    if (words.wants_version) {
        puts("muster " MUSTER_VERSION);
        exit(EXIT_SUCCESS);
    }
    if (complete(ret, &words, &err) < 0)
        exit(command_misused(command, &err));
}

void invocation_clear(struct invocation *invocation) {
    g_strfreev(invocation->env);
    g_free(invocation->interface);
}

Wire__JobSpec *invocation_job(const struct invocation *invocation) {
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    /* horovodrun runs every command through env, so that one may begin with NAME=value. */
    if (strchr(invocation->program[0], '='))
        g_strv_builder_add(words, "env");
    g_strv_builder_addv(words, (const char **)invocation->program);
    g_auto(GStrv) argv = g_strv_builder_end(words);
    g_autofree char *dir = g_get_current_dir();
    Wire__JobSpec spec = WIRE__JOB_SPEC__INIT;
    spec.argv = argv;
    spec.n_argv = g_strv_length(argv);
    spec.env = invocation->env;
    spec.n_env = g_strv_length(spec.env);
    spec.dir = dir;
    spec.dir_is_optional = true;
    spec.min = invocation->min_proc;
    spec.max = invocation->max_proc;
    spec.multiple_of = spec.cpus_per_rank = 1;
    spec.reset_limit = invocation->is_elastic ? invocation->reset_limit : UNLIMITED;
    spec.max_failures = UNLIMITED;
    spec.elastic_timeout = invocation->elastic_timeout_ms;
    spec.settle = SECOND_MS;
    spec.grace = invocation->is_elastic ? ELASTIC_GRACE_MS : STATIC_GRACE_MS;
    spec.notice_signal = SIGTERM;
    spec.blacklist_after = invocation->is_elastic;
    spec.cooldown_min = invocation->cooldown_min_ms;
    spec.cooldown_max = invocation->cooldown_max_ms;
    spec.horovod = spec.horovod_picks_gpus = spec.needs_survivor = true;
    spec.horovod_is_static = !invocation->is_elastic;
    return message_copy(&spec.base);
}
