/* Gets each job that has shipped files its copy of them on this host, and puts that away again. It
 * answers the core as worker/core/code.h says. */
#pragma once

#include "worker/job_runner.h"

/* It puts away what an earlier agent has left, and tells those jobs. */
struct working_dirs *working_dirs_new(struct agent_services *services);
/* After its jobs'. Accepts NULL. */
void working_dirs_free(struct working_dirs *all);

/* NULL for a job without such files. */
struct working_dir *working_dir_new(struct job_runner *runner);
void working_dir_free(struct working_dir *dir);

void working_dir_fetch(struct working_dir *dir);
void working_dir_put_away(struct working_dir *dir);
/* Before job_runner_start. After a reset it says that hosts' copies differ. Accepts NULL. */
void working_dir_note_start(struct working_dir *dir, const Wire__Start *start);
/* Sends the archive to the coordinator, if it is here. Accepts NULL. */
void working_dir_send(struct working_dir *dir);
