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

void devices_show_all(char ***env, char **all, char **own, guint slot) {
    g_autoptr(GPtrArray) list = g_ptr_array_new();
    for (char **gpu = all; *gpu; gpu++)
        if (!g_strv_contains((const char *const *)own, *gpu))
            g_ptr_array_add(list, *gpu);
    guint each = g_strv_length(own), first = slot * each;
    for (guint i = 0; i < each; i++)
        g_ptr_array_insert(list, (int)(first + i), own[i]);
    g_ptr_array_add(list, NULL);
    g_autofree char *visible = g_strjoinv(",", (char **)list->pdata);
    *env = g_environ_setenv(*env, "CUDA_VISIBLE_DEVICES", visible, TRUE);
    set_number(env, "MUSTER_DEVICE", first);
    set_number(env, "MUSTER_DEVICE_COUNT", each);
}

void devices_add_variables(char ***env, const Wire__JobSpec *spec, char **all, char **own,
                           bool is_in_place) {
    if (!*own) {
        *env = g_environ_setenv(*env, "CUDA_VISIBLE_DEVICES", "", TRUE);
        return;
    }
    bool is_private = devices_are_private(spec, all);
    guint index = 0, each = g_strv_length(own);
    while (!g_str_equal(all[index], *own))
        index++;
    guint slot = MIN(index / each, g_strv_length(all) / each - 1);
    devices_show_all(env, is_private ? own : all, own, is_private ? 0 : slot);
    /* So that set_device(LOCAL_RANK) finds a newcomer's device, though survivors keep theirs. */
    if (is_in_place)
        set_number(env, "LOCAL_RANK", slot);
}

bool devices_hide_local_rank(char **env) {
    const char *visible = g_environ_getenv(env, "CUDA_VISIBLE_DEVICES");
    return visible && g_str_has_prefix(visible, "MIG-") &&
           g_strcmp0(g_environ_getenv(env, "LOCAL_RANK"), "0") != 0;
}
