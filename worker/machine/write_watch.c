/* Polls, because inotify hears nothing of what other hosts write to a network file system. Scans
 * are compared with each other, not with the time, because the file server has its own clock. */
#include "worker/machine/write_watch.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <glib.h>
#include <sys/stat.h>

#include "os/background.h"
#include "os/clock.h"
#include "os/log.h"

#define MIN_PAUSE_MS 10
#define MAX_PAUSE_MS 500
/* However large the tree, scanning it takes no more than a fifth of the time. */
#define PAUSE_PER_SCAN_TIME 4

struct write_watch {
    struct event_base *base;
    const struct account *account;
    char *path;
    int64_t quiet_ms;
    void (*on_quiet)(void *context);
    void *context;

    int64_t created_wall_ms;
    GHashTable *versions;  /* From the last good scan; NULL before the first. */
    int64_t written_at_ms; /* When a write was last seen, or NEVER. */
    struct event *timer;
    struct background *scanning;
    struct log_throttle complaints;
};

struct scan {
    struct write_watch *watch; /* Not for the thread to touch. */
    char *path;
    struct account *account;
    int64_t started_ms, since_wall_ms;
    GHashTable *previous; /* Or NULL. */
    GHashTable *versions; /* A set with a string for each file, which any write changes. */
    bool saw_write;
    int error;
};

/* Files come and go during a scan, and a folder may hold some that are not ours to read. */
static void note_error(struct scan *scan, int error) {
    if (error != ENOENT && error != ENOTDIR && error != ESTALE && error != EACCES)
        scan->error = error;
}

static void scan_file(struct scan *scan, const char *path, bool follows_link) {
    struct statx file;
    int flags = AT_STATX_FORCE_SYNC | (follows_link ? 0 : AT_SYMLINK_NOFOLLOW);
    if (statx(AT_FDCWD, path, flags, STATX_INO | STATX_SIZE | STATX_MTIME, &file) < 0) {
        note_error(scan, errno);
        return;
    }
    char *version = g_strdup_printf("%llu %llu %lld.%u %s", file.stx_ino, file.stx_size,
                                    file.stx_mtime.tv_sec, file.stx_mtime.tv_nsec, path);
    if (scan->previous) {
        scan->saw_write |= !g_hash_table_contains(scan->previous, version);
    } else {
        /* Only the clock can tell of a write between the watch's start and its first scan. */
        int64_t written_ms = file.stx_mtime.tv_sec * SECOND_MS + file.stx_mtime.tv_nsec / 1000000;
        scan->saw_write |=
            written_ms >= scan->since_wall_ms && written_ms <= clock_read_ms(CLOCK_REALTIME);
    }
    g_hash_table_add(scan->versions, version);
}

/* NFS remembers that a name is missing until it sees that the folder has changed. */
static void refresh_nearest_folder(const char *path) {
    g_autofree char *folder = g_path_get_dirname(path);
    struct statx unused;
    while (statx(AT_FDCWD, folder, AT_STATX_FORCE_SYNC, STATX_MTIME, &unused) < 0) {
        char *slash = strrchr(folder, '/');
        if (!slash)
            return;
        *slash = '\0';
    }
}

static void scan_tree(void *self) {
    struct scan *scan = self;
    /* Root sees too much of a local disk, and too little of NFS. The thread is this scan's own. */
    if (scan->account && account_become_for_files(scan->account) < 0) {
        scan->error = errno;
        return;
    }
    refresh_nearest_folder(scan->path);
    FTS *tree =
        fts_open((char *[]){scan->path, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    if (!tree) {
        scan->error = errno;
        return;
    }
    for (const FTSENT *entry; (entry = fts_read(tree));) {
        bool is_top = entry->fts_level == FTS_ROOTLEVEL;
        int kind = entry->fts_info;
        if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS) {
            note_error(scan, entry->fts_errno);
            if (is_top && entry->fts_errno == EACCES)
                scan->error = EACCES;
        } else if (kind != FTS_D && kind != FTS_DP && kind != FTS_DC) {
            scan_file(scan, entry->fts_path, is_top);
        }
    }
    fts_close(tree);
}

static void scan_free(void *self) {
    struct scan *scan = self;
    g_free(scan->path);
    account_free(scan->account);
    g_clear_pointer(&scan->previous, g_hash_table_unref);
    g_hash_table_unref(scan->versions);
    g_free(scan);
}

static void on_scanned(void *self) {
    const struct scan *scan = self;
    struct write_watch *watch = scan->watch;
    int64_t now = clock_now_ms();
    watch->scanning = NULL;
    if (scan->error) {
        log_throttled(&watch->complaints, "cannot watch %s: %s", watch->path,
                      g_strerror(scan->error));
    } else {
        g_clear_pointer(&watch->versions, g_hash_table_unref);
        watch->versions = g_hash_table_ref(scan->versions);
        if (scan->saw_write) {
            watch->written_at_ms = now;
        } else if (scan->started_ms >= watch->written_at_ms + watch->quiet_ms) {
            watch->on_quiet(watch->context);
            return;
        }
    }
    int64_t pause_ms = CLAMP(watch->quiet_ms / 4, MIN_PAUSE_MS, MAX_PAUSE_MS);
    timer_after(watch->timer, MAX(pause_ms, (now - scan->started_ms) * PAUSE_PER_SCAN_TIME));
}

static void start_scan(evutil_socket_t fd, short what, void *self) {
    static const struct background_task task = {scan_tree, on_scanned, scan_free};
    struct write_watch *watch = self;
    struct scan *scan = g_new(struct scan, 1);
    *scan = (struct scan){
        .watch = watch,
        .account = account_copy(watch->account),
        .path = g_strdup(watch->path),
        .started_ms = clock_now_ms(),
        .since_wall_ms = watch->created_wall_ms,
        .previous = watch->versions ? g_hash_table_ref(watch->versions) : NULL,
        .versions = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    struct muster_error err;
    watch->scanning = background_start(watch->base, &task, scan, &err);
    if (!watch->scanning) {
        log_throttled(&watch->complaints, "cannot watch %s: %s", watch->path, err.message);
        timer_after(watch->timer, MAX_PAUSE_MS);
    }
}

struct write_watch *write_watch_new(struct event_base *base, const struct account *account,
                                    const char *path, int64_t quiet_ms,
                                    void (*on_quiet)(void *context), void *context) {
    struct write_watch *watch = g_new(struct write_watch, 1);
    *watch = (struct write_watch){
        .base = base,
        .account = account,
        .path = g_strdup(path),
        .quiet_ms = quiet_ms,
        .on_quiet = on_quiet,
        .context = context,
        /* The kernel stamps files with this clock, which lags the precise one. */
        .created_wall_ms = clock_read_ms(CLOCK_REALTIME_COARSE),
        .written_at_ms = NEVER,
        .timer = evtimer_new(base, start_scan, watch),
    };
    start_scan(-1, 0, watch);
    return watch;
}

void write_watch_free(struct write_watch *watch) {
    if (!watch)
        return;
    background_abandon(watch->scanning);
    event_free(watch->timer);
    g_clear_pointer(&watch->versions, g_hash_table_unref);
    g_free(watch->path);
    g_free(watch);
}
