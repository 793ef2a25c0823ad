/* The part of an agent that has an dedicated_job. `node` is NULL for any other agent, and these
 * then do nothing. */
#pragma once

#include "worker/occupant.h"

struct node *node_new(struct agent *agent);
void node_free(struct node *node);

void node_introduce(const struct node *node, Wire__Hello *hello, Wire__JobSpec *room);
/* False if the coordinator has not taken the job, and the agent must give up. */
bool node_is_enrolled(const struct node *node);
/* True if the message has been dealt with. */
bool node_take(struct node *node, const Wire__Message *message);
void node_lease_ended(struct node *node);
void node_spawn_failed(struct node *node, const struct tenancy *tenancy);
/* Whether ranks' lines are for this host alone. */
bool node_keeps_lines(const struct node *node);

void node_rank_begins(struct occupant *occupant, char ***variables);
void node_rank_wrote(struct occupant *occupant, bool is_stderr, const char *bytes, size_t length);
void node_rank_is_gone(struct occupant *occupant);
