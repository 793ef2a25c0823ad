/* ray:URL. The living nodes of a Ray cluster, from its dashboard's state API. */
#pragma once

#include "discovery/source.h"

extern const struct source source_ray;
