#include "coordinator/core/health/blame.h"

#include <signal.h>

#include "common/each.h"
#include "common/lost_peer.h"
#include "common/signal_name.h"
#include "common/text.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/failure.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/rank.h"

#define QUOTE_MAX_CHARACTERS 200
#define TRACEBACK_OPENING "Traceback (most recent call last)"

struct suspect {
    const struct node *node;
    const struct rank *rank; /* NULL if it is the host as a whole. */
    enum evidence evidence;
};

static bool says_any(const char *message, const char *const *phrases, size_t count) {
    for (size_t i = 0; message && i < count; i++)
        if (strstr(message, phrases[i]))
            return true;
    return false;
}

bool node_has_timed_out(const struct node *node) {
    static const char *const phrases[] = {
        "Timed out waiting",
        "timeout caused pair closure",
        "collective operation timeout",
        "collective timeout from another rank",
    };
    return node->summary.evidence == EVIDENCE_VICTIM &&
           says_any(node->ranks[node->summary.suspect].message, phrases, G_N_ELEMENTS(phrases));
}

/* How CUDA tells a program of the XIDs that its own kernels cause. They would on any host. */
static bool says_kernel_has_bug(const char *message) {
    static const char *const phrases[] = {
        "an illegal memory access was encountered",
        "an illegal instruction was encountered",
        "device-side assert triggered",
        "CUDA error: misaligned address",
    };
    return says_any(message, phrases, G_N_ELEMENTS(phrases));
}

static enum evidence rank_evidence(const struct rank *rank) {
    if (rank->state == RANK_NOT_SPAWNED)
        return EVIDENCE_SPAWN;
    if (rank->state != RANK_EXITED || (!rank->exit_code && !rank->signo))
        return EVIDENCE_NONE;
    bool was_killed = rank->signo == SIGKILL && !rank->by_our_signal;
    if (rank->after_notice && !rank->had_raised && !was_killed)
        return EVIDENCE_NONE;
    if (!was_killed && (rank->lost_peer || error_says_lost_peer(rank->message, ERROR_IN_OUTPUT)))
        return EVIDENCE_VICTIM;
    if (rank->after_notice)
        return EVIDENCE_INTERRUPTED;
    return rank->signo ? EVIDENCE_SIGNAL : EVIDENCE_OWN_ERROR;
}

static bool outweighs(const struct suspect *a, const struct suspect *b) {
    if (a->evidence != b->evidence)
        return a->evidence > b->evidence;
    return a->rank && b->rank && a->rank->exit_order < b->rank->exit_order;
}

void node_sum_up(struct node *node) {
    struct rank_summary summary = {0};
    struct suspect prime = {node, NULL, EVIDENCE_NONE};
    for (int i = 0; i < node->size; i++) {
        const struct rank *rank = &node->ranks[i];
        summary.starting += rank->state == RANK_STARTING;
        summary.running += rank->state == RANK_RUNNING;
        summary.finished += rank_has_finished(rank);
        summary.had_notice |= rank->after_notice;
        struct suspect suspect = {node, rank, rank_evidence(rank)};
        if (outweighs(&suspect, &prime)) {
            prime = suspect;
            summary.evidence = suspect.evidence;
            summary.suspect = i;
        }
    }
    node->summary = summary;
}

static struct suspect prime_suspect_of(const struct node *node) {
    g_assert(node->ranks);
    if (node->loss)
        return (struct suspect){node, NULL, EVIDENCE_HOST_LOST};
    if (node->hardware_fault)
        return (struct suspect){node, NULL, EVIDENCE_HARDWARE};
    if (node->hang)
        return (struct suspect){node, &node->ranks[node->hung_rank], EVIDENCE_HANG};
    const struct rank_summary *summary = &node->summary;
    return (struct suspect){node, summary->evidence ? &node->ranks[summary->suspect] : NULL,
                            summary->evidence};
}

enum evidence node_evidence(const struct node *node) {
    return prime_suspect_of(node).evidence;
}

static struct suspect find_fatal_exit(const struct generation *generation, int code) {
    if (!code)
        return (struct suspect){0};
    FOR_EACH (struct node, node, generation->nodes)
        for (const struct rank *rank = node->ranks; rank < node->ranks + node->size; rank++)
            if (rank->state == RANK_EXITED && !rank->is_alive && rank->exit_code == code)
                return (struct suspect){node, rank, EVIDENCE_OWN_ERROR};
    return (struct suspect){0};
}

/* The line that names the error: in a Python traceback the first that is not indented, or NULL. */
static char *traceback_error(const char *message) {
    const char *traceback = g_strrstr(message, TRACEBACK_OPENING);
    g_auto(GStrv) lines = g_strsplit(traceback ?: "", "\n", -1);
    for (guint i = 1; traceback && lines[i]; i++)
        if (g_ascii_isgraph(*lines[i]))
            return g_strdup(lines[i]);
    return NULL;
}

