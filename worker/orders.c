#include "worker/orders.h"

#include <errno.h>

#include "common/each.h"
#include "os/clock.h"
#include "os/log.h"
#include "worker/account/lookups.h"
#include "worker/cache/cache.h"
#include "worker/cache/calls.h"
#include "worker/code/working_dirs.h"
#include "worker/core/job/events.h"
#include "worker/core/job/watchdog.h"
#include "worker/core/job/writes.h"
#include "worker/history.h"
#include "worker/rank_session.h"
#include "worker/reports.h"
#include "worker/transfer/transfer_port.h"
#include "worker/warm/warm_start.h"

static void take_prepare(struct job_runner *runner, const Wire__Prepare *prepare) {
    g_auto(GStrv) gpus = message_strings(prepare->gpus, prepare->n_gpus);
    runner->job_slots = prepare->job_slots;
    local_job_prepare(runner->job, &(struct prepare_order){
                                       prepare->serial, prepare->slots, gpus, prepare->is_in_place,
                                       prepare->warms, prepare->home_ranks, prepare->n_home_ranks,
                                       prepare->newcomer_rank, prepare->keeps_home_ranks});
    warm_start_prepare(runner->warm, prepare);
}

static void take_start(struct job_runner *runner, const Wire__Start *start) {
    g_auto(GStrv) gpus = message_strings(start->gpus, start->n_gpus);
    struct start_order order = {start->generation,      start->slots,      gpus,
                                start->store_port == 0, start->first_rank, start->is_in_home_order};
    rank_session_read_pulses(runner->job); /* Earlier beats are not this generation's. */
    if (start->slots < 1 || !local_job_start(runner->job, clock_now_ms(), &order))
        return;
    if (start->node_count > 1)
        transfer_port_open_at(runner->services->transfer_port, start->address);
    working_dir_note_start(runner->working_dir, start);
    job_runner_start(runner, start);
    warm_start_begin_generation(runner->warm);
}

static void take_stop(struct job_runner *runner, const Wire__Stop *told) {
    int64_t now_ms = clock_now_ms();
    struct stop_order order = {
        .generation = told->generation,
        .signo = told->signal,
        .kill_ms = now_ms + told->grace,
        .keeps_store = told->keeps_store,
        .keeps_ranks = told->keeps_ranks,
        .rejoin_by_ms = now_ms + told->rejoin_within,
        .has_hung_rank = told->has_hung_rank,
        .hung_rank = told->hung_rank,
        .reason = told->reason,
        .write_kill_ms = now_ms + told->write_grace,
        .spares_signalled = told->spares_signalled,
    };
    local_job_stop(runner->job, now_ms, &order);
}

static void take_invitation(struct job_runner *runner, const Wire__Invite *invite) {
    local_job_invite(runner->job, invite->generation, invite->reason,
                     invite->within < NEVER ? clock_now_ms() + invite->within : NEVER);
}

static void take_survey(struct job_runner *runner, const Wire__Survey *survey) {
    (survey->is_of_writes ? writes_survey : watchdog_survey)(runner->job, clock_now_ms(),
                                                             survey->serial);
}

void orders_signal(const struct local_job *job, int signo, bool came_to_host) {
    FOR_EACH (struct process, process, job->processes) {
        if (process->local_rank >= 0)
            process_signal_passed(process, clock_now_ms(), came_to_host);
        if (process_is_running_rank(process))
            subprocess_signal(process->io->child, signo);
    }
}

static uint64_t key_of(const Wire__Message *message) {
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_PREPARE:
        return message->prepare->job;
    case WIRE__MESSAGE__BODY_START:
        return message->start->job;
    case WIRE__MESSAGE__BODY_STOP:
        return message->stop->job;
    case WIRE__MESSAGE__BODY_SIGNAL:
        return message->signal->job;
    case WIRE__MESSAGE__BODY_WATCH_WRITES:
        return message->watch_writes->job;
    case WIRE__MESSAGE__BODY_INVITE:
        return message->invite->job;
    case WIRE__MESSAGE__BODY_SURVEY:
        return message->survey->job;
    case WIRE__MESSAGE__BODY_CACHE_ORDER:
        return message->cache_order->job;
    case WIRE__MESSAGE__BODY_HOLDERS:
        return message->holders->job;
    case WIRE__MESSAGE__BODY_SEND_CODE:
        return message->send_code->job;
    case WIRE__MESSAGE__BODY_RELEASE:
        return message->release->job;
    default:
        return 0;
    }
}

