#include "worker/code/working_dirs.h"

#include <errno.h>
#include <inttypes.h>

#include "common/each.h"
#include "os/background.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "os/files.h"
#include "os/log.h"
#include "proto/bulk/code.h"
#include "proto/redial.h"
#include "worker/account/folder.h"
#include "worker/code/archives.h"
#include "worker/code/job_copy.h"
#include "worker/core/code.h"
#include "worker/rank/outbox.h"
#include "worker/uplink.h"

#define FIRST_RETRY_MS 20
#define LONGEST_RETRY_MS SECOND_MS
/* A coordinator that lacks the archive needs a moment to get it from another host. */
#define PATIENCE_MS (5 * SECOND_MS)

struct working_dirs {
    struct agent_services *services;
    char *archives_dir, *copies_dir;
    struct bulk *bulk; /* Made at its first use. */
    struct background *sweep;
    GHashTable *fetchers; /* By the name of the archive: the one job that may fetch it. */
};

/* What its threads share with the loop. Each holds a reference. */
struct disk_work {
    struct working_dir *owner; /* For the loop alone. */
    char *archives_dir, *name;
    int64_t size;
    struct job_copy copy;
    int archive_fd;
    bool is_whole; /* That archive. Otherwise it is being fetched. */
    int result;
    struct muster_error why;
    char *kept;
};

struct working_dir {
    struct working_dirs *all;
    struct job_runner *runner;
    struct disk_work *work;
    struct background *thread;
    struct bulk_transfer *transfer;
    struct event *retry;
    struct backoff backoff;
    int64_t gives_up_ms;
    bool has_told_of_copies;
};

struct sweep {
    struct working_dirs *all;
    char *dir, *accounts_dir; /* The second may be NULL. */
    GHashTable *kept;         /* What is to be said, by the name of the copy. */
};

static void sweep_folder(struct sweep *sweep, const char *folder) {
    g_auto(GStrv) names = NULL;
    folder_list(folder, &names);
    for (char **name = names; name && *name; name++) {
        if (!g_str_has_suffix(*name, JOB_COPY_LIST_SUFFIX))
            continue;
        *strrchr(*name, '.') = '\0';
        g_autofree char *dir = g_build_filename(folder, *name, NULL);
        char *kept = job_copy_put_away(dir);
        if (kept)
            g_hash_table_insert(sweep->kept, g_strdup(*name), kept);
    }
}

static void sweep_copies(void *self) {
    struct sweep *sweep = self;
    sweep_folder(sweep, sweep->dir);
    if (sweep->accounts_dir)
        sweep_folder(sweep, sweep->accounts_dir);
}

static void on_swept(void *self) {
    const struct sweep *sweep = self;
    sweep->all->sweep = NULL;
    GHashTableIter all;
    g_hash_table_iter_init(&all, sweep->kept);
    for (char *name, *kept; g_hash_table_iter_next(&all, (void **)&name, (void **)&kept);) {
        char *key = NULL;
        log_line("job %u: %s", (unsigned)g_ascii_strtoull(name, &key, 10), kept);
        g_autofree char *line = g_strdup_printf("[muster: %s]\n", kept);
        Wire__Output output = WIRE__OUTPUT__INIT;
        output.job = g_ascii_strtoull(key + (*key == '-'), NULL, 16);
        output.rank = WIRE__OUTPUT__SPEAKER__AGENT;
        output.is_stderr = true;
        output.lines = (ProtobufCBinaryData){strlen(line), (uint8_t *)line};
        outbox_add(sweep->all->services->outbox, &output);
    }
}

static void sweep_free(void *self) {
    struct sweep *sweep = self;
    g_hash_table_unref(sweep->kept);
    g_free(sweep->dir);
    g_free(sweep->accounts_dir);
    g_free(sweep);
}

