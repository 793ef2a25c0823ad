#include "common/secrets/search.h"

#include <stdint.h>

#include "common/secrets/pairs.h"

#define STRIDE 64
/* A key is judged by this much of it. */
#define KEY_LOOK_BYTES 96

enum clue_kind {
    CLUE_NAME,   /* In any case: the end of a word in a name. */
    CLUE_PREFIX, /* A key begins with it. */
    CLUE_LEAD,   /* A key follows it. */
    CLUE_URL,
    CLUE_PEM,
};

/* Those whose first three bytes are alike, in any case, must be next to each other. */
static const struct clue {
    const char *text;
    enum clue_kind kind;
    size_t least;      /* Bytes of a key that follow. */
    const char *signs; /* Those that it may have besides letters and digits. */
} clues[] = {
    {"_ak"},
    {"_pat"},
    {"_pw"},
    {"_sk"},
    {"auth"},
    {"authorization"},
    {"cookie"},
    {"credential"},
    {"credentials"},
    {"creds"},
    {"key"},
    {"keys"},
    {"KEY-----", CLUE_PEM},
    {"pass"},
    {"passphrase"},
    {"passwd"},
    {"password"},
    {"pwd"},
    {"ecret"}, /* "sec" is on every line of some logs. */
    {"ecrets"},
    {"sig"},
    {"signature"},
    {"token"},
    {"://", CLUE_URL},
    {"Bearer ", CLUE_LEAD, 12, "._~+/=-"},
    {"wandb login ", CLUE_LEAD, 32, "_-"},
    {"wandb_v1_", CLUE_PREFIX, 32, "_-"},
    {"hooks.slack.com/services/", CLUE_LEAD, 24, "/"},
    {"discord.com/api/webhooks/", CLUE_LEAD, 24, "/_-"},
    {"hf_", CLUE_PREFIX, 30, ""},
    {"sk-", CLUE_PREFIX, 20, "_-"}, /* OpenAI, Anthropic and others */
    {"sk_live_", CLUE_PREFIX, 20, ""},
    {"gsk_", CLUE_PREFIX, 32, ""},
    {"nvapi-", CLUE_PREFIX, 32, "_-"},
    {"dapi", CLUE_PREFIX, 32, ""}, /* Databricks, and so its MLflow */
    {"ghp_", CLUE_PREFIX, 30, ""},
    {"gho_", CLUE_PREFIX, 30, ""},
    {"ghr_", CLUE_PREFIX, 30, ""},
    {"ghs_", CLUE_PREFIX, 30, ""},
    {"ghu_", CLUE_PREFIX, 30, ""},
    {"github_pat_", CLUE_PREFIX, 30, "_"},
    {"glpat-", CLUE_PREFIX, 20, "_-"},
    {"AKIA", CLUE_PREFIX, 16, ""},
    {"ASIA", CLUE_PREFIX, 16, ""},
    {"AIza", CLUE_PREFIX, 35, "_-"},
    {"ya29.", CLUE_PREFIX, 32, "._-"},
    {"xoxb-", CLUE_PREFIX, 20, "-"},
    {"xoxp-", CLUE_PREFIX, 20, "-"},
    {"pypi-AgE", CLUE_PREFIX, 32, "_-"},
    {"eyJhbGci", CLUE_PREFIX, 32, "._-"}, /* JSON web tokens */
    {"eyJ0eXAi", CLUE_PREFIX, 32, "._-"},
    {"eyJraWQi", CLUE_PREFIX, 32, "._-"},
};

/* Five bits of each of three bytes, which are the same in either case. */
static inline uint16_t fold(const char *at) {
    return (uint16_t)((at[0] & 31) << 10 | (at[1] & 31) << 5 | (at[2] & 31));
}

/* By fold: one more than the index of the first such clue, or 0. */
static const uint8_t *clue_table(void) {
    static uint8_t table[1 << 15];
    static gsize is_made;
    if (g_once_init_enter(&is_made)) {
        for (size_t i = G_N_ELEMENTS(clues); i > 0; i--)
            table[fold(clues[i - 1].text)] = (uint8_t)i;
        g_once_init_leave(&is_made, 1);
    }
    return table;
}

struct search {
    struct span text;
    const char *read_until;  /* The end of the last secret. */
    const char *names_until; /* The end of the last name that was looked at. */
    bool *is_in_key;
    secret_found_fn *on_found;
    void *context;
};

static void report(struct search *search, struct span secret) {
    if (secret.from == secret.to)
        return;
    search->on_found(search->context, secret);
    search->read_until = secret.to;
}

static const char *skip_key(const char *at, const char *end, const char *signs) {
    while (at < end && (g_ascii_isalnum(*at) || is_one_of(*at, signs)))
        at++;
    return at;
}

static bool is_capitals_and_digits(struct span text) {
    while (text.from < text.to && (g_ascii_isupper(*text.from) || g_ascii_isdigit(*text.from)))
        text.from++;
    return text.from == text.to;
}

static void read_key(struct search *search, const struct clue *clue, const char *at) {
    const char *rest = at + strlen(clue->text), *end = search->text.to;
    struct span key = {rest, skip_key(rest, rest + MIN(end - rest, KEY_LOOK_BYTES), clue->signs)};
    if (span_length(key) < clue->least || !secret_begins_word(search->text, at))
        return;
    /* With signs it could be a name, such as sk-learn-baseline-for-comparison. */
    bool is_key = *clue->signs                     ? secret_looks_random(key)
                  : g_ascii_isupper(clue->text[1]) ? is_capitals_and_digits(key)
                                                   : true;
    if (is_key)
        report(search, (struct span){clue->kind == CLUE_LEAD ? rest : at,
                                     skip_key(key.to, end, clue->signs)});
}

