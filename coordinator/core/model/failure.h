/* Why a generation ended, or why a host could not start ranks.
 * The journal holds the values of these enums, so new ones go at the end. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* The weakest first. */
enum evidence {
    EVIDENCE_NONE,
    EVIDENCE_VICTIM,      /* An error that says that a peer went away. */
    EVIDENCE_INTERRUPTED, /* It was already failing when it was told to stop. */
    EVIDENCE_OWN_ERROR,
    EVIDENCE_SIGNAL, /* One that muster did not send. */
    EVIDENCE_SPAWN,
    EVIDENCE_HANG,
    EVIDENCE_HARDWARE,
    EVIDENCE_HOST_LOST,
};

enum failure_kind {
    FAILURE_NONE,
    FAILURE_EXIT,
    FAILURE_SIGNAL,
    FAILURE_OOM,
    FAILURE_HANG,
    FAILURE_HARDWARE,
    FAILURE_HOST_LOST,
    FAILURE_SPAWN,
};

/* The one root cause of a generation's end. */
struct failure {
    enum failure_kind kind;
    int generation;
    int64_t at_ms;
    int rank; /* -1 if it was the host as a whole. */
    char *host;
    int exit_code, signo; /* 0 where there is none. */
    bool blames_host;
    char *summary, *message;
    GArray *victims; /* Ranks that failed because of it. */
};

struct spawn_error {
    char *message; /* NULL for none. */
    int exit_code;
    bool is_transient;
};

const char *failure_kind_name(enum failure_kind kind);
int failure_exit_code(const struct failure *failure);
void failure_clear(struct failure *failure);
