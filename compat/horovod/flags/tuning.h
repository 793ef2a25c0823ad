/* The flags of horovodrun's that do nothing but set a variable. */
#pragma once

#include "launch/flags/flags.h"

/* For a FLAG_GROUP. */
extern const struct flag tuning_flags[];
/* Sets the variables of those that were given. */
int tuning_apply(char ***env, struct muster_error *err);
