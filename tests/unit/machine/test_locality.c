/* Where GPUs are, and which CPUs ranks get, on hwloc's synthetic machines. */
#include <hwloc.h>
#include <sched.h>

#include "tests/unit/machine/files.h"
#include "worker/machine/locality.h"

/* Node n has CPUs 16n to 16n+15. A core has two, and a cache eight. */
#define FOUR_NODES "pack:2 numa:2 l3:2 core:4 pu:2"
/* GPUs a and b share a PCI switch, and c is beside them on node 0. d is on node 1, and e on 3. */
#define GPUS "GPU-a:bus=3,GPU-b:bus=4,GPU-c:bus=5,GPU-d:bus=17,GPU-e:bus=49"

#define HOST_BRIDGE(buses, inside)                                                                 \
    "<object type=\"Bridge\" bridge_type=\"0-1\" depth=\"0\" bridge_pci=\"0000:[" buses            \
    "]\">" inside "</object>"
#define BRIDGE(address, buses, inside)                                                             \
    "<object type=\"Bridge\" bridge_type=\"1-1\" depth=\"1\" bridge_pci=\"0000:[" buses            \
    "]\" pci_busid=\"0000:" address ".0\" pci_type=\"0604 [0000:0000] [0000:0000] 00\">" inside    \
    "</object>"
#define GPU(bus)                                                                                   \
    "<object type=\"PCIDev\" pci_busid=\"0000:" bus                                                \
    ":00.0\" pci_type=\"0302 [10de:2330] [0000:0000] 00\"/>"
#define PORT(address, bus) BRIDGE(address, bus "-" bus, GPU(bus))
#define SWITCH BRIDGE("01:00", "02-04", PORT("02:00", "03") PORT("02:01", "04"))

static const char *const devices_by_node[] = {
    HOST_BRIDGE("00-05", BRIDGE("00:01", "01-04", SWITCH) PORT("00:02", "05")),
    HOST_BRIDGE("10-11", PORT("10:01", "11")),
    "",
    HOST_BRIDGE("30-31", PORT("30:01", "31")),
};

static const char *affinity;

/* Takes the place of the C library's, so that this process seems to be on that machine. */
int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set) {
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    hwloc_bitmap_list_sscanf(cpus, affinity ?: "0-2047");
    CPU_ZERO_S(size, set);
    for (int cpu = -1; (cpu = hwloc_bitmap_next(cpus, cpu)) >= 0;)
        CPU_SET_S(cpu, size, set);
    hwloc_bitmap_free(cpus);
    return 0;
}

/* A synthetic machine has no devices, so they are put into its XML. `cpus` are those that exist. */
static char *describe_machine(const char *synthetic, const char *cpus) {
    hwloc_topology_t machine;
    hwloc_topology_init(&machine);
    assert_int_equal(hwloc_topology_set_synthetic(machine, synthetic), 0);
    assert_int_equal(hwloc_topology_load(machine), 0);
    hwloc_bitmap_t kept = hwloc_bitmap_alloc();
    hwloc_bitmap_list_sscanf(kept, cpus ?: "0-2047");
    assert_int_equal(hwloc_topology_restrict(machine, kept, 0), 0);
    char *exported;
    assert_int_equal(hwloc_topology_export_xmlbuffer(machine, &exported, &(int){0}, 0), 0);
    GString *xml = g_string_new(exported);
    for (size_t node = 0; node < G_N_ELEMENTS(devices_by_node); node++) {
        g_autofree char *tag = g_strdup_printf("<object type=\"NUMANode\" os_index=\"%zu\"", node);
        const char *at = strstr(xml->str, tag);
        if (at)
            g_string_insert(xml, at - xml->str, devices_by_node[node]);
    }
    hwloc_free_xmlbuffer(machine, exported);
    hwloc_bitmap_free(kept);
    hwloc_topology_destroy(machine);
    return g_string_free(xml, FALSE);
}

struct host {
    char *folder;
    struct gpus *gpus;
    struct locality *locality;
};

static struct host host_open(const char *synthetic, const char *cpus, const char *gpus) {
    struct host host = {scratch_new()};
    g_autofree char *xml = describe_machine(synthetic, cpus);
    g_autofree char *path = g_build_filename(host.folder, "machine.xml", NULL);
    scratch_write(host.folder, "machine.xml", xml);
    g_setenv("HWLOC_XMLFILE", path, TRUE);
    g_setenv("NVML_STANDIN_GPUS", gpus, TRUE);
    host.gpus = gpus_probe(NULL, NULL, &(struct muster_error){0});
    host.locality = gpus_locality(host.gpus);
    return host;
}

static void host_close(struct host host) {
    gpus_free(host.gpus);
    scratch_free(host.folder);
}

static void test_gpus_share_sockets_nodes_and_switches(void **state) {
    struct host host = host_open(FOUR_NODES, NULL, GPUS ",GPU-f,GPU-g:bus=99");
    /* For each GPU, the first that has the same. */
    char sockets[6] = "", nodes[6] = "", switches[6] = "";
    for (int i = 0; i < 5; i++) {
        struct gpu_location own = locality_of_gpu(host.locality, i);
        assert_true(own.socket && own.numa_node && own.pci_switch);
        for (int other = i; other >= 0; other--) {
            struct gpu_location its = locality_of_gpu(host.locality, other);
            if (its.socket == own.socket)
                sockets[i] = "abcde"[other];
            if (its.numa_node == own.numa_node)
                nodes[i] = "abcde"[other];
            if (its.pci_switch == own.pci_switch)
                switches[i] = "abcde"[other];
        }
    }
    assert_string_equal(sockets, "aaaae");
    assert_string_equal(nodes, "aaade");
    assert_string_equal(switches, "aacde");
    assert_int_equal(locality_of_gpu(host.locality, 5).pci_switch, 0);
    assert_int_equal(locality_of_gpu(host.locality, 6).pci_switch, 0);
    host_close(host);
}

