/* libevent's timers and signals, and the clocks, log and threads of os/. */
#include <stdio.h>

#include "os/background.h"
#include "os/clock.h"
#include "os/log.h"
#include "os/random.h"
#include "tests/sim/seams/seams.h"

#define WALL_EPOCH_MS INT64_C(1700000000000)

struct event {
    struct event_base *loop;
    event_callback_fn callback;
    void *context;
    int signo;
    struct alarm timer;
    bool is_active, is_immediate;
    GList active_node, signal_node;
};

struct event_base *running_loop;

void loop_enter(struct event_base *loop) {
    running_loop = loop;
}

void loop_leave(void) {
    struct event_base *loop = running_loop;
    if (loop && loop->is_broken && loop->on_exit)
        loop->on_exit(loop->machine);
    running_loop = NULL;
}

static void deactivate(struct event *event) {
    if (event->is_active)
        g_queue_unlink(&event->loop->active, &event->active_node);
    event->is_active = false;
}

static void run(struct event *event) {
    deactivate(event);
    alarm_stop(&event->timer);
    loop_enter(event->loop);
    event->callback(event->signo ?: -1, event->signo ? EV_SIGNAL : EV_TIMEOUT, event->context);
}

static void on_turn(void *self) {
    struct event_base *loop = self;
    if (loop->active.length > 1)
        alarm_after(&loop->turn, 0);
    if (loop->active.head)
        run(loop->active.head->data);
}

/* As in libevent, a timer that is set to no delay waits for the events that are active. */
static void on_timer(void *self) {
    struct event *event = self;
    if (event->is_immediate && event->loop->active.head)
        alarm_after(&event->timer, 0);
    else
        run(event);
}

struct event_base *loop_new(const char *name, struct machine *machine, const struct actor *actor) {
    struct event_base *loop = engine_alloc(sizeof *loop);
    *loop = (struct event_base){name, machine, actor, .turn = {on_turn, loop, actor}};
    return loop;
}

void loop_signal(struct event_base *loop, int signo) {
    for (GList *node = loop->signals.head; node; node = node->next)
        if (((struct event *)node->data)->signo == signo)
            event_active(node->data, EV_SIGNAL, 1);
}

struct event *event_new(struct event_base *loop, evutil_socket_t fd, short what,
                        event_callback_fn callback, void *context) {
    g_assert(!(what & (EV_READ | EV_WRITE)));
    struct event *event = g_new(struct event, 1);
    *event = (struct event){loop,
                            callback,
                            context,
                            what & EV_SIGNAL ? fd : 0,
                            {on_timer, event, loop->actor},
                            .active_node.data = event};
    return event;
}

int event_add(struct event *event, const struct timeval *timeout) {
    if (event->signo && !event->signal_node.data) {
        event->signal_node.data = event;
        g_queue_push_tail_link(&event->loop->signals, &event->signal_node);
    }
    if (!timeout)
        return 0;
    int64_t delay_ms = timeout->tv_sec * SECOND_MS + timeout->tv_usec / 1000;
    deactivate(event);
    event->is_immediate = delay_ms == 0;
    alarm_after(&event->timer, delay_ms);
    return 0;
}

int event_del(struct event *event) {
    if (g_steal_pointer(&event->signal_node.data))
        g_queue_unlink(&event->loop->signals, &event->signal_node);
    deactivate(event);
    alarm_stop(&event->timer);
    return 0;
}

void event_free(struct event *event) {
    event_del(event);
    g_free(event);
}

void event_active(struct event *event, int res, short calls) {
    if (event->is_active)
        return;
    event->is_active = true;
    g_queue_push_tail_link(&event->loop->active, &event->active_node);
    if (!event->loop->turn.is_set)
        alarm_after(&event->loop->turn, 0);
}

int event_pending(const struct event *event, short events, struct timeval *tv) {
    return event->timer.is_set || event->is_active ? events & EV_TIMEOUT : 0;
}

struct event_base *event_get_base(const struct event *event) {
    return event->loop;
}

int event_base_loopbreak(struct event_base *loop) {
    loop->is_broken = true;
    return 0;
}

/* Each machine's monotonic clock has an origin of its own. */
int64_t clock_read_ms(clockid_t clock) {
    const struct machine *machine = running_loop->machine;
    if (clock == CLOCK_REALTIME)
        return WALL_EPOCH_MS + engine.now_ms + (machine ? 0 : world.head.clock_error_ms);
    return engine.now_ms + (machine ? machine_clock_offset(machine) : 0);
}

int64_t clock_cpu_us(void) {
    static int64_t used_us;
    return used_us += roll(0, world.head.round_cost_us);
}

uint64_t random_id(void) {
    return (uint64_t)roll(1, INT32_MAX - 1) << 32 | (uint64_t)roll(1, INT32_MAX - 1);
}

static void trace_log(const char *format, va_list args) {
    g_autofree char *line = engine.is_tracing ? g_strdup_vprintf(format, args) : NULL;
    if (line && !running_loop->is_killed)
        trace_line(running_loop->name, "logs: %s", line);
}

void log_line(const char *format, ...) {
    va_list args;
    va_start(args, format);
    trace_log(format, args);
    va_end(args);
}

void log_throttled(struct log_throttle *throttle, const char *format, ...) {
    va_list args;
    va_start(args, format);
    trace_log(format, args);
    va_end(args);
}

/* The work is done at one moment and heard of at a later one, so a crash may fall on either side.
 */
struct background {
    struct event_base *loop;
    const struct background_task *task;
    void *data;
    struct alarm work, done;
    int64_t began_ms;
};

static void do_work(void *self) {
    struct background *background = self;
    alarm_stop(&background->work);
    loop_enter(background->loop);
    world.head.commit_began_ms = background->began_ms;
    background->task->work(background->data);
    alarm_after(&background->done, roll(0, 1));
}

static void report_done(void *self) {
    struct background *background = self;
    loop_enter(background->loop);
    background->task->done(background->data);
    background_abandon(background);
}

struct background *background_start(struct event_base *base, const struct background_task *task,
                                    void *data, struct muster_error *err) {
    struct background *background = g_new(struct background, 1);
    *background = (struct background){base,
                                      task,
                                      data,
                                      {do_work, background, base->actor},
                                      {report_done, background, base->actor}};
    bool is_slow = is_before(world.head.slow_disk_until_ms);
    if (is_slow)
        tally("slow commit");
    background->began_ms = engine.now_ms;
    alarm_after(&background->work, is_slow ? roll_duration(20 * SECOND_MS) : roll(0, 5));
    return background;
}

void background_finish(struct background *background) {
    if (background && background->work.is_set)
        do_work(background);
    if (background)
        report_done(background);
}

void background_abandon(struct background *background) {
    if (!background)
        return;
    if (background->work.is_set)
        do_work(background);
    alarm_stop(&background->done);
    background->task->release(background->data);
    g_free(background);
}
