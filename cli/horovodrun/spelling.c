#include "cli/horovodrun/spelling.h"

#include <errno.h>
#include <glib.h>

#define GLOO_ONLY "muster runs Horovod on Gloo, never through MPI; leave it out"

static const char *const aliases[][2] = {
    {"-np", "--num-proc"},
    {"-H", "--hosts"},
    {"-hostfile", "--hostfile"},
    {"-p", "--ssh-port"},
    {"-i", "--ssh-identity-file"},
    {"-prefix-timestamp", "--prefix-output-with-timestamp"},
    {"-cb", "--check-build"},
    {"-v", "--version"},
    {"-h", "--help"},
    {"--min-num-proc", "--min-np"},
    {"--max-num-proc", "--max-np"},
    {"--network-interface", "--network-interfaces"},
};

static const char *const refusals[][2] = {
    {"--mpi", GLOO_ONLY},
    {"--jsrun", GLOO_ONLY},
    {"--mpi-args", GLOO_ONLY},
    {"--binding-args", GLOO_ONLY},
    {"--config-file", "muster reads no YAML; give its settings as flags"},
    {"--check-build", "muster does not load Horovod; run 'horovodrun --check-build'"},
};

static const char *look_up(const char *const (*pairs)[2], size_t count, const char *key) {
    for (size_t i = 0; i < count; i++)
        if (g_str_equal(pairs[i][0], key))
            return pairs[i][1];
    return NULL;
}

static void collect(const struct flag *flags, const char *prefix, GPtrArray *found) {
    for (const struct flag *flag = flags; flag->value; flag++) {
        if (flag->type == FLAG_GROUP)
            collect(flag->value, prefix, found);
        else if (g_str_has_prefix(flag->name, prefix))
            g_ptr_array_insert(found, g_str_equal(flag->name, prefix) ? 0 : -1, (void *)flag);
    }
}

/* By its name, or by a beginning that fits no other. */
static const struct flag *identify(const char *typed, const struct flag *flags,
                                   struct muster_error *err) {
    static const struct flag help = {"help", FLAG_SWITCH};
    const char *name = look_up(aliases, G_N_ELEMENTS(aliases), typed) ?: typed;
    const char *refusal = look_up(refusals, G_N_ELEMENTS(refusals), name);
    if (refusal)
        return muster_error_set(err, NULL, "%s cannot be honoured: %s", name, refusal);
    if (g_str_equal(name, "--help"))
        return &help;
    g_autoptr(GPtrArray) found = g_ptr_array_new();
    if (g_str_has_prefix(name, "--"))
        collect(flags, name + 2, found);
    if (found->len == 0)
        return muster_error_set(err, NULL, "%s is not a flag of horovodrun's", typed);
    const struct flag *first = found->pdata[0];
    if (found->len > 1 && !g_str_equal(first->name, name + 2))
        return muster_error_set(err, NULL, "%s could be --%s or --%s; spell it out", typed,
                                first->name, ((const struct flag *)found->pdata[1])->name);
    return first;
}

/* Consumes the flag at *next, and its values. A flag takes a word for each in its placeholder. */
static char *spell_out(char ***next, const struct flag *flags, struct muster_error *err) {
    g_auto(GStrv) parts = g_strsplit(*(*next)++, "=", 2);
    const struct flag *flag = identify(parts[0], flags, err);
    if (!flag)
        return NULL;
    if (flag->type == FLAG_SWITCH && parts[1])
        return muster_error_set(err, NULL, "--%s takes no value", flag->name);
    if (flag->type == FLAG_SWITCH || parts[1])
        return g_strconcat("--", flag->name, parts[1] ? "=" : NULL, parts[1], NULL);
    char **values = *next;
    bool takes_two = strchr(flag->placeholder, ' ');
    if (!values[0] || (takes_two && !values[1]))
        return muster_error_set(err, NULL, "expected: --%s %s", flag->name, flag->placeholder);
    *next += 1 + takes_two;
    return g_strconcat("--", flag->name, "=", values[0], takes_two ? " " : NULL, values[1], NULL);
}

char **spelling_normalize(char **argv, const struct flag *flags, struct muster_error *err) {
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_strv_builder_add(words, *argv++);
    while (*argv && **argv == '-' && !g_str_equal(*argv, "--")) {
        g_autofree char *word = spell_out(&argv, flags, err);
        if (!word)
            return NULL;
        g_strv_builder_add(words, word);
    }
    if (*argv && !g_str_equal(*argv, "--"))
        g_strv_builder_add(words, "--");
    g_strv_builder_addv(words, (const char **)argv);
    return g_strv_builder_end(words);
}
