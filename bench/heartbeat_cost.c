/* A rank that times muster_heartbeat and its peers, in turns, and prints nanoseconds per call. */
#include <fcntl.h>
#include <muster.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* A pipe holds this many single bytes, so the writer never waits for a reader. */
#define CALLS 4096
#define ROUNDS 501

static struct muster *muster;
static int pipe_fds[2];

static void beat(int64_t step) {
    muster_heartbeat(muster, step);
}

static void ask(int64_t step) {
    if (muster_poll(muster) != MUSTER_RESET_NONE)
        abort();
}

static void write_pipe(int64_t step) {
    if (write(pipe_fds[1], "", 1) != 1)
        abort();
}

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double cost_ns(void (*call)(int64_t step)) {
    double start = now_ns();
    for (int step = 0; step < CALLS; step++)
        call(step);
    return (now_ns() - start) / CALLS;
}

int main(void) {
    const struct muster_view *view;
    if (muster_open(&muster) < 0 || muster_join(muster, &view) < 0) {
        fprintf(stderr, "%s\n", muster_last_error());
        return EXIT_FAILURE;
    }
    if (pipe2(pipe_fds, O_NONBLOCK) < 0)
        return EXIT_FAILURE;
    for (int round = 0; round < ROUNDS; round++) {
        printf("heartbeat %f\n", cost_ns(beat));
        printf("poll %f\n", cost_ns(ask));
        printf("pipe_write %f\n", cost_ns(write_pipe));
        char drained[CALLS];
        if (read(pipe_fds[0], drained, sizeof drained) != CALLS)
            return EXIT_FAILURE;
    }
    muster_free(muster);
    return EXIT_SUCCESS;
}
