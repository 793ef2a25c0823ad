/* Feeds orders about a job, the coordinator's and the agent's own, to its tenancy. */
#include <jansson.h>

#include "common/text.h"
#include "os/files.h"
#include "os/socket.h"
#include "store/service.h"
#include "worker/machine/limits.h"
#include "worker/machine/task.h"
#include "worker/machine/write_watch.h"
#include "worker/occupant.h"
#include "worker/warm/warm_start.h"

/* Gloo takes an interface's first address, and ranks must agree on its family. gVisor lists the
 * addresses in random order, so there PyTorch is left to go by the host's name. Horovod cannot. */
static char *interface_for_gloo(const Wire__JobSpec *spec, const char *address) {
    g_autofree char *name = address_interface(address);
    if (name && !spec->horovod && task_is_under_gvisor() && interface_has_both_families(name))
        return NULL;
    return g_steal_pointer(&name);
}

static void take_prepare(struct tenant *tenant, const Wire__Prepare *prepare) {
    g_auto(GStrv) gpus = message_strings(prepare->gpus, prepare->n_gpus);
    tenant->job_slots = prepare->job_slots;
    tenancy_prepare(&tenant->tenancy,
                    &(struct prepare_order){prepare->serial, prepare->slots, gpus,
                                            prepare->is_in_place, prepare->warms,
                                            prepare->home_ranks, prepare->n_home_ranks,
                                            prepare->newcomer_rank, prepare->keeps_home_ranks});
    warm_start_prepare(tenant);
}

static void take_start(struct tenant *tenant, const Wire__Start *start) {
    g_auto(GStrv) gpus = message_strings(start->gpus, start->n_gpus);
    struct start_order order = {start->generation,      start->slots,      gpus,
                                start->store_port == 0, start->first_rank, start->is_in_home_order};
    if (start->slots < 1 || !tenancy_start(&tenant->tenancy, clock_now_ms(), &order))
        return;
    if (!tenant->start || !g_str_equal(tenant->start->address, start->address)) {
        g_free(tenant->interface);
        tenant->interface = interface_for_gloo(tenant->job->spec, start->address);
    }
    g_clear_pointer(&tenant->start, message_free);
    g_clear_pointer(&tenant->store, store_service_stop);
    g_clear_pointer(&tenant->write_watch, write_watch_free);
    tenant->start = message_copy(&start->base);
    tenant->store_port = (uint16_t)start->store_port;
    tenant->saw_write = false;
    tenant->oom_kills_before = limits_oom_kills("/");
    file_remove(tenant->notice_file);
    watchdog_begin(tenant);
    log_line("job %u: starting %d rank%s of %d, from rank %d, in generation %d",
             tenant->job->job_id, start->slots, plural(start->slots), start->world_size,
             start->first_rank, start->generation);
}

static void write_notice(const struct tenant *tenant, const char *reason, int64_t due_ms) {
    int64_t deadline_ms = clock_to_wall_ms(due_ms);
    g_autofree char *valid = g_utf8_make_valid(reason, -1);
    json_auto_t *notice = json_pack(
        "{s:s, s:s, s:f, s:i}", "reason", valid, "deadline", timestamp_format(deadline_ms).text,
        "deadline_unix", (double)deadline_ms / 1000, "generation", tenant->tenancy.generation);
    g_autofree char *text = json_dumps(notice, JSON_REAL_PRECISION(13));
    file_replace(tenant->notice_file, text);
}

static bool has_living_rank(const struct tenancy *tenancy) {
    FOR_EACH (struct resident, resident, tenancy->residents)
        if (resident->local_rank >= 0 && resident->state < RESIDENT_EXITED)
            return true;
    return false;
}

static void stop(struct tenant *tenant, const struct stop_order *order, const char *reason) {
    bool was_stopping = tenant->tenancy.is_stopping;
    if (tenancy_stop(&tenant->tenancy, clock_now_ms(), order) &&
        has_living_rank(&tenant->tenancy)) {
        text_replace(&tenant->reset_cause, reason);
        write_notice(tenant, reason, tenant->tenancy.kill_ms);
        if (!was_stopping)
            log_line("job %u: %s its ranks: %s", tenant->job->job_id,
                     order->keeps_ranks ? "resetting" : "stopping", reason);
    }
    tenant_wake(tenant);
}

