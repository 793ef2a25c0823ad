/* The load generator of bench/scale: many light agents in one process. It takes commands on its
 * standard input, one to a line, and ends when that does.
 *
 *   join N    N more hosts dial the coordinator
 *   fail      a rank is killed on the host in the middle
 *   train     all ranks take steps from now on
 *   lose N    N hosts, evenly spread, hang up for good
 *   queue N   N more jobs like the first are submitted, one after the other
 *   tally     prints counts as JSON
 */
#include <err.h>
#include <event2/bufferevent.h>
#include <signal.h>
#include <stdio.h>

#include "bench/scale_agent.h"
#include "common/each.h"
#include "os/log.h"
#include "os/process.h"
#include "os/random.h"
#include "proto/token.h"
#include "proto/version.h"

#define HOSTS_MAX 65536

struct load {
    struct crowd crowd;
    GPtrArray *agents;
    int ever_joined;
    struct link_key *key;
    struct link *submitter;
    int unsubmitted;
};

static void join(struct load *load, int count) {
    for (int i = 0; i < count && load->ever_joined < HOSTS_MAX; i++)
        g_ptr_array_add(load->agents, light_agent_new(&load->crowd, load->ever_joined++));
    puts("dialling");
}

static void lose(struct load *load, int count) {
    guint stride = load->agents->len / count;
    for (guint i = count; i > 0; i--)
        g_ptr_array_remove_index(load->agents, i * stride - 1);
}

static void train(const struct load *load) {
    FOR_EACH (struct light_agent, agent, load->agents)
        light_agent_train(agent);
}

static void submit_next(void *self) {
    struct load *load = self;
    if (load->unsubmitted-- == 0) {
        g_clear_pointer(&load->submitter, link_free);
        puts("all are queued");
        return;
    }
    Wire__Submit submit = WIRE__SUBMIT__INIT;
    submit.job = random_id();
    submit.spec = load->crowd.spec;
    version_write_request(link_outgoing(load->submitter), &submit.base);
}

static void on_reply(const Wire__Message *message, void *self) {
    if (message->body_case != WIRE__MESSAGE__BODY_REPLY)
        errx(EXIT_FAILURE, "a submission got no reply");
    if (*message->reply->error)
        errx(EXIT_FAILURE, "%s", message->reply->error);
    submit_next(self);
}

static void on_submitter_end(enum link_end end, const char *why, void *self) {
    errx(EXIT_FAILURE, "%s", why);
}

static void queue(struct load *load, int count) {
    static const struct link_handlers handlers = {submit_next, on_reply, NULL, on_submitter_end,
                                                  MESSAGE_MAX_BYTES};
    load->unsubmitted = count;
    load->submitter =
        link_dial(load->crowd.base, load->key, &load->crowd.coordinators.at[0], &handlers, load);
}

static int compare_first_ranks(const void *a, const void *b) {
    return (*(struct light_agent *const *)a)->first_rank -
           (*(struct light_agent *const *)b)->first_rank;
}

/* The ranks are whole if they are all of one generation, and fill it without gap or overlap. */
static void tally(const struct load *load) {
    g_autoptr(GPtrArray) busy = g_ptr_array_new();
    FOR_EACH (struct light_agent, agent, load->agents)
        if (agent->report.has_processes)
            g_ptr_array_add(busy, agent);
    g_ptr_array_sort(busy, compare_first_ranks);
    int ranks = 0, generation = -1;
    bool is_whole = true;
    FOR_EACH (struct light_agent, agent, busy) {
        is_whole &= agent->first_rank == ranks;
        ranks += (int)agent->report.n_ranks;
        generation = MAX(generation, agent->report.generation);
    }
    FOR_EACH (struct light_agent, agent, busy)
        is_whole &= agent->world_size == ranks && agent->report.generation == generation;
    const struct crowd *crowd = &load->crowd;
    printf("{\"ranks\": %d, \"generation\": %d, \"is_whole\": %s, \"hang_ups\": %ld, "
           "\"messages\": %ld, \"bytes\": %ld}\n",
           ranks, generation, is_whole ? "true" : "false", crowd->hang_ups, crowd->messages,
           crowd->bytes);
}

static void obey(struct load *load, const char *line) {
    const char *space = strchr(line, ' ');
    gint64 count = 0;
    if (space)
        g_ascii_string_to_signed(space + 1, 10, 1, HOSTS_MAX, &count, NULL);
    if (g_str_has_prefix(line, "join ") && count)
        join(load, (int)count);
    else if (g_str_equal(line, "fail") && load->agents->len > 0)
        light_agent_fail(load->agents->pdata[load->agents->len / 2]);
    else if (g_str_has_prefix(line, "lose ") && count && count <= load->agents->len)
        lose(load, (int)count);
    else if (g_str_has_prefix(line, "queue ") && count && load->crowd.spec && !load->submitter)
        queue(load, (int)count);
    else if (g_str_equal(line, "train"))
        train(load);
    else if (g_str_equal(line, "tally"))
        tally(load);
    else
        errx(2, "cannot do '%s' now; the commands are at the top of bench/scale_load.c", line);
}

static void on_input(struct bufferevent *input, void *self) {
    for (char *line; (line = evbuffer_readln(bufferevent_get_input(input), NULL, EVBUFFER_EOL_LF));
         free(line))
        obey(self, line);
}

static void on_input_end(struct bufferevent *input, short what, void *self) {
    event_base_loopbreak(bufferevent_get_base(input));
}

int main(int argc, char **argv) {
    gint64 first = 0;
    if (argc < 3 || argc > 4 ||
        (argc == 4 && !g_ascii_string_to_signed(argv[3], 10, 0, HOSTS_MAX, &first, NULL)))
        errx(2, "usage: scale_load COORDINATOR TOKEN_FILE [NUMBER_OF_FIRST_HOST]");
    struct muster_error error;
    struct load load = {.agents = g_ptr_array_new_with_free_func(light_agent_free),
                        .ever_joined = (int)first};
    if (endpoint_list_parse(argv[1], DEFAULT_PORT, &load.crowd.coordinators, &error) < 0 ||
        token_read(argv[2], &load.crowd.token, &error) < 0)
        errx(2, "%s", error.message);
    setlinebuf(stdout);
    signal(SIGPIPE, SIG_IGN);
    log_set_style(LOG_SILENT);
    descriptor_limit_raise();
    load.key = link_key_new(load.crowd.token);
    load.crowd.base = event_base_new();

    struct bufferevent *input = bufferevent_socket_new(load.crowd.base, STDIN_FILENO, 0);
    bufferevent_setcb(input, on_input, NULL, on_input_end, &load);
    bufferevent_enable(input, EV_READ);
    event_base_dispatch(load.crowd.base);

    bufferevent_free(input);
    link_free(load.submitter);
    g_ptr_array_unref(load.agents);
    link_key_free(load.key);
    event_base_free(load.crowd.base);
    message_free(load.crowd.spec);
    g_free(load.crowd.token);
    return EXIT_SUCCESS;
}
