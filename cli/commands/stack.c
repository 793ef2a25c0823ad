#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/views/json_read.h"
#include "common/text.h"
#include "launch/client.h"

#define HOSTS_SHOWN 4

static long long rank_at(const json_t *fold, int index) {
    return json_integer_value(json_array_get(json_object_get(fold, "ranks"), index));
}

/* As in "ranks 0-2, 5 on a, b". */
static void print_ranks(const json_t *fold) {
    int count = length_at(fold, "ranks"), hosts = length_at(fold, "hosts");
    printf("rank%s", plural(count));
    for (int first = 0, last = 0; first < count; first = ++last) {
        while (last + 1 < count && rank_at(fold, last + 1) == rank_at(fold, last) + 1)
            last++;
        printf("%s %lld", first ? "," : "", rank_at(fold, first));
        if (last > first)
            printf("-%lld", rank_at(fold, last));
    }
    for (int i = 0; i < MIN(hosts, HOSTS_SHOWN); i++)
        printf("%s %s", i ? "," : " on",
               json_string_value(json_array_get(json_object_get(fold, "hosts"), i)));
    if (hosts > HOSTS_SHOWN)
        printf(" and %d more", hosts - HOSTS_SHOWN);
}

static void print_stack(const json_t *fold) {
    g_auto(GStrv) frames = g_strsplit(text_at(fold, "stack"), "\n", -1);
    print_ranks(fold);
    puts(":");
    for (char **frame = frames; *frame; frame++)
        printf("  %s\n", *frame);
}

static void print_stacks(const json_t *stacks) {
    FOR_EACH_IN (fold, stacks, "without_stack") {
        print_ranks(fold);
        printf(": no stack, because %s\n", text_at(fold, "reason"));
    }
    FOR_EACH_IN (fold, stacks, "main_threads")
        print_stack(fold);
    FOR_EACH_IN (fold, stacks, "other_threads") {
        fputs("another thread of ", stdout);
        print_stack(fold);
    }
}

static int run(const struct command *command, char **argv) {
    struct client_flags pool = {0};
    Wire__StackRequest request = WIRE__STACK_REQUEST__INIT;
    request.rank = -1;
    bool as_json = false;
    const struct flag flags[] = {
        CLIENT_FLAGS(pool),
        {"rank", FLAG_COUNT, &request.rank, "N", "Only this rank"},
        {"json", FLAG_SWITCH, &as_json, NULL, "Print JSON"},
        {0},
    };
    request.name = flags_parse(command, flags, argv)[0];
    g_autoptr(Client) client = client_from_flags(command, &pool);
    g_autoptr(Wire__Reply) reply = NULL;
    struct muster_error err;
    int r = client_ask(client, &request.base, &reply, &err);
    if (r < 0)
        return client_fail(command, r, &err);
    json_auto_t *stacks = json_loads(reply->json, 0, NULL);
    if (as_json)
        puts(reply->json);
    else
        print_stacks(stacks);
    return EXIT_SUCCESS;
}

const struct command stack_command = {
    .name = "stack",
    .arguments = "[FLAGS] JOB",
    .summary = "Show where in their Python code a job's ranks are",
    .details = "The ranks are not disturbed. Equal stacks are shown once, the rarest first, and "
               "each\nwith its innermost call at the top.\n\nExample:\n  muster stack 7 --rank 3\n",
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run,
};
