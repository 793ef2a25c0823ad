/* script:CMD. A Horovod discovery script: a shell command that prints a host list. */
#pragma once

#include "discovery/source.h"

extern const struct source source_script;
