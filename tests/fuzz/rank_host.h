/* The surroundings of an agent for rank_socket.c. The linker puts these stand-ins in the place of
 * processes, the clock and the coordinator; meson.build lists the functions. */
#pragma once

#include "proto/message.h"
#include "worker/core/local_host.h"

/* Starts the agent. `on_told` gets every message for the coordinator. */
const struct local_host *rank_host_init(void (*on_told)(const ProtobufCMessage *body));
/* As from the coordinator. */
void rank_host_order(const ProtobufCMessage *body);
/* Until neither the agent nor a process has anything left to do. */
void rank_host_settle(void);
void rank_host_wait(int64_t ms);

/* These concern the oldest process that is running. */

/* NULL if there is none. */
const char *rank_host_socket(void);
void rank_host_exit(int exit_code);
