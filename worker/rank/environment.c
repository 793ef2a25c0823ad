#include "worker/rank/environment.h"

#include <inttypes.h>

#include "common/error.h"

MUSTER_PRINTF(3) static void set(char ***env, const char *name, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *value = g_strdup_vprintf(format, args);
    va_end(args);
    *env = g_environ_setenv(*env, name, value, TRUE);
}

char **environment_inherit(void) {
    return g_environ_unsetenv(g_get_environ(), "MUSTER_TOKEN_FILE");
}

/* What srun or mpirun told the agent of its own place among their tasks. JAX, DeepSpeed and others
 * would take it for the rank's. */
static bool is_about_agents_task(const char *variable) {
    static const char *const prefixes[] = {
        "SLURM_PROCID=",   "SLURM_LOCALID=", "SLURM_NODEID=", "SLURM_GTIDS=", "SLURM_NPROCS=",
        "SLURM_NNODES=",   "SLURM_NTASKS",   "SLURM_TASK",    "SLURM_STEP",   "OMPI_COMM_WORLD_",
        "MV2_COMM_WORLD_", "MPI_LOCAL",      "PMI_",          "PMIX_RANK=",   "PMIX_NAMESPACE=",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++)
        if (g_str_has_prefix(variable, prefixes[i]))
            return true;
    return false;
}

static void drop_task_variables(char **env) {
    char **kept = env;
    for (char **variable = env; *variable; variable++) {
        if (is_about_agents_task(*variable))
            g_free(*variable);
        else
            *kept++ = *variable;
    }
    *kept = NULL;
}

/* Root's other variables may be secret, or name folders that are closed to the account. */
static bool is_about_host(const char *variable) {
    static const char *const prefixes[] = {
        "PATH=", "LD_LIBRARY_PATH=", "PYTHONPATH=", "MUSTER_LIBRARY=", "LANG=", "LC_",  "TZ=",
        "CUDA_", "NVIDIA_",          "NCCL_",       "TORCH_NCCL_",     "GLOO_", "UCX_", "FI_",
        "OMP_",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++)
        if (g_str_has_prefix(variable, prefixes[i]))
            return true;
    return false;
}

static char **environment_for_account(const struct account *account) {
    g_auto(GStrv) own = g_get_environ();
    g_autoptr(GStrvBuilder) kept = g_strv_builder_new();
    for (char **variable = own; *variable; variable++)
        if (is_about_host(*variable))
            g_strv_builder_add(kept, *variable);
    char **env = g_strv_builder_end(kept);
    set(&env, "HOME", "%s", account->home);
    set(&env, "SHELL", "%s", account->shell);
    set(&env, "USER", "%s", account->name);
    set(&env, "LOGNAME", "%s", account->name);
    return env;
}

char **environment_for_job(const Wire__Prepare *prepare, const struct account *account,
                           const char *host, const char *notice_file) {
    char **env = account ? environment_for_account(account) : environment_inherit();
    /* Under torchrun, ranks inherit those too. */
    if (!*prepare->spec->rendezvous)
        drop_task_variables(env);
    for (size_t i = 0; i < prepare->spec->n_env; i++) {
        g_auto(GStrv) parts = g_strsplit(prepare->spec->env[i], "=", 2);
        if (parts[0] && parts[1])
            env = g_environ_setenv(env, parts[0], parts[1], TRUE);
    }
    env = g_environ_setenv(env, "PYTHONUNBUFFERED", "1", FALSE);
    env = g_environ_setenv(env, "TORCH_NCCL_ASYNC_ERROR_HANDLING", "1", FALSE);
    /* Gloo then reads its peers' addresses in batches, at a tenth of the cost to the store. */
    env = g_environ_setenv(env, "GLOO_ENABLE_STORE_V2_API", "1", FALSE);
    if (prepare->spec->hang_timeout || prepare->spec->silence_timeout)
        env = g_environ_setenv(env, "PYTHONFAULTHANDLER", "1", FALSE);
    set(&env, "TORCHELASTIC_USE_AGENT_STORE", "True");
    /* A dedicated job's spec has these from its flags. */
    if (!*prepare->spec->rendezvous) {
        set(&env, "ROLE_NAME", "default");
        set(&env, "TORCHELASTIC_RUN_ID", "%016" PRIx64, prepare->job);
        set(&env, "TORCHELASTIC_SIGNALS_TO_HANDLE", "SIGTERM,SIGINT,SIGHUP,SIGQUIT");
    }
    set(&env, "TORCHELASTIC_MAX_RESTARTS", "%d", prepare->spec->max_failures);
    set(&env, "MUSTER_JOB", "%u", prepare->job_id);
    set(&env, "MUSTER_HOST", "%s", host);
    set(&env, "MUSTER_NOTICE_FILE", "%s", notice_file);
    return env;
}

