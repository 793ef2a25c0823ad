#include "coordinator/code/store.h"

#include <errno.h>
#include <fcntl.h>

#include "common/each.h"
#include "common/text.h"
#include "coordinator/coordinator.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/logs/job_records.h"
#include "coordinator/server/session.h"
#include "os/background.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "os/files.h"

/* For the job of an archive to be submitted, or to be recalled from its hosts. */
#define JOB_WAIT_MS (10 * MINUTE_MS)
/* Meanwhile, it is not even removed for room. */
#define SUBMIT_WAIT_MS (30 * SECOND_MS)
#define ASK_EVERY_MS (SECOND_MS / 2)
#define KEPT_FREE_BYTES (256 * MIB)

struct disk_work {
    struct archive *archive; /* For the loop alone. */
    char *dir, *name;
    int result;
    struct muster_error why;
};

static void archive_free(void *self) {
    struct archive *archive = self;
    background_abandon(archive->thread);
    g_free(archive->name);
    g_free(archive);
}

static void count_bytes(const struct code_store *store, int64_t more) {
    struct state_space *space = store->pool->records->space;
    space->code_bytes += more;
    space->changes++;
    state_space_make_room(space);
}

static struct archive *add_archive(struct code_store *store, const char *name, int64_t size,
                                   enum archive_state state) {
    struct archive *archive = g_new(struct archive, 1);
    *archive =
        (struct archive){store, g_strdup(name), size, clock_now_ms(), state, .awaits_job = true};
    g_hash_table_insert(store->archives, archive->name, archive);
    count_bytes(store, size);
    return archive;
}

static struct archive *find_archive(const struct code_store *store, const Wire__JobSpec *spec) {
    g_autofree char *name = code_name(spec);
    return g_hash_table_lookup(store->archives, name);
}

static void work_free(void *self) {
    struct disk_work *work = self;
    g_free(work->dir);
    g_free(work->name);
    g_free(work);
}

static void begin_work(struct archive *archive, const struct background_task *task) {
    struct disk_work work = {archive, g_strdup(archive->store->dir), g_strdup(archive->name)};
    archive->thread = background_start(archive->store->pool->base, task,
                                       g_memdup2(&work, sizeof work), &work.why);
    if (archive->thread)
        return;
    work.result = -EAGAIN;
    task->done(&work);
}

static void remove_file(void *self) {
    const struct disk_work *work = self;
    g_autofree char *path = g_build_filename(work->dir, work->name, NULL);
    file_remove(path);
}

static void on_removed(void *self) {
    struct archive *archive = ((struct disk_work *)self)->archive;
    archive->thread = NULL;
    g_hash_table_remove(archive->store->archives, archive->name);
}

static void remove_archive(struct archive *archive) {
    static const struct background_task task = {remove_file, on_removed, work_free};
    archive->state = ARCHIVE_REMOVING;
    count_bytes(archive->store, -archive->size);
    begin_work(archive, &task);
}

static void fail_to_store(struct archive *archive, const char *why) {
    struct code_store *store = archive->store;
    text_replace(&store->failed_name, archive->name);
    muster_error_format(&store->failure, "the coordinator cannot store the job's files in %s: %s",
                        store->dir, why);
    log_line("%s", store->failure.message);
    remove_archive(archive);
}

static int sync_folder(const char *dir, const char *which) {
    g_autofree char *path = g_build_filename(dir, which, NULL);
    MUSTER_AUTOCLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 || (fsync(fd) < 0 && errno != EINVAL) ? -errno : 0;
}

static void check_and_sync(void *self) {
    struct disk_work *work = self;
    g_autofree char *path = g_build_filename(work->dir, work->name, NULL);
    MUSTER_AUTOCLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && (work->result = code_check(fd, work->name, &work->why)) < 0)
        return;
    work->result = fd < 0 || fsync(fd) < 0
                       ? -errno
                       : sync_folder(work->dir, ".") ?: sync_folder(work->dir, "..");
    muster_error_format(&work->why, "%s", g_strerror(-work->result));
}

