/* Breaks a worker's Gloo connections from outside. Horovod has no way to abort a collective, and
 * would otherwise wait out its time-out whenever a peer is silent rather than gone. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* The ports of a worker's meshes. Zero-initialised is empty. */
struct gloo_ports {
    uint8_t bits[(UINT16_MAX + 1) / 8];
};

/* Adds those in a value that Gloo has published. */
void gloo_ports_add(struct gloo_ports *ports, const uint8_t *addresses, size_t size);
/* In the process, or else in its descendants. Returns how many, or a negative errno. */
int gloo_sockets_shut(pid_t pid, const struct gloo_ports *ports);
