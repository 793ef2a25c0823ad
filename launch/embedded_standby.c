#include "launch/embedded_standby.h"

#include <unistd.h>

#include "launch/daemon.h"
#include "os/clock.h"

#define LOOK_MS 10

struct standby {
    struct candidate *candidate;
    struct event *look;
    int64_t give_up_ms;
    bool has_led, has_reported;
    void (*report)(const char *failure, void *context);
    void *context;
};

static void on_role(struct coordinator *leading, void *self) {
    ((struct standby *)self)->has_led = true;
}

static void on_look(evutil_socket_t fd, short what, void *self) {
    struct standby *standby = self;
    standby->has_reported = standby->has_led || candidate_status(standby->candidate)->has_leader;
    if (standby->has_reported)
        standby->report(NULL, standby->context);
    else if (clock_now_ms() >= standby->give_up_ms)
        event_base_loopbreak(event_get_base(standby->look));
    else
        timer_after(standby->look, LOOK_MS);
}

static void on_command_done(evutil_socket_t fd, short what, void *base) {
    event_base_loopbreak(base);
}

static void run(struct standby *standby, struct event_base *base) {
    struct event *done = event_new(base, STDIN_FILENO, EV_READ, on_command_done, base);
    event_add(done, NULL);
    timer_after(standby->look, LOOK_MS);
    daemon_run_until_stopped(base);
    event_free(done);
    evtimer_del(standby->look);
    if (!standby->has_reported)
        standby->report(candidate_failure(standby->candidate)
                            ?: candidate_status(standby->candidate)->reason,
                        standby->context);
    if (candidate_hand_over(standby->candidate))
        daemon_run_until_stopped(base);
}

void embedded_standby_serve(struct coordinator_options *coordinator,
                            struct candidate_options options, int64_t patience_ms,
                            void (*report)(const char *failure, void *context), void *context) {
    struct event_base *base = daemon_loop_new();
    struct standby standby = {NULL, evtimer_new(base, on_look, &standby),
                              clock_now_ms() + patience_ms, .report = report, context};
    options.on_role = on_role;
    options.context = &standby;
    struct muster_error err;
    if (candidate_new(base, coordinator, &options, &standby.candidate, &err) < 0)
        report(err.message, context);
    else
        run(&standby, base);
    candidate_free(standby.candidate);
    event_free(standby.look);
    event_base_free(base);
}
