/* An endpoint is what a user types. An address is numeric text without brackets or port. */
#pragma once

#include <netdb.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

struct endpoint {
    char host[256];
    uint16_t port;
};

#define ENDPOINTS_MAX 8

struct endpoint_list {
    size_t count;
    struct endpoint at[ENDPOINTS_MAX];
    bool is_partial; /* Of coordinators. A leader that they name is dialled as well. */
};

struct address_text {
    char text[272];
};

/* Reads "host", "host:port", "[v6]", "[v6]:port" or a bare IPv6 address. */
int endpoint_parse(const char *text, uint16_t default_port, struct endpoint *ret,
                   struct muster_error *err);
struct address_text endpoint_format(const struct endpoint *endpoint);
/* Reads one or more, parted by commas. */
int endpoint_list_parse(const char *text, uint16_t default_port, struct endpoint_list *ret,
                        struct muster_error *err);

/* Whether an agent may go by this name. */
int host_name_check(const char *name, struct muster_error *err);

/* IPv4-mapped addresses come out as plain IPv4, so equal addresses have equal text. */
struct address_text address_format(const struct sockaddr *address);
/* The canonical spelling of a numeric address; false if `text` is not one. */
bool address_normalize(const char *text, struct address_text *ret);
bool address_is_loopback(const char *address);

#define ADDRESS_BITS 128

/* A numeric address, or a CIDR block of them. IPv4 is kept in its mapped form, which is also how a
 * dual-stack listener reports it. */
struct address_block {
    struct in6_addr address;
    unsigned prefix_bits;
};

int address_block_parse(const char *text, struct address_block *ret, struct muster_error *err);
bool address_block_contains(const struct address_block *block, const struct in6_addr *address);
struct in6_addr address_map_ipv4(struct in_addr address);
