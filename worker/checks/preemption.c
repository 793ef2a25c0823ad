#include "worker/checks/preemption.h"

#include "os/clock.h"
#include "os/log.h"
#include "worker/checks/check.h"
#include "worker/core/shutdown.h"

#define TIMEOUT_MS (10 * SECOND_MS)

struct preemption {
    struct agent_services *services;
    struct check *check;
    struct log_throttle complaints;
};

/* The check may print how long is left, or when the time is up. NEVER if it did neither. */
static int64_t time_left_ms(const char *line) {
    struct muster_error err;
    int64_t left_ms;
    if (duration_parse(line, &left_ms, &err) == 0)
        return left_ms;
    g_autoptr(GDateTime) moment = g_date_time_new_from_iso8601(line, NULL);
    if (moment)
        return MAX(g_date_time_to_unix(moment) * SECOND_MS - clock_read_ms(CLOCK_REALTIME), 0);
    return NEVER;
}

static void take_warning(struct local_host *host, const char *line) {
    int64_t left_ms = time_left_ms(line);
    if (left_ms == NEVER && *line && host->shutdown.warning_ms == NEVER)
        log_line(
            "--preemption-check printed '%s', which is neither a duration nor an RFC 3339 time",
            line);
    shutdown_warned(host, clock_now_ms(), left_ms);
}

static void on_result(const struct check_result *result, void *self) {
    struct preemption *preemption = self;
    struct agent_services *services = preemption->services;
    if (result->is_broken) {
        log_throttled(&preemption->complaints, "--preemption-check %s%s%s", result->outcome,
                      *result->last_line ? ": " : "", result->last_line);
    } else if (result->has_passed) {
        take_warning(&services->host, result->last_line);
    } else {
        shutdown_not_warned(&services->host, clock_now_ms());
    }
    services_wake(services);
    check_run_after(preemption->check, services->options->preemption_interval_ms);
}

struct preemption *preemption_new(struct agent_services *services) {
    static const struct check_observer observer = {.on_result = on_result};
    struct preemption *preemption = g_new(struct preemption, 1);
    *preemption = (struct preemption){
        services,
        check_new(services->base, services->supervisor, services->options->preemption_check,
                  TIMEOUT_MS, &observer, preemption),
    };
    check_run_after(preemption->check, 0);
    return preemption;
}

void preemption_free(struct preemption *preemption) {
    if (!preemption)
        return;
    check_free(preemption->check);
    g_free(preemption);
}
