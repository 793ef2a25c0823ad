/* What Python's fault handler writes of a process's threads. */
#pragma once

/* A stack for each thread, the main one first; or none. A stack is its frames, one to a line, the
 * innermost first. Frames of files below `own_folder`, which differs from host to host, are left
 * out, and so are threads that began there. */
char **stack_dump_threads(const char *dump, const char *own_folder);
