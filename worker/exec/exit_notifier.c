#include "worker/exec/exit_notifier.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

#include "os/clock.h"
#include "os/process.h"
#include "proto/link.h"
#include "worker/exec/keeper.h"

/* For a coordinator that is away. One that was left behind waits about as long as a lease. */
#define PATIENCE_SECONDS 15
#define LONG_PATIENCE_SECONDS 900
#define REDIAL_MS (2 * SECOND_MS)

struct testimony {
    const struct agent_options *options;
    struct link_key *key;
    struct event *redial;
    struct link *link;
    bool is_given;
    Wire__Farewell farewell;
};

static void on_ready(void *self) {
    struct testimony *testimony = self;
    link_send(testimony->link, &testimony->farewell.base);
    testimony->is_given = true;
}

static void on_message(const Wire__Message *message, void *self) {
}

static void on_end(enum link_end end, const char *why, void *self) {
    struct testimony *testimony = self;
    if (testimony->is_given || !testimony->farewell.was_planned || end == LINK_END_WRONG_TOKEN)
        _exit(EXIT_SUCCESS);
    g_clear_pointer(&testimony->link, link_free);
    timer_after(testimony->redial, REDIAL_MS);
}

static void dial(evutil_socket_t fd, short what, void *self) {
    static const struct link_handlers handlers = {on_ready, on_message, NULL, on_end,
                                                  MESSAGE_MAX_BYTES};
    struct testimony *testimony = self;
    testimony->link = link_dial(event_get_base(testimony->redial), testimony->key,
                                &testimony->options->coordinator, &handlers, testimony);
}

static _Noreturn void keep_vigil(const struct agent_options *options, uint64_t incarnation,
                                 int presence_fd) {
    struct testimony testimony = {options, .farewell = WIRE__FAREWELL__INIT};
    testimony.farewell.name = (char *)options->name;
    testimony.farewell.incarnation = incarnation;
    setsid();
    helper_retitle("agent-witness");
    signals_block_all();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(presence_fd, fd);
    closefrom(STDERR_FILENO + 1);
    char byte;
    while (read(STDIN_FILENO, &byte, 1) > 0)
        testimony.farewell.was_planned = true;
    struct event_base *base = event_base_new();
    testimony.key = link_key_new(options->token);
    testimony.redial = evtimer_new(base, dial, &testimony);
    dial(-1, 0, &testimony);
    time_t patience = testimony.farewell.was_planned ? LONG_PATIENCE_SECONDS : PATIENCE_SECONDS;
    event_base_loopexit(base, &(struct timeval){.tv_sec = patience});
    event_base_dispatch(base);
    _exit(EXIT_SUCCESS);
}

struct exit_notifier *exit_notifier_start(const struct agent_options *options, uint64_t incarnation,
                                          struct muster_error *err) {
    int ends[2];
    pid_t pid = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
    if (pid < 0) {
        muster_error_errno(err, errno, "cannot start a process");
        return NULL;
    }
    if (pid == 0)
        keep_vigil(options, incarnation, ends[0]);
    close(ends[0]);
    return g_memdup2(&(struct exit_notifier){pid, ends[1]}, sizeof(struct exit_notifier));
}

void exit_notifier_dismiss(struct exit_notifier *exit_notifier) {
    if (!exit_notifier)
        return;
    /* If it has been reaped already, its pid may be another's by now. */
    if (waitpid(exit_notifier->pid, NULL, WNOHANG) == 0) {
        kill(exit_notifier->pid, SIGKILL);
        waitpid(exit_notifier->pid, NULL, 0);
    }
    close(exit_notifier->presence_fd);
    g_free(exit_notifier);
}

/* Any byte tells it so. */
void exit_notifier_leave_behind(struct exit_notifier *exit_notifier) {
    if (exit_notifier && write(exit_notifier->presence_fd, "", 1) < 0)
        exit_notifier_dismiss(exit_notifier);
    else
        g_free(exit_notifier);
}
