/* The status JSON, for people. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

void status_print_pool(const json_t *status, bool shows_all);
/* What a filter has left. */
void status_print_matches(const json_t *status);
void status_print_job(const json_t *job);
