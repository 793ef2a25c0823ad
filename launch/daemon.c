#include "launch/daemon.h"

#include <errno.h>
#include <glib.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "os/cleanup.h"
#include "os/log.h"
#include "os/process.h"
#include "os/socket.h"

static struct sockaddr_un manager = {AF_UNIX};
static size_t manager_name_length;

struct event_base *daemon_loop_new(void) {
    descriptor_limit_raise();
    struct event_config *config = event_config_new();
    event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER | EVENT_BASE_FLAG_NO_CACHE_TIME);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    if (!base)
        g_error("cannot make an event loop");
    return base;
}

static void on_stop_signal(evutil_socket_t signo, short what, void *base) {
    event_base_loopbreak(base);
}

void daemon_run_until_stopped(struct event_base *base) {
    struct event *terminate = evsignal_new(base, SIGTERM, on_stop_signal, base);
    struct event *interrupt = evsignal_new(base, SIGINT, on_stop_signal, base);
    event_add(terminate, NULL);
    event_add(interrupt, NULL);
    event_base_dispatch(base);
    event_free(terminate);
    event_free(interrupt);
}

char *daemon_state_dir(const char *name) {
    return g_build_filename(g_get_user_state_dir(), "muster", name, NULL);
}

char *daemon_temporary_dir(struct muster_error *err) {
    g_autoptr(GError) error = NULL;
    return g_dir_make_tmp("muster-XXXXXX", &error)
               ?: muster_error_set(err, NULL, "%s; set TMPDIR to a folder that you may write to",
                                   error->message);
}

const char *daemon_host_name(const char *fallback) {
    struct muster_error unused;
    return host_name_check(g_get_host_name(), &unused) == 0 ? g_get_host_name() : fallback;
}

int daemon_resolve_address(const char *given, struct address_text *ret, struct muster_error *err) {
    struct endpoint endpoint;
    struct addrinfo *found = NULL;
    if (endpoint_parse(given, 0, &endpoint, err) < 0 ||
        endpoint_resolve(&endpoint, &found, err) < 0)
        return -EINVAL;
    *ret = address_format(found->ai_addr);
    freeaddrinfo(found);
    return endpoint.port;
}

void daemon_notify_open(void) {
    const char *name = g_getenv("NOTIFY_SOCKET") ?: "";
    if ((*name == '/' || *name == '@') && strlen(name) < sizeof manager.sun_path) {
        manager_name_length = g_strlcpy(manager.sun_path, name, sizeof manager.sun_path);
        if (*name == '@')
            manager.sun_path[0] = '\0';
    } else if (*name) {
        log_line("NOTIFY_SOCKET is ignored, as '%s' is not a unix socket's address", name);
    }
    g_unsetenv("NOTIFY_SOCKET");
}

void daemon_notify(const char *format, ...) {
    static struct log_throttle complaints;
    if (!manager_name_length)
        return;
    va_list args;
    va_start(args, format);
    g_autofree char *lines = g_strdup_vprintf(format, args);
    va_end(args);
    MUSTER_AUTOCLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || sendto(fd, lines, strlen(lines), MSG_NOSIGNAL, (struct sockaddr *)&manager,
                         offsetof(struct sockaddr_un, sun_path) + manager_name_length) < 0)
        log_throttled(&complaints, "cannot notify the service manager: %m");
}
