#include "launch/flags/flags.h"

#include <errno.h>
#include <glib.h>
#include <stdio.h>

#include "common/duration.h"
#include "common/each.h"
#include "common/signal_name.h"

#define COUNT_MAX 100000000

/* A flag, with what its groups pass on to it, and what was typed for it. */
struct entry {
    struct flag flag;
    const char *heading; /* Of the group that it begins. */
    GArray *given;       /* Of strings. A switch gets empty ones. */
};

/* Values point into these, so they are never released. They are copies, because a helper process
 * writes its title over the original arguments. */
static GPtrArray *entries;
static GArray *arguments;
static GSList *kept; /* Both, of every command line that has been read. */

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

/* Its data ends with NULL. */
static GArray *strings_new(void) {
    return g_array_new(TRUE, FALSE, sizeof(char *));
}

static void strings_add(GArray *strings, char *taken) {
    g_array_append_val(strings, taken);
}

static struct entry *entry_at(guint index) {
    return entries->pdata[index];
}

static void add_entries(struct flag flag) {
    guint first = entries->len;
    if (flag.type != FLAG_GROUP) {
        struct entry entry = {flag, .given = strings_new()};
        g_ptr_array_add(entries, g_memdup2(&entry, sizeof entry));
        return;
    }
    for (const struct flag *member = flag.value; member->name; member++) {
        struct flag inheriting = *member;
        inheriting.variable_prefix = member->variable_prefix ?: flag.variable_prefix;
        inheriting.needs_whole_name |= flag.needs_whole_name;
        add_entries(inheriting);
    }
    if (flag.help)
        entry_at(first)->heading = flag.help;
}

static char *variable_of(const struct flag *flag) {
    g_autofree char *upper = g_strdelimit(g_ascii_strup(flag->name, -1), "-", '_');
    return g_strconcat(flag->variable_prefix, upper, NULL);
}

static void print_flag(const struct flag *flag, int width) {
    g_autofree char *usage = g_strconcat(flag->alias ?: "", flag->alias ? ", --" : "--", flag->name,
                                         " ", flag->placeholder, NULL);
    g_autoptr(GString) help = g_string_new(flag->help);
    if (flag->fallback && *flag->fallback)
        g_string_append_printf(help, "%s(%s)", help->len ? " " : "", flag->fallback);
    /* The manual and the completion find where the help begins by the two spaces. */
    printf("  %-*s  %s\n", width, usage, help->str);
}

static void print_help(const struct command *command) {
    printf("Usage: muster %s %s\n\n%s.\n\nFlags:\n", command->name, command->arguments,
           command->summary);
    FOR_EACH (struct entry, entry, entries) {
        if (entry->heading)
            printf("\n%s\n", entry->heading);
        if (entry->flag.help && entry->flag.type != FLAG_REFUSED)
            print_flag(&entry->flag, command->is_like_argparse ? 35 : 26);
    }
    if (command->is_daemon) {
        g_autofree char *first = variable_of(&entry_at(0)->flag);
        g_autofree char *second = variable_of(&entry_at(1)->flag);
        printf("\nA variable such as %s or %s stands in for its flag.\n", first, second);
    }
    printf("\n%s", command->details);
}

static bool is_named(const struct flag *flag, const char *name) {
    return g_strcmp0(flag->alias, name) == 0 ||
           (g_str_has_prefix(name, "--") && g_str_equal(flag->name, name + 2));
}

static bool is_abbreviated(const struct flag *flag, const char *name) {
    const char *alias = flag->alias ?: "";
    if (flag->needs_whole_name)
        return false;
    if (g_str_has_prefix(alias, name) || (strlen(alias) == 2 && g_str_has_prefix(name, alias)))
        return true;
    return g_str_has_prefix(name, "--") && g_str_has_prefix(flag->name, name + 2);
}

/* By its name, or by a beginning that fits no other. What follows that is left in `ret_rest`. */
static struct entry *find_entry(const struct command *command, const char *argument,
                                const char **ret_rest, struct muster_error *err) {
    g_autofree char *typed = g_strndup(argument, strcspn(argument, "="));
    g_autofree char *name = g_strdup(typed);
    if (command->is_like_argparse)
        g_strdelimit(name, "_", '-');
    struct entry *found = NULL, *other = NULL;
    *ret_rest = argument + strlen(typed);
    FOR_EACH (struct entry, entry, entries) {
        if (is_named(&entry->flag, name))
            return entry;
        if (command->is_like_argparse && !other && is_abbreviated(&entry->flag, name))
            *(found ? &other : &found) = entry;
    }
    if (other)
        return muster_error_set(err, NULL, "%s could be --%s or --%s; spell it out", typed,
                                found->flag.name, other->flag.name);
    if (argument[1] != '-')
        *ret_rest = argument + 2;
    return found ?: muster_error_set(err, NULL, "%s is not a flag", typed);
}

static bool can_be_value(const struct command *command, const char *argument) {
    return argument && !(command->is_like_argparse ? g_str_has_prefix(argument, "--")
                                                   : g_str_equal(argument, "--"));
}