static bool is_port(const char *at, const char *end) {
    const char *digits = at;
    while (at < end && g_ascii_isdigit(*at))
        at++;
    return at < end && at - digits <= 5 && is_one_of(*at, "/,;?#");
}

/* `from` follows the ://. Passwords are often not escaped, and then may have an @ or a slash. */
static void read_url(struct search *search, const char *from) {
    const char *end = search->text.to, *colon = NULL, *last_at = NULL;
    for (const char *at = from; at<end && * at> ' ' && !is_one_of(*at, "\"'<>"); at++) {
        if ((is_one_of(*at, "/?,[") && (!colon || last_at)) ||
            span_begins((struct span){at, end}, "://"))
            break;
        if (*at == '@' && !span_begins((struct span){at, end}, "@sha256:"))
            last_at = at;
        if (*at != ':' || colon || last_at)
            continue;
        if (is_port(at + 1, end))
            break;
        colon = at;
    }
    if (!last_at)
        return;
    /* A token may be given as the user. */
    struct span user = {from, colon ?: last_at};
    if (span_length(user) >= 20 && secret_looks_random(user))
        report(search, user);
    if (colon)
        report(search, (struct span){colon + 1, last_at});
}

static const char *skip_line_ends(const char *at, const char *end) {
    for (;;) {
        if (at < end && g_ascii_isspace(*at))
            at++;
        else if (end - at >= 2 && *at == '\\' && is_one_of(at[1], "nr"))
            at += 2;
        else
            return at;
    }
}

/* The lines of base64 that follow a BEGIN line, up to anything else. */
static void read_private_key(struct search *search, const char *at) {
    const char *end = search->text.to;
    while ((at = skip_line_ends(at, end)) < end) {
        struct span line = {at, skip_key(at, end, "+/=")};
        struct span rest = {line.to, end};
        bool is_whole = line.to == end || is_one_of(*line.to, "\r\n\\") ||
                        span_begins(rest, " -----") || span_length(line) >= 64;
        if (line.to == at || !is_whole)
            break;
        report(search, line);
        at = line.to;
    }
    *search->is_in_key = at == end;
}

static bool begins_private_key(struct span text, const char *key) {
    size_t length = MIN((size_t)(key - text.from), strlen("BEGIN ENCRYPTED PRIVATE "));
    const char *begin = memmem(key - length, length, "BEGIN ", strlen("BEGIN "));
    return begin && memmem(begin, (size_t)(key - begin), "PRIVATE", strlen("PRIVATE"));
}

static void read_pair(struct search *search, const char *at, const char *after) {
    /* The word goes on, as in "tokens" and "author". */
    if (at < search->names_until || (after < search->text.to && g_ascii_islower(*after)))
        return;
    struct span name = secret_pair_name(search->text, at);
    search->names_until = name.to;
    report(search, secret_pair_value(search->text, name));
}

static bool has_clue(const struct clue *clue, const char *at, const char *end) {
    for (const char *wanted = clue->text; *wanted; wanted++, at++)
        if (at == end || (*at != *wanted && (clue->kind != CLUE_NAME || (*at | ' ') != *wanted)))
            return false;
    return true;
}

static void follow_clues(struct search *search, const struct clue *clue, const char *at) {
    for (; clue < clues + G_N_ELEMENTS(clues) && fold(clue->text) == fold(at); clue++) {
        if (at < search->read_until || !has_clue(clue, at, search->text.to))
            continue;
        const char *after = at + strlen(clue->text);
        if (clue->kind == CLUE_NAME)
            read_pair(search, at, after);
        else if (clue->kind == CLUE_URL)
            read_url(search, after);
        else if (clue->kind != CLUE_PEM)
            read_key(search, clue, at);
        else if (begins_private_key(search->text, at))
            read_private_key(search, after);
    }
}

void secret_search(struct span text, bool *is_in_key, secret_found_fn *on_found, void *context) {
    const uint8_t *table = clue_table();
    struct search search = {text, text.from, text.from, is_in_key, on_found, context};
    if (*is_in_key)
        read_private_key(&search, text.from);
    const char *at = text.from;
    /* Few branches, so that the compiler folds many places at once. */
    for (; text.to - at >= STRIDE + 2; at += STRIDE) {
        uint16_t folds[STRIDE];
        for (int i = 0; i < STRIDE; i++)
            folds[i] = fold(at + i);
        for (const uint16_t *f = folds; f < folds + STRIDE; f += 8) {
            if (!(table[f[0]] | table[f[1]] | table[f[2]] | table[f[3]] | table[f[4]] |
                  table[f[5]] | table[f[6]] | table[f[7]]))
                continue;
            for (int i = 0; i < 8; i++)
                if (table[f[i]])
                    follow_clues(&search, &clues[table[f[i]] - 1], at + (f - folds) + i);
        }
    }
    for (; text.to - at > 2; at++)
        if (table[fold(at)])
            follow_clues(&search, &clues[table[fold(at)] - 1], at);
}
