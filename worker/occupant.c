/* Joins a resident of a tenancy to a real process, and gathers the evidence of how it ended. */
#include <jansson.h>
#include <signal.h>

#include "common/signal_name.h"
#include "common/text.h"
#include "os/files.h"
#include "worker/dedicated_agent.h"
#include "worker/horovod/horovod.h"
#include "worker/machine/limits.h"
#include "worker/machine/task.h"
#include "worker/rank/devices.h"
#include "worker/rank/environment.h"
#include "worker/warm/warm_start.h"

/* How long a process may take from its traceback to its exit. */
#define DYING_MS (5 * SECOND_MS)

static void send_on(struct occupant *occupant, Wire__Output *output) {
    struct tenant *tenant = occupant->tenant;
    output->job = tenant->job->job;
    output->generation = occupant->generation;
    output->rank = occupant->rank;
    outbox_add(tenant->agent->outbox, output);
    tenant->last_output = output->sequence;
}

void occupant_remark(struct occupant *occupant, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *raw = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *text = text_one_line(raw);
    if (occupant->own)
        log_line("local rank %d: %s", occupant->own->slot, text);
    g_autofree char *line = g_strdup_printf("[muster: %s]\n", text);
    Wire__Output output = WIRE__OUTPUT__INIT;
    output.is_stderr = true;
    output.lines = (ProtobufCBinaryData){strlen(line), (uint8_t *)line};
    send_on(occupant, &output);
}

static void mark_gap(struct occupant *occupant) {
    if (occupant->dropped_bytes > 0)
        occupant_remark(occupant,
                        "%zu bytes of output were dropped while the coordinator took none",
                        occupant->dropped_bytes);
    occupant->dropped_bytes = 0;
}

/* A result is never dropped: only the last is kept until the process ends. */
void occupant_post(struct occupant *occupant, Wire__Output *output) {
    bool is_result = output->kind == WIRE__OUTPUT__KIND__RESULT;
    if (is_result)
        g_clear_pointer(&occupant->unsent_result, message_free);
    if (!outbox_is_full(occupant->tenant->agent->outbox)) {
        mark_gap(occupant);
        send_on(occupant, output);
    } else if (is_result) {
        occupant->unsent_result = message_copy(&output->base);
    } else {
        occupant->dropped_bytes += output->lines.len;
    }
}

static void on_lines(void *self, bool is_stderr, const char *lines, size_t length) {
    struct occupant *occupant = self;
    if (occupant->autopsy && is_stderr && occupant->autopsy->len < TRANSCRIPT_MESSAGE_MAX_BYTES)
        g_string_append_len(occupant->autopsy, lines, (gssize)length);
    if (node_keeps_lines(occupant->tenant->agent->node))
        return;
    Wire__Output output = WIRE__OUTPUT__INIT;
    output.is_stderr = is_stderr;
    output.lines = (ProtobufCBinaryData){length, (uint8_t *)lines};
    occupant_post(occupant, &output);
}

/* What PyTorch's @record left, or NULL. */
static char *recorded_error(const struct occupant *occupant) {
    struct muster_error err;
    g_autofree char *text = NULL;
    if (text_read_file(occupant->error_file, &text, &err) < 0)
        return NULL;
    json_auto_t *record = json_loads(text, 0, NULL);
    const char *words = NULL;
    if (json_unpack(record, "{s:{s:{s:s}}}", "message", "extraInfo", "py_callstack", &words) < 0 &&
        json_unpack(record, "{s:{s:s}}", "message", "message", &words) < 0 &&
        json_unpack(record, "{s:s}", "message", &words) < 0)
        return NULL;
    g_autofree char *masked = secrets_mask_text(occupant->transcript.secrets, words);
    return last_words_tidy(masked, strlen(masked), G_MAXUINT);
}

static void on_held(void *self, pid_t pid) {
    struct occupant *occupant = self;
    tenancy_held(&occupant->tenant->tenancy, occupant->resident, pid);
    tenant_wake(occupant->tenant);
}

static void on_running(void *self) {
    struct occupant *occupant = self;
    tenancy_running(&occupant->tenant->tenancy, occupant->resident);
    tenant_wake(occupant->tenant);
}

static void on_spawn_error(void *self, const char *message, int exit_code) {
    struct occupant *occupant = self;
    g_autofree char *masked = secrets_mask_text(occupant->transcript.secrets, message);
    tenancy_spawn_failed(&occupant->tenant->tenancy, occupant->resident, masked, exit_code);
    node_spawn_failed(occupant->tenant->agent->node, &occupant->tenant->tenancy);
    tenant_wake(occupant->tenant);
}

