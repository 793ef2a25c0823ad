/* The keeper of a forked rank runs this program anew, maybe long after pip has replaced it and the
 * libraries that came with it. So the agent holds on to those, and keepers load them from it. */
#pragma once

/* When the agent starts. */
void libraries_hold(void);
/* The value of LD_PRELOAD for a keeper. It is "" if the program has no libraries of its own. */
const char *libraries_to_preload(void);
