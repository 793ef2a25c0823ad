#include "worker/rank/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <inttypes.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "os/cleanup.h"
#include "os/clock.h"
#include "os/log.h"
#include "os/process.h"
#include "os/random.h"
#include "proto/frame.h"
#include "proto/inbox.h"

#define FRAME_MAX_BYTES (RESULT_MAX_BYTES + 1024)
#define READ_BYTES 65536
/* More than a socket holds, yet a rank that goes on sending cannot keep us here. */
#define DRAIN_READS 16
#define SHORTAGE_PAUSE_MS 100
#define WAIT_PAUSE_MS 2

struct channel {
    const struct channel_observer *observer;
    void *context;
    uid_t user;
    char name[32];
    struct event *listening, *connected; /* Each owns its descriptor. */
    struct event *resume;
    struct inbox inbox;
    pid_t peer;
    struct pulse *pulse;
};

static void close_event(struct event *event) {
    int fd = event_get_fd(event);
    event_free(event);
    close(fd);
}

static void hang_up(struct channel *channel) {
    g_clear_pointer(&channel->connected, close_event);
    inbox_clear(&channel->inbox);
    if (channel->pulse)
        munmap(g_steal_pointer(&channel->pulse), PULSE_BYTES);
    channel->peer = 0;
}

static bool deliver(const void *message, size_t frame_bytes, void *self) {
    const struct channel *channel = self;
    channel->observer->on_message(message, channel->context);
    return true;
}

static bool read_once(struct channel *channel) {
    static uint8_t bytes[READ_BYTES];
    if (!channel->connected)
        return false;
    ssize_t count = recv(event_get_fd(channel->connected), bytes, sizeof bytes, 0);
    if (count < 0 && errno == EAGAIN)
        return false;
    if (count > 0 && inbox_take(&channel->inbox, &rank__from_rank__descriptor, bytes, count,
                                FRAME_MAX_BYTES, deliver, channel) == 0)
        return true;
    channel->observer->on_closed(channel->context); /* Which reads the pulse a last time. */
    hang_up(channel);
    return false;
}

void channel_read(struct channel *channel) {
    for (int i = 0; channel && i < DRAIN_READS && read_once(channel); i++)
        continue;
}

static void on_readable(evutil_socket_t fd, short what, void *self) {
    struct channel *channel = self;
    if (!channel->observer->must_wait(channel->context)) {
        read_once(channel);
        return;
    }
    event_del(channel->connected);
    timer_after(channel->resume, WAIT_PAUSE_MS);
}

/* It is sealed, so that no rank can shrink the page under us. */
static struct pulse *share_pulse(int socket_fd) {
    MUSTER_AUTOCLOSE int fd = memfd_create("muster-pulse", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, PULSE_BYTES) < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) < 0)
        return NULL;
    const struct pulse first = {.agent_has_cache = true};
    if (write(fd, &first, sizeof first) != sizeof first ||
        descriptors_send(socket_fd, RANK_PROTOCOL_VERSION, &fd, 1) < 0)
        return NULL;
    void *page = mmap(NULL, PULSE_BYTES, PROT_READ, MAP_SHARED, fd, 0);
    return page == MAP_FAILED ? NULL : page;
}

static void on_resume(evutil_socket_t fd, short what, void *self) {
    struct channel *channel = self;
    event_add(channel->listening, NULL);
    if (channel->connected)
        event_add(channel->connected, NULL);
}

/* Without a descriptor for the connection and one for the pulse, the rank is left waiting. */
static bool has_room(struct channel *channel) {
    static struct log_throttle shortages;
    struct muster_error err;
    if (descriptors_check(2, &err) == 0)
        return true;
    log_throttled(&shortages, "a rank is waiting for the agent: %s", err.message);
    event_del(channel->listening);
    timer_after(channel->resume, SHORTAGE_PAUSE_MS);
    return false;
}

/* An abstract socket has no permissions, so the peer's user is checked instead. */
static void on_connection(evutil_socket_t listen_fd, short what, void *self) {
    struct channel *channel = self;
    if (!has_room(channel))
        return;
    MUSTER_AUTOCLOSE int fd = accept4(listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    struct ucred peer;
    socklen_t length = sizeof peer;
    channel_read(channel);
    if (fd < 0 || channel->connected || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) ||
        (peer.uid != geteuid() && peer.uid != 0 && peer.uid != channel->user) ||
        !(channel->pulse = share_pulse(fd)))
        return;
    channel->peer = peer.pid;
    channel->connected = event_new(event_get_base(channel->listening), g_steal_fd(&fd),
                                   EV_READ | EV_PERSIST, on_readable, channel);
    event_add(channel->connected, NULL);
}

struct channel *channel_new(struct event_base *base, uid_t user,
                            const struct channel_observer *observer, void *context) {
    g_autofree struct channel *channel = g_new(struct channel, 1);
    *channel = (struct channel){observer, context, user};
    int length = g_snprintf(channel->name, sizeof channel->name, "muster-%016" PRIx64, random_id());
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path + 1, channel->name, length);
    MUSTER_AUTOCLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 ||
        bind(fd, (struct sockaddr *)&address,
             offsetof(struct sockaddr_un, sun_path) + 1 + length) ||
        listen(fd, SOMAXCONN))
        return NULL;
    channel->listening =
        event_new(base, g_steal_fd(&fd), EV_READ | EV_PERSIST, on_connection, channel);
    event_add(channel->listening, NULL);
    channel->resume = evtimer_new(base, on_resume, channel);
    return g_steal_pointer(&channel);
}

void channel_free(struct channel *channel) {
    if (!channel)
        return;
    hang_up(channel);
    close_event(channel->listening);
    event_free(channel->resume);
    g_free(channel);
}

const char *channel_name(const struct channel *channel) {
    return channel ? channel->name : "";
}

pid_t channel_peer(const struct channel *channel) {
    return channel ? channel->peer : 0;
}

const struct pulse *channel_pulse(const struct channel *channel) {
    return channel ? channel->pulse : NULL;
}

/* Messages to a rank are small and few, so the socket has room unless the rank has been frozen for
 * thousands of them. Then its stream is ended rather than torn. */
void channel_send_descriptor(struct channel *channel, const Rank__ToRank *message, int sent_fd) {
    if (!channel || !channel->connected)
        return;
    int fd = event_get_fd(channel->connected);
    size_t size = frame_size(&message->base);
    g_autofree uint8_t *frame = g_malloc(size);
    frame_pack(&message->base, frame);
    size_t ahead = sent_fd >= 0;
    if ((ahead && descriptors_send(fd, frame[0], &sent_fd, 1) < 0) ||
        send(fd, frame + ahead, size - ahead, MSG_NOSIGNAL) != (ssize_t)(size - ahead))
        shutdown(fd, SHUT_WR);
}
