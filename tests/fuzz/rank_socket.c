/* A rank's socket, served by the agent's real code: the channel, the rank's conversation, the job's
 * decisions and its reports. Whatever a rank says, and whenever, the agent answers in whole frames,
 * reports no secret, never changes a result, and can end the job.
 *
 * An input is a series of moves: a byte for the kind, a byte for the length, and that much data. */
#include <errno.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "os/cleanup.h"
#include "proto/frame.h"
#include "proto/rank.pb-c.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/rank_host.h"

#define JOB 1
#define SECRET "s3cr3tvalue"
#define MOVES_MAX 64

enum move { SAY, SEND_BYTES, RECONNECT, EXIT, WAIT, INVITE, STOP, START, SURVEY, MOVE_KINDS };

static struct {
    const struct local_host *host;
    int generation;
    int fd;        /* The rank's end. */
    GString *sent; /* Through it. */
} scene;

static void check_told(const ProtobufCMessage *body) {
    const Wire__Output *output = (const void *)body;
    if (body->descriptor == &wire__output__descriptor &&
        output->kind == WIRE__OUTPUT__KIND__RESULT && output->lines.len > 0) {
        g_assert(memmem(scene.sent->str, scene.sent->len, output->lines.data, output->lines.len));
        return;
    }
    size_t size = message_size(body);
    g_autofree uint8_t *frame = g_malloc(size);
    message_pack(body, frame);
    g_assert(!memmem(frame, size, SECRET, strlen(SECRET)));
}

static void check_answers(void) {
    static uint8_t bytes[1 << 16];
    ssize_t size = 0;
    /* A read ends at a byte that carries a descriptor. */
    for (ssize_t count;
         (count = recv(scene.fd, bytes + size, sizeof bytes - size, MSG_DONTWAIT)) > 0;)
        size += count;
    for (ssize_t at = 0; at < size;) {
        g_assert(at + FRAME_HEADER_BYTES <= size);
        size_t length = frame_body_length(bytes + at);
        at += FRAME_HEADER_BYTES + (ssize_t)length;
        g_assert(at <= size);
        Rank__ToRank *answer = rank__to_rank__unpack(NULL, length, bytes + at - length);
        g_assert(answer && answer->body_case);
        if (answer->body_case == RANK__TO_RANK__BODY_PLACE)
            g_assert(answer->place->generation == scene.generation && answer->place->rank == 0);
        message_free(answer);
    }
}

static void connect_rank(void) {
    muster_close(&scene.fd);
    const char *name = rank_host_socket();
    if (!name)
        return;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = g_strlcpy(address.sun_path + 1, name, sizeof address.sun_path - 1);
    scene.fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (connect(scene.fd, (struct sockaddr *)&address,
                offsetof(struct sockaddr_un, sun_path) + 1 + length) < 0)
        g_error("cannot connect: %s", g_strerror(errno));
    rank_host_settle();
    char greeting;
    recv(scene.fd, &greeting, 1, 0);
}

static void send_bytes(const void *data, size_t size) {
    g_string_append_len(scene.sent, data, (gssize)size);
    send(scene.fd, data, size, MSG_NOSIGNAL);
}

static void prepare(void) {
    Wire__JobSpec spec = WIRE__JOB_SPEC__INIT;
    spec.argv = (char *[]){"rank"};
    spec.env = (char *[]){"API_TOKEN=" SECRET};
    spec.n_argv = spec.n_env = 1;
    spec.grace = 30 * SECOND_MS;
    spec.checkpoint_memory = 1 << 20;
    Wire__Prepare order = WIRE__PREPARE__INIT;
    order.job = JOB;
    order.spec = &spec;
    order.serial = order.slots = 1;
    rank_host_order(&order.base);
}

/* Like the coordinator, it waits until the last generation has stopped. */
static void start(void) {
    const struct local_job *job = local_host_find_job(scene.host, JOB);
    if (scene.generation >= 0 && (!job->is_stopping || local_job_is_busy(job)))
        return;
    Wire__Start order = WIRE__START__INIT;
    order.job = JOB;
    order.generation = ++scene.generation;
    order.slots = order.node_count = order.world_size = 1;
    order.address = order.store_address = "127.0.0.1";
    order.store_port = 1; /* So that the agent opens none. */
    rank_host_order(&order.base);
}

static void stop(bool keeps_ranks) {
    Wire__Stop order = WIRE__STOP__INIT;
    order.job = JOB;
    order.generation = scene.generation;
    order.signal = SIGTERM;
    order.grace = order.rejoin_within = 5 * SECOND_MS;
    order.keeps_ranks = keeps_ranks;
    rank_host_order(&order.base);
}

static void invite(void) {
    Wire__Invite order = WIRE__INVITE__INIT;
    order.job = JOB;
    order.generation = scene.generation;
    order.within = NEVER;
    rank_host_order(&order.base);
}

static void survey(uint32_t serial) {
    Wire__Survey order = WIRE__SURVEY__INIT;
    order.job = JOB;
    order.serial = serial;
    rank_host_order(&order.base);
}

static void play(enum move move, const uint8_t *data, size_t size) {
    uint8_t number = size > 0 ? *data : 0;
    switch (move) {
    case SAY:
        send_bytes(&(uint32_t){g_htonl(size)}, FRAME_HEADER_BYTES);
        send_bytes(data, size);
        break;
    case SEND_BYTES:
        send_bytes(data, size);
        break;
    case RECONNECT:
        connect_rank();
        break;
    case EXIT:
        rank_host_exit(number);
        break;
    case WAIT:
        rank_host_wait(number * SECOND_MS);
        break;
    case INVITE:
        invite();
        break;
    case STOP:
        stop(number == 0);
        break;
    case START:
        start();
        break;
    default:
        survey(number);
    }
    rank_host_settle();
    check_answers();
}

static void release(void) {
    Wire__Release order = WIRE__RELEASE__INIT;
    order.job = JOB;
    rank_host_order(&order.base);
    rank_host_settle();
    rank_host_wait(MINUTE_MS); /* A process that was dismissed has time to exit. */
    rank_host_settle();
    g_assert(scene.host->jobs->len == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!scene.host)
        scene.host = rank_host_init(check_told);
    scene.sent = g_string_new(NULL);
    scene.generation = scene.fd = -1;
    prepare();
    play(START, NULL, 0);
    play(RECONNECT, NULL, 0);
    g_assert(scene.fd >= 0);
    for (size_t at = 0, moves = 0; at + 2 <= size && moves < MOVES_MAX; moves++) {
        size_t length = MIN(data[at + 1], size - at - 2);
        play(data[at] % MOVE_KINDS, data + at + 2, length);
        at += 2 + length;
    }
    release();
    g_string_free(scene.sent, TRUE);
    muster_close(&scene.fd);
    return 0;
}