static void on_checked(void *self) {
    const struct disk_work *work = self;
    struct archive *archive = work->archive;
    archive->thread = NULL;
    timer_after(archive->store->review, 0);
    if (work->result == 0) {
        archive->state = ARCHIVE_STORED;
        archive->used_ms = clock_now_ms();
    } else if (archive->was_sent) {
        fail_to_store(archive, work->why.message);
    } else {
        remove_archive(archive);
    }
}

static void check_archive(struct archive *archive) {
    static const struct background_task task = {check_and_sync, on_checked, work_free};
    archive->state = ARCHIVE_CHECKING;
    count_bytes(archive->store, 0);
    begin_work(archive, &task);
}

/* Each time another, since one that is new to the job lacks it too. */
static void ask_host(struct code_store *store, const struct job *job) {
    g_autoptr(GPtrArray) sessions = g_ptr_array_new();
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (allocation->is_known_to_agent && allocation->host->link == LINK_UP &&
            allocation->host->connection->context && (allocation->ready > 0 || allocation->node))
            g_ptr_array_add(sessions, allocation->host->connection->context);
    if (sessions->len == 0)
        return;
    const struct session *session = sessions->pdata[store->hosts_asked++ % sessions->len];
    Wire__SendCode order = WIRE__SEND_CODE__INIT;
    order.job = job->key;
    link_send(session->link, &order.base);
}

static int compare_uses(const void *a, const void *b) {
    const struct archive *first = a, *second = b;
    return (first->used_ms > second->used_ms) - (first->used_ms < second->used_ms);
}

/* Notes which have jobs, and returns those that nothing uses now, the oldest first. */
static GList *list_unused(const struct code_store *store) {
    g_autoptr(GList) archives = g_hash_table_get_values(store->archives);
    g_autoptr(GList) records = g_hash_table_get_values(store->pool->records->by_key);
    for (GList *at = archives; at; at = at->next) {
        struct archive *archive = at->data;
        archive->has_job = archive->has_live_job = false;
    }
    for (GList *at = records; at; at = at->next) {
        const struct job_record *record = at->data;
        struct archive *archive = *record->spec->code_id ? find_archive(store, record->spec) : NULL;
        if (archive) {
            archive->has_job = true;
            archive->has_live_job |= !record->job->outcome;
        }
    }
    GList *unused = NULL;
    for (GList *at = archives; at; at = at->next) {
        struct archive *archive = at->data;
        if (!archive->has_live_job &&
            (archive->state == ARCHIVE_STORED || archive->state == ARCHIVE_FOUND))
            unused = g_list_prepend(unused, archive);
    }
    return g_list_sort(unused, compare_uses);
}

static void review(evutil_socket_t fd, short what, void *self) {
    struct code_store *store = self;
    int64_t now_ms = clock_now_ms(), next_ms = NEVER;
    g_autoptr(GList) unused = list_unused(store);
    for (GList *at = unused; at; at = at->next) {
        struct archive *archive = at->data;
        if (archive->has_job)
            continue;
        if (archive->awaits_job && now_ms < archive->used_ms + JOB_WAIT_MS)
            next_ms = MIN(next_ms, archive->used_ms + JOB_WAIT_MS);
        else
            remove_archive(archive);
    }
    g_autoptr(GList) records = g_hash_table_get_values(store->pool->records->by_key);
    for (GList *at = records; at; at = at->next) {
        const struct job_record *record = at->data;
        if (!*record->spec->code_id || record->job->outcome)
            continue;
        struct archive *archive = find_archive(store, record->spec);
        if (!archive || archive->state != ARCHIVE_STORED)
            next_ms = MIN(next_ms, now_ms + ASK_EVERY_MS);
        if (!archive)
            ask_host(store, record->job);
        else if (archive->state == ARCHIVE_FOUND)
            check_archive(archive);
    }
    timer_at(store->review, next_ms);
}

