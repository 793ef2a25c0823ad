#include "worker/witness.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "proto/link.h"
#include "worker/keeper.h"

#define PATIENCE_SECONDS 15

struct testimony {
    struct link *link;
    Wire__Farewell farewell;
};

static void on_ready(void *self) {
    struct testimony *testimony = self;
    link_send(testimony->link, &testimony->farewell.base);
}

static void on_message(const Wire__Message *message, void *self) {
}

static void on_end(enum link_end end, const char *why, void *self) {
    _exit(EXIT_SUCCESS);
}

static _Noreturn void keep_vigil(const struct agent_options *options, uint64_t incarnation,
                                 int presence_fd) {
    static const struct link_handlers handlers = {on_ready, on_message, NULL, on_end,
                                                  MESSAGE_MAX_BYTES};
    struct testimony testimony = {.farewell = WIRE__FAREWELL__INIT};
    testimony.farewell.name = (char *)options->name;
    testimony.farewell.incarnation = incarnation;
    setsid();
    helper_retitle("agent-witness");
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(presence_fd, fd);
    closefrom(STDERR_FILENO + 1);
    char byte;
    while (read(STDIN_FILENO, &byte, 1) > 0)
        continue;
    struct event_base *base = event_base_new();
    testimony.link =
        link_dial(base, link_key_new(options->token), &options->coordinator, &handlers, &testimony);
    event_base_loopexit(base, &(struct timeval){.tv_sec = PATIENCE_SECONDS});
    event_base_dispatch(base);
    _exit(EXIT_SUCCESS);
}

struct witness *witness_start(const struct agent_options *options, uint64_t incarnation,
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
    return g_memdup2(&(struct witness){pid, ends[1]}, sizeof(struct witness));
}

void witness_dismiss(struct witness *witness) {
    if (!witness)
        return;
    /* If it has been reaped already, its pid may be another's by now. */
    if (waitpid(witness->pid, NULL, WNOHANG) == 0) {
        kill(witness->pid, SIGKILL);
        waitpid(witness->pid, NULL, 0);
    }
    close(witness->presence_fd);
    g_free(witness);
}
