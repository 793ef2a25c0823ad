#include "tests/unit/store/fixture.h"

#include <errno.h>

#include "common/address.h"
#include "os/cleanup.h"
#include "os/socket.h"

struct c10d_bytes bytes_of(const char *text) {
    return (struct c10d_bytes){(const uint8_t *)text, strlen(text)};
}

struct c10d_bytes bytes_in(const GString *string) {
    return (struct c10d_bytes){(const uint8_t *)string->str, string->len};
}

GString *filler_new(size_t size, char letter) {
    GString *filler = g_string_set_size(g_string_new(NULL), size);
    memset(filler->str, letter, size);
    return filler;
}

struct c10d_list keys_named(const char *letters) {
    static uint8_t strings[256];
    size_t size = 0;
    for (const char *letter = letters; *letter; letter++) {
        size += c10d_encode_string((struct c10d_bytes){(const uint8_t *)letter, 1}, strings + size,
                                   sizeof strings - size);
        assert_true(size <= sizeof strings);
    }
    return (struct c10d_list){{strings, size}, strlen(letters)};
}

void put_i64(GString *wire, int64_t number) {
    g_string_append_len(wire, (const char *)&number, sizeof number);
}

void put_string(GString *wire, struct c10d_bytes string) {
    put_i64(wire, (int64_t)string.size);
    g_string_append_len(wire, (const char *)string.data, (gssize)string.size);
}

void put_request(GString *wire, struct c10d_request request) {
    size_t start = wire->len, size = c10d_encode(&request, NULL, 0);
    g_string_set_size(wire, start + size);
    c10d_encode(&request, (uint8_t *)wire->str + start, size);
}

GString *wire_new(void) {
    GString *wire = g_string_new(NULL);
    PUT(wire, C10D_VALIDATE, .number = C10D_MAGIC);
    return wire;
}

int loopback_listen(uint16_t *ret_port) {
    struct endpoint endpoint = {.host = "127.0.0.1"};
    struct muster_error err;
    int fd = endpoint_listen(&endpoint, &err);
    if (fd < 0)
        fail_msg("%s", err.message);
    *ret_port = endpoint.port;
    return fd;
}

int loopback_connect(uint16_t port) {
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct timeval patience = {.tv_sec = 60};
    MUSTER_AUTOCLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return -errno;
    return g_steal_fd(&fd);
}
