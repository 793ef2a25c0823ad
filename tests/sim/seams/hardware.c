/* worker/machine/: GPUs, limits, and what /proc shows of a trainer. */
#include "os/clock.h"
#include "tests/sim/seams/seams.h"
#include "worker/machine/activity.h"
#include "worker/machine/gpus.h"
#include "worker/machine/limits.h"
#include "worker/machine/locality.h"
#include "worker/machine/task.h"
#include "worker/machine/write_watch.h"
#include "worker/stacks/reader.h"

struct gpus {
    struct machine *machine;
    struct gpu all[SLOTS_MAX];
    void (*on_change)(void *context);
    void *context;
};

struct gpus *gpus_probe(const char *given, const char *visible, struct muster_error *err) {
    static char *const ids[SLOTS_MAX] = {"0", "1", "2", "3"};
    struct gpus *gpus = g_new0(struct gpus, 1);
    struct machine *machine = gpus->machine = running_loop->machine;
    for (int i = 0; i < machine->gpu_count; i++)
        gpus->all[i] =
            (struct gpu){ids[i], "", .fault = machine->gpu_is_faulty[i] ? "XID 79" : NULL};
    return machine->gpus = gpus;
}

void gpus_free(struct gpus *gpus) {
    g_free(gpus);
}

size_t gpus_count(const struct gpus *gpus) {
    return gpus->machine->gpu_count;
}

const struct gpu *gpus_at(const struct gpus *gpus, size_t index) {
    return &gpus->all[index];
}

const char *gpus_problem(const struct gpus *gpus) {
    return NULL;
}

void gpus_watch(struct gpus *gpus, struct event_base *base, void (*on_change)(void *context),
                void *context) {
    gpus->on_change = on_change;
    gpus->context = context;
}

int gpus_busy_percent(const struct gpus *gpus, char *const *ids) {
    return -1;
}

void gpus_clear_faults(struct gpus *gpus) {
    for (int i = 0; i < SLOTS_MAX; i++) {
        gpus->all[i].fault = NULL;
        gpus->machine->gpu_is_faulty[i] = false;
    }
}

void gpu_break(struct machine *machine, int index) {
    machine->gpu_is_faulty[index] = true;
    machine->gpus->all[index].fault = "XID 79";
    loop_enter(machine->loop);
    machine->gpus->on_change(machine->gpus->context);
}

struct locality *gpus_locality(struct gpus *gpus) {
    return NULL;
}

/* Neighbours are on different sockets, so that the near ones are not simply the first. */
struct gpu_location locality_of_gpu(const struct locality *locality, size_t index) {
    uint32_t socket =
        world.has_locality && machine_index(running_loop->machine) % 2 ? index % 2 + 1 : 0;
    return (struct gpu_location){socket, socket, socket};
}

char *locality_choose_cpus(struct locality *locality, const struct cpu_request *request,
                           struct muster_error *err) {
    return g_strdup("0");
}

int limits_cpu_count(const char *root) {
    return running_loop->machine->cpus;
}

struct memory limits_memory(const char *root) {
    return (struct memory){1000 << 20, chance(1) ? 0 : 900 << 20};
}

uint64_t limits_oom_kills(const char *root) {
    return 0;
}

struct task_status task_status_of(pid_t pid) {
    const struct trainer *trainer = pid ? trainer_of(pid) : NULL;
    return (struct task_status){.state = trainer && trainer->hang == HANG_STOPPED ? 'T' : 'S'};
}

bool task_is_or_descends_from(pid_t pid, pid_t ancestor) {
    return pid == ancestor;
}

bool task_is_under_gvisor(void) {
    return false;
}

void task_abort(pid_t pid) {
    trainer_tell(trainer_of(pid), WORD_DUMP_STACK, 0, NULL);
}

enum activity activity_of(pid_t pid, bool has_gpu) {
    enum hang hang = trainer_of(pid)->hang;
    return hang == HANG_STOPPED ? ACTIVITY_STOPPED : hang ? ACTIVITY_ASLEEP : ACTIVITY_WAITING;
}

pid_t activity_skip_shells(pid_t pid) {
    return pid;
}

struct stack_reader {
    struct event *done;
    stack_reader_fn *on_read;
    void *context;
};

static void on_stack_read(evutil_socket_t fd, short what, void *self) {
    struct stack_reader *reader = self;
    if (chance(20))
        reader->on_read(NULL, "it does not answer", reader->context);
    else
        reader->on_read("Thread 0x1 (most recent call first):\n  File \"train.py\", line 1 in f\n",
                        NULL, reader->context);
}

struct stack_reader *stack_reader_new(struct event_base *base, pid_t trainer, pid_t keeper,
                                      stack_reader_fn *on_read, void *context) {
    struct stack_reader *reader = g_new(struct stack_reader, 1);
    *reader = (struct stack_reader){evtimer_new(base, on_stack_read, reader), on_read, context};
    timer_after(reader->done, roll_duration(5 * SECOND_MS));
    return reader;
}

void stack_reader_free(struct stack_reader *reader) {
    event_free(reader->done);
    g_free(reader);
}

struct write_watch {
    struct event *written;
    void (*on_quiet)(void *context);
    void *context;
};

static void on_written(evutil_socket_t fd, short what, void *self) {
    struct write_watch *watch = self;
    watch->on_quiet(watch->context);
}

struct write_watch *write_watch_new(struct event_base *base, const struct account *account,
                                    const char *path, int64_t quiet_ms,
                                    void (*on_quiet)(void *context), void *context) {
    struct write_watch *watch = g_new(struct write_watch, 1);
    *watch = (struct write_watch){evtimer_new(base, on_written, watch), on_quiet, context};
    timer_after(watch->written, quiet_ms + roll_duration(10 * SECOND_MS));
    return watch;
}

void write_watch_free(struct write_watch *watch) {
    if (watch)
        event_free(watch->written);
    g_free(watch);
}
