/* libmuster: lets a rank keep its process and its state when the job resets.
 *
 *     struct muster *muster;
 *     const struct muster_view *view;
 *     if (muster_open(&muster) < 0) ...
 *     while (muster_join(muster, &view) == 0) {
 *         ... connect to the peers through the store, and agree on the state ...
 *         ... work, calling muster_heartbeat, until done or until muster_poll says to leave ...
 *     }
 *
 * Functions return 0 or a negative errno, and muster_last_error then says more. They may be called
 * from any thread, except as noted. The library never prints, exits or installs a signal handler.
 * In a forked child they return -ECHILD, or do nothing.
 */
#ifndef MUSTER_H
#define MUSTER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct muster;

/* A rank's place in one generation. Read-only. Later releases may add fields at the end. */
struct muster_view {
    int generation;
    int rank, world_size;
    int local_rank, local_size;
    int node_rank, node_count;
    int device; /* The CUDA index of this process's first GPU, or -1. Unlike the rest, it is fixed.
                 */
    const char *store_address;
    int store_port;
    const char *cause;            /* Why the generation is ending, for hooks; otherwise "". */
    const char *const *variables; /* NAME=value, NULL-terminated: RANK, MASTER_PORT and so on. */
};

/* About the latest failure on this thread. */
const char *muster_last_error(void);
/* For adapters: sets that text, and returns `code`. */
int muster_set_last_error(int code, const char *text);

/* -ENOENT if muster did not start this process; -EBUSY if another process of the rank has opened.
 */
int muster_open(struct muster **ret);
void muster_free(struct muster *muster);
/* Says that the process is about to exit. Call it before closing connections to peers, so that the
 * exit status counts even if their errors reset the job first. The process cannot join again. */
void muster_exiting(struct muster *muster);

/* Generations */

/* Waits for a place in a generation. If the rank has one, it first leaves that and runs the reset
 * sequence: the abort, finalize and health hooks. -ECANCELED means that the job has no more use for
 * this process, which should exit, and -EALREADY that an earlier program of this rank has joined.
 * The view lasts until the next call. One thread at a time. */
int muster_join(struct muster *muster, const struct muster_view **ret);

enum muster_reset {
    MUSTER_RESET_NONE,
    MUSTER_RESET_PLANNED, /* Peers are well. Agree with them on a step, and join again there. */
    MUSTER_RESET_URGENT,  /* Communication is being aborted. Roll back, and join again. */
};

/* Makes no system call. */
enum muster_reset muster_poll(const struct muster *muster);
/* Readable from a reset of either kind until the next muster_join. Do not read or close it. */
int muster_reset_fd(const struct muster *muster);

/* Leaves the generation because of an error that the process has survived, which resets the job and
 * counts as a failure. `lost_peer` says that the error only shows that some peer went away, so that
 * the blame lies elsewhere. Call muster_join next. It does nothing after an urgent reset. */
int muster_fail(struct muster *muster, const char *error, int lost_peer);
/* Whether the message of an exception from Gloo or NCCL says only that some peer went away. */
int muster_is_lost_peer(const char *error);

/* A process's home rank is the RANK that it began with, which no other has. After this call, made
 * before the first muster_join, ranks are in the order of their home ranks, and a replacement has
 * that of the process that it replaces. So rank 0 may be new. */
int muster_keep_home_ranks(struct muster *muster);
/* The job is to run at this world size alone, and waits for replacements rather than shrink. If it
 * has another size now, all its ranks are stopped and started again. */
int muster_keep_size(struct muster *muster, int world_size);

/* The reset sequence */

enum muster_stage {
    /* Releases whatever is blocked on peers. It runs once for each generation, on the library's
     * thread as soon as a reset is urgent, or else when the rank leaves. */
    MUSTER_ABORT,
    MUSTER_FINALIZE,
    MUSTER_HEALTH_CHECK,
};

/* Returns NULL, or why it failed. It runs on a thread that has the rank's CUDA device set. */
typedef const char *muster_hook(const struct muster_view *view, void *context);

/* The hooks of a stage run in the order in which they were added. If one fails or overruns its
 * time-out, the agent kills the process and starts another; the other ranks carry on. A negative
 * time-out is none. */
int muster_add_hook(struct muster *muster, enum muster_stage stage, muster_hook *hook,
                    void *context, int64_t timeout_ms);
/* On return the hook is not running. Not from within that hook. */
void muster_remove_hook(struct muster *muster, muster_hook *hook, void *context);
/* How long the rank has, after an abort, to come back to muster_join before it is killed. The
 * default, 0, is the job's --grace. */
void muster_set_return_timeout(struct muster *muster, int64_t timeout_ms);

/* For a transport that cannot be aborted, such as Gloo. TCP connections that the process makes or
 * accepts between these two calls belong to the generation, and its abort shuts them down.
 * Those to or from a port below 1024 are spared, and so are those accepted by a listener that is
 * older: so create the transport's listeners in between, too. A write to such a connection raises
 * SIGPIPE as usual. Both return -ECONNABORTED after the abort; a failed begin needs no end. */
