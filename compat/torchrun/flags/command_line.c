#include "compat/torchrun/flags/command_line.h"

#include <errno.h>
#include <stdio.h>

#include "worker/exec/keeper.h"

#define RUN_PATH_CODE                                                                              \
    "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"

static bool holds(const char *dir, const char *name) {
    g_autofree char *path = g_build_filename(dir, name, NULL);
    return g_file_test(path, G_FILE_TEST_EXISTS);
}

/* The virtual or conda environment that a program is installed in, or NULL. */
static char *environment_around(const char *program) {
    char *dir = g_canonicalize_filename(program ?: "/", NULL);
    for (char *slash; (slash = strrchr(dir, '/')) && slash != dir;) {
        *slash = '\0';
        if (holds(dir, "bin/python") && (holds(dir, "pyvenv.cfg") || holds(dir, "conda-meta")))
            return dir;
    }
    g_free(dir);
    return NULL;
}

/* An environment without PyTorch may be one that exists only to hold muster. */
static char *python_beside_muster(void) {
    g_autofree char *as_called = g_find_program_in_path(program_invocation_name);
    g_autofree char *real = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *dir = environment_around(as_called) ?: environment_around(real);
    if (!dir)
        return NULL;
    bool may_be_for_muster_alone = g_getenv("VIRTUAL_ENV") || g_getenv("CONDA_PREFIX") ||
                                   holds(dir, "pipx_metadata.json") ||
                                   holds(dir, "uv-receipt.toml");
    return may_be_for_muster_alone && !holds(dir, "bin/torchrun")
               ? NULL
               : g_build_filename(dir, "bin/python", NULL);
}

static char *python_of_torchrun(void) {
    g_autofree char *torchrun = g_find_program_in_path("torchrun");
    g_autofree char *script = NULL;
    if (!torchrun || !g_file_get_contents(torchrun, &script, NULL, NULL))
        return NULL;
    script[strcspn(script, "\n")] = '\0';
    if (g_regex_match_simple("^#!(/.*)?/python[0-9.]*[dt]?$", script, 0, 0) &&
        g_file_test(script + 2, G_FILE_TEST_IS_EXECUTABLE))
        return g_strdup(script + 2);
    g_autofree char *dir = g_path_get_dirname(torchrun);
    return holds(dir, "python") ? g_build_filename(dir, "python", NULL) : NULL;
}

static char *choose_python(void) {
    return g_strdup(g_getenv("PYTHON_EXEC"))
               ?: python_beside_muster()
               ?: python_of_torchrun()
               ?: g_find_program_in_path("python3") ?: g_strdup("python");
}

static int check_late_arguments(char *const *argv, struct muster_error *err) {
    g_auto(GStrv) late = NULL;
    command_line_fill_in(argv, 0, &late);
    g_autofree char *all = late ? g_strjoinv(" ", late) : NULL;
    if (late &&
        (g_strv_length(late) > KEEPER_LATE_VARIABLES / 2 || strlen(all) > KEEPER_LATE_BYTES / 2))
        return muster_error_set(err, -EINVAL,
                                "at most %d arguments, of %d KiB in all, may have ${local_rank} or "
                                "$$; read LOCAL_RANK in the script",
                                KEEPER_LATE_VARIABLES / 2, KEEPER_LATE_BYTES >> 11);
    return 0;
}

char **command_line_build(const struct torchrun_args *args, struct muster_error *err) {
    bool is_program = args->no_python && !args->run_path;
    if (!args->script || !*args->script)
        return muster_error_set(err, NULL, "name the script to run, after the flags");
    if (is_program && args->module)
        return muster_error_set(err, NULL, "--no-python and --module exclude each other; drop one");
    g_autofree char *program = is_program ? g_strdup(args->script) : choose_python();
    g_autofree char *found = g_find_program_in_path(program);
    if (!found)
        return muster_error_set(err, NULL, "'%s' is not a program that can be run; %s", program,
                                is_program ? "check its path and its mode"
                                           : "set PYTHON_EXEC to the Python that has PyTorch");
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    if (!is_program)
        g_strv_builder_add_many(builder, program, "-u", NULL);
    if (args->run_path)
        g_strv_builder_add_many(builder, "-c", RUN_PATH_CODE, NULL);
    else if (args->module)
        g_strv_builder_add(builder, "-m");
    g_strv_builder_add(builder, args->script);
    g_strv_builder_addv(builder, (const char **)args->arguments);
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    return check_late_arguments(argv, err) < 0 ? NULL : g_steal_pointer(&argv);
}

void command_line_fill_in(char *const *argv, int local_rank, char ***variables) {
    g_autofree char *macro = g_strdup_printf("local_rank=%d", local_rank);
    guint count = g_strv_length((char **)argv);
    for (guint i = 1; i < count; i++) {
        g_autofree char *argument = template_substitute(argv[i], (char *[]){macro, NULL});
        g_autofree char *name = g_strdup_printf(KEEPER_LATE_ARGUMENT "%u", count - i);
        if (!g_str_equal(argument, argv[i]))
            *variables = g_environ_setenv(*variables, name, argument, TRUE);
    }
}
