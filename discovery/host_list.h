/* The hosts that one poll has found so far. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "discovery/discovery.h"

#define HOST_NAME_MAX_BYTES 253
#define HOST_LIST_MAX_HOSTS 100000
#define HOST_LIST_MAX_SLOTS 100000

struct listed_host {
    int slots;
    /* In a list that is text: */
    unsigned line, position; /* Where it first stood, and how many hosts came before. */
    int bare_mentions;       /* How often it stood without slots. */
};

/* Maps a name to its struct listed_host. */
GHashTable *host_list_new(void);
/* Returns the host's entry. A new one is all zeros. `name` is spelled by host_name_normalize. */
struct listed_host *host_list_entry(GHashTable *list, const char *name, struct muster_error *err);
/* For sources that know only names, in any spelling, and may repeat them. */
int host_list_add_uncapped(GHashTable *list, const char *text, struct muster_error *err);
/* An array of struct discovered_host that owns its names. */
GArray *host_list_sort(GHashTable *list);

/* A copy in the one spelling that discovered_host promises; NULL if it is no name or address. */
char *host_name_normalize(const char *text);
/* Whether neither a shell nor an option parser can find any meaning in it. */
bool host_name_is_plain(const char *name);
