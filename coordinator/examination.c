/* Gathers the facts for 'muster doctor'. Every agent describes itself and opens a probe, and then
 * dials the probes of a few others. Each of the two steps ends when all have answered, or in time.
 */
#include <sys/resource.h>

#include "common/text.h"
#include "coordinator/internal.h"
#include "proto/token.h"

/* So every pair is tried in a pool of up to one more than this. */
#define PEERS_DIALLED 8
/* For an agent whose dialling has timed out to say so. */
#define REPORT_MS (2 * SECOND_MS)

struct patient {
    char *key, *name, *address, *peer_address;
    bool is_awaited;
    Wire__Findings *own, *dialled; /* NULL until they come. */
};

struct examination {
    struct session *asker;
    uint64_t id;
    int64_t timeout_ms;
    Wire__Examine__Step step;
    GPtrArray *patients;
    GHashTable *by_key;
    guint awaited;
    struct event *deadline;
};

static void patient_free(void *self) {
    struct patient *patient = self;
    g_free(patient->key);
    g_free(patient->name);
    g_free(patient->address);
    g_free(patient->peer_address);
    message_free(patient->own);
    message_free(patient->dialled);
    g_free(patient);
}

static void send_step(const struct examination *examination, const struct patient *patient,
                      Wire__Probe **probes, size_t probe_count) {
    Wire__Examine order = WIRE__EXAMINE__INIT;
    order.step = examination->step;
    order.id = examination->id;
    order.timeout = examination->timeout_ms;
    order.address = patient->address;
    order.probes = probes;
    order.n_probes = probe_count;
    const struct host *host = core_find_host(examination->asker->coordinator->core, patient->key);
    if (host && host->session)
        link_send(host->session->link, &order.base);
}

void examination_cancel(struct session *asker) {
    struct examination *examination = g_steal_pointer(&asker->examination);
    if (!examination)
        return;
    examination->step = WIRE__EXAMINE__STEP__END;
    FOR_EACH (struct patient, patient, examination->patients)
        send_step(examination, patient, NULL, 0);
    struct coordinator *coordinator = asker->coordinator;
    coordinator->examinations = g_slist_remove(coordinator->examinations, examination);
    event_free(examination->deadline);
    g_hash_table_unref(examination->by_key);
    g_ptr_array_unref(examination->patients);
    g_free(examination);
}

static json_t *line(const char *bytes) {
    g_autofree char *text = text_one_line(bytes);
    return json_string(text);
}

static json_t *count(uint64_t limit) {
    return json_integer((json_int_t)MIN(limit, INT32_MAX));
}

static json_t *describe_probes(const struct patient *patient) {
    json_t *probes = json_array();
    for (size_t i = 0; patient->dialled && i < patient->dialled->n_probes; i++) {
        const Wire__Probe *probe = patient->dialled->probes[i];
        /* The same addresses as a generation's store lets in. */
        bool is_known = probe->source_is_allowed || g_str_equal(probe->source, patient->address) ||
                        g_str_equal(probe->source, patient->peer_address);
        json_array_append_new(probes, json_pack("{s:o, s:o, s:o, s:o, s:b}", "host",
                                                line(probe->host), "address", line(probe->address),
                                                "error", line(probe->error), "source",
                                                line(probe->source), "source_is_known", is_known));
    }
    return probes;
}

static json_t *describe_patient(const struct patient *patient) {
    const Wire__Findings *own = patient->own;
    if (!own)
        return json_pack("{s:s, s:b}", "name", patient->name, "is_silent", true);
    return json_pack("{s:s, s:b, s:o, s:o, s:o, s:o, s:o}", "name", patient->name, "is_silent",
                     patient->is_awaited, "version", line(own->version), "rank_descriptors",
                     count(own->rank_descriptors), "gpu_problem", line(own->gpu_problem),
                     "listen_error", line(own->listen_error), "probes", describe_probes(patient));
}

static void conclude(struct examination *examination) {
    json_t *agents = json_array();
    FOR_EACH (struct patient, patient, examination->patients)
        json_array_append_new(agents, describe_patient(patient));
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    json_auto_t *facts = json_pack("{s:s, s:o, s:o}", "version", MUSTER_VERSION, "descriptors",
                                   count(limit.rlim_cur), "agents", agents);
    g_autofree char *json = json_dumps(facts, JSON_COMPACT);
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.json = json;
    link_send(examination->asker->link, &reply.base);
    examination_cancel(examination->asker);
}

