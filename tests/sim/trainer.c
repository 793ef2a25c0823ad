/* A rank's process: a training script, which may recover in place through a library. */
#include <signal.h>

#include "tests/sim/seams/seams.h"

#define OWN_ERROR "ValueError: the loss is NaN"
#define PEER_ERROR "RuntimeError: Connection closed by peer"
#define LONG_LINE_BYTES 60000

/* A cold script uses libmuster too, for its heartbeat and its commits. */
static const struct library *library_of(const struct trainer *trainer) {
    const struct workload *workload = trainer->workload;
    return workload->library
               ?: workload_is_watched(workload) || workload->commits_to_memory ? &libmuster
                                                                               : NULL;
}

bool trainer_is_writing(const struct trainer *trainer) {
    return trainer->state == TRAINER_TRAINING && is_before(trainer->writes_until_ms);
}

/* On a thread of its own, so that training goes on. */
static void begin_write(struct trainer *trainer) {
    TRACE(trainer->name, "begins a checkpoint");
    trainer->writes_until_ms = engine.now_ms + trainer->workload->write_ms;
}

static void go(struct trainer *trainer) {
    trainer->state = TRAINER_GONE;
    alarm_stop(&trainer->work);
    alarm_stop(&trainer->ending);
    machine_remove_trainer(trainer->machine, trainer);
}

void trainer_vanish(struct trainer *trainer) {
    group_leave(trainer, false);
    go(trainer);
}

static void on_ending(void *self) {
    struct trainer *trainer = self;
    if (trainer->state == TRAINER_DEAD) {
        keeper_report(trainer, roll(0, 2), NEWS_GONE, 0, 0);
        go(trainer);
        return;
    }
    TRACE(trainer->name, "exits with code %d, signal %d", trainer->exit_code, trainer->signo);
    group_leave(trainer, true);
    alarm_stop(&trainer->work);
    trainer->state = TRAINER_DEAD;
    if (library_of(trainer))
        library_of(trainer)->close(trainer);
    keeper_report(trainer, roll(0, 2), NEWS_EXITED, trainer->exit_code, trainer->signo);
    int64_t gone_ms = engine.now_ms + (chance(90) ? 0 : roll_duration(SECOND_MS));
    alarm_at(&trainer->ending, MAX(gone_ms, trainer->gpus ? trainer->machine->stuck_until_ms : 0));
}

void trainer_exit(struct trainer *trainer, int64_t delay_ms, int exit_code, int signo) {
    bool ends_sooner = trainer->ending.is_set && trainer->ending.due_ms <= engine.now_ms + delay_ms;
    if (trainer->state >= TRAINER_DEAD || ends_sooner)
        return;
    trainer->exit_code = exit_code;
    trainer->signo = signo;
    alarm_after(&trainer->ending, delay_ms);
}

/* From SIGKILL on it runs no code of its own, however long it takes to go. */
void trainer_kill(struct trainer *trainer) {
    if (trainer->state >= TRAINER_DEAD || trainer->is_killed)
        return;
    trainer->is_killed = true;
    trainer->state = TRAINER_EXITING;
    alarm_stop(&trainer->work);
    trainer_exit(trainer, roll_duration(200), 0, SIGKILL);
}

static void wind_up(struct trainer *trainer, int exit_code) {
    trainer->state = TRAINER_EXITING;
    alarm_stop(&trainer->work);
    trainer_exit(trainer, roll_duration(800), exit_code, 0);
}

void trainer_print(struct trainer *trainer, bool is_long) {
    g_autofree char *filler = g_strnfill(is_long ? LONG_LINE_BYTES : 1, '.');
    g_autofree char *line =
        g_strdup_printf("%d %d %s\n", trainer->pid, ++trainer->lines_printed, filler);
    keeper_pass_output(trainer, false, line);
}

void trainer_leave(struct trainer *trainer, const char *error, bool lost_peer) {
    TRACE(trainer->name, "leaves its generation%s%s", error ? ": " : "", error ?: "");
    trainer->workload->library->leave(trainer, error, lost_peer);
    group_leave(trainer, true);
    trainer->state = TRAINER_RESETTING;
    alarm_after(&trainer->work, roll_duration(chance(95) ? 100 : 3 * SECOND_MS));
}

void trainer_crash(struct trainer *trainer, bool lost_peer) {
    keeper_pass_output(trainer, true, "Traceback (most recent call last):\n");
    keeper_pass_output(trainer, true, lost_peer ? PEER_ERROR "\n" : OWN_ERROR "\n");
    wind_up(trainer, 1);
    if (chance(50))
        group_leave(trainer, true);
}

