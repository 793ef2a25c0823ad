#include "worker/warm/libraries.h"

#include <fcntl.h>
#include <glib.h>
#include <link.h>
#include <stdbool.h>
#include <unistd.h>

struct inventory {
    const char *own_folder; /* How a name begins that was found by way of $ORIGIN. */
    GString *paths;
    bool has_own;
};

static char *preload;

/* The system's are named too: the loader would first look for them by way of $ORIGIN, which for a
 * program that pip has removed is a folder in /tmp that anyone could make. */
static int add_library(struct dl_phdr_info *library, size_t size, void *self) {
    struct inventory *inventory = self;
    const char *path = library->dlpi_name;
    int fd = g_str_has_prefix(path, inventory->own_folder) ? open(path, O_PATH | O_CLOEXEC) : -1;
    inventory->has_own |= fd >= 0;
    if (fd >= 0)
        g_string_append_printf(inventory->paths, "/proc/%d/fd/%d ", getpid(), fd);
    else if (g_path_is_absolute(path))
        g_string_append_printf(inventory->paths, "%s ", path);
    return 0;
}

void libraries_hold(void) {
    g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
    if (preload || !program)
        return;
    g_autofree char *folder = g_path_get_dirname(program);
    g_autofree char *own_folder = g_strconcat(folder, "/", NULL);
    struct inventory inventory = {own_folder, g_string_new(NULL)};
    dl_iterate_phdr(add_library, &inventory);
    preload = g_string_free(inventory.paths, !inventory.has_own);
}

const char *libraries_to_preload(void) {
    return preload ?: "";
}
