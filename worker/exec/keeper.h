/* The keeper: a small fork of the agent that is the parent of one rank and the subreaper of all its
 * descendants. It exits only when none of them is left, and kills them all if the agent dies.
 * The agent has threads, so everything here is async-signal-safe. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "os/user/account.h"

/* The descriptors of a keeper, by number. */
enum keeper_fd {
    KEEPER_STDIN,
    KEEPER_STDOUT,
    KEEPER_STDERR,
    KEEPER_GATE,     /* Packets between the agent and the held child, closed by its exec. */
    KEEPER_CONTROL,  /* Packets between the agent and the keeper. */
    KEEPER_PRESENCE, /* Only held open, as is the next: they tell others that ranks may exist. */
    KEEPER_LOCK,
    KEEPER_EARLY_LINE, /* These two are for an early interpreter: to the agent, and for Python. */
    KEEPER_EARLY_LISTENER,
    KEEPER_FD_COUNT,
};

enum keeper_word {
    /* muster_takeover.py knows these three. From an early interpreter, with the pid of the Python
     * whose place it takes. */
    KEEPER_TAKE = 1,
    /* The answers, which the agent gets too, with its pid. It is the child now; or that Python
     * stays for the sake of its parent, passes signals on, and is sent KEEPER_EXITED. */
    KEEPER_ADOPTED,
    KEEPER_PROXIED,
    /* From the child, with its pid. It goes on when sent NAME=value strings, each ended by NUL. */
    KEEPER_HELD,
    /* To the keeper. */
    KEEPER_BEGUN, /* The child has been sent those. */
    KEEPER_SIGNAL_CHILD,
    KEEPER_NOTICE,   /* See signalling.h. */
    KEEPER_KILL_ALL, /* Helpers get a moment to end by themselves. */
    /* From the keeper. */
    KEEPER_NOTICED,     /* The rank may know of a signal that it has been sent. */
    KEEPER_EXITED,      /* With the wait status. */
    KEEPER_CANNOT_FORK, /* These five come with an errno. */
    /* From the child. */
    KEEPER_CANNOT_BECOME,
    KEEPER_CANNOT_CHDIR,
    KEEPER_CANNOT_EXEC,
    KEEPER_NO_INTERPRETER,
    KEEPER_ELSEWHERE, /* With an errno: it goes on in the agent's folder. */
    KEEPER_UNHOOKED,  /* With an enum pythonpath_use: it goes on without Python's hook. */
    KEEPER_UNPINNED,  /* With an errno: it goes on with the agent's CPUs. */
    KEEPER_WRAPPED,   /* From the keeper: this signal goes to a program behind the child too. */
    KEEPER_UNTRACED,  /* Ahead of KEEPER_EXITED: it has not seen how this pipe's writer ended. */
};

struct keeper_packet {
    enum keeper_word word;
    int value;
};

#define KEEPER_LATE_VARIABLES 64
#define KEEPER_LATE_BYTES 65536
/* This and N, as a late variable's name, replaces the Nth argument from the end instead. */
#define KEEPER_LATE_ARGUMENT "MUSTER_ARGUMENT_"
#define KEEPER_HOOK_VARIABLE "MUSTER_WARM"
/* A late variable, as in "0-3,8", to which the child pins itself. muster_plan.py knows it too. */
#define KEEPER_CPUS_VARIABLE "MUSTER_CPUS"

struct keeper_plan {
    int fds[KEEPER_FD_COUNT];
    char *const *argv;
    char *const *candidates; /* Paths at which the program may be, in order. */
    char **env;              /* With room for KEEPER_LATE_VARIABLES more. */
    const char *dir;         /* Or NULL. */
    char *dir_variable;      /* PWD=dir. */
    bool dir_is_optional;
    const struct account *account; /* Or NULL. The keeper itself stays the agent's. */
    bool is_hooked; /* Its late PYTHONPATH and KEEPER_HOOK_VARIABLE are for Python's hook. */
    char *const *early_argv, *const *early_env; /* Or NULL. */
    /* In shared memory, or NULL: when to kill all, should the agent be too stuck to do it. */
    const _Atomic int64_t *lease_end_ms;
};

/* For the child of a fork, with all signals blocked. */
_Noreturn void keeper_run(const struct keeper_plan *plan);
