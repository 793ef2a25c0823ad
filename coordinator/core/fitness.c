/* Whether a host should work: its health, its GPUs' faults, and drains. */
#include "common/text.h"
#include "coordinator/core/internal.h"

bool host_is_being_checked(const struct host *host) {
    return host->checks_health && host->health_answered < host->health_asked;
}

void host_check_health(struct core *core, struct host *host) {
    if (!host->checks_health)
        return;
    host->health_asked_ms = core->now_ms;
    host->health_asked = MAX(host->health_asked, host->health_answered) + 1;
    core_act(core, ACTION_CHECK_HEALTH, host, NULL)->serial = host->health_asked;
}

bool host_keeps_work(const struct host *host) {
    return host->is_listed && host->drain < DRAIN_NOW && !host->departure && !host->health_fault;
}

bool host_takes_work(const struct host *host) {
    return host->link == LINK_UP && host_keeps_work(host) && host->drain == DRAIN_NONE &&
           host->strays->len == 0 && !(host->checks_health && host->health_answered == 0);
}

int64_t host_deadline(const struct host *host) {
    return MIN(host->drain_deadline_ms, host->departure ? host->departure_ms : NEVER);
}

static void take_gpu_fault(struct core *core, struct host *host, struct host_gpu *gpu) {
    core_tell(core, NULL, "gpu_fault", "GPU %s of host %s is out: %s", gpu->id, host->name,
              gpu->fault);
    struct allocation *allocation = gpu->owner;
    if (!allocation)
        return;
    struct member *member = allocation_busy_member(allocation);
    if (member && !member->hardware_fault &&
        g_strv_contains((const char *const *)member->gpus, gpu->id))
        member->hardware_fault = g_strdup_printf("GPU %s: %s", gpu->id, gpu->fault);
    /* The job that had this GPU is the one to go short, not another on the host. */
    allocation->granted = MIN(allocation->granted, allocation_healthy_gpus(allocation) /
                                                       allocation->job->policy.gpus_per_rank);
}

static void take_gpus(struct core *core, struct host *host, const struct host_report *report) {
    for (size_t i = 0; i < MIN(host->gpu_count, report->gpu_count); i++) {
        struct host_gpu *gpu = &host->gpus[i];
        bool was_faulty = gpu->fault;
        gpu->memory_total = report->gpus[i].memory_total;
        gpu->memory_free = report->gpus[i].memory_free;
        text_replace(&gpu->fault, report->gpus[i].fault);
        if (was_faulty != (gpu->fault != NULL))
            core_reallocate(core);
        if (gpu->fault && !was_faulty)
            take_gpu_fault(core, host, gpu);
    }
}

static void take_health(struct core *core, struct host *host, const struct host_report *report) {
    if (report->health_fault && !host->health_fault)
        core_tell(core, NULL, "host_unhealthy", "host %s is unhealthy: %s", host->name,
                  report->health_fault);
    else if (!report->health_fault && host->health_fault &&
             (report->health_serial > 0 || !report->checks_health))
        core_tell(core, NULL, "host_healthy", "host %s is healthy again", host->name);
    if (!report->health_fault != !host->health_fault ||
        report->health_serial != host->health_answered)
        core_reallocate(core);
    host->checks_health = report->checks_health;
    host->health_answered = report->health_serial;
    text_replace(&host->health_fault, report->health_fault);
}

void core_host_report(struct core *core, struct host *host, const struct host_report *report) {
    take_gpus(core, host, report);
    take_health(core, host, report);
    int64_t departure_ms = MIN(core->now_ms + report->departs_in_ms, NEVER);
    if (g_strcmp0(report->departure, host->departure) == 0) {
        if (host->departure && departure_ms < host->departure_ms) {
            host->departure_ms = departure_ms;
            core_reallocate(core);
        }
        return;
    }
    text_replace(&host->departure, report->departure);
    host->departure_ms = departure_ms;
    if (host->departure)
        core_tell(core, NULL, "host_draining", "host %s %s", host->name, host->departure);
    core_reallocate(core);
}

static void rehearse_loss(struct core *core, struct host *host) {
    FOR_EACH (struct allocation, allocation, host->allocations) {
        struct member *member = allocation_busy_member(allocation);
        if (!member || member->loss)
            continue;
        member->loss = g_strdup("was lost: removed by muster chaos");
        member->is_excused = true;
    }
}

void core_drain(struct core *core, struct host *host, enum drain_mode mode, int64_t within_ms) {
    host->drain = mode;
    host->drain_is_rehearsal = false;
    core_act(core, ACTION_HOST_CHANGED, host, NULL);
    host->drain_deadline_ms = MIN(core->now_ms + within_ms, NEVER);
    core_tell(core, NULL, "host_draining", "host %s is being drained", host->name);
    if (mode == DRAIN_ABRUPTLY)
        rehearse_loss(core, host);
    core_reallocate(core);
}

static void lift_drain(struct core *core, struct host *host) {
    host->drain = DRAIN_NONE;
    host->drain_deadline_ms = NEVER;
    core_act(core, ACTION_HOST_CHANGED, host, NULL);
    core_tell(core, NULL, "host_undrained", "host %s was undrained", host->name);
    core_reallocate(core);
}

void core_undrain(struct core *core, struct host *host) {
    FOR_EACH (struct allocation, allocation, host->allocations)
        allocation_retry(allocation);
    core_act(core, ACTION_CLEAR_FAULTS, host, NULL);
    if (host->health_fault)
        host_check_health(core, host);
    lift_drain(core, host);
}

void core_rehearse(struct core *core, struct host *host, enum drain_mode mode) {
    if (host->drain && !host->drain_is_rehearsal)
        return;
    if (mode == DRAIN_NONE)
        lift_drain(core, host);
    else
        core_drain(core, host, mode, mode == DRAIN_ABRUPTLY ? 0 : NEVER);
    host->drain_is_rehearsal = true;
}
