/* A process and its main thread, as /proc shows them. Keepers call these, so they are
 * async-signal-safe. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* All zero if it cannot be read. */
struct task_status {
    char name[16];
    char state;
    pid_t parent, group;
    bool is_exiting; /* Or gone. */
    uint64_t start_ticks, cpu_ticks, resident_pages;
    uint64_t blocked_signals, ignored_signals, caught_signals;
};

struct task_status task_status_of(pid_t pid);
/* Whether it catches, blocks or ignores the signal. This and the next are true also where /proc
 * does not tell, as under gVisor. */
bool task_may_survive(const struct task_status *status, int signo);
/* Whether the signal would do anything that the program could learn of. */
bool task_may_notice(const struct task_status *status, int signo);
/* The pid that was given out last, or 0. */
pid_t task_newest_pid(void);
bool task_is_or_descends_from(pid_t pid, pid_t ancestor);
bool task_is_shell(pid_t pid);
bool task_is_python(pid_t pid);
/* Those of its main thread. Returns how many it has listed. */
size_t task_children(pid_t pid, pid_t *out, size_t room);
/* Whether the beginning of its command line holds the text. */
bool task_command_has(pid_t pid, const char *text);
/* The number of the pipe that is its standard input, output or error, or 0 if that is no pipe. */
uint64_t task_standard_pipe(pid_t pid, int fd);

/* The number of the system call that it is in, or 0 if that is not to be seen. */
long task_system_call(pid_t pid);
/* Known by the want of that number, for this process too. */
bool task_is_under_gvisor(void);
/* Sends SIGABRT to its main thread, and keeps it from dumping core. */
void task_abort(pid_t pid);
