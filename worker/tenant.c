/* One job on this host: carries out the effects of its tenancy. */
#include <errno.h>
#include <inttypes.h>

#include "os/files.h"
#include "os/socket.h"
#include "store/service.h"
#include "worker/horovod/horovod.h"
#include "worker/machine/write_watch.h"
#include "worker/occupant.h"
#include "worker/rank/environment.h"
#include "worker/warm/preloader.h"
#include "worker/warm/warm_start.h"

struct tenant *tenant_find(const struct agent *agent, uint64_t job) {
    FOR_EACH (struct tenant, tenant, agent->tenants)
        if (tenant->job->job == job)
            return tenant;
    return NULL;
}

static int start_store(struct tenant *tenant, struct muster_error *err) {
    const Wire__Start *start = tenant->start;
    const struct dedicated_job *own = tenant->agent->options->dedicated_job;
    struct endpoint endpoint = {.port = own ? own->store_port : 0};
    g_strlcpy(endpoint.host, start->address, sizeof endpoint.host);
    int fd = endpoint.port ? endpoint_listen(&endpoint, err)
                           : endpoint_listen_as(start->address, &endpoint, err);
    if (fd < 0)
        return fd;
    g_autoptr(GStrvBuilder) clients = g_strv_builder_new();
    for (size_t i = 0; i < start->n_store_clients; i++)
        g_strv_builder_add(clients, start->store_clients[i]);
    if (tenant->agent->options->store_allow)
        g_strv_builder_addv(clients, (const char **)tenant->agent->options->store_allow);
    g_auto(GStrv) allowed = g_strv_builder_end(clients);
    tenant->store = store_service_start(fd, allowed, err);
    tenant->store_port = endpoint.port;
    return tenant->store ? 0 : -EIO;
}

static void open_store(struct tenant *tenant) {
    struct muster_error err;
    int r = start_store(tenant, &err);
    if (r == 0)
        return;
    muster_error_prepend(&err, "cannot open the store");
    tenancy_spawn_failed(&tenant->tenancy, NULL, err.message, 0);
}

static void rest(struct tenant *tenant, int64_t wake_ms) {
    struct agent *agent = tenant->agent;
    timer_at(tenant->step, wake_ms);
    if (tenant->tenancy.is_released && warm_start_end(tenant) &&
        tenant->tenancy.residents->len == 0 &&
        outbox_has_delivered(agent->outbox, tenant->last_output)) {
        report_released(agent, tenant->job->job);
        g_ptr_array_remove(agent->tenants, tenant);
    }
    departure_reconsider(agent->departure);
}

/* Other jobs may be waiting for its GPUs. */
static void forget(struct occupant *occupant) {
    if (occupant->resident->gpus && *occupant->resident->gpus)
        FOR_EACH (struct tenant, other, occupant->tenant->agent->tenants)
            if (other != occupant->tenant)
                tenant_wake(other);
    occupant_free(occupant);
}

static void act_on_occupant(enum effect_kind kind, struct occupant *occupant) {
    switch (kind) {
    case EFFECT_BEGIN:
        occupant_begin(occupant);
        break;
    case EFFECT_ADMIT:
        member_admit(occupant);
        break;
    case EFFECT_INVITE:
    case EFFECT_ABORT:
        member_reset(occupant, kind == EFFECT_ABORT);
        break;
    case EFFECT_DISMISS:
        member_dismiss(occupant);
        break;
    case EFFECT_NOTICE:
        occupant_notice(occupant);
        break;
    case EFFECT_AUTOPSY:
        occupant_autopsy(occupant);
        break;
    case EFFECT_KILL:
        occupant_kill(occupant);
        break;
    default:
        forget(occupant);
    }
}

static void on_step(evutil_socket_t fd, short what, void *self) {
    struct tenant *tenant = self;
    for (;;) {
        struct effect effect = tenancy_next(&tenant->tenancy, clock_now_ms());
        switch (effect.kind) {
        case EFFECT_NONE:
            if (tenant->job->spec->horovod && horovod_review(tenant))
                break;
            rest(tenant, effect.wake_ms);
            return;
        case EFFECT_SPAWN:
            occupant_spawn(tenant, effect.resident);
            break;
        case EFFECT_OPEN_STORE:
            open_store(tenant);
            break;
        case EFFECT_CLOSE_STORE:
            g_clear_pointer(&tenant->store, store_service_stop);
            break;
        case EFFECT_REPORT_HOST:
            report_host(tenant->agent);
            break;
        case EFFECT_REPORT:
            report_job(tenant);
            timer_after(tenant->step, 0); /* The loop sends it meanwhile. */
            return;
        default:
            act_on_occupant(effect.kind, effect.resident->process);
        }
    }
}

void tenant_wake(struct tenant *tenant) {
    event_active(tenant->step, EV_TIMEOUT, 0);
}

struct tenant *tenant_new(struct agent *agent, const Wire__Prepare *prepare) {
    struct tenant *tenant = g_new0(struct tenant, 1);
    tenant->agent = agent;
    tenant->job = message_copy(&prepare->base);
    tenant->dir = g_strdup_printf("%s/%016" PRIx64, agent->jobs_dir, prepare->job);
    tenant->notice_file = g_build_filename(tenant->dir, "notice.json", NULL);
    tenant->argv = message_strings(prepare->spec->argv, prepare->spec->n_argv);
    tenant->env = environment_for_job(prepare, agent->options->name, tenant->notice_file);
    tenant->step = evtimer_new(agent->base, on_step, tenant);
    tenancy_init(&tenant->tenancy, agent->taken_gpus);
    tenant->tenancy.startup_timeout_ms = prepare->spec->startup_timeout;
    int r = folder_make(tenant->dir);
    if (r < 0)
        log_line("cannot make %s: %s; job %u gets no notice or error files", tenant->dir,
                 g_strerror(-r), prepare->job_id);
    if (prepare->spec->horovod)
        horovod_prepare(tenant);
    g_ptr_array_add(agent->tenants, tenant);
    return tenant;
}

void tenant_free(void *self) {
    struct tenant *tenant = self;
    FOR_EACH (struct resident, resident, tenant->tenancy.residents)
        occupant_free(resident->process);
    preloader_free(tenant->preloader);
    watchdog_clear(tenant);
    tenancy_clear(&tenant->tenancy);
    store_service_stop(tenant->store);
    g_clear_pointer(&tenant->write_watch, write_watch_free);
    event_free(tenant->step);
    remove_tree(tenant->dir);
    g_clear_pointer(&tenant->start, message_free);
    message_free(tenant->job);
    g_strfreev(tenant->argv);
    g_strfreev(tenant->env);
    g_free(tenant->dir);
    g_free(tenant->notice_file);
    g_free(tenant->interface);
    g_free(tenant->reset_cause);
    g_free(tenant);
}
