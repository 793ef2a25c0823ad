/* A shell drops the status of a program whose output it pipes, as in `python train.py | tee log`.
 * Setting pipefail would change what the rest of a script does, and only a parent learns a status
 * on most kernels. So while such a pipeline runs, the keeper traces the shell that waits for it.
 * The programs are not traced, and a debugger can still attach to them.
 * Everything here is async-signal-safe. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define PIPELINE_STAGES_MAX 16

struct pipeline_stage {
    pid_t pid, shell;
    uint64_t pipe;           /* That it writes to; 0 if its failure does not count. */
    uint64_t status_address; /* In the shell, while that is in wait4; or 0. */
    bool is_shell;
};

struct untraced_pipeline {
    pid_t last_stage;
    int64_t seen_ms;
    size_t count;
    uint64_t pipes[PIPELINE_STAGES_MAX]; /* Of the stages that count. */
};

/* Those of one rank. All zero at first. */
struct pipelines {
    int64_t began_ms, next_look_ms;
    int command_fd; /* Readable once the script's latest command has ended; or 0. */
    size_t count;
    struct pipeline_stage stages[PIPELINE_STAGES_MAX];
    int failure; /* A wait status from the latest pipeline, or 0. */
    int64_t ended_ms;
    struct untraced_pipeline untraced; /* The latest whose shell may not be traced. */
};

/* The rank is let go to its exec, or its script goes on to another command. */
void pipelines_begin(struct pipelines *pipelines);
/* Looks for new ones, if that is due. Returns the time until it is due again. */
int64_t pipelines_look(struct pipelines *pipelines, pid_t rank);
/* Takes whatever waitpid gives. True if that was only the stop of a traced shell. Unless they
 * `may_be_saving`, it kills the orphans of a failed program, which would keep the filter waiting.
 */
bool pipelines_take(struct pipelines *pipelines, pid_t pid, int status, pid_t rank,
                    bool may_be_saving);
/* For a rank that has just ended: whether so has a pipeline whose status could not be seen. */
bool pipelines_have_missed_end(const struct pipelines *pipelines);
/* The wait status to report for a rank that has just ended with this one. */
int pipelines_status(const struct pipelines *pipelines, int status);
