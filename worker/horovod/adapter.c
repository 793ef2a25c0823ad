/* Takes each Horovod worker through the reset sequence of a rank in place. Nothing here is driven
 * by events: each review compares the worker with its resident, and does what is outstanding. */
#include "common/text.h"
#include "worker/horovod/internal.h"
#include "worker/machine/gpus.h"

/* A worker that loses a peer during hvd.init aborts. It counts as past that after this silence. */
#define INIT_TAIL_MS 50
/* How long a mesh of a generation that is over may take to be finished after all. */
#define DOOMED_MS SECOND_MS
/* A store is closed just before the order to stop arrives. */
#define STORE_PATIENCE_MS (5 * SECOND_MS)
#define GATHERING_MS (10 * MINUTE_MS)

/* The outcome of reviewing one worker. */
struct review {
    struct horovod_worker *worker;
    struct resident *resident;
    struct tenancy *tenancy;
    int64_t now_ms, wake_ms;
    bool has_news; /* For the tenancy. */
};

static bool is_due(struct review *review, int64_t moment_ms) {
    if (moment_ms > review->now_ms)
        review->wake_ms = MIN(review->wake_ms, moment_ms);
    return moment_ms <= review->now_ms;
}

static bool is_placed_in(const struct review *review, int generation) {
    return review->resident->local_rank >= 0 && review->tenancy->generation == generation &&
           !review->tenancy->is_stopping;
}

static void join(struct review *review) {
    enum membership before = review->resident->membership;
    if (before != MEMBERSHIP_WAITING)
        tenancy_joined(review->tenancy, review->resident);
    review->has_news |= review->resident->membership != before;
}

static void leave_and_join(struct review *review, const char *error) {
    tenancy_left(review->tenancy, review->resident, error, true, NEVER);
    join(review);
}

/* `reason` completes "this process is killed and replaced, because". */
static void replace(struct review *review, const char *reason) {
    text_replace(&review->worker->occupant->step, reason);
    tenancy_stepped(review->tenancy, review->resident, 0);
    review->has_news |= review->resident->deadline_ms == 0;
}

static void release(struct horovod_worker *worker) {
    struct occupant *occupant = worker->occupant;
    g_auto(GStrv) variables = g_steal_pointer(&worker->gated_variables);
    variables_add_place(&variables, occupant);
    variables_add_own(&variables, worker);
    if (occupant->resident->local_rank >= 0)
        worker->first_generation = occupant->tenant->tenancy.generation;
    worker->stage = STAGE_IMPORTING;
    subprocess_release(occupant->process, variables);
}

static void review_gated(struct review *review) {
    struct horovod_worker *worker = review->worker;
    if (review->resident->membership != MEMBERSHIP_ADMITTED || review->tenancy->is_stopping) {
        join(review);
        return;
    }
    g_auto(GStrv) place = occupant_variables(worker->occupant);
    for (char **variable = place; *variable; variable++) {
        g_auto(GStrv) parts = g_strsplit(*variable, "=", 2);
        worker->gated_variables =
            g_environ_setenv(worker->gated_variables, parts[0], parts[1], TRUE);
    }
    release(worker);
}

static bool has_wrong_place(struct review *review) {
    if (!review->tenancy->is_in_place || is_placed_in(review, review->worker->first_generation))
        return false;
    replace(review, "it cannot be given another place: it is not Python, or ignores PYTHONPATH");
    return true;
}

/* Newcomers with GPUs must be placed in the order that their devices were arranged for. */
static bool must_let_others_first(const struct review *review) {
    FOR_EACH (struct resident, other, review->tenancy->residents) {
        const struct horovod_worker *worker = ((struct occupant *)other->process)->horovod;
        if (review->resident->local_rank < 0 && worker && other->state <= RESIDENT_RUNNING &&
            worker->stage == STAGE_IMPORTING && worker->device_index >= 0 &&
            worker->device_index < review->worker->device_index)
            return true;
    }
    return false;
}

/* Returns whether it has a place to go to. */
static bool seek_place(struct review *review) {
    struct resident *resident = review->resident;
    const struct tenancy *tenancy = review->tenancy;
    if (!tenancy->is_in_place)
        return is_placed_in(review, tenancy->generation);
    if (resident->membership == MEMBERSHIP_NONE && !must_let_others_first(review))
        join(review);
    if (resident->membership != MEMBERSHIP_ADMITTED)
        return false;
    if (review->worker->entered_generation != tenancy->generation && !tenancy->is_stopping)
        return true;
    leave_and_join(review, tenancy->is_invited ? NULL : "a collective of Horovod's failed");
    return false;
}

