#include "worker/machine/limits.h"

#include <glib.h>
#include <sched.h>
#include <stdbool.h>

/* NULL if it cannot be read. */
static char *read_file(const char *dir, const char *name) {
    g_autofree char *path = g_build_filename(dir, name, NULL);
    char *text = NULL;
    return g_file_get_contents(path, &text, NULL, NULL) ? text : NULL;
}

static bool list_contains(const char *commas, const char *word) {
    g_auto(GStrv) words = g_strsplit(commas, ",", -1);
    return g_strv_contains((const char *const *)words, word);
}

/* Our path in the v1 hierarchy that has the controller, or failing that in v2; or NULL. */
static char *own_cgroup(const char *root, const char *controller, bool *ret_is_v1) {
    g_autofree char *text = read_file(root, "proc/self/cgroup");
    g_auto(GStrv) lines = g_strsplit(text ?: "", "\n", -1);
    char *path = NULL;
    *ret_is_v1 = false;
    for (char **line = lines; *line && !*ret_is_v1; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, ":", 3);
        if (g_strv_length(fields) < 3)
            continue;
        *ret_is_v1 = list_contains(fields[1], controller);
        if (*ret_is_v1 || !fields[1][0]) {
            g_free(path);
            path = g_strdup(fields[2]);
        }
    }
    return path;
}

/* A line of mountinfo is "ID PARENT DEVICE TOP MOUNT_POINT ... - TYPE SOURCE OPTIONS". Returns
 * its fields if it mounts the v1 hierarchy of the controller or, given NULL, the v2 one. */
static char **match_mount(const char *line, const char *v1_controller) {
    const char *separator = strstr(line, " - cgroup");
    if (!separator)
        return NULL;
    g_auto(GStrv) head = g_strsplit(line, " ", -1);
    g_auto(GStrv) tail = g_strsplit(separator + strlen(" - "), " ", -1);
    if (g_strv_length(head) < 5 || g_strv_length(tail) < 3)
        return NULL;
    bool is_v2 = g_str_equal(tail[0], "cgroup2");
    bool matches = v1_controller ? !is_v2 && list_contains(tail[2], v1_controller) : is_v2;
    return matches ? g_steal_pointer(&head) : NULL;
}

/* The rest of `path` after `top`, or NULL if it lies elsewhere. */
static const char *path_below(const char *path, const char *top) {
    size_t length = g_str_equal(top, "/") ? 0 : strlen(top);
    bool is_below = strncmp(path, top, length) == 0 && (!path[length] || path[length] == '/');
    return is_below && !g_str_has_prefix(path + length, "/..") ? path + length : NULL;
}

static void add_with_ancestors(GPtrArray *dirs, const char *mount_point, const char *below) {
    g_autofree char *rest = g_strdup(below);
    for (char *slash; (slash = strrchr(rest, '/')); *slash = '\0')
        if (slash[1])
            g_ptr_array_add(dirs, g_build_filename(mount_point, rest, NULL));
    g_ptr_array_add(dirs, g_strdup(mount_point));
}

/* The folders of our cgroup and of its visible ancestors, nearest first. A container may see the
 * host's path for its cgroup, and that very cgroup at the mount point. */
static GPtrArray *cgroup_dirs(const char *root, const char *controller) {
    GPtrArray *dirs = g_ptr_array_new_with_free_func(g_free);
    bool is_v1;
    g_autofree char *path = own_cgroup(root, controller, &is_v1);
    g_autofree char *mounts = path ? read_file(root, "proc/self/mountinfo") : NULL;
    if (!mounts)
        return dirs;
    g_auto(GStrv) lines = g_strsplit(mounts, "\n", -1);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = match_mount(*line, is_v1 ? controller : NULL);
        if (!fields)
            continue;
        g_autofree char *top = g_strcompress(fields[3]);
        g_autofree char *mount_point = g_strcompress(fields[4]);
        g_autofree char *dir = g_build_filename(root, mount_point, NULL);
        const char *below = path_below(path, top);
        if (below || dirs->len == 0) {
            g_ptr_array_set_size(dirs, 0);
            add_with_ancestors(dirs, dir, below ?: "");
        }
        if (below)
            break;
    }
    return dirs;
}

static int64_t read_number(const char *dir, const char *name) {
    g_autofree char *text = read_file(dir, name);
    return text ? g_ascii_strtoll(text, NULL, 10) : 0;
}

