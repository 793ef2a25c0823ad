#include "common/secrets.h"

#include <stdint.h>

#include "common/each.h"

/* A shorter value would turn up by chance all over a log. */
#define VALUE_MIN_BYTES 6
#define NAME_MAX_BYTES 128

struct secrets {
    GPtrArray *values;
};

struct span {
    const char *from, *to;
};

enum suspicion {
    NAME_IS_HARMLESS,
    NAME_HAS_TOKEN, /* As do a language model's counts and settings. */
    NAME_IS_SECRET,
};

static struct span span_of(const char *text) {
    return (struct span){text, text + strlen(text)};
}

static bool has_at(struct span text, const char *at, const char *word) {
    size_t length = strlen(word);
    return at >= text.from && (size_t)(text.to - at) >= length &&
           g_ascii_strncasecmp(at, word, length) == 0;
}

static bool is_one_of(char byte, const char *bytes) {
    return byte && strchr(bytes, byte);
}

/* Whether the name ends in _word, -word or Word, with something before it. */
static bool ends_in_word(struct span name, const char *word) {
    if ((size_t)(name.to - name.from) <= strlen(word))
        return false;
    const char *at = name.to - strlen(word);
    bool is_apart = is_one_of(at[-1], "_-") || (g_ascii_islower(at[-1]) && g_ascii_isupper(*at));
    return is_apart && has_at(name, at, word);
}

static enum suspicion suspect(struct span name) {
    if (ends_in_word(name, "key") || ends_in_word(name, "ak") || ends_in_word(name, "sk"))
        return NAME_IS_SECRET;
    enum suspicion suspicion = NAME_IS_HARMLESS;
    for (const char *at = name.from; at < name.to; at++) {
        char letter = (char)(*at | ' ');
        if ((letter == 'p' && has_at(name, at, "password")) ||
            (letter == 's' && name.to - at == 6 && has_at(name, at, "secret")))
            return NAME_IS_SECRET;
        if (letter != 't' || !has_at(name, at, "token"))
            continue;
        const char *after = at + strlen("token");
        if (after == name.to && after[-1] == 'N')
            return NAME_IS_SECRET;
        if (after == name.to || !g_ascii_islower(*after))
            suspicion = NAME_HAS_TOKEN;
    }
    return suspicion;
}

/* A number, perhaps with a short unit, a truth value, or a special token such as <s> or [PAD]. */
static bool is_setting(struct span value) {
    static const char *const words[] = {"true", "false", "none", "null", "nan", "inf"};
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
        if ((size_t)(value.to - value.from) == strlen(words[i]) &&
            has_at(value, value.from, words[i]))
            return true;
    const char *at = value.from;
    while (at < value.to && (g_ascii_isdigit(*at) || is_one_of(*at, ".,_+-e")))
        at++;
    return (at > value.from && value.to - at <= 2 && at - value.from <= 24) ||
           is_one_of(*value.from, "<[");
}

static bool must_hide(enum suspicion suspicion, struct span value) {
    return value.from < value.to &&
           (suspicion == NAME_IS_SECRET || (suspicion == NAME_HAS_TOKEN && !is_setting(value)));
}

bool secret_is_assigned(const char *name, const char *value) {
    return must_hide(suspect(span_of(name)), span_of(value));
}

static int longest_first(const void *a, const void *b) {
    return (int)strlen(*(char *const *)b) - (int)strlen(*(char *const *)a);
}

struct secrets *secrets_new(char *const *variables, size_t count) {
    struct secrets *secrets = g_new(struct secrets, 1);
    secrets->values = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < count; i++) {
        g_auto(GStrv) parts = g_strsplit(variables[i], "=", 2);
        if (!parts[0] || !parts[1] || !secret_is_assigned(parts[0], parts[1]))
            continue;
        /* Output is masked as it comes, so a value of several lines is never seen whole. */
        g_auto(GStrv) lines = g_strsplit_set(parts[1], "\r\n", -1);
        for (char **line = lines; *line; line++)
            if (strlen(g_strstrip(*line)) >= VALUE_MIN_BYTES)
                g_ptr_array_add(secrets->values, g_strdup(*line));
    }
    g_ptr_array_sort(secrets->values, longest_first);
    return secrets;
}

void secrets_free(struct secrets *secrets) {
    if (!secrets)
        return;
    g_ptr_array_unref(secrets->values);
    g_free(secrets);
}

/* A copy of a text, made only once there is something to hide. */
struct draft {
    struct span rest;
    GString *copy;
};

static void draft_hide(struct draft *draft, struct span secret) {
    if (!draft->copy)
        draft->copy = g_string_sized_new(draft->rest.to - draft->rest.from);
    g_string_append_len(draft->copy, draft->rest.from, secret.from - draft->rest.from);
    g_string_append(draft->copy, SECRET_MASK);
    draft->rest.from = secret.to;
}

