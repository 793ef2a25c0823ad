#include "cli/views/grid.h"

#include <stdio.h>

#include "common/each.h"
#include "common/text.h"

/* A grid is a list of rows, each a list of cells. */
GPtrArray *grid_new(const char *headings) {
    GPtrArray *grid = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    GPtrArray *row = g_ptr_array_new_with_free_func(g_free);
    g_autofree char **cells = g_strsplit(headings, "\t", -1);
    for (char **cell = cells; *cell; cell++)
        g_ptr_array_add(row, *cell);
    g_ptr_array_add(grid, row);
    return grid;
}

static guint column_count(const GPtrArray *grid) {
    return ((const GPtrArray *)grid->pdata[0])->len;
}

void grid_add(GPtrArray *grid, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *raw = g_strdup_vprintf(format, args);
    va_end(args);
    if (((GPtrArray *)grid->pdata[grid->len - 1])->len == column_count(grid))
        g_ptr_array_add(grid, g_ptr_array_new_with_free_func(g_free));
    g_ptr_array_add(grid->pdata[grid->len - 1], text_one_line(raw));
}

void grid_print(const GPtrArray *grid) {
    g_autofree glong *widths = g_new0(glong, column_count(grid));
    FOR_EACH (GPtrArray, row, grid)
        for (guint i = 0; i < row->len; i++)
            widths[i] = MAX(widths[i], g_utf8_strlen(row->pdata[i], -1));
    FOR_EACH (GPtrArray, row, grid) {
        g_autoptr(GString) line = g_string_new(NULL);
        for (guint i = 0; i < row->len; i++)
            g_string_append_printf(line, "%s%*s", (const char *)row->pdata[i],
                                   (int)(widths[i] + 2 - g_utf8_strlen(row->pdata[i], -1)), "");
        puts(g_strchomp(line->str));
    }
}
