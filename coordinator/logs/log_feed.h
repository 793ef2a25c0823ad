/* Sends a standby the logs' files as they grow, and jobs' archives. It knows only their names and
 * sizes, and has one message under way at a time. */
#pragma once

#include <stdbool.h>

#include "coordinator/api/pool.h"
#include "proto/link.h"

struct log_feed;

/* `request` lists the files that the standby has. `on_silence` is called from the loop if that
 * stops answering, and must free the feed. */
struct log_feed *log_feed_new(const struct pool *pool, struct link *link,
                              const Wire__CopyLogs *request, void (*on_silence)(void *context),
                              void *context);
/* Accepts NULL. */
void log_feed_free(struct log_feed *feed);

/* The standby has written the last message. */
void log_feed_take_receipt(struct log_feed *feed);
/* Whether it has written all of that file, whose path is from the state directory. */
bool log_feed_has_copied(const struct log_feed *feed, const char *path);
/* Nothing more will be logged. The standby is told so once it has all. */
void log_feed_finish(struct log_feed *feed);
/* Whether it has confirmed that. */
bool log_feed_is_over(const struct log_feed *feed);
