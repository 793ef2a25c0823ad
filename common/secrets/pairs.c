#include "common/secrets/pairs.h"

/* A long line without spaces may have thousands of names, so no more is read for each. */
#define LOOK_BYTES 128

static const char *look_until(const char *at, const char *end) {
    return at + MIN(end - at, LOOK_BYTES);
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

static bool follows_escape(struct span text, const char *at) {
    if (at - text.from < 2)
        return false;
    if (at[-1] != 'm')
        return at[-2] == '\\' && is_one_of(at[-1], "nrt");
    const char *code = at - 2;
    while (code > text.from && at - code < 24 && (g_ascii_isdigit(*code) || *code == ';'))
        code--;
    return code > text.from && code[-1] == '\033' && *code == '[';
}

bool secret_begins_word(struct span text, const char *at) {
    return at == text.from || !g_ascii_isalnum(at[-1]) || follows_escape(text, at);
}

static bool is_in_name(char byte) {
    return g_ascii_isalnum(byte) || byte == '_' || byte == '-';
}

struct span secret_pair_name(struct span text, const char *at) {
    struct span name = {at, at};
    while (name.from > text.from && at - name.from < LOOK_BYTES &&
           (is_in_name(name.from[-1]) || name.from[-1] == '.') && !follows_escape(text, name.from))
        name.from--;
    while (name.to < text.to && is_in_name(*name.to))
        name.to++;
    return name;
}

static bool begins_a_type(const char *at, const char *end) {
    static const char *const types[] = {"str",   "string", "bytes",     "int", "Optional",
                                        "Union", "Final",  "SecretStr", "Any", "typing"};
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
        if (!span_begins((struct span){at, end}, types[i]))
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
    for (const char *last = look_until(at, end - 1); at < last; at++) {
        if (*at == '=')
            return at;
        depth += (*at == '[') - (*at == ']');
        bool is_joined = depth > 0 || is_one_of(at[-1], "|") || is_one_of(at[1], "|=");
        if (!is_in_name(*at) && !is_one_of(*at, is_joined ? "[].|, " : "[].|"))
            break;
    }
    return NULL;
}

struct value_start {
    const char *at; /* NULL if the name is given no value. */
    bool is_sure;   /* Otherwise it is merely what comes next, in a table, a tuple or a sentence. */
};

static struct value_start find_unsigned_value(struct span name, const char *at, const char *end) {
    if (span_begins((struct span){at, end}, "...")) /* As Megatron and DeepSpeed list settings. */
        return (struct value_start){skip(skip(at, end, "."), end, " "), true};
    const char *next = skip(at, end, " \t,|\xE2\x94\x82"); /* The last three are a table's bar. */
    if (span_begins((struct span){next, end}, "is "))
        return (struct value_start){next + strlen("is ")};
    if (next == end || !is_one_of(next[-1], " \t,|"))
        return (struct value_start){0};
    const char *word = skip(next, end, "\\\"'");
    if (!span_begins(name, "--"))
        return (struct value_start){next};
    /* The next word of a command, which may be printed as a list. */
    bool is_next_word = word < end && *word != '-' && (*at != ',' || word > next) && *at != '|';
    return (struct value_start){is_next_word ? next : NULL, true};
}

static struct value_start find_value(struct span name, const char *end) {
    const char *after = skip(name.to, end, "\\\"']");
    const char *sign = skip(after, end, " \t");
    if (end - sign < 2)
        return (struct value_start){0};
    if (*sign != '=' && *sign != ':')
        return find_unsigned_value(name, sign, end);
    const char *equals = *sign == ':' ? skip_type(skip(sign + 1, end, " \t"), end) : NULL;
    sign = equals ?: sign;
    if (sign[1] == *sign) /* a == b, a::b */
        return (struct value_start){0};
    bool is_tight = *sign == '=' && sign == after;
    return (struct value_start){skip(sign + 1, end, is_tight ? "" : " \t"), true};
}

struct value {
    struct span text;
    bool is_quoted;
};

static struct span read_quoted(const char *quote, const char *end, bool is_escaped) {
    const char *at = quote + 1;
    for (; at < end && *at != *quote && *at != '\n' && *at != '\r'; at++) {
        if (*at != '\\' || at + 1 == end || is_one_of(at[1], "\r\n"))
            continue;
        if (is_escaped && at[1] == *quote)
            break;
        at++;
    }
    return (struct span){quote + 1, at};
}

/* What ends a value that has no quotes depends on where its name stands. */
enum place { PLACE_TEXT, PLACE_QUERY, PLACE_AUTHORIZATION };

static enum place place_of(struct span text, struct span name) {
    if (name.from > text.from && is_one_of(name.from[-1], "?&"))
        return PLACE_QUERY;
    size_t length = MIN(span_length(name), strlen("authorization"));
    return span_begins((struct span){name.to - length, name.to}, "authorization")
               ? PLACE_AUTHORIZATION
               : PLACE_TEXT;
}

static const char *skip_scheme(const char *at, const char *end, enum place place) {
    static const char *const schemes[] = {"bearer ", "basic ", "token "};
    for (size_t i = 0; i < G_N_ELEMENTS(schemes); i++)
        if (span_begins((struct span){at, end}, schemes[i]))
            return at + strlen(schemes[i]);
    const char *after = at;
    while (place == PLACE_AUTHORIZATION && after < end && g_ascii_isalpha(*after))
        after++;
    bool is_scheme = after > at && end - after > 1 && *after == ' ' && g_ascii_isupper(*at) &&
                     !span_begins((struct span){at, end}, "None ");
    return is_scheme ? after + 1 : at;
}

static struct value read_value(const char *at, const char *end, enum place place) {
    if (end - at > 1 && is_one_of(*at, "bf\\") && is_one_of(at[1], "\"'"))
        return (struct value){read_quoted(at + 1, end, *at == '\\'), true};
    if (at < end && is_one_of(*at, "\"'"))
        return (struct value){read_quoted(at, end, false), true};
    struct span text = {at, skip_scheme(at, end, place)};
    while (text.to < end && !g_ascii_isspace(*text.to) && *text.to != '\033' &&
           !(place == PLACE_QUERY && *text.to == '&') &&
           !span_begins((struct span){text.to, end}, "\\r\\n"))
        text.to++;
    /* The string or the list that the pair is in may end here. */
    while (text.to > text.from &&
           (is_one_of(text.to[-1], ",;)}\"'\\") || (text.to[-1] == ']' && *text.from != '[')))
        text.to--;
    return (struct value){text};
}

static bool names_the_same(struct span a, struct span b) {
    while (a.to > a.from && b.to > b.from &&
           (g_ascii_tolower(a.to[-1]) == g_ascii_tolower(b.to[-1]) ||
            (a.to[-1] == '-' && b.to[-1] == '_'))) {
        a.to--;
        b.to--;
    }
    return b.to == b.from && (a.to == a.from || !g_ascii_isalnum(a.to[-1]));
}

/* What a traceback quotes, a usage text, or an object: f(x), args.x, the name again, {...}. */
static bool is_code(struct span name, struct span value) {
    static const char *const objects[] = {"self.", "args.", "cfg.", "config.",
                                          "os.",   "{'",    "{\"",  "Optional["};
    for (size_t i = 0; i < G_N_ELEMENTS(objects); i++)
        if (span_begins(value, objects[i]))
            return true;
    const char *at = value.from;
    bool has_capital = false, has_parts = false;
    for (; at < value.to && (g_ascii_isalpha(*at) || is_one_of(*at, "_.")); at++) {
        has_capital |= g_ascii_isupper(*at);
        has_parts |= is_one_of(*at, "_.");
    }
    bool is_call = at < value.to && at - value.from >= 3 && is_one_of(*at, "([");
    return (is_call && (has_parts || !has_capital)) || names_the_same(name, value);
}

/* In "token=1,next=2" there may be other names to come. */
static struct span first_item(struct span value) {
    for (const char *at = value.from + 1; at < value.to; at++)
        if (is_one_of(*at, ",;&|") || (*at == '\\' && at + 1 < value.to && at[1] == 'n'))
            return (struct span){value.from, at};
    return value;
}

static enum secrecy secrecy_in_text(struct span text, struct span name, bool is_sure) {
    enum secrecy secrecy = secrecy_of_name(name);
    bool follows_api = name.from - text.from >= 4 && !g_ascii_strncasecmp(name.from - 4, "api ", 4);
    if (secrecy == SECRECY_IF_LONG && follows_api)
        return SECRECY_IF_RANDOM;
    if (!is_sure)
        return secrecy >= SECRECY_LIKELY ? SECRECY_IF_RANDOM : SECRECY_NONE;
    /* As in "/run/secret: No such file". */
    bool is_file = name.from > text.from && name.from[-1] == '/' && *name.to == ':';
    return is_file ? MIN(secrecy, SECRECY_IF_RANDOM) : secrecy;
}

struct span secret_pair_value(struct span text, struct span name) {
    struct value_start start = find_value(name, look_until(name.to, text.to));
    enum secrecy secrecy = start.at ? secrecy_in_text(text, name, start.is_sure) : SECRECY_NONE;
    if (secrecy == SECRECY_NONE)
        return (struct span){0};
    enum place place = place_of(text, name);
    struct value value = read_value(start.at, look_until(start.at, text.to), place);
    struct span first = value.is_quoted ? value.text : first_item(value.text);
    bool is_template =
        value.is_quoted && *start.at == 'f' && memchr(first.from, '{', span_length(first));
    if (is_template || !secrecy_covers(secrecy, first) ||
        (!value.is_quoted && is_code(name, first)))
        return (struct span){0};
    /* What merely comes next may be another pair, or a URL. */
    if (!start.is_sure && (memchr(first.from, ':', span_length(first)) ||
                           memchr(first.from, '=', MAX(span_length(first), 2) - 2)))
        return (struct span){0};
    return read_value(start.at, text.to, place).text;
}
