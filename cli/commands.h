/* Each is defined by the file of its name under commands/, and listed for --help in main.c. */
#pragma once

#include "launch/command.h"

extern const struct command agent_command, cancel_command, chaos_command, coordinator_command,
    doctor_command, drain_command, events_command, forget_command, horovodrun_command, logs_command,
    retry_command, rm_command, run_command, scale_command, signal_command, stack_command,
    status_command, store_command, submit_command, token_command, top_command, torchrun_command,
    undrain_command, wait_command;
