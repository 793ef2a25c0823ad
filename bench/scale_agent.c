#include "bench/scale_agent.h"

#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "os/clock.h"
#include "proto/version.h"
#include "worker/core/job/pacing.h"

#define STORE_PORT 29500
#define STEP_US 100000
#define SAMPLES_MAX 100
#define GPU_MEMORY (80ULL << 30)

static void count(struct crowd *crowd, size_t bytes) {
    crowd->messages++;
    crowd->bytes += (long)bytes;
}

static void say(struct light_agent *agent, const ProtobufCMessage *body) {
    count(agent->crowd, protobuf_c_message_get_packed_size(body));
    if (body->descriptor == &wire__job_report__descriptor)
        liveness_reported(&agent->liveness, clock_now_ms());
    uplink_send(agent->uplink, body);
}

static void keep_alive(evutil_socket_t fd, short what, void *self) {
    struct light_agent *agent = self;
    struct agent_action action;
    while ((action = liveness_next(&agent->liveness, clock_now_ms())).kind != AGENT_WAIT) {
        Wire__Heartbeat beat = WIRE__HEARTBEAT__INIT;
        beat.stamp = clock_now_ms();
        beat.needs_no_echo = !action.needs_echo;
        if (action.kind == AGENT_DROP_LINK)
            uplink_drop(agent->uplink, "it has stopped answering");
        else
            uplink_send(agent->uplink, &beat.base);
    }
    timer_at(agent->beat, action.at_ms);
}

static void report_steps(evutil_socket_t fd, short what, void *self) {
    struct light_agent *agent = self;
    timer_after(agent->pace, agent->pace_period_ms);
    if (!agent->report.has_processes)
        return;
    uint64_t steps = agent->pace_period_ms * 1000 / STEP_US, samples[3 * SAMPLES_MAX];
    size_t count = MIN(MIN(steps, SAMPLES_MAX), pacing_samples_most(agent->pace_period_ms));
    if (count == 0)
        return;
    for (size_t i = 0; i < count; i++) {
        samples[3 * i] = steps / count;
        samples[3 * i + 1] = steps / count * STEP_US;
        samples[3 * i + 2] = samples[3 * i + 1] / 10;
    }
    agent->steps += steps / count * count;
    Wire__RankPace pace = WIRE__RANK_PACE__INIT, *paces[LIGHT_SLOTS];
    pace.steps = pace.step = (int64_t)agent->steps;
    pace.to_step = (double)agent->steps;
    pace.first_step_age = agent->steps * STEP_US / 1000;
    pace.usual_step_us = pace.longest_step_us = STEP_US;
    pace.collectives = 2 * agent->steps;
    pace.waited_us = agent->steps * STEP_US / 10;
    pace.is_numbered = pace.has_hooks = true;
    pace.steps_per_second = 1e6F / STEP_US;
    pace.wait_share = 0.1F;
    pace.imports = pace.loading = 5000;
    pace.cpu_percent = pace.gpu_percent = 99;
    pace.memory = GPU_MEMORY;
    pace.samples = samples;
    pace.n_samples = 3 * count;
    for (int i = 0; i < LIGHT_SLOTS; i++)
        paces[i] = &pace;
    Wire__PaceReport report = WIRE__PACE_REPORT__INIT;
    report.job = agent->report.job;
    report.generation = agent->report.generation;
    report.ranks = paces;
    report.n_ranks = agent->report.n_ranks;
    say(agent, &report.base);
}

static void on_ready(void *self) {
    struct light_agent *agent = self;
    Wire__Gpu gpus[LIGHT_SLOTS], *gpu_list[LIGHT_SLOTS];
    for (int i = 0; i < LIGHT_SLOTS; i++) {
        wire__gpu__init(gpu_list[i] = &gpus[i]);
        gpus[i].id = agent->gpus[i];
        gpus[i].model = "Simulated GPU 80GB";
        gpus[i].memory_total = gpus[i].memory_free = GPU_MEMORY;
    }
    Wire__HostState state = WIRE__HOST_STATE__INIT;
    state.gpus = gpu_list;
    state.n_gpus = LIGHT_SLOTS;
    g_autofree char *name = g_strdup_printf("host%d", agent->index);
    g_autofree char *address =
        g_strdup_printf("127.1.%d.%d", agent->index / 256, agent->index % 256);
    Wire__JobReport *report = &agent->report;
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.protocol = PROTOCOL_VERSION;
    hello.version = MUSTER_VERSION;
    hello.name = name;
    hello.incarnation = (uint64_t)getpid() << 32 | agent->index;
    hello.address = address;
    hello.cpus = LIGHT_SLOTS;
    hello.state = &state;
    hello.jobs = &report;
    hello.n_jobs = report->job != 0;
    hello.stamp = clock_now_ms();
    struct known_settings known = version_own_settings();
    hello.known_settings = known.numbers;
    hello.n_known_settings = known.count;
    say(agent, &hello.base);
    g_free(known.numbers);
    liveness_connected(&agent->liveness, clock_now_ms());
    keep_alive(-1, 0, agent);
}

static void on_welcome(const Wire__Welcome *welcome, void *self) {
    struct light_agent *agent = self;
    liveness_welcomed(&agent->liveness, clock_now_ms(), welcome->host_timeout, welcome->lease);
    keep_alive(-1, 0, agent);
    agent->is_welcomed = true;
    agent->pace_period_ms = welcome->pace_period;
    if (++agent->crowd->welcomed == agent->crowd->present)
        puts("all are welcome");
}

static void on_down(void *self) {
    struct light_agent *agent = self;
    agent->crowd->welcomed -= agent->is_welcomed;
    agent->crowd->hang_ups += agent->is_welcomed;
    agent->is_welcomed = false;
    liveness_disconnected(&agent->liveness);
}