static void on_output(void *self, bool is_stderr, const char *bytes, size_t length) {
    struct occupant *occupant = self;
    node_rank_wrote(occupant, is_stderr, bytes, length);
    transcript_add(&occupant->transcript, clock_now_ms(), is_stderr, bytes, length);
}

static char *last_words(const struct occupant *occupant) {
    const GString *stack = occupant->autopsy;
    if (!stack || stack->len == 0)
        return recorded_error(occupant) ?: transcript_last_words(&occupant->transcript);
    const char *end = strstr(stack->str, "\nExtension modules:");
    size_t length = end ? (size_t)(end - stack->str) : stack->len;
    return last_words_tidy(stack->str, MIN(length, TRANSCRIPT_MESSAGE_MAX_BYTES - 1), G_MAXUINT);
}

/* An end outside any place is no failure of a generation, so it is told here or nowhere. */
static void explain_unplaced_end(struct occupant *occupant, int exit_code, int signo) {
    const struct resident *resident = occupant->resident;
    bool has_left = resident->local_rank >= 0 &&
                    occupant->tenant->tenancy.places[resident->local_rank].is_alive;
    if (!resident->has_begun || resident->is_killed || resident->is_told ||
        occupant->is_dismissed || (resident->local_rank >= 0 && !has_left))
        return;
    const char *when = has_left ? "during the reset" : "before it had a place";
    if (signo)
        occupant_remark(occupant, "this process was killed by %s %s, and is replaced",
                        signal_format(signo).text, when);
    else
        occupant_remark(occupant, "this process exited with code %d %s, and is replaced", exit_code,
                        when);
}

static void on_exited(void *self, int exit_code, int signo) {
    struct occupant *occupant = self;
    struct tenant *tenant = occupant->tenant;
    transcript_flush(&occupant->transcript, clock_now_ms());
    /* Its keeper did that, while we were too stuck to. */
    occupant->resident->is_killed |=
        signo == SIGKILL && clock_now_ms() >= agent_kill_time(tenant->agent);
    channel_read(occupant->channel);
    explain_unplaced_end(occupant, exit_code, signo);
    g_autofree char *message = exit_code || signo ? last_words(occupant) : NULL;
    /* A shell that wraps the program reports the kill as an exit code. */
    bool was_killed =
        !occupant->resident->is_killed && (signo == SIGKILL || exit_code == 128 + SIGKILL);
    struct exit_news news = {
        exit_code,
        signo,
        occupant->had_raised,
        .out_of_memory = was_killed && limits_oom_kills("/") > tenant->oom_kills_before,
        .message = message,
    };
    tenancy_exited(&tenant->tenancy, occupant->resident, clock_now_ms(), &news);
    tenant_wake(tenant);
}

static void on_gone(void *self) {
    struct occupant *occupant = self;
    transcript_flush(&occupant->transcript, clock_now_ms());
    mark_gap(occupant);
    if (occupant->unsent_result)
        send_on(occupant, occupant->unsent_result);
    tenancy_gone(&occupant->tenant->tenancy, occupant->resident);
    tenant_wake(occupant->tenant);
}

void occupant_spawn(struct tenant *tenant, struct resident *resident) {
    static const struct subprocess_observer observer = {on_held,   on_running, on_spawn_error,
                                                        on_output, on_exited,  on_gone};
    struct occupant *occupant = resident->process = g_new0(struct occupant, 1);
    occupant->tenant = tenant;
    occupant->resident = resident;
    occupant->rank = -1;
    occupant->error_file =
        g_strdup_printf("%s/error-%u.json", tenant->dir, tenant->occupants_made++);
    transcript_init(&occupant->transcript, on_lines, occupant);
    transcript_hide(&occupant->transcript, tenant->env);
    struct subprocess_spec spec = warm_start_claim(tenant);
    struct muster_error err;
    struct supervisor *supervisor = tenant->agent->supervisor;
    if (supervisor_check_room(supervisor, &err) == 0)
        occupant->process = subprocess_spawn(supervisor, &spec, &observer, occupant, &err);
    if (!occupant->process) {
        on_spawn_error(occupant, err.message, 0);
        on_gone(occupant);
    }
}

