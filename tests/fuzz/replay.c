/* Stands in for libFuzzer in an ordinary build: runs a target on each file of a folder. */
#include <stdio.h>

#include "tests/fuzz/fuzz.h"

static void replay(const char *path) {
    g_autofree char *contents = NULL;
    gsize size = 0;
    if (!g_file_get_contents(path, &contents, &size, NULL))
        g_error("cannot read %s", path);
    fprintf(stderr, "%s\n", path);
    /* Without the NUL at the end, which would hide a read past it. */
    g_autofree uint8_t *exact = g_memdup2(contents, size);
    LLVMFuzzerTestOneInput(exact ?: (const uint8_t *)"", size);
}

int main(int argc, char **argv) {
    g_autoptr(GDir) folder = argc == 2 ? g_dir_open(argv[1], 0, NULL) : NULL;
    unsigned count = 0;
    for (const char *name; folder && (name = g_dir_read_name(folder)); count++) {
        g_autofree char *path = g_build_filename(argv[1], name, NULL);
        replay(path);
    }
    if (count == 0)
        fprintf(stderr, "usage: %s FOLDER, which holds at least one input\n", argv[0]);
    return count == 0;
}
