/* --preemption-check: exit 0 means that the host is about to be taken away. */
#include "worker/check.h"
#include "worker/internal.h"

#define TIMEOUT_MS (10 * SECOND_MS)
/* The shortest warning that the large clouds give. */
#define DEFAULT_WARNING_MS (30 * SECOND_MS)
/* A countdown in whole seconds moves the deadline by this much from one run to the next. */
#define JITTER_MS SECOND_MS

struct preemption {
    struct agent *agent;
    struct check *check;
    int64_t deadline_ms; /* NEVER while there is no warning. */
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

/* A deadline only ever comes nearer, since a check may print the same "2m" each time. */
static void take_warning(struct preemption *preemption, const char *line) {
    int64_t left_ms = time_left_ms(line);
    if (left_ms == NEVER && preemption->deadline_ms == NEVER) {
        if (*line)
            log_line("--preemption-check printed '%s', which is no duration and no RFC 3339 time",
                     line);
        left_ms = DEFAULT_WARNING_MS;
    }
    if (left_ms == NEVER || clock_now_ms() + left_ms + JITTER_MS >= preemption->deadline_ms)
        return;
    preemption->deadline_ms = clock_now_ms() + left_ms;
    departure_announce(preemption->agent->departure, "is being preempted", preemption->deadline_ms);
}

static void on_result(const struct check_result *result, void *self) {
    struct preemption *preemption = self;
    struct agent *agent = preemption->agent;
    if (result->is_broken) {
        log_throttled(&preemption->complaints, "--preemption-check %s%s%s", result->outcome,
                      *result->last_line ? ": " : "", result->last_line);
    } else if (result->has_passed) {
        take_warning(preemption, result->last_line);
    } else if (clock_now_ms() >= preemption->deadline_ms) {
        preemption->deadline_ms = NEVER;
        departure_call_off(agent->departure);
    }
    check_run_after(preemption->check, agent->options->preemption_interval_ms);
}

struct preemption *preemption_new(struct agent *agent) {
    static const struct check_observer observer = {.on_result = on_result};
    struct preemption *preemption = g_new(struct preemption, 1);
    *preemption = (struct preemption){
        agent,
        check_new(agent->base, agent->supervisor, agent->options->preemption_check, TIMEOUT_MS,
                  &observer, preemption),
        .deadline_ms = NEVER,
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
