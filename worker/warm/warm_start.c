#include "worker/warm/warm_start.h"

#include "common/each.h"
#include "common/text.h"
#include "os/clock.h"
#include "os/log.h"
#include "worker/account/lender.h"
#include "worker/core/job/successors.h"
#include "worker/exec/keeper.h"
#include "worker/machine/limits.h"
#include "worker/uplink.h"
#include "worker/warm/guess.h"
#include "worker/warm/hook.h"
#include "worker/warm/successor.h"

/* Plans are looked at this often: at first in each generation, and later. */
#define LOOK_MS 500
#define LOOK_OFTEN_MS MINUTE_MS
#define LATER_LOOK_MS (5 * SECOND_MS)
/* The first ranks' own imports come first. They are taken to be over after a pause of this long. */
#define PAUSE_MIN_MS SECOND_MS
#define PAUSE_MAX_MS (5 * SECOND_MS)
#define CPUS_PER_IMPORT 4
/* Successors are started only if a tenth of the memory is left then, and go at a twentieth. */
#define SHARE_TO_START 10
#define SHARE_TO_STAY 20
#define LOSSES_MAX 3
#define REMARKS_MAX 20

struct slot {
    int fd;
    uint64_t version;
};

struct warm_start {
    struct job_runner *runner;
    char *hook_dir; /* NULL if ranks get no hook. */
    bool has_plans; /* It may be there only to count steps. */
    GArray *slots;
    GPtrArray *held;
    GBytes *plan; /* That of the first slot, or one from another host; or NULL. */
    struct likely_place place;
    struct event *look;
    int64_t changed_ms; /* Of a plan that has not been taken up yet, or NEVER. */
    int losses;
    bool is_off, has_said_warm;
    bool is_needless;      /* The host has no slots, and is no spare. */
    bool has_foreign_plan; /* And has run no rank since. */
    GHashTable *remarks;
    GHashTable *lenders; /* For each process of an account's, an array of them. */
};

/* Joins a successor to its process. */
struct held {
    struct warm_start *warm;
    struct process *process;
    struct successor *successor;
    warm_start_cold_fn *on_cold;
    void *context;
};

/* Once for each job and host. */
static void remark(struct warm_start *warm, const char *raw) {
    struct job_runner *runner = warm->runner;
    char *text = text_one_line(raw);
    if (g_hash_table_size(warm->remarks) == REMARKS_MAX) {
        g_free(text);
    } else if (g_hash_table_add(warm->remarks, text)) {
        log_line("job %u: %s", runner->prepare->job_id, text);
        job_runner_send_remark(runner, MAX(runner->job->generation, 0),
                               WIRE__OUTPUT__SPEAKER__AGENT, text);
    }
}

static void remark_cold(struct warm_start *warm, const char *reason) {
    g_autofree char *text = g_strconcat("ranks restart cold on this host, because ", reason, NULL);
    remark(warm, text);
}

/* NULL if the agent is out of descriptors. */
static struct slot *slot_at(struct warm_start *warm, int index) {
    while ((int)warm->slots->len <= index) {
        struct slot slot = {plan_file_new()};
        if (slot.fd < 0)
            return NULL;
        plan_file_put_variables(slot.fd, PLAN_JOB, warm->runner->env);
        g_array_append_val(warm->slots, slot);
    }
    return &g_array_index(warm->slots, struct slot, index);
}

static bool has_memory(struct warm_start *warm, int count) {
    struct plan_head head;
    if (!plan_read_head(warm->plan, &head))
        return false;
    int missing = count;
    FOR_EACH (struct held, held, warm->held)
        missing -= !held->process->has_begun && !held->process->is_importing;
    struct memory memory = limits_memory("/");
    bool stays = warm->runner->job->successors.wanted >= count;
    uint64_t needed = stays ? memory.total / SHARE_TO_STAY
                            : memory.total / SHARE_TO_START + MAX(missing, 0) * head.bytes;
    if (memory.available >= needed)
        return true;
    remark_cold(warm, "memory is short");
    return false;
}

static void choose_count(struct warm_start *warm) {
    struct job_runner *runner = warm->runner;
    int count = warm->plan && !warm->is_off && !warm->is_needless ? guess_slots(runner) : 0;
    if (count > 0 && !has_memory(warm, count))
        count = 0;
    if (count == runner->job->successors.wanted)
        return;
    successors_want(runner->job, count, MAX(limits_cpu_count("/") / CPUS_PER_IMPORT, 2));
    services_wake(runner->services);
}

