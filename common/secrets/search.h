/* Finds the secrets that text gives away by itself: printed pairs, passwords in URLs, and keys of
 * well-known formats. It takes time in proportion to the text. */
#pragma once

#include "common/secrets/rules.h"

/* Called from left to right, with spans that are not empty and do not overlap. */
typedef void secret_found_fn(void *context, struct span secret);

/* `is_in_key` says whether the text begins within a PEM private key, and then whether it ends so.
 */
void secret_search(struct span text, bool *is_in_key, secret_found_fn *on_found, void *context);
