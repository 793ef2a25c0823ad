#include "os/library/load.h"

#include <dlfcn.h>
#include <errno.h>

/* Returns why it has failed, or NULL. */
static void *load(void *self) {
    const struct library *library = self;
    void *handle = dlopen(library->file, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return g_strdup(dlerror());
    for (size_t i = 0; library->names[i]; i++) {
        void *function = dlsym(handle, library->names[i]);
        if (!function)
            return g_strdup(dlerror());
        memcpy((char *)library->functions + i * sizeof function, &function, sizeof function);
    }
    return NULL;
}

int library_load(struct library *library, struct muster_error *err) {
    const char *failure = g_once(&library->once, load, library);
    if (failure)
        return muster_error_set(err, -ENOENT, "cannot load %.*s (%s); install %s",
                                (int)strcspn(library->file, "."), library->file, failure,
                                library->package);
    return 0;
}