static void on_store_news(void *self) {
    struct horovod_worker *worker = self;
    tenant_wake(worker->occupant->tenant);
}

static void approach(struct horovod_worker *worker, int64_t now_ms) {
    const struct tenant *tenant = worker->occupant->tenant;
    g_autofree char *claim =
        g_strdup_printf("%d", worker->is_in_step ? worker->entered_generation : -1);
    store_link_free(worker->store);
    worker->store =
        store_link_new(tenant->agent->base, tenant->start->store_address, tenant->store_port,
                       tenant->start->world_size, claim, on_store_news, worker);
    worker->generation = tenant->tenancy.generation;
    worker->approach_ms = now_ms;
    g_hash_table_remove_all(worker->meshes_built);
    worker->ports = (struct gloo_ports){0};
    worker->over_ms = NEVER;
    worker->is_cut_off = worker->is_building = false;
}

/* Returns the complaint, or NULL while it is right to wait. */
static char *reason_to_give_up(struct review *review) {
    const struct horovod_worker *worker = review->worker;
    const struct tenant *tenant = worker->occupant->tenant;
    int64_t broke_ms = store_link_broke_ms(worker->store);
    int64_t limit_ms = tenant->job->spec->startup_timeout ?: GATHERING_MS;
    if (broke_ms < NEVER && is_due(review, broke_ms + STORE_PATIENCE_MS))
        return g_strdup_printf("cannot reach the store at %s, port %u; run 'muster doctor'",
                               tenant->start->store_address, tenant->store_port);
    if (is_due(review, worker->approach_ms + limit_ms))
        return g_strdup_printf("some rank has not called hvd.init() within %s",
                               duration_format(limit_ms).text);
    return NULL;
}

/* Unless the job is in place, hvd.init has to fail. It tries a few times first. */
static void give_up(struct review *review, const char *complaint) {
    if (review->tenancy->is_in_place) {
        leave_and_join(review, complaint);
        return;
    }
    if (!review->worker->is_cut_off)
        occupant_remark(review->worker->occupant, "%s", complaint);
    review->worker->is_cut_off = true;
    rendezvous_refuse(review->worker, complaint);
}

/* A script chooses its GPU once, by its first local rank. */
static bool would_mistake_gpu(struct horovod_worker *worker) {
    const struct tenant *tenant = worker->occupant->tenant;
    int local_rank = worker->occupant->resident->local_rank;
    bool is_first = worker->entered_generation < 0, picks = tenant->job->spec->horovod_picks_gpus;
    /* There, a survivor that moved up would leave its old local rank, and its GPU, to a newcomer.
     */
    if (picks && is_first && gpus_count(tenant->agent->gpus) > 0)
        worker->device_index = local_rank;
    return (is_first || picks) && worker->device_index >= 0 && worker->device_index != local_rank;
}

/* No worker starts on its meshes until all are in hvd.init. Until then a reset costs nothing, and
 * no newcomer is too slow for Gloo's time-out. */
static void review_at_door(struct review *review) {
    struct horovod_worker *worker = review->worker;
    g_clear_pointer(&worker->notifier, notifier_free);
    if (review->resident->membership < MEMBERSHIP_ADMITTED)
        g_clear_pointer(&worker->occupant->step, g_free);
    if ((worker->is_bound && has_wrong_place(review)) || !seek_place(review))
        return;
    if (would_mistake_gpu(worker)) {
        replace(review, "its local rank has changed, and no longer matches its GPU");
        return;
    }
    if (worker->generation != review->tenancy->generation)
        approach(worker, review->now_ms);
    if (store_link_broke_ms(worker->store) < NEVER || !store_link_has_gathered(worker->store)) {
        g_autofree char *complaint = reason_to_give_up(review);
        if (complaint)
            give_up(review, complaint);
        return;
    }
    worker->stage = STAGE_INSIDE;
    worker->entered_generation = worker->generation;
    worker->is_bound = false;
    worker->is_in_step &=
        store_link_alike(worker->store) == worker->occupant->tenant->start->world_size;
    g_free(worker->place);
    worker->place = variables_describe_place(worker->occupant);
    worker->is_building = true;
}

static bool is_past_init(struct review *review) {
    return !review->worker->is_building &&
           is_due(review, review->worker->request_ms + INIT_TAIL_MS);
}

static void cut_off(struct horovod_worker *worker) {
    worker->is_cut_off = true;
    int r = gloo_sockets_shut(worker->occupant->resident->pid, &worker->ports);
    if (r < 0)
        occupant_remark(worker->occupant,
                        "cannot break this worker's connections (pidfd_getfd: %s), so it may "
                        "wait for Gloo's time-out; in a container, add the capability SYS_PTRACE",
                        g_strerror(-r));
}

