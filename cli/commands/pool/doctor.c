#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "cli/commands.h"
#include "cli/gpu_timing.h"
#include "cli/views/diagnosis.h"
#include "common/duration.h"
#include "common/text.h"
#include "launch/client.h"
#include "proto/token.h"

/* Two steps of this length end before a command gives up on the coordinator. */
#define LONGEST_TIMEOUT_MS (12 * SECOND_MS)

/* The systemd units share the token through a group, and could not read it at mode 600. */
static void note_shared_token(struct diagnosis *diagnosis, const char *path, mode_t mode) {
    bool is_public = mode & S_IRWXO;
    diagnosis_note(diagnosis, is_public ? VERDICT_PROBLEM : VERDICT_WARNING, "token",
                   "%s has mode %03o, so %s can run commands on every host; 'chmod 600' it%s", path,
                   mode, is_public ? "every user here" : "every member of its group",
                   is_public ? "" : ", unless you share it with that group on purpose");
}

/* Returns the token, or NULL. */
static char *check_token(struct diagnosis *diagnosis, const struct client_flags *given) {
    struct muster_error err;
    char *token = NULL;
    int r = token_read(given->token_file, &token, &err);
    g_autofree char *path = token_path(given->token_file);
    struct stat info;
    if (r == -ENOENT && !given->coordinator && !given->token_file)
        diagnosis_note(diagnosis, VERDICT_WARNING, "token",
                       "there is none at %s; 'muster run' on this machine alone needs none, but a "
                       "pool needs a copy of its coordinator's",
                       path);
    else if (r < 0)
        diagnosis_note(diagnosis, VERDICT_PROBLEM, "token", "%s", err.message);
    else if (stat(path, &info) == 0 && (info.st_mode & (S_IRWXG | S_IRWXO)))
        note_shared_token(diagnosis, path, info.st_mode & ACCESSPERMS);
    else
        diagnosis_note(diagnosis, VERDICT_OK, "token", "%s is private",
                       g_str_equal(path, "-") ? "standard input" : path);
    return token;
}

/* NULL, with a note, if there is no answer. */
static json_t *ask(struct diagnosis *diagnosis, struct client *client,
                   const ProtobufCMessage *request) {
    struct muster_error err;
    g_autoptr(Wire__Reply) reply = NULL;
    if (client_ask(client, request, &reply, &err) == 0)
        return json_loads(reply->json, 0, NULL);
    diagnosis_note(diagnosis, VERDICT_PROBLEM, "coordinator", "%s", err.message);
    return NULL;
}

static void time_gpus(struct diagnosis *diagnosis, struct client *client, const json_t *status,
                      const char *python) {
    struct muster_error err;
    json_auto_t *timings = NULL;
    if (gpu_timing_run(&doctor_command, client, status, python, &timings, &err) < 0)
        diagnosis_note(diagnosis, VERDICT_PROBLEM, "products", "%s", err.message);
    else
        diagnose_timings(diagnosis, timings);
}

static bool check_pool(struct diagnosis *diagnosis, const struct endpoint_list *coordinators,
                       const char *token, const Wire__Examine *request, const char *python) {
    g_autoptr(Client) client = client_new(coordinators, token);
    Wire__StatusRequest status_request = WIRE__STATUS_REQUEST__INIT;
    status_request.takes_deflated = true;
    json_auto_t *status = ask(diagnosis, client, &status_request.base);
    if (!status)
        return false;
    diagnosis_note(diagnosis, VERDICT_OK, "coordinator", "%s answers and accepts the token",
                   endpoint_format(client_coordinator(client)).text);
    json_auto_t *facts = ask(diagnosis, client, &request->base);
    if (facts)
        diagnose_pool(diagnosis, status, facts);
    if (facts && python)
        time_gpus(diagnosis, client, status, python);
    return facts != NULL;
}

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    Wire__Examine request = WIRE__EXAMINE__INIT;
    const char *python = NULL;
    const struct flag flags[] = {
        CLIENT_FLAGS(pool),
        {"timeout", FLAG_DURATION, &request.timeout, "DURATION",
         "How long an agent has to answer, and to reach another", "5s"},
        {"time-gpus", FLAG_TEXT, &python, "PYTHON",
         "Also time a matrix product and an all-reduce on idle hosts, with its PyTorch"},
        {0},
    };
    flags_parse(command, flags, argv);
    struct muster_error err;
    struct endpoint_list coordinators;
    if (endpoint_list_parse(pool.coordinator ?: "127.0.0.1", DEFAULT_PORT, &coordinators, &err) < 0)
        return command_misused(command, muster_error_prefix(&err, &err, "--coordinator"));
    if (request.timeout <= 0 || request.timeout > LONGEST_TIMEOUT_MS)
        return command_misused(command,
                               muster_error_set(&err, &err, "--timeout must be from 1ms to %s",
                                                duration_format(LONGEST_TIMEOUT_MS).text));
    struct diagnosis diagnosis = {0};
    g_autofree char *token = check_token(&diagnosis, &pool);
    if (!token || !check_pool(&diagnosis, &coordinators, token, &request, python))
        diagnose_this_machine(&diagnosis);
    int problems = diagnosis.counts[VERDICT_PROBLEM], warnings = diagnosis.counts[VERDICT_WARNING];
    printf("\n%d problem%s, %d warning%s\n", problems, plural(problems), warnings,
           plural(warnings));
    return problems ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command doctor_command = {
    .name = "doctor",
    .arguments = "[FLAGS]",
    .summary = "Check the token, network, GPUs, disks and limits, and say what to change",
    .details =
        "Running jobs are not disturbed. If no coordinator answers, it checks this machine.\n"
        "The exit status is 1 if there is a problem; warnings alone give 0.\n\n"
        "Example:\n  muster doctor --coordinator head\n",
    .run = run,
};
