/* --health-check: run at the start, when the coordinator asks, and for as long as it fails. */
#include "worker/check.h"
#include "worker/internal.h"

struct health {
    struct agent *agent;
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
    report_host(health->agent);
    if (health->answered < health->asked)
        check_run_after(health->check, 0);
    else if (health->fault)
        check_run_after(health->check, health->agent->options->health_interval_ms);
}

struct health *health_new(struct agent *agent) {
    static const struct check_observer observer = {on_begin, on_result};
    struct health *health = g_new0(struct health, 1);
    health->agent = agent;
    health->check = check_new(agent->base, agent->supervisor, agent->options->health_check,
                              agent->options->health_timeout_ms, &observer, health);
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
