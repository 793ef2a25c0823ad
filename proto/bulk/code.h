/* A job's code: the archive of the files that are shipped with it. Its id is its SHA-256. It moves
 * between commands, agents and the coordinator's own port, as one range of a bulk transfer. */
#pragma once

#include "os/disk/size.h"
#include "proto/bulk/bulk.h"
#include "proto/link.h"

#define CODE_PREFIX "code/" /* In transfers, and in the coordinator's state directory. */
#define CODE_ID_LENGTH 64
#define CODE_MAX_BYTES (512 * MIB)
#define CODE_MAX_FILES 100000
/* With the files' names and padding. */
#define CODE_ARCHIVE_MAX_BYTES (2 * CODE_MAX_BYTES)

struct code_id {
    char text[CODE_ID_LENGTH + 1];
};

/* What the archive is called in transfers and on disks. It begins with the id. A user's
 * ends in the account, so that nobody gets another's files by naming their id. */
char *code_name(const Wire__JobSpec *spec);
/* Whether ranks run in their host's copy. */
bool code_is_working_dir(const Wire__JobSpec *spec);
bool code_id_is_valid(const char *id);
bool code_name_is_valid(const char *name);
/* These two read the whole file. */
int code_find_id(int fd, struct code_id *ret, struct muster_error *err);
int code_check(int fd, const char *name, struct muster_error *err);
/* bulk_start, for the whole archive and with no time-out. The peer is the coordinator to which
 * `link` was dialled, at that port. */
struct bulk_transfer *code_transfer(struct bulk *bulk, const struct link *link, uint16_t port,
                                    const Wire__JobSpec *spec, bool is_send, int fd,
                                    bulk_done_fn *done, void *context);
