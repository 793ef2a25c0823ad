/* The host's way out: announce it, let the ranks save, say farewell, exit. */
#pragma once

#include "worker/core/local_host.h"

/* Exits as on that signal, unless it is exiting already. */
void shutdown_begin(struct local_host *host, int64_t now_ms, int signo);
/* The same for a real signal, but a second one kills the ranks. */
void shutdown_signalled(struct local_host *host, int64_t now_ms, int signo);
/* Exits unannounced as soon as its ranks are gone, and at `exit_by_ms` at the latest. */
void shutdown_begin_quietly(struct local_host *host, int64_t exit_by_ms);

/* --preemption-check says that the host will be taken away in `left_ms`, or NEVER if not when. */
void shutdown_warned(struct local_host *host, int64_t now_ms, int64_t left_ms);
/* It has run and given no warning. One whose deadline has passed is then called off. */
void shutdown_not_warned(struct local_host *host, int64_t now_ms);

/* Stops the ranks, if it is time to. */
void shutdown_advance(struct local_host *host, int64_t now_ms);
/* The signal that ranks are told to stop with, if they would otherwise get `usual`. */
int shutdown_notice_signal(const struct local_host *host, int usual);
/* Once no job has anything to do: AGENT_SEND_FAREWELL, AGENT_EXIT or AGENT_WAIT. */
struct agent_action shutdown_next(struct local_host *host, int64_t now_ms);
