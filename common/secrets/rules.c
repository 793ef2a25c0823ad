#include "common/secrets/rules.h"

#define NAME_MAX_WORDS 16
#define LONG_KEY_BYTES 32

/* Lists of words, each between spaces. */
static const char passwords[] = " password passwd passphrase ";
static const char always_secret[] = " secret authorization ";
/* Secret in the name of a variable or a flag, but ordinary words in other output. */
static const char often_secret[] = " token pass pwd pw ak sk credential credentials creds secrets ";
static const char seldom_secret[] = " key keys auth pat sig signature cookie ";

/* These come before one of the above. */
static const char services[] =
    " access account anthropic api app auth aws azure basic bearer client cohere comet consumer"
    " databricks deepseek deploy encryption gemini gh github gitlab google groq hf hub"
    " huggingface kaggle licence license master mistral mlflow neptune ngc oauth openai private"
    " secret security service signing slack ssh ssl storage stripe subscription tls together"
    " wandb ";
static const char accounts[] = " admin bot db ftp login mail mysql pg postgres proxy redis refresh"
                               " root session smtp ";
static const char data_words[] =
    " audio backward best blank bos cache caption checkpoint ckpt class cls col column config"
    " data dataset dict end eod eos eot eval exp experiment feature field first foreign forward"
    " group id idempotency image index initializer input instance label last loss mask max metric"
    " min model monitor multi new next num object output pad padding partition per placeholder"
    " pred primary prng prompt pub public query response reward rng row run sample score second"
    " sep single sort sos special split start state stop target task text train trigger unk val"
    " video ";
static const char switches[] = " allow ask disable enable has is no require show skip use with ";

/* These come after, in the name of something else: token_ids, PASSWORD_FILE. */
static const char attributes[] =
    " acc accuracy arn backend cache column command count dim dir directory enabled endpoint env"
    " expiration expiry field file filename format hash helper host id ids idx index len length"
    " limit loss method mode name names path policy prefix provider rate region score size sock"
    " source timeout ttl type uri url user username var version ";

/* What stands in place of a secret, or follows its name in a sentence or a signature. */
static const char stand_ins[] =
    " and argument bool bytes can cannot denied disabled empty enabled expired failed false field"
    " flag for found if inf int invalid is missing must nan nil no none not null off ok on option"
    " or please redacted required set should str the to true unbound undefined unset was with yes ";

static bool is_listed(struct span word, const char *list) {
    char wanted[24] = " ";
    size_t length = span_length(word);
    if (length == 0 || length + 3 > sizeof wanted)
        return false;
    for (size_t i = 0; i < length; i++) {
        if (!g_ascii_isalpha(word.from[i]))
            return false;
        wanted[i + 1] = (char)(word.from[i] | ' ');
    }
    wanted[length + 1] = ' ';
    return strstr(list, wanted);
}

static bool is_word(struct span word, const char *text) {
    return span_length(word) == strlen(text) && span_begins(word, text);
}

struct name {
    struct span words[NAME_MAX_WORDS];
    size_t count;
    bool is_formal; /* A flag, or in capitals. */
};

static void add_word(struct name *name, struct span word) {
    if (name->count == NAME_MAX_WORDS)
        memmove(name->words, name->words + 1, --name->count * sizeof word);
    name->words[name->count++] = word;
}

/* PGPASSWORD and apikey are two words each. "monkey" and "bypass" are not. */
static void add_compound(struct name *name, struct span word) {
    static const struct {
        const char *text;
        bool follows_any;
    } endings[] = {{"password", true}, {"passwd", true}, {"secret", true},
                   {"token", true},    {"key", false},   {"pass", false}};
    for (size_t i = 0; i < G_N_ELEMENTS(endings); i++) {
        size_t length = strlen(endings[i].text);
        if (span_length(word) <= length)
            continue;
        struct span head = {word.from, word.to - length}, tail = {head.to, word.to};
        if (is_word(tail, endings[i].text) &&
            (endings[i].follows_any || is_listed(head, services) || is_listed(head, accounts))) {
            add_word(name, head);
            word = tail;
            break;
        }
    }
    add_word(name, word);
}

/* As in apiKey and APIKey. */
static bool begins_camel_word(const char *at, const char *end) {
    return g_ascii_isupper(*at) &&
           (g_ascii_islower(at[-1]) || (at + 1 < end && g_ascii_islower(at[1])));
}

static struct name split_name(struct span text) {
    struct name name = {.is_formal = true};
    for (const char *at = text.from; at < text.to; at++)
        name.is_formal &= !g_ascii_islower(*at) || *text.from == '-';
    for (const char *at = text.from; at < text.to;) {
        struct span word = {at++, NULL};
        if (!g_ascii_isalpha(*word.from))
            continue;
        while (at < text.to && g_ascii_isalpha(*at) && !begins_camel_word(at, text.to))
            at++;
        word.to = at;
        add_compound(&name, word);
    }
    return name;
}

