#include "coordinator/core/health/host_health.h"

#include "common/duration.h"
#include "common/text.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/event.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/report.h"
#include "coordinator/core/model/state.h"

void host_check_health(struct core *core, struct host *host) {
    if (!host->checks_health)
        return;
    host->health_asked_ms = core->now_ms;
    host->health_asked = MAX(host->health_asked, host->health_answered) + 1;
    core_add_action(core, ACTION_CHECK_HEALTH, host, NULL)->serial = host->health_asked;
}

static void take_gpu_fault(struct core *core, struct host *host, struct host_gpu *gpu) {
    core_add_event(core, NULL, EVENT_GPU_FAULT, "GPU %s of host %s is out: %s", gpu->id, host->name,
                   gpu->fault);
    struct allocation *allocation = gpu->owner;
    if (!allocation)
        return;
    struct node *node = allocation_busy_node(allocation);
    if (node && !node->hardware_fault && g_strv_contains((const char *const *)node->gpus, gpu->id))
        node->hardware_fault = g_strdup_printf("GPU %s: %s", gpu->id, gpu->fault);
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
        gpu->socket = report->gpus[i].socket;
        gpu->numa_node = report->gpus[i].numa_node;
        gpu->pci_switch = report->gpus[i].pci_switch;
        text_replace(&gpu->fault, report->gpus[i].fault);
        if (was_faulty != (gpu->fault != NULL))
            core_reallocate(core);
        if (gpu->fault && !was_faulty)
            take_gpu_fault(core, host, gpu);
    }
}

static void take_health(struct core *core, struct host *host, const struct host_report *report) {
    if (report->health_fault && !host->health_fault)
        core_add_event(core, NULL, EVENT_HOST_UNHEALTHY, "host %s is unhealthy: %s", host->name,
                       report->health_fault);
    else if (!report->health_fault && host->health_fault &&
             (report->health_serial > 0 || !report->checks_health))
        core_add_event(core, NULL, EVENT_HOST_HEALTHY, "host %s is healthy again", host->name);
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
    int64_t shutdown_ms = MIN(core->now_ms + report->shutdown_in_ms, NEVER);
    if (g_strcmp0(report->shutdown_reason, host->shutdown_reason) == 0) {
        if (host->shutdown_reason && shutdown_ms < host->shutdown_ms) {
            host->shutdown_ms = shutdown_ms;
            core_reallocate(core);
        }
        return;
    }
    text_replace(&host->shutdown_reason, report->shutdown_reason);
    host->shutdown_ms = shutdown_ms;
    if (host->shutdown_reason)
        core_add_event(core, NULL, EVENT_HOST_DRAINING, "host %s %s", host->name,
                       host->shutdown_reason);
    core_reallocate(core);
}
