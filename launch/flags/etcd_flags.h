/* The flags that say how to reach etcd. */
#pragma once

#include "coordinator/standby/candidate.h"
#include "launch/flags/flags.h"

#define ETCD_FLAG_COUNT 9

struct etcd_flags {
    struct candidate_options options;
    const char *password_file, *advertised;
    struct endpoint host;
    char *password;
    struct flag table[ETCD_FLAG_COUNT + 1];
};

/* Returns their table, for a FLAG_GROUP. */
const struct flag *etcd_flags_table(struct etcd_flags *flags);
/* Fills in defaults, and reads the password, which the caller frees. */
int etcd_flags_finish(struct etcd_flags *flags, struct muster_error *err);
