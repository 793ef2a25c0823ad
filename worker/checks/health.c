#include "worker/checks/health.h"

#include "os/log.h"
#include "worker/checks/check.h"

struct health {
    struct agent_services *services;
    struct check *check;
    /* A request is answered only by a run that began after it. */
    uint32_t asked, begun, answered;
    char *fault;
};

static void on_begin(void *self) {
    struct health *health = self;
    health->begun = health->asked;
}

static void on_result(const struct check_result *result, void *self) {
    struct health *health = self;
    g_autofree char *before = g_steal_pointer(&health->fault);
    if (!result->has_passed)
        health->fault = g_strdup_printf("its health check %s%s%s", result->outcome,
                                        *result->last_line ? ": " : "", result->last_line);
    if (!before != !health->fault)
        log_line("%s", health->fault ?: "its health check passes again");
    health->answered = health->begun;
    local_host_changed(&health->services->host);
    services_wake(health->services);
    if (health->answered < health->asked)
        check_run_after(health->check, 0);
    else if (health->fault)
        check_run_after(health->check, health->services->options->health_interval_ms);
}

struct health *health_new(struct agent_services *services) {
    static const struct check_observer observer = {on_begin, on_result};
    struct health *health = g_new0(struct health, 1);
    health->services = services;
    health->check = check_new(services->base, services->supervisor, services->options->health_check,
                              services->options->health_timeout_ms, &observer, health);
    health_ask(health, 1);
    return health;
}

void health_free(struct health *health) {
    if (!health)
        return;
    check_free(health->check);
    g_free(health->fault);
    g_free(health);
}

void health_ask(struct health *health, uint32_t serial) {
    if (serial <= health->asked)
        return;
    health->asked = serial;
    check_run_after(health->check, 0);
}

void health_describe(const struct health *health, Wire__HostState *state) {
    state->checks_health = true;
    state->health_serial = health->answered;
    state->health_fault = empty_if_null(health->fault);
}