static void update(struct held *held) {
    struct warm_start *warm = held->warm;
    if (held->process->has_begun)
        return;
    g_auto(GStrv) guess = guess_variables(warm->runner, warm->place, held->process->slot);
    successor_update(held->successor, guess);
    successor_imports(held->process, true);
    services_wake(warm->runner->services);
}

void warm_start_send_plan(struct warm_start *warm) {
    const struct job_runner *runner = warm->runner;
    if (!warm->plan || warm->is_off || !runner->start || runner->start->first_rank > 0 ||
        !local_job_is_busy(runner->job) || runner->services->keeps_plans)
        return;
    Wire__ImportPlan message = WIRE__IMPORT_PLAN__INIT;
    message.job = runner->prepare->job;
    message.plan.data = (uint8_t *)g_bytes_get_data(warm->plan, &message.plan.len);
    uplink_send(runner->services->uplink, &message.base);
}

static void take_plan(struct warm_start *warm, GBytes *plan) {
    g_clear_pointer(&warm->plan, g_bytes_unref);
    warm->plan = plan;
}

/* Returns whether any plan has changed. */
static bool note_changes(struct warm_start *warm) {
    bool any_has_changed = false;
    for (int i = 0; i < (int)warm->slots->len; i++) {
        struct slot *slot = slot_at(warm, i);
        uint64_t version = plan_file_version(slot->fd);
        if (version == slot->version)
            continue;
        slot->version = version;
        any_has_changed = true;
        FOR_EACH (struct held, held, warm->held)
            if (held->process->slot == i)
                update(held);
    }
    return any_has_changed;
}

static void settle(struct warm_start *warm) {
    for (int i = 0; i < (int)warm->slots->len; i++) {
        GBytes *plan = plan_file_plan(slot_at(warm, i)->fd);
        if (!plan)
            continue;
        take_plan(warm, plan);
        warm->changed_ms = NEVER;
        warm_start_send_plan(warm);
        return;
    }
}

static bool is_learning(struct warm_start *warm) {
    for (int i = 0; !warm->plan && warm->changed_ms < NEVER && i < (int)warm->slots->len; i++)
        if (plan_file_is_busy(slot_at(warm, i)->fd))
            return true;
    return false;
}

static void on_look(evutil_socket_t fd, short what, void *self) {
    struct warm_start *warm = self;
    int64_t now_ms = clock_now_ms(), started_ms = warm->runner->started_ms;
    if (note_changes(warm) || is_learning(warm))
        warm->changed_ms = now_ms;
    int64_t pause_ms = MIN(PAUSE_MIN_MS + (warm->changed_ms - started_ms) / 2, PAUSE_MAX_MS);
    if (now_ms - warm->changed_ms >= (warm->plan ? LOOK_MS : pause_ms))
        settle(warm);
    choose_count(warm);
    bool is_busy = warm->changed_ms < NEVER || now_ms - started_ms < LOOK_OFTEN_MS;
    timer_after(warm->look, is_busy ? LOOK_MS : LATER_LOOK_MS);
}

static void take_foreign_plan(struct warm_start *warm, ProtobufCBinaryData sent) {
    take_plan(warm, g_bytes_new(sent.data, sent.len));
    warm->has_foreign_plan = true;
    for (int i = 0; i < (int)warm->slots->len; i++)
        plan_file_put_plan(slot_at(warm, i)->fd, warm->plan);
    note_changes(warm);
}

void warm_start_prepare(struct warm_start *warm, const Wire__Prepare *prepare) {
    if (!warm->has_plans)
        return;
    if (prepare->import_plan.len > 0 && !local_job_is_busy(warm->runner->job))
        take_foreign_plan(warm, prepare->import_plan);
    warm->place = (struct likely_place){prepare->newcomer_rank, prepare->job_slots};
    warm->is_needless = prepare->slots == 0 && !prepare->is_spare;
    choose_count(warm);
    if (!evtimer_pending(warm->look, NULL))
        timer_after(warm->look, LOOK_MS);
    FOR_EACH (struct held, held, warm->held)
        update(held);
}

