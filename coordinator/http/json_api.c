#include "coordinator/http/json_api.h"

#include <errno.h>
#include <event2/http.h>

#include "coordinator/api/event_json.h"
#include "coordinator/api/progress_json.h"
#include "coordinator/api/states.h"
#include "coordinator/api/status.h"
#include "coordinator/core/core.h"
#include "coordinator/discovery_sync.h"
#include "coordinator/http/totals.h"
#include "coordinator/logs/job_records.h"
#include "os/clock.h"

#define HTTP_CONFLICT 409
#define PAGE_ITEMS 50
#define PAGE_ITEMS_MAX 500

/* What was asked for, and the items that have been found so far. */
struct page {
    const char *search;
    const char *const *states; /* None stands for all. */
    int offset, limit, rank;
    int total;
    json_t *items;
    struct log_query *query; /* To fill in, if the answer is in a log. */
    bool is_ambiguous;
};

static bool read_number(const struct evkeyvalq *parameters, const char *name, int most, int *number,
                        struct muster_error *err) {
    const char *text = evhttp_find_header(parameters, name) ?: "";
    gint64 read = *number;
    if (*text && !g_ascii_string_to_signed(text, 10, 0, most, &read, NULL))
        return muster_error_set(err, false, "%s must be a whole number from 0 to %d", name, most);
    *number = (int)read;
    return true;
}

static bool check_states(const char *path, const char *const *states, struct muster_error *err) {
    const char *const *known = g_str_equal(path, "hosts")  ? host_states
                               : g_str_equal(path, "jobs") ? job_states
                                                           : NULL;
    if (*states && !known)
        return muster_error_set(err, false, "only hosts and jobs can be chosen by state");
    for (; *states; states++) {
        if (g_strv_contains(known, *states))
            continue;
        g_autofree char *names = g_strjoinv(", ", (char **)known);
        return muster_error_set(err, false, "state must be among %s; '%.40s' is not", names,
                                *states);
    }
    return true;
}

static bool page_finds(const struct page *page, const char *text) {
    return !*page->search || strcasestr(text, page->search);
}

/* Counts an item if its state is among those asked for. Returns whether it is on this page. */
static bool page_takes(struct page *page, const char *state) {
    if (*page->states && !g_strv_contains(page->states, state))
        return false;
    int index = page->total++;
    return index >= page->offset && index - page->offset < page->limit;
}

static json_t *page_describe(const struct page *page, const char *name) {
    return json_pack("{s:i, s:i, s:O}", "total", page->total, "offset", page->offset, name,
                     page->items);
}

static json_t *describe_counts(GTree *counts) {
    json_t *described = json_object();
    for (GTreeNode *at = g_tree_node_first(counts); at; at = g_tree_node_next(at))
        json_object_set_new(described, g_tree_node_key(at),
                            json_integer((json_int_t) * (size_t *)g_tree_node_value(at)));
    return described;
}

static json_t *describe_pool(const struct pool *pool) {
    struct totals totals = totals_count(pool->core);
    json_t *described = json_pack(
        "{s:s, s:s, s:o, s:o, s:o, s:o, s:I, s:I, s:I, s:I, s:I, s:I}", "version", MUSTER_VERSION,
        "time", timestamp_format(clock_read_ms(CLOCK_REALTIME)).text, "discovery_failure",
        json_of_bytes(discovery_sync_failure(pool->discovery_sync), -1), "journal_failure",
        json_of_bytes(pool->core->commit_failure, -1), "hosts", describe_counts(totals.hosts),
        "jobs", describe_counts(totals.jobs), "slots", (json_int_t)totals.slots, "slots_used",
        (json_int_t)totals.slots_used, "gpus", (json_int_t)totals.gpus, "gpus_faulty",
        (json_int_t)totals.faulty_gpus, "gpu_memory_total", (json_int_t)totals.gpu_memory_total,
        "gpu_memory_free", (json_int_t)totals.gpu_memory_free);
    totals_clear(&totals);
    return described;
}

static json_t *describe_host(const struct pool *pool, const struct host *host) {
    g_autoptr(GString) text = g_string_new(NULL);
    status_put_host(text, host);
    json_t *described = json_loads(text->str, 0, NULL), *cooldowns = json_array();
    FOR_EACH (struct allocation, allocation, host->allocations)
        if (allocation->cooldown_until_ms)
            json_array_append_new(
                cooldowns,
                json_pack("{s:o, s:o}", "job", json_of_job_id(allocation->job->id), "until",
                          status_moment(allocation->cooldown_until_ms, pool->epoch_ms)));
    json_object_set_new(described, "cooldowns", cooldowns);
    return described;
}

static bool finds_host(const struct page *page, const struct host *host) {
    if (!*page->search)
        return true;
    g_auto(GStrv) labels = status_host_labels(host);
    for (char **label = labels; *label; label++)
        if (page_finds(page, *label))
            return true;
    return page_finds(page, host->name) || page_finds(page, host->address);
}

static json_t *list_hosts(const struct pool *pool, struct page *page) {
    FOR_EACH_HOST (host, pool->core)
        if (finds_host(page, host) && page_takes(page, host_state_name(host)))
            json_array_append_new(page->items, describe_host(pool, host));
    g_autoptr(GPtrArray) absent = listing_without_agents(pool->core, false);
    FOR_EACH (char, name, absent) {
        if (!page_finds(page, name) || !page_takes(page, "absent"))
            continue;
        json_t *host = status_describe_absent_host(pool, name);
        json_object_set_new(host, "cooldowns", json_array());
        json_array_append_new(page->items, host);
    }
    return page_describe(page, "hosts");
}

