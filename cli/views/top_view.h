/* One screen of `muster top`. */
#pragma once

#include <jansson.h>

/* Of the job with that id, or with 0 of all that are under way. `height` is in lines, or 0 for no
 * limit. */
void top_print(const json_t *status, unsigned only_id, int height);
