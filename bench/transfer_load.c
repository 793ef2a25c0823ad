/* Copies one memory file into another over loopback, by turns with a bulk transfer and with plain
 * TCP between two mappings, and prints the seconds that each took. */
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

#include "os/cleanup.h"
#include "os/socket.h"
#include "proto/bulk/bulk.h"

struct file {
    int fd;
    char *bytes;
    size_t size;
    int socket_fd;
};

static struct file file_new(size_t size) {
    int fd = memfd_create("object", 0);
    g_assert_true(ftruncate(fd, (off_t)size) == 0);
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    g_assert_true(bytes != MAP_FAILED);
    return (struct file){fd, memset(bytes, 0, size), size};
}

static int listen_on_loopback(struct endpoint *ret) {
    *ret = (struct endpoint){"127.0.0.1"};
    return endpoint_listen(ret, &(struct muster_error){0});
}

static void *send_plainly(void *self) {
    const struct file *from = self;
    for (size_t sent = 0; sent < from->size;) {
        ssize_t size = send(from->socket_fd, from->bytes + sent, from->size - sent, 0);
        g_assert_true(size > 0);
        sent += size;
    }
    return NULL;
}

static void copy_plainly(struct file *from, struct file *to) {
    struct endpoint endpoint;
    MUSTER_AUTOCLOSE int door = listen_on_loopback(&endpoint);
    MUSTER_AUTOCLOSE int sender = from->socket_fd = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = {AF_INET, htons(endpoint.port), {htonl(INADDR_LOOPBACK)}};
    g_assert_true(connect(sender, (struct sockaddr *)&address, sizeof address) == 0);
    MUSTER_AUTOCLOSE int receiver = accept(door, NULL, NULL);
    GThread *thread = g_thread_new("sender", send_plainly, from);
    g_assert_true(recv(receiver, to->bytes, to->size, MSG_WAITALL) == (ssize_t)to->size);
    g_thread_join(thread);
}

static int open_object(const struct bulk_request *request, void *to, void **ret_tag,
                       struct muster_error *err) {
    return ((struct file *)to)->fd;
}

static void on_done(const struct bulk_result *result, void *base) {
    if (result->error)
        g_error("%s", result->why.message);
    event_base_loopbreak(base);
}

int main(int argc, char **argv) {
    g_assert_true(argc == 3);
    signal(SIGPIPE, SIG_IGN);
    size_t size = g_ascii_strtoull(argv[1], NULL, 10);
    int rounds = (int)g_ascii_strtoll(argv[2], NULL, 10);
    struct file from = file_new(size), to = file_new(size);
    struct event_base *base = event_base_new();
    struct bulk *bulk = bulk_new(base, "token", 1);
    struct bulk_peer peer = {0};
    bulk_listen(bulk, listen_on_loopback(&peer.endpoint));
    const struct bulk_service service = {open_object};
    bulk_serve(bulk, "", &service, &to);
    const struct bulk_request request = {true, "all", .ranges = &(struct bulk_range){0, size}, 1};
    for (int turn = 0; turn < 2 * rounds; turn++) {
        memset(from.bytes, turn + 1, size);
        int64_t began_us = g_get_monotonic_time();
        if (turn % 2) {
            bulk_start(bulk, &peer, &request, from.fd, NEVER, on_done, base);
            event_base_dispatch(base);
        } else {
            copy_plainly(&from, &to);
        }
        printf("%s %f\n", turn % 2 ? "bulk" : "tcp",
               (double)(g_get_monotonic_time() - began_us) / 1e6);
        g_assert_true(memcmp(from.bytes, to.bytes, size) == 0);
    }
    bulk_free(bulk);
    event_base_free(base);
    return 0;
}
