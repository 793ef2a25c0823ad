/* Joins a resident of a tenancy to a real process, and gathers the evidence of how it ended. */
#include <jansson.h>
#include <signal.h>

#include "common/text.h"
#include "worker/core/transcript.h"
#include "worker/environment.h"
#include "worker/internal.h"
#include "worker/machine/limits.h"

struct occupant {
    struct tenant *tenant;
    struct resident *resident;
    struct process *process;
    int generation, rank;
    char *error_file; /* NULL until it has a place. */
    struct transcript transcript;
    size_t dropped_bytes;
    bool had_raised;
};

static void post(struct occupant *occupant, bool is_stderr, const char *lines, size_t length) {
    struct tenant *tenant = occupant->tenant;
    Wire__Output output = WIRE__OUTPUT__INIT;
    output.job = tenant->job->job;
    output.generation = occupant->generation;
    output.rank = occupant->rank;
    output.is_stderr = is_stderr;
    output.lines = (ProtobufCBinaryData){length, (uint8_t *)lines};
    outbox_add(tenant->agent->outbox, &output);
    tenant->last_output = output.sequence;
}

static void mark_gap(struct occupant *occupant) {
    if (occupant->dropped_bytes == 0)
        return;
    g_autofree char *mark = g_strdup_printf(
        "[muster: %zu bytes of output were dropped while the coordinator took none]\n",
        occupant->dropped_bytes);
    post(occupant, true, mark, strlen(mark));
    occupant->dropped_bytes = 0;
}

static void on_lines(void *self, bool is_stderr, const char *lines, size_t length) {
    struct occupant *occupant = self;
    if (outbox_is_full(occupant->tenant->agent->outbox)) {
        occupant->dropped_bytes += length;
        return;
    }
    mark_gap(occupant);
    post(occupant, is_stderr, lines, length);
}

/* What PyTorch's @record left, or NULL. */
static char *recorded_error(const struct occupant *occupant) {
    struct muster_error err;
    g_autofree char *text = NULL;
    if (!occupant->error_file || text_read_file(occupant->error_file, &text, &err) < 0)
        return NULL;
    json_auto_t *record = json_loads(text, 0, NULL);
    const char *words = NULL;
    if (json_unpack(record, "{s:{s:{s:s}}}", "message", "extraInfo", "py_callstack", &words) < 0 &&
        json_unpack(record, "{s:{s:s}}", "message", "message", &words) < 0 &&
        json_unpack(record, "{s:s}", "message", &words) < 0)
        return NULL;
    return last_words_tidy(words, strlen(words), G_MAXUINT);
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
    tenancy_spawn_failed(&occupant->tenant->tenancy, occupant->resident, message, exit_code);
    tenant_wake(occupant->tenant);
}

static void on_output(void *self, bool is_stderr, const char *bytes, size_t length) {
    struct occupant *occupant = self;
    transcript_add(&occupant->transcript, clock_now_ms(), is_stderr, bytes, length);
}

static void on_exited(void *self, int exit_code, int signo) {
    struct occupant *occupant = self;
    struct tenant *tenant = occupant->tenant;
    transcript_flush(&occupant->transcript, clock_now_ms());
    g_autofree char *message = NULL;
    if (exit_code || signo)
        message = recorded_error(occupant) ?: transcript_last_words(&occupant->transcript);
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
    tenancy_gone(&occupant->tenant->tenancy, occupant->resident);
    tenant_wake(occupant->tenant);
}

void occupant_spawn(struct tenant *tenant, struct resident *resident) {
    static const struct process_observer observer = {on_held,   on_running, on_spawn_error,
                                                     on_output, on_exited,  on_gone};
    struct occupant *occupant = resident->process = g_new0(struct occupant, 1);
    occupant->tenant = tenant;
    occupant->resident = resident;
    transcript_init(&occupant->transcript, on_lines, occupant);
    const Wire__JobSpec *job = tenant->job->spec;
    struct process_spec spec = {tenant->argv, tenant->env, null_if_empty(job->dir),
                                job->dir_is_optional, .is_leased = true};
    struct muster_error err;
    occupant->process = process_spawn(tenant->agent->supervisor, &spec, &observer, occupant, &err);
    if (!occupant->process) {
        on_spawn_error(occupant, err.message, 0);
        on_gone(occupant);
    }
}

void occupant_place(struct resident *resident) {
    struct occupant *occupant = resident->process;
    const struct tenant *tenant = occupant->tenant;
    occupant->generation = tenant->start->generation;
    occupant->rank = tenant->start->first_rank + resident->local_rank;
    occupant->error_file =
        g_strdup_printf("%s/error-%d-%d.json", tenant->dir, occupant->generation, occupant->rank);
    g_auto(GStrv) variables = environment_for_rank(
        &(struct rank_setting){tenant->job->spec, tenant->env, tenant->start, tenant->store_port,
                               tenant->interface, resident->local_rank, occupant->error_file});
    process_release(occupant->process, variables);
}

/* The evidence is taken first, so that nothing that the notice causes is mistaken for a cause. */
void occupant_notice(struct resident *resident) {
    struct occupant *occupant = resident->process;
    process_read_output(occupant->process);
    occupant->had_raised = transcript_ends_in_traceback(&occupant->transcript) ||
                           g_file_test(occupant->error_file, G_FILE_TEST_EXISTS);
    resident->heard_notice =
        process_notice(occupant->process, occupant->tenant->tenancy.notice_signal);
}

void occupant_signal(struct resident *resident, int signo) {
    process_signal(((struct occupant *)resident->process)->process, signo);
}

void occupant_kill(struct resident *resident) {
    process_kill(((struct occupant *)resident->process)->process);
}

void occupant_free(struct resident *resident) {
    struct occupant *occupant = resident->process;
    process_free(occupant->process);
    if (occupant->error_file)
        unlink(occupant->error_file);
    g_free(occupant->error_file);
    transcript_clear(&occupant->transcript);
    g_free(occupant);
    g_free(resident);
}
