#include "worker/rank/binding.h"

#include <errno.h>
#include <glib.h>

#include "worker/exec/keeper.h"
#include "worker/machine/locality.h"

int binding_add_variable(char ***variables, struct gpus *all, const Wire__Prepare *prepare,
                         char *const *gpus, int slot, struct muster_error *err) {
    if (!prepare->spec->binds_to_numa)
        return 0;
    /* So that small jobs on one host do not all begin with the same node. */
    unsigned turn = prepare->job_id - 1 + (unsigned)slot;
    struct cpu_request request = {BINDING_NODE, gpus, MAX(prepare->spec->cpus_per_rank, 1), turn};
    g_autofree char *cpus = locality_choose_cpus(gpus_locality(all), &request, err);
    if (!cpus)
        return -ENODEV;
    *variables = g_environ_setenv(*variables, KEEPER_CPUS_VARIABLE, cpus, TRUE);
    return 0;
}
