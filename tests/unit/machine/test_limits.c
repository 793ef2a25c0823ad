#include <sched.h>

#include "tests/unit/machine/files.h"
#include "worker/machine/limits.h"

#define V2 "30 24 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
#define V1(top)                                                                                    \
    "31 24 0:27 " top " /cg/cpuset rw - cgroup cgroup rw,cpuset\n"                                 \
    "32 24 0:28 " top " /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"                               \
    "33 24 0:29 " top " /cg/memory rw - cgroup cgroup rw,memory\n"

struct row {
    const char *name, *cgroup, *mounts;
    struct {
        const char *path, *text;
    } files[3];
    int expected;
};

static int affinity;

/* Takes the place of the C library's, so that quotas show on a test machine of any size. */
int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set) {
    CPU_ZERO_S(size, set);
    for (int cpu = 0; cpu < affinity; cpu++)
        CPU_SET_S(2 * (size_t)cpu, size, set);
    return 0;
}

static char *make_root(const struct row *row) {
    char *root = scratch_new();
    scratch_write(root, "proc/self/cgroup", row->cgroup);
    scratch_write(root, "proc/self/mountinfo", row->mounts);
    for (size_t i = 0; i < G_N_ELEMENTS(row->files) && row->files[i].path; i++)
        scratch_write(root, row->files[i].path, row->files[i].text);
    return root;
}

static const struct row quota_rows[] = {
    {"no cgroups", "", "", {{0}}, 16},
    {"nonsense", "0\n::\n", "1 - cgroup2\n - cgroup\n", {{0}}, 16},
    {"v2 without a quota", "0::/a\n", V2, {{"cg/a/cpu.max", "max 100000\n"}}, 16},
    {"rounded down", "0::/a\n", V2, {{"cg/a/cpu.max", "350000 100000\n"}}, 3},
    {"at least one", "0::/a\n", V2, {{"cg/a/cpu.max", "10000 100000\n"}}, 1},
    {"affinity is tighter", "0::/a\n", V2, {{"cg/a/cpu.max", "6400 100\n"}}, 16},
    {"zero period", "0::/a\n", V2, {{"cg/a/cpu.max", "100 0\n"}}, 16},
    {"tightest ancestor",
     "0::/a/b:c/d\n",
     V2,
     {{"cg/a/b:c/d/cpu.max", "800 100"}, {"cg/a/b:c/cpu.max", "400 100"}, {"cg/a/cpu.max", "6 1"}},
     4},
    {"cgroup namespace", "0::/\n", V2, {{"cg/cpu.max", "200 100\n"}}, 2},
    {"the host's path", "0::/pods/x\n", V2, {{"cg/cpu.max", "200 100\n"}}, 2},
    {"outside the namespace", "0::/../x\n", V2, {{"cg/cpu.max", "5 1"}, {"x/cpu.max", "1 1"}}, 5},
    {"a space in the mount point",
     "0::/\n",
     "30 24 0:26 / /c\\040g rw - cgroup2 none rw\n",
     {{"c g/cpu.max", "200 100\n"}},
     2},
    {"the mount that holds us",
     "0::/ab\n",
     "29 24 0:26 /a /other rw - cgroup2 none rw\n" V2,
     {{"other/cpu.max", "1 1"}, {"cg/ab/cpu.max", "7 1"}},
     7},
    {"v1 beside v2",
     "3:cpuset:/z\n2:cpu,cpuacct:/a\n0::/\n",
     V2 V1("/"),
     {{"cg/cpu/a/cpu.cfs_quota_us", "300\n"}, {"cg/cpu/a/cpu.cfs_period_us", "50\n"}},
     6},
    {"v1 without a quota",
     "2:cpu,cpuacct:/\n",
     V1("/"),
     {{"cg/cpu/cpu.cfs_quota_us", "-1\n"}, {"cg/cpu/cpu.cfs_period_us", "50\n"}},
     16},
    {"v1 inside a container",
     "2:cpu,cpuacct:/docker/x/job\n",
     V1("/docker/x"),
     {{"cg/cpu/job/cpu.cfs_quota_us", "100\n"}, {"cg/cpu/job/cpu.cfs_period_us", "50\n"}},
     2},
};

