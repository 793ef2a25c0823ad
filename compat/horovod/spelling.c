#include "compat/horovod/spelling.h"

#include <glib.h>

#include "launch/argparse.h"

#define GLOO_ONLY "muster runs Horovod on Gloo, never through MPI; leave it out"

static const char *const aliases[][2] = {
    {"num-proc", "-np"},
    {"hosts", "-H"},
    {"hostfile", "-hostfile"},
    {"ssh-port", "-p"},
    {"ssh-identity-file", "-i"},
    {"prefix-output-with-timestamp", "-prefix-timestamp"},
    {"version", "-v"},
    {"min-np", "--min-num-proc"},
    {"max-np", "--max-num-proc"},
};

/* Those that are not among the command's own. */
static const struct argparse_flag others[] = {
    {"help", "-h"},
    {"mpi", .refusal = GLOO_ONLY},
    {"jsrun", .refusal = GLOO_ONLY},
    {"mpi-args", .refusal = GLOO_ONLY},
    {"binding-args", .refusal = GLOO_ONLY},
    {"config-file", .refusal = "muster reads no YAML; give its settings as flags"},
    {"check-build", "-cb",
     .refusal = "muster does not load Horovod; run 'horovodrun --check-build'"},
};

static const char *alias_of(const char *name) {
    for (size_t i = 0; i < G_N_ELEMENTS(aliases); i++)
        if (g_str_equal(aliases[i][0], name))
            return aliases[i][1];
    return NULL;
}

static void collect(const struct flag *flags, GArray *known) {
    for (const struct flag *flag = flags; flag->value; flag++) {
        if (flag->type == FLAG_GROUP) {
            collect(flag->value, known);
            continue;
        }
        struct argparse_flag entry = {flag->name, alias_of(flag->name), flag->placeholder};
        g_array_append_val(known, entry);
    }
}

char **spelling_normalize(char **argv, const struct flag *flags, struct muster_error *err) {
    g_autoptr(GArray) known = g_array_new(TRUE, FALSE, sizeof(struct argparse_flag));
    collect(flags, known);
    g_array_append_vals(known, others, G_N_ELEMENTS(others));
    const struct argparse_flag *list = &g_array_index(known, struct argparse_flag, 0);
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_strv_builder_add(words, *argv);
    char *const *next = argv + 1;
    while (argparse_is_flag(*next)) {
        const char *values[2];
        int index = argparse_take(list, &next, values, err);
        if (index < 0)
            return NULL;
        g_autofree char *word = g_strconcat("--", list[index].name, values[0] ? "=" : NULL,
                                            values[0], values[1] ? " " : NULL, values[1], NULL);
        g_strv_builder_add(words, word);
    }
    if (*next && !g_str_equal(*next, "--"))
        g_strv_builder_add(words, "--");
    g_strv_builder_addv(words, (const char **)next);
    return g_strv_builder_end(words);
}
