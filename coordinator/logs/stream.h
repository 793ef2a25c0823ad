/* A log that commands can follow, each at its own pace, from the files. */
#pragma once

#include "coordinator/internal.h"

struct stream {
    const struct job *job; /* Whose end is the stream's; NULL if it has none. */
    struct job_log *log;
    struct event *flush;
    GPtrArray *followers;
};

/* Goes on from the files `dir`/`name`.<offset>, if there are any. */
struct stream *stream_new(struct event_base *base, const char *dir, const char *name,
                          const struct job *job);
void stream_free(struct stream *stream);
void stream_add(struct stream *stream, const ProtobufCMessage *body);
/* Soon, writes out what has been added and passes it on. */
void stream_publish(struct stream *stream);
/* `end` borrows from the job. */
void stream_describe_end(const struct job *job, Wire__JobEnd *end);

void follower_start(struct session *session, struct stream *stream, const Wire__Follow *follow);
/* Sends what is due, unless the link is still busy. It may free the follower. */
void follower_feed(struct follower *follower);
void follower_free(struct follower *follower);
