/* What a keeper's child does between its fork and its exec. Everything here is async-signal-safe.
 */
#pragma once

#include "worker/exec/keeper.h"

void keeper_say(int fd, enum keeper_word word, int value);
/* Says the word with errno. */
_Noreturn void keeper_give_up(int fd, enum keeper_word word);
/* Gives it a process group, default signals and the original descriptor limit. False if it cannot
 * become the plan's account. */
bool keeper_child_set_up(const struct keeper_plan *plan, pid_t keeper);
_Noreturn void keeper_child_run(const struct keeper_plan *plan, pid_t keeper);
