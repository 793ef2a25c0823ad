#include "worker/rank/devices.h"

#include <glib.h>

static void set_number(char ***env, const char *name, guint number) {
    g_autofree char *value = g_strdup_printf("%u", number);
    *env = g_environ_setenv(*env, name, value, TRUE);
}

bool devices_include_mig(char *const *ids) {
    for (; *ids; ids++)
        if (g_str_has_prefix(*ids, "MIG-"))
            return true;
    return false;
}

bool devices_are_private(const Wire__JobSpec *spec, char *const *all) {
    return spec->gpus_are_private || devices_include_mig(all);
}

void devices_add_variables(char ***env, const Wire__JobSpec *spec, char **all, char **own,
                           bool is_in_place) {
    bool is_private = devices_are_private(spec, all);
    char **visible = is_private || !*own ? own : all;
    g_autofree char *list = g_strjoinv(",", visible);
    *env = g_environ_setenv(*env, "CUDA_VISIBLE_DEVICES", list, TRUE);
    if (!*own)
        return;
    guint index = 0;
    while (!g_str_equal(all[index], *own))
        index++;
    set_number(env, "MUSTER_DEVICE", is_private ? 0 : index);
    /* --gpu-visibility host promises that set_device(LOCAL_RANK) finds the rank's device. That
     * holds for a newcomer too, until it joins, though survivors keep their GPUs. */
    if (is_private && !spec->gpus_are_private)
        set_number(env, "LOCAL_RANK", 0);
    else if (is_in_place)
        set_number(env, "LOCAL_RANK", index / g_strv_length(own));
}
