#include "cli/daemon.h"

#include <glib.h>
#include <signal.h>

#include "common/process.h"

struct event_base *daemon_loop_new(void) {
    descriptor_limit_raise();
    struct event_config *config = event_config_new();
    event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER | EVENT_BASE_FLAG_NO_CACHE_TIME);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    if (!base)
        g_error("cannot make an event loop");
    return base;
}

static void on_stop_signal(evutil_socket_t signo, short what, void *base) {
    event_base_loopbreak(base);
}

void daemon_run_until_stopped(struct event_base *base) {
    struct event *terminate = evsignal_new(base, SIGTERM, on_stop_signal, base);
    struct event *interrupt = evsignal_new(base, SIGINT, on_stop_signal, base);
    event_add(terminate, NULL);
    event_add(interrupt, NULL);
    event_base_dispatch(base);
    event_free(terminate);
    event_free(interrupt);
}

char *daemon_state_dir(const char *name) {
    return g_build_filename(g_get_user_state_dir(), "muster", name, NULL);
}
