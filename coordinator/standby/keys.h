/* What a pool keeps in etcd, under /muster/POOL/. It is a format, and is only ever added to.
 *
 *   leader                  JSON: who leads. It goes with that coordinator's lease, and its
 *                           revision is the number of the election.
 *   head                    JSON: the newest entry of the journal.
 *   log/SEQUENCE/PART       An entry: the SQL of one commit, sealed.
 *   image                   JSON: the entry at which the image was taken, and its name.
 *   image/NAME/PART         The whole SQLite database, sealed. It replaces the entries until then.
 *
 * Entries and images are written in parts, to keep within etcd's limit on a request. They count
 * from the transaction that writes `head` or `image`. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "coordinator/standby/etcd.h"

#define KEY_LEADER "leader"
#define KEY_HEAD "head"
#define KEY_IMAGE "image"
#define KEYS_OF_LOG "log/"
#define KEYS_OF_IMAGES "image/"

/* The value of `head`, or of `image`. */
struct position {
    int64_t sequence;
    int64_t id;       /* Of that entry. The next is sealed with it, so two histories cannot mix. */
    int64_t election; /* Of the writer. */
    int64_t image_bytes, log_bytes; /* The second counts entries since the image. */
};

struct key {
    char text[96];
};

GBytes *position_write(const struct position *position);
/* All is 0 if `value` is NULL. */
int position_read(const struct etcd_value *value, struct position *ret, struct muster_error *err);

/* A folder ends in a slash. Later ones sort after earlier ones. */
struct key folder_of_entry(int64_t sequence);
struct key folder_of_image(const struct position *image);
struct key key_of_part(const struct key *folder, size_t part);
/* The first key that sorts after all in the folder. */
struct key key_after(const char *folder);

/* For cipher_seal. */
struct key label_of_entry(const struct position *previous);
struct key label_of_image(const struct position *image);
