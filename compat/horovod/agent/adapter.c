/* Takes each Horovod worker through the reset sequence of a rank in place. Nothing here is driven
 * by events: each review compares the worker with its process, and does what is outstanding. */
#include "compat/horovod/agent/adapter.h"

#include "common/each.h"
#include "compat/horovod/agent/notifier.h"
#include "compat/horovod/agent/rendezvous.h"
#include "compat/horovod/agent/store_link.h"
#include "compat/horovod/agent/variables.h"
#include "os/clock.h"
#include "worker/rank/devices.h"

/* A worker that loses a peer during hvd.init aborts. It counts as past that after this silence. */
#define INIT_TAIL_MS 50
/* How long a mesh of a generation that is over may take to be finished after all. */
#define LATE_MESH_MS SECOND_MS
/* A store is closed just before the order to stop arrives. */
#define STORE_WAIT_MS (5 * SECOND_MS)
#define GATHERING_MS (10 * MINUTE_MS)
#define CHANGING_RANK "its local rank is to change, and not match its GPU"

/* The outcome of reviewing one worker. */
struct review {
    struct horovod_worker *worker;
    const struct process *process;
    const struct local_job *job;
    int64_t now_ms, wake_ms;
    bool has_news; /* For the core. */
};

static bool is_due(struct review *review, int64_t moment_ms) {
    if (moment_ms > review->now_ms)
        review->wake_ms = MIN(review->wake_ms, moment_ms);
    return moment_ms <= review->now_ms;
}

static bool is_assigned_in(const struct review *review, int generation) {
    return review->process->local_rank >= 0 && review->job->generation == generation &&
           !review->job->is_stopping;
}

static void join(struct review *review) {
    enum membership before = review->process->membership;
    if (before != MEMBERSHIP_WAITING)
        adapter_join(review->process);
    review->has_news |= review->process->membership != before;
}

static void leave_and_join(struct review *review, const char *error) {
    adapter_leave(review->process, error);
    join(review);
}

/* `reason` completes "this process is killed and replaced, because". */
static void replace(struct review *review, const char *reason) {
    adapter_replace(review->process, reason);
    review->has_news |= review->process->deadline_ms == 0;
}

static void release(struct horovod_worker *worker) {
    g_auto(GStrv) variables = g_steal_pointer(&worker->gated_variables);
    variables_add_ranks(&variables, worker->process);
    variables_add_own(&variables, worker);
    if (worker->process->local_rank >= 0)
        worker->first_generation = worker->process->job->generation;
    worker->stage = STAGE_IMPORTING;
    adapter_release(worker->process, variables);
}

static void review_gated(struct review *review) {
    struct horovod_worker *worker = review->worker;
    if (review->process->membership != MEMBERSHIP_ADMITTED || review->job->is_stopping) {
        join(review);
        return;
    }
    g_auto(GStrv) assigned = adapter_variables(worker->process);
    for (char **variable = assigned; *variable; variable++) {
        g_auto(GStrv) parts = g_strsplit(*variable, "=", 2);
        worker->gated_variables =
            g_environ_setenv(worker->gated_variables, parts[0], parts[1], TRUE);
    }
    release(worker);
}

static bool has_wrong_rank(struct review *review) {
    if (!review->job->is_in_place || is_assigned_in(review, review->worker->first_generation))
        return false;
    replace(review, "it cannot be given another rank: it is not Python, or ignores PYTHONPATH");
    return true;
}

/* Newcomers with GPUs must be assigned in the order that their devices were arranged for. */
static bool must_let_others_first(const struct review *review) {
    FOR_EACH (struct horovod_worker, other, review->worker->job->workers)
        if (review->process->local_rank < 0 && other->process->state <= PROCESS_RUNNING &&
            other->stage == STAGE_IMPORTING && other->device_index >= 0 &&
            other->device_index < review->worker->device_index)
            return true;
    return false;
}

/* Returns whether it has a local rank to take. */
static bool seek_rank(struct review *review) {
    const struct process *process = review->process;
    const struct local_job *job = review->job;
    if (!job->is_in_place)
        return is_assigned_in(review, job->generation);
    if (process->membership == MEMBERSHIP_NONE && !must_let_others_first(review))
        join(review);
    if (process->membership != MEMBERSHIP_ADMITTED)
        return false;
    if (review->worker->entered_generation != job->generation && !job->is_stopping)
        return true;
    leave_and_join(review, job->is_invited ? NULL : "a collective of Horovod's failed");
    return false;
}

static void on_store_news(void *self) {
    struct horovod_worker *worker = self;
    adapter_wake(worker->job->agent);
}

static void join_barrier(struct horovod_worker *worker, int64_t now_ms) {
    g_autofree char *claim =
        g_strdup_printf("%d", worker->is_in_step ? worker->entered_generation : -1);
    struct rank_setting setting = adapter_setting(worker->process);
    store_link_free(worker->store);
    worker->store =
        store_link_new(adapter_base(worker->job->agent), setting.start->store_address,
                       setting.store_port, setting.start->world_size, claim, on_store_news, worker);
    worker->generation = worker->process->job->generation;
    worker->waiting_since_ms = now_ms;
    g_hash_table_remove_all(worker->meshes_built);
    worker->ports = (struct gloo_ports){0};
    worker->over_ms = NEVER;
    worker->is_cut_off = worker->is_building = false;
}

