/* The file that MUSTER_NOTICE_FILE names. The path is a symbolic link, which leads nowhere until
 * there is a notice. Any use of it, even a test for its existence, sets the link's access time, and
 * that shows whether a rank could have learnt of a notice without its signal. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Takes away the notice, and the trace of earlier readers. */
void notice_file_reset(const char *path);
/* Returns 0 or a negative errno, which is -EINPROGRESS if a slow disk will bring it later. */
int notice_file_write(const char *path, const char *text, uid_t owner);
/* Since the reset. True also if the file system keeps no access times. */
bool notice_file_may_be_watched(const char *path);
