/* A batch of replies on its way to one client. Small values are copied and large ones shared. */
#pragma once

#include "store/bundles.h"

struct replies;

struct replies *replies_new(void);
/* Accepts NULL. */
void replies_free(struct replies *replies);

void replies_add_byte(struct replies *replies, uint8_t byte);
void replies_add_u32(struct replies *replies, uint32_t number);
void replies_add_i64(struct replies *replies, int64_t number);
void replies_add_string(struct replies *replies, struct c10d_bytes string);
/* As a string. NULL stands for an empty one. */
void replies_add_value(struct replies *replies, struct value *value);
/* Takes over the reference. */
void replies_add_bundle(struct replies *replies, struct bundle *bundle);

/* Whether the batch should be sent before another request is answered. */
bool replies_are_full(const struct replies *replies);
/* Not counting shared values. */
size_t replies_memory_used(const struct replies *replies);

/* Returns -EAGAIN if the socket took only a part. After anything else the batch is empty. */
int replies_send(struct replies *replies, int fd);
