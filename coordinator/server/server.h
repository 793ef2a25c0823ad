/* The coordinator's port: each link from its acceptance to its end, and who gets its messages. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "coordinator/api/pool.h"
#include "coordinator/core/model/action.h"

struct link;
struct server;

/* Takes over `fd`, a listening socket. */
struct server *server_new(struct pool *pool, int fd);
/* These two accept NULL. */
void server_free(struct server *server);
bool server_has_callers(const struct server *server);

/* Takes over a link that is ready, and has its leadership's key. */
void server_adopt_link(struct server *server, struct link *link);
/* From now on, only standbys are heard. */
void server_ignore_callers(struct server *server);
/* Returns whether they have all that has been logged. */
bool server_finish_log_feeds(struct server *server);

/* Before a round, which would take for silent an agent whose message has yet to be read. */
void server_read_pending(struct server *server);

/* For an action that is for an agent. It may be held back until server_flush_orders.
 * `next` lists the actions that follow it, as a hint. */
void server_send_order(const struct action *action, const GList *next);
void server_flush_orders(struct server *server);
/* For ACTION_JOB_REJECTED. */
void server_note_rejection(struct server *server, const struct action *action);
/* For ACTION_LINKS_TESTED. */
void server_note_link_test(struct server *server, const struct action *action);
/* Once all actions have been carried out. */
void server_answer_requests(struct server *server);
