#include "discovery/sources/slurm.h"

#include <errno.h>
#include <unistd.h>

#include "os/command.h"

#define PATTERN_MAX_BRACKETS 8
#define RANGE_MAX_DIGITS 18

struct expansion {
    GHashTable *list;
    GString *name;     /* The part that is expanded so far. */
    size_t names_left; /* Bounds the work even where the names repeat. */
};

static int expand(struct expansion *expansion, const char *pattern, struct muster_error *err);

/* `range` is "7" or "08-11". The lower bound sets the width, as in Slurm. */
static int expand_range(struct expansion *expansion, const char *range, const char *rest,
                        struct muster_error *err) {
    size_t width = strcspn(range, "-"), prefix_length = expansion->name->len;
    g_autofree char *low_text = g_strndup(range, width);
    const char *high_text = range[width] ? range + width + 1 : low_text;
    guint64 low = 0, high = 0;
    if (width > RANGE_MAX_DIGITS ||
        !g_ascii_string_to_unsigned(low_text, 10, 0, INT64_MAX, &low, NULL) ||
        !g_ascii_string_to_unsigned(high_text, 10, low, INT64_MAX, &high, NULL))
        return muster_error_set(err, -EINVAL, "'%.40s' is not a range", range);
    int r = 0;
    for (guint64 number = low; number <= high && r == 0; number++) {
        g_string_truncate(expansion->name, prefix_length);
        g_string_append_printf(expansion->name, "%0*" G_GUINT64_FORMAT, (int)width, number);
        r = expand(expansion, rest, err);
    }
    g_string_truncate(expansion->name, prefix_length);
    return r;
}

/* `pattern` is "gpu3", "gpu[1-4,7]" or "rack[1-2]-gpu[01-16]". */
static int expand(struct expansion *expansion, const char *pattern, struct muster_error *err) {
    const char *open = strchrnul(pattern, '['), *close = strchr(open, ']');
    g_string_append_len(expansion->name, pattern, open - pattern);
    if (!*open) {
        if (expansion->names_left-- == 0)
            return muster_error_set(err, -E2BIG, "the limit is %d hosts", HOST_LIST_MAX_HOSTS);
        return host_list_add_uncapped(expansion->list, expansion->name->str, err);
    }
    if (!close || close == open + 1)
        return muster_error_set(err, -EINVAL, "a bracket is empty or not closed");
    g_autofree char *inside = g_strndup(open + 1, (size_t)(close - open - 1));
    g_auto(GStrv) ranges = g_strsplit(inside, ",", -1);
    int r = 0;
    for (char **range = ranges; *range && r == 0; range++)
        r = expand_range(expansion, *range, close + 1, err);
    return r;
}

/* Patterns are parted by the commas that stand outside brackets. */
static int add_node_list(const char *nodes, GHashTable *list, struct muster_error *err) {
    g_autoptr(GString) name = g_string_new(NULL);
    struct expansion expansion = {list, name, HOST_LIST_MAX_HOSTS};
    for (const char *at = nodes; *at; at += *at == ',') {
        const char *start = at;
        int brackets = 0;
        for (bool is_inside = false; *at && (is_inside || *at != ','); at++) {
            brackets += *at == '[';
            is_inside = *at == '[' || (is_inside && *at != ']');
        }
        if (brackets > PATTERN_MAX_BRACKETS)
            return muster_error_set(err, -EINVAL, "a name has too many ranges");
        g_autofree char *pattern = g_strndup(start, (size_t)(at - start));
        g_string_truncate(name, 0);
        int r = expand(&expansion, pattern, err);
        if (r < 0)
            return r;
    }
    return 0;
}

/* SQUEUE_PARTITION and its kin, set for the user's own listings, would hide jobs. */
static char **environment_without_squeue_defaults(void) {
    g_auto(GStrv) ours = g_get_environ();
    g_autoptr(GStrvBuilder) kept = g_strv_builder_new();
    for (char **variable = ours; *variable; variable++)
        if (!g_str_has_prefix(*variable, "SQUEUE_"))
            g_strv_builder_add(kept, *variable);
    return g_strv_builder_end(kept);
}

static int slurm_poll(struct query *query, GHashTable *list, struct muster_error *err) {
    g_autofree char *user = g_strdup_printf("--user=%u", getuid());
    g_autofree char *name = *query->argument ? g_strconcat("--name=", query->argument, NULL) : NULL;
    g_auto(GStrv) environment = environment_without_squeue_defaults();
    struct command_spec command = {
        .name = "squeue",
        .argv = (char *[]){"squeue", "--noheader", "--all", "--states=RUNNING", "--format=%N", user,
                           name, NULL},
        .environment = environment,
        .timeout_ms = query->timeout_ms,
    };
    g_autofree char *output = NULL;
    int r = command_run(&command, query->stop, &output, err);
    if (r < 0)
        return r;
    g_auto(GStrv) jobs = g_strsplit(output, "\n", -1);
    for (char **nodes = jobs; *nodes; nodes++) {
        r = add_node_list(g_strstrip(*nodes), list, err);
        if (r < 0)
            return muster_error_prefix(err, r, "squeue printed the node list '%.100s'", *nodes);
    }
    return 0;
}

const struct source source_slurm = {
    .scheme = "slurm", .poll = slurm_poll, .allows_no_argument = true};