static void obey(struct job_runner *runner, const Wire__Message *message) {
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_PREPARE:
        take_prepare(runner, message->prepare);
        break;
    case WIRE__MESSAGE__BODY_START:
        take_start(runner, message->start);
        history_note_start(runner->services->history, runner->prepare->job, runner->prepare->job_id,
                           message->start->generation);
        break;
    case WIRE__MESSAGE__BODY_STOP:
        take_stop(runner, message->stop);
        break;
    case WIRE__MESSAGE__BODY_INVITE:
        take_invitation(runner, message->invite);
        break;
    case WIRE__MESSAGE__BODY_SURVEY:
        take_survey(runner, message->survey);
        break;
    case WIRE__MESSAGE__BODY_CACHE_ORDER:
        cache_take_order(runner->cache, message->cache_order);
        break;
    case WIRE__MESSAGE__BODY_HOLDERS:
        calls_take_holders(runner->cache, message->holders);
        break;
    case WIRE__MESSAGE__BODY_SEND_CODE:
        working_dir_send(runner->working_dir);
        break;
    case WIRE__MESSAGE__BODY_SIGNAL:
        orders_signal(runner->job, message->signal->signal, false);
        break;
    case WIRE__MESSAGE__BODY_WATCH_WRITES:
        if (message->watch_writes->generation == runner->job->generation)
            job_runner_watch_writes(runner);
        break;
    default:
        if (local_job_is_busy(runner->job))
            log_line("job %u: killing ranks that it no longer wants", runner->prepare->job_id);
        local_job_release(runner->job);
    }
    services_wake(runner->services);
}

static struct job_runner *add_job(struct agent_services *services, const Wire__Prepare *prepare,
                                  struct account *account) {
    struct job_runner *runner = job_runner_new(services, prepare, account);
    runner->working_dir = working_dir_new(runner);
    runner->warm = warm_start_new(runner);
    runner->cache = cache_new(runner);
    job_runner_open_folder(runner);
    return runner;
}

static void on_account(struct agent_services *services, const GPtrArray *orders,
                       struct account *account, int cause, const char *why) {
    const Wire__Message *first = orders->pdata[0];
    struct job_runner *runner = account ? add_job(services, first->prepare, account) : NULL;
    FOR_EACH (const Wire__Message, order, orders) {
        if (runner && !runner->job->is_released)
            obey(runner, order);
        else if (!runner && order->body_case == WIRE__MESSAGE__BODY_PREPARE)
            report_refusal(services, order->prepare, why, cause == -EAGAIN ? 0 : EXIT_FAILURE);
        else if (!runner && order->body_case == WIRE__MESSAGE__BODY_RELEASE)
            report_released(services, order->release->job);
    }
}

void orders_obey(struct agent_services *services, const Wire__Message *message) {
    if (message->body_case == WIRE__MESSAGE__BODY_RELEASE)
        history_note_outcome(services->history, message->release->outcome);
    if (message->body_case == WIRE__MESSAGE__BODY_STOP)
        history_note_outcome(services->history, message->stop->outcome);
    uint64_t key = key_of(message);
    struct local_job *job = local_host_find_job(&services->host, key);
    struct job_runner *runner = job ? job->runner : NULL;
    if (!runner && lookups_hold(services, key, message, on_account))
        return;
    if (!runner && message->body_case == WIRE__MESSAGE__BODY_PREPARE && message->prepare->spec &&
        message->prepare->spec->n_argv > 0)
        runner = add_job(services, message->prepare, NULL);
    if (runner && !runner->job->is_released)
        obey(runner, message);
    else if (!runner && message->body_case == WIRE__MESSAGE__BODY_RELEASE)
        report_released(services, key);
}