char **occupant_variables(const struct occupant *occupant) {
    const struct tenant *tenant = occupant->tenant;
    const struct rank_setting setting = {tenant->job->spec, tenant->env,
                                         tenant->start,     tenant->store_port,
                                         tenant->interface, occupant->resident->local_rank};
    if (setting.local_rank >= 0)
        return environment_for_rank(&setting);
    return environment_for_newcomer(&setting, occupant->resident->home_rank, tenant->job_slots,
                                    tenant->tenancy.wanted);
}

void occupant_begin(struct occupant *occupant) {
    const struct tenant *tenant = occupant->tenant;
    const struct resident *resident = occupant->resident;
    occupant->generation = MAX(tenant->tenancy.generation, 0);
    if (resident->local_rank >= 0)
        occupant->rank = tenant->start->first_rank + resident->local_rank;
    occupant->channel = channel_new(tenant->agent->base, &member_observer, occupant);
    watchdog_watch(occupant);
    g_auto(GStrv) variables = occupant_variables(occupant);
    /* It differs from the rank of its place only where survivors have been renumbered. */
    g_autofree char *home_rank = g_strdup_printf("%d", resident->home_rank);
    variables = g_environ_setenv(variables, "RANK", home_rank, TRUE);
    if (tenant->agent->node)
        node_rank_begins(occupant, &variables);
    else
        devices_add_variables(&variables, tenant->job->spec, tenancy_gpus(&tenant->tenancy),
                              resident->gpus, tenant->tenancy.is_in_place);
    variables = g_environ_setenv(variables, "TORCHELASTIC_ERROR_FILE", occupant->error_file, TRUE);
    variables = g_environ_setenv(variables, "MUSTER_SOCKET", channel_name(occupant->channel), TRUE);
    if (tenant->job->spec->horovod)
        horovod_begin(occupant, variables);
    else
        subprocess_release(occupant->process, variables);
}

/* The evidence is taken first, so that nothing that the notice causes is mistaken for a cause. */
void occupant_notice(struct occupant *occupant) {
    subprocess_read_output(occupant->process);
    /* An older traceback is one that it got over, even if it has been quiet since. */
    bool is_fresh = clock_now_ms() - occupant->transcript.traceback_ms <= DYING_MS;
    occupant->had_raised = (is_fresh && transcript_ends_in_traceback(&occupant->transcript)) ||
                           file_size(occupant->error_file) >= 0;
    struct tenancy *tenancy = &occupant->tenant->tenancy;
    tenancy->notice_signal =
        departure_notice_signal(occupant->tenant->agent->departure, tenancy->notice_signal);
    pid_t peer = channel_peer(occupant->channel), rank = occupant->resident->pid;
    pid_t trainer = peer != rank && task_is_or_descends_from(peer, rank) ? peer : 0;
    occupant->resident->heard_notice =
        subprocess_notice(occupant->process, tenancy->notice_signal, trainer);
}

/* Python's fault handler prints every thread's stack on SIGABRT, and needs no GIL for it. */
void occupant_autopsy(struct occupant *occupant) {
    subprocess_read_output(occupant->process);
    occupant->autopsy = g_string_new(NULL);
    pid_t subject = occupant->resident->pid ? watchdog_subject(occupant) : 0;
    if (subject > 0)
        task_abort(subject);
}

void occupant_kill(struct occupant *occupant) {
    if (occupant->resident->is_overdue)
        occupant_remark(occupant,
                        "this process is killed and replaced, because it did not join the job "
                        "within --startup-timeout");
    else if (occupant->step && occupant->resident->state == RESIDENT_RUNNING &&
             !occupant->tenant->tenancy.is_released)
        occupant_remark(occupant, "this process is killed and replaced, because %s",
                        occupant->step);
    subprocess_kill(occupant->process);
}

void occupant_free(struct occupant *occupant) {
    subprocess_free(occupant->process);
    channel_free(occupant->channel);
    horovod_worker_free(occupant->horovod);
    if (!occupant->own || !occupant->own->error_file)
        file_remove(occupant->error_file);
    node_rank_is_gone(occupant);
    g_free(occupant->error_file);
    g_free(occupant->step);
    g_clear_pointer(&occupant->unsent_result, message_free);
    if (occupant->autopsy)
        g_string_free(occupant->autopsy, TRUE);
    transcript_clear(&occupant->transcript);
    resident_free(&occupant->tenant->tenancy, occupant->resident);
    g_free(occupant);
}