int muster_guard_begin(struct muster *muster);
int muster_guard_end(struct muster *muster);
/* Gloo overlooks a message that is partly sent or received when its connection is shut down. After
 * this call, every wait of that Gloo in this process throws Gloo's time-out error from an abort
 * until the next generation. `path` names a loaded shared library that holds Gloo or links to it.
 * This changes two entries in Gloo's table of virtual functions, for good. -ENOTSUP if Gloo's
 * symbols are hidden. A context from muster_gloo::connect does not need it. */
int muster_guard_gloo(const char *path);

/* The generation's store. It starts empty. An urgent reset makes these return -ECONNABORTED. A
 * negative time-out is none. */

int muster_store_set(struct muster *muster, const char *key, const void *value, size_t size);
/* Waits for the key, or returns -ETIMEDOUT. A NUL follows the value. Release it with free. */
int muster_store_get(struct muster *muster, const char *key, int64_t timeout_ms, void **ret_value,
                     size_t *ret_size);
int muster_store_add(struct muster *muster, const char *key, int64_t amount, int64_t *ret_total);
int muster_store_wait(struct muster *muster, const char *const *keys, size_t count,
                      int64_t timeout_ms);
/* Returns when every rank has called it as often as this one. */
int muster_barrier(struct muster *muster, int64_t timeout_ms);

/* Commits in memory. A commit is one shard of bytes from each rank. The agent holds it, so it
 * outlives the process, and copies it to another host. These need no muster_join in a job whose
 * ranks restart. They return -ENOTSUP under an agent that is too old. */

struct muster_shard {
    uint64_t commit; /* Its id, which is the same on all ranks. */
    uint64_t buffer; /* From muster_shard_begin: the same number is the same mapping. */
    void *data;
    size_t size;
};

/* Gives memory to fill. `number` is positive and rises in each generation, alike on all ranks, and
 * `step` is for people. Every older commit is dropped but the three, at most, in `keep`. So keep
 * one that every rank is known to have finished, and one whose copy every rank has seen end.
 * -ENOSPC if the shard does not fit; it may be begun again with fewer in `keep`. -EAGAIN if it may
 * fit once an open shard is closed. One thread at a time. */
int muster_shard_begin(struct muster *muster, uint32_t number, int64_t step, size_t size,
                       const uint64_t *keep, size_t keep_count, struct muster_shard *ret);
/* Do not write to it again. With `copy` it is also sent to another host, in the background. */
int muster_shard_finish(struct muster *muster, const struct muster_shard *shard, int copy);

struct muster_copy {
    int is_safe; /* 0 if there is no other host, or it cannot be reached or has no room. */
    int64_t took_ms;
};

/* Waits for the copy of one of the last 8 shards to end, or returns -ETIMEDOUT. */
int muster_shard_wait(struct muster *muster, uint64_t commit, int64_t timeout_ms,
                      struct muster_copy *ret);

struct muster_commit {
    uint64_t id;
    int64_t step;
    int world_size;
    int is_suspect; /* The job has failed at once from it, and there is no older one. */
};

/* Returns how many whole commits this generation may go on from, the newest first. There are at
 * most 4. -ENOENT for none, and muster_last_error then says why. -ESTALE once this rank has begun
 * a shard in the generation, in whichever of its programs. */
int muster_commits_find(struct muster *muster, struct muster_commit *ret, size_t room);
/* Maps any rank's shard, from whichever host has it. Only the ranges, which are pairs of offset and
 * length, are fetched and checked, and only they are valid. -EBADMSG if they are corrupt on every
 * host, and -ENOENT or -EHOSTUNREACH if the shard is gone. It stays as it is until it is closed. */
int muster_shard_open(struct muster *muster, uint64_t commit, int rank, const uint64_t *ranges,
                      size_t range_count, struct muster_shard *ret);
void muster_shard_close(struct muster *muster, const struct muster_shard *shard);
/* One rank says what all have gone on from: a commit, or with 0 the disk, or with 0 and a negative
 * step nothing. Newer commits are never offered again, and `why`, or NULL, says what ailed them. */
int muster_commits_resumed(struct muster *muster, uint64_t commit, int64_t step, const char *why);

/* The watchdog. These and the reports need no muster_join. */

/* Makes no system call, except for the first in a generation. */
void muster_heartbeat(struct muster *muster, int64_t step);
/* While any rank has paused the watch, no rank is held to be hung. A negative duration ends the
 * watch. muster_join resumes it. */
void muster_watch_pause(struct muster *muster, int64_t duration_ms);
void muster_watch_resume(struct muster *muster);
/* Tells a hung rank from those that wait for it: `count` returns how many collectives this rank
 * has entered in this generation, or a negative number. It is called on a thread of the library. */
void muster_set_progress(struct muster *muster, int64_t (*count)(void *context), void *context);

/* Reports. -EMSGSIZE above 64 KiB, or 3 MiB for a result. */

int muster_report(struct muster *muster, const char *const *names, const double *values,
                  size_t count);
/* The same, for a JSON object. */
int muster_report_json(struct muster *muster, const char *json);
int muster_report_dataset(struct muster *muster, const char *name, const char *id);
/* Any JSON value. `muster wait --json` gives each rank's last. */
int muster_set_result(struct muster *muster, const char *json);

#ifdef __cplusplus
}
#endif

#endif
