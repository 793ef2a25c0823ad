/* A scratch folder for each test. */
#pragma once

#include <glib.h>

#include "os/files.h"
#include "tests/unit/unit.h"

static inline char *scratch_new(void) {
    char *folder = g_dir_make_tmp("muster-test-XXXXXX", NULL);
    assert_non_null(folder);
    return folder;
}

static inline void scratch_free(char *folder) {
    remove_tree(folder);
    g_free(folder);
}

/* Makes the folders on the way, and writes in place. */
static inline void scratch_write(const char *folder, const char *name, const char *text) {
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autofree char *parent = g_path_get_dirname(path);
    assert_int_equal(g_mkdir_with_parents(parent, 0700), 0);
    assert_true(g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
}
