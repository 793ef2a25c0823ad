/* Reads a name and its value as programs print them: a=b, a: b, 'a': 'b', --a b, a .... b. */
#pragma once

#include "common/secrets/rules.h"

/* The whole name of which `at` is a part. */
struct span secret_pair_name(struct span text, const char *at);
/* Its value if that is a secret, and else an empty span. Only a secret is read to its end. */
struct span secret_pair_value(struct span text, struct span name);
/* Whether no letter or digit comes just before, other than that of a \n or a colour code. */
bool secret_begins_word(struct span text, const char *at);
