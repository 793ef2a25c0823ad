/* One job on this host: feeds orders to its tenancy, and carries out the effects. */
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>

#include "common/process.h"
#include "common/text.h"
#include "store/service.h"
#include "worker/environment.h"
#include "worker/internal.h"
#include "worker/machine/limits.h"
#include "worker/machine/write_watch.h"

struct tenant *tenant_find(const struct agent *agent, uint64_t job) {
    FOR_EACH (struct tenant, tenant, agent->tenants)
        if (tenant->job->job == job)
            return tenant;
    return NULL;
}

static int start_store(struct tenant *tenant, struct muster_error *err) {
    const Wire__Start *start = tenant->start;
    struct endpoint endpoint;
    int fd = endpoint_listen_as(start->address, &endpoint, err);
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

static void send_released(struct agent *agent, uint64_t job) {
    Wire__Released released = WIRE__RELEASED__INIT;
    released.job = job;
    uplink_send(agent->uplink, &released.base);
}

static void rest(struct tenant *tenant, int64_t wake_ms) {
    struct agent *agent = tenant->agent;
    timer_at(tenant->step, wake_ms);
    if (tenant->tenancy.is_released && tenant->tenancy.residents->len == 0 &&
        outbox_has_delivered(agent->outbox, tenant->last_output)) {
        send_released(agent, tenant->job->job);
        g_ptr_array_remove(agent->tenants, tenant);
    }
    departure_reconsider(agent->departure);
}

static void on_step(evutil_socket_t fd, short what, void *self) {
    struct tenant *tenant = self;
    for (;;) {
        struct effect effect = tenancy_next(&tenant->tenancy, clock_now_ms());
        switch (effect.kind) {
        case EFFECT_NONE:
            rest(tenant, effect.wake_ms);
            return;
        case EFFECT_SPAWN:
            occupant_spawn(tenant, effect.resident);
            break;
        case EFFECT_PLACE:
            occupant_place(effect.resident);
            break;
        case EFFECT_NOTICE:
            occupant_notice(effect.resident);
            break;
        case EFFECT_KILL:
            occupant_kill(effect.resident);
            break;
        case EFFECT_FORGET:
            occupant_free(effect.resident);
            break;
        case EFFECT_OPEN_STORE:
            open_store(tenant);
            break;
        case EFFECT_CLOSE_STORE:
            g_clear_pointer(&tenant->store, store_service_stop);
            break;
        case EFFECT_REPORT:
            report_job(tenant);
            timer_after(tenant->step, 0); /* The loop sends it meanwhile. */
            return;
        }
    }
}

void tenant_wake(struct tenant *tenant) {
    event_active(tenant->step, EV_TIMEOUT, 0);
}

static struct tenant *tenant_new(struct agent *agent, const Wire__Prepare *prepare) {
    struct tenant *tenant = g_new0(struct tenant, 1);
    tenant->agent = agent;
    tenant->job = message_copy(&prepare->base);
    tenant->dir = g_strdup_printf("%s/%016" PRIx64, agent->jobs_dir, prepare->job);
    tenant->notice_file = g_build_filename(tenant->dir, "notice.json", NULL);
    tenant->argv = message_strings(prepare->spec->argv, prepare->spec->n_argv);
    tenant->env = environment_for_job(prepare, agent->options->name, tenant->notice_file);
    tenant->step = evtimer_new(agent->base, on_step, tenant);
    tenancy_init(&tenant->tenancy);
    if (g_mkdir_with_parents(tenant->dir, 0700) < 0)
        log_line("cannot make %s: %m; job %u gets no notice or error files", tenant->dir,
                 prepare->job_id);
    g_ptr_array_add(agent->tenants, tenant);
    return tenant;
}

void tenant_free(void *self) {
    struct tenant *tenant = self;
    FOR_EACH (struct resident, resident, tenant->tenancy.residents)
        occupant_free(resident);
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
    g_free(tenant);
}

static void take_start(struct tenant *tenant, const Wire__Start *start) {
    if (start->slots < 1 ||
        !tenancy_start(&tenant->tenancy, start->generation, start->slots, start->store_port == 0))
        return;
    if (!tenant->start || !g_str_equal(tenant->start->address, start->address)) {
        g_free(tenant->interface);
        tenant->interface = address_interface(start->address);
    }
    g_clear_pointer(&tenant->start, message_free);
    g_clear_pointer(&tenant->store, store_service_stop);
    g_clear_pointer(&tenant->write_watch, write_watch_free);
    tenant->start = message_copy(&start->base);
    tenant->store_port = (uint16_t)start->store_port;
    tenant->saw_write = false;
    tenant->oom_kills_before = limits_oom_kills("/");
    unlink(tenant->notice_file);
    log_line("job %u: starting %d rank%s of %d, from rank %d, in generation %d",
             tenant->job->job_id, start->slots, plural(start->slots), start->world_size,
             start->first_rank, start->generation);
}

static void write_notice(const struct tenant *tenant, const char *reason) {
    int64_t deadline_ms = clock_to_wall_ms(tenant->tenancy.kill_ms);
    g_autofree char *valid = g_utf8_make_valid(reason, -1);
    json_auto_t *notice = json_pack(
        "{s:s, s:s, s:f, s:i}", "reason", valid, "deadline", timestamp_format(deadline_ms).text,
        "deadline_unix", (double)deadline_ms / 1000, "generation", tenant->tenancy.generation);
    g_autofree char *text = json_dumps(notice, JSON_REAL_PRECISION(13));
    /* Replaced whole, but not synced: a stop waits for no disk. */
    g_autofree char *draft = g_strconcat(tenant->notice_file, ".new", NULL);
    if (g_file_set_contents_full(draft, text, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL))
        rename(draft, tenant->notice_file);
}

static void stop(struct tenant *tenant, int generation, int signo, int64_t kill_ms,
                 bool keeps_store, const char *reason) {
    bool was_stopping = tenant->tenancy.is_stopping;
    if (tenancy_stop(&tenant->tenancy, generation, signo, kill_ms, keeps_store) &&
        tenancy_is_busy(&tenant->tenancy)) {
        write_notice(tenant, reason);
        if (!was_stopping)
            log_line("job %u: stopping its ranks: %s", tenant->job->job_id, reason);
    }
    tenant_wake(tenant);
}

void tenant_stop_unasked(struct tenant *tenant, int signo, int64_t deadline_ms,
                         const char *reason) {
    int64_t kill_ms = MIN(deadline_ms, clock_now_ms() + tenant->job->spec->grace);
    if (tenancy_is_busy(&tenant->tenancy))
        stop(tenant, tenant->tenancy.generation, signo, kill_ms, true, reason);
}

void tenant_signal(struct tenant *tenant, int signo) {
    FOR_EACH (struct resident, resident, tenant->tenancy.residents)
        if (resident->state == RESIDENT_RUNNING)
            occupant_signal(resident, signo);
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
    case WIRE__MESSAGE__BODY_RELEASE:
        return message->release->job;
    default:
        return 0;
    }
}

static void obey(struct tenant *tenant, const Wire__Message *message) {
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_PREPARE:
        tenancy_prepare(&tenant->tenancy, message->prepare->serial, message->prepare->slots);
        break;
    case WIRE__MESSAGE__BODY_START:
        take_start(tenant, message->start);
        break;
    case WIRE__MESSAGE__BODY_STOP:
        stop(tenant, message->stop->generation, message->stop->signal,
             clock_now_ms() + message->stop->grace, message->stop->keeps_store,
             message->stop->reason);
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
        send_released(agent, job);
}