static void test_cpu_quota(void **state) {
    affinity = 16;
    for (size_t i = 0; i < G_N_ELEMENTS(quota_rows); i++) {
        char *root = make_root(&quota_rows[i]);
        int got = limits_cpu_count(root);
        scratch_free(root);
        if (got != quota_rows[i].expected)
            fail_msg("%s: %d CPUs, want %d", quota_rows[i].name, got, quota_rows[i].expected);
    }
}

static void test_affinity_beyond_1024_cpus(void **state) {
    affinity = 1500;
    char *root = scratch_new();
    assert_int_equal(limits_cpu_count(root), 1500);
    scratch_free(root);
}

static void test_oom_kills(void **state) {
    static const struct row rows[] = {
        {"unknown", "0::/a\n", V2, {{0}}, 0},
        {"v2", "0::/a\n", V2, {{"cg/a/memory.events", "oom 9\noom_kill 3\noom_group_kill 1\n"}}, 3},
        {"nearest ancestor with the controller",
         "0::/a/b\n",
         V2,
         {{"cg/a/memory.events", "oom_kill 2\n"}, {"cg/memory.events", "oom_kill 8\n"}},
         2},
        {"v1",
         "4:memory:/a\n0::/\n",
         V2 V1("/"),
         {{"cg/memory/a/memory.oom_control", "oom_kill_disable 1\nunder_oom 0\noom_kill 5\n"}},
         5},
        {"v1 on a kernel that does not count",
         "4:memory:/\n",
         V1("/"),
         {{"cg/memory/memory.oom_control", "oom_kill_disable 1\nunder_oom 0\n"}},
         0},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        char *root = make_root(&rows[i]);
        int got = (int)limits_oom_kills(root);
        scratch_free(root);
        if (got != rows[i].expected)
            fail_msg("%s: %d kills, want %d", rows[i].name, got, rows[i].expected);
    }
}

static void test_oom_kills_follow_the_counter_and_the_process(void **state) {
    char *root = make_root(&(struct row){.cgroup = "0::/a\n", .mounts = V2});
    scratch_write(root, "cg/a/memory.events", "oom_kill 1\n");
    scratch_write(root, "cg/b/memory.events", "oom_kill 7\n");
    assert_int_equal(limits_oom_kills(root), 1);
    scratch_write(root, "cg/a/memory.events", "oom_kill 2\n");
    assert_int_equal(limits_oom_kills(root), 2);
    scratch_write(root, "proc/self/cgroup", "0::/b\n");
    assert_int_equal(limits_oom_kills(root), 7);
    scratch_free(root);
}

static void test_memory(void **state) {
    static const struct row rows[] = {
        {"no limit", "0::/a\n", V2, {{"cg/a/memory.max", "max\n"}}, 8192},
        {"v2, without the page cache",
         "0::/a\n",
         V2,
         {{"cg/a/memory.max", "4096\n"},
          {"cg/a/memory.current", "4000\n"},
          {"cg/a/memory.stat", "anon 1\ninactive_file 1000\nactive_file 500\n"}},
         1596},
        {"an ancestor over its limit",
         "0::/a/b\n",
         V2,
         {{"cg/a/memory.max", "4096\n"}, {"cg/a/memory.current", "5000\n"}},
         0},
        {"v1",
         "4:memory:/\n",
         V1("/"),
         {{"cg/memory/memory.limit_in_bytes", "4096\n"},
          {"cg/memory/memory.usage_in_bytes", "4000\n"},
          {"cg/memory/memory.stat", "x 0\ninactive_file 1\ntotal_inactive_file 100\n"}},
         196},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        char *root = make_root(&rows[i]);
        scratch_write(root, "proc/meminfo", "MemTotal: 16 kB\nMemFree: 1 kB\nMemAvailable: 8 kB\n");
        int got = (int)limits_memory(root).available;
        scratch_free(root);
        if (got != rows[i].expected)
            fail_msg("%s: %d bytes, want %d", rows[i].name, got, rows[i].expected);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_cpu_quota),
        cmocka_unit_test(test_affinity_beyond_1024_cpus),
        cmocka_unit_test(test_memory),
        cmocka_unit_test(test_oom_kills),
        cmocka_unit_test(test_oom_kills_follow_the_counter_and_the_process),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
