#include "worker/stacks/requests.h"

#include "common/each.h"
#include "worker/process_io.h"
#include "worker/stacks/dump.h"
#include "worker/stacks/reader.h"
#include "worker/uplink.h"

/* Requests that overlap share one, since a rank has only one pipe. */
struct reading {
    struct agent_services *services;
    GPtrArray *running;
    uint64_t job;
    int rank;
    pid_t pid;
    GArray *ids;
    struct stack_reader *reader;
};

void stacks_free_reading(void *self) {
    struct reading *reading = self;
    stack_reader_free(reading->reader);
    g_array_unref(reading->ids);
    g_free(reading);
}

/* NULL if the process is gone, and with it what is known of its secrets. */
static char **masked_threads(const struct reading *reading, const char *dump) {
    const struct local_job *job = local_host_find_job(&reading->services->host, reading->job);
    for (guint i = 0; job && i < job->processes->len; i++) {
        const struct process *process = job->processes->pdata[i];
        if (process->pid != reading->pid)
            continue;
        g_autofree char *masked = secrets_mask_text(process->io->transcript.secrets, dump);
        return stack_dump_threads(masked, job_runner_hooks_parent(job->runner));
    }
    return NULL;
}

static void on_read(const char *dump, const char *problem, void *self) {
    struct reading *reading = self;
    g_auto(GStrv) threads = dump ? masked_threads(reading, dump) : NULL;
    Wire__RankStack answer = WIRE__RANK_STACK__INIT;
    answer.job = reading->job;
    answer.rank = reading->rank;
    if (threads && *threads) {
        answer.main_thread = *threads;
        answer.other_threads = threads + 1;
        answer.n_other_threads = g_strv_length(threads + 1);
    } else {
        answer.problem = (char *)(problem ?: "it is starting or ending");
    }
    for (guint i = 0; i < reading->ids->len; i++) {
        answer.id = g_array_index(reading->ids, uint64_t, i);
        uplink_send(reading->services->uplink, &answer.base);
    }
    g_ptr_array_remove_fast(reading->running, reading);
}

static struct reading *obtain_reading(struct agent_services *services, GPtrArray *running,
                                      const struct process *process, int rank) {
    FOR_EACH (struct reading, reading, running)
        if (reading->pid == process->pid && reading->rank == rank)
            return reading;
    struct reading *reading = g_new(struct reading, 1);
    *reading = (struct reading){
        services,
        running,
        process->job->settings.key,
        rank,
        process->pid,
        g_array_new(FALSE, FALSE, sizeof(uint64_t)),
        stack_reader_new(services->base, process_io_trainer(process->io),
                         subprocess_keeper(process->io->child), on_read, reading),
    };
    g_ptr_array_add(running, reading);
    return reading;
}

void stacks_obey(struct agent_services *services, GPtrArray *running,
                 const Wire__StackRequest *request) {
    const struct local_job *job = local_host_find_job(&services->host, request->job);
    if (!job)
        return;
    FOR_EACH (struct process, process, job->processes) {
        if (!process_is_running_rank(process))
            continue;
        int rank = job->runner->start->first_rank + process->local_rank;
        if (request->rank < 0 || request->rank == rank)
            g_array_append_val(obtain_reading(services, running, process, rank)->ids, request->id);
    }
}
