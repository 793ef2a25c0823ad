#include "coordinator/server/stacks.h"

#include <jansson.h>

#include "common/each.h"
#include "coordinator/access/permissions.h"
#include "coordinator/api/event_json.h"
#include "coordinator/core/core.h"
#include "coordinator/logs/job_records.h"
#include "os/clock.h"
#include "os/random.h"

/* An agent gives up on a rank after 5 s. */
#define ANSWER_WAIT_MS (8 * SECOND_MS)

enum fold_kind { FOLD_MAIN, FOLD_PROBLEM, FOLD_OTHER, FOLD_KINDS };

struct gathering {
    GQueue *running;
    struct session *asker;
    uint64_t id;
    GPtrArray *hosts;              /* Their names, by rank. */
    GHashTable *awaited;           /* Ranks. */
    GHashTable *folds[FOLD_KINDS]; /* From a text to the ranks that have it. */
    struct event *deadline;
};

void stacks_cancel(struct session *asker) {
    struct gathering *gathering = g_steal_pointer(&asker->gathering);
    if (!gathering)
        return;
    g_queue_remove(gathering->running, gathering);
    event_free(gathering->deadline);
    g_ptr_array_unref(gathering->hosts);
    g_hash_table_unref(gathering->awaited);
    for (int kind = 0; kind < FOLD_KINDS; kind++)
        g_hash_table_unref(gathering->folds[kind]);
    g_free(gathering);
}

static void fold(struct gathering *gathering, enum fold_kind kind, const char *text, int rank) {
    GArray *ranks = g_hash_table_lookup(gathering->folds[kind], text);
    if (!ranks) {
        ranks = g_array_new(FALSE, FALSE, sizeof(int));
        g_hash_table_insert(gathering->folds[kind], g_strdup(text), ranks);
    }
    /* A pool of threads counts once. */
    if (ranks->len == 0 || g_array_index(ranks, int, ranks->len - 1) != rank)
        g_array_append_val(ranks, rank);
}

