/* The states that users can choose hosts and jobs by. */
#pragma once

extern const char *const host_states[], *const job_states[]; /* NULL-terminated. */
