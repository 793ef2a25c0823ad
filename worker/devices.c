#include "worker/devices.h"

#include <glib.h>

static void set_number(char ***env, const char *name, guint number) {
    g_autofree char *value = g_strdup_printf("%u", number);
    *env = g_environ_setenv(*env, name, value, TRUE);
}

void devices_add_variables(char ***env, const Wire__JobSpec *spec, char **all, char **own,
                           bool is_in_place) {
    char **visible = spec->gpus_are_private || !*own ? own : all;
    g_autofree char *list = g_strjoinv(",", visible);
    *env = g_environ_setenv(*env, "CUDA_VISIBLE_DEVICES", list, TRUE);
    if (!*own)
        return;
    guint index = 0;
    while (!g_str_equal(all[index], *own))
        index++;
    set_number(env, "MUSTER_DEVICE", spec->gpus_are_private ? 0 : index);
    /* Survivors keep their GPUs, so until it joins, this is what set_device(LOCAL_RANK) needs. */
    if (is_in_place)
        set_number(env, "LOCAL_RANK", index / g_strv_length(own));
}