static int compare_ranks(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

/* The odd one out comes first. */
static int compare_folds(const void *a, const void *b, void *folds) {
    const GArray *first = g_hash_table_lookup(folds, a), *second = g_hash_table_lookup(folds, b);
    return (int)first->len - (int)second->len ?: compare_ranks(first->data, second->data) ?: strcmp(a, b);
}

static json_t *describe_fold(const struct gathering *gathering, const char *key, const char *text,
                             const GArray *numbers) {
    json_t *ranks = json_array(), *hosts = json_array();
    const char *last = NULL;
    for (guint i = 0; i < numbers->len; i++) {
        int rank = g_array_index(numbers, int, i);
        json_array_append_new(ranks, json_integer(rank));
        if (g_strcmp0(last, gathering->hosts->pdata[rank]) != 0)
            json_array_append_new(hosts, json_string(last = gathering->hosts->pdata[rank]));
    }
    return json_pack("{s:o, s:o, s:o}", "ranks", ranks, "hosts", hosts, key,
                     json_of_bytes(text, -1));
}

static json_t *describe_folds(const struct gathering *gathering, enum fold_kind kind) {
    GHashTable *folds = gathering->folds[kind];
    g_autoptr(GList) texts = g_hash_table_get_keys(folds);
    for (const GList *at = texts; at; at = at->next)
        g_array_sort(g_hash_table_lookup(folds, at->data), compare_ranks);
    texts = g_list_sort_with_data(texts, compare_folds, folds);
    json_t *all = json_array();
    for (const GList *at = texts; at; at = at->next)
        json_array_append_new(all,
                              describe_fold(gathering, kind == FOLD_PROBLEM ? "reason" : "stack",
                                            at->data, g_hash_table_lookup(folds, at->data)));
    return all;
}

static void conclude(evutil_socket_t fd, short what, void *self) {
    struct gathering *gathering = self;
    GHashTableIter silent;
    g_hash_table_iter_init(&silent, gathering->awaited);
    for (void *rank; g_hash_table_iter_next(&silent, &rank, NULL);)
        fold(gathering, FOLD_PROBLEM, "its agent does not answer, or is too old for this",
             GPOINTER_TO_INT(rank));
    json_auto_t *stacks =
        json_pack("{s:o, s:o, s:o}", "main_threads", describe_folds(gathering, FOLD_MAIN),
                  "other_threads", describe_folds(gathering, FOLD_OTHER), "without_stack",
                  describe_folds(gathering, FOLD_PROBLEM));
    g_autofree char *json = json_dumps(stacks, JSON_COMPACT);
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.json = json;
    link_send(gathering->asker->link, &reply.base);
    stacks_cancel(gathering->asker);
}

void stacks_take(const GQueue *running, const Wire__RankStack *answer) {
    for (const GList *at = running->head; at; at = at->next) {
        struct gathering *gathering = at->data;
        if (gathering->id != answer->id ||
            !g_hash_table_remove(gathering->awaited, GINT_TO_POINTER(answer->rank)))
            continue;
        if (*answer->problem)
            fold(gathering, FOLD_PROBLEM, answer->problem, answer->rank);
        else
            fold(gathering, FOLD_MAIN, answer->main_thread, answer->rank);
        for (size_t i = 0; i < answer->n_other_threads; i++)
            fold(gathering, FOLD_OTHER, answer->other_threads[i], answer->rank);
        if (g_hash_table_size(gathering->awaited) == 0)
            timer_after(gathering->deadline, 0);
    }
}

static void ask_node(struct gathering *gathering, const struct node *node,
                     const Wire__StackRequest *order) {
    const struct host *host = node->allocation ? node->allocation->host : NULL;
    const struct session *agent = host && host->connection ? host->connection->context : NULL;
    bool is_in_reach = agent && !agent->hello && host->link == LINK_UP, is_asked = false;
    for (int i = 0; i < node->size; i++) {
        int rank = node->first_rank + i;
        g_ptr_array_add(gathering->hosts, g_strdup(node->host));
        if (order->rank >= 0 && order->rank != rank)
            continue;
        if (node->ranks[i].state == RANK_STARTING)
            fold(gathering, FOLD_PROBLEM, "it has not started yet", rank);
        else if (node->ranks[i].state != RANK_RUNNING)
            fold(gathering, FOLD_PROBLEM, "it has ended", rank);
        else if (!is_in_reach)
            fold(gathering, FOLD_PROBLEM, "its host is out of reach", rank);
        else
            is_asked = g_hash_table_add(gathering->awaited, GINT_TO_POINTER(rank));
    }
    if (is_asked)
        link_send(agent->link, &order->base);
}

static const struct job *find_job(const struct session *asker, const Wire__StackRequest *request,
                                  struct muster_error *err) {
    struct job_record *record;
    const struct identity *sender = link_identity(asker->link);
    if (job_records_find_named(asker->pool->records, request->name, permissions_account(sender),
                               false, &record, err) < 0 ||
        permissions_check_job(sender, record->spec, record->job->id, err) < 0)
        return NULL;
    const struct job *job = record->job;
    if (job->phase != PHASE_RUNNING && job->phase != PHASE_STOPPING)
        muster_error_format(err, "job %u has no running ranks; its state is '%s'", job->id,
                            job_state_name(job));
    else if (request->rank >= job->generation.world_size)
        muster_error_format(err, "job %u has no rank %d; its last is %d", job->id, request->rank,
                            job->generation.world_size - 1);
    else
        return job;
    return NULL;
}

void stacks_gather(GQueue *running, struct session *asker, const Wire__StackRequest *request) {
    stacks_cancel(asker);
    struct muster_error err;
    const struct job *job = find_job(asker, request, &err);
    if (!job) {
        Wire__Reply reply = WIRE__REPLY__INIT;
        reply.error = err.message;
        link_send(asker->link, &reply.base);
        return;
    }
    struct gathering *gathering = asker->gathering = g_new(struct gathering, 1);
    *gathering = (struct gathering){
        running,
        asker,
        random_id(),
        g_ptr_array_new_with_free_func(g_free),
        g_hash_table_new(NULL, NULL),
        .deadline = evtimer_new(asker->pool->base, conclude, gathering),
    };
    for (int kind = 0; kind < FOLD_KINDS; kind++)
        gathering->folds[kind] =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_array_unref);
    g_queue_push_head(running, gathering);
    Wire__StackRequest order = WIRE__STACK_REQUEST__INIT;
    order.job = job->key;
    order.rank = request->rank;
    order.id = gathering->id;
    FOR_EACH (struct node, node, job->generation.nodes)
        ask_node(gathering, node, &order);
    timer_after(gathering->deadline, g_hash_table_size(gathering->awaited) ? ANSWER_WAIT_MS : 0);
}
