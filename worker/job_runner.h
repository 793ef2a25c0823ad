/* The files, store and successors of one job on this host. */
#pragma once

#include "os/user/account.h"
#include "proto/message.h"
#include "worker/services.h"

struct job_runner {
    struct agent_services *services;
    struct local_job *job;
    Wire__Prepare *prepare;  /* The first, for its key, id and spec. */
    struct account *account; /* That its ranks run as, or NULL for the agent's. */
    char **argv, **env;
    char *dir, *notice_file;
    struct warm_start *warm;
    struct cache *cache;
    struct working_dir *working_dir; /* NULL unless files are shipped with the job. */
    char *working_path;              /* Of its copy of those. */
    void *adapter_context;           /* NULL unless the adapter has taken the job. */
    struct checkpoint_probe *probe;  /* NULL before the first look. */
    unsigned processes_made;
    bool has_told_folder;
    int job_slots; /* On all hosts: the size that a newcomer is to expect. */

    /* Of the latest generation. */
    Wire__Start *start;
    int64_t started_ms;
    char *interface;
    struct store_service *store;
    uint16_t store_port;
    struct voucher *voucher;
    struct write_watch *write_watch;
    uint64_t oom_kills_before;
};

/* Adds the job to the host. It takes over `account`. */
struct job_runner *job_runner_new(struct agent_services *services, const Wire__Prepare *prepare,
                                  struct account *account);
/* After its processes' process_io. The local_job is not freed. */
void job_runner_free(struct job_runner *runner);

/* Where a path of the job's spec is on this host. */
char *job_runner_resolve(const struct job_runner *runner, const char *path);
/* The folder below which Python's hooks are put for it. */
const char *job_runner_hooks_parent(const struct job_runner *runner);
/* Once those and the adapter's files are there. */
void job_runner_open_folder(struct job_runner *runner);

/* The core has taken this start. */
void job_runner_start(struct job_runner *runner, const Wire__Start *start);
void job_runner_open_store(struct job_runner *runner);
void job_runner_close_store(struct job_runner *runner);
void job_runner_watch_writes(struct job_runner *runner);
void job_runner_write_notice(struct job_runner *runner, int64_t due_ms);
/* Queues it for the coordinator. */
void job_runner_send(struct job_runner *runner, Wire__Output *output);
/* The same for a line of muster's own. */
void job_runner_send_remark(struct job_runner *runner, int generation, int rank, const char *text);
/* Says, once, that this host lacks the submitter's folder, and where ranks run instead. */
void job_runner_tell_folder(struct job_runner *runner, int cause);
