/* The hook that makes Python ranks warm comes by PYTHONPATH, which a wrapper may also use. This
 * reads the command and its shell scripts to see how. Everything here is async-signal-safe. */
#pragma once

#include <stddef.h>

/* The later, the worse. */
enum pythonpath_use {
    PYTHONPATH_KEPT,
    PYTHONPATH_JOINED,  /* With a colon only if it is set, as by ${PYTHONPATH:+...}. */
    PYTHONPATH_UNKNOWN, /* It sources a file that cannot be found from here. */
    PYTHONPATH_TESTED,  /* Something else happens if it is not set. */
    PYTHONPATH_REPLACED,
    PYTHONPATH_IGNORED, /* By one of Python's own flags. */
};

enum pythonpath_use pythonpath_use_in_text(const char *script);
/* Relative paths are from the working folder. */
enum pythonpath_use pythonpath_use_in_command(const char *program, char *const *argv);
