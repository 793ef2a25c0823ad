#include "compat/horovod/agent/variables.h"

#include "common/each.h"
#include "os/files.h"
#include "worker/rank/devices.h"

/* In the order in which Horovod reads them from an answer. */
static const char *const rank_names[] = {
    "HOROVOD_RANK",       "HOROVOD_SIZE",       "HOROVOD_LOCAL_RANK",
    "HOROVOD_LOCAL_SIZE", "HOROVOD_CROSS_RANK", "HOROVOD_CROSS_SIZE",
};

static const struct {
    const char *name;
    size_t size;
    const unsigned char *text;
} hook[] = {
#include "compat/horovod/agent/hook.inc"
};

static void set(char ***env, const char *name, const char *value) {
    *env = g_environ_setenv(*env, name, value, TRUE);
}

static void set_number(char ***env, const char *name, int number) {
    g_autofree char *value = g_strdup_printf("%d", number);
    set(env, name, value);
}

static void prepend(char ***env, const char *name, const char *entry, const char *separator) {
    const char *rest = g_environ_getenv(*env, name);
    g_autofree char *list = g_strjoin(separator, entry, rest && *rest ? rest : NULL, NULL);
    set(env, name, list);
}

static bool install_hook(char ***env, const char *dir) {
    g_autofree char *folder = g_build_filename(dir, "horovod", NULL);
    g_autofree char *path = g_build_filename(folder, "sitecustomize.py", NULL);
    if (strchr(folder, ':') || folder_make(folder) < 0 ||
        file_replace(path, (const char *)hook->text) < 0)
        return false;
    prepend(env, "PYTHONPATH", folder, ":");
    return true;
}

void variables_add_job(char ***env, struct horovod_job *job, const char *dir) {
    g_autofree char *host = g_strdup(adapter_options(job->agent)->name);
    set(env, "HOROVOD_HOSTNAME", g_strdelimit(host, ":/# ?%", '_'));
    set(env, "HOROVOD_CONTROLLER", "gloo");
    set(env, "HOROVOD_CPU_OPERATIONS", "gloo");
    set(env, "HOROVOD_GLOO_RENDEZVOUS_ADDR", "127.0.0.1");
    if (!job->spec->horovod_is_static)
        set(env, "HOROVOD_ELASTIC", "1");
    /* A worker registers through urllib. */
    if (g_environ_getenv(*env, "http_proxy") || g_environ_getenv(*env, "HTTP_PROXY")) {
        bool has_capitals =
            !g_environ_getenv(*env, "no_proxy") && g_environ_getenv(*env, "NO_PROXY");
        prepend(env, has_capitals ? "NO_PROXY" : "no_proxy", "127.0.0.1", ",");
    }
    job->lacks_hook = !install_hook(env, dir);
}

static bool is_another_worker(const struct process *other, const struct process *process) {
    return other != process && other->has_begun && !other->is_killed &&
           other->state < PROCESS_EXITED && other->membership != MEMBERSHIP_ENDED;
}

/* The local rank that it has or had, or -1. */
static int kept_rank(const struct process *process) {
    return process->local_rank >= 0 ? process->local_rank : process->former_rank;
}

/* Survivors keep their local ranks, and those that began without one fill the gaps, in order. */
static int expected_local_rank(const struct process *process) {
    if (process->local_rank >= 0)
        return process->local_rank;
    int newcomers = 0;
    FOR_EACH (struct process, other, process->job->processes) {
        if (other == process)
            break;
        newcomers += is_another_worker(other, process) && kept_rank(other) < 0;
    }
    for (int rank = 0;; rank++) {
        bool is_kept = false;
        FOR_EACH (struct process, other, process->job->processes)
            is_kept |= is_another_worker(other, process) && kept_rank(other) == rank;
        if (!is_kept && newcomers-- == 0)
            return rank;
    }
}

int variables_device_index(const struct process *process) {
    int slots = (int)(g_strv_length(local_job_gpus(process->job)) / g_strv_length(process->gpus));
    return MIN(expected_local_rank(process), slots - 1);
}

/* Scripts choose their GPU by hvd.local_rank(), and survivors need not be on the first ones. So
 * each process has its own GPUs listed where its script will look. */
static void arrange_gpus(char ***variables, struct horovod_worker *worker) {
    const struct process *process = worker->process;
    char **own = process->gpus;
    char **all = local_job_gpus(process->job);
    if (!*own || devices_are_private(worker->job->spec, all))
        return;
    worker->device_index = variables_device_index(process);
    devices_show_all(variables, all, own, worker->device_index);
    set_number(variables, "LOCAL_RANK", worker->device_index);
}

void variables_add_own(char ***variables, struct horovod_worker *worker) {
    set_number(variables, "HOROVOD_GLOO_RENDEZVOUS_PORT", worker->port);
    if (worker->job->spec->horovod_picks_gpus)
        *variables = g_environ_unsetenv(*variables, "CUDA_VISIBLE_DEVICES");
    else
        arrange_gpus(variables, worker);
}

void variables_amend_guess(void *job, int slot, char ***variables) {
    if (((struct horovod_job *)job)->spec->horovod_picks_gpus)
        *variables = g_environ_unsetenv(*variables, "CUDA_VISIBLE_DEVICES");
}

char *variables_describe_ranks(const struct process *process) {
    const Wire__Start *start = adapter_setting(process).start;
    int local = process->local_rank, home = process->home_rank;
    if (local < 0)
        return g_strdup_printf("%d,%d,%d,%d,0,1", home, home + 1, expected_local_rank(process),
                               process->job->wanted);
    g_assert((size_t)local < MIN(start->n_cross_ranks, start->n_cross_sizes));
    return g_strdup_printf("%d,%d,%d,%d,%d,%d", start->first_rank + local, start->world_size, local,
                           start->slots, start->cross_ranks[local], start->cross_sizes[local]);
}

void variables_add_ranks(char ***variables, const struct process *process) {
    g_autofree char *ranks = variables_describe_ranks(process);
    g_auto(GStrv) numbers = g_strsplit(ranks, ",", -1);
    for (size_t i = 0; i < G_N_ELEMENTS(rank_names); i++)
        set(variables, rank_names[i], numbers[i]);
    struct rank_setting setting = adapter_setting(process);
    if (setting.interface && !g_environ_getenv(setting.job_environment, "HOROVOD_GLOO_IFACE"))
        set(variables, "HOROVOD_GLOO_IFACE", setting.interface);
}
