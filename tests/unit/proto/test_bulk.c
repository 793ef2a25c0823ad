/* Bulk transfers between two ends on one loop, over loopback. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>

#include "os/cleanup.h"
#include "os/log.h"
#include "os/socket.h"
#include "proto/bulk/bulk.h"
#include "tests/unit/unit.h"

#define OBJECT_BYTES (3 << 20)
#define FLIPPED 900000 /* In the fourth piece. */
#define INCARNATION 7

static struct {
    struct event_base *base;
    struct bulk *near, *far;
    struct bulk_peer peer;
    int local, object;
    int opened, closed, most_open, close_error, ended, succeeded;
    struct bulk_result result;
    char note[8];
    struct bulk_transfer *cancelled_at_open;
} scene;

static int open_object(const struct bulk_request *request, void *context, void **ret_tag,
                       struct muster_error *err) {
    if (g_str_equal(request->name, "shard/gone"))
        return muster_error_set(err, -ENOENT, "that commit is gone");
    memcpy(scene.note, request->note, request->note_size);
    scene.opened++;
    scene.most_open = MAX(scene.most_open, scene.opened - scene.closed);
    bulk_cancel(g_steal_pointer(&scene.cancelled_at_open));
    *ret_tag = &scene.object;
    return scene.object;
}

static void on_closed(const struct bulk_request *request, int error, void *tag, void *context) {
    assert_ptr_equal(tag, &scene.object);
    scene.closed++;
    scene.close_error = error;
}

static void on_done(const struct bulk_result *result, void *context) {
    scene.result = *result;
    scene.ended++;
    scene.succeeded += result->error == 0;
}

static int file_new(uint32_t seed) {
    int fd = memfd_create("object", MFD_CLOEXEC);
    g_autofree uint32_t *words = g_malloc(OBJECT_BYTES);
    for (uint32_t i = 0; i < OBJECT_BYTES / sizeof *words; i++)
        words[i] = (i + seed) * 2654435761U;
    assert_int_equal(write(fd, words, OBJECT_BYTES), OBJECT_BYTES);
    return fd;
}

static char *contents(int fd) {
    char *bytes = g_malloc(OBJECT_BYTES);
    assert_int_equal(pread(fd, bytes, OBJECT_BYTES, 0), OBJECT_BYTES);
    return bytes;
}

static int listen_at_peer(void) {
    scene.peer = (struct bulk_peer){{"127.0.0.1"}, INCARNATION};
    return endpoint_listen(&scene.peer.endpoint, &(struct muster_error){0});
}

static int set_up(void **state) {
    static const struct bulk_service service = {open_object, on_closed};
    memset(&scene, 0, sizeof scene);
    scene.base = event_base_new();
    scene.near = bulk_new(scene.base, "token", 1);
    scene.far = bulk_new(scene.base, "token", INCARNATION);
    scene.local = file_new(0);
    scene.object = file_new(OBJECT_BYTES);
    bulk_serve(scene.far, "shard/", &service, NULL);
    bulk_listen(scene.far, listen_at_peer());
    return 0;
}

static int tear_down(void **state) {
    bulk_free(scene.near);
    bulk_free(scene.far);
    event_base_free(scene.base);
    close(scene.local);
    close(scene.object);
    return 0;
}

static void run_until(const int *count, int wanted) {
    while (*count < wanted)
        event_base_loop(scene.base, EVLOOP_ONCE);
}

static struct bulk_transfer *start(const struct bulk_request *request, int64_t timeout_ms) {
    return bulk_start(scene.near, &scene.peer, request, scene.local, timeout_ms, on_done, NULL);
}

static int transfer(const struct bulk_request *request) {
    start(request, NEVER);
    run_until(&scene.ended, scene.ended + 1);
    return scene.result.error;
}

static const struct bulk_range whole = {0, OBJECT_BYTES, 0};
static const struct bulk_request fetch = {false, "shard/1", .ranges = &whole, 1};

