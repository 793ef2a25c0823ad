/* os/command.h: an operator's --health-check and --preemption-check. */
#include "os/command.h"

#include <errno.h>

#include "os/clock.h"
#include "tests/sim/seams/seams.h"

struct running_command {
    const struct command_observer *observer;
    void *context;
    struct event *end;
    bool is_health_check;
};

static void on_end(evutil_socket_t fd, short what, void *self) {
    struct running_command *command = self;
    const struct command_observer *observer = command->observer;
    const struct machine *machine = running_loop->machine;
    bool passes = is_before(machine->preempted_ms);
    if (command->is_health_check) {
        passes = !is_before(machine->sick_until_ms);
    } else if (passes) {
        g_autofree char *left =
            g_strdup_printf("%dms\n", (int)(machine->preempted_ms - engine.now_ms));
        observer->on_output(command->context, false, left, strlen(left));
    }
    observer->on_end(command->context, &(struct command_result){passes ? 0 : -EIO, !passes, 0,
                                                                "it exited with code 1"});
    observer->on_gone(command->context);
}

struct running_command *command_start(struct event_base *base, const struct command_spec *spec,
                                      const struct command_observer *observer, void *context,
                                      struct muster_error *err) {
    struct running_command *command = g_new(struct running_command, 1);
    *command = (struct running_command){observer, context, evtimer_new(base, on_end, command),
                                        g_strv_contains((const char **)spec->argv, "health")};
    timer_after(command->end, roll_duration(command->is_health_check ? 3 * SECOND_MS : 100));
    return command;
}

pid_t command_pid(const struct running_command *command) {
    return FIRST_PID - 1;
}

void command_free(struct running_command *command) {
    if (command)
        event_free(command->end);
    g_free(command);
}
