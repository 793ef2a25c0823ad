#include "worker/checks/check.h"

#include "common/signal_name.h"
#include "common/text.h"
#include "os/clock.h"
#include "worker/rank/environment.h"
#include "worker/rank/transcript.h"

#define QUOTE_MAX_CHARACTERS 300

struct check {
    struct supervisor *supervisor;
    const char *command;
    int64_t timeout_ms;
    const struct check_observer *observer;
    void *context;

    struct event *next_run, *deadline;
    struct subprocess *process;
    struct transcript transcript;
    bool is_unanswered, is_overdue;
};

static void conclude(struct check *check, struct check_result result) {
    if (!check->is_unanswered)
        return;
    check->is_unanswered = false;
    evtimer_del(check->deadline);
    if (check->process)
        subprocess_kill(check->process);
    transcript_flush(&check->transcript, 0);
    g_autofree char *words = transcript_last_output(&check->transcript);
    g_autofree char *line = text_last_line(words);
    if (g_utf8_strlen(line, -1) > QUOTE_MAX_CHARACTERS)
        *g_utf8_offset_to_pointer(line, QUOTE_MAX_CHARACTERS) = '\0';
    result.last_line = line;
    check->observer->on_result(&result, check->context);
}

static void on_deadline(evutil_socket_t fd, short what, void *self) {
    struct check *check = self;
    g_autofree char *outcome =
        g_strdup_printf("took longer than %s", duration_format(check->timeout_ms).text);
    conclude(check, (struct check_result){.is_broken = true, .outcome = outcome});
}

static void on_held(void *self, pid_t pid) {
}

static void on_running(void *self) {
}

static void on_spawn_error(void *self, const char *message, int exit_code) {
    g_autofree char *outcome = g_strdup_printf("could not be run: %s", message);
    conclude(self, (struct check_result){.is_broken = true, .outcome = outcome});
}

static void on_output(void *self, bool is_stderr, const char *bytes, size_t length) {
    transcript_add(&((struct check *)self)->transcript, 0, is_stderr, bytes, length);
}

static void on_exited(void *self, int exit_code, int signo) {
    g_autofree char *outcome = signo
                                   ? g_strdup_printf("was killed by %s", signal_format(signo).text)
                                   : g_strdup_printf("exited with code %d", exit_code);
    conclude(self, (struct check_result){
                       .has_passed = !signo && !exit_code,
                       .is_broken = signo || exit_code == 126 || exit_code == 127,
                       .outcome = outcome,
                   });
}

static void on_gone(void *self) {
    struct check *check = self;
    g_clear_pointer(&check->process, subprocess_free);
    if (check->is_overdue)
        check_run_after(check, 0);
}

static void on_run_due(evutil_socket_t fd, short what, void *self) {
    static const struct subprocess_observer observer = {on_held,   on_running, on_spawn_error,
                                                        on_output, on_exited,  on_gone};
    struct check *check = self;
    check->is_overdue = check->process;
    if (check->is_overdue)
        return;
    if (check->observer->on_begin)
        check->observer->on_begin(check->context);
    transcript_clear(&check->transcript);
    transcript_init(&check->transcript, NULL, NULL);
    check->is_unanswered = true;
    timer_after(check->deadline, check->timeout_ms);
    g_auto(GStrv) env = environment_inherit();
    transcript_hide(&check->transcript, env);
    struct subprocess_spec spec = {(char *[]){"/bin/sh", "-c", (char *)check->command, NULL}, env};
    struct muster_error err;
    check->process = subprocess_spawn(check->supervisor, &spec, &observer, check, &err);
    if (check->process)
        subprocess_release(check->process, (char *[]){NULL});
    else
        on_spawn_error(check, err.message, 0);
}

struct check *check_new(struct event_base *base, struct supervisor *supervisor, const char *command,
                        int64_t timeout_ms, const struct check_observer *observer, void *context) {
    struct check *check = g_new(struct check, 1);
    *check = (struct check){supervisor,
                            command,
                            timeout_ms,
                            observer,
                            context,
                            .next_run = evtimer_new(base, on_run_due, check),
                            .deadline = evtimer_new(base, on_deadline, check)};
    transcript_init(&check->transcript, NULL, NULL);
    return check;
}

void check_free(struct check *check) {
    subprocess_free(check->process);
    transcript_clear(&check->transcript);
    event_free(check->next_run);
    event_free(check->deadline);
    g_free(check);
}

void check_run_after(struct check *check, int64_t delay_ms) {
    check->is_overdue = false;
    timer_after(check->next_run, delay_ms);
}
