/* Signals, descriptors and limits of this process. */
#pragma once

#include <signal.h>
#include <stdint.h>

#include "common/error.h"
#include "os/files.h"

/* In this thread, and so in a thread or child that it then starts. Returns the old mask. */
sigset_t signals_block_all(void);
void signals_restore(const sigset_t *mask);
/* Default actions and an empty mask, for a child that is about to exec. Async-signal-safe. */
void signals_reset(void);

unsigned long long descriptor_limit(void);
/* Fails, naming the limit, unless that many more could be opened now. */
int descriptors_check(unsigned wanted, struct muster_error *err);
/* Raises the soft limit on descriptors to the hard one. */
void descriptor_limit_raise(void);
/* Undoes that, for a child that is about to exec. Async-signal-safe. */
void descriptor_limit_restore(void);
/* The soft limit that descriptor_limit_raise found, and that children get. */
unsigned long long descriptor_limit_inherited(void);

#define DESCRIPTORS_SENT_MAX 16
/* Passes them over a Unix socket, with one byte. It never waits, and raises no SIGPIPE. */
int descriptors_send(int socket_fd, uint8_t byte, const int *fds, size_t count);

/* What data loaders and NCCL need of the machine, as a child would find it. */
struct resources {
    struct disk_room shm;
    int64_t lockable_bytes; /* INT64_MAX if there is no limit. */
    bool has_rdma;
};

struct resources resources_read(void);
