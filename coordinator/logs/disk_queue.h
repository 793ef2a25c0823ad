/* Does the logs' file operations off the loop, in order, so that a slow disk holds up only those
 * who wait for it. All that has been posted goes as one batch, and one batch runs at a time. */
#pragma once

#include <event2/event.h>
#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct disk_queue;
struct disk_request;

/* A batch has every `begin`, then every `work`, then every `done`. Only `done` is required. */
struct disk_task {
    void *(*begin)(void *owner); /* Returns the data, or NULL if there is no work. */
    void (*work)(void *data);    /* On another thread. */
    void (*done)(void *owner, void *data);
    GDestroyNotify release; /* Of the data. */
};

struct disk_queue *disk_queue_new(struct event_base *base);
/* Blocks until nothing is left to do. */
void disk_queue_finish(struct disk_queue *queue);
void disk_queue_free(struct disk_queue *queue);
/* How long a batch has lately taken, as in common/wait_meter.h. */
int64_t disk_queue_wait_ms(const struct disk_queue *queue);

/* Removes a file or a folder, ahead of the next batch's work, and makes the empty file
 * `replacement` unless that is NULL. */
void disk_queue_remove(struct disk_queue *queue, const char *path, const char *replacement);

struct disk_request *disk_request_new(struct disk_queue *queue, const struct disk_task *task,
                                      void *owner);
/* Puts it in the next batch, unless it is there. */
void disk_request_post(struct disk_request *request);
/* Whether a `done` is still to come. */
bool disk_request_is_pending(const struct disk_request *request);
/* The owner is not called again, though work that has begun goes on. Accepts NULL. */
void disk_request_free(struct disk_request *request);