struct row {
    const char *name;
    enum binding binding;
    const char *ranks;    /* Each one's GPUs, or "-" for none. */
    const char *expected; /* Each one's CPUs, or why it has none. */
    const char *affinity, *machine, *existing_cpus, *gpus;
    int cpus;
};

static void check(const struct row *row) {
    affinity = row->affinity;
    struct host host = host_open(row->machine ?: FOUR_NODES, row->existing_cpus, row->gpus ?: GPUS);
    g_auto(GStrv) ranks = g_strsplit(row->ranks, " ", -1);
    g_autoptr(GString) got = g_string_new(NULL);
    for (unsigned i = 0; ranks[i]; i++) {
        g_auto(GStrv) ids = g_strsplit(*ranks[i] == '-' ? "" : ranks[i], ",", -1);
        struct cpu_request request = {row->binding, ids, row->cpus ?: 1, i};
        struct muster_error err;
        g_autofree char *cpus = locality_choose_cpus(host.locality, &request, &err);
        g_string_append_printf(got, "%s%s", i ? " " : "", cpus ?: err.message);
    }
    if (!g_str_equal(got->str, row->expected))
        fail_msg("%s: got \"%s\"", row->name, got->str);
    host_close(host);
    affinity = NULL;
}

#define ALL "GPU-a GPU-b GPU-c GPU-d GPU-e"

static void test_each_of_torchruns_modes(void **state) {
    static const struct row rows[] = {
        {"node", BINDING_NODE, ALL, "0-15 0-15 0-15 16-31 48-63"},
        {"socket", BINDING_SOCKET, ALL, "0-31 0-31 0-31 0-31 32-63"},
        {"whole cores, the odd ones first", BINDING_EXCLUSIVE, ALL, "0-5 6-11 12-15 16-31 48-63"},
        {"caches in turn", BINDING_CORE_COMPLEX, ALL, "0-7 8-15 0-7 16-23 48-55"},
        {"the largest cache first", BINDING_CORE_COMPLEX, "GPU-a GPU-b", "8-15 6-7", "6-63"},
        {"no caches", BINDING_CORE_COMPLEX, "GPU-a GPU-d", "0-1 2-3", NULL, "pack:2 [numa] pu:2"},
        {"threads that are numbered apart", BINDING_EXCLUSIVE, "GPU-a GPU-b GPU-c", "0,3 1,4 2,5",
         NULL, "pack:1 [numa] core:3 pu:2(indexes=0,3,1,4,2,5)"},
        {"too few cores", BINDING_EXCLUSIVE, "GPU-a", "3 GPUs share 2 cores that muster may use",
         "0-3"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        check(&rows[i]);
}

static void test_odd_machines_and_ranks(void **state) {
    static const struct row rows[] = {
        {"several GPUs", BINDING_NODE, "GPU-a,GPU-e", "0-15,48-63"},
        {"MIG", BINDING_NODE, "MIG-d-0 MIG-d-1", "16-31 16-31", .gpus = "GPU-d:bus=17:mig=2"},
        {"only allowed CPUs", BINDING_NODE, "GPU-a GPU-d", "4-5,9 20", "4-5,9,20,40"},
        {"none allowed", BINDING_NODE, "GPU-e", "muster may use none of the CPUs beside GPU GPU-e",
         "0-47"},
        {"fewer than its threads", BINDING_NODE, "GPU-a",
         "it needs 4 CPUs, and muster may use 2 beside GPU GPU-a", "14-63", .cpus = 4},
        {"a node without CPUs", BINDING_NODE, "GPU-e", "32-47", .existing_cpus = "0-47"},
        {"a socket without CPUs", BINDING_NODE, "GPU-e",
         "it is not known which CPUs are beside GPU GPU-e", .existing_cpus = "0-31"},
        {"no PCI address", BINDING_NODE, "GPU-x", "it is not known which CPUs are beside GPU GPU-x",
         .gpus = "GPU-x"},
        {"one node", BINDING_NODE, "GPU-a", "0-3", NULL, "pack:1 [numa] core:4 pu:1"},
        {"beyond 1,024 CPUs", BINDING_NODE, "GPU-d", "600-1199", NULL, "pack:2 [numa] pu:600"},
        {"no GPUs: in turn", BINDING_NODE, "- - - - -", "0-15 16-31 32-47 48-63 0-15", .gpus = ""},
        {"by the CPUs that each has", BINDING_NODE, "- - - - -", "10-15 16-17 10-15 10-15 10-15",
         "10-17", .gpus = "", .cpus = 2},
        {"larger than a node", BINDING_NODE, "-", "no NUMA node has 17 CPUs that muster may use",
         .cpus = 17},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        check(&rows[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_gpus_share_sockets_nodes_and_switches),
        cmocka_unit_test(test_each_of_torchruns_modes),
        cmocka_unit_test(test_odd_machines_and_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
