#include "worker/checks/check.h"

#include <errno.h>
#include <signal.h>

#include "common/signal_name.h"
#include "common/text.h"
#include "os/clock.h"
#include "os/command.h"
#include "worker/rank/environment.h"
#include "worker/rank/transcript.h"

#define QUOTE_MAX_CHARACTERS 300

struct check {
    struct supervisor *supervisor;
    const char *command;
    int64_t timeout_ms;
    const struct check_observer *observer;
    void *context;

    struct event *next_run;
    struct running_command *run;
    struct transcript transcript;
    bool was_killed, is_overdue;
};

static void conclude(struct check *check, struct check_result result) {
    transcript_flush(&check->transcript, 0);
    g_autofree char *output = transcript_last_output(&check->transcript);
    g_autofree char *line = text_last_line(output);
    if (g_utf8_strlen(line, -1) > QUOTE_MAX_CHARACTERS)
        *g_utf8_offset_to_pointer(line, QUOTE_MAX_CHARACTERS) = '\0';
    result.last_line = line;
    check->observer->on_result(&result, check->context);
}

static void on_output(void *self, bool is_stderr, const char *bytes, size_t length) {
    transcript_add(&((struct check *)self)->transcript, 0, is_stderr, bytes, length);
}

static char *describe_end(const struct check *check, const struct command_result *result) {
    if (result->error == -ETIMEDOUT)
        return g_strdup_printf("took longer than %s", duration_format(check->timeout_ms).text);
    if (result->signo)
        return g_strdup_printf("was killed by %s", signal_format(result->signo).text);
    return g_strdup_printf("exited with code %d", result->exit_code);
}

static void on_end(void *self, const struct command_result *result) {
    struct check *check = self;
    g_autofree char *outcome = describe_end(check, result);
    check->was_killed = result->signo == SIGKILL;
    conclude(check, (struct check_result){
                        .has_passed = result->error == 0,
                        .is_broken = result->error == -ETIMEDOUT || result->signo ||
                                     result->exit_code == 126 || result->exit_code == 127,
                        .outcome = outcome,
                    });
}

static void on_gone(void *self) {
    struct check *check = self;
    supervisor_remove_helper(check->supervisor, command_pid(check->run), check->was_killed);
    g_clear_pointer(&check->run, command_free);
    if (check->is_overdue)
        check_run_after(check, 0);
}

static void on_run_due(evutil_socket_t fd, short what, void *self) {
    static const struct command_observer observer = {on_output, on_end, on_gone};
    struct check *check = self;
    check->is_overdue = check->run;
    if (check->is_overdue)
        return;
    if (check->observer->on_begin)
        check->observer->on_begin(check->context);
    g_auto(GStrv) env = environment_inherit();
    transcript_clear(&check->transcript);
    transcript_init(&check->transcript, NULL, NULL);
    transcript_hide(&check->transcript, env);
    struct command_spec spec = {"it", (char *[]){"/bin/sh", "-c", (char *)check->command, NULL},
                                env, check->timeout_ms, .kills_descendants = true};
    struct muster_error err;
    check->run = command_start(event_get_base(check->next_run), &spec, &observer, check, &err);
    if (check->run) {
        supervisor_add_helper(check->supervisor, command_pid(check->run));
        return;
    }
    g_autofree char *outcome = g_strdup_printf("could not be run: %s", err.message);
    conclude(check, (struct check_result){.is_broken = true, .outcome = outcome});
}

struct check *check_new(struct event_base *base, struct supervisor *supervisor, const char *command,
                        int64_t timeout_ms, const struct check_observer *observer, void *context) {
    struct check *check = g_new(struct check, 1);
    *check = (struct check){supervisor, command, timeout_ms,
                            observer,   context, .next_run = evtimer_new(base, on_run_due, check)};
    transcript_init(&check->transcript, NULL, NULL);
    return check;
}

void check_free(struct check *check) {
    command_free(check->run);
    transcript_clear(&check->transcript);
    event_free(check->next_run);
    g_free(check);
}

void check_run_after(struct check *check, int64_t delay_ms) {
    check->is_overdue = false;
    timer_after(check->next_run, delay_ms);
}
