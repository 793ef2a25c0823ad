#include "worker/exec/exit_notifier.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/duration.h"
#include "os/child.h"
#include "os/process.h"
#include "proto/redial.h"

/* For a coordinator that is away. One that was left behind waits about as long as a lease. */
#define WAIT_SECONDS 15
#define LONG_WAIT_SECONDS 900
#define REDIAL_MS (2 * SECOND_MS)

struct farewell_sender {
    struct redial redial;
    bool is_sent;
    Wire__Farewell farewell;
};

static void on_ready(void *self) {
    struct farewell_sender *sender = self;
    link_send(sender->redial.link, &sender->farewell.base);
    sender->is_sent = true;
}

/* A standby does nothing with a farewell. */
static void on_message(const Wire__Message *message, void *self) {
    struct farewell_sender *sender = self;
    if (message->body_case != WIRE__MESSAGE__BODY_ROLE)
        return;
    sender->is_sent = false;
    redial_follow_standby(&sender->redial);
    redial_again(&sender->redial);
}

static void on_end(enum link_end end, const char *why, void *self) {
    struct farewell_sender *sender = self;
    bool may_wait = sender->farewell.was_planned || end == LINK_END_NO_LEADER;
    if (sender->is_sent || !may_wait || end == LINK_END_WRONG_TOKEN)
        _exit(EXIT_SUCCESS);
    redial_again(&sender->redial);
}

static _Noreturn void run_notifier(const struct endpoint_list *coordinators, const char *token,
                                   const char *name, uint64_t incarnation, int presence_fd) {
    static const struct link_handlers handlers = {on_ready, on_message, NULL, on_end,
                                                  MESSAGE_MAX_BYTES};
    struct farewell_sender sender = {.farewell = WIRE__FAREWELL__INIT};
    sender.farewell.name = (char *)name;
    sender.farewell.incarnation = incarnation;
    setsid();
    helper_retitle("exit-notifier");
    signals_block_all();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(presence_fd, fd);
    closefrom(STDERR_FILENO + 1);
    char byte;
    while (read(STDIN_FILENO, &byte, 1) > 0)
        sender.farewell.was_planned = true;
    struct event_base *base = event_base_new();
    sender.redial = (struct redial){
        link_key_new(token), .handlers = &handlers, &sender, {REDIAL_MS, REDIAL_MS}};
    redial_start_among(&sender.redial, base, coordinators);
    time_t seconds = sender.farewell.was_planned ? LONG_WAIT_SECONDS : WAIT_SECONDS;
    event_base_loopexit(base, &(struct timeval){.tv_sec = seconds});
    event_base_dispatch(base);
    _exit(EXIT_SUCCESS);
}

struct exit_notifier *exit_notifier_start(const struct endpoint_list *coordinators,
                                          const char *token, const char *name, uint64_t incarnation,
                                          struct muster_error *err) {
    int ends[2];
    pid_t pid = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
    if (pid < 0) {
        muster_error_errno(err, errno, "cannot start a process");
        return NULL;
    }
    if (pid == 0)
        run_notifier(coordinators, token, name, incarnation, ends[0]);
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