/* Returns the complaint, or NULL while it is right to wait. */
static char *reason_to_give_up(struct review *review) {
    const struct horovod_worker *worker = review->worker;
    struct rank_setting setting = adapter_setting(worker->process);
    int64_t broke_ms = store_link_broke_ms(worker->store);
    int64_t limit_ms = worker->job->spec->startup_timeout ?: GATHERING_MS;
    if (broke_ms < NEVER && is_due(review, broke_ms + STORE_WAIT_MS))
        return g_strdup_printf("cannot reach the store at %s, port %u; run 'muster doctor'",
                               setting.start->store_address, setting.store_port);
    if (is_due(review, worker->waiting_since_ms + limit_ms))
        return g_strdup_printf("some rank has not called hvd.init() within %s",
                               duration_format(limit_ms).text);
    return NULL;
}

/* Unless the job is in place, hvd.init has to fail. It tries a few times first. */
static void give_up(struct review *review, const char *complaint) {
    if (review->job->is_in_place) {
        leave_and_join(review, complaint);
        return;
    }
    if (!review->worker->is_cut_off)
        adapter_remark(review->worker->process, "%s", complaint);
    review->worker->is_cut_off = true;
    rendezvous_refuse(review->worker, complaint);
}

/* A script chooses its GPU once, by its first local rank. */
static bool would_mistake_gpu(struct horovod_worker *worker) {
    int local_rank = worker->process->local_rank;
    bool is_first = worker->entered_generation < 0, picks = worker->job->spec->horovod_picks_gpus;
    /* There, a survivor that moved up would leave its local rank, and its GPU, to a newcomer. */
    if (picks && is_first && adapter_gpu_count(worker->job->agent) > 0)
        worker->device_index = local_rank;
    return (is_first || picks) && worker->device_index >= 0 && worker->device_index != local_rank;
}

/* Those above it that are still importing would move down in turn, and so would each successor. */
static void replace_for_gpu(struct review *review) {
    FOR_EACH (struct horovod_worker, other, review->worker->job->workers)
        if (other->stage == STAGE_IMPORTING && other->process->local_rank >= 0 &&
            other->device_index > review->process->local_rank)
            adapter_replace(other->process, CHANGING_RANK);
    replace(review, "its local rank has changed, and no longer matches its GPU");
}

/* As when one that began before it has gone. To replace it later would cost the job a reset. */
static bool is_newcomer_for_another_rank(const struct horovod_worker *worker) {
    const struct process *process = worker->process;
    return worker->first_generation < 0 && process->local_rank < 0 && process->former_rank < 0 &&
           worker->device_index >= 0 && worker->device_index != variables_device_index(process);
}

/* No worker starts on its meshes until all are in hvd.init. Until then a reset costs nothing, and
 * no newcomer is too slow for Gloo's time-out. */
static void review_waiting(struct review *review) {
    struct horovod_worker *worker = review->worker;
    g_clear_pointer(&worker->notifier, notifier_free);
    if ((worker->is_bound && has_wrong_rank(review)) || !seek_rank(review))
        return;
    if (would_mistake_gpu(worker)) {
        replace_for_gpu(review);
        return;
    }
    if (worker->generation != review->job->generation)
        join_barrier(worker, review->now_ms);
    if (store_link_broke_ms(worker->store) < NEVER || !store_link_has_gathered(worker->store)) {
        g_autofree char *complaint = reason_to_give_up(review);
        if (complaint)
            give_up(review, complaint);
        return;
    }
    worker->stage = STAGE_RUNNING;
    worker->entered_generation = worker->generation;
    worker->is_bound = false;
    worker->is_in_step &=
        store_link_alike(worker->store) == adapter_setting(worker->process).start->world_size;
    g_free(worker->ranks);
    worker->ranks = variables_describe_ranks(worker->process);
    worker->is_building = true;
}

static bool is_past_init(struct review *review) {
    return !review->worker->is_building &&
           is_due(review, review->worker->request_ms + INIT_TAIL_MS);
}

static void cut_off(struct horovod_worker *worker) {
    worker->is_cut_off = true;
    int r = gloo_sockets_shut(worker->process->pid, &worker->ports);
    if (r < 0)
        adapter_remark(worker->process,
                       "cannot break this worker's connections (pidfd_getfd: %s), so it may "
                       "wait for Gloo's time-out; in a container, add the capability SYS_PTRACE",
                       g_strerror(-r));
}

