/* Reads a host list as people and their scripts write it. docs/discovery.md has the forms. */
#pragma once

#include "discovery/host_list.h"

enum host_repeats {
    HOST_REPEATS_REFUSED,
    HOST_REPEATS_IGNORED_IF_EQUAL,
    HOST_REPEATS_COUNTED, /* Once a host is repeated, each line without slots stands for one. */
};

/* `text` may have any bytes in its comments. `origin` names it in messages. */
int host_text_parse(const char *text, const char *origin, enum host_repeats repeats,
                    GHashTable *list, struct muster_error *err);