static char *quote_error(const char *message) {
    g_autofree char *line = traceback_error(message) ?: text_last_line(message);
    char *quote = text_one_line(line);
    if (g_utf8_strlen(quote, -1) > QUOTE_MAX_CHARACTERS)
        memcpy(g_utf8_offset_to_pointer(quote, QUOTE_MAX_CHARACTERS - 3), "...", sizeof "...");
    return quote;
}

/* A signal from outside, or a crash, comes without a word, so the last line is about something
 * else. So is one of PyTorch's warnings, which start like "[W0131 12:00:00". */
static bool explains_end(const char *quote, const struct failure *failure) {
    bool is_warning = g_str_has_prefix(quote, "[W") && g_ascii_isdigit(quote[2]);
    return *quote && !is_warning && failure->kind != FAILURE_OOM &&
           (!failure->signo || failure->signo == SIGABRT);
}

/* A rank that runs out of data before the others leaves them in a collective. */
static void append_lost_peer(GString *summary, const struct generation *generation) {
    FOR_EACH (struct node, node, generation->nodes) {
        for (int i = 0; i < node->size; i++) {
            if (rank_has_finished(&node->ranks[i])) {
                g_string_append_printf(summary, ", having lost a peer; rank %d on %s had exited 0",
                                       node->first_rank + i, node->host);
                return;
            }
        }
    }
    g_string_append(summary, ", having lost a peer; no rank or host shows why");
}

static bool died_of_muster_signal(const struct generation *generation, const struct rank *rank) {
    return rank && rank->signo > 0 && rank->signo <= 64 &&
           generation->signals_sent >> (rank->signo - 1) & 1;
}

static void describe_rank(struct failure *failure, const struct generation *generation,
                          const struct suspect *suspect, int hosts_alike) {
    const struct rank *rank = suspect->rank;
    bool was_signalled = rank->signo && !rank->by_our_signal;
    failure->kind = rank->out_of_memory ? FAILURE_OOM
                    : was_signalled     ? FAILURE_SIGNAL
                                        : FAILURE_EXIT;
    failure->rank = suspect->node->first_rank + (int)(rank - suspect->node->ranks);
    failure->exit_code = rank->exit_code;
    failure->signo = was_signalled ? rank->signo : 0;
    failure->message = g_strdup(rank->message ?: "");
    GString *summary = g_string_new(NULL);
    g_string_printf(summary, "rank %d on %s ", failure->rank, failure->host);
    if (rank->out_of_memory)
        g_string_append(summary, "ran out of memory, and the kernel killed it");
    else if (was_signalled)
        g_string_append_printf(summary, "was killed by %s, %s", signal_format(rank->signo).text,
                               died_of_muster_signal(generation, rank)
                                   ? "from 'muster signal'"
                                   : "which muster did not send");
    else if (rank->signo || rank->is_alive)
        g_string_append(summary, "raised an error");
    else
        g_string_append_printf(summary, "exited with code %d", rank->exit_code);
    g_autofree char *quote = quote_error(failure->message);
    if (explains_end(quote, failure))
        g_string_append_printf(summary, " (%s)", quote);
    if (suspect->evidence == EVIDENCE_VICTIM)
        append_lost_peer(summary, generation);
    else if (hosts_alike > 1)
        g_string_append_printf(summary, ", and ranks failed on %d hosts in all", hosts_alike);
    failure->summary = g_string_free(summary, FALSE);
}

static void describe_hang(struct failure *failure, const struct node *node) {
    failure->kind = FAILURE_HANG;
    failure->rank = node->first_rank + node->hung_rank;
    failure->message = g_strdup(node->ranks[node->hung_rank].message ?: "");
    failure->summary =
        g_strdup_printf("rank %d on %s hung: %s", failure->rank, node->host, node->hang);
}

static void describe_host(struct failure *failure, const struct suspect *suspect) {
    const struct node *node = suspect->node;
    if (suspect->evidence == EVIDENCE_HOST_LOST) {
        failure->kind = FAILURE_HOST_LOST;
        failure->summary = g_strdup_printf("host %s %s", node->host, node->loss);
    } else {
        failure->kind = FAILURE_HARDWARE;
        failure->summary =
            g_strdup_printf("host %s had a hardware fault on %s", node->host, node->hardware_fault);
    }
    failure->message = g_strdup(failure->summary);
}

