#include "worker/exec/early.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "worker/exec/keeper_child.h"
#include "worker/exec/signalling.h"

/* Its descriptors, as muster_plan.py knows them. */
enum { EARLY_KEEPER_FD = 3, EARLY_AGENT_FD, EARLY_LISTENER_FD };

static _Noreturn void become_interpreter(const struct keeper_plan *plan, pid_t keeper, int line) {
    if (!keeper_child_set_up(plan, keeper))
        _exit(127);
    int null_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
    dup2(null_fd, KEEPER_STDOUT);
    dup2(null_fd, KEEPER_STDERR);
    dup2(line, EARLY_KEEPER_FD);
    dup2(KEEPER_EARLY_LINE, EARLY_AGENT_FD);
    dup2(KEEPER_EARLY_LISTENER, EARLY_LISTENER_FD);
    closefrom(EARLY_LISTENER_FD + 1);
    execve(plan->early_argv[0], plan->early_argv, plan->early_env);
    _exit(127);
}

void early_fork(struct early *early, const struct keeper_plan *plan) {
    int ends[2];
    if (!plan->early_argv || socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) < 0)
        return;
    pid_t keeper = getpid(), pid = fork();
    if (pid == 0)
        become_interpreter(plan, keeper, ends[1]);
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return;
    }
    setpgid(pid, pid);
    *early = (struct early){pid, ends[0]};
}

static void forget(struct early *early) {
    close(early->line_fd);
    *early = (struct early){0};
    signalling_note_proxy(0, 0);
}

void early_dismiss(struct early *early) {
    if (!early->pid || early->is_proxied)
        return;
    kill(-early->pid, SIGKILL);
    forget(early);
}

bool early_hear(struct early *early, pid_t child) {
    struct keeper_packet packet;
    bool takes = recv(early->line_fd, &packet, sizeof packet, MSG_DONTWAIT) == sizeof packet &&
                 packet.word == KEEPER_TAKE && child && !early->is_proxied;
    if (!takes) {
        /* Whoever killed the proxy meant the rank. Its own children are left, as they would be. */
        kill(early->is_proxied ? early->pid : -early->pid, SIGKILL);
        forget(early);
        return false;
    }
    bool is_adopted = packet.value == child;
    /* Before the answer, after which that Python would find itself free to run the script. */
    if (is_adopted)
        kill(child, SIGKILL);
    keeper_say(KEEPER_CONTROL, is_adopted ? KEEPER_ADOPTED : KEEPER_PROXIED, early->pid);
    keeper_say(early->line_fd, is_adopted ? KEEPER_ADOPTED : KEEPER_PROXIED, 0);
    if (is_adopted) {
        forget(early);
    } else {
        early->is_proxied = true;
        signalling_note_proxy(early->pid, packet.value);
    }
    return is_adopted;
}

void early_note_exit(struct early *early, pid_t pid, int status) {
    if (pid != early->pid)
        return;
    if (early->is_proxied)
        keeper_say(early->line_fd, KEEPER_EXITED, status);
    else
        kill(-pid, SIGKILL);
    forget(early);
}
