/* Signals to the agent, and its way out: announce, let the ranks save, say farewell, exit. */
#include <signal.h>

#include "common/signal_name.h"
#include "common/text.h"
#include "worker/dedicated_job.h"
#include "worker/exec/exit_notifier.h"
#include "worker/internal.h"

/* The coordinator stops all of a job's ranks together. If it does not, we stop our own. */
#define STOP_WAIT_MS SECOND_MS
/* For the last output to be taken, and for killed ranks to be gone. */
#define LAST_WAIT_MS (5 * SECOND_MS)
/* Under a wrapper such as timeout(1), a node's signal comes twice: to it and to its group. */
#define ECHO_MS 200

struct departure {
    struct agent *agent;
    char *reason;
    int64_t deadline_ms;
    bool is_leaving, has_said_farewell;
    int signo; /* That it is leaving on, or 0. */
    int64_t exit_by_ms, echo_ends_ms;
    struct event *stop_timer, *step;
    GPtrArray *signals;
};

static void stop_ranks(evutil_socket_t fd, short what, void *self) {
    struct departure *departure = self;
    g_autofree char *reason =
        g_strdup_printf("host %s %s", departure->agent->options->name, departure->reason);
    bool is_overdue = clock_now_ms() >= departure->deadline_ms;
    FOR_EACH (struct tenant, tenant, departure->agent->tenants)
        if (is_overdue || !tenant->tenancy.is_invited)
            tenant_stop_unasked(tenant, tenant->job->spec->notice_signal, departure->deadline_ms,
                                reason);
}

void departure_announce(struct departure *departure, const char *reason, int64_t deadline_ms) {
    struct agent *agent = departure->agent;
    text_replace(&departure->reason, reason);
    departure->deadline_ms = MIN(departure->deadline_ms, deadline_ms);
    supervisor_set_lease(agent->supervisor, agent_kill_time(agent));
    log_line("host %s %s", agent->options->name, reason);
    report_host(agent);
    timer_after(departure->stop_timer, uplink_link(agent->uplink) ? STOP_WAIT_MS : 0);
}

/* Until the coordinator hears of the withdrawal, it takes the deadline for the lease's end. */
static bool still_binds(const struct agent *agent, int64_t deadline_ms) {
    bool may_have_ranks = clock_now_ms() < deadline_ms;
    FOR_EACH (struct tenant, tenant, agent->tenants)
        may_have_ranks |= tenancy_is_busy(&tenant->tenancy);
    return may_have_ranks && deadline_ms < agent->lease_end_ms;
}

void departure_call_off(struct departure *departure) {
    if (departure->is_leaving)
        return;
    g_clear_pointer(&departure->reason, g_free);
    struct agent *agent = departure->agent;
    int64_t deadline_ms = departure->deadline_ms;
    departure->deadline_ms = NEVER;
    evtimer_del(departure->stop_timer);
    log_line("host %s stays after all", agent->options->name);
    report_host(agent);
    if (still_binds(agent, deadline_ms))
        uplink_cut_lease(agent->uplink, deadline_ms);
    supervisor_set_lease(agent->supervisor, agent_kill_time(agent));
}

int64_t departure_deadline(const struct departure *departure) {
    return departure->deadline_ms;
}

void departure_describe(const struct departure *departure, Wire__HostState *state) {
    state->departure = empty_if_null(departure->reason);
    state->departs_in =
        departure->deadline_ms == NEVER ? NEVER : MAX(departure->deadline_ms - clock_now_ms(), 0);
}

static void send_farewell(struct departure *departure) {
    struct agent *agent = departure->agent;
    FOR_EACH (struct tenant, tenant, agent->tenants)
        report_job(tenant);
    Wire__Farewell farewell = WIRE__FAREWELL__INIT;
    farewell.name = (char *)agent->options->name;
    farewell.incarnation = agent->incarnation;
    farewell.was_planned = true;
    uplink_send(agent->uplink, &farewell.base);
    departure->has_said_farewell = true;
}

/* Other hosts' ranks may need our store while they save. The coordinator hangs up on a farewell. */
static void on_step(evutil_socket_t fd, short what, void *self) {
    struct departure *departure = self;
    struct agent *agent = departure->agent;
    bool has_ranks = false, is_needed = false;
    FOR_EACH (struct tenant, tenant, agent->tenants) {
        has_ranks |= tenancy_is_busy(&tenant->tenancy);
        is_needed |= tenant->store || !outbox_has_delivered(agent->outbox, tenant->last_output);
    }
    if ((!has_ranks && !uplink_link(agent->uplink)) || clock_now_ms() >= departure->exit_by_ms) {
        if (!departure->has_said_farewell && agent->tenants->len > 0 && !agent->node)
            exit_notifier_leave_behind(g_steal_pointer(&agent->exit_notifier));
        event_base_loopbreak(agent->base);
        return;
    }
    if (!has_ranks && !is_needed && !departure->has_said_farewell) {
        send_farewell(departure);
        departure->exit_by_ms = MIN(departure->exit_by_ms, clock_now_ms() + STOP_WAIT_MS);
    }
    timer_at(departure->step, departure->exit_by_ms);
}

