/* The addresses that a host has besides the one that it advertises. Its ranks may call a store
 * from any of them. They are kept packed, so that a reset only copies them. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct generation;
struct host;

#define HOST_ADDRESSES_MAX 64 /* Of each family. */
/* Half of a message. */
#define GENERATION_ADDRESS_BYTES_MAX (2 << 20)

/* Text that is no numeric address is passed over. */
void host_set_other_addresses(struct host *host, char *const *addresses, size_t count);
/* Whether it advertises that address, dialled from it, or has it besides. */
bool host_has_address(const struct host *host, const char *address);
/* Those of all its hosts, in the family of `store_address`. */
GByteArray *generation_other_addresses(const struct generation *generation,
                                       const char *store_address);