static void move_ranges(bool is_send) {
    const struct bulk_range ranges[] = {
        {5, 1000003, 2000000}, {77, 0, 3}, {OBJECT_BYTES - 9, 9, 0}};
    g_autofree char *local = contents(scene.local), *object = contents(scene.object);
    for (const struct bulk_range *range = ranges; range < ranges + 3; range++) {
        char *ends[] = {local + range->local_offset, object + range->offset};
        memcpy(ends[is_send], ends[!is_send], range->length);
    }

    assert_int_equal(transfer(&(struct bulk_request){is_send, "shard/1", "note", 4, ranges, 3}), 0);

    if (is_send)
        assert_int_equal(scene.closed, 1);
    run_until(&scene.closed, 1);
    assert_int_equal(scene.close_error, 0);
    assert_int_equal(scene.result.bytes, 1000012);
    assert_string_equal(scene.note, "note");
    g_autofree char *local_now = contents(scene.local), *object_now = contents(scene.object);
    assert_true(memcmp(local_now, local, OBJECT_BYTES) == 0);
    assert_true(memcmp(object_now, object, OBJECT_BYTES) == 0);
}

static void a_fetch_fills_its_ranges_and_nothing_else(void **state) {
    move_ranges(false);
}

static void a_send_fills_its_ranges_and_nothing_else(void **state) {
    move_ranges(true);
}