void trainer_raise(struct trainer *trainer, bool lost_peer) {
    if (trainer->workload->library == &libmuster || (trainer->workload->library && lost_peer))
        trainer_leave(trainer, lost_peer ? PEER_ERROR : OWN_ERROR, lost_peer);
    else
        trainer_crash(trainer, lost_peer);
}

void trainer_lose_peer(struct trainer *trainer) {
    if (trainer->state == TRAINER_TRAINING && !trainer->work.is_set)
        alarm_after(&trainer->work, roll_duration(300));
}

static void on_work(void *self) {
    struct trainer *trainer = self;
    /* Once it has a place, only a watchdog would find it. */
    if (trainer->state == TRAINER_IMPORTING && !workload_is_watched(trainer->workload) &&
        trainer->is_reported_placed)
        trainer->hang = HANG_NONE;
    if (trainer->hang) {
        alarm_after(&trainer->work, SECOND_MS);
        return;
    }
    if (trainer->state == TRAINER_IMPORTING && library_of(trainer))
        library_of(trainer)->open(trainer);
    if (trainer->state == TRAINER_TRAINING) {
        trainer_raise(trainer, true);
    } else if (trainer->workload->library) {
        TRACE(trainer->name, "asks to join");
        trainer->state = TRAINER_JOINING;
        trainer->holds_slot = false;
        trainer->workload->library->join(trainer);
    } else {
        trainer->state = TRAINER_TRAINING;
    }
}

void trainer_complete_step(struct trainer *trainer, bool is_last, bool leaves) {
    const struct workload *workload = trainer->workload;
    trainer->stepped_ms = engine.now_ms;
    trainer->has_stepped = true;
    trainer->steps++;
    trainer->step = workload->steps;
    if (library_of(trainer))
        library_of(trainer)->step(trainer);
    if ((workload->spec.silence_timeout && trainer->rank == 0) ||
        (workload->steps_per_line && (is_last || workload->steps % workload->steps_per_line == 0)))
        trainer_print(trainer, false);
    if (workload->steps_per_write && workload->steps % workload->steps_per_write == 0 &&
        !trainer_is_writing(trainer) && (trainer->rank == 0 || chance(30)))
        begin_write(trainer);
    if (is_last) {
        trainer->has_finished = true;
        if (library_of(trainer))
            library_of(trainer)->close(trainer);
        wind_up(trainer, 0);
    } else if (leaves) {
        trainer_leave(trainer, NULL, false);
    }
}

static void fail_to_spawn(struct trainer *trainer, int exit_code) {
    TRACE(trainer->name, "cannot be started");
    keeper_report(trainer, roll(0, 2), NEWS_SPAWN_ERROR, exit_code, 0);
    keeper_report(trainer, roll(0, 2), NEWS_EXITED, 127, 0);
    trainer->state = TRAINER_DEAD;
    alarm_after(&trainer->ending, 1);
}

static void begin(struct trainer *trainer) {
    if (is_before(trainer->machine->forkless_until_ms)) {
        fail_to_spawn(trainer, 0);
        return;
    }
    TRACE(trainer->name, "begins as rank %d of workload %u, on GPUs %#x", trainer->home_rank,
          trainer->workload->number, trainer->gpus);
    trainer->state = TRAINER_IMPORTING;
    keeper_report(trainer, roll(0, 2), NEWS_RUNNING, 0, 0);
    int import_ms = (int)trainer->workload->import_ms;
    alarm_after(&trainer->work, roll(import_ms / 2, import_ms));
    if (!trainer->workload->library)
        group_enter(trainer, trainer->variables);
}

static void take_notice(struct trainer *trainer, int signo) {
    bool has_handler = trainer->state >= TRAINER_JOINING;
    if (!has_handler || trainer->workload->habit == NOTICE_KILLS)
        trainer_exit(trainer, 0, 0, signo);
    else if (trainer->workload->habit == NOTICE_SAVES && !trainer->hang &&
             trainer->state != TRAINER_EXITING)
        trainer_exit(trainer, roll_duration(4 * SECOND_MS), 0, 0);
}

static void obey(struct trainer *trainer, const struct packet *word) {
    bool is_current = trainer->state == TRAINER_TRAINING && trainer->group &&
                      word->code == trainer->group->generation;
    if (word->kind == WORD_BEGIN && trainer->state == TRAINER_HELD) {
        begin(trainer);
    } else if (word->kind == WORD_PLACE && trainer->state == TRAINER_JOINING) {
        trainer->is_invited = false;
        group_enter(trainer, word->body);
        trainer->workload->library->enter(trainer);
    } else if (word->kind == WORD_INVITE && is_current) {
        trainer->is_invited = true;
    } else if (word->kind == WORD_ABORT && is_current) {
        trainer_leave(trainer, NULL, false);
    } else if (word->kind == WORD_DISMISS && trainer->state == TRAINER_JOINING) {
        wind_up(trainer, 0);
    } else if (word->kind == WORD_NOTICE) {
        take_notice(trainer, word->code);
    }
}

