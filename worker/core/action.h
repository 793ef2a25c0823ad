/* What the agent's core asks its shell to do. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum agent_action_kind {
    AGENT_WAIT, /* Nothing more until `at_ms`, or the next event. */

    /* For the host. */
    AGENT_LOG,           /* `text`, which is then the shell's to free. */
    AGENT_SET_KILL_TIME, /* Keepers kill their ranks at `at_ms`. */
    AGENT_REPORT_HOST,
    AGENT_SEND_HEARTBEAT, /* With `needs_echo`. */
    AGENT_DROP_LINK,      /* The coordinator has stopped answering. */
    AGENT_LEASE_ENDED,
    AGENT_SEND_FAREWELL,
    AGENT_EXIT, /* With `owes_farewell`. */

    /* For `job`. */
    AGENT_WRITE_NOTICE, /* The job's `reset_cause`, and the deadline `at_ms`. */
    AGENT_LOG_STOP,
    AGENT_OPEN_STORE,
    AGENT_CLOSE_STORE,
    AGENT_READ_PULSES,     /* Answered with watchdog_pulse_read for each process. */
    AGENT_LOOK_FOR_WRITES, /* Answered as writes.h says. */
    AGENT_FETCH_CODE,      /* These two are answered as code.h says. */
    AGENT_PUT_AWAY_CODE,
    AGENT_REPORT_JOB,
    AGENT_REPORT_PACE,
    AGENT_FORGET_JOB, /* It is then the shell's to free. */

    /* For `process`, of `job`. */
    AGENT_SPAWN,
    AGENT_BEGIN, /* Let it exec, with its local rank if it has one. */
    AGENT_ADMIT,
    AGENT_INVITE,
    AGENT_ABORT,
    AGENT_DISMISS,
    AGENT_PROBE,          /* Answered with watchdog_probed. */
    AGENT_TAKE_EVIDENCE,  /* Of how it was before the stop. Answered with process_noticed. */
    AGENT_NOTICE,         /* The job's `notice_signal`. */
    AGENT_DUMP_STACK,     /* Have it show its stack, and die. */
    AGENT_KILL,           /* It and all its descendants. */
    AGENT_FORGET_PROCESS, /* It is then the shell's to free. */
};

struct agent_action {
    enum agent_action_kind kind;
    struct local_job *job;
    struct process *process;
    int64_t at_ms;
    char *text;
    bool needs_echo;
    bool owes_farewell; /* Jobs wait to hear that the host has left, and it could not say so. */
};

static inline struct agent_action agent_wait(int64_t until_ms) {
    return (struct agent_action){AGENT_WAIT, .at_ms = until_ms};
}
