#include "discovery/sources/dns.h"

#include <errno.h>

#include "common/address.h"

static int dns_poll(struct query *query, GHashTable *list, struct muster_error *err) {
    /* The resolver would call a malformed name unknown, which passes for an empty list. */
    g_autofree char *checked = host_name_normalize(query->argument);
    if (!checked)
        return muster_error_set(err, -EINVAL,
                                "'%s' is not a DNS name; write it without a scheme or a port",
                                query->argument);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found = NULL;
    errno = 0;
    int code = getaddrinfo(query->argument, NULL, &hints, &found);
    /* Out of descriptors, glibc may also report the name as unknown. */
    if (code == EAI_SYSTEM || (code != 0 && (errno == EMFILE || errno == ENFILE)))
        return muster_error_errno(err, errno ?: EIO, "cannot look up %s", query->argument);
    if (code == EAI_NONAME || code == EAI_NODATA)
        return 0;
    if (code != 0)
        return muster_error_set(err, -EHOSTUNREACH, "cannot look up %s: %s", query->argument,
                                gai_strerror(code));
    int r = 0;
    for (const struct addrinfo *at = found; at && r == 0; at = at->ai_next)
        r = host_list_add_uncapped(list, address_format(at->ai_addr).text, err);
    freeaddrinfo(found);
    return r;
}

const struct source source_dns = {.scheme = "dns", .poll = dns_poll};
