#include "worker/frameworks/deepspeed.h"

#include <glib.h>

#include "os/files.h"

#define SHARED_MEMORY "/dev/shm"

void deepspeed_remove_buffers(const char *store_address, uint16_t store_port) {
    g_auto(GStrv) names = NULL;
    if (folder_list(SHARED_MEMORY, &names) < 0)
        return;
    /* The user's id comes first, and the rank last. */
    g_autofree char *pattern =
        g_strdup_printf("deepspeed_allreduce_buffer_*_%s_%u_*", store_address, store_port);
    for (char **name = names; *name; name++) {
        if (!g_pattern_match_simple(pattern, *name))
            continue;
        g_autofree char *path = g_build_filename(SHARED_MEMORY, *name, NULL);
        file_remove(path);
    }
}
