#include <glib.h>

#include "launch/flags/job_folder.h"
#include "os/files.h"
#include "tests/unit/unit.h"

static int make_folder(void **state) {
    static const char *const files[] = {
        "train.py", "main.py",     "run.sh",          "my script.py", "conf/a.yaml",     "python",
        "test/a",   "wandb/run/a", "pkg/__init__.py", "space/mod.py", "app/__main__.py",
    };
    *state = g_dir_make_tmp("muster-folder-XXXXXX", NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
        g_autofree char *path = g_build_filename(*state, files[i], NULL);
        g_autofree char *parent = g_path_get_dirname(path);
        if (g_mkdir_with_parents(parent, 0700) < 0 || !g_file_set_contents(path, "", 0, NULL))
            return -1;
    }
    return 0;
}

static int remove_folder(void **state) {
    remove_tree(*state);
    g_free(*state);
    return 0;
}

static void test_which_commands_need_their_folder(void **state) {
    static const struct {
        const char *command;
        bool is_needed;
    } rows[] = {
        {"python train.py", true},
        {"python 'my script.py'", true},
        {"python HERE/train.py", true},
        {"python app", true},
        {"./run.sh", true},
        {"python -m train", true},
        {"python -um pkg.other", true},
        {"python -mspace.mod", true},
        {"python -c 'from train import go; go()'", true},
        {"python -c 'import os, train; train.go()'", true},
        {"sh -c 'set -e; python \"$PWD/train.py\"|tee log'", true},
        {"sh -c 'exec python -m pkg'", true},
        {"sh -c 'cd test && make'", true},
        {"tool --config=conf/a.yaml", true},
        {"tool --config-dir conf", true},
        {"tool target=space.mod.Model", true},
        {"nvidia-smi -L", false},
        {"python /opt/train.py --log train.log train", false},
        {"python -m wandb sync", false},
        {"python -c 'from tool import main; main()'", false},
        {"echo test ''", false},
        {"sh -c 'curl https://example.com/train.py; ls /'", false},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        g_autoptr(GString) command = g_string_new(rows[i].command);
        g_string_replace(command, "HERE", *state, 0);
        g_auto(GStrv) argv = NULL;
        assert_true(g_shell_parse_argv(command->str, NULL, &argv, NULL));
        if (job_folder_is_needed(*state, argv, NULL) != rows[i].is_needed)
            fail_msg("%s: want %d", rows[i].command, rows[i].is_needed);
    }
}

static void test_a_module_may_be_found_through_pythonpath(void **state) {
    char *argv[] = {"python", "-m", "mod", NULL};
    assert_true(job_folder_is_needed(*state, argv, (char *[]){"PYTHONPATH=/opt:space", NULL}));
    assert_false(job_folder_is_needed(*state, argv, (char *[]){"PYTHONPATH=/opt", NULL}));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_which_commands_need_their_folder),
        cmocka_unit_test(test_a_module_may_be_found_through_pythonpath),
    };
    return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
