#include "common/json_text.h"

static void put_key(GString *out, const char *key) {
    if (out->len > 0 && out->str[out->len - 1] != '{' && out->str[out->len - 1] != '[')
        g_string_append_c(out, ',');
    if (!key)
        return;
    g_string_append_c(out, '"');
    g_string_append(out, key);
    g_string_append_c(out, '"');
    g_string_append_c(out, ':');
}

void put_open(GString *out, const char *key, char bracket) {
    put_key(out, key);
    g_string_append_c(out, bracket);
}

void put_close(GString *out, char bracket) {
    g_string_append_c(out, bracket);
}

void put_json(GString *out, const char *key, const char *json) {
    put_key(out, key);
    g_string_append(out, json);
}

void put_members(GString *out, const char *object) {
    size_t length = strlen(object);
    if (length <= strlen("{}"))
        return;
    put_key(out, NULL);
    g_string_append_len(out, object + 1, (gssize)length - 2);
}

/* printf would take most of the time of a large document. */
void put_number(GString *out, const char *key, int64_t number) {
    char digits[sizeof "-9223372036854775808"] = "", *first = digits + sizeof digits - 1;
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    do
        *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (number < 0)
        *--first = '-';
    put_json(out, key, first);
}

void put_number_if(GString *out, const char *key, bool exists, int64_t number) {
    if (exists)
        put_number(out, key, number);
    else
        put_json(out, key, "null");
}

static bool needs_escape(unsigned char byte) {
    return byte < ' ' || byte == '"' || byte == '\\';
}

static void append_escaped(GString *out, const char *text) {
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    for (const char *at = valid; *at; at++) {
        if (needs_escape(*at))
            g_string_append_printf(out, "\\u%04x", (unsigned)*at);
        else
            g_string_append_c(out, *at);
    }
}

void put_text(GString *out, const char *key, const char *text) {
    const char *start = text ?: "", *plain_end = start;
    while ((unsigned char)*plain_end < 0x80 && !needs_escape(*plain_end))
        plain_end++;
    put_open(out, key, '"');
    g_string_append_len(out, start, plain_end - start);
    if (*plain_end)
        append_escaped(out, plain_end);
    put_close(out, '"');
}

void put_texts(GString *out, const char *key, char *const *texts, size_t count) {
    put_open(out, key, '[');
    for (size_t i = 0; i < count; i++)
        put_text(out, NULL, texts[i]);
    put_close(out, ']');
}
