#include <signal.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "common/address.h"
#include "launch/flags/flags.h"
#include "os/log.h"
#include "os/process.h"
#include "os/socket.h"
#include "store/service.h"

#define STORE_PORT 29400

static int serve(struct endpoint *endpoint, char *const *allowed) {
    sigset_t stop_signals;
    sigemptyset(&stop_signals);
    sigaddset(&stop_signals, SIGTERM);
    sigaddset(&stop_signals, SIGINT);
    sigprocmask(SIG_BLOCK, &stop_signals, NULL);
    descriptor_limit_raise();

    struct muster_error err;
    int fd = endpoint_listen(endpoint, &err);
    struct store_service *service =
        fd < 0 ? NULL : store_service_start(fd, allowed, NULL, allowed, 0, NULL, &err);
    if (!service)
        return command_fail(&err);
    log_set_style(LOG_DAEMON);
    log_line("store listening on %s", endpoint_format(endpoint).text);
    int signo;
    sigwait(&stop_signals, &signo);
    store_service_stop(service);
    return EXIT_SUCCESS;
}

static int run(const struct command *command, char **argv) {
    const char *listen_at = NULL;
    char **allowed = NULL;
    const struct flag flags[] = {
        {"listen", FLAG_TEXT, &listen_at, "ADDR:PORT", "Where to listen; port 0 takes a free one",
         "127.0.0.1:29400"},
        {"store-allow", FLAG_LIST, &allowed, "CIDR",
         "Serve only this address or block, and all its users; may be repeated"},
        {0},
    };
    flags_parse(command, flags, argv);

    struct muster_error err;
    struct endpoint endpoint;
    if (endpoint_parse(listen_at, STORE_PORT, &endpoint, &err) < 0) {
        muster_error_prepend(&err, "--listen");
        return command_misused(command, &err);
    }
    for (char **entry = allowed; entry && *entry; entry++)
        if (store_check_allowed(*entry, &err) < 0) {
            muster_error_prepend(&err, "--store-allow");
            return command_misused(command, &err);
        }
    return serve(&endpoint, allowed);
}

const struct command store_command = {
    .name = "store",
    .arguments = "[FLAGS]",
    .summary = "Serve PyTorch's TCPStore protocol on its own",
    .details = "Jobs that muster runs get a store without this command. The protocol has no\n"
               "authentication, so give --store-allow when you listen beyond loopback.\n\n"
               "Example:\n"
               "  muster store --listen 0.0.0.0:29400 --store-allow 10.1.0.0/16\n"
               "  TORCHELASTIC_USE_AGENT_STORE=True MASTER_ADDR=10.1.0.1 MASTER_PORT=29400 \\\n"
               "      RANK=0 WORLD_SIZE=2 python train.py\n",
    .is_daemon = true,
    .run = run,
};
