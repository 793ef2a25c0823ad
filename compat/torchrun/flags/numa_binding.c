#include "compat/torchrun/flags/numa_binding.h"

#include <errno.h>

#include "os/log.h"
#include "worker/machine/gpus.h"
#include "worker/machine/locality.h"

static const char *const modes[] = {
    [BINDING_NODE] = "node",
    [BINDING_SOCKET] = "socket",
    [BINDING_EXCLUSIVE] = "exclusive",
    [BINDING_CORE_COMPLEX] = "core-complex",
};

static void choose_cpus(GPtrArray *cpus, struct gpus *gpus, enum binding binding) {
    struct locality *locality = gpus_locality(gpus);
    size_t count = MIN(cpus->len, gpus_count(gpus));
    for (size_t i = 0; i < count; i++) {
        struct muster_error err;
        struct cpu_request request = {binding, (char *[]){gpus_at(gpus, i)->id, NULL}, 1};
        if (!(cpus->pdata[i] = locality_choose_cpus(locality, &request, &err)))
            log_line("--numa-binding: local rank %zu is not pinned, because %s", i, err.message);
    }
    if (count == 0)
        log_line("--numa-binding: no rank is pinned, because there is no NVIDIA GPU to be beside");
    else if (count < cpus->len)
        log_line("--numa-binding: local ranks from %zu on are not pinned, because they have no "
                 "NVIDIA GPU to be beside",
                 count);
}

int numa_binding_read(const char *mode, int nproc, GPtrArray **ret_cpus, struct muster_error *err) {
    if (!mode)
        return 0;
    size_t binding = 0;
    while (binding < G_N_ELEMENTS(modes) && !g_str_equal(modes[binding], mode))
        binding++;
    if (binding == G_N_ELEMENTS(modes))
        return muster_error_set(
            err, -EINVAL, "--numa-binding: '%s' is not node, socket, exclusive or core-complex",
            mode);
    *ret_cpus = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_set_size(*ret_cpus, nproc);
    struct muster_error why;
    struct gpus *gpus = gpus_probe(NULL, g_getenv("CUDA_VISIBLE_DEVICES"), &why);
    if (gpus)
        choose_cpus(*ret_cpus, gpus, binding);
    else
        log_line("--numa-binding: no rank is pinned, because of %s", why.message);
    gpus_free(gpus);
    return 0;
}