static void review_left_behind(struct review *review) {
    struct horovod_worker *worker = review->worker;
    g_clear_pointer(&worker->notifier, notifier_free);
    if (!review->tenancy->is_in_place || review->resident->is_told || worker->is_cut_off)
        return;
    worker->over_ms = MIN(worker->over_ms, review->now_ms);
    if (is_past_init(review))
        cut_off(worker);
    else if (worker->is_building && is_due(review, worker->over_ms + DOOMED_MS))
        replace(review, "the job was reset during its hvd.init(), which Horovod cannot survive");
}

/* A job is in place from the moment that some worker has entered hvd.elastic.run. */
static void review_inside(struct review *review) {
    struct horovod_worker *worker = review->worker;
    struct resident *resident = review->resident;
    const struct tenant *tenant = worker->occupant->tenant;
    is_due(review, rendezvous_serve(worker));
    if (!is_placed_in(review, worker->generation)) {
        review_left_behind(review);
    } else if (resident->membership == MEMBERSHIP_NONE) {
        if (!tenant->job->spec->horovod_is_static &&
            (worker->is_registered || review->tenancy->is_in_place))
            join(review);
    } else if (resident->membership == MEMBERSHIP_ADMITTED && worker->is_registered &&
               is_past_init(review)) {
        if (!review->tenancy->places[resident->local_rank].has_resumed) {
            tenancy_resumed(review->tenancy, resident);
            review->has_news = true;
        }
        /* Only rank 0's copy counts. */
        if (resident->is_invited && worker->occupant->rank == 0 && !worker->notifier)
            worker->notifier =
                notifier_new(tenant->agent->base, &worker->registration, worker->generation);
    }
}

static void review_worker(struct review *review) {
    struct horovod_worker *worker = review->worker;
    /* To tell a worker that it has been removed is to have it abort. */
    if (worker->occupant->is_dismissed)
        subprocess_kill(worker->occupant->process);
    else if (worker->stage == STAGE_GATED)
        review_gated(review);
    else if (worker->stage == STAGE_AT_DOOR)
        review_at_door(review);
    else if (worker->stage == STAGE_IMPORTING && worker->occupant->tenant->horovod_lacks_hook)
        has_wrong_place(review);
    if (worker->stage == STAGE_INSIDE)
        review_inside(review);
}

bool horovod_review(struct tenant *tenant) {
    bool has_news = false;
    FOR_EACH (struct resident, resident, tenant->tenancy.residents) {
        struct horovod_worker *worker = ((struct occupant *)resident->process)->horovod;
        if (!worker || resident->state > RESIDENT_RUNNING || resident->is_killed)
            continue;
        if (worker->stage == STAGE_GATED)
            tenancy_running(&tenant->tenancy, resident);
        if (resident->state != RESIDENT_RUNNING)
            continue;
        struct review review = {worker, resident, &tenant->tenancy, clock_now_ms(), NEVER};
        review_worker(&review);
        timer_at(worker->timer, review.wake_ms);
        has_news |= review.has_news;
    }
    return has_news;
}

static void on_timer(evutil_socket_t fd, short what, void *tenant) {
    tenant_wake(tenant);
}

void horovod_begin(struct occupant *occupant, char **variables) {
    struct tenant *tenant = occupant->tenant;
    struct horovod_worker *worker = occupant->horovod = g_new(struct horovod_worker, 1);
    *worker = (struct horovod_worker){
        .occupant = occupant,
        .timer = evtimer_new(tenant->agent->base, on_timer, tenant),
        .gated_variables = g_strdupv(variables),
        .first_generation = -1,
        .device_index = -1,
        .generation = -1,
        .entered_generation = -1,
        .meshes_built = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    struct muster_error err;
    if (rendezvous_open(worker, &err) < 0) {
        muster_error_prepend(&err, "cannot serve Horovod's rendezvous");
        tenancy_spawn_failed(&tenant->tenancy, occupant->resident, err.message, 0);
    } else if (occupant->resident->local_rank >= 0 || !tenant->horovod_lacks_hook) {
        release(worker);
    }
}

void horovod_worker_free(struct horovod_worker *worker) {
    if (!worker)
        return;
    rendezvous_close(worker);
    notifier_free(worker->notifier);
    store_link_free(worker->store);
    event_free(worker->timer);
    g_strfreev(worker->gated_variables);
    g_free(worker->place);
    g_hash_table_unref(worker->meshes_built);
    g_free(worker);
}
