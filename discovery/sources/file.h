/* file:PATH. A host file, read again at each poll, which also works on network file systems.
 * Nothing tells a half-written file from a finished one, so a text counts once it has stood. */
#pragma once

#include "discovery/source.h"

extern const struct source source_file;