static void on_word(void *self, const struct packet *word) {
    struct trainer *trainer = self;
    if (word->kind == WORD_KILL)
        trainer_kill(trainer);
    else if (word->kind == WORD_DUMP_STACK)
        trainer_exit(trainer, roll_duration(1500), 0, SIGABRT);
    else if (trainer->hang != HANG_STOPPED && !trainer->is_killed)
        obey(trainer, word);
}

/* It uses as many as the job asked for, from MUSTER_DEVICE on. */
static void take_gpus(struct trainer *trainer) {
    const char *visible = g_environ_getenv(trainer->variables, "CUDA_VISIBLE_DEVICES") ?: "";
    int first = variable_number(trainer->variables, "MUSTER_DEVICE");
    int asked = trainer->workload->spec.gpus_per_rank, count = 0;
    for (int i = first; first >= 0 && 2 * i < (int)strlen(visible) && count < ABS(asked);
         i++, count++)
        trainer->gpus |= 1U << (visible[2 * (size_t)i] - '0');
    const struct job *job = workload_job(trainer->workload);
    int wanted = asked < 0 && job ? job->policy.gpus_per_rank : asked;
    REQUIRE(wanted < 0 || count == wanted, "%s begins with %d GPUs, not %d", trainer->name, count,
            wanted);
}

static void take_variables(struct trainer *trainer, char **variables) {
    engine_defer((GDestroyNotify)g_strfreev, trainer->variables = variables);
    trainer->channel = channel_find(g_environ_getenv(variables, "MUSTER_SOCKET"), trainer);
    trainer->home_rank = variable_number(variables, "RANK");
    trainer->holds_slot =
        variable_number(variables, "MUSTER_GENERATION") >= 0 && !trainer->workload->library;
    trainer->may_be_placed |= variable_number(variables, "MUSTER_GENERATION") >= 0;
    if (trainer->state != TRAINER_GONE)
        take_gpus(trainer);
    check_machine(trainer->machine);
}

void trainer_tell(struct trainer *trainer, enum word word, int code, char **variables) {
    static const char *const endings[] = {[WORD_DISMISS] = "dismissed",
                                          [WORD_NOTICE] = "given notice",
                                          [WORD_DUMP_STACK] = "aborted as hung",
                                          [WORD_KILL] = "killed"};
    if (endings[word]) {
        TRACE(trainer->name, "is %s", endings[word]);
        check_ending(trainer, endings[word]);
    }
    if (word == WORD_KILL || (word == WORD_NOTICE && trainer->workload->habit == NOTICE_KILLS))
        check_write(trainer);
    if (word == WORD_DISMISS)
        trainer->may_be_placed = false;
    if (word == WORD_KILL && !trainer->may_be_placed)
        trainer->killed_ms = MIN(trainer->killed_ms, engine.now_ms);
    if (word == WORD_BEGIN)
        take_variables(trainer, g_steal_pointer(&variables));
    pipe_send(
        &trainer->words, roll(0, 1),
        (struct packet){word, code, .body = variables, .release = (GDestroyNotify)g_strfreev});
}

struct trainer *trainer_of(int pid) {
    return world.trainers->pdata[pid - FIRST_PID];
}

struct trainer *trainer_new(struct machine *machine, struct workload *workload,
                            struct subprocess *subprocess) {
    struct trainer *trainer = engine_alloc(sizeof *trainer);
    const struct actor *actor = &machine->trainers_actor;
    *trainer = (struct trainer){
        .pid = FIRST_PID + (int)world.trainers->len,
        .machine = machine,
        .workload = workload,
        .work = {on_work, trainer, actor},
        .ending = {on_ending, trainer, actor},
        .spawned_ms = engine.now_ms,
        .killed_ms = NEVER,
        .subprocess = subprocess,
    };
    g_snprintf(trainer->name, sizeof trainer->name, "%s/%u", machine->name, world.trainers->len);
    pipe_init(&trainer->words, actor, on_word, trainer);
    g_ptr_array_add(world.trainers, trainer);
    g_ptr_array_add(machine->trainers, trainer);
    if (workload->missing_on >> machine_index(machine) & 1)
        fail_to_spawn(trainer, 127);
    else if (is_before(machine->forkless_until_ms))
        fail_to_spawn(trainer, 0);
    else if (!is_before(machine->keepers_kill_ms))
        trainer_kill(trainer);
    else
        keeper_report(trainer, roll_duration(chance(95) ? 10 : 2 * SECOND_MS), NEWS_HELD, 0, 0);
    return trainer;
}