/* Rounded down, since a rank with part of a CPU would slow all the others. */
static int64_t quota_cpus(const char *dir) {
    int64_t quota, period;
    g_autofree char *v2_limit = read_file(dir, "cpu.max");
    if (v2_limit) {
        char *rest;
        quota = g_ascii_strtoll(v2_limit, &rest, 10);
        period = g_ascii_strtoll(rest, NULL, 10);
    } else {
        quota = read_number(dir, "cpu.cfs_quota_us");
        period = read_number(dir, "cpu.cfs_period_us");
    }
    return quota > 0 && period > 0 ? quota / period : INT64_MAX;
}

static int affinity_cpus(void) {
    cpu_set_t sets[LIMITS_CPUS_MAX / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof sets, sets) < 0)
        return (int)g_get_num_processors();
    return CPU_COUNT_S(sizeof sets, sets);
}

int limits_cpu_count(const char *root) {
    int64_t count = affinity_cpus();
    g_autoptr(GPtrArray) dirs = cgroup_dirs(root, "cpu");
    for (unsigned i = 0; i < dirs->len; i++) {
        int64_t allowed = quota_cpus(dirs->pdata[i]);
        count = MIN(count, allowed);
    }
    return (int)MAX(count, 1);
}

/* A container host has thousands of mounts, so they are read again only if we have been moved. */
static GPtrArray *memory_dirs(const char *root) {
    static GMutex lock;
    static char *known_key;
    static GPtrArray *known;
    g_autofree char *membership = read_file(root, "proc/self/cgroup");
    g_autofree char *key = g_strconcat(root, "\n", membership, NULL);
    g_mutex_lock(&lock);
    if (g_strcmp0(key, known_key) != 0) {
        g_free(known_key);
        g_clear_pointer(&known, g_ptr_array_unref);
        known_key = g_steal_pointer(&key);
        known = cgroup_dirs(root, "memory");
    }
    GPtrArray *dirs = g_ptr_array_ref(known);
    g_mutex_unlock(&lock);
    return dirs;
}

/* The number after the first `key` in a file's text, or 0. */
static uint64_t field(const char *text, const char *key) {
    const char *found = text ? strstr(text, key) : NULL;
    return found ? g_ascii_strtoull(found + strlen(key), NULL, 10) : 0;
}

/* A cgroup without the memory controller is accounted to the nearest ancestor that has it. */
uint64_t limits_oom_kills(const char *root) {
    g_autoptr(GPtrArray) dirs = memory_dirs(root);
    for (unsigned i = 0; i < dirs->len; i++) {
        g_autofree char *text = read_file(dirs->pdata[i], "memory.events")
                                    ?: read_file(dirs->pdata[i], "memory.oom_control");
        if (text)
            return field(text, "oom_kill ");
    }
    return 0;
}

/* The page cache counts as used, although the kernel would give it up. */
static uint64_t cgroup_used(const char *dir) {
    uint64_t used = read_number(dir, "memory.current") ?: read_number(dir, "memory.usage_in_bytes");
    g_autofree char *stat = read_file(dir, "memory.stat");
    if (!stat)
        return used;
    static const char *const v1[] = {"total_inactive_file ", "total_active_file "};
    static const char *const v2[] = {"\ninactive_file ", "\nactive_file "};
    const char *const *keys = strstr(stat, v1[0]) ? v1 : v2;
    uint64_t cache = field(stat, keys[0]) + field(stat, keys[1]);
    return used - MIN(used, cache);
}

struct memory limits_memory(const char *root) {
    g_autofree char *info = read_file(root, "proc/meminfo");
    struct memory memory = {field(info, "MemTotal:") << 10, field(info, "MemAvailable:") << 10};
    g_autoptr(GPtrArray) dirs = memory_dirs(root);
    for (unsigned i = 0; i < dirs->len; i++) {
        const char *dir = dirs->pdata[i];
        uint64_t limit =
            read_number(dir, "memory.max") ?: read_number(dir, "memory.limit_in_bytes");
        if (limit == 0 || limit >= memory.total)
            continue;
        uint64_t used = cgroup_used(dir);
        if (limit - MIN(limit, used) < memory.available)
            memory = (struct memory){limit, limit - MIN(limit, used)};
    }
    return memory;
}
