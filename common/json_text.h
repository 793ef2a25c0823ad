/* Writes JSON straight into a string, for documents with an entry for every host or rank, where a
 * tree would cost ten times the time and memory. `key` is a plain word, or NULL in an array. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* `bracket` is '{' or '[', and then its counterpart. */
void put_open(GString *out, const char *key, char bracket);
void put_close(GString *out, char bracket);

void put_number(GString *out, const char *key, int64_t number);
/* Or null. */
void put_number_if(GString *out, const char *key, bool exists, int64_t number);
/* Bytes that are not UTF-8 are replaced, and NULL reads as "". */
void put_text(GString *out, const char *key, const char *text);
void put_texts(GString *out, const char *key, char *const *texts, size_t count);
/* For what is JSON already. */
void put_json(GString *out, const char *key, const char *json);
/* Adds the members of an object, given as compact JSON, to the one that is open. */
void put_members(GString *out, const char *object);
