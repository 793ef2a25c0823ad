#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/views/grid.h"
#include "cli/views/json_read.h"
#include "launch/client.h"
#include "proto/link/identity.h"

static int read_request(char **args, const char *role, Wire__TokenRequest *request,
                        struct muster_error *err) {
    bool creates = g_str_equal(args[0], "create"), lists = g_str_equal(args[0], "list");
    if (!creates && !lists && !g_str_equal(args[0], "revoke"))
        return muster_error_set(err, -EINVAL, "say create, list or revoke");
    if (lists == (args[1] != NULL))
        return muster_error_set(err, -EINVAL, lists ? "%s takes no name" : "%s needs a name",
                                args[0]);
    if (role && !creates)
        return muster_error_set(err, -EINVAL, "--role is only for create");
    request->verb = creates ? WIRE__TOKEN_REQUEST__VERB__CREATE
                    : lists ? WIRE__TOKEN_REQUEST__VERB__LIST
                            : WIRE__TOKEN_REQUEST__VERB__REVOKE;
    request->name = empty_if_null(args[1]);
    request->role = empty_if_null(role);
    return creates ? identity_make(request->name, request->role, 0, &(struct identity){0}, err) : 0;
}

static void print_list(const json_t *answer) {
    g_autoptr(GPtrArray) grid = grid_new("NAME\tROLE\tCREATED\tBY");
    FOR_EACH_IN (token, answer, "tokens") {
        grid_add(grid, "%s", text_at(token, "name"));
        grid_add(grid, "%s", text_at(token, "role"));
        grid_add(grid, "%s", text_at(token, "created_at"));
        grid_add(grid, "%s", text_at(token, "created_by"));
    }
    grid_print(grid);
}

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    const char *role = NULL;
    bool as_json = false;
    const struct flag flags[] = {
        CLIENT_FLAGS(pool),
        {"role", FLAG_TEXT, &role, "ROLE", "For create: admin, user or agent"},
        {"json", FLAG_SWITCH, &as_json, NULL, "Print JSON"},
        {0},
    };
    char **args = flags_parse(command, flags, argv);
    Wire__TokenRequest request = WIRE__TOKEN_REQUEST__INIT;
    struct muster_error err;
    if (read_request(args, role, &request, &err) < 0)
        return command_misused(command, &err);
    g_autoptr(Client) client = client_from_flags(command, &pool);
    g_autoptr(Wire__Reply) reply = NULL;
    int r = client_ask(client, &request.base, &reply, &err);
    if (r < 0)
        return client_fail(command, r, &err);
    json_auto_t *answer = json_loads(reply->json, 0, NULL);
    if (answer && as_json)
        puts(reply->json);
    else if (has(answer, "token"))
        puts(text_at(answer, "token"));
    else if (answer)
        print_list(answer);
    if (fflush(stdout) == 0)
        return EXIT_SUCCESS;
    muster_error_errno(&err, errno, "cannot write to stdout");
    return command_fail(&err);
}

const struct command token_command = {
    .name = "token",
    .arguments = "[FLAGS] create NAME | list | revoke NAME",
    .summary = "Give each person and host a token, or revoke one",
    .details = "A user submits jobs, and reads and changes only those. An admin may use every\n"
               "command. An agent only joins as a host. A token is shown once, when it is made.\n"
               "Revoking it closes its connections, and leaves its jobs running.\n\n"
               "Examples:\n"
               "  (umask 077; muster token create alice --role user > alice.token)\n"
               "  muster token revoke alice\n",
    .min_arguments = 1,
    .max_arguments = 2,
    .run = run,
};
