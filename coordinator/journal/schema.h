/* The journal's tables, and how those of an earlier format become them. */
#pragma once

#include <stdbool.h>

#include "coordinator/journal/sql.h"

/* For database_open. */
extern const char *const schema_steps[];

/* Follows database_open, to convert the rows that the steps have only set aside. It is all or
 * nothing, and does nothing the second time. */
bool schema_convert_rows(struct sql *sql);
