/* A log that is taken for a checkpoint only delays a reset, so a doubtful file counts as one. */
#include "worker/rank/checkpoint_probe.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <glib.h>
#include <sys/stat.h>

#include "os/background.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "worker/exec/family.h"
#include "worker/rank/uploads.h"

/* A file that has not changed for so long has stopped growing. */
#define QUIET_MS (3 * SECOND_MS)
#define SAMPLE_BYTES 512
/* To open a file on NFS is to flush it, so a larger one is not sampled. */
#define SAMPLED_MAX_BYTES (4 << 20)

enum file_kind { FILE_UNKNOWN, FILE_CHECKPOINT, FILE_LOG };

/* What the looks so far have shown of an open file. */
struct open_file {
    enum file_kind kind;
    int64_t seen_since_ms, changed_ms;
    int64_t mtime_ms;
    uint64_t size;
};

struct checkpoint_probe {
    struct event_base *base;
    int64_t long_open_ms;
    checkpoint_probe_fn *on_looked;
    void *context;
    GHashTable *files;   /* By device and inode, as of the last look; or NULL. */
    GHashTable *uploads; /* The same, by inode. */
    int64_t looked_ms;
    struct background *looking;
};

struct look {
    struct checkpoint_probe *probe; /* Not for the thread to touch. */
    GArray *keepers, *writers;
    int signo;
    int64_t long_open_ms, now_ms, previous_ms;
    GHashTable *previous, *files;
    GHashTable *previous_uploads, *uploads; /* Read only once a socket is found. */
};

