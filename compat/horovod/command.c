/* `muster horovodrun`: a coordinator for one job, with an agent on each of its hosts. */
#include <errno.h>
#include <netinet/in.h>
#include <sys/mman.h>

#include "compat/horovod/arrival.h"
#include "compat/horovod/output.h"
#include "compat/horovod/remote_agent.h"
#include "launch/daemon.h"
#include "launch/embedded.h"
#include "launch/job_flags.h"
#include "launch/watch.h"
#include "os/cleanup.h"

#define DISCOVERY_TIMEOUT_MS (30 * SECOND_MS)

/* The launch command names the port, so it is chosen first. Until the descriptor is closed nobody
 * else is given it, yet the coordinator can listen there. */
static int reserve_port(uint16_t *ret_port, struct muster_error *err) {
    MUSTER_AUTOCLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = {AF_INET};
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) < 0)
        return muster_error_errno(err, errno, "cannot find a free port");
    *ret_port = ntohs(address.sin_port);
    return g_steal_fd(&fd);
}

/* The list lies in a nameless file, which the coordinator's process inherits. */
static int hold_list(const char *text, struct muster_error *err) {
    MUSTER_AUTOCLOSE int fd = memfd_create("hosts", MFD_CLOEXEC);
    if (fd < 0 || write(fd, text, strlen(text)) < 0)
        return muster_error_errno(err, errno, "cannot keep the list of hosts");
    return g_steal_fd(&fd);
}

static int open_pool(struct embedded *pool, const struct invocation *invocation,
                     const struct roster *roster, struct muster_error *err) {
    struct endpoint listen = {"0.0.0.0"};
    if (roster->is_all_local)
        g_strlcpy(listen.host, "127.0.0.1", sizeof listen.host);
    MUSTER_AUTOCLOSE int reserved = reserve_port(&listen.port, err);
    MUSTER_AUTOCLOSE int list = hold_list(roster->text ?: "", err);
    if (reserved < 0 || list < 0)
        return -EIO;
    g_autofree char *launch = outpost_template(invocation, roster, listen.port);
    g_autofree char *source = roster->text
                                  ? g_strdup_printf("file:/proc/self/fd/%d", list)
                                  : g_strconcat("script:", invocation->discovery_script, NULL);
    struct embedded_plan plan = {.coordinator = {
                                     .listen = listen,
                                     .host_timeout_ms = DEFAULT_HOST_TIMEOUT_MS,
                                     .lease_ms = 2 * DEFAULT_HOST_TIMEOUT_MS,
                                     .discovery = source,
                                     .launch_agent = launch,
                                     .discovery_interval_ms = roster->text ? DAY_MS : SECOND_MS,
                                     .discovery_timeout_ms = DISCOVERY_TIMEOUT_MS,
                                     .default_slots = invocation->slots_per_host,
                                     .matches_names_only = true,
                                 }};
    return embedded_open(pool, &plan, err);
}

/* Returns the job's exit code, or a negative errno. */
static int run_job(const struct embedded *pool, const struct invocation *invocation,
                   struct output *output, struct muster_error *err) {
    g_autoptr(Client) client =
        client_new(&(struct endpoint){"127.0.0.1", pool->coordinator.port}, pool->token);
    struct watch watch = {
        client,
        .console = {.only_rank = -1,
                    .shows_events = true,
                    .show_lines = output_show,
                    .context = output},
        .owns_job = true,
        .is_embedded = true,
    };
    g_autoptr(Wire__JobSpec) spec = invocation_job(invocation);
    g_autoptr(Wire__Reply) reply = NULL;
    Wire__Submit submit = WIRE__SUBMIT__INIT;
    submit.spec = spec;
    watch_heed_signals(&watch);
    int r = arrival_await(client, invocation, err);
    if (r < 0 || (r = job_submit(client, &submit, &reply, err)) < 0)
        return r;
    output_begin(output);
    watch.job = reply->job;
    watch.id = reply->job_id;
    return watch_follow(&watch, err);
}

static int launch(const struct invocation *invocation, const struct roster *roster) {
    struct muster_error err;
    struct embedded pool = {0};
    struct output *output = output_new(invocation, &err);
    int r = output ? open_pool(&pool, invocation, roster, &err) : -EIO;
    if (r == 0)
        r = run_job(&pool, invocation, output, &err);
    embedded_stop(&pool);
    output_free(output);
    /* A coordinator that cannot go on says why. */
    return r >= 0 ? r : pool.has_failed ? EXIT_FAILURE : command_fail(&err);
}

static int run(const struct command *command, char **argv) {
    if (argv[1] && g_str_has_prefix(argv[1], OUTPOST_FLAG "="))
        return outpost_run(command, argv);
    struct invocation invocation;
    struct roster roster;
    struct muster_error err;
    invocation_parse(command, argv, &invocation);
    int status = roster_read(&invocation, &roster, &err) < 0 ? command_misused(command, &err)
                                                             : launch(&invocation, &roster);
    g_free(roster.text);
    invocation_clear(&invocation);
    return status;
}

const struct command horovodrun_command = {
    .name = "horovodrun",
    .arguments = "-np N [FLAGS] COMMAND...",
    .summary = "Run a Horovod job, with horovodrun's flags",
    .details =
        "Other hosts are reached by ssh, and need muster at the same path or on your PATH.\n\n"
        "Examples:\n"
        "  muster horovodrun -np 4 python train.py\n"
        "  muster horovodrun -np 8 -H a:4,b:4 python train.py\n"
        "  muster horovodrun -np 8 --min-np 4 --host-discovery-script ./hosts.sh \\\n"
        "      python train.py\n",
    .max_arguments = G_MAXINT,
    .takes_program = true,
    .run = run,
};
