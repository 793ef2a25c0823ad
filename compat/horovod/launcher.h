/* `muster horovodrun`: a coordinator for one job, with an agent on each of its hosts. */
#pragma once

#include "compat/horovod/host_list.h"

/* Returns the exit status, having said why if it is not 0. */
int horovodrun_launch(const struct horovodrun_args *args, const struct host_list *hosts);
