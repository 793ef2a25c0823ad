/* Rows of text in aligned columns. */
#pragma once

#include <glib.h>

/* `headings` are parted by tabs. */
GPtrArray *grid_new(const char *headings);
/* Adds the next cell, made safe for a terminal. */
void grid_add(GPtrArray *grid, const char *format, ...) G_GNUC_PRINTF(2, 3);
void grid_print(const GPtrArray *grid);
