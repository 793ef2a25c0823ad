#include "compat/horovod/tuning.h"

#include <errno.h>
#include <glib.h>

enum form { ON, OFF, COUNT, MEGABYTES, NUMBER, FRACTION, LEVEL, PATH };

static const struct knob {
    const char *flag;
    enum form form;
    const char *variable;
    const char *needs; /* A flag without which this one is ignored. */
} knobs[] = {
    {"gloo-timeout-seconds", COUNT, "HOROVOD_GLOO_TIMEOUT_SECONDS"},
    {"fusion-threshold-mb", MEGABYTES, "HOROVOD_FUSION_THRESHOLD"},
    {"cycle-time-ms", NUMBER, "HOROVOD_CYCLE_TIME"},
    {"cache-capacity", COUNT, "HOROVOD_CACHE_CAPACITY"},
    {"hierarchical-allreduce", ON, "HOROVOD_HIERARCHICAL_ALLREDUCE"},
    {"no-hierarchical-allreduce", OFF, "HOROVOD_HIERARCHICAL_ALLREDUCE"},
    {"hierarchical-allgather", ON, "HOROVOD_HIERARCHICAL_ALLGATHER"},
    {"no-hierarchical-allgather", OFF, "HOROVOD_HIERARCHICAL_ALLGATHER"},
    {"torus-allreduce", ON, "HOROVOD_TORUS_ALLREDUCE"},
    {"no-torus-allreduce", OFF, "HOROVOD_TORUS_ALLREDUCE"},
    {"autotune", ON, "HOROVOD_AUTOTUNE"},
    {"no-autotune", OFF, "HOROVOD_AUTOTUNE", "autotune"},
    {"autotune-log-file", PATH, "HOROVOD_AUTOTUNE_LOG", "autotune"},
    {"autotune-warmup-samples", COUNT, "HOROVOD_AUTOTUNE_WARMUP_SAMPLES", "autotune"},
    {"autotune-steps-per-sample", COUNT, "HOROVOD_AUTOTUNE_STEPS_PER_SAMPLE", "autotune"},
    {"autotune-bayes-opt-max-samples", COUNT, "HOROVOD_AUTOTUNE_BAYES_OPT_MAX_SAMPLES", "autotune"},
    {"autotune-gaussian-process-noise", FRACTION, "HOROVOD_AUTOTUNE_GAUSSIAN_PROCESS_NOISE",
     "autotune"},
    {"timeline-filename", PATH, "HOROVOD_TIMELINE"},
    {"timeline-mark-cycles", ON, "HOROVOD_TIMELINE_MARK_CYCLES", "timeline-filename"},
    {"no-timeline-mark-cycles", OFF, "HOROVOD_TIMELINE_MARK_CYCLES", "timeline-filename"},
    {"no-stall-check", ON, "HOROVOD_STALL_CHECK_DISABLE"},
    {"stall-check", OFF, "HOROVOD_STALL_CHECK_DISABLE"},
    {"stall-check-warning-time-seconds", COUNT, "HOROVOD_STALL_CHECK_TIME_SECONDS"},
    {"stall-check-shutdown-time-seconds", COUNT, "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS"},
    {"mpi-threads-disable", ON, "HOROVOD_MPI_THREADS_DISABLE"},
    {"no-mpi-threads-disable", OFF, "HOROVOD_MPI_THREADS_DISABLE"},
    {"num-nccl-streams", COUNT, "HOROVOD_NUM_NCCL_STREAMS"},
    {"tcp", ON, "NCCL_IB_DISABLE"},
    {"thread-affinity", COUNT, "HOROVOD_THREAD_AFFINITY"},
    {"log-level", LEVEL, "HOROVOD_LOG_LEVEL"},
    {"log-without-timestamp", ON, "HOROVOD_LOG_HIDE_TIME"},
    {"log-hide-timestamp", ON, "HOROVOD_LOG_HIDE_TIME"},
    {"log-with-timestamp", OFF, "HOROVOD_LOG_HIDE_TIME"},
    {"no-log-hide-timestamp", OFF, "HOROVOD_LOG_HIDE_TIME"},
};

#define KNOB_COUNT G_N_ELEMENTS(knobs)

static struct {
    bool is_set;
    const char *text;
    char help[64];
} given[KNOB_COUNT];

const struct flag *tuning_flags(void) {
    static const char *const placeholders[] = {
        [COUNT] = "N",    [MEGABYTES] = "N", [NUMBER] = "X",
        [FRACTION] = "X", [LEVEL] = "LEVEL", [PATH] = "FILE"};
    static struct flag flags[KNOB_COUNT + 1];
    for (size_t i = 0; i < KNOB_COUNT; i++) {
        enum form form = knobs[i].form;
        g_snprintf(given[i].help, sizeof given[i].help, "Sets %s%s", knobs[i].variable,
                   form == OFF ? "=0" : "");
        flags[i] = form <= OFF ? (struct flag){knobs[i].flag, FLAG_SWITCH, &given[i].is_set}
                               : (struct flag){knobs[i].flag, FLAG_TEXT, &given[i].text};
        flags[i].placeholder = placeholders[form];
        flags[i].help = given[i].help;
    }
    return flags;
}

static bool was_given(const char *flag) {
    for (size_t i = 0; i < KNOB_COUNT; i++)
        if (g_str_equal(knobs[i].flag, flag))
            return given[i].is_set || given[i].text;
    return false;
}

static char *value_of(enum form form, const char *text, struct muster_error *err) {
    static const char *const levels[] = {"TRACE", "DEBUG", "INFO", "WARNING",
                                         "ERROR", "FATAL", NULL};
    int count;
    char *end;
    switch (form) {
    case ON:
    case OFF:
        return g_strdup(form == ON ? "1" : "0");
    case COUNT:
    case MEGABYTES:
        if (count_parse(text, 0, &count, err) < 0)
            return NULL;
        return g_strdup_printf("%lld", (long long)count << (form == MEGABYTES ? 20 : 0));
    case NUMBER:
    case FRACTION: {
        double number = g_ascii_strtod(text, &end);
        if (end > text && !*end && number >= 0 && number <= (form == NUMBER ? G_MAXINT : 1))
            return g_strdup(text);
        return muster_error_set(err, NULL, "'%s' is not a number from 0%s", text,
                                form == NUMBER ? "" : " to 1");
    }
    case LEVEL:
        if (!g_strv_contains(levels, text))
            return muster_error_set(
                err, NULL, "'%s' is not TRACE, DEBUG, INFO, WARNING, ERROR or FATAL", text);
        return g_strdup(text);
    default:
        return g_strdup(text);
    }
}

static const char *opposite_given(const struct knob *knob) {
    for (const struct knob *other = knobs; other < knob; other++)
        if (g_str_equal(other->variable, knob->variable) && other->form != knob->form &&
            was_given(other->flag))
            return other->flag;
    return NULL;
}

int tuning_apply(char ***env, struct muster_error *err) {
    for (size_t i = 0; i < KNOB_COUNT; i++) {
        const struct knob *knob = &knobs[i];
        if (!was_given(knob->flag))
            continue;
        if (opposite_given(knob))
            return muster_error_set(err, -EINVAL, "give either --%s or --%s", opposite_given(knob),
                                    knob->flag);
        g_autofree char *value = value_of(knob->form, given[i].text, err);
        if (!value)
            return muster_error_prefix(err, -EINVAL, "--%s", knob->flag);
        if (!knob->needs || was_given(knob->needs))
            *env = g_environ_setenv(*env, knob->variable, value, TRUE);
    }
    return 0;
}
