/* worker/exec/supervisor.h: processes, and the keepers that report on them. */
#include "worker/exec/supervisor.h"

#include "os/clock.h"
#include "tests/sim/seams/seams.h"
#include "worker/exec/keeper.h"

struct supervisor {
    struct machine *machine;
    unsigned paused_by;
    GPtrArray *subprocesses;
};

struct subprocess {
    struct supervisor *supervisor;
    const struct subprocess_observer *observer; /* NULL once it has been freed. */
    void *context;
    struct trainer *trainer;
    struct pipe news, output;
    bool may_have_noticed;
    GString *unread[2]; /* By is_stderr, while output is paused. */
};

struct supervisor *supervisor_new(struct event_base *base, const char *state_dir, int presence_fd,
                                  struct muster_error *err) {
    struct supervisor *supervisor = engine_alloc(sizeof *supervisor);
    *supervisor = (struct supervisor){base->machine, .subprocesses = list_new()};
    supervisor_set_lease(supervisor, NEVER);
    return supervisor;
}

void supervisor_free(struct supervisor *supervisor) {
}

int supervisor_check_room(const struct supervisor *supervisor, struct muster_error *err) {
    return 0;
}

void supervisor_share_stdin(struct supervisor *supervisor) {
}

void supervisor_add_helper(struct supervisor *supervisor, pid_t pid) {
}

void supervisor_remove_helper(struct supervisor *supervisor, pid_t pid, bool may_have_orphans) {
}

void supervisor_set_lease(struct supervisor *supervisor, int64_t end_ms) {
    struct machine *machine = supervisor->machine;
    machine->keepers_kill_ms = end_ms >= NEVER ? NEVER : end_ms - machine_clock_offset(machine);
    alarm_at(&machine->keepers, machine->keepers_kill_ms);
}

static void read_output(struct subprocess *subprocess) {
    for (int is_stderr = 0; is_stderr < 2; is_stderr++) {
        g_autoptr(GString) text = g_steal_pointer(&subprocess->unread[is_stderr]);
        if (text && subprocess->observer)
            subprocess->observer->on_output(subprocess->context, is_stderr, text->str, text->len);
    }
}

static void on_output(void *self, const struct packet *packet) {
    struct subprocess *subprocess = self;
    if (!subprocess->observer)
        return;
    GString **unread = &subprocess->unread[packet->kind];
    *unread = g_string_append(*unread ?: g_string_new(NULL), packet->body ?: "");
    loop_enter(subprocess->supervisor->machine->loop);
    if (!subprocess->supervisor->paused_by)
        read_output(subprocess);
}

void subprocess_read_output(struct subprocess *subprocess) {
    pipe_drain(&subprocess->output);
    read_output(subprocess);
}

/* A simulated rank prints nothing after its exit. */
bool subprocess_may_write(const struct subprocess *subprocess) {
    return false;
}

void supervisor_pause_output(struct supervisor *supervisor, enum output_reader reader,
                             bool is_paused) {
    unsigned before = supervisor->paused_by;
    supervisor->paused_by = is_paused ? before | reader : before & ~reader;
    if (!before && is_paused)
        tally("output paused");
    if (before && !supervisor->paused_by)
        FOR_EACH (struct subprocess, subprocess, supervisor->subprocesses)
            for (int is_stderr = 0; is_stderr < 2; is_stderr++)
                pipe_send(&subprocess->output, 0, (struct packet){is_stderr});
}

void keeper_pass_output(struct trainer *trainer, bool is_stderr, const char *text) {
    pipe_send(&trainer->subprocess->output, roll(0, 2),
              (struct packet){is_stderr, .body = g_strdup(text), .release = g_free});
}

void keeper_report(struct trainer *trainer, int64_t delay_ms, enum news news, int code, int signo) {
    pipe_send(&trainer->subprocess->news, delay_ms, (struct packet){news, code, signo});
}