static void forget_job(struct light_agent *agent) {
    wire__job_report__init(&agent->report);
    agent->report.generation = -1;
    agent->report.ranks = agent->rank_list;
}

static void take_prepare(struct light_agent *agent, const Wire__Prepare *prepare) {
    if (agent->report.job && agent->report.job != prepare->job)
        errx(EXIT_FAILURE, "host%d was given a second job", agent->index);
    if (!agent->crowd->spec)
        agent->crowd->spec = message_copy(&prepare->spec->base);
    agent->report.job = prepare->job;
    agent->report.prepare_serial = prepare->serial;
    agent->report.ready = prepare->slots;
    say(agent, &agent->report.base);
}

static void take_start(struct light_agent *agent, const Wire__Start *start) {
    Wire__JobReport *report = &agent->report;
    if (start->generation <= report->generation)
        return;
    if (report->has_processes || start->slots > LIGHT_SLOTS)
        errx(EXIT_FAILURE, "host%d was told to start ranks that it has no room for", agent->index);
    agent->first_rank = start->first_rank;
    agent->world_size = start->world_size;
    agent->steps = 0;
    report->generation = start->generation;
    report->has_processes = true;
    report->store_port = start->store_port ? 0 : STORE_PORT;
    report->n_ranks = start->slots;
    for (int i = 0; i < start->slots; i++) {
        Wire__RankReport *rank = &agent->ranks[i];
        wire__rank_report__init(rank);
        rank->state = WIRE__RANK_REPORT__STATE__RUNNING;
        rank->pid = 100000 + start->generation * LIGHT_SLOTS + i;
    }
    say(agent, &report->base);
}

static void take_stop(struct light_agent *agent, const Wire__Stop *stop) {
    Wire__JobReport *report = &agent->report;
    if (stop->generation != report->generation || !report->has_processes)
        return;
    report->has_processes = false;
    for (Wire__RankReport *rank = agent->ranks; rank < agent->ranks + report->n_ranks; rank++) {
        if (rank->state == WIRE__RANK_REPORT__STATE__EXITED)
            continue;
        rank->state = WIRE__RANK_REPORT__STATE__EXITED;
        rank->signal = stop->signal;
        rank->after_notice = rank->by_our_signal = true;
    }
    say(agent, &report->base);
}

static void take_survey(struct light_agent *agent, const Wire__Survey *survey) {
    agent->report.survey_serial = survey->serial;
    say(agent, &agent->report.base);
}

static void take_release(struct light_agent *agent, const Wire__Release *release) {
    if (release->job == agent->report.job)
        forget_job(agent);
    Wire__Released released = WIRE__RELEASED__INIT;
    released.job = release->job;
    say(agent, &released.base);
}

static void on_message(const Wire__Message *message, void *self) {
    struct light_agent *agent = self;
    liveness_heard(&agent->liveness);
    if (message->body_case == WIRE__MESSAGE__BODY_HEARTBEAT) {
        if (message->heartbeat->stamp == 0) {
            liveness_request_beat(&agent->liveness, 0);
            keep_alive(-1, 0, agent);
        } else {
            agent->pace_period_ms = message->heartbeat->pace_period;
        }
        return;
    }
    count(agent->crowd, wire__message__get_packed_size(message));
    if (message->body_case == WIRE__MESSAGE__BODY_PREPARE)
        take_prepare(agent, message->prepare);
    else if (message->body_case == WIRE__MESSAGE__BODY_START)
        take_start(agent, message->start);
    else if (message->body_case == WIRE__MESSAGE__BODY_STOP)
        take_stop(agent, message->stop);
    else if (message->body_case == WIRE__MESSAGE__BODY_SURVEY)
        take_survey(agent, message->survey);
    else if (message->body_case == WIRE__MESSAGE__BODY_RELEASE)
        take_release(agent, message->release);
}

static void on_rejected(const char *why, void *self) {
    errx(EXIT_FAILURE, "%s", why);
}

struct light_agent *light_agent_new(struct crowd *crowd, int index) {
    static const struct uplink_observer observer = {on_ready, on_welcome, on_message, on_down,
                                                    on_rejected};
    struct light_agent *agent = g_new(struct light_agent, 1);
    *agent =
        (struct light_agent){crowd, .beat = evtimer_new(crowd->base, keep_alive, agent),
                             .pace = evtimer_new(crowd->base, report_steps, agent), .index = index};
    for (int i = 0; i < LIGHT_SLOTS; i++) {
        agent->rank_list[i] = &agent->ranks[i];
        agent->gpus[i] = agent->gpu_ids[i];
        snprintf(agent->gpus[i], sizeof agent->gpu_ids[i], "GPU-%08x-0000-0000-0000-%012x",
                 (unsigned)index, (unsigned)i);
    }
    forget_job(agent);
    crowd->present++;
    agent->uplink =
        uplink_new(crowd->base, &crowd->coordinators, crowd->token, NULL, &observer, agent);
    return agent;
}

void light_agent_free(void *self) {
    struct light_agent *agent = self;
    agent->crowd->present--;
    agent->crowd->welcomed -= agent->is_welcomed;
    uplink_free(agent->uplink);
    event_free(agent->beat);
    event_free(agent->pace);
    g_free(agent);
}

void light_agent_fail(struct light_agent *agent) {
    agent->ranks[0].state = WIRE__RANK_REPORT__STATE__EXITED;
    agent->ranks[0].signal = SIGKILL;
    say(agent, &agent->report.base);
}

void light_agent_train(struct light_agent *agent) {
    timer_after(agent->pace, agent->index % agent->pace_period_ms);
}
