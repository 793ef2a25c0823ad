#include "compat/horovod/remote_agent.h"

#include <errno.h>
#include <ifaddrs.h>
#include <signal.h>
#include <sys/prctl.h>

#include "compat/horovod/agent/adapter.h"
#include "discovery/host_list.h"
#include "launch/daemon.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "os/files.h"
#include "os/socket.h"
#include "proto/token.h"
#include "worker/agent.h"

struct remote_agent {
    const char *name, *interface, *identity_file;
    const char *coordinator; /* Once on the host: its address, or "" for ssh's client. */
    int port, ssh_port;
    int64_t timeout_ms;
    bool is_numbered;

    struct event_base *base;
    struct event *join_timer;
    bool has_joined;
};

/* Horovod has only IPv4. */
static bool resolve(const char *host, struct sockaddr_in *ret) {
    struct addrinfo *found;
    if (getaddrinfo(host, "22", &(struct addrinfo){.ai_family = AF_INET}, &found) != 0)
        return false;
    memcpy(ret, found->ai_addr, sizeof *ret);
    freeaddrinfo(found);
    return true;
}

bool remote_agent_is_local(const char *host) {
    struct sockaddr_in address;
    if (!resolve(host, &address))
        return false;
    g_autofree char *interface =
        address_interface(address_format((struct sockaddr *)&address).text);
    return interface;
}

static int interface_address(const char *name, struct address_text *ret, struct muster_error *err) {
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all) < 0)
        return muster_error_errno(err, errno, "cannot list the network interfaces");
    const struct ifaddrs *found = all;
    while (found && !(found->ifa_addr && found->ifa_addr->sa_family == AF_INET &&
                      g_str_equal(found->ifa_name, name)))
        found = found->ifa_next;
    int r = found ? 0
                  : muster_error_set(err, -ENODEV,
                                     "%s has no interface %s with an IPv4 address; correct "
                                     "--network-interfaces",
                                     g_get_host_name(), name);
    if (found)
        *ret = address_format(found->ifa_addr);
    freeifaddrs(all);
    return r;
}

/* Empty if only ssh knows the way there. Nothing is sent. */
static struct address_text address_toward(const char *host) {
    struct sockaddr_in address;
    MUSTER_AUTOCLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (!resolve(host, &address) || connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return (struct address_text){""};
    return socket_local_address(fd);
}

/* Adds an argument that a shell will leave as it is. */
MUSTER_PRINTF(2) static void add_argument(GString *line, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *argument = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *quoted = g_shell_quote(argument);
    g_string_append_printf(line, "%s%s", line->len ? " " : "", quoted);
}

static char *own_path(void) {
    return g_file_read_link("/proc/self/exe", NULL) ?: g_strdup("muster");
}

static void add_command(GString *line, const char *program, const struct remote_agent *remote) {
    add_argument(line, "%s", program);
    add_argument(line, "horovodrun");
    add_argument(line, REMOTE_AGENT_FLAG "=%s", remote->name);
    add_argument(line, "--port=%d", remote->port);
    add_argument(line, "--timeout=%lldms", (long long)remote->timeout_ms);
    if (remote->interface)
        add_argument(line, "--interface=%s", remote->interface);
}

char *remote_agent_template(const struct horovodrun_args *args, const struct host_list *hosts,
                            uint16_t port) {
    GString *line = g_string_new(NULL);
    g_autofree char *self = own_path();
    add_command(line, self,
                &(struct remote_agent){"{host}", args->interface, .port = port,
                                       .timeout_ms = args->start_timeout_ms});
    if (hosts->is_numbered)
        add_argument(line, "--numbered");
    if (args->ssh_port)
        add_argument(line, "--ssh-port=%d", args->ssh_port);
    if (args->ssh_identity_file)
        add_argument(line, "--identity-file=%s", args->ssh_identity_file);
    return g_string_free(line, FALSE);
}

/* The host finds muster where it is here, or else on our PATH, as its ranks find their program. */
static char *remote_command(const struct remote_agent *remote, const char *address) {
    g_autofree char *self = own_path();
    g_autofree char *folder = g_path_get_dirname(self);
    GString *line = g_string_new("env");
    add_argument(line, "PATH=%s:%s", folder, g_getenv("PATH") ?: "/usr/local/bin:/usr/bin");
    add_command(line, "muster", remote);
    add_argument(line, "--dial=%s", address);
    return g_string_free(line, FALSE);
}

/* Returns only if it fails. */
static int become_ssh(const struct remote_agent *remote, const char *host,
                      struct muster_error *err) {
    struct address_text address = address_toward(host);
    if (remote->interface && interface_address(remote->interface, &address, err) < 0)
        return -ENODEV;
    g_autofree char *command = remote_command(remote, address.text);
    g_autofree char *port = g_strdup_printf("%d", remote->ssh_port);
    g_autofree char *timeout =
        g_strdup_printf("ConnectTimeout=%lld", (long long)(remote->timeout_ms / SECOND_MS));
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, "ssh", "-T", "-o", "PasswordAuthentication=no", "-o",
                            "StrictHostKeyChecking=no", "-o", timeout, NULL);
    if (remote->ssh_port)
        g_strv_builder_add_many(builder, "-p", port, NULL);
    if (remote->identity_file)
        g_strv_builder_add_many(builder, "-i", remote->identity_file, NULL);
    g_strv_builder_add_many(builder, "--", host, command, NULL);
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    execvp(argv[0], argv);
    return muster_error_errno(err, errno, "cannot run ssh");
}

