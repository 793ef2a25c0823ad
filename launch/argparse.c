#include "launch/argparse.h"

#include <errno.h>
#include <glib.h>

bool argparse_is_flag(const char *word) {
    return word && *word == '-' && word[1] && !g_str_equal(word, "--");
}

static bool is_named(const struct argparse_flag *flag, const char *spelling) {
    return g_strcmp0(flag->alias, spelling) == 0 ||
           (g_str_has_prefix(spelling, "--") && g_str_equal(flag->name, spelling + 2));
}

static bool is_abbreviated(const struct argparse_flag *flag, const char *spelling) {
    const char *alias = flag->alias ?: "";
    if (flag->needs_whole_name)
        return false;
    if (g_str_has_prefix(alias, spelling) ||
        (strlen(alias) == 2 && g_str_has_prefix(spelling, alias)))
        return true;
    return g_str_has_prefix(spelling, "--") && g_str_has_prefix(flag->name, spelling + 2);
}

/* By its name, or by a beginning that fits no other. The rest of the word is left in `ret_rest`. */
static const struct argparse_flag *identify(const struct argparse_flag *flags, const char *word,
                                            const char **ret_rest, struct muster_error *err) {
    g_autofree char *typed = g_strndup(word, strcspn(word, "="));
    g_autofree char *spelling = g_strdelimit(g_strdup(typed), "_", '-');
    const struct argparse_flag *found = NULL, *other = NULL;
    *ret_rest = word + strlen(typed);
    for (const struct argparse_flag *flag = flags; flag->name; flag++) {
        if (is_named(flag, spelling))
            return flag;
        if (!other && is_abbreviated(flag, spelling))
            *(found ? &other : &found) = flag;
    }
    if (other)
        return muster_error_set(err, NULL, "%s could be --%s or --%s; spell it out", typed,
                                found->name, other->name);
    if (word[1] != '-')
        *ret_rest = word + 2;
    return found ?: muster_error_set(err, NULL, "%s is not a flag", typed);
}

int argparse_take(const struct argparse_flag *flags, char *const **next, const char *ret_values[2],
                  struct muster_error *err) {
    const char *rest;
    const struct argparse_flag *flag = identify(flags, *(*next)++, &rest, err);
    if (!flag)
        return -EINVAL;
    if (flag->refusal)
        return muster_error_set(err, -EINVAL, "--%s cannot be honoured: %s", flag->name,
                                flag->refusal);
    if (!flag->placeholder && *rest)
        return muster_error_set(err, -EINVAL, "--%s takes no value", flag->name);
    ret_values[0] = *rest ? rest + (*rest == '=') : NULL;
    ret_values[1] = NULL;
    int count = !flag->placeholder || *rest ? 0 : strchr(flag->placeholder, ' ') ? 2 : 1;
    for (int i = 0; i < count; i++) {
        if (!**next || g_str_has_prefix(**next, "--"))
            return muster_error_set(err, -EINVAL, "--%s needs a value: %s", flag->name,
                                    flag->placeholder);
        ret_values[i] = *(*next)++;
    }
    return (int)(flag - flags);
}
