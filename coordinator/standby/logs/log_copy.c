#include "coordinator/standby/logs/log_copy.h"

#include <errno.h>
#include <inttypes.h>

#include "common/each.h"
#include "coordinator/logs/log_file.h"
#include "coordinator/standby/logs/log_note.h"
#include "os/background.h"
#include "os/clock.h"
#include "os/files.h"
#include "os/log.h"
#include "proto/bulk/code.h"
#include "proto/redial.h"
#include "proto/version.h"

#define FIRST_RETRY_MS 50
#define LONGEST_RETRY_MS (5 * SECOND_MS)
/* To fit a message. The rest are sent anew. */
#define LISTED_FILES_MAX 80000

struct log_copy {
    struct event_base *base;
    const char *state_dir;
    int64_t election, began_ms;
    struct redial redial;
    struct log_throttle complaints;
    bool is_dropping; /* The link ended while the disk was busy. */

    /* While `disk` is at work, only its thread touches the rest. */
    struct background *disk;
    GPtrArray *listed;        /* Wire__LogFile */
    Wire__LogCopy *unwritten; /* NULL while the files are listed. */
    int result;
};

static void listed_file_free(void *self) {
    g_free(((Wire__LogFile *)self)->path);
    g_free(self);
}

static char **list_folder(const struct log_copy *copy, const char *folder) {
    g_autofree char *dir = g_build_filename(copy->state_dir, folder, NULL);
    char **names = NULL;
    return folder_list(dir, &names) == 0 ? names : g_new0(char *, 1);
}

static void list_files_in(struct log_copy *copy, const char *folder) {
    g_auto(GStrv) names = list_folder(copy, folder);
    for (char **name = names; *name && copy->listed->len < LISTED_FILES_MAX; name++) {
        g_autofree char *path = g_build_filename(folder, *name, NULL);
        g_autofree char *whole_path = g_build_filename(copy->state_dir, path, NULL);
        int64_t size = log_file_is_named(path) ? file_size(whole_path) : -1;
        if (size < 0)
            continue;
        Wire__LogFile file = WIRE__LOG_FILE__INIT;
        file.path = g_steal_pointer(&path);
        file.size = size;
        file.checksum = log_file_checksum(whole_path, size);
        g_ptr_array_add(copy->listed, g_memdup2(&file, sizeof file));
    }
}

static void list_files(struct log_copy *copy) {
    list_files_in(copy, "");
    list_files_in(copy, CODE_PREFIX);
    g_auto(GStrv) ids = list_folder(copy, "jobs");
    for (char **id = ids; *id; id++) {
        g_autofree char *folder = g_build_filename("jobs", *id, NULL);
        list_files_in(copy, folder);
    }
}

/* The leader lacks these logs, so to become the same as its own would be to lose them. */
static int set_files_aside(struct log_copy *copy) {
    g_autofree char *aside =
        g_strdup_printf("%s/logs-before-%" PRId64, copy->state_dir, copy->began_ms / SECOND_MS);
    FOR_EACH (Wire__LogFile, file, copy->listed) {
        g_autofree char *from = g_build_filename(copy->state_dir, file->path, NULL);
        g_autofree char *to = g_build_filename(aside, file->path, NULL);
        g_autofree char *folder = g_path_get_dirname(to);
        int r = folder_make(folder) ?: file_move(from, to);
        if (r < 0)
            return r;
    }
    log_line("the leader was elected without the logs that are here; they have moved to %s", aside);
    return 0;
}

static int prepare_list(struct log_copy *copy) {
    list_files(copy);
    if (log_note_read(copy->state_dir).began_ms == copy->began_ms)
        return 0;
    for (; copy->listed->len > 0; list_files(copy)) {
        int r = set_files_aside(copy);
        if (r < 0)
            return r;
        g_ptr_array_set_size(copy->listed, 0);
    }
    log_note_write(copy->state_dir, (struct log_note){.began_ms = copy->began_ms});
    return 0;
}

static void remove_file(const struct log_copy *copy, const char *path, const char *whole_path) {
    file_remove(whole_path);
    g_autofree char *folder = g_path_get_dirname(path), *dir = g_path_get_dirname(whole_path);
    g_auto(GStrv) rest = strchr(path, '/') ? list_folder(copy, folder) : NULL;
    if (rest && !*rest)
        remove_tree(dir);
}

