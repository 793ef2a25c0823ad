#include "common/secrets/secrets.h"

#include "common/each.h"
#include "common/secrets/search.h"

/* A shorter value would turn up by chance all over a log. */
#define VALUE_MIN_BYTES 6

struct secrets {
    GPtrArray *values; /* The longest first, since one may contain another. */
    bool is_off;
};

static bool is_off(const struct secrets *secrets) {
    return secrets && secrets->is_off;
}

bool secrets_cover_pair(const struct secrets *secrets, const char *name, const char *value) {
    return !is_off(secrets) && secrecy_covers(secrecy_of_name(span_of(name)), span_of(value));
}

/* Takes over the value, which may be NULL. */
static void add_value(struct secrets *secrets, char *value) {
    if (value && strlen(value) >= VALUE_MIN_BYTES)
        g_ptr_array_add(secrets->values, value);
    else
        g_free(value);
}

/* As JSON or Python's repr() has it. */
static char *escape_quotes(const char *value) {
    GString *escaped = g_string_new(value);
    g_string_replace(escaped, "\\", "\\\\", 0);
    g_string_replace(escaped, "\"", "\\\"", 0);
    return g_string_free(escaped, FALSE);
}

static void learn(void *self, struct span secret) {
    g_autofree char *whole = g_strndup(secret.from, span_length(secret));
    /* Output is masked as it comes, so a value of several lines is never seen whole. */
    g_auto(GStrv) lines = g_strsplit_set(whole, "\r\n", -1);
    for (char **line = lines; *line; line++) {
        if (strlen(g_strstrip(*line)) < VALUE_MIN_BYTES)
            continue;
        add_value(self, g_strdup(*line));
        add_value(self, escape_quotes(*line));
        add_value(self, g_uri_escape_string(*line, NULL, FALSE));
        add_value(self, g_uri_unescape_string(*line, NULL));
    }
}

/* In a connection string, more settings may follow it. */
static void learn_found(void *self, struct span secret) {
    const char *next = memchr(secret.from, ';', span_length(secret));
    if (next)
        learn(self, (struct span){secret.from, next});
    learn(self, secret);
}

/* Such as the password in a URL, or a key in JSON. */
static void learn_within(struct secrets *secrets, const char *text) {
    secret_search(span_of(text), &(bool){false}, learn_found, secrets);
}

static int longest_first(const void *a, const void *b) {
    const char *first = *(char *const *)a, *second = *(char *const *)b;
    return (int)strlen(second) - (int)strlen(first) ?: strcmp(first, second);
}

static void put_in_order(GPtrArray *values) {
    g_ptr_array_sort(values, longest_first);
    for (guint i = values->len; i > 1; i--)
        if (g_str_equal(values->pdata[i - 1], values->pdata[i - 2]))
            g_ptr_array_remove_index(values, i - 1);
}

#define WEBHOOK_PATH_MIN 16

/* The value in NAME=value if it is a secret, or NULL. */
static const char *assigned_secret(const char *word) {
    const char *equals = strchr(word, '=');
    if (!equals || memchr(word, ' ', (size_t)(equals - word)))
        return NULL;
    /* Whoever knows a webhook's path can post to it. */
    g_autofree char *name = g_strndup(word, (size_t)(equals - word));
    const char *host = strcasestr(name, "webhook") ? strstr(equals, "://") : NULL;
    const char *path = host ? strchr(host + 3, '/') : NULL;
    if (path && strlen(path) > WEBHOOK_PATH_MIN)
        return path + 1;
    enum secrecy secrecy = secrecy_of_name((struct span){word, equals});
    return secrecy_covers(secrecy, span_of(equals + 1)) ? equals + 1 : NULL;
}

struct secrets *secrets_new(char *const *variables, size_t count) {
    struct secrets *secrets = g_new0(struct secrets, 1);
    secrets->values = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < count; i++) {
        const char *secret = assigned_secret(variables[i]);
        if (secret)
            learn(secrets, span_of(secret));
        learn_within(secrets, strchrnul(variables[i], '='));
    }
    put_in_order(secrets->values);
    return secrets;
}

/* Where a flag's secret begins in that word, or NULL. It ends with the word, spaces and all. */
static const char *secret_of_flag(char *const *words, size_t index) {
    const char *word = words[index], *previous = index ? words[index - 1] : "";
    if (*previous == '-' && !strpbrk(previous, "= ") && !g_str_has_prefix(word, "--") &&
        secrets_cover_pair(NULL, previous, word))
        return word;
    return *word == '-' ? assigned_secret(word) : NULL;
}

