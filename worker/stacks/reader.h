/* Has Python's fault handler write a rank's stacks, without disturbing the rank.
 * worker/warm/python/muster_stack.py is the other end. */
#pragma once

#include <event2/event.h>
#include <sys/types.h>

struct stack_reader;

/* One of the two is NULL. `problem` is a clause. It may free the reader. */
typedef void stack_reader_fn(const char *dump, const char *problem, void *context);

/* `on_read` is called once, from the loop. */
struct stack_reader *stack_reader_new(struct event_base *base, pid_t trainer, pid_t keeper,
                                      stack_reader_fn *on_read, void *context);
void stack_reader_free(struct stack_reader *reader);
