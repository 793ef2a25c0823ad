#include "compat/torchrun/flags/settings.h"

#include <errno.h>
#include <sched.h>

#include "common/duration.h"
#include "common/signal_name.h"
#include "compat/torchrun/flags/command_line.h"
#include "compat/torchrun/flags/numa_binding.h"
#include "coordinator/api/job_spec.h"
#include "launch/flags/flags.h"
#include "launch/flags/job_flags.h"
#include "worker/exec/keeper.h"
#include "worker/machine/gpus.h"
#include "worker/rank/devices.h"

static int refuse_unsupported(const struct torchrun_args *args, struct muster_error *err) {
    const struct {
        bool is_asked;
        const char *flag, *remedy;
    } refusals[] = {
        {!g_str_equal(args->logs_specs, "default"), "--logs-specs",
         "muster loads no plug-ins, so drop it"},
        {!g_str_equal(args->event_handler, "null"), "--event-log-handler",
         "drop it, and give a 'muster coordinator' an --on-event"},
        {args->completion, "--print-completion", "muster's packages install its completion"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(refusals); i++)
        if (refusals[i].is_asked)
            return muster_error_set(err, -EINVAL, "%s is not supported; %s", refusals[i].flag,
                                    refusals[i].remedy);
    if (!g_strv_contains((const char *[]){"spawn", "fork", "forkserver", NULL}, args->start_method))
        return muster_error_set(err, -EINVAL,
                                "--start-method: '%s' is not spawn, fork or forkserver",
                                args->start_method);
    int64_t unused;
    return seconds_parse(args->monitor_interval, "--monitor-interval", &unused, err);
}

static char **list_gpus(void) {
    struct muster_error unused;
    struct gpus *gpus = gpus_probe(NULL, g_getenv("CUDA_VISIBLE_DEVICES"), &unused);
    g_autoptr(GStrvBuilder) ids = g_strv_builder_new();
    for (size_t i = 0; gpus && i < gpus_count(gpus); i++)
        g_strv_builder_add(ids, gpus_at(gpus, i)->id);
    gpus_free(gpus);
    return g_strv_builder_end(ids);
}

/* As torchrun counts them: a cgroup's quota does not lower it. */
static int count_cpus(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                               : (int)g_get_num_processors();
}

static int read_nproc(const char *text, struct settings *settings, struct muster_error *err) {
    g_auto(GStrv) gpus = list_gpus();
    settings->gpus = (int)g_strv_length(gpus);
    bool is_auto = g_str_equal(text, "auto");
    bool has_other_gpus = g_file_test("/dev/kfd", G_FILE_TEST_EXISTS);
    if (g_str_equal(text, "gpu") || (is_auto && (settings->gpus > 0 || has_other_gpus)))
        settings->nproc = settings->gpus;
    else if (is_auto || g_str_equal(text, "cpu"))
        settings->nproc = count_cpus();
    else if (count_parse(text, 1, &settings->nproc, err) < 0)
        return muster_error_set(err, -EINVAL,
                                "--nproc-per-node %s is not supported; give auto, cpu, gpu, or a "
                                "number from 1",
                                text);
    if (settings->nproc == 0)
        return muster_error_set(err, -EINVAL,
                                "--nproc-per-node %s: no NVIDIA GPU is visible; check "
                                "CUDA_VISIBLE_DEVICES, or give a number",
                                text);
    if (devices_include_mig(gpus) && settings->gpus >= settings->nproc)
        settings->virtual_devices = g_steal_pointer(&gpus);
    return 0;
}

static int read_virtual_devices(struct settings *settings, struct muster_error *err) {
    settings->has_hip_devices = *(g_getenv("HIP_VISIBLE_DEVICES") ?: "");
    const char *variable =
        settings->has_hip_devices ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES";
    const char *visible = g_getenv(variable);
    g_auto(GStrv) listed = g_strsplit(visible ?: "", ",", -1);
    if (visible && MAX((int)g_strv_length(listed), 1) < settings->nproc)
        return muster_error_set(err, -EINVAL,
                                "--virtual-local-rank needs %d devices, and %s is '%s'; lower "
                                "--nproc-per-node",
                                settings->nproc, variable, visible);
    settings->virtual_devices = g_new0(char *, settings->nproc + 1);
    for (int i = 0; i < settings->nproc; i++)
        settings->virtual_devices[i] =
            visible ? g_strstrip(g_strdup(listed[i] ?: "")) : g_strdup_printf("%d", i);
    return 0;
}

static int read_signals(const char *text, sigset_t *ret, struct muster_error *err) {
    g_auto(GStrv) names = g_strsplit(text, ",", -1);
    sigemptyset(ret);
    for (char **name = names; *name; name++) {
        int signo;
        if (signal_parse(g_strstrip(*name), &signo, err) < 0)
            return muster_error_prefix(err, -EINVAL, "--signals-to-handle");
        if (signo == SIGKILL || signo == SIGSTOP || signo == SIGCHLD)
            return muster_error_set(err, -EINVAL, "--signals-to-handle cannot have %s; drop it",
                                    *name);
        sigaddset(ret, signo);
    }
    return 0;
}

static int read_limits(const struct torchrun_args *args, Wire__JobSpec *spec,
                       struct muster_error *err) {
    const char *grace = args->shutdown_timeout ?: g_getenv("TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
    guint64 restarts = 0;
    if (!g_ascii_string_to_unsigned(args->max_restarts, 10, 0, G_MAXUINT64, &restarts, NULL))
        return muster_error_set(err, -EINVAL, "--max-restarts: '%s' is not a whole number from 0",
                                args->max_restarts);
    /* torchrun has no word for "any number", so people give a huge one. */
    spec->max_failures = (int)MIN(restarts, G_MAXINT);
    spec->fatal_exit_code = args->fatal_exit_code;
    spec->hang_timeout = args->hang_timeout_ms;
    spec->startup_timeout = spec->hang_timeout ? MAX(spec->hang_timeout, 10 * MINUTE_MS) : 0;
    /* A job that is elastic in neither way must not hold its other nodes when one is gone. */
    spec->reset_limit = spec->max_failures == 0 && spec->min == spec->max ? 0 : UNLIMITED;
    if (seconds_parse(grace ?: "30", "--shutdown-timeout", &spec->grace, err) < 0)
        return -EINVAL;
    spec->grace_holds_after_failure = grace && spec->grace > FAILURE_GRACE_MS;
    return 0;
}

static int read_stragglers(const struct torchrun_args *args, Wire__JobSpec *spec,
                           struct muster_error *err) {
    if (stragglers_parse(args->stragglers, &spec->replaces_stragglers, err) < 0)
        return -EINVAL;
    if (spec->replaces_stragglers && spec->ranks_are_fixed)
        return muster_error_set(err, -EINVAL,
                                "--stragglers replace needs spare nodes, which a static "
                                "rendezvous cannot have; give --rdzv-backend c10d");
    if (spec->replaces_stragglers && spec->reset_limit == 0)
        return muster_error_set(err, -EINVAL,
                                "--stragglers replace needs a job that may restart; give "
                                "--max-restarts, or a range in --nnodes");
    return 0;
}

static int make_spec(const struct torchrun_args *args, struct settings *settings,
                     struct muster_error *err) {
    const struct rendezvous *rendezvous = &settings->rendezvous;
    g_auto(GStrv) env = g_environ_setenv(NULL, "ROLE_NAME", args->role, TRUE);
    env = g_environ_setenv(env, "TORCHELASTIC_RUN_ID", rendezvous->id, TRUE);
    env = g_environ_setenv(env, "TORCHELASTIC_SIGNALS_TO_HANDLE", args->signals, TRUE);
    g_autofree char *owner = job_owner();
    /* A name of digits alone would be taken for a job's id. */
    bool is_number = !rendezvous->id[strspn(rendezvous->id, G_CSET_DIGITS)];
    g_autofree char *whole_name =
        g_strdup_printf("%s%.190s", is_number ? "rdzv-" : "", rendezvous->id);
    g_autofree char *name = g_utf8_make_valid(whole_name, -1);
    Wire__JobSpec spec = WIRE__JOB_SPEC__INIT;
    spec.argv = settings->argv;
    spec.n_argv = g_strv_length(settings->argv);
    spec.env = env;
    spec.n_env = g_strv_length(env);
    spec.name = name;
    spec.owner = owner;
    spec.rendezvous = rendezvous->id;
    spec.ranks_are_fixed = rendezvous->is_static;
    spec.whole_hosts = true;
    spec.min = rendezvous->min;
    spec.max = rendezvous->max;
    spec.multiple_of = spec.cpus_per_rank = 1;
    spec.elastic_timeout = rendezvous->join_ms;
    spec.settle = rendezvous->last_call_ms;
    spec.notice_signal = SIGTERM;
    spec.cooldown_min = spec.cooldown_max = SECOND_MS;
    preload_apply(args->preload, &spec);
    if (read_limits(args, &spec, err) < 0 ||
        python_hooks_parse(args->python_hooks, &spec.no_python_hooks, err) < 0 ||
        read_stragglers(args, &spec, err) < 0 ||
        checkpoint_memory_parse(args->checkpoint_memory, &spec.checkpoint_memory, err) < 0 ||
        backoff_parse(args->backoff, &spec.backoff_min, &spec.backoff_max, err) < 0)
        return -EINVAL;
    settings->spec = message_copy(&spec.base);
    return job_spec_check(settings->spec, err);
}

/* Commas part the entries too, since a variable cannot be repeated. */
static int read_store_allow(char **given, char ***ret, struct muster_error *err) {
    if (!given)
        return 0;
    g_autofree char *all = g_strjoinv(",", given);
    *ret = g_strsplit(all, ",", -1);
    if (!**ret)
        return muster_error_set(err, -EINVAL, "--store-allow needs an address or a block");
    for (char **entry = *ret; *entry; entry++)
        if (address_block_parse(g_strstrip(*entry), &(struct address_block){0}, err) < 0)
            return muster_error_prefix(err, -EINVAL, "--store-allow");
    return 0;
}

int settings_read(const struct torchrun_args *args, struct settings *ret,
                  struct muster_error *err) {
    *ret =
        (struct settings){.has_virtual_rank = args->virtual_local_rank, .exit_barrier_ms = NEVER};
    const char *barrier = args->exit_barrier ?: g_getenv("TORCH_ELASTIC_EXIT_BARRIER_TIMEOUT");
    if (refuse_unsupported(args, err) < 0 || rendezvous_read(args, &ret->rendezvous, err) < 0 ||
        read_nproc(args->nproc, ret, err) < 0 ||
        (args->virtual_local_rank && !ret->virtual_devices && read_virtual_devices(ret, err) < 0) ||
        read_signals(args->signals, &ret->stop_signals, err) < 0 ||
        read_store_allow(args->store_allow, &ret->store_allow, err) < 0 ||
        (barrier &&
         seconds_parse(barrier, "--exit-barrier-timeout", &ret->exit_barrier_ms, err) < 0) ||
        log_plan_read(args, ret->nproc, &ret->logs, err) < 0 ||
        !(ret->argv = command_line_build(args, err)))
        return -EINVAL;
    if (args->name && host_name_check(args->name, err) < 0)
        return muster_error_prefix(err, -EINVAL, "--name");
    if (make_spec(args, ret, err) < 0)
        return -EINVAL;
    return numa_binding_read(args->numa_binding, ret->nproc, &ret->cpus, err);
}

void settings_clear(struct settings *settings) {
    g_free(settings->rendezvous.id);
    log_plan_clear(&settings->logs);
    message_free(settings->spec);
    g_strfreev(settings->argv);
    g_strfreev(settings->store_allow);
    g_strfreev(settings->virtual_devices);
    g_clear_pointer(&settings->cpus, g_ptr_array_unref);
}

void settings_add_rank_variables(const struct settings *settings, int local_rank,
                                 char ***variables) {
    g_autofree char *index = g_strdup_printf("%d", local_rank);
    *variables =
        g_environ_setenv(*variables, "LOCAL_RANK", settings->has_virtual_rank ? "0" : index, TRUE);
    if (settings->gpus >= settings->nproc)
        *variables = g_environ_setenv(*variables, "MUSTER_DEVICE",
                                      settings->virtual_devices ? "0" : index, TRUE);
    if (settings->virtual_devices) {
        const char *device = settings->virtual_devices[local_rank % settings->nproc];
        *variables = g_environ_setenv(*variables, "CUDA_VISIBLE_DEVICES", device, TRUE);
        if (settings->has_hip_devices)
            *variables = g_environ_setenv(*variables, "HIP_VISIBLE_DEVICES", device, TRUE);
    }
    const char *cpus = settings->cpus ? settings->cpus->pdata[local_rank % settings->nproc] : NULL;
    if (cpus)
        *variables = g_environ_setenv(*variables, KEEPER_CPUS_VARIABLE, cpus, TRUE);
    command_line_fill_in(settings->argv, local_rank, variables);
}
