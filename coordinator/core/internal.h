/* What the files of the core share, by the file that defines it. */
#pragma once

#include "coordinator/core/core.h"
#include "coordinator/core/explain.h"

/* core.c */

/* For trees of names: "gpu2" comes before "gpu10". */
int compare_naturally(const void *a, const void *b, void *unused);
/* Whether the moment has come. If not, the jobs are looked at again when it does. */
bool core_due(struct core *core, int64_t moment_ms);
void core_reconsider(struct core *core);
void core_reallocate(struct core *core);
/* Queues an action for the caller to fill in. `host` and `job` may be NULL. */
struct action *core_act(struct core *core, enum action_kind kind, const struct host *host,
                        const struct job *job);
void core_tell(struct core *core, const struct job *job, const char *event, const char *format, ...)
    MUSTER_PRINTF(4);
void stopwatch_run(struct stopwatch *watch, bool is_running, int64_t now_ms);
/* When it will show `elapsed_ms`, or NEVER while it stands. */
int64_t stopwatch_reaches(const struct stopwatch *watch, int64_t elapsed_ms);

/* hosts.c */

struct host *host_add(struct core *core, const char *name);
void host_release(void *self);
void host_set_link(struct core *core, struct host *host, enum link_state link);
/* Gives up on hosts that are silent. Returns when to be called again. */
int64_t hosts_expire(struct core *core);
/* Whether hosts are still dialling again, after we were stopped or restarted. */
bool core_is_regrouping(const struct core *core);
bool host_is_connected(const struct host *host);
bool host_is_in_touch(const struct core *core, const struct host *host);
/* Has the agent kill what it has of a job. The host takes no work until that is done. */
void host_evict(struct core *core, struct host *host, uint64_t job);
bool host_is_evicting(const struct host *host, uint64_t job);
/* The host's ranks are known to have ended. */
void host_lose_members(struct core *core, struct host *host, const char *loss);

/* fitness.c */

void host_check_health(struct core *core, struct host *host);
bool host_is_being_checked(const struct host *host);
/* Whether a job that is not on the host yet may be put there. */
bool host_takes_work(const struct host *host);
/* Whether what runs there may go on, for as long as its link is good. */
bool host_keeps_work(const struct host *host);
int64_t host_deadline(const struct host *host);

/* listing.c */

void host_match_listing(struct core *core, struct host *host);

/* allocations.c */

struct allocation *allocation_find(const struct job *job, const struct host *host);
struct allocation *allocation_obtain(struct job *job, struct host *host);
void allocation_free(struct allocation *allocation);
/* The member, if it has processes or is about to. */
struct member *allocation_busy_member(const struct allocation *allocation);
/* The slots that the next generation could fill there without starting a process. */
int allocation_survivors_left(const struct allocation *allocation);
/* The host may try again to start the job's processes. */
void allocation_retry(struct allocation *allocation);
int allocation_slots_to_ask(const struct allocation *allocation);
int allocation_ready_slots(const struct allocation *allocation);
int allocation_healthy_gpus(const struct allocation *allocation);
/* Of `count` that it is granted, those of its survivors for choice. NULL-terminated. */
char **allocation_gpu_ids(const struct allocation *allocation, guint count);
bool allocation_is_granted_gpu(const struct allocation *allocation, const char *id);
void allocation_drop_gpus(struct allocation *allocation);
void allocation_take_gpus(struct allocation *allocation);
/* The agent has lost all that it knew of the job. */
void allocation_disengage(struct allocation *allocation);
/* Brings every agent's ready ranks in line with the job's grants. */
void allocations_prepare(struct core *core, struct job *job);
void allocation_take_report(struct core *core, struct allocation *allocation,
                            const struct job_report *report);

/* allocate.c */

void allocate(struct core *core);
/* Whether the job could use the host if it were free. */
bool job_could_use(const struct job *job, const struct host *host);
/* The size of the job's next generation, in its own unit, if each allocation gave
 * `slots(allocation)`. */
