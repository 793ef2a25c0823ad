#include "coordinator/logs/disk_queue.h"

#include "common/each.h"
#include "common/wait_meter.h"
#include "os/background.h"
#include "os/clock.h"
#include "os/files.h"

struct removal {
    char *path, *replacement;
};

/* A request's part in a batch. */
struct step {
    struct disk_request *request; /* NULL once that is freed. Only the loop touches it. */
    const struct disk_task *task;
    void *data;
};

struct disk_request {
    struct disk_queue *queue;
    const struct disk_task *task;
    void *owner;
    GList posted_link; /* Its data is NULL unless it is posted. */
    struct step *step;
};

struct disk_queue {
    struct event *start;
    GQueue posted;
    GPtrArray *removals;
    struct wait_meter batches;

    struct background *background;
    GPtrArray *running_removals, *steps; /* NULL between batches. */
};

static void removal_free(void *self) {
    struct removal *removal = self;
    g_free(removal->path);
    g_free(removal->replacement);
    g_free(removal);
}

static void step_free(void *self) {
    struct step *step = self;
    if (step->data && step->task->release)
        step->task->release(step->data);
    g_free(step);
}

static bool has_work(const struct disk_queue *queue) {
    return queue->posted.length > 0 || queue->removals->len > 0;
}

/* A timer fires after the loop has sent what is due, so no order waits for a thread to start. */
static void start_soon(struct disk_queue *queue) {
    if (!queue->steps && has_work(queue))
        timer_after(queue->start, 0);
}

static void begin_batch(struct disk_queue *queue) {
    queue->steps = g_ptr_array_new_with_free_func(step_free);
    for (GList *link; (link = g_queue_pop_head_link(&queue->posted));) {
        struct disk_request *request = g_steal_pointer(&link->data);
        const struct disk_task *task = request->task;
        request->step = g_new(struct step, 1);
        *request->step = (struct step){request, task};
        request->step->data = task->begin ? task->begin(request->owner) : NULL;
        g_ptr_array_add(queue->steps, request->step);
    }
    queue->running_removals = queue->removals;
    queue->removals = g_ptr_array_new_with_free_func(removal_free);
    wait_meter_begin(&queue->batches, clock_now_ms());
}

/* On a full disk there may be room for the replacement only afterwards. */
static void carry_out_removal(const struct removal *removal) {
    bool is_replaced = !removal->replacement || file_replace(removal->replacement, "") == 0;
    remove_tree(removal->path);
    if (!is_replaced)
        file_replace(removal->replacement, "");
}

static void run_batch(void *self) {
    const struct disk_queue *queue = self;
    FOR_EACH (struct removal, removal, queue->running_removals)
        carry_out_removal(removal);
    FOR_EACH (struct step, step, queue->steps)
        if (step->data && step->task->work)
            step->task->work(step->data);
}

static void end_batch(void *self) {
    struct disk_queue *queue = self;
    queue->background = NULL;
    wait_meter_end(&queue->batches, clock_now_ms());
    FOR_EACH (struct step, step, queue->steps) {
        if (!step->request)
            continue;
        step->request->step = NULL;
        step->task->done(step->request->owner, step->data);
    }
    g_clear_pointer(&queue->steps, g_ptr_array_unref);
    g_clear_pointer(&queue->running_removals, g_ptr_array_unref);
    start_soon(queue);
}

/* The queue outlives its batches. */
static void release_nothing(void *self) {
}

/* If no thread is to be had, waiting for the disk beats not writing. */
static void on_start(evutil_socket_t fd, short what, void *self) {
    static const struct background_task task = {run_batch, end_batch, release_nothing};
    struct disk_queue *queue = self;
    struct muster_error unused;
    begin_batch(queue);
    queue->background = background_start(event_get_base(queue->start), &task, queue, &unused);
    if (!queue->background) {
        run_batch(queue);
        end_batch(queue);
    }
}

struct disk_queue *disk_queue_new(struct event_base *base) {
    struct disk_queue *queue = g_new(struct disk_queue, 1);
    *queue = (struct disk_queue){evtimer_new(base, on_start, queue),
                                 .removals = g_ptr_array_new_with_free_func(removal_free)};
    return queue;
}

void disk_queue_finish(struct disk_queue *queue) {
    background_finish(queue->background);
    while (has_work(queue)) {
        begin_batch(queue);
        run_batch(queue);
        end_batch(queue);
    }
}

void disk_queue_free(struct disk_queue *queue) {
    disk_queue_finish(queue);
    g_ptr_array_unref(queue->removals);
    event_free(queue->start);
    g_free(queue);
}

int64_t disk_queue_wait_ms(const struct disk_queue *queue) {
    return wait_meter_read(&queue->batches, clock_now_ms());
}

void disk_queue_remove(struct disk_queue *queue, const char *path, const char *replacement) {
    struct removal removal = {g_strdup(path), g_strdup(replacement)};
    g_ptr_array_add(queue->removals, g_memdup2(&removal, sizeof removal));
    start_soon(queue);
}

struct disk_request *disk_request_new(struct disk_queue *queue, const struct disk_task *task,
                                      void *owner) {
    return g_memdup2(&(struct disk_request){queue, task, owner}, sizeof(struct disk_request));
}

void disk_request_post(struct disk_request *request) {
    if (request->posted_link.data)
        return;
    request->posted_link.data = request;
    g_queue_push_tail_link(&request->queue->posted, &request->posted_link);
    start_soon(request->queue);
}

bool disk_request_is_pending(const struct disk_request *request) {
    return request->posted_link.data || request->step;
}

void disk_request_free(struct disk_request *request) {
    if (!request)
        return;
    if (request->posted_link.data)
        g_queue_unlink(&request->queue->posted, &request->posted_link);
    if (request->step)
        request->step->request = NULL;
    g_free(request);
}
