/* Which of a rank's processes its keeper signals, to stop the rank and to kill it. Everything here
 * is async-signal-safe. */
#pragma once

#include "worker/exec/family.h"

/* Those that have had a notice. */
struct notified {
    size_t count;
    pid_t pids[FAMILY_MAX];
    bool has_trainer; /* One of them may have descendants that were left out for its sake. */
    bool may_have_noticed;
};

/* A program that handles the signal gets it without its descendants: were its data loaders to die
 * of it, PyTorch would raise in the middle of the save. Its wrappers get it too, so that they do
 * not go on to their next command. Helpers and daemons do not, and all others do. */
void signalling_notify(pid_t rank, bool has_exited, int signo, struct notified *ret);
/* Whether the rank is a shell script that may die of the signal, and runs a program that handles
 * it. */
bool signalling_is_for_wrapped(pid_t rank, int signo);
bool signalling_any_is_left(const struct notified *notified);
/* Kills all that it finds but helpers. False if it has found nobody, helpers included. */
bool signalling_kill_all_but_helpers(pid_t rank);
/* Kills those whose output goes to this pipe, except helpers. */
void signalling_kill_writers(pid_t rank, uint64_t pipe);
/* The interpreter is treated as if it stood where its proxy does. Zeros end that. */
void signalling_note_proxy(pid_t interpreter, pid_t its_proxy);
