/* The front end of `muster torchrun`, round the real dedicated agent. A node is started again until
 * it has been told that its job has ended. */
#include "compat/torchrun/agent/dedicated_agent.h"
#include "tests/sim/seams/seams.h"

static void on_enrolled(const Wire__Enrolment *enrolment, void *self) {
    struct machine *machine = self;
    machine->node_job = workload_of(enrolment->job) ?: workload_open_for_nodes(enrolment->job);
    tally("node enrolled");
}

static void on_event(const Wire__Event *event, void *self) {
}

static void on_begin(struct dedicated_rank *rank, char ***variables, void *self) {
    const struct machine *machine = self;
    REQUIRE(rank->slot >= 0 && rank->slot < machine->cpus, "node %s begins a rank in slot %d",
            machine->name, rank->slot);
}

static void on_output(struct dedicated_rank *rank, bool is_stderr, const char *bytes, size_t length,
                      void *self) {
}

static void on_gone(struct dedicated_rank *rank, void *self) {
}

static bool is_congested(void *self) {
    return chance(5);
}

static bool has_finished_here(const struct machine *machine) {
    const GPtrArray *groups = machine->node_job->groups;
    for (guint i = groups->len; i-- > 0;) {
        const struct group *group = groups->pdata[i];
        int ranks = 0, finished = 0;
        for (int rank = 0; rank < group->size; rank++) {
            ranks += group->machines[rank] == machine;
            finished += group->machines[rank] == machine && group->ranks[rank] &&
                        group->ranks[rank]->has_finished;
        }
        if (ranks > 0 && finished == ranks)
            return true;
    }
    return false;
}

static void on_end(const Wire__JobEnd *end, void *self) {
    struct machine *machine = self;
    TRACE(machine->name, "ends with code %d: %s", end->exit_code, end->detail);
    if (*end->state) {
        tally("node told of the end");
        machine->is_retired = true;
        check_outcome(machine->node_job, end);
        return;
    }
    REQUIRE(end->exit_code || has_finished_here(machine),
            "node %s exits 0, though its ranks did not finish", machine->name);
    machine_trouble(machine, 2 * FAILURE_GRACE_MS);
}

void node_configure(struct machine *machine) {
    static const struct dedicated_job_observer observer = {
        on_enrolled, on_event, on_begin, on_output, on_gone, is_congested, on_end};
    struct dedicated_job *job = engine_alloc(sizeof *job);
    *job = (struct dedicated_job){
        .spec = &world.node_template->spec,
        .role = chance(80) ? "default" : "evaluator",
        .exit_barrier_ms = 5 * MINUTE_MS,
        .outage_ms = MINUTE_MS,
        .observer = &observer,
        .context = machine,
    };
    sigemptyset(&job->stop_signals);
    sigaddset(&job->stop_signals, SIGTERM);
    dedicated_agent_configure(&machine->options, job);
    machine->options.slots = machine->cpus;
    machine->options.labels = NULL;
}
