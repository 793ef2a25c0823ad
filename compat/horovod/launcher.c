#include "compat/horovod/launcher.h"

#include <errno.h>
#include <netinet/in.h>
#include <sys/mman.h>

#include "compat/horovod/host_wait.h"
#include "compat/horovod/output.h"
#include "compat/horovod/remote_agent.h"
#include "launch/command.h"
#include "launch/daemon.h"
#include "launch/embedded.h"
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
static int write_to_memfd(const char *text, struct muster_error *err) {
    MUSTER_AUTOCLOSE int fd = memfd_create("hosts", MFD_CLOEXEC);
    if (fd < 0 || write(fd, text, strlen(text)) < 0)
        return muster_error_errno(err, errno, "cannot keep the list of hosts");
    return g_steal_fd(&fd);
}

static int open_pool(struct embedded *pool, const struct horovodrun_args *args,
                     const struct host_list *hosts, struct muster_error *err) {
    struct endpoint listen = {"0.0.0.0"};
    if (hosts->is_all_local)
        g_strlcpy(listen.host, "127.0.0.1", sizeof listen.host);
    MUSTER_AUTOCLOSE int reserved = reserve_port(&listen.port, err);
    MUSTER_AUTOCLOSE int list = write_to_memfd(hosts->text ?: "", err);
    if (reserved < 0 || list < 0)
        return -EIO;
    g_autofree char *launch = remote_agent_template(args, hosts, listen.port);
    g_autofree char *source = hosts->text ? g_strdup_printf("file:/proc/self/fd/%d", list)
                                          : g_strconcat("script:", args->discovery_script, NULL);
    struct embedded_options options = {
        .coordinator = {
            .listen = listen,
            .host_timeout_ms = DEFAULT_HOST_TIMEOUT_MS,
            .lease_ms = 2 * DEFAULT_HOST_TIMEOUT_MS,
            .discovery = source,
            .launch_agent = launch,
            .discovery_interval_ms = hosts->text ? DAY_MS : SECOND_MS,
            .discovery_timeout_ms = DISCOVERY_TIMEOUT_MS,
            .default_slots = args->slots_per_host,
            .matches_names_only = true,
        }};
    return embedded_open(pool, &options, err);
}

/* Returns the job's exit code, or a negative errno. */
static int run_job(const struct embedded *pool, const struct horovodrun_args *args,
                   struct output *output, struct muster_error *err) {
    g_autoptr(Client) client = client_new(
        &(struct endpoint_list){1, {{"127.0.0.1", pool->coordinator.port}}}, pool->token);
    struct watch watch = {
        client,
        .console = {.only_rank = -1,
                    .shows_events = true,
                    .show_lines = output_show,
                    .context = output},
        .owns_job = true,
        .is_embedded = true,
    };
    g_autoptr(Wire__JobSpec) spec = horovodrun_args_job(args);
    watch_catch_signals(&watch);
    int r = host_wait(client, args, err);
    if (r < 0 || (r = watch_submit(&watch, spec, err)) < 0)
        return r;
    output_begin(output);
    return watch_follow(&watch, err);
}

int horovodrun_launch(const struct horovodrun_args *args, const struct host_list *hosts) {
    struct muster_error err;
    struct embedded pool = {0};
    struct output *output = output_new(args, &err);
    int r = output ? open_pool(&pool, args, hosts, &err) : -EIO;
    if (r == 0)
        r = run_job(&pool, args, output, &err);
    embedded_stop(&pool);
    output_free(output);
    /* A coordinator that cannot go on says why. */
    return r >= 0 ? r : pool.has_failed ? EXIT_FAILURE : command_fail(&err);
}
