/* Chooses among the hosts and jobs of a status. */
#pragma once

#include <jansson.h>

#include "common/error.h"

struct status_filter {
    char **states;      /* Each may list several, with commas. NULL for any. */
    const char *search; /* NULL for any. */
};

int status_filter_check(const struct status_filter *filter, struct muster_error *err);
void status_filter_apply(const struct status_filter *filter, json_t *status);
