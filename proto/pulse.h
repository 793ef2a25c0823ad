/* A page that a rank shares with its agent, so that a heartbeat needs no system call. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* The byte that carries the page to the rank. It is raised only for a change, here or in
 * rank.proto, that an older libmuster could not safely ignore. */
#define RANK_PROTOCOL_VERSION 0
#define PULSE_BYTES 4096
/* The longest Note of a result, and of anything else. */
#define RESULT_MAX_BYTES (3 << 20)
#define NOTE_MAX_BYTES (64 << 10)

/* Once it has the page, only the rank writes to it. Fields are only ever added. */
struct pulse {
    _Atomic uint64_t beats;
    _Atomic int64_t step;
    /* The watch is paused until this time, in milliseconds of CLOCK_BOOTTIME. Resuming it stores
     * the present time; ending it stores PULSE_FOR_EVER. */
    _Atomic int64_t paused_until_ms;
    /* The latest heartbeat, and the first of the generation, in milliseconds of
     * CLOCK_MONOTONIC_COARSE. Reading that takes no system call on any machine. */
    _Atomic int64_t beat_ms, first_beat_ms, first_step;
    uint64_t agent_has_cache; /* It answers a CacheCall. */
};

#define PULSE_FOR_EVER (INT64_MAX / 8)
