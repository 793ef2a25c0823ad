#include "launch/flags/env_text.h"

#include <errno.h>
#include <pwd.h>

#include "common/secrets/rules.h"

#define BLANKS " \t"
#define WORD G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_"
#define DEFAULTS_MAX_DEPTH 16
#define AS_IT_IS "to keep the text as it is, put the value in single quotes"

struct reader {
    const char *at;
    GHashTable *variables;
    const char *name; /* Whose value is being read. */
    size_t expanded_bytes;
    int depth;
    bool is_exported; /* The statement begins with `export`, so it was written for a shell. */
    bool is_skipping; /* In a default that is not used. */
    struct muster_error *err;
};

GHashTable *env_table_new(void) {
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

int env_set(GHashTable *variables, const char *name, const char *value, struct muster_error *err) {
    size_t good = strspn(name, WORD ".-");
    if (!*name)
        return muster_error_set(err, -EINVAL, "the name is missing; write NAME=value");
    /* What follows the first wrong character may be a secret. */
    if (name[good]) {
        g_autofree char *start =
            g_utf8_make_valid(name, g_utf8_find_next_char(name + good, NULL) - name);
        return muster_error_set(err, -EINVAL,
                                "what starts with '%s' is not a variable's name; write NAME=value",
                                start);
    }
    if (!value && !(value = g_getenv(name) ?: g_hash_table_lookup(variables, name)))
        return muster_error_set(err, -EINVAL, "%.60s is not set here; set it, or write %.60s=value",
                                name, name);
    g_hash_table_insert(variables, g_strdup(name), g_strdup(value));
    return 0;
}

static size_t name_length(const char *at) {
    return g_ascii_isdigit(*at) ? 0 : strspn(at, WORD);
}

static bool is_assignment(const char *at) {
    return name_length(at) > 0 && at[name_length(at)] == '=';
}

static bool is_export(const char *at) {
    return g_str_has_prefix(at, "export") && is_one_of(at[strlen("export")], BLANKS);
}

/* A backslash after a blank continues the line. */
static const char *skip_blanks(const char *at) {
    const char *next = at + strspn(at, BLANKS);
    while (next > at && g_str_has_prefix(next, "\\\n"))
        next += 2 + strspn(next + 2, BLANKS);
    return next;
}

/* Of the ; or && between a shell's statements. */
static size_t separator_length(const char *at) {
    return g_str_has_prefix(at, "&&") ? 2 : *at == ';';
}

static bool ends_word(const char *at) {
    return !*at || is_one_of(*at, BLANKS "\n") || separator_length(at) > 0;
}

static bool ends_line(const char *at) {
    const char *next = skip_blanks(at);
    return !*next || *next == '\n' || (*next == '#' && next > at);
}

static bool is_name_alone(const char *at) {
    const char *end = at + name_length(at);
    return end > at && ends_word(end) && *skip_blanks(end) != '=';
}

static const char *look_up(const struct reader *reader, const char *name) {
    return g_hash_table_lookup(reader->variables, name) ?: g_getenv(name);
}

static int append_expansion(struct reader *reader, GString *value, const char *text) {
    if ((reader->expanded_bytes += strlen(text)) > ENV_TEXT_MAX_EXPANDED_BYTES)
        return muster_error_set(reader->err, -E2BIG, "it expands to more than the limit of 1MiB");
    g_string_append(value, text);
    return 0;
}

static int refuse_unset(const struct reader *reader, const char *name, bool is_braced) {
    /* After a $ in a password, the name is a part of that. */
    if (!is_braced && secrecy_of_name(span_of(reader->name)) >= SECRECY_LIKELY &&
        strpbrk(name, G_CSET_a_2_z))
        return muster_error_set(reader->err, -EINVAL,
                                "%.60s has a $ before a name that is not set; " AS_IT_IS,
                                reader->name);
    return muster_error_set(reader->err, -EINVAL,
                            "$%.60s is not set; set it, or write ${%.60s:-default}, or " AS_IT_IS,
                            name, name);
}

static int read_piece(struct reader *reader, GString *value, const char *escapable);
static int read_quoted(struct reader *reader, GString *value);

/* Steps over a ~ or ~USER/ that begins a path in the value at `start`, and returns that folder. */
static const char *take_home(struct reader *reader, const char *start) {
    const char *at = reader->at;
    if (*at != '~' || (at > start && at[-1] != ':'))
        return NULL;
    g_autofree char *user = g_strndup(at + 1, strspn(at + 1, WORD ".-"));
    const char *end = at + 1 + strlen(user), *home = NULL;
    const struct passwd *entry = *user && *end == '/' ? getpwnam(user) : NULL;
    if (entry)
        home = entry->pw_dir;
    else if (!*user && (ends_word(end) || is_one_of(*end, "/:}")))
        home = look_up(reader, "HOME") ?: g_get_home_dir();
    reader->at = home ? end : at;
    return home;
}

static int read_unquoted(struct reader *reader, GString *value, const char *start,
                         const char *escapable) {
    const char *home = take_home(reader, start);
    return home ? append_expansion(reader, value, home) : read_piece(reader, value, escapable);
}

static int read_default(struct reader *reader, GString *value, bool is_used) {
    g_autoptr(GString) unused = g_string_new(NULL);
    const char *start = reader->at;
    bool was_skipping = reader->is_skipping;
    reader->is_skipping |= !is_used;
    int r = ++reader->depth > DEFAULTS_MAX_DEPTH
                ? muster_error_set(reader->err, -EINVAL, "defaults are nested more than %d deep",
                                   DEFAULTS_MAX_DEPTH)
                : 0;
    while (r == 0 && *reader->at && !is_one_of(*reader->at, "}\n"))
        r = is_one_of(*reader->at, "\"'")
                ? read_quoted(reader, is_used ? value : unused)
                : read_unquoted(reader, is_used ? value : unused, start, "$}");
    reader->depth--;
    reader->is_skipping = was_skipping;
    return r;
}

/* From after its $. */
static int expand(struct reader *reader, GString *value) {
    bool is_braced = *reader->at == '{';
    reader->at += is_braced;
    g_autofree char *name = g_strndup(reader->at, name_length(reader->at));
    reader->at += strlen(name);
    const char *found = look_up(reader, name);
    const char *sign = reader->at + (*reader->at == ':');
    if (is_braced && is_one_of(*sign, "-+")) {
        bool is_set = found && (*found || sign == reader->at);
        reader->at = sign + 1;
        if (read_default(reader, value, is_set == (*sign == '+')) < 0)
            return -EINVAL;
        found = is_set && *sign == '-' ? found : "";
    }
    if (is_braced && (!*name || *reader->at != '}'))
        return muster_error_set(
            reader->err, -EINVAL,
            "only ${NAME}, ${NAME:-default} and ${NAME:+text} are expanded; " AS_IT_IS);
    reader->at += is_braced;
    if (reader->is_skipping)
        return 0;
    return found ? append_expansion(reader, value, found) : refuse_unset(reader, name, is_braced);
}

/* One character, escape or expansion. Before any other character a backslash is kept, as in a
 * Windows path. */
static int read_piece(struct reader *reader, GString *value, const char *escapable) {
    const char *at = reader->at++;
    if (g_str_has_prefix(at, "$(") || (*at == '`' && at[1 + strcspn(at + 1, "`\n")] == '`'))
        return muster_error_set(reader->err, -EINVAL,
                                "$(...) and `...` are not run; set the variable in your shell and "
                                "write its name alone, or " AS_IT_IS);
    if (*at == '$' && (at[1] == '{' || name_length(at + 1) > 0))
        return expand(reader, value);
    bool is_escape = *at == '\\' && is_one_of(at[1], escapable);
    reader->at += is_escape;
    if (!is_escape || at[1] != '\n')
        g_string_append_c(value, at[is_escape]);
    return 0;
}

static int read_quoted(struct reader *reader, GString *value) {
    const char *opening = reader->at++;
    while (*reader->at && *reader->at != *opening) {
        if (*opening == '\'')
            g_string_append_c(value, *reader->at++);
        else if (read_piece(reader, value, "$`\"\\\n") < 0)
            return -EINVAL;
    }
    if (*reader->at) {
        reader->at++;
        return 0;
    }
    reader->at = opening;
    return muster_error_set(reader->err, -EINVAL, "a quoted value must end with its closing quote");
}

static int refuse_more_text(const struct reader *reader) {
    return muster_error_set(reader->err, -EINVAL,
                            "the value is followed by text that is not NAME=value or a comment; "
                            "put the whole value in one pair of quotes");
}

/* As a shell reads it. */
static int read_word(struct reader *reader, GString *value) {
    const char *start = reader->at;
    int r = 0;
    while (r == 0 && !ends_word(reader->at)) {
        if (g_str_has_prefix(reader->at, "$'"))
            return muster_error_set(reader->err, -EINVAL, "$'...' is not expanded; " AS_IT_IS);
        r = is_one_of(*reader->at, "\"'") ? read_quoted(reader, value)
                                          : read_unquoted(reader, value, start, "$`\"'\\ ;&~#\n");
    }
    const char *next = skip_blanks(reader->at);
    if (r < 0 || ends_line(reader->at) || is_assignment(next) || separator_length(next) > 0 ||
        (reader->is_exported && is_name_alone(next)))
        return r;
    reader->at = start;
    return refuse_more_text(reader);
}

/* "OPTIONS=--set rate=1" is one value to Docker, and two variables to a shell. */
static int check_next_name(const struct reader *reader, const char *next) {
    if (strcspn(next, G_CSET_a_2_z) >= name_length(next))
        return 0;
    return muster_error_set(reader->err, -EINVAL,
                            "this may be one value or several variables; put the value in quotes, "
                            "or each variable on its own line");
}

/* "A=1; export A" and "A=1; B=2" are a shell's, but "ARCHS=8.0;9.0" and "DB=Host=a;Port=1" not. */
static bool is_next_statement(const char *at, bool is_one_word) {
    const char *end = at + separator_length(at), *next = skip_blanks(end);
    return end > at && (is_export(next) || (is_one_word && next > end && is_assignment(next)));
}

/* To the line's end, spaces and quotes included, as Docker reads it. But a value of one word may be
 * followed by the next variable. */
static int read_bare(struct reader *reader, GString *value) {
    const char *start = reader->at;
    for (bool is_one_word = true; !ends_line(reader->at);) {
        const char *next = skip_blanks(reader->at);
        if (is_next_statement(next, is_one_word)) {
            reader->at = start;
            return read_word(reader, g_string_truncate(value, 0));
        }
        if (next > reader->at && is_one_word && is_assignment(next))
            return check_next_name(reader, next);
        is_one_word &= next == reader->at;
        g_string_append_len(value, reader->at, (gssize)strspn(reader->at, BLANKS));
        reader->at = next;
        if (read_unquoted(reader, value, start, "$`") < 0)
            return -EINVAL;
    }
    return 0;
}

static int pass_on(const struct reader *reader, const char *name) {
    const char *found = look_up(reader, name);
    /* It may be a token on a line of its own, or a value's second word. */
    if (!found && !name[strspn(name, WORD ".-")] && strpbrk(name, G_CSET_a_2_z))
        return muster_error_set(reader->err, -EINVAL,
                                "a word without = names no variable that is set here; set it, "
                                "write NAME=value, or put a value of several words in quotes");
    /* `export A` keeps what an earlier line gave it. */
    return env_set(reader->variables, name, reader->is_exported ? found : NULL, reader->err);
}

static size_t measure_name(const struct reader *reader) {
    if (reader->is_exported && is_name_alone(reader->at))
        return name_length(reader->at);
    size_t length = strcspn(reader->at, "=\n");
    for (size_t i = 1; i < length; i++)
        if (reader->at[i] == '#' && is_one_of(reader->at[i - 1], BLANKS))
            length = i - 1;
    return length;
}

static int read_variable(struct reader *reader) {
    size_t length = measure_name(reader);
    g_autofree char *name = g_strchomp(g_strndup(reader->at, length));
    bool is_spaced = length > strlen(name);
    reader->name = name;
    reader->at += length;
    if (*reader->at != '=')
        return pass_on(reader, name);
    reader->at++;
    const char *first = skip_blanks(reader->at);
    /* "A= B=1" has an empty A, and "A = B=1" has not. */
    if (!ends_line(reader->at) && (is_spaced || !is_assignment(first)))
        reader->at = first;
    g_autoptr(GString) value = g_string_new(NULL);
    int r = reader->is_exported || is_one_of(*reader->at, "\"'") ? read_word(reader, value)
                                                                 : read_bare(reader, value);
    if (r == 0 && !g_utf8_validate(value->str, -1, NULL))
        return muster_error_set(reader->err, -EILSEQ,
                                "the value of %.*s is not UTF-8; save it as UTF-8",
                                (int)MIN(strspn(name, WORD), 60), name);
    return r < 0 ? r : env_set(reader->variables, name, value->str, reader->err);
}

static void begin_statement(struct reader *reader) {
    const char *first = skip_blanks(reader->at);
    reader->is_exported = is_export(first);
    if (reader->is_exported)
        reader->at = first + strlen("export");
}

static int read_separator(struct reader *reader) {
    const char *at = skip_blanks(reader->at);
    if (separator_length(at) == 0)
        return 0;
    reader->at = at + separator_length(at);
    begin_statement(reader);
    if (reader->is_exported || ends_line(reader->at))
        return 0;
    const char *next = skip_blanks(reader->at);
    return is_assignment(next) ? check_next_name(reader, next) : refuse_more_text(reader);
}

static int read_line(struct reader *reader) {
    begin_statement(reader);
    while (*reader->at != '#' && !ends_line(reader->at)) {
        reader->at = skip_blanks(reader->at);
        if (read_variable(reader) < 0 || read_separator(reader) < 0)
            return -EINVAL;
    }
    reader->at += strcspn(reader->at, "\n");
    reader->at += *reader->at == '\n';
    return 0;
}

static unsigned count_lines(const char *text, const char *end) {
    unsigned count = 1;
    for (; text < end; text++)
        count += *text == '\n';
    return count;
}

int env_text_parse(const char *text, GHashTable *variables, struct muster_error *err) {
    g_autoptr(GString) plain = g_string_new(NULL);
    for (; *text; text++)
        if (*text != '\r' || text[1] != '\n')
            g_string_append_c(plain, *text == '\r' ? '\n' : *text);
    if (count_lines(plain->str, plain->str + plain->len) > ENV_TEXT_MAX_LINES)
        return muster_error_set(err, -E2BIG, "line %d is past the limit", ENV_TEXT_MAX_LINES + 1);
    struct reader reader = {plain->str, variables, .err = err};
    while (*reader.at)
        if (read_line(&reader) < 0)
            return muster_error_prefix(err, -EINVAL, "line %u", count_lines(plain->str, reader.at));
    return 0;
}