void warm_start_begin_generation(struct warm_start *warm) {
    const Wire__Start *start = warm->runner->start;
    if (!warm->has_plans)
        return;
    warm->has_said_warm = false;
    /* Another host's Python or folder need not be here, as under torchrun. Its own will be. */
    if (warm->has_foreign_plan && warm->is_off) {
        take_plan(warm, NULL);
        warm->is_off = false;
        warm->losses = 0;
    }
    warm->has_foreign_plan = false;
    /* The next look tells the successors that stay, so as not to hold up those that begin. */
    warm->place = (struct likely_place){start->first_rank, start->world_size};
    for (int i = 0; i < (int)warm->slots->len; i++)
        slot_at(warm, i)->version = 0;
    timer_after(warm->look, LOOK_MS);
}

static void on_warm(void *self) {
    struct held *held = self;
    struct warm_start *warm = held->warm;
    const struct local_job *job = warm->runner->job;
    successor_imports(held->process, false);
    services_wake(warm->runner->services);
    if (held->process->has_begun || successors_are_warming(job) || warm->has_said_warm)
        return;
    warm->has_said_warm = true;
    log_line("job %u: the next ranks have done their imports", warm->runner->prepare->job_id);
}

static void on_remark(void *self, const char *text) {
    remark(((struct held *)self)->warm, text);
}

static void on_cold(void *self, const char *reason) {
    struct held *held = self;
    held->on_cold(held->context, reason);
}

static void on_taken(void *self) {
    ((struct held *)self)->warm->losses = 0;
}

static void on_lost(void *self, const char *reason, bool is_unfit) {
    struct held *held = self;
    struct warm_start *warm = held->warm;
    if (!process_is_wanted(held->process))
        return;
    if (is_unfit || ++warm->losses >= LOSSES_MAX) {
        warm->is_off = true;
        remark_cold(warm, reason);
        choose_count(warm);
    }
    successor_lost(held->process, clock_now_ms());
    services_wake(warm->runner->services);
}

/* Returns the holder of the descriptors, which stays for as long as the process. */
static pid_t lend(struct warm_start *warm, const struct process *process, struct hook_setup setup) {
    const struct job_runner *runner = warm->runner;
    if (!runner->account)
        return 0;
    struct muster_error err;
    struct lender *lender = lender_start(runner->services->supervisor, runner->account,
                                         setup.plan_fd, setup.page_fd, &err);
    if (!lender) {
        muster_error_prepend(&err, "a rank starts cold, and its steps are not counted");
        remark(warm, err.message);
        return 0;
    }
    if (!g_hash_table_contains(warm->lenders, process))
        g_hash_table_insert(warm->lenders, (void *)process,
                            g_ptr_array_new_with_free_func((GDestroyNotify)lender_free));
    g_ptr_array_add(g_hash_table_lookup(warm->lenders, process), lender);
    return lender->pid;
}

void warm_start_equip(struct warm_start *warm, struct process *process,
                      struct subprocess_spec *spec, warm_start_cold_fn *tell_cold, void *context) {
    static const struct successor_observer observer = {on_warm, on_remark, on_cold, on_taken,
                                                       on_lost};
    const struct job_runner *runner = warm->runner;
    spec->is_hooked = warm->hook_dir;
    successor_imports(process, false);
    struct slot *slot = process->is_early ? slot_at(warm, process->slot) : NULL;
    if (!slot)
        return;
    if (!plan_file_version(slot->fd))
        plan_file_put_plan(slot->fd, warm->plan);
    g_autoptr(GBytes) plan = plan_file_plan(slot->fd) ?: g_bytes_ref(warm->plan);
    const Wire__JobSpec *job = runner->prepare->spec;
    struct successor_spec wanted = {
        warm->hook_dir, runner->env, {slot->fd, job->preload, !job->no_python_hooks, -1}};
    wanted.setup.holder = lend(warm, process, wanted.setup);
    g_autofree struct held *held = g_new(struct held, 1);
    *held = (struct held){warm, process, NULL, tell_cold, context};
    if (plan_read_head(plan, &wanted.plan))
        held->successor =
            successor_new(runner->services->base, &wanted, &observer, held, &spec->early);
    if (!held->successor)
        return;
    update(held);
    g_ptr_array_add(warm->held, g_steal_pointer(&held));
}

static struct held *held_for(const struct warm_start *warm, const struct process *process) {
    FOR_EACH (struct held, held, warm->held)
        if (held->process == process)
            return held;
    return NULL;
}

void warm_start_spawned(struct warm_start *warm, const struct process *process) {
    if (held_for(warm, process))
        successor_spawned(held_for(warm, process)->successor);
}

void warm_start_forget(struct warm_start *warm, const struct process *process) {
    g_autofree struct held *held = held_for(warm, process);
    g_hash_table_remove(warm->lenders, process);
    if (!held)
        return;
    g_ptr_array_remove(warm->held, held);
    successor_free(held->successor);
}

