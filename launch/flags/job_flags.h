/* The flags that describe a job, for `run` and `submit`. */
#pragma once

#include "launch/flags/flags.h"
#include "proto/message.h"

#define BACKOFF_HELP "The wait after repeated failures; 0 for none (2s:2m)"
#define PYTHON_HOOKS_HELP "Whether muster counts a PyTorch script's steps and waits (on)"
#define STRAGGLERS_HELP "Report a slow rank or link, or also swap its host for a spare (report)"
#define PRELOAD_HELP "What Python ranks import ahead of a restart: auto, none, or modules (auto)"

/* Parses the command line: the job flags, `own_flags`, and the program. Exits on wrong usage.
 * A job that was given no size has a `min` of 0, and one without --settle or --blacklist-after has
 * them negative, until job_flags_finish. If files are to be shipped, it packs them, and sets
 * `ret_code_fd` for code_submit. */
Wire__JobSpec *job_flags_parse(const struct command *command, const struct flag *own_flags,
                               char **argv, int *ret_code_fd);
/* Fills in those defaults, and checks the whole. */
int job_flags_finish(Wire__JobSpec *spec, struct muster_error *err);
/* A number from 1, or "all". */
int size_parse(const char *text, int *ret, struct muster_error *err);
/* --backoff, as a JobSpec has it. NULL leaves both alone. */
int backoff_parse(const char *text, int64_t *ret_min_ms, int64_t *ret_max_ms,
                  struct muster_error *err);
/* --preload, or NULL for its default. The spec borrows the text. */
void preload_apply(const char *text, Wire__JobSpec *spec);
/* --python-hooks, or NULL. */
int python_hooks_parse(const char *text, protobuf_c_boolean *ret_are_off, struct muster_error *err);
/* --stragglers, or NULL. */
int stragglers_parse(const char *text, protobuf_c_boolean *ret_are_replaced,
                     struct muster_error *err);
/* USER@HOST, for a job that is started here. */
char *job_owner(void);

#define CHECKPOINT_MEMORY_HELP "Each host's memory for checkpoints; 0 for none (half of it)"
/* Into the spec's form. NULL leaves it alone. */
int checkpoint_memory_parse(const char *text, int64_t *ret_bytes, struct muster_error *err);
