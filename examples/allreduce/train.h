/* An elastic training loop that needs only an all-reduce. nccl.c and gloo.cc each supply one. */
#pragma once

#include <muster.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A function that returns a negative number has left the generation. */
struct transport {
    void *self;
    int (*connect)(void *self, const struct muster_view *view);
    /* Replaces the values with their sums over all the ranks. */
    int (*sum)(void *self, int64_t *values, size_t count);
};

/* The most that are summed at once. */
#define VALUES_MAX 1025

/* Returns the exit status. */
int train(struct muster *muster, const struct transport *transport, int argc, char **argv);
/* Prints muster_last_error, and returns EXIT_FAILURE. */
int complain(void);

#ifdef __cplusplus
}
#endif
