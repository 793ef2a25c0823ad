/* Ranks' lines as horovodrun shows them, and files them. */
#pragma once

#include "compat/horovod/flags/args.h"

struct output;

struct output *output_new(const struct horovodrun_args *args, struct muster_error *err);
void output_free(struct output *output);
/* Makes the files of the first ranks, so that none of those holds an earlier run's lines. */
void output_begin(struct output *output);
/* For a console's show_lines. */
void output_show(const Wire__Output *lines, void *self);
