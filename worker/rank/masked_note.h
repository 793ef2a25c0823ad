/* Hides secrets in the JSON that a rank reports, and leaves it JSON. */
#pragma once

#include "common/secrets/secrets.h"

/* A masked copy, or NULL if there is nothing to hide. Numbers are never touched. */
GString *note_mask(const struct secrets *secrets, const char *json, size_t length);
