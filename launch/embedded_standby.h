/* The child of an embedded pool whose nodes each run a coordinator on etcd. */
#pragma once

#include "coordinator/standby/candidate.h"

/* `report` is called once: with NULL when some coordinator leads, or else with the reason, after
 * `patience_ms` at most. It then runs until standard input is readable, or a signal stops it. */
void embedded_standby_serve(struct coordinator_options *coordinator,
                            struct candidate_options options, int64_t patience_ms,
                            void (*report)(const char *failure, void *context), void *context);
