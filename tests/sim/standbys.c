/* Several coordinators on etcd, and their faults. world.head stands for whichever leads. */
#include "coordinator/api/pool.h"
#include "coordinator/leadership.h"
#include "os/files.h"
#include "tests/sim/seams/seams.h"

#define FIRST_STANDBY_PORT 100
#define WATCH_MS 500
/* Beyond the --leader-timeout: etcd's check for expiry, a poll, and a reluctant campaign. */
#define ELECTION_MS (2 * SECOND_MS)

static struct alarm watch;
static int64_t vacant_since_ms;

struct standby *standby_at(const struct endpoint *endpoint) {
    return endpoint ? &world.standbys[endpoint->port - FIRST_STANDBY_PORT] : world.head.standby;
}

static void on_role(struct coordinator *leading, void *self) {
    struct standby *standby = self;
    struct head *head = &world.head;
    standby->commit_began_ms = 0;
    if (!leading && head->standby != standby)
        return;
    head->core = NULL;
    head->coordinator = leading;
    if (!leading)
        return;
    const struct leadership *leadership = coordinator_pool(leading)->options->leadership;
    if (head->life > 0 && head->standby != standby)
        tally(leadership->logs_copied_ms == NEVER ? "handed over" : "taken over");
    head->has_lost_output |= leadership->logs_copied_ms != NEVER;
    head->standby = standby;
    head->actor.frozen_until_ms = MIN(head->actor.frozen_until_ms, engine.now_ms);
    head_note_loss();
    head_begin_life();
}

static void stop(struct standby *standby, bool is_killed) {
    loop_enter(standby->loop);
    standby->loop->is_killed = is_killed;
    standby->loop->on_exit = NULL;
    candidate_free(g_steal_pointer(&standby->candidate));
    actor_thaw(&standby->actor);
    alarm_at(&standby->boot, MAX(standby->down_until_ms, engine.now_ms));
}

static void on_loop_broken(void *unused) {
    struct standby *standby = running_loop->standby;
    const char *failure = candidate_failure(standby->candidate);
    REQUIRE(!failure, "%s gives up: %s", standby->name, failure);
    stop(standby, false);
}

static void start(void *self) {
    struct standby *standby = self;
    TRACE(standby->name, "starts");
    standby->is_terminated = false;
    loop_enter(standby->loop = loop_new(standby->name, NULL, &standby->actor));
    standby->loop->standby = standby;
    standby->loop->on_exit = on_loop_broken;
    struct muster_error err;
    if (candidate_new(standby->loop, &standby->coordinator_options, &standby->options,
                      &standby->candidate, &err) < 0)
        violate("%s cannot start: %s", standby->name, err.message);
}

static bool could_be_elected(const struct standby *standby) {
    return standby->candidate && !actor_is_frozen(&standby->actor) &&
           !is_before(standby->etcd_cut_until_ms) && !is_before(world.etcd.down_until_ms) &&
           !is_before(world.etcd.flaky_until_ms);
}

static void on_watch(void *unused) {
    alarm_after(&watch, WATCH_MS);
    bool has_candidate = false;
    FOR_EACH_STANDBY (standby)
        has_candidate |= could_be_elected(standby);
    bool is_led = head_is_up() && world.etcd.elected == world.head.standby;
    if (!is_led)
        note_absence(2 * WATCH_MS);
    if (is_led || !has_candidate)
        vacant_since_ms = engine.now_ms;
    REQUIRE(is_before(vacant_since_ms + world.standbys->options.leader_timeout_ms + ELECTION_MS +
                      WATCH_MS),
            "no standby takes over");
}

