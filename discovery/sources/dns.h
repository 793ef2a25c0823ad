/* dns:NAME. Every address of one name, such as a Kubernetes headless service. */
#pragma once

#include "discovery/source.h"

extern const struct source source_dns;