static void a_refusal_says_why(void **state) {
    const struct bulk_range past_theirs = {1, OBJECT_BYTES, 0}, past_ours = {0, OBJECT_BYTES, 1};
    const struct {
        struct bulk_request request;
        int error;
        const char *why;
    } rows[] = {
        {{false, "shard/gone"}, -EREMOTE, "that commit is gone"},
        {{false, "folder/1"}, -EREMOTE, "it has no folder/1"},
        {{true, "shard/1", .ranges = &past_theirs, 1}, -EREMOTE, "past the end of shard/1"},
        {{false, "shard/1", .ranges = &past_ours, 1}, -EIO, "past the end of shard/1"},
        {{false, ""}, -EIO, "name must be"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        assert_int_equal(transfer(&rows[i].request), rows[i].error);
        assert_contains(scene.result.why.message, rows[i].why);
    }
    assert_int_equal(transfer(&rows[0].request), -EREMOTE);
    assert_int_equal(scene.result.refusal, -ENOENT);
    assert_true(scene.opened == 1 && scene.closed == 1 && scene.close_error == -ERANGE);
}

static void only_the_agent_that_is_meant_answers_and_only_to_the_token(void **state) {
    scene.peer.incarnation++;
    assert_int_equal(transfer(&fetch), -EHOSTUNREACH);
    assert_contains(scene.result.why.message, "another agent");
    scene.peer.incarnation--;
    bulk_free(scene.near);
    scene.near = bulk_new(scene.base, "other token", 1);
    assert_int_equal(transfer(&fetch), -EHOSTUNREACH);
    assert_contains(scene.result.why.message, "token");
    assert_int_equal(scene.opened, 0);
}

static void a_peer_that_is_silent_or_absent_is_unreachable(void **state) {
    int silent = listen_at_peer();
    start(&fetch, 20);
    run_until(&scene.ended, 1);
    assert_int_equal(scene.result.error, -EHOSTUNREACH);
    close(silent);
    assert_int_equal(transfer(&fetch), -EHOSTUNREACH);
    assert_contains(scene.result.why.message, "refused");
}

static void a_cancelled_fetch_leaves_its_file_alone(void **state) {
    g_autofree char *before = contents(scene.local);
    scene.cancelled_at_open = start(&fetch, NEVER);
    run_until(&scene.closed, 1);
    g_autofree char *after = contents(scene.local);
    assert_true(scene.ended == 0 && memcmp(before, after, OBJECT_BYTES) == 0);
}

static void a_send_from_a_file_that_shrinks_fails_at_both_ends(void **state) {
    start(&(struct bulk_request){true, "shard/1", .ranges = &whole, 1}, NEVER);
    assert_int_equal(ftruncate(scene.local, OBJECT_BYTES / 2), 0);
    run_until(&scene.ended, 1);
    run_until(&scene.closed, 1);
    assert_true(scene.result.error == -EIO && scene.close_error == -EPIPE);
}

static int dial(const struct endpoint *endpoint) {
    struct sockaddr_in address = {AF_INET, htons(endpoint->port), {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    g_assert_true(connect(fd, (struct sockaddr *)&address, sizeof address) == 0);
    return fd;
}

/* Passes one connection on, but for one bit from the peer. */
struct faulty_link {
    int door;
    struct endpoint peer;
    GByteArray *seen;
};

static void *run_faulty_link(void *self) {
    struct faulty_link *link = self;
    poll(&(struct pollfd){link->door, POLLIN}, 1, -1);
    MUSTER_AUTOCLOSE int near = accept(link->door, NULL, NULL), far = dial(&link->peer);
    for (struct pollfd ends[] = {{near, POLLIN}, {far, POLLIN}}; poll(ends, 2, -1) > 0;) {
        uint8_t bytes[4096];
        int from = ends[1].revents != 0;
        ssize_t size = read(ends[from].fd, bytes, sizeof bytes);
        if (size <= 0)
            break;
        guint before = link->seen->len;
        if (from && g_byte_array_append(link->seen, bytes, size)->len > FLIPPED &&
            before <= FLIPPED)
            bytes[FLIPPED - before] ^= 1;
        if (write(ends[!from].fd, bytes, size) != size)
            break;
    }
    return NULL;
}

static void the_network_cannot_read_the_bytes_and_a_flipped_bit_is_never_stored(void **state) {
    struct faulty_link link = {.peer = scene.peer.endpoint, g_byte_array_new()};
    link.door = listen_at_peer();
    g_autofree char *before = contents(scene.local), *object = contents(scene.object);
    GThread *thread = g_thread_new("link", run_faulty_link, &link);

    assert_int_equal(transfer(&fetch), -EPIPE);

    g_thread_join(thread);
    close(link.door);
    assert_contains(scene.result.why.message, "changed on the way");
    assert_null(memmem(link.seen->data, link.seen->len, object, 16));
    g_autofree char *after = contents(scene.local);
    size_t good = 3 << 18;
    assert_true(memcmp(after, object, good) == 0);
    assert_true(memcmp(after + good, before + good, OBJECT_BYTES - good) == 0);
    g_byte_array_unref(link.seen);
}

static void a_crowd_waits_its_turn_and_idle_callers_give_way(void **state) {
    int idle[BULK_CONNECTIONS];
    for (int i = 0; i < BULK_CONNECTIONS; i++)
        idle[i] = dial(&scene.peer.endpoint);
    const struct bulk_range small = {0, 1000, 0};
    for (int i = 0; i < 3 * BULK_CONNECTIONS; i++)
        start(&(struct bulk_request){true, "shard/1", .ranges = &small, 1}, NEVER);
    run_until(&scene.ended, 3 * BULK_CONNECTIONS);
    assert_int_equal(scene.succeeded, 3 * BULK_CONNECTIONS);
    assert_in_range(scene.most_open, 1, BULK_CONNECTIONS);
    assert_int_equal(recv(idle[0], &(char){0}, 1, MSG_DONTWAIT), 0);
    for (int i = 0; i < BULK_CONNECTIONS; i++)
        close(idle[i]);
}

#define SCENE_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    signal(SIGPIPE, SIG_IGN);
    log_set_style(LOG_SILENT);
    const struct CMUnitTest tests[] = {
        SCENE_TEST(a_peer_that_is_silent_or_absent_is_unreachable),
        SCENE_TEST(a_cancelled_fetch_leaves_its_file_alone),
        SCENE_TEST(a_send_from_a_file_that_shrinks_fails_at_both_ends),
        SCENE_TEST(a_refusal_says_why),
        SCENE_TEST(only_the_agent_that_is_meant_answers_and_only_to_the_token),
        SCENE_TEST(the_network_cannot_read_the_bytes_and_a_flipped_bit_is_never_stored),
        SCENE_TEST(a_crowd_waits_its_turn_and_idle_callers_give_way),
        SCENE_TEST(a_fetch_fills_its_ranges_and_nothing_else),
        SCENE_TEST(a_send_fills_its_ranges_and_nothing_else),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
