#include "compat/horovod/host_list.h"

#include <errno.h>

#include "common/text.h"
#include "compat/horovod/remote_agent.h"
#include "discovery/host_text.h"
#include "os/files.h"

static int compare_positions(const void *a, const void *b, void *list) {
    const struct listed_host *first = g_hash_table_lookup(list, a);
    const struct listed_host *second = g_hash_table_lookup(list, b);
    return (int)first->position - (int)second->position;
}

/* One to a line. A comma in brackets is a part of a range. */
static char *split_entries(const char *hosts) {
    char *text = g_utf8_make_valid(hosts, -1);
    bool is_in_brackets = false;
    for (char *at = text; *at; at++) {
        is_in_brackets = *at == '[' || (is_in_brackets && *at != ']');
        if (*at == ',' && !is_in_brackets)
            *at = '\n';
    }
    return text;
}

/* The errors for a file would speak of lines. */
static int check_entries(const char *hosts, struct muster_error *err) {
    g_autoptr(GHashTable) seen = host_list_new();
    g_auto(GStrv) entries = g_strsplit(hosts, "\n", -1);
    for (char **entry = entries; *entry; entry++) {
        int r = host_text_parse(*entry, "-H", HOST_REPEATS_REFUSED, seen, err);
        if (r < 0)
            return muster_error_set(
                err, r, "-H: '%.100s' %s", *entry,
                r == -EEXIST ? "repeats a host; list it once, with all its slots"
                             : "is not HOST:SLOTS; write a list as a:4,b:4 or node[01-04]:4");
    }
    return 0;
}

static int parse(const struct horovodrun_args *args, GHashTable *list, struct muster_error *err) {
    g_autofree char *text = NULL;
    if (args->hostfile && text_read_unchecked(args->hostfile, &text, err) < 0)
        return muster_error_prefix(err, -EINVAL, "--hostfile");
    if (args->hosts)
        text = split_entries(args->hosts);
    if (args->hosts && check_entries(text, err) < 0)
        return -EINVAL;
    if (!text)
        text = g_strdup_printf("localhost:%d", args->num_proc);
    return host_text_parse(text, args->hostfile ?: "-H", HOST_REPEATS_COUNTED, list, err);
}

static bool is_in_name_order(const GList *names) {
    for (; names && names->next; names = names->next)
        if (strverscmp(names->data, names->next->data) > 0)
            return false;
    return true;
}

int host_list_from_args(const struct horovodrun_args *args, struct host_list *ret,
                        struct muster_error *err) {
    *ret = (struct host_list){0};
    if (args->discovery_script)
        return 0;
    g_autoptr(GHashTable) list = host_list_new();
    if (parse(args, list, err) < 0)
        return -EINVAL;
    g_autoptr(GList) names =
        g_list_sort_with_data(g_hash_table_get_keys(list), compare_positions, list);
    g_autoptr(GString) text = g_string_new(NULL);
    ret->is_numbered = !is_in_name_order(names);
    ret->is_all_local = true;
    int64_t total = 0;
    int position = 0;
    for (GList *name = names; name; name = name->next) {
        /* A job of fixed size never has a use for the rest. */
        if (!args->is_elastic && total >= args->num_proc)
            break;
        int slots = ((struct listed_host *)g_hash_table_lookup(list, name->data))->slots;
        slots = slots == DISCOVERY_NO_CAP ? args->slots_per_host : slots;
        total += slots;
        ret->is_all_local &= remote_agent_is_local(name->data);
        if (ret->is_numbered)
            g_string_append_printf(text, "%d_", position++);
        g_string_append_printf(text, "%s slots=%d\n", (char *)name->data, slots);
    }
    int needed = MAX(args->num_proc, args->min_proc);
    if (total < needed)
        return muster_error_set(err, -EINVAL,
                                "the job needs %d slot%s, and its hosts have %d; list more, or "
                                "lower %s",
                                needed, plural(needed), (int)total,
                                total < args->num_proc ? "-np" : "--min-np");
    ret->text = g_string_free(g_steal_pointer(&text), FALSE);
    return 0;
}
