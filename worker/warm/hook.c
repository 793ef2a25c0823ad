#include "worker/warm/hook.h"

#include <errno.h>
#include <glib.h>

#include "os/files.h"

/* The last is the one that Python looks for, so all are there if it is. */
static const struct {
    const char *name;
    size_t size;
    const unsigned char *text;
} sources[] = {
#include "worker/warm/sources.inc"
};

char *hook_install(const char *jobs_dir, struct muster_error *err) {
    g_autofree char *dir = g_build_filename(jobs_dir, "python", NULL);
    if (strchr(dir, ':')) {
        muster_error_format(err, "the agent's --state-dir has a colon in its path");
        return NULL;
    }
    g_autofree char *last = g_build_filename(dir, sources[G_N_ELEMENTS(sources) - 1].name, NULL);
    if (file_size(last) > 0)
        return g_steal_pointer(&dir);
    int r = folder_make(dir);
    for (size_t i = 0; r >= 0 && i < G_N_ELEMENTS(sources); i++) {
        g_autofree char *path = g_build_filename(dir, sources[i].name, NULL);
        r = file_replace_bytes(path, sources[i].text, sources[i].size);
    }
    if (r >= 0)
        return g_steal_pointer(&dir);
    muster_error_errno(err, -r, "cannot write to %s", dir);
    return NULL;
}