static bool matches_any(const char *name, const char *const *patterns) {
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

static bool holds_lines(const char *link) {
    unsigned char sample[SAMPLE_BYTES];
    MUSTER_AUTOCLOSE int fd = open(link, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, sample, sizeof sample);
    bool has_line = false;
    for (ssize_t i = 0; i < length; i++) {
        if (sample[i] < ' ' && !(sample[i] && strchr("\b\t\n\r\033", sample[i])))
            return false;
        has_line |= sample[i] == '\n' || sample[i] == '\r';
    }
    return has_line;
}

static enum file_kind kind_of(const char *link, const char *path, uint64_t size) {
    static const char *const weights[] = {
        "*.pt", "*.pth", "*.ckpt", "*.safetensors", "*.distcp", "*.bin", "*.pkl", "*.np[yz]", NULL};
    static const char *const logs[] = {
        "log",        "log[!a-z]*", "*[!a-z]log", "*[!a-z]log[!a-z]*",
        "*.out",      "*.err",      "*.jsonl",    "*.[ct]sv",
        "*tfevents*", "*.wandb",    "*.lock",     "*.db",
        "*.sqlite*",  "*-wal",      "*-shm",      NULL};
    static const char *const states[] = {"*ckpt*",  "*checkpoint*", "*model*", "*weights*",
                                         "*state*", "*save*",       "*.json",  NULL};
    const char *name = strrchr(path, '/') + 1;
    if (matches_any(name, weights))
        return FILE_CHECKPOINT;
    if (matches_any(name, logs))
        return FILE_LOG;
    if (matches_any(name, states) || size > SAMPLED_MAX_BYTES)
        return FILE_CHECKPOINT;
    if (size > 0 && holds_lines(link))
        return FILE_LOG;
    return size < SAMPLE_BYTES ? FILE_UNKNOWN : FILE_CHECKPOINT;
}

/* The file server's clock dates a change only within the time since the last look. */
static struct open_file *note_file(struct look *look, const struct statx *info) {
    char *key = g_strdup_printf("%u:%u %llu", info->stx_dev_major, info->stx_dev_minor,
                                (unsigned long long)info->stx_ino);
    const struct open_file *before =
        look->previous ? g_hash_table_lookup(look->previous, key) : NULL;
    struct open_file *file = g_new(struct open_file, 1);
    bool is_new = !before || info->stx_size < before->size;
    *file = is_new ? (struct open_file){.seen_since_ms = look->now_ms} : *before;
    int64_t mtime_ms = info->stx_mtime.tv_sec * SECOND_MS + info->stx_mtime.tv_nsec / 1000000;
    if (is_new || mtime_ms != file->mtime_ms || info->stx_size != file->size) {
        int64_t age_ms = clock_read_ms(CLOCK_REALTIME) - mtime_ms;
        file->changed_ms = MAX(look->now_ms - MAX(age_ms, 0), look->previous_ms);
    }
    file->mtime_ms = mtime_ms;
    file->size = info->stx_size;
    g_hash_table_replace(look->files, key, file);
    return file;
}

/* With which it was opened, or O_RDONLY if it has been closed. */
static long open_flags(pid_t pid, const char *fd) {
    g_autofree char *path = g_strdup_printf("/proc/%d/fdinfo/%s", pid, fd);
    g_autofree char *info = NULL;
    const char *flags =
        g_file_get_contents(path, &info, NULL, NULL) ? strstr(info, "flags:") : NULL;
    return flags ? strtol(flags + strlen("flags:"), NULL, 8) : O_RDONLY;
}

static bool is_upload(struct look *look, unsigned inode, pid_t pid, const char *fd) {
    if (!look->uploads)
        look->uploads = uploads_read(look->previous_uploads, look->now_ms);
    /* A rank may have thousands, so flags are read only where they decide. */
    if (uploads_age_ms(look->uploads, inode, true) < 0)
        return false;
    int64_t age_ms = uploads_age_ms(look->uploads, inode, open_flags(pid, fd) & O_CLOEXEC);
    return age_ms >= 0 && age_ms < look->long_open_ms;
}

static bool is_checkpoint(struct look *look, const struct relative *member, const char *fd,
                          const char *stderr_path) {
    g_autofree char *link = g_strdup_printf("/proc/%d/fd/%s", member->pid, fd);
    g_autofree char *path = g_file_read_link(link, NULL);
    if (path && g_str_has_prefix(path, "socket:["))
        return is_upload(look, strtoul(path + strlen("socket:["), NULL, 10), member->pid, fd);
    bool is_shared_memory = path && g_str_has_prefix(path, "/dev/shm/");
    if (!path || *path != '/' || g_strcmp0(path, stderr_path) == 0 ||
        (g_str_has_prefix(path, "/dev/") && !is_shared_memory) ||
        g_str_has_prefix(path, "/proc/") || g_str_has_prefix(path, "/sys/") ||
        g_str_has_prefix(path, "/memfd:"))
        return false;
    long flags = open_flags(member->pid, fd);
    struct statx info;
    if ((flags & O_ACCMODE) == O_RDONLY || flags & O_APPEND ||
        (is_shared_memory && (flags & O_ACCMODE) == O_RDWR) ||
        statx(AT_FDCWD, link, AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &info) < 0 ||
        !S_ISREG(info.stx_mode) || info.stx_nlink == 0)
        return false;
    struct open_file *file = note_file(look, &info);
    if (file->kind == FILE_UNKNOWN)
        file->kind = kind_of(link, path, file->size);
    bool is_idle_output = file->kind == FILE_UNKNOWN && file->size == 0 && g_str_equal(fd, "1");
    /* A file does not change while fsync waits for the disk. */
    bool is_growing = look->now_ms - file->changed_ms < QUIET_MS || member->status.state == 'D';
    return file->kind != FILE_LOG && !is_idle_output && is_growing &&
           look->now_ms - file->seen_since_ms < look->long_open_ms;
}

static bool is_writing(struct look *look, const struct relative *member) {
    g_autofree char *folder = g_strdup_printf("/proc/%d/fd", member->pid);
    g_autofree char *stderr_link = g_strconcat(folder, "/2", NULL);
    g_autofree char *stderr_path = g_file_read_link(stderr_link, NULL);
    g_autoptr(GDir) fds = g_dir_open(folder, 0, NULL);
    bool has_checkpoint = false;
    for (const char *fd; fds && (fd = g_dir_read_name(fds));)
        has_checkpoint |= is_checkpoint(look, member, fd, stderr_path);
    return has_checkpoint;
}

static void look_at_all(void *self) {
    struct look *look = self;
    g_autofree struct family *family = g_new(struct family, 1);
    for (guint i = 0; i < look->keepers->len; i++) {
        struct checkpoint_writer writer = {g_array_index(look->keepers, pid_t, i), true};
        bool has_writer = false;
        (i == 0 ? family_read : family_read_another)(family, writer.keeper);
        for (size_t j = 0; j < family->count; j++) {
            if (!is_writing(look, &family->members[j]))
                continue;
            has_writer = true;
            writer.survives_signal &= task_may_survive(&family->members[j].status, look->signo);
        }
        if (has_writer)
            g_array_append_val(look->writers, writer);
    }
}

static void on_done(void *self) {
    struct look *look = self;
    struct checkpoint_probe *probe = look->probe;
    probe->looking = NULL;
    probe->looked_ms = look->now_ms;
    g_clear_pointer(&probe->files, g_hash_table_unref);
    probe->files = g_hash_table_ref(look->files);
    g_clear_pointer(&probe->uploads, g_hash_table_unref);
    probe->uploads = g_steal_pointer(&look->uploads);
    probe->on_looked(probe->context, (void *)look->writers->data, look->writers->len);
}

static void look_free(void *self) {
    struct look *look = self;
    g_array_unref(look->keepers);
    g_array_unref(look->writers);
    g_clear_pointer(&look->previous, g_hash_table_unref);
    g_hash_table_unref(look->files);
    g_clear_pointer(&look->previous_uploads, g_hash_table_unref);
    g_clear_pointer(&look->uploads, g_hash_table_unref);
    g_free(look);
}

void checkpoint_probe_look(struct checkpoint_probe *probe, const pid_t *keepers, size_t count,
                           int signo) {
    static const struct background_task task = {look_at_all, on_done, look_free};
    struct look *look = g_new(struct look, 1);
    *look = (struct look){
        probe,
        g_array_append_vals(g_array_new(FALSE, FALSE, sizeof *keepers), keepers, count),
        g_array_new(FALSE, FALSE, sizeof(struct checkpoint_writer)),
        signo,
        probe->long_open_ms,
        clock_now_ms(),
        probe->looked_ms,
        probe->files ? g_hash_table_ref(probe->files) : NULL,
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        probe->uploads ? g_hash_table_ref(probe->uploads) : NULL,
    };
    struct muster_error err;
    probe->looking = background_start(probe->base, &task, look, &err);
    if (!probe->looking)
        probe->on_looked(probe->context, NULL, 0);
}

struct checkpoint_probe *checkpoint_probe_new(struct event_base *base, int64_t long_open_ms,
                                              checkpoint_probe_fn *on_looked, void *context) {
    struct checkpoint_probe *probe = g_new(struct checkpoint_probe, 1);
    *probe = (struct checkpoint_probe){base, long_open_ms, on_looked, context, .looked_ms = -NEVER};
    return probe;
}

void checkpoint_probe_free(struct checkpoint_probe *probe) {
    if (!probe)
        return;
    background_abandon(probe->looking);
    g_clear_pointer(&probe->files, g_hash_table_unref);
    g_clear_pointer(&probe->uploads, g_hash_table_unref);
    g_free(probe);
}