/* They may have half of the state directory, and never the last of its disk. */
static int make_room(struct code_store *store, int64_t size, struct muster_error *err) {
    const struct state_space *space = store->pool->records->space;
    struct disk_room disk = disk_room_at(space->dir);
    int64_t over_limit = space->code_bytes + size - space->limit / 2;
    int64_t over_disk = disk.size ? size + MIN(disk.size / 8, KEPT_FREE_BYTES) - disk.free : 0;
    int64_t lacking = MAX(over_limit, over_disk);
    g_autoptr(GList) unused = lacking > 0 ? list_unused(store) : NULL;
    g_autoptr(GPtrArray) chosen = g_ptr_array_new();
    for (GList *at = unused; at && lacking > 0; at = at->next) {
        struct archive *archive = at->data;
        if (archive->awaits_job && archive->state == ARCHIVE_STORED &&
            clock_now_ms() < archive->used_ms + SUBMIT_WAIT_MS)
            continue;
        g_ptr_array_add(chosen, archive);
        lacking -= archive->size;
    }
    if (lacking > 0 && over_disk > over_limit)
        return muster_error_set(err, -ENOSPC,
                                "the coordinator has no room for the job's files (%s), since the "
                                "disk of %s has only %s free",
                                size_format(size).text, space->dir, size_format(disk.free).text);
    if (lacking > 0)
        return muster_error_set(err, -ENOSPC,
                                "the coordinator has no room for the job's files (%s): all jobs' "
                                "may take %s, which is half of its --max-state-size; ship less, "
                                "wait for jobs to end, or raise that",
                                size_format(size).text, size_format(space->limit / 2).text);
    FOR_EACH (struct archive, archive, chosen)
        remove_archive(archive);
    return 0;
}

static int open_file(const struct code_store *store, const char *name, int flags,
                     struct muster_error *err) {
    g_autofree char *path = g_build_filename(store->dir, name, NULL);
    int fd = open(path, flags | O_CLOEXEC, 0600);
    return fd < 0 ? muster_error_errno(err, errno, "the coordinator cannot open %s", path) : fd;
}

static int open_for_upload(struct code_store *store, const char *name, int64_t size,
                           struct muster_error *err) {
    if (g_hash_table_contains(store->archives, name))
        return muster_error_set(err, -EBUSY, "the coordinator has those files already");
    int r = make_room(store, size, err);
    if (r < 0)
        return r;
    folder_make(store->dir);
    MUSTER_AUTOCLOSE int fd = open_file(store, name, O_WRONLY | O_CREAT | O_TRUNC, err);
    if (fd >= 0 && ftruncate(fd, size) < 0)
        return muster_error_errno(err, errno, "the coordinator cannot write to %s", store->dir);
    if (fd >= 0)
        add_archive(store, name, size, ARCHIVE_ARRIVING)->was_sent = true;
    return g_steal_fd(&fd);
}

static int open_for_fetch(struct code_store *store, const char *name, struct muster_error *err) {
    struct archive *archive = g_hash_table_lookup(store->archives, name);
    if (!archive)
        return muster_error_set(err, -ENOENT,
                                "the coordinator has lost them; submit the same files again");
    if (archive->state != ARCHIVE_STORED)
        return muster_error_set(err, -EBUSY, "the coordinator is storing them");
    int fd = open_file(store, name, O_RDONLY, err);
    if (fd == -ENOENT) {
        remove_archive(archive);
        timer_after(store->review, 0);
    }
    return fd;
}

static int on_open(const struct bulk_request *request, void *self, void **ret_tag,
                   struct muster_error *err) {
    struct code_store *store = self;
    Wire__JobSpec named = WIRE__JOB_SPEC__INIT;
    named.code_id = (char *)request->name + strlen(CODE_PREFIX);
    named.account = empty_if_null(request->caller);
    if (request->caller && (!request->is_send || !code_id_is_valid(named.code_id)))
        return muster_error_set(err, -EPERM, "a user's token may only send its own files");
    g_autofree char *name = code_name(&named);
    if (!code_name_is_valid(name) || request->range_count != 1 || request->ranges->offset != 0 ||
        request->ranges->length > CODE_ARCHIVE_MAX_BYTES)
        return muster_error_set(err, -EINVAL, "that is not a request for a job's files");
    muster_close(&store->opened_fd);
    store->opened_fd = request->is_send
                           ? open_for_upload(store, name, (int64_t)request->ranges->length, err)
                           : open_for_fetch(store, name, err);
    *ret_tag = g_hash_table_lookup(store->archives, name);
    return store->opened_fd;
}

