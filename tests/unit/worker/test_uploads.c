/* Which traffic counts as an upload, on a real connection over loopback. */
#include <arpa/inet.h>
#include <sys/stat.h>

#include "common/duration.h"
#include "os/cleanup.h"
#include "tests/unit/unit.h"
#include "worker/rank/uploads.h"

#define KIB 1024
#define MINIO_PORT 9000

static void transfer(int from, int to, int kib) {
    static char block[16 * KIB];
    for (int i = 0; i < kib; i += 16) {
        assert_int_equal(send(from, block, sizeof block, 0), sizeof block);
        assert_int_equal(recv(to, block, sizeof block, MSG_WAITALL), sizeof block);
    }
}

struct traffic {
    const char *name;
    int port, rounds, round_ms, sent_kib, received_kib;
    int64_t age_ms; /* After the last round. */
    bool closes_on_exec;
};

static int64_t play(const struct traffic *traffic) {
    struct sockaddr_in address = {AF_INET, htons(traffic->port), {htonl(0x7f400000 + getpid())}};
    MUSTER_AUTOCLOSE int listener = socket(AF_INET, SOCK_STREAM, 0);
    MUSTER_AUTOCLOSE int client = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, (void *)&address, sizeof address) < 0 || listen(listener, 1) < 0)
        skip();
    assert_int_equal(getsockname(listener, (void *)&address, &(socklen_t){sizeof address}), 0);
    assert_int_equal(connect(client, (void *)&address, sizeof address), 0);
    MUSTER_AUTOCLOSE int server = accept(listener, NULL, NULL);
    g_autoptr(GHashTable) uploads = NULL;
    for (int64_t i = 0; i < traffic->rounds; i++) {
        transfer(client, server, traffic->sent_kib);
        transfer(server, client, traffic->received_kib);
        g_autoptr(GHashTable) previous = uploads;
        uploads = uploads_read(previous, i * traffic->round_ms);
    }
    struct stat info;
    assert_int_equal(fstat(client, &info), 0);
    return uploads_age_ms(uploads, info.st_ino, traffic->closes_on_exec);
}

static void test_what_is_an_upload(void **state) {
    static const struct traffic rows[] = {
        {"at first sight", MINIO_PORT, 1, 0, 2048, 0, 0},
        {"one that goes on", MINIO_PORT, 3, SECOND_MS, 2048, 16, 2 * SECOND_MS},
        {"to any fixed port", 30900, 1, 0, 2048, 0, 0},
        {"however high", 65000, 1, 0, 2048, 0, 0},
        {"to a free port, from a client library", 0, 1, 0, 2048, 0, 0, true},
        {"not metrics, however they add up", MINIO_PORT, 100, SECOND_MS, 32, 0, -1},
        {"nor requests for data", MINIO_PORT, 1, 0, 2048, 4096, -1},
        {"nor what goes to another rank", 0, 1, 0, 2048, 0, -1},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        if (play(&rows[i]) != rows[i].age_ms)
            fail_msg("%s", rows[i].name);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_what_is_an_upload)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