int job_units(const struct job *job, int (*slots)(const struct allocation *));
int job_floor(const struct job *job);
int job_ceiling(const struct job *job);
/* The slots that it could have on the host, once other jobs use no more than they are granted. */
int job_room_beside_grants(const struct job *job, const struct host *host);

/* preempt.c */

void preempt_for(struct core *core, const struct job *queued, const GPtrArray *hosts);

/* placement.c */

struct generation generation_new(int number);
void generation_clear(struct generation *generation);
/* Replaces the members by those of the next generation. */
void generation_form(struct core *core, struct job *job);
bool member_has_living_rank(const struct member *member);
void member_start(struct core *core, struct member *member);

/* generation.c */

void generation_advance(struct core *core, struct job *job);
bool generation_may_grow(const struct job *job);
void generation_announce(struct core *core, struct job *job);
/* Repeats what the member's agent may have missed. */
void member_resume(struct core *core, struct member *member, const struct job_report *report);
void member_take_report(struct core *core, struct member *member, const struct job_report *report);

/* in_place.c */

/* Whether slots that its next generation starts without can still be added. */
bool job_may_grow_later(const struct job *job);
bool job_counts_warm_only(const struct job *job);
void in_place_choose_start(struct job *job);
bool in_place_may_warm(struct core *core, const struct job *job);
/* Asks the ranks to leave of their own accord. Returns whether their time for that is up. */
bool in_place_invite(struct core *core, struct job *job, const char *reason, bool can_wait);
/* For a job that ends between generations. Returns whether they are gone, or out of time. */
bool in_place_stop_survivors(struct core *core, struct job *job);
void member_invite(struct core *core, struct member *member);

/* home_ranks.c */

/* Gives each allocation one for each process that it may need. A replacement gets the one that is
 * free.
 */
void home_ranks_grant(struct job *job);
void home_ranks_take_report(struct allocation *allocation, const struct job_report *report);
/* Whether all that are in use are known, and will stay so. Until then, no process is begun. */
bool home_ranks_are_settled(const struct job *job);
/* Whether the next generation is to be in their order. With no process left, it need not be. */
bool home_ranks_set_the_order(const struct job *job);
/* Each process of the new generation has its rank for its home rank. */
void home_ranks_start_over(struct job *job);

/* kept_size.c */

bool policy_allows_size(const struct job_policy *policy, int units);
void kept_size_take_report(struct core *core, struct job *job, const struct job_report *report);

/* watchdog.c */

void watchdog_advance(struct core *core, struct job *job);
void member_survey(struct core *core, struct member *member);

/* stopping.c */

/* By when the first of its hosts must be empty, or NEVER. */
int64_t generation_deadline(const struct generation *generation);
/* `reason` is NULL for a failure. */
void stop_begin(struct core *core, struct job *job, bool is_planned, const char *reason);
/* Brings forward the moment at which ranks that are still there are killed. */
void stop_hasten(struct core *core, struct job *job, int64_t kill_ms);
void stop_advance(struct core *core, struct job *job);
void member_stop(struct core *core, struct member *member);
bool member_is_silent(const struct member *member);

/* waiting.c */

void waiting_advance(struct core *core, struct job *job);
/* Whether arrivals have had their time to share a reset, or no more could matter. */
bool job_has_settled(struct core *core, struct job *job);

/* penalties.c */

/* Takes over the failure, and counts it against the job and the host. */
void penalties_apply(struct core *core, struct job *job, struct failure *failure);
void penalties_advance(struct core *core, struct job *job);

/* jobs.c */

void job_free(void *self);
void job_advance(struct core *core, struct job *job);
void job_succeed(struct core *core, struct job *job);
/* The first outcome stands. The job ends once its ranks have stopped. */
void job_conclude(struct core *core, struct job *job, enum job_outcome outcome, int exit_code,
                  const char *format, ...) MUSTER_PRINTF(5);
