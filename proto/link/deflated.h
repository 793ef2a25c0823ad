/* JSON that is compressed as it is written, so that it is never whole in memory. A large pool's
 * status would be a third of the coordinator's, for each command that is reading it. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "proto/message.h"

struct deflater;

struct deflater *deflater_new(void);
/* Once `text` has grown long, takes all but its last byte, by which common/json_text.h places
 * commas. Accepts NULL, and then takes nothing. */
void deflater_take(struct deflater *deflater, GString *text);
/* Takes the rest, and frees the deflater. The caller frees the reply's `deflated_json`. */
void deflater_finish(struct deflater *deflater, const char *rest, Wire__Reply *reply);

/* Turns any `deflated_json` of an unpacked reply into its `json`. False if it is damaged. */
bool deflated_expand(Wire__Reply *reply);