void departure_reconsider(struct departure *departure) {
    if (departure->is_leaving)
        event_active(departure->step, EV_TIMEOUT, 0);
}

void departure_slip_away(struct departure *departure, int64_t within_ms) {
    if (!departure->is_leaving)
        departure->exit_by_ms = clock_now_ms() + within_ms;
    departure->is_leaving = true;
    departure_reconsider(departure);
}

int departure_notice_signal(const struct departure *departure, int usual) {
    return departure->agent->node && departure->signo && usual != SIGKILL ? departure->signo
                                                                          : usual;
}

/* Returns the longest grace. */
static int64_t expect_signals(const struct agent *agent) {
    int64_t grace_ms = 0;
    FOR_EACH (struct tenant, tenant, agent->tenants) {
        tenant->tenancy.expects_signals = true;
        grace_ms = MAX(grace_ms, tenant->job->spec->grace);
    }
    return grace_ms;
}

void departure_begin(struct departure *departure, int signo) {
    if (departure->is_leaving)
        return;
    int64_t grace_ms = expect_signals(departure->agent);
    g_autofree char *reason = g_strdup_printf("is leaving on %s", signal_format(signo).text);
    departure->signo = signo;
    departure_announce(departure, reason, NEVER);
    departure->exit_by_ms = clock_now_ms() + STOP_WAIT_MS + grace_ms + LAST_WAIT_MS;
    departure->is_leaving = true;
    departure_reconsider(departure);
}

static void hurry(struct departure *departure) {
    expect_signals(departure->agent);
    log_line("a second signal: killing the ranks");
    if (!departure->reason)
        departure->reason = g_strdup("is leaving");
    departure->deadline_ms = clock_now_ms();
    stop_ranks(-1, 0, departure);
    departure->exit_by_ms = MIN(departure->exit_by_ms, clock_now_ms() + STOP_WAIT_MS);
    departure_reconsider(departure);
}

static void leave(struct departure *departure, int signo) {
    if (!departure->is_leaving) {
        departure_begin(departure, signo);
        departure->echo_ends_ms = departure->agent->node ? clock_now_ms() + ECHO_MS : 0;
    } else if (clock_now_ms() >= departure->echo_ends_ms) {
        hurry(departure);
    }
}

static void on_signal(evutil_socket_t signo, short what, void *self) {
    struct departure *departure = self;
    const struct agent_options *options = departure->agent->options;
    if ((signo != SIGUSR1 && signo != SIGUSR2) || signo == options->drain_signal ||
        (options->dedicated_job && sigismember(&options->dedicated_job->stop_signals, signo))) {
        leave(departure, signo);
        return;
    }
    FOR_EACH (struct tenant, tenant, departure->agent->tenants)
        tenant_signal(tenant, signo);
}

static bool is_heeded(const struct agent_options *options, int signo) {
    struct sigaction inherited = {0};
    sigaction(signo, NULL, &inherited);
    if (signo == SIGUSR1 || signo == SIGUSR2)
        return true;
    if (options->dedicated_job)
        return sigismember(&options->dedicated_job->stop_signals, signo) == 1 &&
               (signo != SIGHUP || inherited.sa_handler != SIG_IGN);
    return !options->is_embedded &&
           (signo == options->drain_signal || signo == SIGTERM || signo == SIGINT ||
            (signo == SIGHUP && inherited.sa_handler != SIG_IGN));
}

struct departure *departure_new(struct agent *agent) {
    struct departure *departure = g_new(struct departure, 1);
    *departure = (struct departure){
        agent,
        .deadline_ms = NEVER,
        .stop_timer = evtimer_new(agent->base, stop_ranks, departure),
        .step = evtimer_new(agent->base, on_step, departure),
        .signals = g_ptr_array_new_with_free_func((GDestroyNotify)event_free),
    };
    for (int signo = 1; signo < NSIG; signo++) {
        if (!is_heeded(agent->options, signo))
            continue;
        struct event *watch = evsignal_new(agent->base, signo, on_signal, departure);
        event_add(watch, NULL);
        g_ptr_array_add(departure->signals, watch);
    }
    return departure;
}

void departure_free(struct departure *departure) {
    if (!departure)
        return;
    g_ptr_array_unref(departure->signals);
    event_free(departure->stop_timer);
    event_free(departure->step);
    g_free(departure->reason);
    g_free(departure);
}