static bool is_queued(const struct job *job) {
    return g_str_equal(job_state_name(job), "queued");
}

static void offer_job(const struct pool *pool, struct page *page, const struct job *job,
                      int queue_position) {
    const Wire__JobSpec *spec = job_records_find(pool->records, job->key)->spec;
    if ((page_finds(page, spec->name) || page_finds(page, spec->owner)) &&
        page_takes(page, job_state_name(job)))
        json_array_append_new(page->items, status_describe_job(pool, job, queue_position));
}

/* Those under way, then the queue in its order, then those that have ended, the latest first. */
static json_t *list_jobs(const struct pool *pool, struct page *page) {
    int position = 0;
    FOR_EACH (struct job, job, pool->core->active)
        if (!is_queued(job))
            offer_job(pool, page, job, 0);
    FOR_EACH (struct job, job, pool->core->active)
        if (is_queued(job))
            offer_job(pool, page, job, ++position);
    for (const GList *at = pool->core->history.tail; at; at = at->prev)
        offer_job(pool, page, at->data, 0);
    return page_describe(page, "jobs");
}

static json_t *describe_job(const struct pool *pool, const struct job_record *record) {
    int queued = 0, position = 0;
    FOR_EACH (struct job, job, pool->core->active) {
        queued += is_queued(job);
        position = job == record->job && is_queued(job) ? queued : position;
    }
    json_t *described = status_describe_job(pool, record->job, position);
    g_autoptr(GString) text = g_string_new("{");
    status_put_generations(text, pool, record->job, false, NULL);
    json_object_update_new(described, json_loads(g_string_append_c(text, '}')->str, 0, NULL));
    return described;
}

static json_t *describe_rank(const struct node *node, int local_rank) {
    g_autoptr(GString) text = g_string_new(NULL);
    status_put_rank(text, node, local_rank);
    return json_loads(text->str, 0, NULL);
}

static json_t *list_ranks(const struct job *job, struct page *page) {
    if (job->phase != PHASE_WAITING) {
        FOR_EACH (struct node, node, job->generation.nodes) {
            for (int i = 0; i < node->size && page_finds(page, node->host); i++)
                if (page_takes(page, ""))
                    json_array_append_new(page->items, describe_rank(node, i));
        }
    }
    return page_describe(page, "ranks");
}

static json_t *leave_to_log(struct page *page, enum log_view view, uint64_t job) {
    *page->query = (struct log_query){view, job, page->rank, page->limit};
    return NULL;
}

static json_t *describe_job_part(const struct pool *pool, const struct job_record *record,
                                 const char *part, struct page *page) {
    if (!part)
        return describe_job(pool, record);
    if (g_str_equal(part, "ranks"))
        return list_ranks(record->job, page);
    if (g_str_equal(part, "steps"))
        return progress_describe_history(record->job);
    if (g_str_equal(part, "timeline"))
        return leave_to_log(page, VIEW_CHART, record->job->key);
    if (g_str_equal(part, "log"))
        return leave_to_log(page, VIEW_LINES, record->job->key);
    return NULL;
}

static json_t *describe(const struct pool *pool, const char *path, struct page *page,
                        struct muster_error *err) {
    if (g_str_equal(path, "pool"))
        return describe_pool(pool);
    if (g_str_equal(path, "hosts"))
        return list_hosts(pool, page);
    if (g_str_equal(path, "jobs"))
        return list_jobs(pool, page);
    if (g_str_equal(path, "events"))
        return leave_to_log(page, VIEW_POOL_EVENTS, 0);
    muster_error_format(err, "the API has pool, hosts, events, jobs, jobs/JOB, and under that "
                             "ranks, steps, timeline and log");
    g_auto(GStrv) parts = g_strsplit(path, "/", 3);
    if (g_strv_length(parts) < 2 || !g_str_equal(parts[0], "jobs"))
        return NULL;
    g_autofree char *name = g_uri_unescape_string(parts[1], NULL);
    struct job_record *record = NULL;
    page->is_ambiguous = job_records_find_named(pool->records, name ?: parts[1], NULL, false,
                                                &record, err) == -ENOTUNIQ;
    return record ? describe_job_part(pool, record, parts[2], page) : NULL;
}

int json_api_answer(const struct pool *pool, const char *path, const struct evkeyvalq *parameters,
                    json_t **ret, struct log_query *ret_query, struct muster_error *err) {
    json_auto_t *items = json_array();
    g_auto(GStrv) states = g_strsplit(evhttp_find_header(parameters, "state") ?: "", ",", -1);
    struct page page = {evhttp_find_header(parameters, "search") ?: "",
                        (const char **)states,
                        .limit = PAGE_ITEMS,
                        .rank = -1,
                        .items = items,
                        .query = ret_query};
    if (!check_states(path, page.states, err) ||
        !read_number(parameters, "offset", G_MAXINT, &page.offset, err) ||
        !read_number(parameters, "limit", PAGE_ITEMS_MAX, &page.limit, err) ||
        !read_number(parameters, "rank", G_MAXINT, &page.rank, err))
        return HTTP_BADREQUEST;
    *ret = describe(pool, path, &page, err);
    return *ret || ret_query->view ? HTTP_OK : page.is_ambiguous ? HTTP_CONFLICT : HTTP_NOTFOUND;
}
