#include "compat/horovod/remote_agent.h"

#include <errno.h>
#include <ifaddrs.h>
#include <signal.h>
#include <sys/prctl.h>

#include "discovery/host_list.h"
#include "launch/daemon.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "os/files.h"
#include "os/socket.h"
#include "proto/token.h"
#include "worker/agent.h"

struct outpost {
    const char *name, *interface, *identity_file;
    const char *coordinator; /* Once on the host: its address, or "" for ssh's client. */
    int port, ssh_port;
    int64_t timeout_ms;
    bool is_numbered;

    struct event_base *base;
    struct event *too_late;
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

bool outpost_is_local(const char *host) {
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

/* Adds a word that a shell will leave as it is. */
MUSTER_PRINTF(2) static void add_word(GString *line, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *word = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *quoted = g_shell_quote(word);
    g_string_append_printf(line, "%s%s", line->len ? " " : "", quoted);
}

static char *own_path(void) {
    return g_file_read_link("/proc/self/exe", NULL) ?: g_strdup("muster");
}

static void add_command(GString *line, const char *program, const struct outpost *outpost) {
    add_word(line, "%s", program);
    add_word(line, "horovodrun");
    add_word(line, OUTPOST_FLAG "=%s", outpost->name);
    add_word(line, "--port=%d", outpost->port);
    add_word(line, "--timeout=%lldms", (long long)outpost->timeout_ms);
    if (outpost->interface)
        add_word(line, "--interface=%s", outpost->interface);
}

char *outpost_template(const struct invocation *invocation, const struct roster *roster,
                       uint16_t port) {
    GString *line = g_string_new(NULL);
    g_autofree char *self = own_path();
    add_command(line, self,
                &(struct outpost){"{host}", invocation->interface, .port = port,
                                  .timeout_ms = invocation->start_timeout_ms});
    if (roster->is_numbered)
        add_word(line, "--numbered");
    if (invocation->ssh_port)
        add_word(line, "--ssh-port=%d", invocation->ssh_port);
    if (invocation->ssh_identity_file)
        add_word(line, "--identity-file=%s", invocation->ssh_identity_file);
    return g_string_free(line, FALSE);
}

/* The host finds muster where it is here, or else on our PATH, as its ranks find their program. */
static char *remote_command(const struct outpost *outpost, const char *address) {
    g_autofree char *self = own_path();
    g_autofree char *folder = g_path_get_dirname(self);
    GString *line = g_string_new("env");
    add_word(line, "PATH=%s:%s", folder, g_getenv("PATH") ?: "/usr/local/bin:/usr/bin");
    add_command(line, "muster", outpost);
    add_word(line, "--dial=%s", address);
    return g_string_free(line, FALSE);
}

/* Returns only if it fails. */
static int become_ssh(const struct outpost *outpost, const char *host, struct muster_error *err) {
    struct address_text address = address_toward(host);
    if (outpost->interface && interface_address(outpost->interface, &address, err) < 0)
        return -ENODEV;
    g_autofree char *remote = remote_command(outpost, address.text);
    g_autofree char *port = g_strdup_printf("%d", outpost->ssh_port);
    g_autofree char *timeout =
        g_strdup_printf("ConnectTimeout=%lld", (long long)(outpost->timeout_ms / SECOND_MS));
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_strv_builder_add_many(words, "ssh", "-T", "-o", "PasswordAuthentication=no", "-o",
                            "StrictHostKeyChecking=no", "-o", timeout, NULL);
    if (outpost->ssh_port)
        g_strv_builder_add_many(words, "-p", port, NULL);
    if (outpost->identity_file)
        g_strv_builder_add_many(words, "-i", outpost->identity_file, NULL);
    g_strv_builder_add_many(words, "--", host, remote, NULL);
    g_auto(GStrv) argv = g_strv_builder_end(words);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    execvp(argv[0], argv);
    return muster_error_errno(err, errno, "cannot run ssh");
}

static void on_link(bool has_joined, void *self) {
    struct outpost *outpost = self;
    if (has_joined)
        evtimer_del(outpost->too_late);
    else if (outpost->has_joined)
        event_base_loopbreak(outpost->base);
    outpost->has_joined |= has_joined;
}

static void on_too_late(evutil_socket_t fd, short what, void *base) {
    event_base_loopbreak(base);
}

static int work(struct outpost *outpost, const struct agent_options *options,
                struct muster_error *err) {
    outpost->base = daemon_loop_new();
    outpost->too_late = evtimer_new(outpost->base, on_too_late, outpost->base);
    timer_after(outpost->too_late, outpost->timeout_ms);
    struct agent *agent = agent_new(outpost->base, options, err);
    int r = agent ? event_base_dispatch(outpost->base) : -EIO;
    if (agent && agent_failure(agent))
        r = muster_error_set(err, -EIO, "%s", agent_failure(agent));
    else if (agent && !outpost->has_joined)
        r = muster_error_set(err, -ETIMEDOUT,
                             "cannot reach the launching machine at %s; open that port, or choose "
                             "a network with --network-interfaces",
                             endpoint_format(&options->coordinator).text);
    agent_free(agent);
    event_free(outpost->too_late);
    event_base_free(outpost->base);
    return r;
}

static int become_agent(struct outpost *outpost, struct muster_error *err) {
    struct agent_options options = {
        .coordinator.port = (uint16_t)outpost->port,
        .name = outpost->name,
        .slots = HOST_LIST_MAX_SLOTS, /* Discovery's cap is all that counts. */
        .drain_signal = SIGTERM,
        .on_link = on_link,
        .context = outpost,
    };
    const char *dialled = *outpost->coordinator ? outpost->coordinator : g_getenv("SSH_CONNECTION");
    g_snprintf(options.coordinator.host, sizeof options.coordinator.host, "%.*s",
               (int)strcspn(dialled ?: "", " "), dialled ?: "");
    struct address_text address;
    if (outpost->interface && interface_address(outpost->interface, &address, err) < 0)
        return -ENODEV;
    options.address = outpost->interface ? address.text : NULL;
    g_autofree char *token = NULL;
    if (token_read("-", &token, err) < 0)
        return -EIO;
    options.token = token;
    g_autoptr(GError) error = NULL;
    g_autofree char *dir = g_dir_make_tmp("muster-XXXXXX", &error);
    if (!dir)
        return muster_error_set(err, -EIO, "%s", error->message);
    options.state_dir = dir;
    int r = work(outpost, &options, err);
    remove_tree(dir);
    return r;
}

int outpost_run(const struct command *command, char **argv) {
    struct outpost outpost = {"", .timeout_ms = MINUTE_MS};
    const struct flag flags[] = {
        {"outpost", FLAG_TEXT, &outpost.name, "HOST", "As it is listed"},
        {"numbered", FLAG_SWITCH, &outpost.is_numbered, NULL, "The name begins with a position"},
        {"dial", FLAG_TEXT, &outpost.coordinator, "ADDR", "Of the coordinator, once on the host"},
        {"port", FLAG_POSITIVE, &outpost.port, "PORT", "Of the coordinator"},
        {"timeout", FLAG_DURATION, &outpost.timeout_ms, "DURATION", "To join within"},
        {"interface", FLAG_TEXT, &outpost.interface, "NAME", "Whose address to advertise"},
        {"ssh-port", FLAG_POSITIVE, &outpost.ssh_port, "PORT", "Of the host"},
        {"identity-file", FLAG_TEXT, &outpost.identity_file, "FILE", "For ssh"},
        {0},
    };
    flags_parse(command, flags, argv);
    const char *underscore = outpost.is_numbered ? strchr(outpost.name, '_') : NULL;
    const char *host = underscore ? underscore + 1 : outpost.name;
    if (!outpost.coordinator && outpost_is_local(host))
        outpost.coordinator = "127.0.0.1";
    struct muster_error err;
    int r = outpost.coordinator ? become_agent(&outpost, &err) : become_ssh(&outpost, host, &err);
    return r < 0 ? command_fail(&err) : EXIT_SUCCESS;
}