static void on_link(const struct endpoint *joined, void *self) {
    struct remote_agent *remote = self;
    if (joined)
        evtimer_del(remote->join_timer);
    else if (remote->has_joined)
        event_base_loopbreak(remote->base);
    remote->has_joined |= joined != NULL;
}

static void on_join_timeout(evutil_socket_t fd, short what, void *base) {
    event_base_loopbreak(base);
}

static int run_agent(struct remote_agent *remote, const struct agent_options *options,
                     struct muster_error *err) {
    remote->base = daemon_loop_new();
    remote->join_timer = evtimer_new(remote->base, on_join_timeout, remote->base);
    timer_after(remote->join_timer, remote->timeout_ms);
    struct agent *agent = agent_new(remote->base, options, err);
    int r = agent ? event_base_dispatch(remote->base) : -EIO;
    if (agent && agent_failure(agent))
        r = muster_error_set(err, -EIO, "%s", agent_failure(agent));
    else if (agent && !remote->has_joined)
        r = muster_error_set(err, -ETIMEDOUT,
                             "cannot reach the launching machine at %s; open that port, or choose "
                             "a network with --network-interfaces",
                             endpoint_format(&options->coordinators.at[0]).text);
    agent_free(agent);
    event_free(remote->join_timer);
    event_base_free(remote->base);
    return r;
}

static int become_agent(struct remote_agent *remote, struct muster_error *err) {
    struct agent_options options = {
        .coordinators = {1, {{.port = (uint16_t)remote->port}}},
        .name = remote->name,
        .slots = HOST_LIST_MAX_SLOTS, /* Discovery's cap is all that counts. */
        .drain_signal = SIGTERM,
        .adapter = &horovod_adapter,
        .on_link = on_link,
        .context = remote,
    };
    const char *dialled = *remote->coordinator ? remote->coordinator : g_getenv("SSH_CONNECTION");
    struct endpoint *coordinator = &options.coordinators.at[0];
    g_snprintf(coordinator->host, sizeof coordinator->host, "%.*s",
               (int)strcspn(dialled ?: "", " "), dialled ?: "");
    struct address_text address;
    if (remote->interface && interface_address(remote->interface, &address, err) < 0)
        return -ENODEV;
    options.address = remote->interface ? address.text : NULL;
    g_autofree char *token = NULL;
    if (token_read("-", &token, err) < 0)
        return -EIO;
    options.token = token;
    g_autofree char *dir = daemon_temporary_dir(err);
    if (!dir)
        return -EIO;
    options.state_dir = dir;
    int r = run_agent(remote, &options, err);
    remove_tree(dir);
    return r;
}

int remote_agent_run(const struct command *command, char **argv) {
    struct remote_agent remote = {"", .timeout_ms = MINUTE_MS};
    const struct flag flags[] = {
        {"remote-agent", FLAG_TEXT, &remote.name, "HOST", "As it is listed"},
        {"numbered", FLAG_SWITCH, &remote.is_numbered, NULL, "The name begins with a position"},
        {"dial", FLAG_TEXT, &remote.coordinator, "ADDR", "Of the coordinator, once on the host"},
        {"port", FLAG_POSITIVE, &remote.port, "PORT", "Of the coordinator"},
        {"timeout", FLAG_DURATION, &remote.timeout_ms, "DURATION", "To join within"},
        {"interface", FLAG_TEXT, &remote.interface, "NAME", "Whose address to advertise"},
        {"ssh-port", FLAG_POSITIVE, &remote.ssh_port, "PORT", "Of the host"},
        {"identity-file", FLAG_TEXT, &remote.identity_file, "FILE", "For ssh"},
        {0},
    };
    flags_parse(command, flags, argv);
    const char *underscore = remote.is_numbered ? strchr(remote.name, '_') : NULL;
    const char *host = underscore ? underscore + 1 : remote.name;
    if (!remote.coordinator && remote_agent_is_local(host))
        remote.coordinator = "127.0.0.1";
    struct muster_error err;
    int r = remote.coordinator ? become_agent(&remote, &err) : become_ssh(&remote, host, &err);
    return r < 0 ? command_fail(&err) : EXIT_SUCCESS;
}