static GString *draft_finish(struct draft *draft) {
    if (draft->copy)
        g_string_append_len(draft->copy, draft->rest.from, draft->rest.to - draft->rest.from);
    return draft->copy;
}

static GString *mask_value(struct span text, const char *value) {
    struct draft draft = {text};
    size_t length = strlen(value);
    for (const char *at; (at = memmem(draft.rest.from, text.to - draft.rest.from, value, length));)
        draft_hide(&draft, (struct span){at, at + length});
    return draft_finish(&draft);
}

/* Loggers put a terminal's colour codes around names and values. */
static const char *skip_colour(const char *at, const char *end) {
    if (end - at < 3 || at[0] != '\033' || at[1] != '[')
        return at;
    const char *last = at + 2;
    while (last < end - 1 && (g_ascii_isdigit(*last) || *last == ';'))
        last++;
    return *last == 'm' ? last + 1 : at;
}

/* Skips these bytes, and colours. */
static const char *skip(const char *at, const char *end, const char *bytes) {
    for (const char *next; at < end; at = next)
        if ((next = is_one_of(*at, bytes) ? at + 1 : skip_colour(at, end)) == at)
            break;
    return at;
}

static bool is_in_name(char byte) {
    return g_ascii_isalnum(byte) || byte == '_' || byte == '-';
}

static bool begins_a_type(const char *at, const char *end) {
    static const char *const types[] = {"str",   "string", "bytes",     "int", "Optional",
                                        "Union", "Final",  "SecretStr", "Any", "typing"};
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
        if (!has_at((struct span){at, end}, at, types[i]))
            continue;
        const char *after = at + strlen(types[i]);
        if (after < end && is_one_of(*after, " =[.|"))
            return true;
    }
    return false;
}

/* The equals sign after the type in `name: str | None = value`, or NULL without such a type. */
static const char *skip_type(const char *at, const char *end) {
    if (!begins_a_type(at, end))
        return NULL;
    int depth = 0;
    for (const char *last = at + MIN(end - at - 1, NAME_MAX_BYTES); at < last; at++) {
        if (*at == '=')
            return at;
        depth += (*at == '[') - (*at == ']');
        bool is_joined = depth > 0 || is_one_of(at[-1], "|") || is_one_of(at[1], "|=");
        if (!is_in_name(*at) && !is_one_of(*at, is_joined ? "[].|, " : "[].|"))
            break;
    }
    return NULL;
}

/* Where the value of a name begins, or NULL if it is given none. */
static const char *find_value(struct span name, enum suspicion suspicion, const char *end) {
    const char *after = skip(name.to, end, "\\\"']");
    const char *sign = skip(after, end, " \t");
    if (end - sign < 2)
        return NULL;
    if (*sign != '=' && *sign != ':')
        return has_at(name, name.from, "--") && sign > after && *sign != '-' ? sign : NULL;
    const char *equals = *sign == ':' ? skip_type(skip(sign + 1, end, " \t"), end) : NULL;
    sign = equals ?: sign;
    bool is_spaced = sign > after && *sign == '=';
    const char *value = skip(sign + 1, end, *sign == '=' && !is_spaced ? "" : " \t");
    bool is_quoted = value < end && is_one_of(*value, "\"'");
    /* These are code, as a traceback quotes it: a == b, a::b, token = tokens[i]. */
    if (sign[1] == *sign || (is_spaced && !is_quoted && suspicion != NAME_IS_SECRET))
        return NULL;
    return value;
}

static struct span read_value(const char *at, const char *end) {
    at += end - at > 1 && is_one_of(*at, "b\\") && is_one_of(at[1], "\"'");
    struct span value = {at, at};
    if (at < end && is_one_of(*at, "\"'")) {
        for (value.to = ++value.from; value.to < end && !is_one_of(*value.to, "\r\n"); value.to++)
            if (*value.to == *at && value.to[-1] != '\\')
                break;
        return value;
    }
    if (has_at((struct span){at, end}, at, "bearer "))
        value.to += strlen("bearer ");
    while (value.to < end && !g_ascii_isspace(*value.to))
        value.to++;
    while (value.to > value.from && is_one_of(value.to[-1], ",;)}\"'"))
        value.to--;
    const char *colour = memrchr(value.from, '\033', value.to - value.from);
    if (colour && skip_colour(colour, value.to) == value.to)
        value.to = colour;
    return value;
}

