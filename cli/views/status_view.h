/* The status JSON, for people. */
#pragma once

#include <jansson.h>

void status_print_pool(const json_t *status);
void status_print_job(const json_t *job);
