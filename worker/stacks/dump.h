/* What Python's fault handler writes of a process's threads. */
#pragma once

/* A stack for each thread, the main one first; or none. A stack is its frames, one to a line, the
 * innermost first. Threads that began in a file below `own_folder` are left out. */
char **stack_dump_threads(const char *dump, const char *own_folder);
