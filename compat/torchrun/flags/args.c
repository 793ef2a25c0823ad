#include "compat/torchrun/flags/args.h"

#include "launch/flags/flags.h"
#include "launch/flags/job_flags.h"

void torchrun_args_parse(const struct command *command, char **argv, struct torchrun_args *ret) {
    *ret = (struct torchrun_args){0};
    const struct flag with_pet_variable[] = {
        {"nnodes", FLAG_TEXT, &ret->nnodes, "N|MIN:MAX", "How many nodes", "1:1"},
        {"nproc-per-node", FLAG_TEXT, &ret->nproc, "N|auto|cpu|gpu", "Ranks on this node", "1"},
        {"role", FLAG_TEXT, &ret->role, "NAME", "Of this node's ranks", "default"},
        {"standalone", FLAG_SWITCH, &ret->standalone, NULL, "One node, a free port, a random id"},
        {"rdzv-backend", FLAG_TEXT, &ret->backend, "static|c10d|etcd|etcd-v2",
         "c10d is elastic; etcd also outlives any node; static has fixed node ranks", "static"},
        {"rdzv-endpoint", FLAG_TEXT, &ret->endpoint, "HOST:PORT",
         "Where the coordinator is, or is to be", ""},
        {"rdzv-id", FLAG_TEXT, &ret->id, "ID", "The same on all nodes of one job", "none"},
        {"rdzv-conf", FLAG_TEXT, &ret->conf, "K=V,...", "Time-outs, and is_host", ""},
        {"node-rank", FLAG_TEXT, &ret->node_rank, "N", "With static", "0"},
        {"master-addr", FLAG_TEXT, &ret->master_addr, "HOST", "With static: node 0 (127.0.0.1)"},
        {"master-port", FLAG_TEXT, &ret->master_port, "PORT", "With static (29500)"},
        {"local-addr", FLAG_TEXT, &ret->local_addr, "ADDR",
         "How other nodes reach this one (detected)"},
        {"max-restarts", FLAG_TEXT, &ret->max_restarts, "N",
         "How many times to restart after a rank fails", "0"},
        {"signals-to-handle", FLAG_TEXT, &ret->signals, "LIST", "End this node",
         "SIGTERM,SIGINT,SIGHUP,SIGQUIT"},
        {"shutdown-timeout", FLAG_TEXT, &ret->shutdown_timeout, "SECONDS",
         "From a signal to SIGKILL (30)"},
        {"exit-barrier-timeout", FLAG_TEXT, &ret->exit_barrier, "SECONDS",
         "How long a node that has finished waits for the rest (no limit)"},
        {"module", FLAG_SWITCH, &ret->module, NULL, "SCRIPT is a Python module", .alias = "-m"},
        {"no-python", FLAG_SWITCH, &ret->no_python, NULL, "SCRIPT is a program"},
        {"run-path", FLAG_SWITCH, &ret->run_path, NULL, "Run SCRIPT through Python's runpy"},
        {"virtual-local-rank", FLAG_SWITCH, &ret->virtual_local_rank, NULL,
         "Each rank sees one GPU, and LOCAL_RANK is 0"},
        {"log-dir", FLAG_TEXT, &ret->log_dir, "DIR", "For log and error files (a temporary one)",
         ""},
        {"redirects", FLAG_TEXT, &ret->redirects, "STREAMS",
         "To files: 1 stdout, 2 stderr, 3 both, or 0:1,1:3", "0", "-r"},
        {"tee", FLAG_TEXT, &ret->tee, "STREAMS", "To files and the console", "0", "-t"},
        {"log-line-prefix-template", FLAG_TEXT, &ret->prefix, "TEXT",
         "For --tee, with ${role_name}, ${local_rank}, ${rank} and ${hostname}", ""},
        {"local-ranks-filter", FLAG_TEXT, &ret->shown_ranks, "N,...",
         "Show only these on the console", ""},
        {"duplicate-stdout-filters", FLAG_TEXT, &ret->stdout_filters, "TEXT,...",
         "Copy --tee lines that contain any of these into filtered_stdout.log"},
        {"duplicate-stderr-filters", FLAG_TEXT, &ret->stderr_filters, "TEXT,...",
         "The same for stderr"},
        {"monitor-interval", FLAG_TEXT, &ret->monitor_interval, "SECONDS", .fallback = "0.1"},
        {"start-method", FLAG_TEXT, &ret->start_method, "METHOD", .fallback = "spawn"},
        {"event-log-handler", FLAG_TEXT, &ret->event_handler, "NAME", .fallback = "null"},
        {0},
    };
    const struct flag own[] = {
        {"token-file", FLAG_TEXT, &ret->token_file, "FILE",
         "A secret that all nodes share (~/.config/muster/token, made if missing)"},
        {"trust-network", FLAG_SWITCH, &ret->trusts_network, NULL,
         "Use no token: whoever can reach the port can join or stop the job"},
        {"store-allow", FLAG_LIST, &ret->store_allow, "CIDR",
         "Also let these addresses use the store, as torchft needs; may be repeated"},
        {"name", FLAG_TEXT, &ret->name, "NAME", "This node's name (the host name and a suffix)"},
        {"preload", FLAG_TEXT, &ret->preload, "WHAT", PRELOAD_HELP},
        {"python-hooks", FLAG_TEXT, &ret->python_hooks, "on|off", PYTHON_HOOKS_HELP},
        {"backoff", FLAG_TEXT, &ret->backoff, "MIN:MAX", BACKOFF_HELP},
        {"checkpoint-memory", FLAG_TEXT, &ret->checkpoint_memory, "SIZE", CHECKPOINT_MEMORY_HELP},
        {"stragglers", FLAG_TEXT, &ret->stragglers, "report|replace", STRAGGLERS_HELP},
        {"hang-timeout", FLAG_LIMIT, &ret->hang_timeout_ms, "DURATION",
         "Restart when a rank makes no step or heartbeat for this long (off)"},
        {"fatal-exit-code", FLAG_POSITIVE, &ret->fatal_exit_code, "N",
         "A rank that exits with it ends the job at once"},
        {0},
    };
    const struct flag flags[] = {
        {"", FLAG_GROUP, (void *)with_pet_variable, .variable_prefix = "PET_"},
        {"logs-specs", FLAG_TEXT, &ret->logs_specs, "NAME", .fallback = "default"},
        {"numa-binding", FLAG_TEXT, &ret->numa_binding, "MODE",
         "Pin each rank beside its GPU: node, socket, exclusive or core-complex"},
        {"print-completion", FLAG_TEXT, &ret->completion, "SHELL"},
        {"", FLAG_GROUP, (void *)own,
         .help = "muster's own flags, for each of which MUSTER_<FLAG> stands in:",
         .variable_prefix = OWN_VARIABLES, .needs_whole_name = true},
        {0},
    };
    char **program = flags_parse(command, flags, argv);
    ret->script = program[0];
    if (!ret->script)
        return;
    /* torchrun drops one "--" next to the script's name, on either side. */
    const char *before = argv[g_strv_length(argv) - g_strv_length(program) - 1];
    ret->arguments = program + 1 + (!g_str_equal(before, "--") && g_strcmp0(program[1], "--") == 0);
}

char *template_substitute(const char *text, char **variables) {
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
