/* A rank's conversation through libmuster: joining, leaving, and what it reports. */
#pragma once

#include "worker/process_io.h"

void rank_session_open(struct process_io *io);
void rank_session_admit(struct process_io *io);
void rank_session_reset(struct process_io *io, bool is_urgent);
void rank_session_dismiss(struct process_io *io);
void rank_session_probe(struct process_io *io);
/* Tells the watchdog of each process's pulse. */
void rank_session_read_pulses(struct local_job *job);
