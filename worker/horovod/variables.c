/* What a Horovod worker finds in its environment. */
#include "os/files.h"
#include "worker/horovod/internal.h"
#include "worker/rank/devices.h"

/* In the order in which Horovod reads them from an answer. */
static const char *const place_names[] = {
    "HOROVOD_RANK",       "HOROVOD_SIZE",       "HOROVOD_LOCAL_RANK",
    "HOROVOD_LOCAL_SIZE", "HOROVOD_CROSS_RANK", "HOROVOD_CROSS_SIZE",
};

static const struct {
    const char *name;
    const unsigned char *text;
} hook[] = {
#include "worker/horovod/hook.inc"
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

static void install_hook(struct tenant *tenant) {
    g_autofree char *folder = g_build_filename(tenant->dir, "horovod", NULL);
    g_autofree char *path = g_build_filename(folder, "sitecustomize.py", NULL);
    tenant->horovod_lacks_hook = strchr(folder, ':') || folder_make(folder) < 0 ||
                                 file_replace(path, (const char *)hook->text) < 0;
    if (!tenant->horovod_lacks_hook)
        prepend(&tenant->env, "PYTHONPATH", folder, ":");
}

void horovod_prepare(struct tenant *tenant) {
    char ***env = &tenant->env;
    g_autofree char *host = g_strdup(tenant->agent->options->name);
    set(env, "HOROVOD_HOSTNAME", g_strdelimit(host, ":/# ?%", '_'));
    set(env, "HOROVOD_CONTROLLER", "gloo");
    set(env, "HOROVOD_CPU_OPERATIONS", "gloo");
    set(env, "HOROVOD_GLOO_RENDEZVOUS_ADDR", "127.0.0.1");
    if (!tenant->job->spec->horovod_is_static)
        set(env, "HOROVOD_ELASTIC", "1");
    /* A worker registers through urllib. */
    if (g_environ_getenv(*env, "http_proxy") || g_environ_getenv(*env, "HTTP_PROXY")) {
        bool has_capitals =
            !g_environ_getenv(*env, "no_proxy") && g_environ_getenv(*env, "NO_PROXY");
        prepend(env, has_capitals ? "NO_PROXY" : "no_proxy", "127.0.0.1", ",");
    }
    install_hook(tenant);
}

/* Survivors come first on their host, and then those that began ahead of their places, in order. */
static int expected_local_rank(const struct occupant *occupant) {
    if (occupant->resident->local_rank >= 0)
        return occupant->resident->local_rank;
    int others = 0;
    FOR_EACH (struct resident, resident, occupant->tenant->tenancy.residents)
        others += resident != occupant->resident && resident->has_begun && !resident->is_killed &&
                  resident->state < RESIDENT_EXITED && resident->membership != MEMBERSHIP_ENDED;
    return others;
}

/* Scripts choose their GPU by hvd.local_rank(), and survivors need not be on the first ones. So
 * each process has its own GPUs listed where its script will look. */
static void arrange_gpus(char ***variables, struct horovod_worker *worker) {
    const struct occupant *occupant = worker->occupant;
    char **own = occupant->resident->gpus;
    char **all = tenancy_gpus(&occupant->tenant->tenancy);
    if (!*own || devices_are_private(occupant->tenant->job->spec, all))
        return;
    g_autoptr(GPtrArray) list = g_ptr_array_new();
    for (char **gpu = all; *gpu; gpu++)
        if (!g_strv_contains((const char *const *)own, *gpu))
            g_ptr_array_add(list, *gpu);
    int each = (int)g_strv_length(own);
    worker->device_index = MIN(expected_local_rank(occupant), (int)list->len / each);
    for (int i = 0; i < each; i++)
        g_ptr_array_insert(list, worker->device_index * each + i, own[i]);
    g_ptr_array_add(list, NULL);
    g_autofree char *visible = g_strjoinv(",", (char **)list->pdata);
    set(variables, "CUDA_VISIBLE_DEVICES", visible);
    set_number(variables, "MUSTER_DEVICE", worker->device_index * each);
    set_number(variables, "LOCAL_RANK", worker->device_index);
}

void variables_add_own(char ***variables, struct horovod_worker *worker) {
    set_number(variables, "HOROVOD_GLOO_RENDEZVOUS_PORT", worker->port);
    if (worker->occupant->tenant->job->spec->horovod_picks_gpus)
        *variables = g_environ_unsetenv(*variables, "CUDA_VISIBLE_DEVICES");
    else
        arrange_gpus(variables, worker);
}

char *variables_describe_place(const struct occupant *occupant) {
    const struct tenant *tenant = occupant->tenant;
    const Wire__Start *start = tenant->start;
    int local = occupant->resident->local_rank, home = occupant->resident->home_rank;
    if (local < 0)
        return g_strdup_printf("%d,%d,%d,%d,0,1", home, home + 1, expected_local_rank(occupant),
                               tenant->tenancy.wanted);
    /* A coordinator that sends none is taken to have hosts of one size. */
    bool is_told = (size_t)local < MIN(start->n_cross_ranks, start->n_cross_sizes);
    return g_strdup_printf("%d,%d,%d,%d,%d,%d", start->first_rank + local, start->world_size, local,
                           start->slots, is_told ? start->cross_ranks[local] : start->node_rank,
                           is_told ? start->cross_sizes[local] : start->node_count);
}

void variables_add_place(char ***variables, const struct occupant *occupant) {
    g_autofree char *place = variables_describe_place(occupant);
    g_auto(GStrv) numbers = g_strsplit(place, ",", -1);
    for (size_t i = 0; i < G_N_ELEMENTS(place_names); i++)
        set(variables, place_names[i], numbers[i]);
    const struct tenant *tenant = occupant->tenant;
    if (tenant->interface && !g_environ_getenv(tenant->env, "HOROVOD_GLOO_IFACE"))
        set(variables, "HOROVOD_GLOO_IFACE", tenant->interface);
}