static GArray *list_victims(const struct generation *generation, const struct suspect *culprit) {
    GArray *victims = g_array_new(FALSE, FALSE, sizeof(int));
    FOR_EACH (struct node, node, generation->nodes) {
        bool is_plain = node->summary.evidence <= EVIDENCE_VICTIM && !node->summary.finished;
        for (int i = 0; i < node->size; i++) {
            const struct rank *rank = &node->ranks[i];
            bool is_culprit = culprit->rank ? rank == culprit->rank : node == culprit->node;
            bool is_spared =
                !is_plain && (rank_has_finished(rank) ||
                              (culprit->rank && rank_evidence(rank) > EVIDENCE_VICTIM));
            int number = node->first_rank + i;
            if (!is_culprit && !is_spared)
                g_array_append_val(victims, number);
        }
    }
    return victims;
}

/* It was stopped before its traceback had named the error, which may well be a lost peer. */
static bool was_cut_short(const struct suspect *suspect) {
    const char *message = suspect->evidence == EVIDENCE_INTERRUPTED ? suspect->rank->message : NULL;
    if (!message || !strstr(message, TRACEBACK_OPENING))
        return false;
    g_autofree char *error = traceback_error(message);
    return !error;
}

/* How many hosts have evidence that is as good as the culprit's. Ranks that were stopped after
 * a traceback of their own count as having that error. */
static int count_hosts_alike(const struct generation *generation, enum evidence evidence) {
    enum evidence least = evidence == EVIDENCE_OWN_ERROR ? EVIDENCE_INTERRUPTED : evidence;
    int count = 0;
    FOR_EACH (struct node, node, generation->nodes) {
        struct suspect suspect = prime_suspect_of(node);
        count += suspect.evidence >= least && !was_cut_short(&suspect);
    }
    return count;
}

static struct failure blame_awaited(const struct generation *generation) {
    const struct awaited *awaited = &generation->awaited;
    const struct node *node = awaited->node;
    int local_rank = awaited->rank - node->first_rank;
    return (struct failure){
        .kind = FAILURE_HANG,
        .rank = awaited->rank,
        .host = g_strdup(node->host),
        .blames_host = !awaited->is_guess && !awaited->is_at_work && !node->is_blameless,
        .summary = g_strdup_printf(
            "rank %d on %s hung: its peers timed out waiting for it in a "
            "collective%s",
            awaited->rank, node->host,
            awaited->is_guess ? "; other ranks look alike, so this one is a guess" : ""),
        .message = g_strdup(awaited->stack ?: ""),
        .victims = list_victims(generation, &(struct suspect){node, &node->ranks[local_rank]}),
    };
}

struct failure blame_spawn(const char *host, const struct spawn_error *error) {
    const char *message = error && error->message ? error->message : "a rank could not be started";
    return (struct failure){
        .kind = FAILURE_SPAWN,
        .rank = -1,
        .host = g_strdup(host),
        .exit_code = error ? error->exit_code : 0,
        .summary = g_strdup_printf("on host %s, %s", host, message),
        .message = g_strdup(message),
    };
}

struct failure blame_generation(const struct generation *generation, int fatal_exit_code) {
    struct suspect culprit = find_fatal_exit(generation, fatal_exit_code);
    bool is_fatal = culprit.node;
    FOR_EACH (struct node, node, generation->nodes) {
        struct suspect suspect = prime_suspect_of(node);
        if (!is_fatal && outweighs(&suspect, &culprit))
            culprit = suspect;
    }
    /* A planned stop reaches the hosts one by one, and upsets the ranks that hear of it last. */
    const struct node *node = culprit.node;
    if (!node || (generation->stop_is_planned && culprit.evidence <= EVIDENCE_INTERRUPTED))
        return (struct failure){0};
    if (generation->awaited.has_timed_out && culprit.evidence <= EVIDENCE_INTERRUPTED)
        return blame_awaited(generation);
    if (culprit.evidence == EVIDENCE_SPAWN)
        return blame_spawn(node->host, node->allocation ? &node->allocation->spawn_error : NULL);
    int hosts_alike = count_hosts_alike(generation, culprit.evidence);
    bool is_jobs_bug =
        is_fatal || hosts_alike > 1 || (culprit.rank && says_kernel_has_bug(culprit.rank->message));
    struct failure failure = {
        .rank = -1,
        .host = g_strdup(node->host),
        .blames_host = !is_jobs_bug && culprit.evidence > EVIDENCE_VICTIM && !node->is_blameless &&
                       !died_of_muster_signal(generation, culprit.rank),
        .victims = list_victims(generation, &culprit),
    };
    if (culprit.evidence == EVIDENCE_HANG)
        describe_hang(&failure, node);
    else if (culprit.rank)
        describe_rank(&failure, generation, &culprit, hosts_alike);
    else
        describe_host(&failure, &culprit);
    return failure;
}