struct working_dirs *working_dirs_new(struct agent_services *services) {
    static const struct background_task task = {sweep_copies, on_swept, sweep_free};
    const struct agent_options *options = services->options;
    g_autofree char *state_dir = g_canonicalize_filename(options->state_dir, NULL);
    struct working_dirs *all = g_new(struct working_dirs, 1);
    /* An embedded agent's state directory goes with it, and other commands share its copies'. */
    *all = (struct working_dirs){
        services,
        g_build_filename(state_dir, "archives", NULL),
        options->is_embedded ? g_build_filename(g_get_user_state_dir(), "muster", "work", NULL)
                             : g_build_filename(state_dir, "work", NULL),
        .fetchers = g_hash_table_new(g_str_hash, g_str_equal),
    };
    if (options->is_embedded || (file_size(all->copies_dir) < 0 && !services->accounts))
        return all;
    struct sweep sweep = {all, g_strdup(all->copies_dir),
                          g_strdup(services->accounts ? services->accounts->copies_dir : NULL),
                          g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
    all->sweep = background_start(services->base, &task, g_memdup2(&sweep, sizeof sweep),
                                  &(struct muster_error){0});
    return all;
}

void working_dirs_free(struct working_dirs *all) {
    if (!all)
        return;
    background_abandon(all->sweep);
    bulk_free(all->bulk);
    g_hash_table_unref(all->fetchers);
    g_free(all->archives_dir);
    g_free(all->copies_dir);
    g_free(all);
}

static void work_clear(void *self) {
    struct disk_work *work = self;
    muster_close(&work->archive_fd);
    g_free(work->archives_dir);
    g_free(work->name);
    g_free(work->copy.dir);
    account_free(work->copy.account);
    g_free(work->kept);
}

static void work_release(void *work) {
    g_atomic_rc_box_release_full(work, work_clear);
}

static void begin_work(struct working_dir *dir, const struct background_task *task) {
    struct disk_work *work = dir->work;
    struct muster_error why;
    dir->thread =
        background_start(dir->all->services->base, task, g_atomic_rc_box_acquire(work), &why);
    if (dir->thread)
        return;
    work->result = muster_error_set(&work->why, -EAGAIN, "%s", why.message);
    task->done(work);
}

static void stop_fetching(struct working_dir *dir) {
    evtimer_del(dir->retry);
    g_clear_pointer(&dir->transfer, bulk_cancel);
    if (g_hash_table_lookup(dir->all->fetchers, dir->work->name) == dir)
        g_hash_table_remove(dir->all->fetchers, dir->work->name);
}

static void conclude(struct working_dir *dir, const char *failure) {
    stop_fetching(dir);
    g_autofree char *why =
        failure ? g_strconcat("it cannot get the job's files: ", failure, NULL) : NULL;
    /* Without a pool no other host can come, so there is nothing to wait for. */
    code_fetched(dir->runner->job, why,
                 dir->all->services->options->is_embedded ? EXIT_FAILURE : 0);
    services_wake(dir->all->services);
}

static void retry_later(struct working_dir *dir) {
    timer_after(dir->retry, backoff_next_ms(&dir->backoff));
}

/* On a thread. It ends with a copy, or with a file to fetch the archive into. */
static void unpack(void *self) {
    struct disk_work *work = self;
    if (work->archive_fd < 0)
        work->is_whole = (work->archive_fd = archives_open(work->archives_dir, work->name)) >= 0;
    else if (!work->is_whole)
        work->is_whole =
            archives_finish(work->archives_dir, work->name, work->archive_fd, &work->why) == 0;
    if (work->is_whole) {
        if ((work->result = job_copy_unpack(&work->copy, work->archive_fd, &work->why)) < 0)
            g_free(job_copy_put_away(work->copy.dir));
    } else if (work->archive_fd < 0) {
        work->archive_fd = archives_begin(work->archives_dir, work->name, work->size, &work->why);
        work->result = MIN(work->archive_fd, 0);
    } else {
        work->result = -EBADMSG;
    }
}

/* Returns false while there is no coordinator. */
static bool begin_transfer(struct working_dir *dir, bool is_send, bulk_done_fn *done) {
    struct working_dirs *all = dir->all;
    const struct agent_services *services = all->services;
    const struct link *link = uplink_link(services->uplink);
    if (!link)
        return false;
    all->bulk = all->bulk ?: bulk_new_to_coordinator(services->base, services->options->token);
    dir->transfer =
        code_transfer(all->bulk, link, uplink_coordinator(services->uplink)->port,
                      dir->runner->prepare->spec, is_send, dir->work->archive_fd, done, dir);
    return true;
}

static void on_unpacked(void *self) {
    struct disk_work *work = self;
    struct working_dir *dir = work->owner;
    dir->thread = NULL;
    if (work->copy.is_unwanted) {
        working_dir_put_away(dir);
    } else if (work->result < 0) {
        bool lacks_room = work->result == -ENOSPC || work->result == -EDQUOT;
        const char *remedy = lacks_room ? "; make room in the agent's --state-dir" : "";
        if (dir->all->services->options->is_embedded)
            remedy = "; set XDG_STATE_HOME to a folder that can take them";
        g_autofree char *why = g_strconcat(work->why.message, remedy, NULL);
        conclude(dir, why);
    } else if (work->is_whole) {
        conclude(dir, NULL);
    } else {
        timer_after(dir->retry, 0);
    }
}

static const struct background_task unpacking = {unpack, on_unpacked, work_release};

static void on_fetched(const struct bulk_result *result, void *self) {
    struct working_dir *dir = self;
    dir->transfer = NULL;
    if (!result->error) {
        log_line("job %u: fetched its files, %s", dir->runner->prepare->job_id,
                 size_format((int64_t)result->bytes).text);
        begin_work(dir, &unpacking);
        return;
    }
    dir->gives_up_ms =
        result->refusal == -EBUSY ? NEVER : MIN(dir->gives_up_ms, clock_now_ms() + PATIENCE_MS);
    if (clock_now_ms() < dir->gives_up_ms)
        retry_later(dir);
    else
        conclude(dir, result->why.message);
}

static void go_on_fetching(evutil_socket_t fd, short what, void *self) {
    struct working_dir *dir = self;
    struct working_dirs *all = dir->all;
    const struct working_dir *fetcher = g_hash_table_lookup(all->fetchers, dir->work->name);
    if (!fetcher && !all->sweep) {
        g_hash_table_insert(all->fetchers, dir->work->name, dir);
        begin_work(dir, &unpacking);
    } else if (fetcher != dir) {
        timer_after(dir->retry, FIRST_RETRY_MS);
    } else if (!begin_transfer(dir, false, on_fetched)) {
        dir->gives_up_ms = NEVER;
        retry_later(dir);
    }
}

void working_dir_fetch(struct working_dir *dir) {
    stop_fetching(dir);
    if (!dir->work->is_whole)
        muster_close(&dir->work->archive_fd);
    dir->gives_up_ms = NEVER;
    backoff_reset(&dir->backoff);
    timer_after(dir->retry, 0);
}

static void put_away(void *self) {
    struct disk_work *work = self;
    work->kept = job_copy_put_away(work->copy.dir);
}

static void on_put_away(void *self) {
    const struct disk_work *work = self;
    struct job_runner *runner = work->owner->runner;
    work->owner->thread = NULL;
    if (work->kept) {
        log_line("job %u: %s", runner->prepare->job_id, work->kept);
        job_runner_send_remark(runner, MAX(runner->job->generation, 0),
                               WIRE__OUTPUT__SPEAKER__AGENT, work->kept);
    }
    code_put_away(runner->job);
    services_wake(runner->services);
}

void working_dir_put_away(struct working_dir *dir) {
    static const struct background_task task = {put_away, on_put_away, work_release};
    dir->work->copy.is_unwanted = true;
    if (dir->thread)
        return;
    stop_fetching(dir);
    begin_work(dir, &task);
}

/* The coordinator asks again if it has to. */
static void on_sent(const struct bulk_result *result, void *self) {
    ((struct working_dir *)self)->transfer = NULL;
}

void working_dir_send(struct working_dir *dir) {
    if (dir && !dir->thread && !dir->transfer && dir->work->is_whole)
        begin_transfer(dir, true, on_sent);
}

/* A lost host cannot say whether the job wrote in its copy, so this does not depend on that. */
void working_dir_note_start(struct working_dir *dir, const Wire__Start *start) {
    if (!dir || start->generation == 0 || start->first_rank != 0 ||
        !code_is_working_dir(dir->runner->prepare->spec))
        return;
    const Wire__Start *last = dir->runner->start;
    bool has_stayed = last && last->first_rank == 0 && last->generation == start->generation - 1;
    if (has_stayed && (start->node_count == 1 || dir->has_told_of_copies))
        return;
    dir->has_told_of_copies = start->node_count > 1;
    job_runner_send_remark(dir->runner, start->generation, WIRE__OUTPUT__SPEAKER__AGENT,
                           "each host goes on in its own copy of the shipped folder, so a "
                           "checkpoint that was written in another host's copy is missing or old "
                           "there; keep checkpoints on shared storage");
}

struct working_dir *working_dir_new(struct job_runner *runner) {
    const Wire__Prepare *prepare = runner->prepare;
    struct working_dirs *all = runner->services->working_dirs;
    if (!*prepare->spec->code_id)
        return NULL;
    const char *parent = runner->account ? all->services->accounts->copies_dir : all->copies_dir;
    struct working_dir *dir = g_new(struct working_dir, 1);
    *dir = (struct working_dir){all,
                                runner,
                                g_atomic_rc_box_new0(struct disk_work),
                                .retry = evtimer_new(all->services->base, go_on_fetching, dir),
                                {FIRST_RETRY_MS, LONGEST_RETRY_MS}};
    *dir->work = (struct disk_work){
        dir,
        g_strdup(all->archives_dir),
        code_name(prepare->spec),
        prepare->spec->code_size,
        {g_strdup_printf("%s/%u-%016" PRIx64, parent, prepare->job_id, prepare->job),
         account_copy(runner->account)},
        .archive_fd = -1,
    };
    runner->working_path = g_strdup(dir->work->copy.dir);
    runner->env = g_environ_setenv(runner->env, "MUSTER_WORKING_DIR", dir->work->copy.dir, TRUE);
    return dir;
}

void working_dir_free(struct working_dir *dir) {
    if (!dir)
        return;
    dir->work->copy.is_unwanted = true;
    stop_fetching(dir);
    background_abandon(dir->thread);
    event_free(dir->retry);
    work_release(dir->work);
    g_free(dir);
}