void warm_start_add_hook(struct warm_start *warm, const struct process *process, int page_fd,
                         char ***variables) {
    const struct job_runner *runner = warm->runner;
    const struct slot *slot = warm->has_plans ? slot_at(warm, process->slot) : NULL;
    if (!warm->hook_dir || (!slot && page_fd < 0))
        return;
    if (slot)
        plan_file_put_variables(slot->fd, PLAN_LATE, *variables);
    /* muster_start.py takes the folder out again, and tells by its end what the value was. */
    const char *own = g_environ_getenv(runner->env, "PYTHONPATH");
    g_autofree char *path = g_strconcat(warm->hook_dir, !own ? "/" : *own ? ":" : "//", own, NULL);
    const struct held *held = held_for(warm, process);
    struct hook_setup told = {slot ? slot->fd : -1, runner->prepare->spec->preload, page_fd >= 0,
                              page_fd};
    told.holder = lend(warm, process, told);
    g_autofree char *setup = successor_begin(held ? held->successor : NULL, told);
    *variables = g_environ_setenv(*variables, "PYTHONPATH", path, TRUE);
    *variables = g_environ_setenv(*variables, KEEPER_HOOK_VARIABLE, setup, TRUE);
}

static void remark_unhooked(struct warm_start *warm, const char *reason) {
    const Wire__JobSpec *spec = warm->runner->prepare->spec;
    g_autofree char *text =
        g_strconcat("steps are not counted on this host, because ", reason, NULL);
    if (!spec->no_preload)
        remark_cold(warm, reason);
    if (!spec->no_python_hooks)
        remark(warm, text);
}

void warm_start_unhooked(struct warm_start *warm, enum pythonpath_use cause) {
    static const char *const reasons[] = {
        [PYTHONPATH_UNKNOWN] = "the job's shell script sources a file that muster cannot find, and "
                               "that may test PYTHONPATH; give that variable with --env",
        [PYTHONPATH_TESTED] = "the job's wrapper acts on whether PYTHONPATH is set; give "
                              "that variable with --env",
        [PYTHONPATH_REPLACED] = "the job's command replaces PYTHONPATH; add to it instead, as in "
                                "PYTHONPATH=src:${PYTHONPATH:-}",
        [PYTHONPATH_IGNORED] = "Python has -E, -I or -S; leave that flag out",
    };
    warm->is_off = true;
    remark_unhooked(warm, reasons[CLAMP(cause, PYTHONPATH_UNKNOWN, PYTHONPATH_IGNORED)]);
}

/* Under torchrun and horovodrun, a job of fixed size by default may not. */
static bool may_be_reset(const Wire__JobSpec *spec) {
    return !spec->horovod_is_static && (spec->reset_limit > 0 || spec->is_preemptible);
}

struct warm_start *warm_start_new(struct job_runner *runner) {
    struct warm_start *warm = g_new(struct warm_start, 1);
    *warm = (struct warm_start){
        runner,
        .slots = g_array_new(FALSE, FALSE, sizeof(struct slot)),
        .held = g_ptr_array_new(),
        .look = evtimer_new(runner->services->base, on_look, warm),
        .changed_ms = NEVER,
        .is_off = !may_be_reset(runner->prepare->spec),
        .remarks = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .lenders = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref),
    };
    const char *own = g_environ_getenv(runner->env, "PYTHONPATH");
    struct muster_error err;
    const Wire__JobSpec *spec = runner->prepare->spec;
    if (spec->no_preload && spec->no_python_hooks)
        return warm;
    if (own && strlen(own) > KEEPER_LATE_BYTES / 2)
        remark_unhooked(warm, "the job's PYTHONPATH is too long to add to");
    else if (!(warm->hook_dir = hook_install(job_runner_hooks_parent(runner), &err)))
        remark_unhooked(warm, err.message);
    warm->has_plans = warm->hook_dir && !spec->no_preload;
    return warm;
}

void warm_start_free(struct warm_start *warm) {
    for (int i = 0; i < (int)warm->slots->len; i++)
        plan_file_close(slot_at(warm, i)->fd);
    g_array_unref(warm->slots);
    g_ptr_array_unref(warm->held);
    take_plan(warm, NULL);
    event_free(warm->look);
    g_hash_table_unref(warm->remarks);
    g_hash_table_unref(warm->lenders);
    g_free(warm->hook_dir);
    g_free(warm);
}