static void review_left_behind(struct review *review) {
    struct horovod_worker *worker = review->worker;
    g_clear_pointer(&worker->notifier, notifier_free);
    if (!review->job->is_in_place || review->process->is_told || worker->is_cut_off)
        return;
    worker->over_ms = MIN(worker->over_ms, review->now_ms);
    if (is_past_init(review))
        cut_off(worker);
    else if (worker->is_building && is_due(review, worker->over_ms + LATE_MESH_MS))
        replace(review, "the job was reset during its hvd.init(), which Horovod cannot survive");
}

/* A job is in place from the moment that some worker has entered hvd.elastic.run. */
static void review_running(struct review *review) {
    struct horovod_worker *worker = review->worker;
    const struct process *process = review->process;
    is_due(review, rendezvous_serve(worker));
    if (!is_assigned_in(review, worker->generation)) {
        review_left_behind(review);
    } else if (process->membership == MEMBERSHIP_NONE) {
        if (!worker->job->spec->horovod_is_static &&
            (worker->is_registered || review->job->is_in_place))
            join(review);
    } else if (process->membership == MEMBERSHIP_ADMITTED && worker->is_registered &&
               is_past_init(review)) {
        if (!process_rank(process)->has_resumed) {
            adapter_resume(process);
            review->has_news = true;
        }
        /* Only rank 0's copy counts. */
        if (process->is_invited && adapter_rank(process) == 0 && !worker->notifier)
            worker->notifier = notifier_new(adapter_base(worker->job->agent), &worker->registration,
                                            worker->generation);
    }
}

static void review_worker(struct review *review) {
    struct horovod_worker *worker = review->worker;
    /* To tell a worker that it has been removed is to have it abort. */
    if (worker->process->is_dismissed)
        adapter_kill(worker->process);
    else if (is_newcomer_for_another_rank(worker))
        replace(review, CHANGING_RANK);
    else if (worker->stage == STAGE_GATED)
        review_gated(review);
    else if (worker->stage == STAGE_WAITING)
        review_waiting(review);
    else if (worker->stage == STAGE_IMPORTING && worker->job->lacks_hook)
        has_wrong_rank(review);
    if (worker->stage == STAGE_RUNNING)
        review_running(review);
}

static bool review_job(void *self) {
    const struct horovod_job *job = self;
    bool has_news = false;
    FOR_EACH (struct horovod_worker, worker, job->workers) {
        const struct process *process = worker->process;
        if (process->state > PROCESS_RUNNING || process->is_killed)
            continue;
        if (worker->stage == STAGE_GATED)
            adapter_count_as_running(process);
        if (process->state != PROCESS_RUNNING)
            continue;
        struct review review = {worker, process, process->job, clock_now_ms(), NEVER};
        review_worker(&review);
        timer_at(worker->timer, review.wake_ms);
        has_news |= review.has_news;
    }
    return has_news;
}

static void on_timer(evutil_socket_t fd, short what, void *agent) {
    adapter_wake(agent);
}

static void *open_worker(void *self, const struct process *process, char **variables) {
    struct horovod_job *job = self;
    struct horovod_worker *worker = g_new(struct horovod_worker, 1);
    *worker = (struct horovod_worker){
        job,
        process,
        .timer = evtimer_new(adapter_base(job->agent), on_timer, job->agent),
        .gated_variables = g_strdupv(variables),
        .first_generation = -1,
        .device_index = -1,
        .generation = -1,
        .entered_generation = -1,
        .meshes_built = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    g_ptr_array_add(job->workers, worker);
    devices_add_variables(&worker->gated_variables, job->spec, local_job_gpus(process->job),
                          process->gpus, process->job->is_in_place);
    struct muster_error err;
    if (rendezvous_open(worker, &err) < 0) {
        muster_error_prepend(&err, "cannot serve Horovod's rendezvous");
        adapter_fail_spawn(process, err.message);
    } else if (process->local_rank >= 0 || !job->lacks_hook) {
        release(worker);
    }
    return worker;
}

static void close_worker(void *self) {
    struct horovod_worker *worker = self;
    g_ptr_array_remove(worker->job->workers, worker);
    rendezvous_close(worker);
    notifier_free(worker->notifier);
    store_link_free(worker->store);
    event_free(worker->timer);
    g_strfreev(worker->gated_variables);
    g_free(worker->ranks);
    g_hash_table_unref(worker->meshes_built);
    g_free(worker);
}

static void *open_job(void *agent, const struct local_job *local_job, const Wire__JobSpec *spec,
                      const char *dir, char ***env) {
    if (!spec->horovod)
        return NULL;
    struct horovod_job *job = g_new(struct horovod_job, 1);
    *job = (struct horovod_job){agent, spec, .workers = g_ptr_array_new()};
    variables_add_job(env, job, dir);
    return job;
}

static void close_job(void *self) {
    struct horovod_job *job = self;
    g_ptr_array_unref(job->workers);
    g_free(job);
}

const struct adapter horovod_adapter = {
    .open_job = open_job,
    .close_job = close_job,
    .review_job = review_job,
    .amend_guess = variables_amend_guess,
    .open_process = open_worker,
    .close_process = close_worker,
    .needs_interface = true,
};
