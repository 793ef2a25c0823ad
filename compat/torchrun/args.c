#include "compat/torchrun/args.h"

#include <errno.h>
#include <stdio.h>

#include "launch/argparse.h"
#include "proto/token.h"

enum origin { WITH_PET, WITHOUT_PET, FROM_MUSTER };

struct option {
    const char *name;
    size_t offset;
    const char *placeholder; /* NULL for a switch. */
    const char *fallback;
    const char *help; /* NULL for one that is left out of --help. */
    enum origin origin;
    const char *alias;
};

#define AT(field) offsetof(struct words, field)

static const struct option options[] = {
    {"nnodes", AT(nnodes), "N|MIN:MAX", "1:1", "How many nodes"},
    {"nproc-per-node", AT(nproc), "N|auto|cpu|gpu", "1", "Ranks on this node"},
    {"role", AT(role), "NAME", "default", "Of this node's ranks"},
    {"standalone", AT(standalone), NULL, NULL, "Meet nobody: one node, a free port, a random id"},
    {"rdzv-backend", AT(backend), "static|c10d", "static", "Fixed node ranks, or elastic"},
    {"rdzv-endpoint", AT(endpoint), "HOST:PORT", "", "Where the coordinator is, or is to be"},
    {"rdzv-id", AT(id), "ID", "none", "The same on all nodes of one job"},
    {"rdzv-conf", AT(conf), "K=V,...", "", "Time-outs, and is_host"},
    {"node-rank", AT(node_rank), "N", "0", "With static"},
    {"master-addr", AT(master_addr), "HOST", NULL, "With static: node 0 (127.0.0.1)"},
    {"master-port", AT(master_port), "PORT", NULL, "With static (29500)"},
    {"local-addr", AT(local_addr), "ADDR", NULL, "How other nodes reach this one (found)"},
    {"max-restarts", AT(max_restarts), "N", "0", "Rank failures to put up with"},
    {"signals-to-handle", AT(signals), "LIST", "SIGTERM,SIGINT,SIGHUP,SIGQUIT", "End this node"},
    {"shutdown-timeout", AT(shutdown_timeout), "SECONDS", NULL, "From a signal to SIGKILL (30)"},
    {"exit-barrier-timeout", AT(exit_barrier), "SECONDS", NULL,
     "How long a node that has finished waits for the rest (no limit)"},
    {"module", AT(module), NULL, NULL, "SCRIPT is a Python module", .alias = "-m"},
    {"no-python", AT(no_python), NULL, NULL, "SCRIPT is a program"},
    {"run-path", AT(run_path), NULL, NULL, "Run SCRIPT through Python's runpy"},
    {"virtual-local-rank", AT(virtual_local_rank), NULL, NULL,
     "Each rank sees one GPU, and LOCAL_RANK is 0"},
    {"log-dir", AT(log_dir), "DIR", "", "For log and error files (a temporary one)"},
    {"redirects", AT(redirects), "STREAMS", "0", "To files: 1 stdout, 2 stderr, 3 both, or 0:1,1:3",
     .alias = "-r"},
    {"tee", AT(tee), "STREAMS", "0", "To files and the console", .alias = "-t"},
    {"log-line-prefix-template", AT(prefix), "TEXT", "",
     "For --tee, with ${role_name}, ${local_rank}, ${rank} and ${hostname}"},
    {"local-ranks-filter", AT(shown_ranks), "N,...", "", "Show only these on the console"},
    {"duplicate-stdout-filters", AT(stdout_filters), "TEXT,...", NULL,
     "Copy --tee lines that have one to filtered_stdout.log"},
    {"duplicate-stderr-filters", AT(stderr_filters), "TEXT,...", NULL, "The same for stderr"},
    {"monitor-interval", AT(monitor_interval), "SECONDS", "0.1"},
    {"start-method", AT(start_method), "METHOD", "spawn"},
    {"event-log-handler", AT(event_handler), "NAME", "null"},
    {"logs-specs", AT(logs_specs), "NAME", "default", .origin = WITHOUT_PET},
    {"numa-binding", AT(numa_binding), "MODE", .origin = WITHOUT_PET},
    {"print-completion", AT(completion), "SHELL", .origin = WITHOUT_PET},
    {"help", AT(help), .origin = WITHOUT_PET, .alias = "-h"},
    {"token-file", AT(token_file), "FILE", NULL, "A secret that all nodes share", FROM_MUSTER},
    {"name", AT(name), "NAME", NULL, "Of this node (the host name and a suffix)", FROM_MUSTER},
    {"preload", AT(preload), "MODULES", NULL, "Import these once, and fork ranks from that",
     FROM_MUSTER},
    {"hang-timeout", AT(hang_timeout), "DURATION", NULL,
     "A rank has hung after this long without a heartbeat (off)", FROM_MUSTER},
    {"fatal-exit-code", AT(fatal_exit_code), "N", NULL,
     "A rank that exits with it ends the job at once", FROM_MUSTER},
    {0},
};