/* `curl -u me:X` and `docker login -p X`. To other programs these flags mean other things. */
static void learn_logins(struct secrets *secrets, char *const *words, size_t count) {
    g_autoptr(GString) line = g_string_new(NULL);
    for (size_t i = 0; i < count; i++)
        g_string_append_c(g_string_append(line, words[i]), ' ');
    if (!strstr(line->str, "curl ") && !strstr(line->str, " login "))
        return;
    g_autoptr(GRegex) login =
        g_regex_new("(?:\\bcurl(?: [^|;&]{0,300}?)? (?:-u ?|--user )['\"]?[^ :]{1,100}:"
                    "| login(?: [^|;&]{0,300}?)? -p ['\"]?)([^$\\s'\";][^\\s'\";]*)",
                    G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (g_regex_match(login, line->str, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        g_autofree char *password = g_match_info_fetch(match, 1);
        learn(secrets, span_of(password));
    }
}

void secrets_add_command(struct secrets *secrets, char *const *words, size_t count) {
    learn_logins(secrets, words, count);
    for (size_t i = 0; i < count; i++) {
        const char *secret = secret_of_flag(words, i);
        if (secret)
            learn(secrets, span_of(secret));
        learn_within(secrets, words[i]);
    }
    put_in_order(secrets->values);
}

void secrets_turn_off(struct secrets *secrets) {
    secrets->is_off = true;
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

static void draft_hide(void *self, struct span secret) {
    struct draft *draft = self;
    if (!draft->copy)
        draft->copy = g_string_sized_new(span_length(draft->rest));
    g_string_append_len(draft->copy, draft->rest.from, secret.from - draft->rest.from);
    g_string_append(draft->copy, SECRET_MASK);
    draft->rest.from = secret.to;
}

/* If anything was hidden, the copy replaces `*masked`, and `*text` is its span. */
static void draft_finish(struct draft *draft, GString **masked, struct span *text) {
    if (!draft->copy)
        return;
    g_string_append_len(draft->copy, draft->rest.from, (gssize)span_length(draft->rest));
    if (*masked)
        g_string_free(*masked, TRUE);
    *masked = draft->copy;
    *text = (struct span){draft->copy->str, draft->copy->str + draft->copy->len};
}

static bool is_within_number(struct span text, struct span part) {
    return (part.from > text.from && is_one_of(part.from[-1], G_CSET_DIGITS ".")) ||
           (part.to < text.to && g_ascii_isdigit(*part.to));
}

static void hide_value(struct draft *draft, const char *value) {
    struct span text = draft->rest;
    size_t length = strlen(value);
    bool is_pin = strspn(value, G_CSET_DIGITS) == length;
    for (const char *at = text.from; (at = memmem(at, (size_t)(text.to - at), value, length));) {
        struct span found = {at, at + length};
        if (!is_pin || !is_within_number(text, found))
            draft_hide(draft, found);
        at = found.to;
    }
}

GString *secrets_mask_lines(const struct secrets *secrets, const char *bytes, size_t length,
                            bool *is_in_key) {
    if (is_off(secrets) || length == 0)
        return NULL;
    struct span text = {bytes, bytes + length};
    GString *masked = NULL;
    if (secrets) {
        FOR_EACH (char, value, secrets->values) {
            struct draft draft = {text};
            hide_value(&draft, value);
            draft_finish(&draft, &masked, &text);
        }
    }
    struct draft draft = {text};
    secret_search(text, is_in_key, draft_hide, &draft);
    draft_finish(&draft, &masked, &text);
    return masked;
}

GString *secrets_mask(const struct secrets *secrets, const char *bytes, size_t length) {
    return secrets_mask_lines(secrets, bytes, length, &(bool){false});
}

char *secrets_mask_text(const struct secrets *secrets, const char *text) {
    GString *masked = secrets_mask(secrets, text, strlen(text));
    return masked ? g_string_free(masked, FALSE) : g_strdup(text);
}

char **secrets_mask_command(const struct secrets *secrets, char *const *words, size_t count) {
    char **masked = g_new0(char *, count + 1);
    for (size_t i = 0; i < count; i++) {
        const char *secret = is_off(secrets) ? NULL : secret_of_flag(words, i);
        masked[i] = secret ? g_strdup_printf("%.*s" SECRET_MASK, (int)(secret - words[i]), words[i])
                           : secrets_mask_text(secrets, words[i]);
    }
    return masked;
}
