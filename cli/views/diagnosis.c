#include "cli/views/diagnosis.h"

#include <glib.h>
#include <stdio.h>
#include <sys/resource.h>

#include "cli/views/json_read.h"
#include "common/duration.h"
#include "common/text.h"
#include "os/disk/size.h"
#include "os/process.h"
#include "worker/machine/gpus.h"
#include "worker/machine/limits.h"

#define NAMES_SHOWN 6
/* For files, pipes and data loaders, before any connection between ranks. */
#define BASE_DESCRIPTORS 256
#define SHM_WANTED_BYTES GIB
#define LOCKED_WANTED_BYTES MIB
#define LOCKED_FOR_RDMA_BYTES (4 * GIB)
/* Of the best of its model. Sound GPUs differ by up to a tenth. */
#define SLOW_SHARE 0.8
#define SLOW_MS (2 * SECOND_MS)
#define VERY_SLOW_MS (5 * SECOND_MS)

/* Within one topic, hosts with the same finding share a line. */
struct topic {
    struct diagnosis *diagnosis;
    const char *name;
    GTree *findings; /* struct finding, by its text. */
};

struct finding {
    enum verdict verdict;
    GString *hosts;
    int host_count;
};

void diagnosis_note(struct diagnosis *diagnosis, enum verdict verdict, const char *topic,
                    const char *format, ...) {
    static const char *const labels[] = {"ok", "warning", "PROBLEM"};
    va_list args;
    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *line = text_one_line(text);
    printf("%-8s %-12s %s\n", labels[verdict], topic, line);
    fflush(stdout);
    diagnosis->counts[verdict]++;
}

static void finding_free(void *self) {
    g_string_free(((struct finding *)self)->hosts, TRUE);
    g_free(self);
}

static int compare_texts(const void *a, const void *b, void *unused) {
    return strverscmp(a, b);
}

static struct topic topic_open(struct diagnosis *diagnosis, const char *name) {
    return (struct topic){diagnosis, name,
                          g_tree_new_full(compare_texts, NULL, g_free, finding_free)};
}

MUSTER_PRINTF(4)
static void add_finding(struct topic *topic, enum verdict verdict, const char *host,
                        const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);
    struct finding *finding = g_tree_lookup(topic->findings, text);
    if (!finding) {
        finding = g_new(struct finding, 1);
        *finding = (struct finding){verdict, g_string_new(host)};
        g_tree_insert(topic->findings, g_steal_pointer(&text), finding);
    } else if (finding->host_count < NAMES_SHOWN) {
        g_string_append_printf(finding->hosts, ", %s", host);
    }
    finding->host_count++;
}

static gboolean note_finding(void *text, void *value, void *self) {
    struct finding *finding = value;
    const struct topic *topic = self;
    if (finding->host_count > NAMES_SHOWN)
        g_string_append_printf(finding->hosts, " and %d more", finding->host_count - NAMES_SHOWN);
    diagnosis_note(topic->diagnosis, finding->verdict, topic->name, "%s: %s", finding->hosts->str,
                   (const char *)text);
    return FALSE;
}

/* Prints the findings, or else the line that says all is well. */
MUSTER_PRINTF(2) static void topic_close(struct topic *topic, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *all_clear = g_strdup_vprintf(format, args);
    va_end(args);
    if (g_tree_nnodes(topic->findings) == 0)
        diagnosis_note(topic->diagnosis, VERDICT_OK, topic->name, "%s", all_clear);
    g_tree_foreach(topic->findings, note_finding, topic);
    g_tree_unref(topic->findings);
}

