#pragma once

#include <stdint.h>

/* Unpredictable and never 0: for job keys and incarnations. */
uint64_t random_id(void);