static void on_news(void *self, const struct packet *news) {
    struct subprocess *subprocess = self;
    const struct subprocess_observer *observer = subprocess->observer;
    if (!observer)
        return;
    loop_enter(subprocess->supervisor->machine->loop);
    if (news->kind >= NEWS_EXITED)
        subprocess_read_output(subprocess);
    if (news->kind == NEWS_HELD)
        observer->on_held(subprocess->context, subprocess->trainer->pid);
    else if (news->kind == NEWS_RUNNING)
        observer->on_running(subprocess->context);
    else if (news->kind == NEWS_SPAWN_ERROR)
        observer->on_spawn_error(subprocess->context,
                                 news->code ? "no such program" : "out of memory", news->code);
    else if (news->kind == NEWS_EXITED)
        observer->on_exit(subprocess->context, news->code, news->signo);
    else
        observer->on_gone(subprocess->context);
}

/* A node runs the same command whichever job it is enrolled in. */
static struct workload *workload_for(const struct machine *machine, char *const *argv) {
    int number = (int)g_ascii_strtoll(argv[1], NULL, 10);
    REQUIRE(machine->is_node == (number == 0), "%s runs a command that is not for it",
            machine->name);
    return number ? world.workloads->pdata[number - 1] : machine->node_job;
}

struct subprocess *subprocess_spawn(struct supervisor *supervisor,
                                    const struct subprocess_spec *spec,
                                    const struct subprocess_observer *observer, void *context,
                                    struct muster_error *err) {
    struct machine *machine = supervisor->machine;
    struct workload *workload = workload_for(machine, spec->argv);
    REQUIRE(spec->is_leased, "%s starts a rank that would outlive the lease", machine->name);
    if (!workload)
        return muster_error_set(err, NULL, "no such job");
    struct subprocess *subprocess = engine_alloc(sizeof *subprocess);
    *subprocess = (struct subprocess){supervisor, observer, context};
    pipe_init(&subprocess->news, &machine->agent_actor, on_news, subprocess);
    pipe_init(&subprocess->output, &machine->agent_actor, on_output, subprocess);
    g_ptr_array_add(supervisor->subprocesses, subprocess);
    subprocess->trainer = trainer_new(machine, workload, subprocess);
    return subprocess;
}

void subprocess_release(struct subprocess *subprocess, char *const *variables) {
    hook_page_attach(g_environ_getenv((char **)variables, KEEPER_HOOK_VARIABLE),
                     subprocess->trainer);
    trainer_tell(subprocess->trainer, WORD_BEGIN, 0, g_strdupv((char **)variables));
}

void subprocess_signal(struct subprocess *subprocess, int signo) {
    tally("rank signalled");
}

bool subprocess_is_exiting(const struct subprocess *subprocess) {
    return subprocess->trainer->state >= TRAINER_DEAD;
}

void subprocess_notice(struct subprocess *subprocess, int signo) {
    subprocess->may_have_noticed |= subprocess->trainer->workload->habit != NOTICE_IS_IGNORED;
    trainer_tell(subprocess->trainer, WORD_NOTICE, signo, NULL);
}

bool subprocess_may_have_noticed(const struct subprocess *subprocess) {
    return subprocess->may_have_noticed;
}

bool subprocess_has_untraced_end(const struct subprocess *subprocess, uint64_t pipe) {
    return false;
}

pid_t subprocess_keeper(const struct subprocess *subprocess) {
    return subprocess->trainer->pid;
}

void subprocess_kill(struct subprocess *subprocess) {
    trainer_tell(subprocess->trainer, WORD_KILL, 0, NULL);
}

void subprocess_free(struct subprocess *subprocess) {
    if (!subprocess)
        return;
    subprocess->observer = NULL;
    read_output(subprocess);
    g_ptr_array_remove(subprocess->supervisor->subprocesses, subprocess);
    trainer_kill(subprocess->trainer);
}
