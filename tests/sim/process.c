/* A rank's process and its keeper: a training script, with or without libmuster. */
#include <signal.h>

#include "tests/sim/world.h"

#define HOOK_TIMEOUT_MS (30 * SECOND_MS)
#define OWN_ERROR "ValueError: the loss is NaN"
#define PEER_ERROR "RuntimeError: Connection closed by peer"

static void say(struct process *process, struct message news) {
    pipe_send(&process->news, roll(0, 2), news);
}

void process_tell(struct process *process, struct message word) {
    pipe_send(&process->words, roll(0, 1), word);
}

static void go(struct process *process) {
    process->state = PROCESS_GONE;
    timer_stop(&process->work);
    timer_stop(&process->ending);
    machine_bury(process->machine, process);
}

void process_vanish(struct process *process) {
    group_leave(process, false);
    go(process);
}

static void on_ending(void *self) {
    struct process *process = self;
    if (process->state == PROCESS_DEAD) {
        say(process, (struct message){NEWS_GONE});
        go(process);
        return;
    }
    TRACE(process->name, "exits with code %d, signal %d", process->exit_code, process->signo);
    group_leave(process, true);
    timer_stop(&process->work);
    process->state = PROCESS_DEAD;
    if (process->workload->is_in_place && chance(50))
        say(process, (struct message){NEWS_CLOSED});
    say(process, (struct message){NEWS_EXITED, .code = process->exit_code, .signo = process->signo,
                                  .text = process->last_words});
    int64_t gone_ms = engine.now_ms + (chance(90) ? 0 : roll_duration(SECOND_MS));
    timer_at(&process->ending, MAX(gone_ms, process->gpus ? process->machine->stuck_until_ms : 0));
}

void process_exit(struct process *process, int64_t delay_ms, int exit_code, int signo) {
    bool ends_sooner = process->ending.is_set && process->ending.due_ms <= engine.now_ms + delay_ms;
    if (process->state >= PROCESS_DEAD || ends_sooner)
        return;
    process->exit_code = exit_code;
    process->signo = signo;
    timer_after(&process->ending, delay_ms);
}

/* From SIGKILL on it runs no code of its own, however long it takes to go. */
void process_kill(struct process *process) {
    if (process->state >= PROCESS_DEAD || process->is_killed)
        return;
    process->is_killed = true;
    process->state = PROCESS_EXITING;
    timer_stop(&process->work);
    process_exit(process, roll_duration(200), 0, SIGKILL);
}

static void wind_up(struct process *process, int exit_code) {
    process->state = PROCESS_EXITING;
    timer_stop(&process->work);
    process_exit(process, roll_duration(800), exit_code, 0);
}

void process_leave(struct process *process, const char *error, bool lost_peer) {
    TRACE(process->name, "leaves its generation%s%s", error ? ": " : "", error ?: "");
    say(process, (struct message){NEWS_LEAVE, .text = error, .flag = lost_peer});
    say(process, (struct message){NEWS_STEP, .time_ms = HOOK_TIMEOUT_MS});
    group_leave(process, true);
    process->state = PROCESS_RESETTING;
    timer_after(&process->work, roll_duration(chance(95) ? 100 : 3 * SECOND_MS));
}

void process_raise(struct process *process, bool lost_peer) {
    const char *error = lost_peer ? PEER_ERROR : OWN_ERROR;
    if (process->workload->is_in_place) {
        process_leave(process, error, lost_peer);
        return;
    }
    process->has_raised = true;
    process->last_words = error;
    wind_up(process, 1);
    if (chance(50))
        group_leave(process, true);
}

void process_lose_peer(struct process *process) {
    if (process->state == PROCESS_TRAINING && !process->work.is_set)
        timer_after(&process->work, roll_duration(300));
}

static void on_work(void *self) {
    struct process *process = self;
    /* Once it has a place, only a watchdog would find it. */
    if (process->state == PROCESS_IMPORTING && !workload_is_watched(process->workload) &&
        process->resident && process->resident->local_rank >= 0)
        process->hang = HANG_NONE;
    if (process->hang) {
        timer_after(&process->work, SECOND_MS);
    } else if (process->state == PROCESS_TRAINING) {
        process_raise(process, true);
    } else if (process->workload->is_in_place) {
        TRACE(process->name, "asks to join");
        process->state = PROCESS_JOINING;
        say(process, (struct message){NEWS_JOIN});
    } else {
        process->state = PROCESS_TRAINING;
    }
}

