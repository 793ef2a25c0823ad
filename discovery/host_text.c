#include "discovery/host_text.h"

#include <errno.h>

#include "common/address.h"
#include "common/text.h"
#include "discovery/host_ranges.h"

#define FORMS "write HOST, HOST:SLOTS or HOST slots=SLOTS, one host to a line"
#define QUOTE_MAX_CHARACTERS 100

struct reader {
    enum host_repeats repeats;
    GHashTable *list;
    int room; /* For names from ranges. */
    bool has_counted;
};

static const char *skip_spaces(const char *at) {
    return at + strspn(at, " ");
}

/* Drops the comment, and makes a plain space of all that looks like one or like nothing, such as
 * the byte order marks of files joined by cat. */
static char *clean_line(const char *line) {
    GString *clean = g_string_new(NULL);
    for (const char *at = line; *at && *at != '#'; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        bool is_blank = g_unichar_isspace(character) || character == '\v' ||
                        g_unichar_type(character) == G_UNICODE_FORMAT;
        g_string_append_unichar(clean, is_blank ? ' ' : character);
    }
    return g_strstrip(g_string_free(clean, FALSE));
}

/* "::1:2" is an address, but it may as well mean two slots on ::1. */
static int refuse_slots_on_bare_ipv6(const char *word, struct muster_error *err) {
    const char *colon = strrchr(word, ':');
    if (!colon || !g_ascii_string_to_unsigned(colon + 1, 10, 0, INT_MAX, NULL, NULL))
        return 0;
    g_autofree char *front = g_strndup(word, (size_t)(colon - word));
    struct address_text address;
    if (!address_normalize(front, &address))
        return 0;
    if (!address_normalize(word, &address))
        return muster_error_set(err, -EINVAL, "IPv6 needs brackets here; write [%s]%s", front,
                                colon);
    return muster_error_set(err, -EINVAL,
                            "this is ambiguous; write [%s]%s for slots, or [%s] for one address",
                            front, colon, word);
}

static int take_names(const char **at, GPtrArray *names, int *room, struct muster_error *err) {
    g_autofree char *word = g_strndup(*at, strcspn(*at, " "));
    char *name = word, *bracket = strchr(word, ']'), *colon = strchr(word, ':');
    if (*word == '[' && bracket) {
        name++;
        *bracket = '\0';
        *at += bracket + 1 - word;
        if (!strchr(name, ':') && !g_hostname_is_ip_address(name))
            return muster_error_set(err, -EINVAL, "only an address goes in brackets; " FORMS);
    } else {
        if (colon && colon == strrchr(word, ':'))
            *colon = '\0';
        *at += strlen(word);
        if (!**at && refuse_slots_on_bare_ipv6(word, err) < 0)
            return -EINVAL;
    }
    if (strchr(name, '['))
        return host_ranges_expand(name, names, room, err);
    g_ptr_array_add(names, g_strdup(name));
    return 0;
}

static int take_count(const char **at, int *count, struct muster_error *err) {
    const char *start = skip_spaces(*at);
    g_autofree char *word = g_strndup(start, strcspn(start, " "));
    guint64 number = 0;
    if (*count != DISCOVERY_NO_CAP)
        return muster_error_set(err, -EINVAL, "the slots are given twice; keep one");
    if (!g_ascii_string_to_unsigned(word, 10, 0, HOST_LIST_MAX_SLOTS, &number, NULL))
        return muster_error_set(err, -EINVAL,
                                "the slots must be a whole number from 0 to %d; " FORMS,
                                HOST_LIST_MAX_SLOTS);
    *count = (int)number;
    *at = start + strlen(word);
    return 0;
}

static bool take_key(const char **at, const char *key) {
    if (g_ascii_strncasecmp(*at, key, strlen(key)) != 0)
        return false;
    const char *sign = skip_spaces(*at + strlen(key));
    if (*sign != '=')
        return false;
    *at = sign + 1;
    return true;
}

