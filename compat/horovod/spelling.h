/* horovodrun reads its flags with Python's argparse, which allows spellings that ours do not. */
#pragma once

#include "launch/flags.h"

/* A copy of `argv` with each flag spelled out as --name or --name=value, and "--" before the
 * program. NULL for a flag that is unknown, or that cannot be honoured. */
char **spelling_normalize(char **argv, const struct flag *flags, struct muster_error *err);
