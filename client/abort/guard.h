/* Finds a transport's TCP connections from outside it, so that an abort can shut them down. */
#pragma once

struct guard;

struct guard *guard_new(void);
void guard_free(struct guard *guard);

/* A generation begins, and the last one's sockets are forgotten. */
void guard_enter(struct guard *guard);
void guard_abort(struct guard *guard);

int guard_begin(struct guard *guard);
int guard_end(struct guard *guard);
