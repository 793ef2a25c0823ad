#include "worker/machine/gpu_list.h"

#include <errno.h>
#include <glib.h>

#define ID_CHARACTERS G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "-_./:"

int gpu_entry_index(const char *entry) {
    guint64 index;
    return g_ascii_string_to_unsigned(entry, 10, 0, INT_MAX, &index, NULL) ? (int)index : -1;
}

/* CUDA stops at any entry that it does not understand. These are the ones written on purpose;
 * Slurm sets NoDevFiles in a job without GPUs. */
static bool ends_list(const char *entry) {
    return (entry[0] == '-' && gpu_entry_index(entry + 1) > 0) ||
           g_ascii_strcasecmp(entry, "none") == 0 || g_str_equal(entry, "NoDevFiles");
}

static bool is_well_formed(const char *entry, bool allows_names) {
    if (gpu_entry_index(entry) >= 0)
        return true;
    if (entry[strspn(entry, ID_CHARACTERS)] != '\0')
        return false;
    if (g_str_has_prefix(entry, "GPU-") || g_str_has_prefix(entry, "MIG-"))
        return entry[strlen("GPU-")] != '\0';
    return allows_names && g_ascii_isalpha(entry[0]) && g_ascii_strcasecmp(entry, "all") != 0;
}

static bool is_same_entry(const char *a, const char *b) {
    int index = gpu_entry_index(a);
    return index >= 0 ? index == gpu_entry_index(b) : g_ascii_strcasecmp(a, b) == 0;
}

int gpu_list_parse(const char *text, bool allows_names, char ***ret_entries,
                   struct muster_error *err) {
    g_auto(GStrv) parts = g_strsplit(text, ",", -1);
    g_autoptr(GStrvBuilder) entries = g_strv_builder_new();
    for (size_t i = 0; parts[i]; i++) {
        const char *entry = g_strstrip(parts[i]);
        if (ends_list(entry) || (!entry[0] && !parts[i + 1]))
            break;
        if (!is_well_formed(entry, allows_names))
            return muster_error_set(err, -EINVAL,
                                    "\"%s\" is not a GPU; list indices, GPU-<uuid> or MIG-<uuid>, "
                                    "with commas between them",
                                    entry);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (is_same_entry(parts[earlier], entry))
                return muster_error_set(err, -EINVAL, "%s is listed twice", entry);
        g_strv_builder_add(entries, entry);
    }
    *ret_entries = g_strv_builder_end(entries);
    return 0;
}
