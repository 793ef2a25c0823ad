/* The process behind a resident of a tenancy. */
#pragma once

#include "worker/core/transcript.h"
#include "worker/dedicated_job.h"
#include "worker/internal.h"
#include "worker/machine/activity.h"
#include "worker/rank/channel.h"

/* What the watchdog has seen of one rank in its present generation. */
struct pulse_record {
    uint64_t beats;
    int64_t placed_ms, first_beat_ms, last_beat_ms; /* The beats' are NEVER before the first. */
    /* In the latest survey. */
    enum activity activity;
    bool owes_answer;
    int64_t collectives;
};

struct occupant {
    struct tenant *tenant;
    struct resident *resident;
    struct subprocess *process;
    struct channel *channel;
    struct horovod_worker *horovod; /* Of a --horovod job, once the process has begun. */
    int generation,
        rank; /* That its output is marked with; the rank is -1 before it has had one. */
    char *error_file;
    struct transcript transcript;
    GString *autopsy; /* What it has printed since it was found hung, or NULL. */
    size_t dropped_bytes;
    Wire__Output *unsent_result;
    bool had_raised, is_dismissed;
    char *step; /* Of the reset sequence: what to say if it is killed now. */
    struct pulse_record pulse;
    struct dedicated_rank *own; /* Once it has begun, if the job is the agent's own. */
};

/* occupant.c */

void occupant_spawn(struct tenant *tenant, struct resident *resident);
void occupant_begin(struct occupant *occupant);
/* The variables of its place, or provisional ones if it has none. */
char **occupant_variables(const struct occupant *occupant);
void occupant_notice(struct occupant *occupant);
void occupant_autopsy(struct occupant *occupant);
void occupant_kill(struct occupant *occupant);
/* Frees the resident too. */
void occupant_free(struct occupant *occupant);
/* Sends the coordinator something of the rank's, in order with its output. */
void occupant_post(struct occupant *occupant, Wire__Output *output);
/* A line of muster's own, among the rank's. */
void occupant_remark(struct occupant *occupant, const char *format, ...) MUSTER_PRINTF(2);

/* member.c: a rank's conversation through libmuster. */

extern const struct channel_observer member_observer;
void member_admit(struct occupant *occupant);
void member_reset(struct occupant *occupant, bool is_urgent);
void member_dismiss(struct occupant *occupant);

/* watchdog.c */

void watchdog_begin(struct tenant *tenant);
/* It has just been given a place. */
void watchdog_watch(struct occupant *occupant);
void watchdog_clear(struct tenant *tenant);
void watchdog_survey(struct tenant *tenant, uint32_t serial);
void watchdog_take_answer(struct occupant *occupant, const Rank__Progress *progress);
/* False if the local rank has no process. */
bool watchdog_describe(const struct tenant *tenant, int local_rank, Wire__Vitals *vitals);
/* The process that does the rank's work, which a wrapper may have started. */
pid_t watchdog_subject(const struct occupant *occupant);
