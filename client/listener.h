/* The thread that reads the agent's messages, and acts on them. */
#pragma once

#include "client/include/muster.h"

/* It ends when the socket is shut down. */
int listener_start(struct muster *muster);
