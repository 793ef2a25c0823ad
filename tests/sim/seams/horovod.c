/* The sockets of the Horovod adapter, and at their other end a worker in hvd.elastic.run. */
#include "compat/horovod/agent/gloo_sockets.h"
#include "compat/horovod/agent/notifier.h"
#include "compat/horovod/agent/request_server.h"
#include "tests/sim/seams/seams.h"

/* The requests of one hvd.init, in order. */
enum request_kind { ASK_PLACE, PUBLISH, FETCH_PEER, END_MESH, REGISTER, SAY_EXITING };

struct request_server {
    struct event_base *loop;
    request_fn *on_request; /* NULL once it has been freed. */
    void *context;
};

struct horovod {
    struct request_server *server;
    struct pipe requests, answers;
    bool is_in_step, is_registered;
};

struct request {
    struct worker_request told;
    struct trainer *trainer;
    enum request_kind kind;
    char path[32];
    char *body;
};

struct request_server *request_server_new(struct event_base *base, uid_t user,
                                          request_fn *on_request, void *context, uint16_t *ret_port,
                                          struct muster_error *err) {
    struct request_server *server = engine_alloc(sizeof *server);
    *server = (struct request_server){base, on_request, context};
    g_ptr_array_add(world.request_servers, server);
    *ret_port = (uint16_t)world.request_servers->len;
    return server;
}

void request_server_free(struct request_server *server) {
    if (server)
        server->on_request = NULL;
}

/* The pickle of ({"lo": [("127.0.0.1", port)]}, secret). The port says which trainer it is. */
static char *registration_of(const struct trainer *trainer) {
    static const char head[] =
        "\x80\x05\x95\x42\0\0\0\0\0\0\0}\x94\x8c\x02lo\x94]\x94\x8c\t127.0.0.1\x94M";
    static const char tail[] = "\x86\x94\x61sC 01234567890123456789012345678901\x94\x86\x94.";
    uint16_t port = GUINT16_TO_LE(trainer->pid - FIRST_PID + 1);
    g_autoptr(GString) pickle = g_string_new_len(head, sizeof head - 1);
    g_string_append(g_string_append_len(pickle, (char *)&port, sizeof port), tail);
    return g_base64_encode((uint8_t *)pickle->str, pickle->len);
}

static void on_request_arrived(void *self, const struct packet *packet) {
    struct trainer *trainer = self;
    struct request_server *server = trainer->horovod->server;
    if (!server->on_request)
        return;
    static const struct {
        enum request_method method;
        const char *path;
    } forms[] = {
        [ASK_PLACE] = {REQUEST_GET, "/muster/variables"},
        [PUBLISH] = {REQUEST_PUT, "/global/%d"},
        [FETCH_PEER] = {REQUEST_GET, "/global/%d"},
        [END_MESH] = {REQUEST_DELETE, "/global/%d"},
        [REGISTER] = {REQUEST_PUT, "/worker_addresses/%d"},
        [SAY_EXITING] = {REQUEST_PUT, "/muster/exiting"},
    };
    struct request *request = g_new(struct request, 1);
    *request = (struct request){.trainer = trainer, packet->kind};
    g_snprintf(request->path, sizeof request->path, forms[packet->kind].path, packet->code);
    if (packet->kind == ASK_PLACE && trainer->horovod->is_in_step)
        g_strlcat(request->path, "-in-step", sizeof request->path);
    request->body = packet->kind == REGISTER ? registration_of(trainer) : g_strdup("address");
    request->told = (struct worker_request){forms[packet->kind].method, request->path,
                                            (uint8_t *)request->body, strlen(request->body)};
    loop_enter(server->loop);
    server->on_request(&request->told, server->context);
}

static void ask(struct trainer *trainer, enum request_kind kind) {
    int rank = kind == FETCH_PEER ? (trainer->rank + 1) % trainer->group->size : trainer->rank;
    pipe_send(&trainer->horovod->requests, roll(0, 2), (struct packet){kind, rank});
}