static void check_host_state(struct topic *topic, const json_t *host) {
    static const struct {
        const char *state;
        enum verdict verdict;
        const char *remedy;
    } rows[] = {
        {"lost", VERDICT_PROBLEM, "start the agent again, or 'muster forget' the host"},
        {"unhealthy", VERDICT_PROBLEM, "fix that, then 'muster undrain' the host"},
        {"absent", VERDICT_WARNING, "start an agent there"},
        {"unlisted", VERDICT_WARNING, "add the agent's --name or address to the --discovery list"},
        {"drained", VERDICT_WARNING,
         "'muster undrain' returns a host to work, unless it is preempted"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        if (g_str_equal(text_at(host, "state"), rows[i].state))
            add_finding(topic, rows[i].verdict, text_at(host, "name"), "%s (%s); %s", rows[i].state,
                        text_at(host, "reason"), rows[i].remedy);
}

static void check_hosts(struct diagnosis *diagnosis, const json_t *status, const json_t *facts) {
    struct topic topic = topic_open(diagnosis, "hosts");
    FOR_EACH_IN (host, status, "hosts")
        check_host_state(&topic, host);
    FOR_EACH_IN (agent, facts, "agents")
        if (is_true_at(agent, "is_silent"))
            add_finding(
                &topic, VERDICT_PROBLEM, text_at(agent, "name"),
                "the agent did not answer in time; see whether it is stopped, overloaded or "
                "cut off, or raise --timeout");
    int count = length_at(facts, "agents");
    if (count == 0)
        add_finding(&topic, VERDICT_PROBLEM, "the pool",
                    "no agent is connected; run 'muster agent' on each host");
    topic_close(&topic, "%d agent%s answered", count, plural(count));
}

static void check_versions(struct diagnosis *diagnosis, const json_t *facts) {
    struct topic topic = topic_open(diagnosis, "versions");
    const char *head = text_at(facts, "version");
#define MISMATCH "muster %s, but the coordinator is %s; upgrade the older one"
    if (!g_str_equal(head, MUSTER_VERSION))
        add_finding(&topic, VERDICT_WARNING, "this command", MISMATCH, MUSTER_VERSION, head);
    FOR_EACH_IN (agent, facts, "agents") {
        const char *version = text_at(agent, "version");
        if (*version && !g_str_equal(version, head))
            add_finding(&topic, VERDICT_WARNING, text_at(agent, "name"), MISMATCH, version, head);
    }
    topic_close(&topic, "muster %s throughout", head);
}

static void check_probe(struct topic *topic, const char *caller, const json_t *probe) {
    const char *host = text_at(probe, "host"), *source = text_at(probe, "source");
    if (*text_at(probe, "error"))
        add_finding(topic, VERDICT_PROBLEM, caller,
                    "cannot reach %s at %s (%s); allow TCP on all ports between the hosts, or give "
                    "%s's agent another --advertise-addr",
                    host, text_at(probe, "address"), text_at(probe, "error"), host);
    else if (!is_true_at(probe, "source_is_known"))
        add_finding(
            topic, VERDICT_PROBLEM, host,
            "a job's store here would refuse %s, which calls from %s; start these agents with "
            "--store-allow %s, or %s's with --advertise-addr %s",
            caller, source, source, caller, source);
}

static void check_network(struct diagnosis *diagnosis, const json_t *facts) {
    struct topic topic = topic_open(diagnosis, "network");
    int count = 0;
    FOR_EACH_IN (agent, facts, "agents") {
        const char *name = text_at(agent, "name");
        if (*text_at(agent, "listen_error"))
            add_finding(&topic, VERDICT_PROBLEM, name, "%s; check the agent's --advertise-addr",
                        text_at(agent, "listen_error"));
        count += length_at(agent, "probes");
        FOR_EACH_IN (probe, agent, "probes")
            check_probe(&topic, name, probe);
    }
    if (count == 0)
        topic_close(&topic, "nothing to try, with fewer than two hosts answering");
    else
        topic_close(&topic, "all %d connections between hosts worked", count);
}

static void check_transfers(struct diagnosis *diagnosis, const json_t *facts) {
    struct topic topic = topic_open(diagnosis, "transfers");
    long long slowest = 0, fastest = 0;
    int ports = 0;
    FOR_EACH_IN (agent, facts, "agents") {
        const json_t *found = json_object_get(agent, "transfers");
        const char *name = text_at(agent, "name");
        ports += *text_at(found, "endpoint") != '\0';
        if (*text_at(found, "error"))
            add_finding(&topic, VERDICT_WARNING, name,
                        "its transfer port, %s, cannot be reached (%s), so commits in memory have "
                        "no copy there, and a lost host sends its job back to the disk; open that "
                        "port, or give the agent another with --transfer-listen",
                        text_at(found, "endpoint"), text_at(found, "error"));
        if (*text_at(found, "slowness"))
            add_finding(&topic, VERDICT_PROBLEM, name,
                        "%s; check its interface, cable and switch port",
                        text_at(found, "slowness"));
        long long rate = number_at(found, "bytes_per_second");
        slowest = rate && (!slowest || rate < slowest) ? rate : slowest;
        fastest = MAX(fastest, rate);
    }
    if (fastest)
        topic_close(&topic, "hosts send each other %.0f to %.0f MB/s", (double)slowest / 1e6,
                    (double)fastest / 1e6);
    else
        topic_close(&topic, "%d agent%s a transfer port; no link between machines was measured",
                    ports, ports == 1 ? " has" : "s have");
}

static void add_driver_problem(struct topic *topic, const char *host, const char *problem) {
    add_finding(topic, VERDICT_PROBLEM, host,
                "%s; restart the agent once nvidia-smi shows its GPUs", problem);
}

static void add_gpu_fault(struct topic *topic, const char *host, const char *gpu,
                          const char *fault) {
    add_finding(topic, VERDICT_PROBLEM, host,
                "GPU %s is out of use: %s; fix or replace it, then 'muster undrain' the host", gpu,
                fault);
}

/* `model` is that of the pool's first GPU. */
static void check_gpus_of(struct topic *topic, const json_t *host, const char *model) {
    const char *name = text_at(host, "name"), *other_model = NULL;
    if (length_at(host, "gpus") == 0 && g_str_equal(text_at(host, "state"), "ready"))
        add_finding(
            topic, VERDICT_WARNING, name,
            "no GPUs, so only jobs with --gpus-per-rank 0 run here; if there should be some, "
            "check the driver and the agent's CUDA_VISIBLE_DEVICES");
    FOR_EACH_IN (gpu, host, "gpus") {
        if (*text_at(gpu, "fault"))
            add_gpu_fault(topic, name, text_at(gpu, "id"), text_at(gpu, "fault"));
        if (*model && *text_at(gpu, "model") && !g_str_equal(text_at(gpu, "model"), model))
            other_model = text_at(gpu, "model");
    }
    if (other_model)
        add_finding(topic, VERDICT_WARNING, name,
                    "%s in a pool that also has %s, and a job runs at its slowest GPU's pace; keep "
                    "them apart with --label and --same",
                    other_model, model);
}

static void check_gpus(struct diagnosis *diagnosis, const json_t *status, const json_t *facts) {
    struct topic topic = topic_open(diagnosis, "GPUs");
    FOR_EACH_IN (agent, facts, "agents")
        if (*text_at(agent, "gpu_problem"))
            add_driver_problem(&topic, text_at(agent, "name"), text_at(agent, "gpu_problem"));
    int count = 0;
    const char *model = "";
    FOR_EACH_IN (host, status, "hosts") {
        count += length_at(host, "gpus");
        FOR_EACH_IN (gpu, host, "gpus")
            model = *model ? model : text_at(gpu, "model");
    }
    if (count == 0) {
        topic_close(&topic, "none, so ranks run on CPUs");
        return;
    }
    FOR_EACH_IN (host, status, "hosts")
        check_gpus_of(&topic, host, model);
    topic_close(&topic, "%d, with no fault reported", count);
}

/* A rank has a connection to each other rank, and a store a few from each. */
static long long descriptors_for(long long ranks) {
    return BASE_DESCRIPTORS + 2 * ranks;
}

static void check_limit(struct topic *topic, const char *host, const char *holder, long long limit,
                        long long needed) {
    if (limit < needed)
        add_finding(topic, VERDICT_PROBLEM, host,
                    "%s may open %lld files, and may need %lld; raise 'ulimit -n' (systemd: "
                    "LimitNOFILE) before starting muster there",
                    holder, limit, needed);
}

static void check_descriptors(struct diagnosis *diagnosis, const json_t *status,
                              const json_t *facts) {
    struct topic topic = topic_open(diagnosis, "descriptors");
    long long slots = 0;
    FOR_EACH_IN (host, status, "hosts")
        slots += number_at(host, "slots");
    check_limit(&topic, "the head node", "the coordinator", number_at(facts, "descriptors"),
                BASE_DESCRIPTORS + length_at(status, "hosts"));
    FOR_EACH_IN (agent, facts, "agents")
        if (json_object_get(agent, "rank_descriptors"))
            check_limit(&topic, text_at(agent, "name"), "a rank",
                        number_at(agent, "rank_descriptors"), descriptors_for(slots));
    topic_close(&topic, "enough for a job of %lld rank%s", slots, plural(slots));
}

static void check_waits(struct topic *topic, const char *host, const json_t *found,
                        const char *what_waits) {
    long long disk_ms = number_at(found, "disk_wait"), stderr_ms = number_at(found, "stderr_wait");
    if (disk_ms >= SLOW_MS)
        add_finding(topic, disk_ms >= VERY_SLOW_MS ? VERDICT_PROBLEM : VERDICT_WARNING, host,
                    "the disk is slow: a write has waited %s, and %s wait with it; put the "
                    "--state-dir on a local disk",
                    duration_format(disk_ms).text, what_waits);
    if (stderr_ms >= SLOW_MS)
        add_finding(topic, stderr_ms >= VERY_SLOW_MS ? VERDICT_PROBLEM : VERDICT_WARNING, host,
                    "stderr is blocked: a line has waited %s, and later ones may be dropped; check "
                    "whatever reads it, or send it to a local file",
                    duration_format(stderr_ms).text);
}

static void check_disks(struct diagnosis *diagnosis, const json_t *status, const json_t *facts) {
    static const char head[] = "the coordinator";
    const json_t *storage = json_object_get(facts, "storage");
    if (!storage)
        return;
    struct topic topic = topic_open(diagnosis, "disks");
    long long used = number_at(storage, "used"), limit = number_at(storage, "limit");
    if (*text_at(status, "journal_failure"))
        add_finding(&topic, VERDICT_PROBLEM, head,
                    "%s, so it takes no new job; make room there, as with 'muster rm'",
                    text_at(status, "journal_failure"));
    else if (is_true_at(storage, "disk_is_short"))
        add_finding(
            &topic, VERDICT_WARNING, head,
            "the disk of its --state-dir is nearly full, so new output replaces the oldest; "
            "make room there");
    if (used > limit)
        add_finding(&topic, VERDICT_WARNING, head,
                    "its --state-dir holds %s, over its limit of %s, and only logs are removed; "
                    "raise --max-state-size",
                    size_format(used).text, size_format(limit).text);
    check_waits(&topic, head, storage, "starts and logs");
    FOR_EACH_IN (agent, facts, "agents")
        check_waits(&topic, text_at(agent, "name"), json_object_get(agent, "resources"),
                    "notice files");
    topic_close(&topic, "the coordinator's state takes %s of %s, and writes keep up",
                size_format(used).text, size_format(limit).text);
}

static void check_memory_of(struct topic *topic, const char *host, struct resources found) {
    if (found.shm.size > 0 && found.shm.size < SHM_WANTED_BYTES)
        add_finding(topic, VERDICT_WARNING, host,
                    "/dev/shm has only %s, and data loaders and NCCL fail when it fills; give it "
                    "%s or more (Docker: --shm-size; Kubernetes: an emptyDir of medium Memory)",
                    size_format(found.shm.size).text, size_format(SHM_WANTED_BYTES).text);
    else if (found.shm.size > 0 && found.shm.free < MIN(SHM_WANTED_BYTES, found.shm.size / 10))
        add_finding(topic, VERDICT_WARNING, host,
                    "/dev/shm has only %s free of %s; remove what ended programs have left there",
                    size_format(found.shm.free).text, size_format(found.shm.size).text);
    if (found.lockable_bytes < (found.has_rdma ? LOCKED_FOR_RDMA_BYTES : LOCKED_WANTED_BYTES))
        add_finding(topic, found.has_rdma ? VERDICT_PROBLEM : VERDICT_WARNING, host,
                    "a rank may have only %s of locked memory, too little for InfiniBand or RoCE; "
                    "set 'ulimit -l unlimited' (systemd: LimitMEMLOCK=infinity) before starting "
                    "muster there",
                    size_format(found.lockable_bytes).text);
}

static void check_memory(struct diagnosis *diagnosis, const json_t *facts) {
    struct topic topic = topic_open(diagnosis, "memory");
    int count = 0;
    FOR_EACH_IN (agent, facts, "agents") {
        const json_t *found = json_object_get(agent, "resources");
        count += found != NULL;
        if (found)
            check_memory_of(
                &topic, text_at(agent, "name"),
                (struct resources){{number_at(found, "shm_size"), number_at(found, "shm_free")},
                                   number_at(found, "lockable"),
                                   is_true_at(found, "has_rdma")});
    }
    topic_close(&topic, "enough /dev/shm and locked memory on the %d host%s that reported them",
                count, plural(count));
}

void diagnose_pool(struct diagnosis *diagnosis, const json_t *status, const json_t *facts) {
    check_hosts(diagnosis, status, facts);
    check_versions(diagnosis, facts);
    check_network(diagnosis, facts);
    check_transfers(diagnosis, facts);
    check_gpus(diagnosis, status, facts);
    check_descriptors(diagnosis, status, facts);
    check_memory(diagnosis, facts);
    check_disks(diagnosis, status, facts);
}

static double best_flops(const json_t *timings, const char *model) {
    long long best = 0;
    for (size_t i = 0; i < json_array_size(timings); i++)
        if (g_str_equal(text_at(json_array_get(timings, i), "model"), model))
            best = MAX(best, number_at(json_array_get(timings, i), "flops"));
    return (double)best;
}

void diagnose_timings(struct diagnosis *diagnosis, const json_t *timings) {
    size_t count = json_array_size(timings);
    if (count == 0) {
        diagnosis_note(diagnosis, VERDICT_WARNING, "products",
                       "no host is idle, so none was timed");
        return;
    }
    struct topic topic = topic_open(diagnosis, "products");
    double least = G_MAXDOUBLE, most = 0, best = 0;
    long long rate = G_MAXINT64;
    const char *model = NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *timing = json_array_get(timings, i);
        double flops = (double)number_at(timing, "flops");
        if (g_strcmp0(model, text_at(timing, "model")) != 0)
            best = best_flops(timings, model = text_at(timing, "model"));
        if (flops < SLOW_SHARE * best)
            add_finding(&topic, VERDICT_WARNING, text_at(timing, "host"),
                        "local rank %lld does %.3g TFLOP/s, where another %s does %.3g; check its "
                        "cooling, its power limit and whatever else uses it",
                        number_at(timing, "local_rank"), flops / 1e12, model, best / 1e12);
        least = MIN(least, flops);
        most = MAX(most, flops);
        rate = MIN(rate, number_at(timing, "bytes_per_second"));
    }
    topic_close(&topic, "%.3g to %.3g TFLOP/s on %zu rank%s", least / 1e12, most / 1e12, count,
                plural((long long)count));
    if (count > 1)
        diagnosis_note(diagnosis, VERDICT_OK, "all-reduce", "%.3g GB/s among %zu ranks on %s",
                       (double)rate / 1e9, count, text_at(json_array_get(timings, 0), "backend"));
}

void diagnose_this_machine(struct diagnosis *diagnosis) {
    static const char here[] = "this machine";
    struct muster_error err;
    struct topic topic = topic_open(diagnosis, "GPUs");
    struct gpus *gpus = gpus_probe(NULL, g_getenv("CUDA_VISIBLE_DEVICES"), &err);
    if (!gpus)
        add_finding(&topic, VERDICT_PROBLEM, here, "%s", err.message);
    else if (gpus_problem(gpus))
        add_driver_problem(&topic, here, gpus_problem(gpus));
    int count = gpus ? (int)gpus_count(gpus) : 0;
    for (int i = 0; i < count; i++)
        if (gpus_at(gpus, i)->fault)
            add_gpu_fault(&topic, here, gpus_at(gpus, i)->id, gpus_at(gpus, i)->fault);
    topic_close(&topic, "%d on this machine", count);
    gpus_free(gpus);

    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    int slots = count ?: limits_cpu_count("/");
    topic = topic_open(diagnosis, "descriptors");
    check_limit(&topic, here, "a rank", (long long)MIN(limit.rlim_cur, INT32_MAX),
                descriptors_for(slots));
    topic_close(&topic, "enough for this machine's %d slot%s", slots, plural(slots));

    topic = topic_open(diagnosis, "memory");
    check_memory_of(&topic, here, resources_read());
    topic_close(&topic, "enough /dev/shm and locked memory");
}