static void take_stop(struct tenant *tenant, const Wire__Stop *told) {
    int64_t now_ms = clock_now_ms();
    struct stop_order order = {
        .generation = told->generation,
        .signo = told->signal,
        .kill_ms = now_ms + told->grace,
        .keeps_store = told->keeps_store,
        .keeps_ranks = told->keeps_ranks,
        .rejoin_by_ms = now_ms + told->rejoin_within,
        .has_hung_rank = told->has_hung_rank,
        .hung_rank = told->hung_rank,
    };
    stop(tenant, &order, told->reason);
}

static void take_invitation(struct tenant *tenant, const Wire__Invite *invite) {
    if (invite->generation != tenant->tenancy.generation || tenant->tenancy.is_stopping)
        return;
    tenant->tenancy.is_invited = true;
    text_replace(&tenant->reset_cause, invite->reason);
    if (invite->within < NEVER)
        write_notice(tenant, invite->reason, clock_now_ms() + invite->within);
}

void tenant_stop_unasked(struct tenant *tenant, int signo, int64_t deadline_ms,
                         const char *reason) {
    int64_t kill_ms = MIN(deadline_ms, clock_now_ms() + tenant->job->spec->grace);
    if (tenancy_is_busy(&tenant->tenancy) || tenancy_warm(&tenant->tenancy) > 0)
        stop(tenant, &(struct stop_order){tenant->tenancy.generation, signo, kill_ms, true},
             reason);
}

void tenant_signal(struct tenant *tenant, int signo) {
    FOR_EACH (struct resident, resident, tenant->tenancy.residents)
        if (resident->state == RESIDENT_RUNNING && resident->local_rank >= 0)
            subprocess_signal(((struct occupant *)resident->process)->process, signo);
}

static void on_written(void *self) {
    struct tenant *tenant = self;
    g_clear_pointer(&tenant->write_watch, write_watch_free);
    tenant->saw_write = true;
    report_job(tenant);
}

static void watch_writes(struct tenant *tenant, int generation) {
    const Wire__JobSpec *spec = tenant->job->spec;
    if (generation != tenant->tenancy.generation || tenant->write_watch || tenant->saw_write)
        return;
    tenant->write_watch =
        write_watch_new(tenant->agent->base, spec->grow_after, spec->settle, on_written, tenant);
}

static uint64_t job_of(const Wire__Message *message) {
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_PREPARE:
        return message->prepare->job;
    case WIRE__MESSAGE__BODY_START:
        return message->start->job;
    case WIRE__MESSAGE__BODY_STOP:
        return message->stop->job;
    case WIRE__MESSAGE__BODY_SIGNAL:
        return message->signal->job;
    case WIRE__MESSAGE__BODY_WATCH_WRITES:
        return message->watch_writes->job;
    case WIRE__MESSAGE__BODY_INVITE:
        return message->invite->job;
    case WIRE__MESSAGE__BODY_SURVEY:
        return message->survey->job;
    case WIRE__MESSAGE__BODY_RELEASE:
        return message->release->job;
    default:
        return 0;
    }
}

static void obey(struct tenant *tenant, const Wire__Message *message) {
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_PREPARE:
        take_prepare(tenant, message->prepare);
        break;
    case WIRE__MESSAGE__BODY_START:
        take_start(tenant, message->start);
        break;
    case WIRE__MESSAGE__BODY_STOP:
        take_stop(tenant, message->stop);
        break;
    case WIRE__MESSAGE__BODY_INVITE:
        take_invitation(tenant, message->invite);
        break;
    case WIRE__MESSAGE__BODY_SURVEY:
        watchdog_survey(tenant, message->survey->serial);
        break;
    case WIRE__MESSAGE__BODY_SIGNAL:
        tenant_signal(tenant, message->signal->signal);
        break;
    case WIRE__MESSAGE__BODY_WATCH_WRITES:
        watch_writes(tenant, message->watch_writes->generation);
        break;
    default:
        if (tenancy_is_busy(&tenant->tenancy))
            log_line("job %u: killing ranks that it no longer wants", tenant->job->job_id);
        tenancy_release(&tenant->tenancy);
    }
    tenant_wake(tenant);
}

void tenants_obey(struct agent *agent, const Wire__Message *message) {
    uint64_t job = job_of(message);
    struct tenant *tenant = tenant_find(agent, job);
    if (!tenant && message->body_case == WIRE__MESSAGE__BODY_PREPARE && message->prepare->spec &&
        message->prepare->spec->n_argv > 0)
        tenant = tenant_new(agent, message->prepare);
    if (tenant && !tenant->tenancy.is_released)
        obey(tenant, message);
    else if (!tenant && message->body_case == WIRE__MESSAGE__BODY_RELEASE)
        report_released(agent, job);
}