static const char **value_of(struct words *words, const struct option *option) {
    return (const char **)((char *)words + option->offset);
}

static int read_default(struct words *words, const struct option *option,
                        struct muster_error *err) {
    g_autofree char *upper = g_strdelimit(g_ascii_strup(option->name, -1), "-", '_');
    g_autofree char *variable =
        g_strconcat(option->origin == FROM_MUSTER ? "MUSTER_" : "PET_", upper, NULL);
    const char *value = option->origin == WITHOUT_PET ? NULL : g_getenv(variable);
    if (value && option->origin == FROM_MUSTER && !*value)
        value = NULL;
    gint64 is_on = 0;
    if (option->placeholder || !value)
        *value_of(words, option) = value ?: option->fallback;
    else if (g_ascii_string_to_signed(value, 10, G_MININT, G_MAXINT, &is_on, NULL))
        *value_of(words, option) = is_on ? "1" : NULL;
    else
        return muster_error_set(err, -EINVAL, "%s is '%s'; set it to 0 or 1", variable, value);
    return 0;
}

static char *const *skip_separator(char *const *argv) {
    return argv + (g_strcmp0(*argv, "--") == 0);
}

int words_read(char *const *argv, struct words *ret, struct muster_error *err) {
    *ret = (struct words){0};
    struct argparse_flag flags[G_N_ELEMENTS(options)] = {0};
    for (const struct option *option = options; option->name; option++) {
        if (read_default(ret, option, err) < 0)
            return -EINVAL;
        flags[option - options] =
            (struct argparse_flag){option->name, option->alias, option->placeholder,
                                   .needs_whole_name = option->origin == FROM_MUSTER};
    }
    while (argparse_is_flag(*argv)) {
        const char *values[2];
        int index = argparse_take(flags, &argv, values, err);
        if (index < 0)
            return index;
        *value_of(ret, &options[index]) = values[0] ?: "1";
    }
    char *const *script = skip_separator(argv);
    ret->script = *script;
    if (*script) /* torchrun drops one "--" next to the script's name. */
        ret->arguments = script == argv ? skip_separator(script + 1) : script + 1;
    return 0;
}

void words_print_flags(void) {
    for (const struct option *option = options; option->name; option++) {
        if (option->origin == FROM_MUSTER && option[-1].origin != FROM_MUSTER)
            puts("\nmuster's own flags, for each of which MUSTER_<FLAG> stands in:");
        g_autoptr(GString) spelling = g_string_new(NULL);
        if (option->alias)
            g_string_append_printf(spelling, "%s, ", option->alias);
        g_string_append_printf(spelling, "--%s %s", option->name, option->placeholder ?: "");
        if (option->help && option->fallback && *option->fallback)
            printf("  %-36s %s (%s)\n", spelling->str, option->help, option->fallback);
        else if (option->help)
            printf("  %-36s %s\n", spelling->str, option->help);
    }
}

char *words_substitute(const char *text, char **variables) {
    GString *out = g_string_new(NULL);
    for (const char *dollar; (dollar = strchr(text, '$'));) {
        g_string_append_len(out, text, dollar - text);
        bool is_braced = dollar[1] == '{';
        const char *start = dollar + 1 + is_braced;
        size_t length = strspn(start, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_");
        g_autofree char *name = g_strndup(start, length);
        const char *value =
            !is_braced || start[length] == '}' ? g_environ_getenv(variables, name) : NULL;
        g_string_append(out, value ?: "$");
        text = value ? start + length + is_braced : dollar + 1 + (dollar[1] == '$');
    }
    return g_string_free(g_string_append(out, text), FALSE);
}
