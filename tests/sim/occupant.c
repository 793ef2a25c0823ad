/* Stands in for worker/occupant.c and member.c: joins a resident to a simulated process. */
#include "tests/sim/world.h"
#include "worker/core/internal.h"

static void spawn(struct tenant *tenant, struct resident *resident) {
    struct process *process = process_spawn(tenant->agent->machine, tenant->workload);
    process->tenant = tenant;
    process->resident = resident;
    resident->process = process;
}

static struct message with_place(const struct process *process, enum message_kind kind) {
    int local_rank = process->resident->local_rank;
    return (struct message){kind, .group = local_rank >= 0 ? process->tenant->group : NULL,
                            .code = process->tenant->first_rank + local_rank};
}

static void begin(struct process *process) {
    const struct machine *machine = process->machine;
    int count = 0, wanted = workload_job(process->workload)
                                ? workload_job(process->workload)->policy.gpus_per_rank
                                : -1;
    for (int i = 0; i < machine->gpu_count; i++) {
        if (g_strv_contains((const char *const *)process->resident->gpus, machine->gpu_ids[i])) {
            process->gpus |= 1U << i;
            count++;
        }
    }
    REQUIRE(wanted < 0 || count == wanted, "%s begins with %d GPUs, not %d", process->name, count,
            wanted);
    process->placed_ms = engine.now_ms;
    process->home_rank = process->resident->home_rank;
    TRACE(process->name, "has home rank %d", process->home_rank);
    process_tell(process, with_place(process, WORD_BEGIN));
}

static void forget(struct tenant *tenant, struct process *process) {
    if (process->gpus)
        FOR_EACH (struct tenant, other, tenant->agent->tenants)
            if (other != tenant)
                tenant_wake(other);
    resident_free(&tenant->tenancy, g_steal_pointer(&process->resident));
}

static void end(struct process *process, struct message word, const char *how) {
    TRACE(process->name, "is %s", how);
    check_ending(process, how);
    process_tell(process, word);
}

void occupant_act(struct tenant *tenant, const struct effect *effect) {
    struct process *process = effect->resident->process;
    switch (effect->kind) {
    case EFFECT_SPAWN:
        spawn(tenant, effect->resident);
        break;
    case EFFECT_BEGIN:
        begin(process);
        break;
    case EFFECT_ADMIT:
        process_tell(process, with_place(process, WORD_PLACE));
        break;
    case EFFECT_INVITE:
        process_tell(process, with_place(process, WORD_INVITE));
        break;
    case EFFECT_ABORT:
        process_tell(process, with_place(process, WORD_ABORT));
        break;
    case EFFECT_DISMISS:
        end(process, (struct message){WORD_DISMISS}, "dismissed");
        break;
    case EFFECT_NOTICE:
        process->had_raised = process->has_raised;
        effect->resident->heard_notice = process->state < PROCESS_DEAD;
        end(process, (struct message){WORD_NOTICE, .signo = tenant->tenancy.notice_signal},
            "given notice");
        break;
    case EFFECT_AUTOPSY:
        end(process, (struct message){WORD_AUTOPSY}, "aborted as hung");
        break;
    case EFFECT_KILL:
        if (effect->resident->local_rank < 0)
            process->killed_ms = engine.now_ms;
        if (effect->resident->is_overdue)
            tally("newcomer overdue");
        end(process, (struct message){WORD_KILL}, "killed");
        break;
    default:
        forget(tenant, process);
    }
}

void occupant_take(void *self, struct message *news) {
    struct process *process = self;
    struct resident *resident = process->resident;
    if (!resident)
        return;
    struct tenancy *tenancy = &process->tenant->tenancy;
    int64_t now_ms = engine.now_ms;
    switch (news->kind) {
    case NEWS_HELD:
        tenancy_held(tenancy, resident, process->pid);
        break;
    case NEWS_RUNNING:
        tenancy_running(tenancy, resident);
        break;
    case NEWS_SPAWN_ERROR:
        /* The failure of a newcomer is no cause to disturb any rank. */
        if (resident->local_rank >= 0 || open_place(tenancy))
            workload_fail_to_spawn(process->workload, process->machine);
        tenancy_spawn_failed(tenancy, resident, news->text, news->code);
        break;
    case NEWS_JOIN:
        tenancy_keep(tenancy, resident, process->workload->keeps_home_ranks, 0);
        tenancy_joined(tenancy, resident);
        break;
    case NEWS_LEAVE:
        tenancy_left(tenancy, resident, news->text, news->flag,
                     now_ms + MAX(process->workload->policy.grace_ms, FAILURE_GRACE_MS));
        break;
    case NEWS_STEP:
        if (resident->deadline_ms != 0)
            tenancy_stepped(tenancy, resident, news->flag ? 0 : now_ms + news->time_ms);
        break;
    case NEWS_RESUMED:
        tenancy_resumed(tenancy, resident);
        break;
    case NEWS_CLOSED:
        tenancy_closed(tenancy, resident, now_ms);
        break;
    case NEWS_EXITED:
        tenancy_exited(tenancy, resident, now_ms,
                       &(struct exit_news){news->code, news->signo, process->had_raised,
                                           .message = news->text});
        break;
    default:
        tenancy_gone(tenancy, resident);
    }
    tenant_wake(process->tenant);
}
