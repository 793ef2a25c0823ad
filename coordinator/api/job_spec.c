#include "coordinator/api/job_spec.h"

#include <errno.h>
#include <signal.h>

#include "common/arena.h"
#include "proto/bulk/code.h"

#define SPEC_MAX_BYTES (1 << 20)
#define NAME_MAX_CHARACTERS 200
#define PER_RANK_MAX 4096
#define PRELOAD_MAX_BYTES 4096
#define DEFAULT_BACKOFF_MIN_MS (2 * SECOND_MS)
#define DEFAULT_BACKOFF_MAX_MS (2 * MINUTE_MS)

static struct job_policy policy_without_labels(const Wire__JobSpec *spec) {
    return (struct job_policy){
        .min = spec->min,
        .max = spec->max,
        .multiple_of = spec->multiple_of,
        .whole_hosts = spec->whole_hosts,
        .cpus_per_rank = spec->cpus_per_rank,
        .gpus_per_rank = spec->gpus_per_rank,
        .reset_limit = spec->reset_limit,
        .max_failures = spec->max_failures,
        .fatal_exit_code = spec->fatal_exit_code,
        .elastic_timeout_ms = spec->elastic_timeout,
        .settle_ms = spec->settle,
        .grace_ms = spec->grace,
        .grace_holds_after_failure = spec->grace_holds_after_failure,
        .notice_signal = spec->notice_signal,
        .grow = spec->never_grows   ? GROW_NEVER
                : *spec->grow_after ? GROW_AFTER_WRITE
                                    : GROW_NOW,
        .blacklist_after = spec->blacklist_after,
        .cooldown_min_ms = spec->cooldown_min,
        .cooldown_max_ms = spec->cooldown_max,
        .backoff_min_ms = spec->backoff_min ? MAX(spec->backoff_min, 0) : DEFAULT_BACKOFF_MIN_MS,
        .backoff_max_ms = spec->backoff_min ? spec->backoff_max : DEFAULT_BACKOFF_MAX_MS,
        .priority = spec->priority,
        .is_preemptible = spec->is_preemptible,
        .time_limit_ms = spec->time_limit,
        .hang_timeout_ms = spec->hang_timeout,
        .startup_timeout_ms = spec->startup_timeout,
        .silence_timeout_ms = spec->silence_timeout,
        .preload = spec->no_preload ? PRELOAD_NONE
                   : *spec->preload ? PRELOAD_MODULES
                                    : PRELOAD_AUTO,
        .replaces_stragglers = spec->replaces_stragglers,
        .ranks_by_age = spec->horovod,
        .needs_survivor = spec->needs_survivor,
        .needs_cross_ranks = spec->horovod,
        .rendezvous = null_if_empty(spec->rendezvous),
        .ranks_are_fixed = *spec->rendezvous && spec->ranks_are_fixed,
    };
}

static bool durations_are_sane(const Wire__JobSpec *spec) {
    const int64_t all[] = {spec->elastic_timeout, spec->settle,       spec->grace,
                           spec->cooldown_max,    spec->hang_timeout, spec->startup_timeout,
                           spec->silence_timeout, spec->time_limit,   spec->backoff_max};
    for (size_t i = 0; i < G_N_ELEMENTS(all); i++)
        if (all[i] < 0 || all[i] > NEVER)
            return false;
    return true;
}

static bool names_modules(const char *text) {
    return strlen(text) <= PRELOAD_MAX_BYTES && g_utf8_validate(text, -1, NULL) &&
           g_regex_match_simple("^\\w+([.,]\\w+)*\\z", text, 0, 0);
}

static bool names_labels(char *const *keys, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!*keys[i] || strchr(keys[i], '=') || !g_utf8_validate(keys[i], -1, NULL))
            return false;
        for (size_t earlier = 0; earlier < i; earlier++)
            if (g_str_equal(keys[earlier], keys[i]))
                return false;
    }
    return true;
}

int job_spec_check(const Wire__JobSpec *spec, struct muster_error *err) {
    if (!spec || spec->n_argv == 0 || !*spec->argv[0])
        return muster_error_set(err, -EINVAL, "the job has no command; put one after '--'");
    if (protobuf_c_message_get_packed_size(&spec->base) > SPEC_MAX_BYTES)
        return muster_error_set(err, -EINVAL,
                                "the command and its environment exceed the limit of %d MiB; "
                                "pass large data in a file",
                                SPEC_MAX_BYTES >> 20);
    if (!g_utf8_validate(spec->name, -1, NULL) ||
        g_utf8_strlen(spec->name, -1) > NAME_MAX_CHARACTERS)
        return muster_error_set(err, -EINVAL, "--name must be UTF-8 text of at most %d characters",
                                NAME_MAX_CHARACTERS);
    if (*spec->name && !spec->name[strspn(spec->name, G_CSET_DIGITS)])
        return muster_error_set(err, -EINVAL, "--name %s could be taken for a job id; add a letter",
                                spec->name);
    if (*spec->preload && !names_modules(spec->preload))
        return muster_error_set(
            err, -EINVAL,
            "--preload takes names of Python modules, separated by commas without spaces, "
            "as in torch,numpy.random; or auto, or none");
    if (spec->n_topology > TOPOLOGY_LABELS_MAX || !names_labels(spec->topology, spec->n_topology))
        return muster_error_set(err, -EINVAL,
                                "--topology takes the keys of up to %d different labels, the "
                                "widest first, as in zone,rack",
                                TOPOLOGY_LABELS_MAX);
    if (*spec->code_id && (!code_id_is_valid(spec->code_id) || spec->code_size <= 0 ||
                           spec->code_size > CODE_ARCHIVE_MAX_BYTES))
        return muster_error_set(err, -EINVAL, "the job's archive has no id, or is too large");
    if (spec->fatal_exit_code < 0 || spec->fatal_exit_code > 255)
        return muster_error_set(err, -EINVAL, "--fatal-exit-code must be from 1 to 255");
    if (spec->cpus_per_rank > PER_RANK_MAX || spec->gpus_per_rank > PER_RANK_MAX)
        return muster_error_set(err, -EINVAL, "a rank may have at most %d CPUs and %d GPUs",
                                PER_RANK_MAX, PER_RANK_MAX);
    if (spec->notice_signal < 1 || spec->notice_signal >= NSIG || !durations_are_sane(spec))
        return muster_error_set(err, -EINVAL, "a signal or a duration is out of range");
    struct job_policy policy = policy_without_labels(spec);
    return job_policy_check(&policy, err);
}

struct job_policy job_spec_policy(const Wire__JobSpec *spec, GPtrArray *arena) {
    struct job_policy policy = policy_without_labels(spec);
    /* A dedicated job runs on the agents that bring it, whatever their labels. */
    if (policy.rendezvous)
        return policy;
    policy.required_labels = arena_list(arena, spec->required_labels, spec->n_required_labels);
    policy.same_labels = arena_list(arena, spec->same_labels, spec->n_same_labels);
    policy.topology_labels = arena_list(arena, spec->topology, spec->n_topology);
    return policy;
}

GBytes *job_spec_pack(const Wire__JobSpec *spec) {
    uint8_t *packed = g_malloc(wire__job_spec__get_packed_size(spec));
    return g_bytes_new_take(packed, wire__job_spec__pack(spec, packed));
}
