/* Which names and values are taken for secrets. docs/security.md has the rules. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct span {
    const char *from, *to;
};

static inline struct span span_of(const char *text) {
    return (struct span){text, text + strlen(text)};
}

static inline size_t span_length(struct span span) {
    return (size_t)(span.to - span.from);
}

/* In any case. */
static inline bool span_begins(struct span span, const char *word) {
    size_t length = strlen(word);
    return span_length(span) >= length && g_ascii_strncasecmp(span.from, word, length) == 0;
}

static inline bool is_one_of(char byte, const char *bytes) {
    return byte && strchr(bytes, byte);
}

/* What a name says of its value. */
enum secrecy {
    SECRECY_NONE,      /* pad_token, sort_key, password_file */
    SECRECY_IF_LONG,   /* key */
    SECRECY_IF_RANDOM, /* token, vendor_key */
    SECRECY_LIKELY,    /* api_key, MY_TOKEN: unless it is a number, a path or a word like None */
    SECRECY_PASSWORD,
};

/* A flag's name includes its dashes. */
enum secrecy secrecy_of_name(struct span text);
bool secrecy_covers(enum secrecy secrecy, struct span value);
/* Whether it looks generated, unlike a word, a number or an identifier. */
bool secret_looks_random(struct span value);
