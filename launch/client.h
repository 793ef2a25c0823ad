/* A command's connection to the coordinator. Every call blocks. */
#pragma once

#include <jansson.h>

#include "launch/flags/flags.h"
#include "proto/link.h"

struct client_flags {
    const char *coordinator, *token_file;
};

#define COORDINATOR_FLAG(given, fallback_text)                                                     \
    {                                                                                              \
        "coordinator", FLAG_TEXT, &(given).coordinator, "HOST:PORT",                               \
            "Or MUSTER_COORDINATOR (" fallback_text ")", .variable_prefix = OWN_VARIABLES          \
    }
#define TOKEN_FILE_FLAG(given)                                                                     \
    {                                                                                              \
        "token-file", FLAG_TEXT, &(given).token_file, "FILE",                                      \
            "Or MUSTER_TOKEN_FILE (~/.config/muster/token)", .variable_prefix = OWN_VARIABLES      \
    }
#define CLIENT_FLAGS(given) COORDINATOR_FLAG(given, "127.0.0.1:29300"), TOKEN_FILE_FLAG(given)

struct client;

/* It dials the leader when it first needs to, and again after a failure. */
struct client *client_new(const struct endpoint_list *coordinators, const char *token);
/* Exits if the flags or the token file are bad. */
struct client *client_from_flags(const struct command *command, const struct client_flags *given);
void client_free(struct client *client);
typedef struct client Client;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Client, client_free)

/* The one that it has dialled last. */
const struct endpoint *client_coordinator(const struct client *client);

/* The errors of these two: -ENOTCONN if the coordinator was not reached, -ECONNRESET if the link
 * broke or went silent, -EINVAL if it found the request misused, and -EIO if it refused. */
int client_ask(struct client *client, const ProtobufCMessage *request, Wire__Reply **ret,
               struct muster_error *err);
/* Waits for what follows a reply. It returns -EINTR while a caught signal is waiting. */
int client_receive(struct client *client, Wire__Message **ret, struct muster_error *err);
void client_disconnect(struct client *client);

/* Gives it a key, and submits once, even if the link breaks on the way. */
int client_submit(struct client *client, Wire__Submit *submit, Wire__Reply **ret,
                  struct muster_error *err);
/* Sends the archive in `fd`, after a reply that asks for it. -EBUSY means that it is to ask again.
 */
int client_send_code(struct client *client, const Wire__JobSpec *spec, int fd,
                     struct muster_error *err);
/* As 'muster status --json' prints it. `job` is an id or a name, or NULL for the whole pool. */
int client_get_status(struct client *client, const char *job, json_t **ret,
                      struct muster_error *err);

/* Catches the signal from now on, unless the process was started with it ignored. */
void client_catch_signal(struct client *client, int signo);
/* The oldest that has come, or 0. */
int client_take_signal(struct client *client);
/* Returns early if a caught signal is waiting. */
void client_sleep(struct client *client, int64_t duration_ms);

/* Reports a failure of client_ask, and returns the exit status for it. */
int client_fail(const struct command *command, int error, const struct muster_error *err);
/* Makes the request for each job that is named. It goes on past one that is refused. */
int client_tell_each(const struct command *command, const struct client_flags *given,
                     Wire__JobRequest__Verb verb, char *const *jobs);
/* All that a command with one request and nothing to print has to do. */
int client_tell(const struct command *command, const struct client_flags *given,
                const ProtobufCMessage *request);