void worker_request_hold(struct worker_request *request) {
}

void worker_request_answer(struct worker_request *request, enum request_status status,
                           const void *body, size_t size) {
    struct request *asked = (struct request *)request;
    struct trainer *trainer = asked->trainer;
    if (asked->kind == ASK_PLACE && status == REQUEST_OK) {
        g_autofree char *text = g_strndup(body, size);
        char **variables = g_strsplit(text, "\n", -1);
        REQUIRE(variable_number(variables, "HOROVOD_RANK") == variable_number(variables, "RANK") &&
                    variable_number(variables, "HOROVOD_SIZE") ==
                        variable_number(variables, "WORLD_SIZE"),
                "%s is given a place that its variables contradict", trainer->name);
        trainer->has_cause = true; /* Horovod cannot survive a reset during its hvd.init. */
        trainer_tell(trainer, WORD_PLACE, 0, variables);
    } else if (!world.is_over) {
        pipe_send(&trainer->horovod->answers, roll(0, 2), (struct packet){asked->kind, status});
    }
    g_free(asked->body);
    g_free(asked);
}

static void on_answer(void *self, const struct packet *answer) {
    struct trainer *trainer = self;
    struct horovod *worker = trainer->horovod;
    if (trainer->state != TRAINER_JOINING)
        return;
    if (answer->code == REQUEST_NOT_FOUND) {
        ask(trainer, FETCH_PEER);
    } else if (answer->code != REQUEST_OK) {
        REQUIRE(answer->code == REQUEST_UNAVAILABLE, "a request of %s is refused", trainer->name);
        trainer->workload->faults++;
        trainer_crash(trainer, true);
    } else if (answer->kind < END_MESH || (answer->kind == END_MESH && !worker->is_registered)) {
        ask(trainer, answer->kind + 1);
    } else {
        worker->is_registered = true;
        trainer->has_cause = false;
        trainer->state = TRAINER_TRAINING;
    }
}

static void open_library(struct trainer *trainer) {
    struct horovod *worker = trainer->horovod = engine_alloc(sizeof *worker);
    int port = variable_number(trainer->variables, "HOROVOD_GLOO_RENDEZVOUS_PORT");
    worker->server = world.request_servers->pdata[port - 1];
    pipe_init(&worker->requests, &trainer->machine->agent_actor, on_request_arrived, trainer);
    pipe_init(&worker->answers, &trainer->machine->trainers_actor, on_answer, trainer);
}

static void join(struct trainer *trainer) {
    ask(trainer, ASK_PLACE);
}

static void enter(struct trainer *trainer) {
    if (trainer->group)
        ask(trainer, PUBLISH);
}

static void leave(struct trainer *trainer, const char *error, bool lost_peer) {
    trainer->horovod->is_in_step = trainer->stepped_ms == engine.now_ms && !error;
}

static void step(struct trainer *trainer) {
    if (trainer->group->steps == 1 && trainer->horovod->is_in_step)
        tally("Horovod reset at a commit");
}

static void close_library(struct trainer *trainer) {
    if (trainer->state == TRAINER_TRAINING)
        ask(trainer, SAY_EXITING);
}

const struct library horovod = {open_library, join, enter, leave, step, close_library};

struct notifier *notifier_new(struct event_base *base, const struct registration *registration,
                              int generation) {
    trainer_tell(trainer_of(FIRST_PID + registration->port - 1), WORD_INVITE, generation, NULL);
    return engine_alloc(1);
}

void notifier_free(struct notifier *notifier) {
}

void gloo_ports_add(struct gloo_ports *ports, const uint8_t *addresses, size_t size) {
}

int gloo_sockets_shut(pid_t pid, const struct gloo_ports *ports) {
    struct trainer *trainer = trainer_of(pid);
    if (trainer->group)
        trainer_tell(trainer, WORD_ABORT, trainer->group->generation, NULL);
    tally("Horovod worker cut off");
    return 1;
}
