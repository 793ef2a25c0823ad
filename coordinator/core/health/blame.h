/* Finds the one root cause of a generation's end, by kind of evidence and never by clocks. */
#pragma once

#include "coordinator/core/model/failure.h"
#include "coordinator/core/model/generation.h"

/* After any change to its ranks. */
void node_sum_up(struct node *node);
enum evidence node_evidence(const struct node *node);

/* The kind is FAILURE_NONE if the generation merely stopped as planned. */
struct failure blame_generation(const struct generation *generation, int fatal_exit_code);
struct failure blame_spawn(const char *host, const struct spawn_error *error);
/* Whether its error is that a wait for its peers ran out of time. */
bool node_has_timed_out(const struct node *node);