/* Returns how many arguments the flag at argv[0] has taken, itself included. */
static int take_flag(const struct command *command, char **argv, struct muster_error *err) {
    const char *rest;
    struct entry *entry = find_entry(command, argv[0], &rest, err);
    if (!entry)
        return -EINVAL;
    const struct flag *flag = &entry->flag;
    if (flag->type == FLAG_REFUSED)
        return muster_error_set(err, -EINVAL, "--%s is not supported: %s", flag->name, flag->help);
    if (flag->type == FLAG_SWITCH && *rest)
        return muster_error_set(err, -EINVAL, "--%s takes no value", flag->name);
    if (flag->type == FLAG_SWITCH || *rest) {
        strings_add(entry->given, g_strdup(rest + (*rest == '=')));
        return 1;
    }
    bool is_pair = strchr(flag->placeholder, ' ');
    if (!can_be_value(command, argv[1]) || (is_pair && !can_be_value(command, argv[2])))
        return muster_error_set(err, -EINVAL, "--%s needs a value: %s", flag->name,
                                flag->placeholder);
    strings_add(entry->given, g_strjoin(" ", argv[1], is_pair ? argv[2] : NULL, NULL));
    return 2 + is_pair;
}

static int take_all(const struct command *command, char **argv, struct muster_error *err) {
    while (*argv && !g_str_equal(*argv, "--")) {
        bool is_flag = (*argv)[0] == '-' && (*argv)[1];
        if (!is_flag && command->takes_program)
            break;
        int taken = is_flag ? take_flag(command, argv, err) : 1;
        if (taken < 0)
            return taken;
        if (!is_flag)
            strings_add(arguments, g_strdup(*argv));
        argv += taken;
    }
    for (argv += g_strcmp0(*argv, "--") == 0; *argv; argv++)
        strings_add(arguments, g_strdup(*argv));
    return 0;
}

static int store_value(const struct entry *entry, struct muster_error *err) {
    const struct flag *flag = &entry->flag;
    const char *last = g_array_index(entry->given, char *, entry->given->len - 1);
    switch (flag->type) {
    case FLAG_LIST:
        *(char ***)flag->value = &g_array_index(entry->given, char *, 0);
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
    case FLAG_LIMIT:
        return duration_parse(g_str_equal(last, "off") || g_str_equal(last, "none") ? "0" : last,
                              flag->value, err);
    case FLAG_SIGNAL:
        return signal_parse(last, flag->value, err);
    default:
        *(const char **)flag->value = last;
        return 0;
    }
}

static int apply(const struct entry *entry, struct muster_error *err) {
    const struct flag *flag = &entry->flag;
    g_autofree char *variable = flag->variable_prefix ? variable_of(flag) : NULL;
    const char *inherited = variable ? g_getenv(variable) : NULL;
    if (inherited && !*inherited && g_str_equal(flag->variable_prefix, OWN_VARIABLES))
        inherited = NULL;
    bool was_typed = entry->given->len > 0;
    if (flag->type == FLAG_SWITCH) {
        gint64 is_on = 0;
        if (inherited && !g_ascii_string_to_signed(inherited, 10, G_MININT, G_MAXINT, &is_on, NULL))
            return muster_error_set(err, -EINVAL, "%s is '%s'; set it to 0 or 1", variable,
                                    inherited);
        *(bool *)flag->value |= was_typed || is_on;
        return 0;
    }
    if (!was_typed && (inherited || flag->fallback))
        strings_add(entry->given, g_strdup(inherited ?: flag->fallback));
    if (entry->given->len == 0 || store_value(entry, err) == 0)
        return 0;
    return was_typed || !inherited ? muster_error_prefix(err, -EINVAL, "--%s", flag->name)
                                   : muster_error_prefix(err, -EINVAL, "%s", variable);
}

static int apply_all(const struct command *command, struct muster_error *err) {
    FOR_EACH (struct entry, entry, entries)
        if (apply(entry, err) < 0)
            return -EINVAL;
    if ((int)arguments->len < command->min_arguments)
        return muster_error_set(err, -EINVAL, "expected: muster %s %s", command->name,
                                command->arguments);
    if ((int)arguments->len > command->max_arguments)
        return muster_error_set(err, -EINVAL, "unexpected argument '%s'",
                                g_array_index(arguments, char *, command->max_arguments));
    return 0;
}

char **flags_parse(const struct command *command, const struct flag *flags, char **argv) {
    entries = g_ptr_array_new();
    arguments = strings_new();
    kept = g_slist_prepend(g_slist_prepend(kept, entries), arguments);
    add_entries((struct flag){"", FLAG_GROUP, (void *)flags,
                              .variable_prefix = command->is_daemon ? OWN_VARIABLES : NULL});
    static bool unused;
    add_entries((struct flag){"help", FLAG_SWITCH, &unused, .alias = "-h"});
    const struct entry *help = entry_at(entries->len - 1);
    struct muster_error err;
    if (take_all(command, argv + 1, &err) < 0)
        exit(command_misused(command, &err));
    if (help->given->len > 0) {
        print_help(command);
        exit(EXIT_SUCCESS);
    }
    if (apply_all(command, &err) < 0)
        exit(command_misused(command, &err));
    return &g_array_index(arguments, char *, 0);
}
