#include "client/channel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "client/base.h"
#include "client/handle.h"
#include "os/cleanup.h"
#include "proto/frame.h"

#define INCOMING_MAX_BYTES (16 << 20)

static int dial(int fd, const char *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(name);
    if (length >= sizeof address.sun_path)
        return failure(-EINVAL, "MUSTER_SOCKET is too long; leave it to muster");
    memcpy(address.sun_path + 1, name, length);
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 + length;
    while (connect(fd, (struct sockaddr *)&address, size) < 0)
        if (errno != EINTR)
            return system_failure(-errno, "cannot reach the agent, which must be running and in "
                                          "this process's network namespace");
    return 0;
}

/* One byte, and the descriptor that it carries, or -1. */
static bool receive_byte(int fd, uint8_t *ret_byte, int *ret_fd) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){ret_byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    if (TEMP_FAILURE_RETRY(recvmsg(fd, &message, MSG_CMSG_CLOEXEC)) <= 0)
        return false;
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    *ret_fd = -1;
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof(int)))
        memcpy(ret_fd, CMSG_DATA(rights), sizeof *ret_fd);
    return true;
}

static int map_pulse(int fd, struct pulse **ret) {
    uint8_t protocol;
    MUSTER_AUTOCLOSE int page_fd = -1;
    if (!receive_byte(fd, &protocol, &page_fd))
        return failure(-EBUSY, "another process of this rank is connected to the agent");
    if (page_fd < 0)
        return failure(-EPROTO, NO_DESCRIPTOR);
    if (protocol != RANK_PROTOCOL_VERSION)
        return failure(-EPROTO,
                       "libmuster " MUSTER_VERSION " speaks protocol %d, and this host's agent %d; "
                       "upgrade the one with the lower number",
                       RANK_PROTOCOL_VERSION, protocol);
    void *page = mmap(NULL, PULSE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, page_fd, 0);
    if (page == MAP_FAILED)
        return system_failure(-errno, "cannot map the page for heartbeats");
    *ret = page;
    return 0;
}

int channel_open(struct muster *muster) {
    const char *name = getenv("MUSTER_SOCKET");
    if (!name || !*name)
        return failure(-ENOENT, "muster did not start this process; start it with muster run");
    muster->agent_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (muster->agent_fd < 0)
        return system_failure(-errno, "cannot make a socket");
    int r = dial(muster->agent_fd, name);
    return r < 0 ? r : map_pulse(muster->agent_fd, &muster->pulse);
}

static int send_frame(struct muster *muster, const uint8_t *frame, size_t size) {
    HOLD(&muster->send_lock);
    for (size_t done = 0; done < size;) {
        ssize_t sent = send(muster->agent_fd, frame + done, size - done, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return system_failure(-errno, "cannot write to the agent");
        done += sent < 0 ? 0 : sent;
    }
    return 0;
}

int channel_send(struct muster *muster, Rank__FromRank *message) {
    /* The messages that nobody could send again fit here, and so cannot fail for want of memory. */
    uint8_t room[256];
    size_t size = frame_size(&message->base);
    uint8_t *frame = size <= sizeof room ? room : malloc(size);
    if (!frame)
        return out_of_memory();
    frame_pack(&message->base, frame);
    int r = send_frame(muster, frame, size);
    if (frame != room)
        free(frame);
    return r;
}

static bool receive_all(int fd, uint8_t *out, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(recv(fd, out + done, size - done, 0));
        if (count <= 0)
            return false;
        done += count;
    }
    return true;
}

Rank__ToRank *channel_receive(const struct muster *muster, int *ret_fd) {
    int fd = muster->agent_fd;
    uint8_t header[FRAME_HEADER_BYTES];
    MUSTER_AUTOCLOSE int carried_fd = -1;
    if (!receive_byte(fd, header, &carried_fd) || !receive_all(fd, header + 1, sizeof header - 1))
        return NULL;
    size_t size = frame_body_length(header);
    uint8_t *body = size <= INCOMING_MAX_BYTES ? malloc(size + 1) : NULL;
    Rank__ToRank *message =
        body && receive_all(fd, body, size) ? rank__to_rank__unpack(NULL, size, body) : NULL;
    free(body);
    if (message) {
        *ret_fd = carried_fd;
        carried_fd = -1;
    }
    return message;
}
