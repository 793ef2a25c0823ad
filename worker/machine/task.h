/* A process and its main thread, as /proc shows them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* All zero if it cannot be read. */
struct task_status {
    char state;
    pid_t parent;
    bool is_exiting; /* Or gone. */
    uint64_t caught_signals;
};

struct task_status task_status_of(pid_t pid);
/* True also where /proc does not show which signals are caught, as under gVisor. */
bool task_may_catch(const struct task_status *status, int signo);
bool task_is_or_descends_from(pid_t pid, pid_t ancestor);
bool task_is_shell(pid_t pid);
/* The number of the system call that it is in, or 0 if that is not to be seen. */
long task_system_call(pid_t pid);
/* Known by the want of that number, for this process too. */
bool task_is_under_gvisor(void);
/* Sends SIGABRT to its main thread, and keeps it from dumping core. */
void task_abort(pid_t pid);