/* As if the name ended with that word. */
static enum secrecy secrecy_of_word(const struct name *name, size_t index) {
    struct span word = name->words[index], before = index ? name->words[index - 1] : span_of("");
    if (is_listed(word, passwords))
        return SECRECY_PASSWORD;
    if (is_listed(word, always_secret) || (is_word(word, "pwd") && !name->is_formal))
        return SECRECY_LIKELY;
    bool is_often = is_listed(word, often_secret);
    if ((!is_often && !is_listed(word, seldom_secret)) || is_listed(before, data_words))
        return SECRECY_NONE;
    if (is_listed(before, services) || (is_often && is_listed(before, accounts)))
        return SECRECY_LIKELY;
    /* Alone, PASS is the result of a test, PWD a folder, and SK a language. */
    bool is_clear = index > 0 || span_length(word) > strlen("pass");
    if (is_often && name->is_formal && is_clear && index + 1 == name->count)
        return SECRECY_LIKELY;
    return index == 0 && span_begins(word, "key") && !name->is_formal ? SECRECY_IF_LONG
                                                                      : SECRECY_IF_RANDOM;
}

enum secrecy secrecy_of_name(struct span text) {
    struct name name = split_name(text);
    enum secrecy most = SECRECY_NONE;
    for (size_t i = name.count; i-- > 0 && !is_listed(name.words[i], attributes);) {
        enum secrecy secrecy = secrecy_of_word(&name, i);
        if (i + 1 < name.count)
            secrecy = MIN(secrecy, name.is_formal ? SECRECY_LIKELY : SECRECY_IF_RANDOM);
        most = MAX(most, secrecy);
    }
    return most > SECRECY_IF_RANDOM && is_listed(name.words[0], switches) ? SECRECY_IF_RANDOM
                                                                          : most;
}

struct census {
    size_t digits, capitals, small;
};

static struct census count_bytes(struct span text) {
    struct census census = {0};
    for (const char *at = text.from; at < text.to; at++) {
        census.digits += g_ascii_isdigit(*at);
        census.capitals += g_ascii_isupper(*at);
        census.small += g_ascii_islower(*at);
    }
    return census;
}

/* Of letters and digits alone. */
static bool run_looks_random(struct span run) {
    size_t length = span_length(run);
    if (length < 12)
        return false;
    struct census census = count_bytes(run);
    return (census.digits >= (length < 16 ? 2 : 1) && length - census.digits >= 2) ||
           (length >= 16 && MIN(census.capitals, census.small) * 4 >= length);
}

static bool is_uuid(struct span value) {
    char text[sizeof "123e4567-e89b-12d3-a456-426614174000"] = "";
    if (span_length(value) != sizeof text - 1)
        return false;
    memcpy(text, value.from, sizeof text - 1);
    return g_uuid_string_is_valid(text);
}

bool secret_looks_random(struct span value) {
    for (const char *at = value.from; at < value.to; at++) {
        struct span run = {at, at};
        while (at < value.to && g_ascii_isalnum(*at))
            run.to = ++at;
        if (run_looks_random(run))
            return true;
        if (at == value.to || g_ascii_isspace(*at))
            break;
    }
    /* Base64 whose signs happen to be close together. */
    struct census census = count_bytes(value);
    size_t length = span_length(value);
    return is_uuid(value) ||
           (length >= LONG_KEY_BYTES && MIN(census.capitals, census.small) * 4 >= length &&
            !memchr(value.from, ' ', length));
}

/* Perhaps with a short unit. Plain digits from `pin_digits` on are taken for a PIN instead. */
static bool is_number(struct span value, size_t pin_digits) {
    const char *at = value.from;
    while (at < value.to &&
           (g_ascii_isdigit(*at) || is_one_of(*at, ".,_+-") || (*at == 'e' && at > value.from)))
        at++;
    size_t digits = count_bytes(value).digits;
    if (digits == span_length(value))
        return digits < pin_digits;
    return digits > 0 && at > value.from && value.to - at <= 2 && at - value.from <= 24;
}

/* A key in base64 may begin with a slash too. It is long, and has many capitals and no dots. */
static bool is_path(struct span value, bool may_be_key) {
    if (*value.from != '/')
        return span_begins(value, "./") || span_begins(value, "../") || span_begins(value, "~/");
    size_t length = span_length(value);
    return !may_be_key || length < LONG_KEY_BYTES || memchr(value.from, '.', length) ||
           count_bytes(value).capitals * 6 < length;
}

/* <pad>, [PAD], ${HF_TOKEN}, $HF_TOKEN, ***, ??? */
static bool is_placeholder(struct span value) {
    char first = *value.from, last = value.to[-1];
    struct census census = count_bytes(value);
    if (census.digits + census.capitals + census.small == 0 || span_begins(value, "${"))
        return true;
    bool is_marked = (first == '<' && last == '>') || (first == '[' && last == ']') ||
                     (first == '$' && census.small == 0 && census.capitals > census.digits);
    return is_marked && !secret_looks_random(value);
}

bool secrecy_covers(enum secrecy secrecy, struct span value) {
    if (secrecy == SECRECY_NONE || value.from == value.to)
        return false;
    if (secrecy == SECRECY_IF_LONG && span_length(value) < LONG_KEY_BYTES)
        return false;
    if (secrecy < SECRECY_LIKELY && !secret_looks_random(value))
        return false;
    if (is_listed(value, stand_ins) || is_placeholder(value))
        return false;
    if (secrecy == SECRECY_PASSWORD)
        return !is_number(value, 4) || count_bytes(value).digits + 1 < span_length(value);
    return !is_number(value, 6) && !is_path(value, secrecy == SECRECY_LIKELY);
}