void standbys_begin(void) {
    tally("schedules with standbys");
    etcd_begin();
    int64_t leader_timeout_ms = roll(2, 6) * SECOND_MS;
    struct endpoint_list all = {world.standby_count};
    FOR_EACH_STANDBY (standby) {
        int index = (int)(standby - world.standbys);
        g_snprintf(standby->name, sizeof standby->name, "head%d", index);
        g_snprintf(standby->state_dir, sizeof standby->state_dir, "/%s", standby->name);
        all.at[index] = (struct endpoint){"192.0.2.100", FIRST_STANDBY_PORT + index};
        standby->coordinator_options = world.head.options;
        standby->coordinator_options.listen = all.at[index];
        standby->coordinator_options.state_dir = standby->state_dir;
        standby->options = (struct candidate_options){
            .leader_timeout_ms = leader_timeout_ms, .on_role = on_role, .context = standby};
        standby->boot = (struct alarm){start, standby};
        alarm_after(&standby->boot, roll_duration(2 * SECOND_MS));
    }
    FOR_EACH_MACHINE (machine)
        machine->options.coordinators = all;
    world.head.standby = world.standbys;
    vacant_since_ms = engine.now_ms;
    watch = (struct alarm){on_watch};
    on_watch(NULL);
}

void standbys_end(void) {
    FOR_EACH_STANDBY (standby)
        if (standby->candidate)
            stop(standby, true);
}

static void kill_standby(struct standby *standby, int64_t duration_ms) {
    standby->down_until_ms = engine.now_ms + duration_ms;
    stop(standby, true);
    if (chance(50)) {
        TRACE(standby->name, "loses its disk");
        loop_enter(world.operator);
        remove_tree(standby->state_dir);
    }
}

static void terminate_standby(struct standby *standby, int64_t duration_ms) {
    if (actor_is_frozen(&standby->actor) || standby->is_terminated)
        return;
    standby->down_until_ms = engine.now_ms + duration_ms;
    standby->is_terminated = true;
    loop_enter(standby->loop);
    if (!candidate_hand_over(standby->candidate))
        stop(standby, false);
}

static void freeze_standby(struct standby *standby, int64_t duration_ms) {
    actor_freeze(&standby->actor, duration_ms);
    if (standby == world.head.standby)
        actor_freeze(&world.head.actor, duration_ms);
}

static void cut_from_etcd(struct standby *standby, int64_t duration_ms) {
    standby->etcd_cut_until_ms = MAX(standby->etcd_cut_until_ms, engine.now_ms + duration_ms);
}

static void cut_from_agents(struct standby *standby, int64_t duration_ms) {
    standby->agents_cut_until_ms = MAX(standby->agents_cut_until_ms, engine.now_ms + duration_ms);
    FOR_EACH_MACHINE (machine)
        machine_trouble(machine, duration_ms);
    upset_jobs(duration_ms);
}

static void take_quorum(struct standby *unused, int64_t duration_ms) {
    world.etcd.down_until_ms = MAX(world.etcd.down_until_ms, engine.now_ms + duration_ms);
}

static void make_etcd_flaky(struct standby *unused, int64_t duration_ms) {
    world.etcd.flaky_until_ms = MAX(world.etcd.flaky_until_ms, engine.now_ms + duration_ms);
}

void standbys_strike(int64_t duration_ms) {
    static const struct {
        const char *name;
        void (*strike)(struct standby *standby, int64_t duration_ms);
    } faults[] = {
        {"is killed", kill_standby},
        {"is terminated", terminate_standby},
        {"is frozen", freeze_standby},
        {"is cut off from etcd", cut_from_etcd},
        {"is cut off from the agents", cut_from_agents},
        {"and all others lose etcd's quorum", take_quorum},
        {"and all others find etcd flaky", make_etcd_flaky},
    };
    struct standby *standby =
        chance(70) ? world.head.standby : &world.standbys[roll(0, world.standby_count - 1)];
    int choice = roll(0, G_N_ELEMENTS(faults) - 1);
    if (!standby->candidate)
        return;
    TRACE("FAULT", "%s %s", standby->name, faults[choice].name);
    note_absence(MIN(duration_ms, standby->options.leader_timeout_ms + ELECTION_MS));
    vacant_since_ms = engine.now_ms;
    faults[choice].strike(standby, duration_ms);
}
