/* What worker/warm/warm_start.c stands on: the hook, plan files and early interpreters. */
#include "os/clock.h"
#include "tests/sim/seams/seams.h"
#include "worker/warm/hook.h"
#include "worker/warm/successor.h"

static const char content[] = "plan";

char *hook_install(const char *jobs_dir, struct muster_error *err) {
    return g_strdup("/hook");
}

/* The number says whether the slot's rank imports anything. */
int plan_file_new(void) {
    return chance(2) ? -1 : chance(60);
}

void plan_file_close(int fd) {
}

void plan_file_put_variables(int fd, enum plan_part part, char *const *variables) {
}

void plan_file_put_plan(int fd, GBytes *plan) {
    REQUIRE(g_bytes_get_size(plan) == sizeof content, "a plan has changed on its way");
}

uint64_t plan_file_version(int fd) {
    return fd ? 1 + chance(1) : 0;
}

bool plan_file_is_busy(int fd) {
    return false;
}

GBytes *plan_file_plan(int fd) {
    return fd ? g_bytes_new_static(content, sizeof content) : NULL;
}

bool plan_read_head(GBytes *plan, struct plan_head *ret) {
    *ret = (struct plan_head){1, "/python", ""};
    return true;
}

struct successor {
    const struct successor_observer *observer;
    void *context;
    struct event *imported;
};

static void on_imported(evutil_socket_t fd, short what, void *self) {
    struct successor *successor = self;
    if (chance(5)) {
        successor->observer->on_lost(successor->context, "it died", chance(20));
        return;
    }
    tally("successor warm");
    successor->observer->on_warm(successor->context);
}

struct successor *successor_new(struct event_base *base, const struct successor_spec *spec,
                                const struct successor_observer *observer, void *context,
                                struct early_spec *ret) {
    struct successor *successor = g_new(struct successor, 1);
    *successor = (struct successor){observer, context, evtimer_new(base, on_imported, successor)};
    return successor;
}

void successor_spawned(struct successor *successor) {
}

void successor_free(struct successor *successor) {
    event_free(successor->imported);
    g_free(successor);
}

void successor_update(struct successor *successor, char **guess) {
    timer_after(successor->imported, roll_duration(4 * SECOND_MS));
}

char *successor_begin(struct successor *successor, struct hook_setup setup) {
    if (successor)
        evtimer_del(successor->imported);
    return g_strdup_printf("%d", setup.page_fd);
}
