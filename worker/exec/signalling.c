#include "worker/exec/signalling.h"

#include <signal.h>
#include <unistd.h>

/* Too large for the stack that a keeper inherits. */
static struct family family;
static pid_t proxied, proxy;

void signalling_note_proxy(pid_t interpreter, pid_t its_proxy) {
    proxied = interpreter;
    proxy = its_proxy;
}

static void read_family(void) {
    family_read(&family, getpid());
    for (size_t i = 0; proxied && i < family.count; i++)
        if (family.members[i].pid == proxied)
            family.members[i].status.parent = task_status_of(proxy).parent;
}

static void notify(pid_t target, int signo) {
    kill(target, signo);
    kill(target, SIGCONT);
}

static bool is_trainer(const struct relative *member, int signo) {
    return task_may_survive(&member->status, signo) && !task_is_shell(member->pid);
}

static bool is_left_out(const struct relative *member, int signo) {
    const struct relative *top = member;
    /* The count ends a circle of reused pids. */
    for (size_t i = 0; i < family.count && family_parent(&family, top); i++) {
        top = family_parent(&family, top);
        if (is_trainer(top, signo))
            return true;
    }
    return member->is_helper || top->session != family.keeper;
}

static void add(struct notified *notified, const struct relative *member, int signo) {
    notified->pids[notified->count++] = member->pid;
    notified->has_trainer |= is_trainer(member, signo);
    notified->may_have_noticed |= task_may_notice(&member->status, signo);
}

void signalling_notify(pid_t rank, bool has_exited, int signo, struct notified *ret) {
    ret->count = 0;
    ret->has_trainer = ret->may_have_noticed = false;
    struct relative own = {rank, .status = task_status_of(rank)};
    if (!has_exited && is_trainer(&own, signo)) {
        add(ret, &own, signo);
        notify(rank, signo);
        return;
    }
    read_family();
    family_find_helpers(&family, rank, has_exited);
    bool takes_group = true;
    for (size_t i = 0; i < family.count; i++) {
        const struct relative *member = &family.members[i];
        if (is_left_out(member, signo))
            takes_group &= member->status.group != rank;
        else
            add(ret, member, signo);
    }
    ret->may_have_noticed |= ret->count == 0;
    /* A signal to the group also reaches a child that is forked at this moment. */
    for (size_t i = 0; i < ret->count; i++)
        if (!takes_group || getpgid(ret->pids[i]) != rank)
            notify(ret->pids[i], signo);
    if (takes_group)
        notify(-rank, signo);
}

/* For the sake of an EXIT trap, bash catches every fatal signal, and then dies of it all the same.
 */
static bool shell_may_die(const struct task_status *status, int signo) {
    bool has_exit_trap = status->caught_signals >> (SIGVTALRM - 1) & 1;
    return task_may_notice(status, signo) && (has_exit_trap || !task_may_survive(status, signo));
}

static bool has_only_shells_above(const struct relative *member) {
    for (size_t i = 0; i < family.count && (member = family_parent(&family, member)); i++)
        if (!task_is_shell(member->pid))
            return false;
    return true;
}

bool signalling_is_for_wrapped(pid_t rank, int signo) {
    struct task_status own = task_status_of(rank);
    if (!task_is_shell(rank) || !shell_may_die(&own, signo))
        return false;
    read_family();
    family_find_helpers(&family, rank, false);
    for (const struct relative *member = family.members; member < family.members + family.count;
         member++)
        if (is_trainer(member, signo) && task_may_notice(&member->status, signo) &&
            !is_left_out(member, signo) && has_only_shells_above(member))
            return true;
    return false;
}

bool signalling_any_is_left(const struct notified *notified) {
    for (size_t i = 0; i < notified->count; i++)
        if (kill(notified->pids[i], 0) == 0)
            return true;
    return false;
}

bool signalling_kill_all_but_helpers(pid_t rank) {
    read_family();
    family_find_helpers(&family, rank, true);
    for (size_t i = 0; i < family.count; i++)
        if (!family.members[i].is_helper)
            kill(family.members[i].pid, SIGKILL);
    return family.count > 0;
}

void signalling_kill_writers(pid_t rank, uint64_t pipe) {
    read_family();
    family_find_helpers(&family, rank, false);
    for (const struct relative *member = family.members; member < family.members + family.count;
         member++)
        if (!member->is_helper && (task_standard_pipe(member->pid, STDOUT_FILENO) == pipe ||
                                   task_standard_pipe(member->pid, STDERR_FILENO) == pipe))
            kill(member->pid, SIGKILL);
}
