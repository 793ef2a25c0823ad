/* The flags of horovodrun's that do nothing but set a variable. */
#pragma once

#include "launch/flags.h"

/* For a FLAG_GROUP. */
const struct flag *tuning_flags(void);
/* Sets the variables of those that were given. */
int tuning_apply(char ***env, struct muster_error *err);
