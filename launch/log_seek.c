#include "launch/log_seek.h"

struct entry {
    uint64_t offset;
    int64_t time_ms, lines;
};

struct search {
    struct console console;
    int count;
    GQueue entries; /* The fewest of the latest that hold `count` lines, or else the first. */
    int64_t lines;
    uint64_t begin, end;
    bool has_begun, began_early; /* It began before the console's `since_ms`. */
};

static void visit(const Wire__Message *message, uint64_t offset, size_t bytes, void *self) {
    struct search *search = self;
    int64_t lines = console_count_lines(&search->console, message);
    if (!search->has_begun) {
        search->has_begun = true;
        search->begin = offset;
        search->began_early = search->console.time_ms < search->console.since_ms;
    }
    search->end = offset + bytes;
    if (lines == 0 || (search->count < 0 && search->entries.length > 0))
        return;
    struct entry added = {offset, search->console.time_ms, lines};
    g_queue_push_tail(&search->entries, g_memdup2(&added, sizeof added));
    search->lines += lines;
    for (const struct entry *first; search->count >= 0 &&
                                    (first = g_queue_peek_head(&search->entries)) &&
                                    search->lines - first->lines >= search->count;) {
        search->lines -= first->lines;
        g_free(g_queue_pop_head(&search->entries));
    }
}

static bool has_enough(const struct search *search) {
    return search->began_early || (search->count >= 0 && search->lines >= search->count);
}

static int scan(const struct watch *watch, int count, bool starts_near_end, struct search *search,
                struct muster_error *err) {
    g_queue_clear_full(&search->entries, g_free);
    *search = (struct search){watch->console, count};
    struct watch reader = {watch->client,
                           watch->job,
                           watch->id,
                           .stops_at_present = true,
                           .visit = visit,
                           .visit_context = search,
                           .starts_near_end = starts_near_end};
    return watch_follow(&reader, err);
}

int log_seek(struct watch *watch, int count, struct muster_error *err) {
    struct search search = {0};
    int r = scan(watch, count, true, &search, err);
    if (r >= 0 && !has_enough(&search) && search.begin > 0)
        r = scan(watch, count, false, &search, err);
    /* Otherwise it starts at 0, and so tells of lines that the coordinator has removed. */
    if (r >= 0 && has_enough(&search)) {
        const struct entry *first = g_queue_peek_head(&search.entries);
        watch->offset = first ? first->offset : search.end;
        watch->console.time_ms = first ? first->time_ms : search.console.time_ms;
        watch->console.lines_to_skip = count < 0 ? 0 : MAX(search.lines - count, 0);
    }
    g_queue_clear_full(&search.entries, g_free);
    return MIN(r, 0);
}