static void on_closed(const struct bulk_request *request, int error, void *archive, void *self) {
    muster_close(&((struct code_store *)self)->opened_fd);
    if (!request->is_send)
        return;
    if (error == -EIO)
        fail_to_store(archive, "writing has failed, as on a full disk");
    else
        (error ? remove_archive : check_archive)(archive);
}

void code_store_serve(struct code_store *store, struct ssl_st *tls, const char *account) {
    static const struct bulk_service service = {on_open, on_closed};
    if (!store->bulk) {
        store->bulk = bulk_new(store->pool->base, store->pool->options->token, 0);
        bulk_serve(store->bulk, CODE_PREFIX, &service, store);
    }
    bulk_adopt(store->bulk, tls, account);
}

static void expect_job(struct archive *archive) {
    archive->awaits_job = true;
    archive->used_ms = clock_now_ms();
}

int code_store_admit(struct code_store *store, const Wire__JobSpec *spec,
                     struct muster_error *err) {
    g_autofree char *name = code_name(spec);
    if (g_strcmp0(store->failed_name, name) == 0) {
        g_clear_pointer(&store->failed_name, g_free);
        return muster_error_set(err, -EIO, "%s", store->failure.message);
    }
    struct archive *archive = g_hash_table_lookup(store->archives, name);
    if (!archive)
        return make_room(store, spec->code_size, err) ?: -ENODATA;
    expect_job(archive);
    if (archive->state == ARCHIVE_STORED && archive->size != spec->code_size)
        return muster_error_set(err, -EINVAL, "the job's archive has another size");
    if (archive->state == ARCHIVE_STORED)
        return 0;
    if (archive->state == ARCHIVE_FOUND)
        check_archive(archive);
    return -EINPROGRESS;
}

int code_store_readmit(struct code_store *store, const Wire__JobSpec *spec,
                       struct muster_error *err) {
    struct archive *archive = find_archive(store, spec);
    if (!archive || archive->size != spec->code_size || archive->state == ARCHIVE_REMOVING)
        return muster_error_set(err, -ENOENT,
                                "the coordinator no longer has that job's files; submit it anew");
    expect_job(archive);
    return 0;
}

void code_store_note_job(struct code_store *store, const Wire__JobSpec *spec, bool has_come) {
    if (!*spec->code_id)
        return;
    struct archive *archive = find_archive(store, spec);
    if (archive && has_come)
        archive->awaits_job = false;
    timer_after(store->review, 0);
}

struct code_store *code_store_new(const struct pool *pool) {
    g_autofree char *state_dir = g_canonicalize_filename(pool->options->state_dir, NULL);
    struct code_store *store = g_new(struct code_store, 1);
    *store = (struct code_store){
        pool,
        g_canonicalize_filename(CODE_PREFIX, state_dir),
        g_hash_table_new_full(g_str_hash, g_str_equal, NULL, archive_free),
        .review = evtimer_new(pool->base, review, store),
        .opened_fd = -1,
    };
    g_auto(GStrv) names = NULL;
    folder_list(store->dir, &names);
    for (char **name = names; name && *name; name++) {
        g_autofree char *path = g_build_filename(store->dir, *name, NULL);
        if (code_name_is_valid(*name))
            add_archive(store, *name, MAX(file_size(path), 0), ARCHIVE_FOUND);
    }
    g_autoptr(GList) records = g_hash_table_get_values(pool->records->by_key);
    for (GList *at = records; at; at = at->next)
        code_store_note_job(store, ((struct job_record *)at->data)->spec, true);
    if (names)
        timer_after(store->review, 0);
    return store;
}

void code_store_free(struct code_store *store) {
    if (!store)
        return;
    bulk_free(store->bulk);
    g_hash_table_unref(store->archives);
    event_free(store->review);
    muster_close(&store->opened_fd);
    g_free(store->failed_name);
    g_free(store->dir);
    g_free(store);
}
