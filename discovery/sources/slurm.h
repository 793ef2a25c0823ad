/* slurm:[JOB_NAME]. The nodes of this user's running Slurm jobs. */
#pragma once

#include "discovery/source.h"

extern const struct source source_slurm;
