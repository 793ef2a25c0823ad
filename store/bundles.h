/* Large replies that many clients ask for alike, as each rank does when Gloo starts. Such a reply
 * is written once into a file in memory, whose pages the kernel then sends without a copy. */
#pragma once

#include "store/table.h"

/* Writing one costs about as much as sending it twice, so it must have shown that it is wanted. */
#define BUNDLE_AFTER_REQUESTS 8
#define BUNDLE_FROM_SIZE ((size_t)64 << 10)
#define BUNDLES_MAX 64

struct bundles;
struct bundle;

struct bundles *bundles_new(size_t memory_limit);
/* Every reference to a bundle is gone by now. */
void bundles_free(struct bundles *bundles);
/* A new reference to the keys' values, each as a string; or NULL if they are to be sent singly. */
struct bundle *bundles_find(struct bundles *bundles, struct table *table, struct c10d_list keys);

size_t bundle_size(const struct bundle *bundle);
/* As send(2), but it may raise SIGPIPE. */
ssize_t bundle_send(const struct bundle *bundle, size_t from, int socket);
/* Accepts NULL. */
void bundle_unref(struct bundle *bundle);
