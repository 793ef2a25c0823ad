#include "launch/flags.h"

#include <errno.h>
#include <glib.h>
#include <stdio.h>

#include "common/duration.h"
#include "common/signal_name.h"

#define COUNT_MAX 100000000

/* A flag, and what was typed for it. */
struct typed_flag {
    const struct flag *flag;
    char *name;
    char letter;
    gboolean is_set;
    char **words;
};

/* Values point into these, so they are never released. */
static GArray *typed_flags;
static char **remaining_words;

int count_parse(const char *text, int least, int *ret, struct muster_error *err) {
    guint64 number = 0;
    if (!g_ascii_string_to_unsigned(text, 10, least, COUNT_MAX, &number, NULL))
        return muster_error_set(err, -EINVAL, "'%s' is not a whole number from %d to %d", text,
                                least, COUNT_MAX);
    *ret = (int)number;
    return 0;
}

int labels_check(char *const *labels, struct muster_error *err) {
    for (char *const *label = labels; label && *label; label++) {
        g_autofree char *key = g_strndup(*label, strcspn(*label, "="));
        if (!*key || !strchr(*label, '='))
            return muster_error_set(err, -EINVAL, "'%s' is not KEY=VALUE, as in zone=a", *label);
        if (g_environ_getenv((char **)label + 1, key))
            return muster_error_set(err, -EINVAL, "'%s' is given twice; keep one", key);
    }
    return 0;
}

static void collect(const struct flag *flags) {
    for (const struct flag *flag = flags; flag->value; flag++) {
        if (flag->type == FLAG_GROUP) {
            collect(flag->value);
            continue;
        }
        size_t length = strcspn(flag->name, ",");
        struct typed_flag typed = {.flag = flag, .name = g_strndup(flag->name, length)};
        if (flag->name[length])
            typed.letter = flag->name[length + 1];
        g_array_append_val(typed_flags, typed);
    }
}

static char *variable_of(const struct typed_flag *typed) {
    g_autofree char *upper = g_strdelimit(g_ascii_strup(typed->name, -1), "-", '_');
    return g_strconcat("MUSTER_", upper, NULL);
}

static void print_help(const struct command *command) {
    printf("Usage: muster %s %s\n\n%s.\n\nFlags:\n", command->name, command->arguments,
           command->summary);
    for (guint i = 0; i < typed_flags->len; i++) {
        const struct typed_flag *typed = &g_array_index(typed_flags, struct typed_flag, i);
        g_autoptr(GString) spelling = g_string_new(NULL);
        if (typed->letter)
            g_string_append_printf(spelling, "-%c, ", typed->letter);
        g_string_append_printf(spelling, "--%s %s", typed->name, typed->flag->placeholder ?: "");
        /* The manual and the completion find the end of the spelling by the two spaces. */
        printf("  %-26s  %s\n", spelling->str, typed->flag->help);
    }
    if (command->is_daemon) {
        g_autofree char *first = variable_of(&g_array_index(typed_flags, struct typed_flag, 0));
        g_autofree char *second = variable_of(&g_array_index(typed_flags, struct typed_flag, 1));
        printf("\nA variable such as %s or %s stands in for its flag.\n", first, second);
    }
    printf("\n%s", command->details);
}

static int store_value(const struct flag *flag, char **words, struct muster_error *err) {
    const char *last = words[g_strv_length(words) - 1];
    switch (flag->type) {
    case FLAG_LIST:
        *(char ***)flag->value = words;
        return 0;
    case FLAG_COUNT:
    case FLAG_POSITIVE:
        return count_parse(last, flag->type == FLAG_POSITIVE, flag->value, err);
    case FLAG_TIMEOUT:
    case FLAG_DURATION:
        if (flag->type == FLAG_DURATION || !g_str_equal(last, "never"))
            return duration_parse(last, flag->value, err);
        *(int64_t *)flag->value = NEVER;
        return 0;
    case FLAG_SIGNAL:
        return signal_parse(last, flag->value, err);
    default:
        *(const char **)flag->value = last;
        return 0;
    }
}

