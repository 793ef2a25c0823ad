/* The keeper: a small fork of the agent that is the parent of one rank and the subreaper of all its
 * descendants. It exits only when none of them is left, and kills them all if the agent dies.
 * The agent has threads, so everything here is async-signal-safe. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The descriptors of a keeper, by number. */
enum keeper_fd {
    KEEPER_STDIN,
    KEEPER_STDOUT,
    KEEPER_STDERR,
    KEEPER_GATE,     /* Packets between the agent and the held child, closed by its exec. */
    KEEPER_CONTROL,  /* Packets between the agent and the keeper. */
    KEEPER_PRESENCE, /* Only held open, as is the next: they tell others that ranks may exist. */
    KEEPER_LOCK,
    KEEPER_EXTRA, /* A fork server's line, or the lease for a keeper that such a server made. */
    KEEPER_FD_COUNT,
};

/* warm/muster_server.py knows these, the order of the descriptors, and the first two words. */
#define KEEPER_LINE_FD 4
#define KEEPER_TITLE "rank-keeper"

enum keeper_word {
    KEEPER_FORKED = 1, /* From a keeper that is not the agent's own fork, with its pid. */
    /* From the child, with its pid. It goes on when sent NAME=value strings, each ended by NUL. */
    KEEPER_HELD = 2,
    /* To the keeper. */
    KEEPER_BEGUN, /* The child has been sent those. */
    KEEPER_SIGNAL_CHILD,
    KEEPER_NOTICE,   /* See signalling.h. */
    KEEPER_KILL_ALL, /* Helpers get a moment to end by themselves. */
    /* Leave further orphans to the agent. Answered with the number that it has taken in so far,
     * and obeyed only if that is 0. */
    KEEPER_LET_GO,
    /* From the keeper. */
    KEEPER_NOTICED,     /* The rank may know of a signal that it has been sent. */
    KEEPER_EXITED,      /* With the wait status. */
    KEEPER_CANNOT_FORK, /* These four come with an errno. */
    /* From the child. */
    KEEPER_CANNOT_CHDIR,
    KEEPER_CANNOT_EXEC,
    KEEPER_NO_INTERPRETER,
    KEEPER_ELSEWHERE, /* With an errno: it goes on in the agent's folder. */
    KEEPER_WRAPPED,   /* From the keeper: this signal goes to a program behind the child too. */
};

struct keeper_packet {
    enum keeper_word word;
    int value;
};

#define KEEPER_LATE_VARIABLES 64
#define KEEPER_LATE_BYTES 65536
/* This and N, as a late variable's name, replaces the Nth argument from the end instead. */
#define KEEPER_LATE_ARGUMENT "MUSTER_ARGUMENT_"

struct keeper_plan {
    int fds[KEEPER_FD_COUNT];
    char *const *argv;
    char *const *candidates; /* Paths at which the program may be, in order. */
    char **env;              /* With room for KEEPER_LATE_VARIABLES more. */
    const char *dir;         /* Or NULL. */
    char *dir_variable;      /* PWD=dir. */
    bool dir_is_optional;
    bool has_line; /* The child gets KEEPER_EXTRA, as KEEPER_LINE_FD. */
    /* In shared memory, or NULL: when to kill all, should the agent be too stuck to do it. */
    const _Atomic int64_t *lease_end_ms;
};

/* For the child of a fork, with all signals blocked. */
_Noreturn void keeper_run(const struct keeper_plan *plan);
/* For a process that has forked its rank already, and then run this program as KEEPER_TITLE. The
 * arguments are the rank's pid and the descriptors. Returns only if they are not. */
void keeper_take_over(char **arguments);
