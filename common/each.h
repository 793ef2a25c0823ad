#pragma once

#include <glib.h>

/* Loops over a GPtrArray, which must not change meanwhile. It holds pointers to `type`. */
// NOLINTBEGIN(bugprone-macro-parentheses): `type` and `item` are declared here.
#define FOR_EACH(type, item, array)                                                                \
    for (type * item, **item##_at = (type **)(array)->pdata,                                       \
                      **item##_end = item##_at ? item##_at + (array)->len : NULL;                  \
         item##_at != item##_end && (item = *item##_at, 1); item##_at++)
// NOLINTEND(bugprone-macro-parentheses)