static int write_file(const struct log_copy *copy, const Wire__LogFile *file) {
    if (!log_file_is_named(file->path))
        return -EINVAL;
    g_autofree char *path = g_build_filename(copy->state_dir, file->path, NULL);
    if (file->is_removed) {
        remove_file(copy, file->path, path);
        return 0;
    }
    g_autofree char *dir = g_path_get_dirname(path);
    if (file->size == 0) {
        folder_make(dir);
        file_remove(path);
    } else if (file_size(path) != (int64_t)file->size) {
        return -ESTALE;
    }
    struct evbuffer *bytes = evbuffer_new();
    evbuffer_add(bytes, file->bytes.data, file->bytes.len);
    int r = file_write_at(path, (int64_t)file->size, bytes);
    evbuffer_free(bytes);
    return r;
}

static void use_disk(void *self) {
    struct log_copy *copy = self;
    const Wire__LogCopy *message = copy->unwritten;
    copy->result = message ? 0 : prepare_list(copy);
    if (!message)
        return;
    for (size_t i = 0; i < message->n_files && copy->result == 0; i++)
        copy->result = write_file(copy, message->files[i]);
    if (copy->result == 0 && message->whole_until)
        log_note_write(copy->state_dir, (struct log_note){copy->election, message->whole_until,
                                                          message->is_last, copy->began_ms});
}

static void drop_link(struct log_copy *copy, const char *why) {
    if (why)
        log_throttled(&copy->complaints, "cannot copy the leader's logs: %s", why);
    copy->is_dropping = copy->disk != NULL;
    (copy->is_dropping ? redial_hang_up : redial_again)(&copy->redial);
}

static void on_disk_done(void *self) {
    struct log_copy *copy = self;
    copy->disk = NULL;
    if (copy->is_dropping || copy->result < 0) {
        drop_link(copy, copy->result < 0 ? g_strerror(-copy->result) : NULL);
    } else {
        Wire__CopyLogs request = WIRE__COPY_LOGS__INIT;
        request.election = copy->election;
        request.files = (Wire__LogFile **)copy->listed->pdata;
        request.n_files = copy->listed->len;
        version_write_request(link_outgoing(copy->redial.link), &request.base);
        if (copy->unwritten && copy->unwritten->whole_until)
            backoff_reset(&copy->redial.backoff);
    }
    g_ptr_array_set_size(copy->listed, 0);
    g_clear_pointer(&copy->unwritten, message_free);
}

/* The copy outlives its work. */
static void release_nothing(void *self) {
}

static void begin_work(void *self) {
    static const struct background_task task = {use_disk, on_disk_done, release_nothing};
    struct log_copy *copy = self;
    struct muster_error err;
    if ((copy->disk = background_start(copy->base, &task, copy, &err)))
        return;
    g_clear_pointer(&copy->unwritten, message_free);
    drop_link(copy, err.message);
}

static void on_message(const Wire__Message *message, void *self) {
    struct log_copy *copy = self;
    if (message->body_case == WIRE__MESSAGE__BODY_REFUSAL) {
        drop_link(copy, message->refusal->reason);
    } else if (message->body_case == WIRE__MESSAGE__BODY_LOG_COPY && !copy->disk) {
        copy->unwritten = message_copy(&message->log_copy->base);
        begin_work(copy);
    }
}

/* A leader that comes or goes is away for a moment, which is not worth a line. */
static void on_end(enum link_end end, const char *cause, void *self) {
    struct log_copy *copy = self;
    g_autofree char *why = g_strconcat(cause, "; check its --advertise-addr", NULL);
    drop_link(copy, copy->redial.backoff.last_ms == LONGEST_RETRY_MS ? why : NULL);
}

struct log_copy *log_copy_new(struct event_base *base, const char *state_dir, const char *token,
                              const char *leader, int64_t election, int64_t began_ms) {
    static const struct link_handlers handlers = {begin_work, on_message, NULL, on_end,
                                                  MESSAGE_MAX_BYTES};
    struct endpoint endpoint;
    struct muster_error unused;
    if (endpoint_parse(leader, 0, &endpoint, &unused) < 0)
        return NULL;
    struct log_copy *copy = g_new(struct log_copy, 1);
    *copy = (struct log_copy){
        base,
        state_dir,
        election,
        began_ms,
        {link_key_new(token), endpoint, &handlers, copy, {FIRST_RETRY_MS, LONGEST_RETRY_MS}},
        .listed = g_ptr_array_new_with_free_func(listed_file_free),
    };
    redial_start(&copy->redial, base);
    return copy;
}

void log_copy_free(struct log_copy *copy) {
    if (!copy)
        return;
    copy->is_dropping = true;
    background_finish(copy->disk);
    redial_clear(&copy->redial);
    link_key_free(copy->redial.key);
    g_ptr_array_unref(copy->listed);
    g_free(copy);
}

int64_t log_copy_election(const struct log_copy *copy) {
    return copy->election;
}
