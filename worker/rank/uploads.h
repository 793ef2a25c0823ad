/* Tells which of this host's TCP connections are in the middle of an upload: those that have
 * lately sent far more than they received, and are not Gloo's or NCCL's. These two use free ports,
 * and leave their sockets open on exec, unlike Python, Go and Rust. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Makes a table of connections as they are now. `previous` is the last such, or NULL. */
GHashTable *uploads_read(GHashTable *previous, int64_t now_ms);
/* For how long the socket with this inode has been uploading, or -1 if it is not. */
int64_t uploads_age_ms(GHashTable *uploads, unsigned inode, bool closes_on_exec);
