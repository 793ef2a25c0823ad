#include "tests/unit/coordinator/scene.h"

const struct job_policy defaults = {
    .min = 1,
    .max = 2,
    .multiple_of = 1,
    .cpus_per_rank = 1,
    .gpus_per_rank = -1,
    .reset_limit = UNLIMITED,
    .max_failures = 3,
    .elastic_timeout_ms = NEVER,
    .blacklist_after = 2,
    .cooldown_min_ms = SECOND_MS,
    .cooldown_max_ms = SECOND_MS,
    .backoff_min_ms = 2 * SECOND_MS,
    .backoff_max_ms = 10 * SECOND_MS,
};

void end_rank(struct agent *agent, struct rank end) {
    agent->rank = end;
    agent->rank.state = RANK_EXITED;
    agent->report.has_processes = false;
    agent->report.warm = end.is_alive;
    agent->must_report = true;
}

static void obey(const struct scene *scene, struct agent *agent, const struct action *order) {
    if (order->kind == ACTION_PREPARE) {
        agent->report.prepare_serial = order->serial;
        agent->report.ready = agent->report.awaits_code ? 0 : order->slots;
        agent->report.is_warming |= order->import_plan && scene->imports_are_slow;
        agent->prepares++;
        agent->plans += order->import_plan != NULL;
        agent->is_spare = order->is_spare;
        agent->forecast =
            (struct forecast){order->placement.first_rank, order->placement.world_size};
    } else if (order->kind == ACTION_START) {
        agent->rank = (struct rank){RANK_RUNNING};
        agent->report.generation = scene->job->generation.number;
        agent->report.store_port = 1;
        agent->report.rank_count = 1;
        agent->report.has_processes = true;
        agent->report.warm = agent->report.is_in_place = scene->is_in_place;
    } else if (order->kind == ACTION_QUERY_RANKS) {
        agent->report.query_serial = order->serial;
    } else if (order->kind == ACTION_STOP && agent->report.has_processes) {
        end_rank(agent, (struct rank){.after_notice = true, .is_alive = scene->is_in_place});
    } else {
        return;
    }
    agent->must_report = true;
}

void decide(struct scene *scene) {
    for (bool has_news = true; has_news;) {
        core_advance(scene->core);
        GQueue due = core_take_actions(scene->core);
        for (struct action *action; (action = actions_pop(&due)); action_free(action)) {
            if (action->kind == ACTION_EVENT)
                scene->events[action->event]++;
            if (action->culprit.host ||
                (action->kind == ACTION_EVENT && action->event == EVENT_STALLED))
                scene->blamed_rank = action->culprit.host ? action->culprit.rank : -1;
            if (scene->on_action)
                scene->on_action(scene, action);
            for (int i = 0; i < HOSTS; i++)
                if (action->connection && action->connection == scene->agents[i].connection)
                    obey(scene, &scene->agents[i], action);
        }
        has_news = core_commit_need(scene->core) == COMMIT_NOW;
        if (has_news) {
            core_begin_commit(scene->core);
            core_end_commit(scene->core, NULL);
        }
        has_news |= scene->has_news;
        scene->has_news = false;
        for (struct agent *agent = scene->agents; agent < scene->agents + HOSTS; agent++) {
            if (agent->must_report)
                core_job_report(scene->core, agent->connection->host, &agent->report);
            has_news |= agent->must_report;
            agent->must_report = false;
        }
    }
}

void pass(struct scene *scene, int64_t duration_ms) {
    for (; duration_ms > 0; duration_ms -= TICK_MS) {
        core_set_time(scene->core, scene->core->now_ms + TICK_MS);
        for (int i = 0; i < HOSTS; i++)
            if (scene->agents[i].connection)
                core_host_heard(scene->core, scene->agents[i].connection->host);
        decide(scene);
    }
}

void join(struct scene *scene, int index, const char *name, size_t gpu_count) {
    static const struct host_gpu gpus[] = {{"x", ""}};
    static char *const no_labels[] = {NULL};
    const struct host_hello hello = {name,
                                     ++scene->incarnations,
                                     "::1",
                                     "::1",
                                     "::1",
                                     .cpus = 1,
                                     .labels = no_labels,
                                     .state = {gpus, gpu_count}};
    struct agent *agent = &scene->agents[index];
    *agent = (struct agent){core_connect(scene->core, &hello, agent),
                            {JOB, .generation = -1, .ranks = &agent->rank}};
    decide(scene);
}

void leave(struct scene *scene, int index) {
    struct connection *connection = g_steal_pointer(&scene->agents[index].connection);
    core_agent_exited(scene->core, connection->host, false);
    core_disconnect(scene->core, connection);
    decide(scene);
}

void submit(struct scene *scene, int hosts, const struct job_policy *policy) {
    for (int i = 0; i < hosts; i++)
        join(scene, i, (char[]){(char)('a' + i), '\0'}, 0);
    g_autoptr(GBytes) spec = g_bytes_new(NULL, 0);
    struct muster_error err;
    scene->job = core_submit(scene->core, JOB, policy, spec, &err);
    decide(scene);
}

int world_size(const struct scene *scene) {
    return scene->job->phase == PHASE_RUNNING ? scene->job->generation.world_size : 0;
}

void crash(struct scene *scene, int index) {
    assert_true(scene->agents[index].report.has_processes);
    end_rank(&scene->agents[index], (struct rank){.exit_code = 1});
}

void crash_all(struct scene *scene) {
    for (int i = 0; i < HOSTS; i++)
        if (scene->agents[i].report.has_processes)
            crash(scene, i);
}

int64_t time_to_follow(struct scene *scene, int generation) {
    int64_t began_ms = scene->core->now_ms;
    decide(scene);
    while (scene->job->generation.number == generation && !scene->job->outcome) {
        assert_true(scene->core->now_ms < began_ms + HOUR_MS);
        pass(scene, TICK_MS);
    }
    return scene->core->now_ms - began_ms;
}

int64_t time_to_next(struct scene *scene) {
    return time_to_follow(scene, scene->job->generation.number);
}

int set_up(void **state) {
    struct scene *scene = *state = g_new0(struct scene, 1);
    scene->core = core_new(&(struct core_settings){10 * SECOND_MS, MINUTE_MS}, SECOND_MS);
    return 0;
}

int tear_down(void **state) {
    struct scene *scene = *state;
    for (int i = 0; i < HOSTS; i++)
        if (scene->agents[i].connection)
            core_disconnect(scene->core, scene->agents[i].connection);
    core_free(scene->core);
    g_free(scene);
    return 0;
}
