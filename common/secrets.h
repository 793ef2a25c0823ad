/* Hides secrets in text: the values of secret-looking variables, and whatever is printed as the
 * value of a secret-looking name. docs/monitoring.md has the rule. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define SECRET_MASK "***"

/* Known values. Wherever one is asked for, NULL stands for none. */
typedef struct secrets Secrets;

/* `variables` are NAME=value. */
struct secrets *secrets_new(char *const *variables, size_t count);
void secrets_free(struct secrets *secrets);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Secrets, secrets_free)

bool secret_is_assigned(const char *name, const char *value);
/* A masked copy, or NULL if there is nothing to hide. */
GString *secrets_mask(const struct secrets *secrets, const char *bytes, size_t length);
/* The same for known values alone. */
GString *secrets_mask_known(const struct secrets *secrets, const char *bytes, size_t length);
/* Always a copy. */
char *secrets_mask_text(const struct secrets *secrets, const char *text);
/* A NULL-terminated copy, in which the word after a secret-looking --flag is masked too. */
char **secrets_mask_command(const struct secrets *secrets, char *const *words, size_t count);
