/* Hides secrets in text: those that a process was given, wherever they turn up, and those that the
 * text itself gives away. docs/security.md has the rules. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define SECRET_MASK "***"

/* Known values. Wherever one is asked for, NULL stands for none. */
typedef struct secrets Secrets;

/* `variables` are NAME=value. */
struct secrets *secrets_new(char *const *variables, size_t count);
/* Learns those among a command's arguments too. */
void secrets_add_command(struct secrets *secrets, char *const *words, size_t count);
/* Nothing at all is hidden with it from now on. */
void secrets_turn_off(struct secrets *secrets);
void secrets_free(struct secrets *secrets);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Secrets, secrets_free)

bool secrets_cover_pair(const struct secrets *secrets, const char *name, const char *value);
/* A masked copy, or NULL if there is nothing to hide. */
GString *secrets_mask(const struct secrets *secrets, const char *bytes, size_t length);
/* The same for the next lines of a stream. `is_in_key` begins as false, and is kept between calls,
 * since a private key has many lines. */
GString *secrets_mask_lines(const struct secrets *secrets, const char *bytes, size_t length,
                            bool *is_in_key);
/* Always a copy. */
char *secrets_mask_text(const struct secrets *secrets, const char *text);
/* A NULL-terminated copy, in which the word after a secret --flag is masked too. */
char **secrets_mask_command(const struct secrets *secrets, char *const *words, size_t count);
