#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "cli/commands.h"
#include "cli/views/top_view.h"
#include "common/text.h"
#include "launch/watch.h"
#include "os/clock.h"

/* The terminal's second screen, with long lines cut and no cursor. */
#define ENTER_SCREEN "\033[?1049h\033[?7l\033[?25l"
#define LEAVE_SCREEN "\033[?25h\033[?7h\033[?1049l"
#define CLEAR_SCREEN "\033[H\033[J"
/* In a large pool the status takes long, and must not take much of the coordinator's time. */
#define REST_FOR_EACH_MS_ASKED 10

static int screen_height(void) {
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return size.ws_row ?: 24;
}

static void draw(const struct watch *watch) {
    json_auto_t *status = NULL;
    struct muster_error err;
    int r = client_get_status(watch->client, NULL, &status, &err);
    fputs(CLEAR_SCREEN, stdout);
    if (r == 0) {
        top_print(status, watch->id, screen_height());
    } else {
        g_autofree char *why = text_one_line(err.message);
        printf("%s; still trying to connect\n", why);
    }
}

static void show_live(const struct watch *watch, int64_t interval_ms) {
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    for (size_t i = 0; i < G_N_ELEMENTS(endings); i++)
        client_catch_signal(watch->client, endings[i]);
    /* One write for each screen, or it would flicker. */
    setvbuf(stdout, NULL, _IOFBF, 0);
    fputs(ENTER_SCREEN, stdout);
    while (!client_take_signal(watch->client) && console_flush()) {
        int64_t asked_ms = clock_now_ms();
        draw(watch);
        console_flush();
        client_sleep(watch->client,
                     MAX(interval_ms, REST_FOR_EACH_MS_ASKED * (clock_now_ms() - asked_ms)));
    }
    fputs(LEAVE_SCREEN, stdout);
}

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    bool is_once = false;
    int64_t interval_ms = 0;
    const struct flag flags[] = {
        CLIENT_FLAGS(pool),
        {"interval", FLAG_DURATION, &interval_ms, "DURATION", "Time between updates", "1s"},
        {"once", FLAG_SWITCH, &is_once, NULL, "Print every rank once, as it does into a pipe"},
        {0},
    };
    const char *job = flags_parse(command, flags, argv)[0];
    g_autoptr(Client) client = client_from_flags(command, &pool);
    struct watch watch = {client};
    json_auto_t *status = NULL;
    struct muster_error err;
    if ((job && watch_find(&watch, job, &err) < 0) ||
        client_get_status(client, NULL, &status, &err) < 0)
        return command_fail(&err);
    if (is_once || !isatty(STDOUT_FILENO))
        top_print(status, watch.id, 0);
    else
        show_live(&watch, interval_ms);
    return EXIT_SUCCESS;
}

const struct command top_command = {
    .name = "top",
    .arguments = "[FLAGS] [JOB]",
    .summary = "Show each rank's step, rate, wait, CPU, memory and GPU use, live",
    .details = "WAIT is the share of its time that a rank spends waiting in collectives, so the\n"
               "slowest rank has the least. Ctrl-C ends it.\n\nExample:\n  muster top 7\n",
    .max_arguments = 1,
    .run = run,
};