/* `at` is within a name. Returns where to go on from. */
static const char *mask_assignment(struct draft *draft, const char *at) {
    struct span name = {at, at};
    while (name.from > draft->rest.from && at - name.from < NAME_MAX_BYTES &&
           is_in_name(name.from[-1]))
        name.from--;
    while (name.to < draft->rest.to && is_in_name(*name.to))
        name.to++;
    enum suspicion suspicion = suspect(name);
    const char *start = suspicion ? find_value(name, suspicion, draft->rest.to) : NULL;
    if (!start)
        return name.to;
    /* Only its beginning for now: a long line without spaces may have thousands of such names. */
    struct span value = read_value(start, start + MIN(draft->rest.to - start, NAME_MAX_BYTES));
    /* In "token_id=1,next=2" or "token_id=[1,2]" there may be other names to come. */
    struct span first = {value.from, value.from};
    while (first.to < value.to && !is_one_of(*first.to, ",;&|\033"))
        first.to++;
    if (!must_hide(suspicion, first.to > first.from ? first : value))
        return name.to;
    value = read_value(start, draft->rest.to);
    draft_hide(draft, value);
    return value.to;
}

#define FOLDED(a, b, c) (((a) << 16 | (b) << 8 | (c)) | 0x202020)

/* Every suspect name has one of these runs of bytes, and little other text does. */
static bool is_telltale(uint32_t run) {
    return (run == FOLDED('k', 'e', 'y')) | (run == FOLDED('o', 'k', 'e')) |
           (run == FOLDED('e', 'c', 'r')) | (run == FOLDED('s', 's', 'w')) |
           ((uint16_t)run == (uint16_t)FOLDED(0, 'a', 'k')) |
           ((uint16_t)run == (uint16_t)FOLDED(0, 's', 'k'));
}

#define STRIDE 32

/* Free of branches, so that the compiler can test all the bytes at once. */
static bool stride_may_tell(const char *at) {
    uint8_t found = 0;
    for (int i = 0; i < STRIDE; i++) {
        uint8_t middle = at[i + 1] | ' ', last = at[i + 2] | ' ';
        /* "tokens" is on every line of some logs, and is no secret. */
        uint8_t is_token = (middle == 'k') & (last == 'e') & (at[i + 4] != 's');
        found |= is_token | ((middle == 'e') & (last == 'y')) | ((middle == 'c') & (last == 'r')) |
                 ((middle == 's') & (last == 'w')) |
                 (((middle == 'a') | (middle == 's')) & (last == 'k'));
    }
    return found;
}

static GString *mask_assignments(struct span text) {
    struct draft draft = {text};
    for (const char *at = text.from; text.to - at > 2;) {
        if (text.to - at >= STRIDE + 4 && !stride_may_tell(at)) {
            at += STRIDE;
            continue;
        }
        for (const char *stop = at + MIN(STRIDE, text.to - at - 2); at < stop;) {
            const uint8_t *run = (const uint8_t *)at;
            at = is_telltale(FOLDED(run[0], run[1], run[2])) ? mask_assignment(&draft, at + 1)
                                                             : at + 1;
        }
    }
    return draft_finish(&draft);
}

static void adopt(GString *newer, GString **masked, struct span *text) {
    if (!newer)
        return;
    if (*masked)
        g_string_free(*masked, TRUE);
    *masked = newer;
    *text = (struct span){newer->str, newer->str + newer->len};
}

GString *secrets_mask_known(const struct secrets *secrets, const char *bytes, size_t length) {
    struct span text = {bytes, bytes + length};
    GString *masked = NULL;
    if (secrets)
        FOR_EACH (char, value, secrets->values)
            adopt(mask_value(text, value), &masked, &text);
    return masked;
}

GString *secrets_mask(const struct secrets *secrets, const char *bytes, size_t length) {
    struct span text = {bytes, bytes + length};
    GString *masked = NULL;
    adopt(secrets_mask_known(secrets, bytes, length), &masked, &text);
    adopt(mask_assignments(text), &masked, &text);
    return masked;
}

char *secrets_mask_text(const struct secrets *secrets, const char *text) {
    GString *masked = secrets_mask(secrets, text, strlen(text));
    return masked ? g_string_free(masked, FALSE) : g_strdup(text);
}

/* In a command, a word's bounds say where a value ends, even one with spaces. */
static char *mask_word(const struct secrets *secrets, const char *previous, const char *word) {
    if (g_str_has_prefix(previous, "--") && !strchr(previous, '=') &&
        !g_str_has_prefix(word, "--") && secret_is_assigned(previous, word))
        return g_strdup(SECRET_MASK);
    struct span name = {word, word};
    while (is_in_name(*name.to))
        name.to++;
    if (*word == '-' && *name.to == '=' && must_hide(suspect(name), span_of(name.to + 1)))
        return g_strdup_printf("%.*s=" SECRET_MASK, (int)(name.to - word), word);
    return secrets_mask_text(secrets, word);
}

char **secrets_mask_command(const struct secrets *secrets, char *const *words, size_t count) {
    char **masked = g_new0(char *, count + 1);
    for (size_t i = 0; i < count; i++)
        masked[i] = mask_word(secrets, i > 0 ? words[i - 1] : "", words[i]);
    return masked;
}
