/* Notices when a file or folder has been written and has then gone quiet. */
#pragma once

#include <event2/event.h>
#include <stdint.h>

#include "os/user/account.h"

struct write_watch;

/* Calls on_quiet once, from the loop, when something at or below `path` has been written since
 * this call and nothing has for quiet_ms. The path need not exist yet. on_quiet may free it.
 * It looks with the rights of `account`, which is NULL or outlives it. */
struct write_watch *write_watch_new(struct event_base *base, const struct account *account,
                                    const char *path, int64_t quiet_ms,
                                    void (*on_quiet)(void *context), void *context);
void write_watch_free(struct write_watch *watch);
