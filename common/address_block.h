/* A numeric address, or a CIDR block of them. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

#include "common/error.h"

#define ADDRESS_BITS 128

/* IPv4 is kept in its mapped form, which is also how a dual-stack listener reports it. */
struct address_block {
    struct in6_addr address;
    unsigned prefix_bits;
};

int address_block_parse(const char *text, struct address_block *ret, struct muster_error *err);
bool address_block_contains(const struct address_block *block, const struct in6_addr *address);
struct in6_addr address_map_ipv4(struct in_addr address);
