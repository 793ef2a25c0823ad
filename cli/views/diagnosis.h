/* Turns facts into the lines of 'muster doctor'. Each says what was found and what to change. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "common/error.h"

enum verdict { VERDICT_OK, VERDICT_WARNING, VERDICT_PROBLEM, VERDICTS };

/* Zero-initialised. */
struct diagnosis {
    int counts[VERDICTS];
};

void diagnosis_note(struct diagnosis *diagnosis, enum verdict verdict, const char *topic,
                    const char *format, ...) MUSTER_PRINTF(4);
/* `status` is that of 'muster status', and `facts` the coordinator's answer to an Examine. */
void diagnose_pool(struct diagnosis *diagnosis, const json_t *status, const json_t *facts);
/* From gpu_timing_run. */
void diagnose_timings(struct diagnosis *diagnosis, const json_t *timings);
/* What an agent started from here would find. */
void diagnose_this_machine(struct diagnosis *diagnosis);