static void set_threads(char ***env, const struct rank_setting *setting, int local_size) {
    bool shares_host = local_size > 1 || setting->spec->cpus_per_rank > 1;
    if (shares_host && !g_environ_getenv(setting->job_environment, "OMP_NUM_THREADS"))
        set(env, "OMP_NUM_THREADS", "%d", setting->spec->cpus_per_rank);
}

/* As DeepSpeed's launcher has them. torchrun has none. */
static void set_for_deepspeed(char ***env, const struct rank_setting *setting) {
    const Wire__Start *start = setting->start;
    const char *const names[] = {"LOCAL_SIZE", "CROSS_RANK", "CROSS_SIZE"};
    const int values[] = {start->slots, start->node_rank, start->node_count};
    for (size_t i = 0; !*setting->spec->rendezvous && i < G_N_ELEMENTS(names); i++)
        if (!g_environ_getenv(setting->job_environment, names[i]))
            set(env, names[i], "%d", values[i]);
}

char **environment_for_newcomer(const struct rank_setting *setting, int rank, int world_size,
                                int local_size) {
    char **env = NULL;
    set(&env, "RANK", "%d", rank);
    set(&env, "WORLD_SIZE", "%d", MAX(world_size, rank + 1));
    set(&env, "LOCAL_RANK", "0");
    set(&env, "LOCAL_WORLD_SIZE", "%d", local_size);
    set_threads(&env, setting, local_size);
    return env;
}

char **environment_for_rank(const struct rank_setting *setting) {
    const Wire__Start *start = setting->start;
    int rank = start->first_rank + setting->local_rank;
    const struct {
        const char *name;
        int value;
    } numbers[] = {
        {"RANK", rank},
        {"ROLE_RANK", start->role_world_size ? start->role_first_rank + setting->local_rank : rank},
        {"WORLD_SIZE", start->world_size},
        {"ROLE_WORLD_SIZE", start->role_world_size ?: start->world_size},
        {"LOCAL_RANK", setting->local_rank},
        {"LOCAL_WORLD_SIZE", start->slots},
        {"GROUP_RANK", start->node_rank},
        {"NODE_RANK", start->node_rank},
        {"GROUP_WORLD_SIZE", start->node_count},
        {"MASTER_PORT", setting->store_port},
        {"MUSTER_GENERATION", start->generation},
        {"TORCHELASTIC_RESTART_COUNT", start->generation},
    };
    char **env = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        set(&env, numbers[i].name, "%d", numbers[i].value);
    set(&env, "MASTER_ADDR", "%s", start->store_address);
    if (setting->interface && !g_environ_getenv(setting->job_environment, "GLOO_SOCKET_IFNAME"))
        set(&env, "GLOO_SOCKET_IFNAME", "%s", setting->interface);
    set_threads(&env, setting, start->slots);
    set_for_deepspeed(&env, setting);
    return env;
}

bool environment_is_reserved(const char *name) {
    static const char *const names[] = {
        "RANK",        "WORLD_SIZE", "LOCAL_RANK",       "LOCAL_WORLD_SIZE",
        "GROUP_RANK",  "NODE_RANK",  "GROUP_WORLD_SIZE", "MASTER_ADDR",
        "MASTER_PORT", "ROLE_RANK",  "ROLE_WORLD_SIZE",  "CUDA_VISIBLE_DEVICES",
        NULL};
    return g_strv_contains(names, name);
}
