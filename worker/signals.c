#include "worker/signals.h"

#include "common/each.h"
#include "os/clock.h"
#include "worker/core/shutdown.h"
#include "worker/orders.h"

static bool is_user_signal(int signo) {
    return signo == SIGUSR1 || signo == SIGUSR2;
}

static void on_signal(evutil_socket_t signo, short what, void *self) {
    struct agent_services *services = self;
    const struct agent_options *options = services->options;
    if (!is_user_signal(signo) || signo == options->drain_signal ||
        (options->stop_signals && sigismember(options->stop_signals, signo))) {
        shutdown_signalled(&services->host, clock_now_ms(), signo);
        services_wake(services);
        return;
    }
    FOR_EACH (struct local_job, job, services->host.jobs)
        orders_signal(job, signo, true);
}

static bool is_watched(const struct agent_options *options, int signo) {
    struct sigaction inherited = {0};
    sigaction(signo, NULL, &inherited);
    if (is_user_signal(signo))
        return true;
    if (options->stop_signals)
        return sigismember(options->stop_signals, signo) == 1 &&
               (signo != SIGHUP || inherited.sa_handler != SIG_IGN);
    return !options->is_embedded &&
           (signo == options->drain_signal || signo == SIGTERM || signo == SIGINT ||
            (signo == SIGHUP && inherited.sa_handler != SIG_IGN));
}

GPtrArray *signals_watch(struct agent_services *services) {
    GPtrArray *watches = g_ptr_array_new_with_free_func((GDestroyNotify)event_free);
    for (int signo = 1; signo < NSIG; signo++) {
        if (!is_watched(services->options, signo))
            continue;
        struct event *watch = evsignal_new(services->base, signo, on_signal, services);
        event_add(watch, NULL);
        g_ptr_array_add(watches, watch);
    }
    return watches;
}