void process_complete_step(struct process *process, bool is_last, bool leaves) {
    process->stepped_ms = process->last_beat_ms = engine.now_ms;
    process->first_beat_ms = MIN(process->first_beat_ms, engine.now_ms);
    if (process->workload->is_in_place && process->group->steps == 1)
        say(process, (struct message){NEWS_RESUMED});
    process->has_stepped = true;
    if (is_last) {
        process->has_finished = true;
        if (process->workload->is_in_place)
            say(process, (struct message){NEWS_CLOSED});
        wind_up(process, 0);
    } else if (leaves) {
        process_leave(process, NULL, false);
    }
}

static void fail_to_spawn(struct process *process, const char *why, int exit_code) {
    TRACE(process->name, "cannot be started: %s", why);
    say(process, (struct message){NEWS_SPAWN_ERROR, .text = why, .code = exit_code});
    process->state = PROCESS_DEAD;
    timer_after(&process->ending, 1);
}

static void begin(struct process *process, const struct message *word) {
    if (is_before(process->machine->forkless_until_ms)) {
        fail_to_spawn(process, "out of memory", 0);
        return;
    }
    TRACE(process->name, "begins, for job %u", process->workload->id);
    process->state = PROCESS_IMPORTING;
    say(process, (struct message){NEWS_RUNNING});
    int import_ms = (int)process->workload->import_ms;
    timer_after(&process->work, roll(import_ms / 2, import_ms));
    if (!process->workload->is_in_place)
        group_enter(word->group, word->code, process);
}

static void take_notice(struct process *process, int signo) {
    bool has_handler = process->state >= PROCESS_JOINING;
    if (!has_handler || process->workload->habit == NOTICE_KILLS)
        process_exit(process, 0, 0, signo);
    else if (process->workload->habit == NOTICE_SAVES && !process->hang &&
             process->state != PROCESS_EXITING)
        process_exit(process, roll_duration(4 * SECOND_MS), 0, 0);
}

static void obey(struct process *process, const struct message *word) {
    bool is_current = process->state == PROCESS_TRAINING && word->group == process->group;
    if (word->kind == WORD_BEGIN && process->state == PROCESS_HELD) {
        begin(process, word);
    } else if (word->kind == WORD_PLACE && process->state == PROCESS_JOINING) {
        process->state = PROCESS_TRAINING;
        process->is_invited = false;
        group_enter(word->group, word->code, process);
    } else if (word->kind == WORD_INVITE && is_current) {
        process->is_invited = true;
    } else if (word->kind == WORD_ABORT && is_current) {
        process_leave(process, NULL, false);
    } else if (word->kind == WORD_DISMISS && process->state == PROCESS_JOINING) {
        wind_up(process, 0);
    } else if (word->kind == WORD_NOTICE) {
        take_notice(process, word->signo);
    }
}

static void on_word(void *self, struct message *word) {
    struct process *process = self;
    if (word->kind == WORD_KILL)
        process_kill(process);
    else if (word->kind == WORD_AUTOPSY)
        process_exit(process, roll_duration(1500), 0, SIGABRT);
    else if (process->hang != HANG_STOPPED && !process->is_killed)
        obey(process, word);
}

struct process *process_spawn(struct machine *machine, struct workload *workload) {
    struct process *process = engine_alloc(sizeof *process);
    const struct actor *actor = &machine->processes_actor;
    *process = (struct process){
        .pid = ++world.serial,
        .machine = machine,
        .workload = workload,
        .work = {on_work, process, actor},
        .ending = {on_ending, process, actor},
        .spawned_ms = engine.now_ms,
        .killed_ms = NEVER,
        .first_beat_ms = NEVER,
        .last_beat_ms = NEVER,
    };
    g_snprintf(process->name, sizeof process->name, "%s/%d", machine->name, process->pid);
    pipe_init(&process->words, actor, on_word, process);
    pipe_init(&process->news, &machine->agent_actor, occupant_take, process);
    g_ptr_array_add(machine->processes, process);
    if (workload->missing_on >> machine_index(machine) & 1)
        fail_to_spawn(process, "no such program", 127);
    else if (is_before(machine->forkless_until_ms))
        fail_to_spawn(process, "cannot fork", 0);
    else if (!is_before(machine->keepers_kill_ms))
        process_kill(process);
    else
        pipe_send(&process->news, roll_duration(chance(95) ? 10 : 2 * SECOND_MS),
                  (struct message){NEWS_HELD});
    return process;
}