static void await(struct examination *examination, struct patient *patient) {
    patient->is_awaited = true;
    examination->awaited++;
}

/* Its peers are spread evenly round the ring, so each probe is dialled equally often. */
static void have_dial(struct examination *examination, const GPtrArray *ring, guint place) {
    Wire__Probe probes[PEERS_DIALLED], *pointers[PEERS_DIALLED];
    guint peers = MIN(ring->len - 1, PEERS_DIALLED);
    for (guint i = 0; i < peers; i++) {
        guint distance = 1 + i * (ring->len - 2) / MAX(peers - 1, 1);
        const struct patient *peer = ring->pdata[(place + distance) % ring->len];
        wire__probe__init(pointers[i] = &probes[i]);
        probes[i].host = peer->name;
        probes[i].address = peer->address;
        probes[i].port = peer->own->port;
        probes[i].mark = peer->own->mark;
    }
    await(examination, ring->pdata[place]);
    send_step(examination, ring->pdata[place], pointers, peers);
}

static void end_step(evutil_socket_t fd, short what, void *self) {
    struct examination *examination = self;
    g_autoptr(GPtrArray) ring = g_ptr_array_new();
    FOR_EACH (struct patient, patient, examination->patients)
        if (patient->own && patient->own->port)
            g_ptr_array_add(ring, patient);
    if (examination->step == WIRE__EXAMINE__STEP__DIAL || ring->len < 2) {
        conclude(examination);
        return;
    }
    examination->step = WIRE__EXAMINE__STEP__DIAL;
    examination->awaited = 0;
    for (guint place = 0; place < ring->len; place++)
        have_dial(examination, ring, place);
    timer_after(examination->deadline, examination->timeout_ms + REPORT_MS);
}

void examination_take_findings(struct session *agent, const Wire__Findings *findings) {
    for (GSList *node = agent->coordinator->examinations; node; node = node->next) {
        struct examination *examination = node->data;
        struct patient *patient = g_hash_table_lookup(examination->by_key, agent->host->key);
        bool is_dialling = examination->step == WIRE__EXAMINE__STEP__DIAL;
        if (examination->id != findings->id || examination->step != findings->step || !patient ||
            !patient->is_awaited || (is_dialling && !patient->own))
            continue;
        *(is_dialling ? &patient->dialled : &patient->own) = message_copy(&findings->base);
        patient->is_awaited = false;
        if (--examination->awaited == 0)
            timer_after(examination->deadline, 0);
    }
}

static void admit_patients(struct examination *examination, const struct core *core) {
    const char *head = NULL;
    FOR_EACH_HOST (host, core)
        if (!head && host->link == LINK_UP)
            head = host_head_address(host);
    FOR_EACH_HOST (host, core) {
        if (host->link != LINK_UP && host->link != LINK_CLOSED)
            continue;
        struct patient *patient = g_new(struct patient, 1);
        *patient = (struct patient){
            g_strdup(host->key),
            g_strdup(host->name),
            g_strdup(host_reachable_address(host, head)),
            g_strdup(host->peer_address),
        };
        g_ptr_array_add(examination->patients, patient);
        g_hash_table_insert(examination->by_key, patient->key, patient);
    }
}

void examination_start(struct session *asker, const Wire__Examine *request) {
    struct coordinator *coordinator = asker->coordinator;
    examination_cancel(asker);
    struct examination *examination = asker->examination = g_new(struct examination, 1);
    *examination = (struct examination){
        asker,
        random_id(),
        CLAMP(request->timeout, 0, MINUTE_MS),
        WIRE__EXAMINE__STEP__LISTEN,
        g_ptr_array_new_with_free_func(patient_free),
        g_hash_table_new(g_str_hash, g_str_equal),
        .deadline = evtimer_new(coordinator->base, end_step, examination),
    };
    coordinator->examinations = g_slist_prepend(coordinator->examinations, examination);
    admit_patients(examination, coordinator->core);
    FOR_EACH (struct patient, patient, examination->patients) {
        await(examination, patient);
        send_step(examination, patient, NULL, 0);
    }
    timer_after(examination->deadline, examination->awaited ? examination->timeout_ms : 0);
}
