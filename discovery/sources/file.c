#include "discovery/sources/file.h"

#include <errno.h>
#include <sys/stat.h>

#include "common/text.h"
#include "discovery/host_text.h"
#include "os/clock.h"
#include "os/files.h"

#define SETTLE_MS 500
/* `slow-command > hosts` leaves the file without hosts for as long as the command takes. */
#define SETTLE_EMPTIED_MS (5 * SECOND_MS)

struct file_memory {
    char *text; /* As last read. */
    int64_t changed_ms;
    int64_t first_change_ms; /* Since the file last settled; 0 while it is settled. */
    bool had_hosts;
};

static void file_free_memory(void *self) {
    struct file_memory *memory = self;
    g_free(memory->text);
    g_free(memory);
}

static int read_regular_file(const char *path, char **ret_text, struct muster_error *err) {
    /* A pipe would give its hosts once, and an empty list ever after. */
    struct stat info;
    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode))
        return muster_error_set(err, -EINVAL,
                                "%s is not a regular file; name one, or use script:CMD", path);
    return text_read_unchecked(path, ret_text, err);
}

static void note_text(struct file_memory *memory, const char *text) {
    if (g_strcmp0(memory->text, text) == 0)
        return;
    text_replace(&memory->text, text);
    memory->changed_ms = clock_now_ms();
    if (!memory->first_change_ms)
        memory->first_change_ms = memory->changed_ms;
}

static int file_poll(struct query *query, GHashTable *list, struct muster_error *err) {
    const char *path = query->argument;
    if (!query->memory)
        query->memory = g_new0(struct file_memory, 1);
    struct file_memory *memory = query->memory;
    g_autofree char *text = NULL;
    int r = read_regular_file(path, &text, err);
    if (r < 0) {
        text_replace(&memory->text, NULL);
        memory->first_change_ms = 0;
        return r;
    }
    note_text(memory, text);
    r = host_text_parse(text, path, HOST_REPEATS_COUNTED, list, err);
    bool is_emptied = r == 0 && memory->had_hosts && g_hash_table_size(list) == 0;
    if (clock_now_ms() - memory->changed_ms < (is_emptied ? SETTLE_EMPTIED_MS : SETTLE_MS)) {
        if (memory->changed_ms - memory->first_change_ms <= query->timeout_ms)
            return SOURCE_UNSETTLED;
        return muster_error_set(err, -EBUSY, "%s keeps changing; a list counts after %s unchanged",
                                path, duration_format(SETTLE_MS).text);
    }
    memory->first_change_ms = 0;
    if (r == 0)
        memory->had_hosts = g_hash_table_size(list) > 0;
    return r;
}

const struct source source_file = {
    .scheme = "file", .poll = file_poll, .free_memory = file_free_memory};
