#include "worker/machine/locality.h"

#include <errno.h>
#include <glib.h>
#include <hwloc.h>
#include <hwloc/glibc-sched.h>

#include "common/each.h"
#include "common/text.h"
#include "worker/machine/limits.h"

typedef struct hwloc_bitmap_s CpuSet;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CpuSet, hwloc_bitmap_free)

struct locality {
    const struct gpus *gpus;
    hwloc_topology_t machine; /* NULL until it is loaded. */
    int load_errno;
};

/* With the CPUs that a cgroup withholds, or GPUs beside those would seem to be beside none. */
static void load(struct locality *locality) {
    hwloc_topology_t machine;
    if (locality->machine || locality->load_errno)
        return;
    if (hwloc_topology_init(&machine) < 0)
        g_error("out of memory");
    hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED |
                                          HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    if (gpus_count(locality->gpus) > 0) {
        hwloc_topology_set_type_filter(machine, HWLOC_OBJ_BRIDGE, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
        hwloc_topology_set_type_filter(machine, HWLOC_OBJ_PCI_DEVICE,
                                       HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    }
    if (hwloc_topology_load(machine) == 0) {
        locality->machine = machine;
    } else {
        locality->load_errno = errno ?: EINVAL;
        hwloc_topology_destroy(machine);
    }
}

struct locality *locality_new(const struct gpus *gpus) {
    struct locality *locality = g_new(struct locality, 1);
    *locality = (struct locality){gpus};
    for (size_t i = 1; i < gpus_count(gpus); i++)
        if (gpus_at(gpus, i)->pci.is_known)
            load(locality);
    return locality;
}

void locality_free(struct locality *locality) {
    if (locality && locality->machine)
        hwloc_topology_destroy(locality->machine);
    g_free(locality);
}

static hwloc_obj_t find_device(const struct locality *locality, size_t index) {
    const struct pci_address *pci = &gpus_at(locality->gpus, index)->pci;
    if (!locality->machine || !pci->is_known)
        return NULL;
    return hwloc_get_pcidev_by_busid(locality->machine, pci->domain, pci->bus, pci->device, 0);
}

/* The smallest part of the machine that has both the GPU and CPUs; or NULL. */
static hwloc_obj_t find_home(const struct locality *locality, size_t index) {
    hwloc_obj_t part = find_device(locality, index);
    while (part && (!part->cpuset || hwloc_bitmap_iszero(part->cpuset)))
        part = part->parent;
    return part;
}

static hwloc_obj_t find_socket(hwloc_obj_t home) {
    hwloc_obj_t part = home;
    while (part && part->type != HWLOC_OBJ_PACKAGE)
        part = part->parent;
    return part ?: home;
}

static bool is_behind_bridge(hwloc_obj_t part) {
    return part->parent->type == HWLOC_OBJ_BRIDGE &&
           part->parent->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI;
}

struct gpu_location locality_of_gpu(const struct locality *locality, size_t index) {
    hwloc_obj_t home = find_home(locality, index), port = find_device(locality, index);
    if (!home)
        return (struct gpu_location){0};
    /* What is behind one root port reaches the rest of it without the processor. */
    while (is_behind_bridge(port))
        port = port->parent;
    return (struct gpu_location){find_socket(home)->gp_index + 1, home->gp_index + 1,
                                 port->gp_index + 1};
}

static CpuSet *allowed_cpus(const struct locality *locality) {
    cpu_set_t sets[LIMITS_CPUS_MAX / CPU_SETSIZE] = {0};
    CpuSet *allowed = hwloc_bitmap_alloc();
    sched_getaffinity(0, sizeof sets, sets);
    hwloc_cpuset_from_glibc_sched_affinity(locality->machine, allowed, sets, sizeof sets);
    return allowed;
}

static GPtrArray *cpu_sets_new(void) {
    return g_ptr_array_new_with_free_func((GDestroyNotify)hwloc_bitmap_free);
}

/* By the part at that depth that each is in. One that is in none stands alone. */
static GPtrArray *split_cpus(const struct locality *locality, const CpuSet *cpus, int depth) {
    GPtrArray *sets = cpu_sets_new();
    g_autoptr(CpuSet) left = hwloc_bitmap_dup(cpus);
    for (int cpu; (cpu = hwloc_bitmap_first(left)) >= 0;) {
        CpuSet *set = hwloc_bitmap_alloc();
        hwloc_bitmap_only(set, cpu);
        hwloc_obj_t part =
            hwloc_get_next_obj_covering_cpuset_by_depth(locality->machine, set, depth, NULL);
        if (part)
            hwloc_bitmap_and(set, part->cpuset, left);
        hwloc_bitmap_andnot(left, left, set);
        g_ptr_array_add(sets, set);
    }
    return sets;
}

/* Each node has a turn for every `cpus` that it has, and the first turns of all come first. */
static int add_node_in_turn(const struct locality *locality, const struct cpu_request *request,
                            CpuSet *ret, struct muster_error *err) {
    g_autoptr(CpuSet) allowed = allowed_cpus(locality);
    hwloc_bitmap_and(allowed, allowed, hwloc_get_root_obj(locality->machine)->cpuset);
    g_autoptr(GPtrArray) nodes = split_cpus(locality, allowed, HWLOC_TYPE_DEPTH_NUMANODE);
    g_autoptr(GPtrArray) turns = g_ptr_array_new();
    for (int cpus = request->cpus; cpus <= hwloc_bitmap_weight(allowed); cpus += request->cpus)
        FOR_EACH (CpuSet, node, nodes)
            if (hwloc_bitmap_weight(node) >= cpus)
                g_ptr_array_add(turns, node);
    if (turns->len == 0)
        return muster_error_set(err, -ENOSPC, "no NUMA node has %d CPU%s that muster may use",
                                request->cpus, plural(request->cpus));
    hwloc_bitmap_copy(ret, turns->pdata[request->turn % turns->len]);
    return 0;
}

/* A virtual machine may hide it, and a GPU's own node may have no CPUs. */
static bool is_beside_all_nodes(const struct locality *locality, hwloc_obj_t home) {
    g_autoptr(GPtrArray) nodes = split_cpus(locality, home->cpuset, HWLOC_TYPE_DEPTH_NUMANODE);
    return nodes->len > 1 &&
           hwloc_bitmap_isequal(home->cpuset, hwloc_get_root_obj(locality->machine)->cpuset);
}

/* A GPU's place among those that have its home. */
struct share {
    guint place, count;
};

static struct share share_of(const struct locality *locality, size_t index) {
    struct share share = {0};
    for (size_t i = 0; i < gpus_count(locality->gpus); i++) {
        bool shares = find_home(locality, i) == find_home(locality, index);
        share.count += shares;
        share.place += shares && i < index;
    }
    return share;
}

/* The first few get the cores that are left over. */
static guint first_core(guint cores, guint gpus, guint place) {
    return place * (cores / gpus) + MIN(place, cores % gpus);
}

static int keep_own_cores(const struct locality *locality, struct share share, CpuSet *cpus,
                          struct muster_error *err) {
    int depth = hwloc_get_type_or_below_depth(locality->machine, HWLOC_OBJ_CORE);
    g_autoptr(GPtrArray) cores = split_cpus(locality, cpus, depth);
    if (cores->len < share.count)
        return muster_error_set(err, -ENOSPC, "%u GPUs share %u core%s that muster may use",
                                share.count, cores->len, plural(cores->len));
    hwloc_bitmap_zero(cpus);
    for (guint i = first_core(cores->len, share.count, share.place);
         i < first_core(cores->len, share.count, share.place + 1); i++)
        hwloc_bitmap_or(cpus, cpus, cores->pdata[i]);
    return 0;
}

static int compare_sizes(const void *a, const void *b) {
    return hwloc_bitmap_weight(*(CpuSet *const *)b) - hwloc_bitmap_weight(*(CpuSet *const *)a);
}

static void keep_core_complex(const struct locality *locality, struct share share, CpuSet *cpus) {
    int depth = 0, depths = hwloc_topology_get_depth(locality->machine);
    while (depth < depths &&
           !hwloc_obj_type_is_dcache(hwloc_get_depth_type(locality->machine, depth)))
        depth++;
    if (depth == depths)
        return;
    g_autoptr(GPtrArray) complexes = split_cpus(locality, cpus, depth);
    g_ptr_array_sort(complexes, compare_sizes);
    hwloc_bitmap_copy(cpus, complexes->pdata[share.place % complexes->len]);
}

static int add_cpus_beside(const struct locality *locality, const char *id, enum binding binding,
                           CpuSet *ret, struct muster_error *err) {
    size_t index = 0, count = gpus_count(locality->gpus);
    while (index < count && !g_str_equal(gpus_at(locality->gpus, index)->id, id))
        index++;
    hwloc_obj_t home = index < count ? find_home(locality, index) : NULL;
    hwloc_obj_t part = home && binding == BINDING_SOCKET ? find_socket(home) : home;
    if (!home || is_beside_all_nodes(locality, home))
        return muster_error_set(err, -ENODEV, "it is not known which CPUs are beside GPU %s", id);
    g_autoptr(CpuSet) cpus = allowed_cpus(locality);
    hwloc_bitmap_and(cpus, cpus, part->cpuset);
    if (hwloc_bitmap_iszero(cpus))
        return muster_error_set(err, -ENOSPC, "muster may use none of the CPUs beside GPU %s", id);
    if (binding == BINDING_CORE_COMPLEX)
        keep_core_complex(locality, share_of(locality, index), cpus);
    if (binding == BINDING_EXCLUSIVE &&
        keep_own_cores(locality, share_of(locality, index), cpus, err) < 0)
        return -ENOSPC;
    hwloc_bitmap_or(ret, ret, cpus);
    return 0;
}

char *locality_choose_cpus(struct locality *locality, const struct cpu_request *request,
                           struct muster_error *err) {
    load(locality);
    if (!locality->machine)
        return muster_error_set(err, NULL, "hwloc cannot read this machine's layout: %s",
                                g_strerror(locality->load_errno));
    g_autoptr(CpuSet) cpus = hwloc_bitmap_alloc();
    if (!*request->gpus && add_node_in_turn(locality, request, cpus, err) < 0)
        return NULL;
    for (char *const *id = request->gpus; *id; id++)
        if (add_cpus_beside(locality, *id, request->binding, cpus, err) < 0)
            return NULL;
    int count = hwloc_bitmap_weight(cpus);
    if (count < request->cpus)
        return muster_error_set(err, NULL, "it needs %d CPUs, and muster may use %d beside GPU %s",
                                request->cpus, count, *request->gpus);
    size_t size = (size_t)hwloc_bitmap_list_snprintf(NULL, 0, cpus) + 1;
    char *list = g_malloc(size);
    hwloc_bitmap_list_snprintf(list, size, cpus);
    return list;
}
