/* The Python modules in python/, which every Python of a rank loads as it starts up. */
#pragma once

#include "common/error.h"

/* Puts them below that folder unless they are there. Returns their own folder, or NULL. */
char *hook_install(const char *jobs_dir, struct muster_error *err);