static int parse_slots(const char *at, int *ret_slots, struct muster_error *err) {
    int slots = DISCOVERY_NO_CAP, max_slots = DISCOVERY_NO_CAP;
    for (at = skip_spaces(at); *at; at = skip_spaces(at)) {
        int *count = &slots;
        if (*at == ':')
            at++;
        else if (take_key(&at, "max_slots") || take_key(&at, "max-slots"))
            count = &max_slots;
        else if (!take_key(&at, "slots"))
            return muster_error_set(err, -EINVAL, "only its slots may follow a host; " FORMS);
        if (take_count(&at, count, err) < 0)
            return -EINVAL;
    }
    if (max_slots != DISCOVERY_NO_CAP && slots > max_slots)
        return muster_error_set(err, -EINVAL, "slots exceeds max_slots; change one of them");
    *ret_slots = slots == DISCOVERY_NO_CAP ? max_slots : slots;
    return 0;
}

static int add_host(struct reader *reader, const char *word, int slots, unsigned number,
                    struct muster_error *err) {
    g_autofree char *name = host_name_normalize(word);
    if (!name && strchr(word, ','))
        return muster_error_set(err, -EINVAL, "commas do not separate hosts here; " FORMS);
    if (!name)
        return muster_error_set(err, -EINVAL,
                                "it does not start with a host name or an address; " FORMS);
    struct listed_host *host = host_list_entry(reader->list, name, err);
    if (!host)
        return -E2BIG;
    bool is_bare = slots == DISCOVERY_NO_CAP;
    if (!host->line) {
        *host = (struct listed_host){slots, number, g_hash_table_size(reader->list), is_bare};
    } else if (reader->repeats == HOST_REPEATS_COUNTED && is_bare && host->bare_mentions) {
        reader->has_counted = true;
        if (++host->bare_mentions > HOST_LIST_MAX_SLOTS)
            return muster_error_set(err, -E2BIG, "the limit is %d slots", HOST_LIST_MAX_SLOTS);
    } else if (reader->repeats != HOST_REPEATS_IGNORED_IF_EQUAL || host->slots != slots) {
        return muster_error_set(err, -EEXIST,
                                "%s is already on line %u; list it once, with all its slots", name,
                                host->line);
    }
    return 0;
}

static int add_line(struct reader *reader, const char *line, unsigned number,
                    struct muster_error *err) {
    if (!g_utf8_validate_len(line, strcspn(line, "#"), NULL))
        return muster_error_set(err, -EILSEQ, "it is not UTF-8 text; save it as UTF-8");
    g_autofree char *clean = clean_line(line);
    if (!*clean)
        return 0;
    const char *at = clean;
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    int slots = 0, r = take_names(&at, names, &reader->room, err);
    /* A wrong name explains more than what follows it. */
    g_autofree char *first = r < 0 ? NULL : host_name_normalize(names->pdata[0]);
    if (first)
        r = parse_slots(at, &slots, err);
    for (guint i = 0; r == 0 && i < names->len; i++)
        r = add_host(reader, names->pdata[i], slots, number, err);
    return r;
}

static void count_slots(void *name, void *entry, void *unused) {
    struct listed_host *host = entry;
    host->slots = host->bare_mentions ?: host->slots;
}

static char *quote_line(const char *line) {
    g_autofree char *shown = g_strstrip(text_one_line(line));
    if (g_utf8_strlen(shown, -1) <= QUOTE_MAX_CHARACTERS)
        return g_steal_pointer(&shown);
    *g_utf8_offset_to_pointer(shown, QUOTE_MAX_CHARACTERS) = '\0';
    return g_strconcat(shown, "...", NULL);
}

int host_text_parse(const char *text, const char *origin, enum host_repeats repeats,
                    GHashTable *list, struct muster_error *err) {
    struct reader reader = {repeats, list, HOST_LIST_MAX_HOSTS};
    for (unsigned number = 1; *text; number++) {
        size_t length = 0;
        while (text[length] && text[length] != '\n' && text[length] != '\r')
            length++;
        g_autofree char *line = g_strndup(text, length);
        int r = add_line(&reader, line, number, err);
        if (r < 0) {
            g_autofree char *quote = quote_line(line);
            return muster_error_prefix(err, r, "%s, line %u: '%s'", origin, number, quote);
        }
        text += length;
        text += *text == '\r';
        text += *text == '\n';
    }
    if (reader.has_counted)
        g_hash_table_foreach(list, count_slots, NULL);
    return 0;
}
