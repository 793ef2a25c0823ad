/* A note in the state directory of how far the logs there have come. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Times are Unix times. */
struct log_note {
    int64_t election; /* Of the leader whose logs these are. */
    int64_t until_ms; /* By that leader's clock. */
    bool is_whole;    /* That leader has logged nothing more. */
    /* When a coordinator that lacked the logs last stood for election and won. Logs that differ in
     * this are not copies of each other. */
    int64_t began_ms;
    int64_t written_ms; /* By this machine's clock. log_note_write sets it. */
};

void log_note_write(const char *state_dir, struct log_note note);
/* All is 0 if there is none. */
struct log_note log_note_read(const char *state_dir);