static int apply(const struct command *command, struct typed_flag *typed,
                 struct muster_error *err) {
    if (typed->flag->type == FLAG_SWITCH) {
        *(bool *)typed->flag->value |= typed->is_set;
        return 0;
    }
    g_autofree char *variable = variable_of(typed);
    const char *inherited = g_getenv(variable);
    bool inherits = !typed->words && inherited && *inherited &&
                    (command->is_daemon || g_str_equal(typed->name, "coordinator") ||
                     g_str_equal(typed->name, "token-file"));
    if (inherits)
        typed->words = g_strdupv((char *[]){(char *)inherited, NULL});
    int r = typed->words ? store_value(typed->flag, typed->words, err) : 0;
    if (r < 0)
        muster_error_prepend(err, "%s%s", inherits ? "" : "--", inherits ? variable : typed->name);
    return r;
}

/* Takes the flags out of remaining_words. */
static int split_words(const struct command *command, gboolean *wants_help,
                       struct muster_error *err) {
    g_autofree GOptionEntry *entries = g_new0(GOptionEntry, typed_flags->len + 2);
    entries[0] = (GOptionEntry){"help", 'h', 0, G_OPTION_ARG_NONE, wants_help, NULL, NULL};
    for (guint i = 0; i < typed_flags->len; i++) {
        struct typed_flag *typed = &g_array_index(typed_flags, struct typed_flag, i);
        bool is_switch = typed->flag->type == FLAG_SWITCH;
        /* GLib takes "file names" as bytes, whatever the locale. */
        entries[i + 1] = (GOptionEntry){
            .long_name = typed->name,
            .short_name = typed->letter,
            .arg = is_switch ? G_OPTION_ARG_NONE : G_OPTION_ARG_FILENAME_ARRAY,
            .arg_data = is_switch ? (void *)&typed->is_set : (void *)&typed->words,
        };
    }
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_set_help_enabled(context, FALSE);
    g_option_context_set_strict_posix(context, command->takes_program);
    g_option_context_add_main_entries(context, entries, NULL);
    g_autoptr(GError) error = NULL;
    if (!g_option_context_parse_strv(context, &remaining_words, &error))
        return muster_error_set(err, -EINVAL, "%s", error->message);
    return 0;
}

/* GLib is shown only what precedes "--", since it keeps or drops that word as it sees fit. */
static char **parse_words(const struct command *command, char **argv, struct muster_error *err) {
    guint before = 0;
    while (argv[before] && !g_str_equal(argv[before], "--"))
        before++;
    char *separator = g_steal_pointer(&argv[before]);
    remaining_words = g_strdupv(argv);
    argv[before] = separator;
    gboolean wants_help = FALSE;
    if (split_words(command, &wants_help, err) < 0)
        return NULL;
    if (wants_help) {
        print_help(command);
        exit(EXIT_SUCCESS);
    }
    bool program_owns_separator = command->takes_program && remaining_words[1];
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_strv_builder_addv(words, (const char **)remaining_words + 1);
    g_strv_builder_addv(words,
                        (const char **)argv + before + (separator && !program_owns_separator));
    g_strfreev(remaining_words);
    return remaining_words = g_strv_builder_end(words);
}

char **flags_parse(const struct command *command, const struct flag *flags, char **argv) {
    typed_flags = g_array_new(FALSE, FALSE, sizeof(struct typed_flag));
    collect(flags);
    struct muster_error err;
    char **words = parse_words(command, argv, &err);
    if (!words)
        exit(command_misused(command, &err));
    for (guint i = 0; i < typed_flags->len; i++)
        if (apply(command, &g_array_index(typed_flags, struct typed_flag, i), &err) < 0)
            exit(command_misused(command, &err));
    int count = (int)g_strv_length(words);
    if (count < command->min_arguments)
        muster_error_format(&err, "expected: muster %s %s", command->name, command->arguments);
    else if (count > command->max_arguments)
        muster_error_format(&err, "unexpected argument '%s'", words[command->max_arguments]);
    else
        return words;
    exit(command_misused(command, &err));
}
