#include "compat/horovod/flags/tuning.h"

#include <errno.h>
#include <glib.h>

enum form { ON, OFF, COUNT, MEGABYTES, NUMBER, FRACTION, LEVEL, PATH };

/* What a flag's `value` points to. */
struct setting {
    union {
        bool is_set;
        const char *text;
    } given;
    enum form form;
    const char *variable;
    const char *needs; /* A flag without which this one is ignored. */
};

#define SETTING(form, variable, needs) (&(struct setting){{.text = NULL}, form, variable, needs})
#define SWITCH_ON(name, variable, needs)                                                           \
    { name, FLAG_SWITCH, SETTING(ON, variable, needs), NULL, "Sets " variable }
#define SWITCH_OFF(name, variable, needs)                                                          \
    { name, FLAG_SWITCH, SETTING(OFF, variable, needs), NULL, "Sets " variable "=0" }
#define VALUE(name, placeholder, form, variable, needs)                                            \
    { name, FLAG_TEXT, SETTING(form, variable, needs), placeholder, "Sets " variable }

const struct flag tuning_flags[] = {
    VALUE("gloo-timeout-seconds", "N", COUNT, "HOROVOD_GLOO_TIMEOUT_SECONDS", NULL),
    VALUE("fusion-threshold-mb", "N", MEGABYTES, "HOROVOD_FUSION_THRESHOLD", NULL),
    VALUE("cycle-time-ms", "X", NUMBER, "HOROVOD_CYCLE_TIME", NULL),
    VALUE("cache-capacity", "N", COUNT, "HOROVOD_CACHE_CAPACITY", NULL),
    SWITCH_ON("hierarchical-allreduce", "HOROVOD_HIERARCHICAL_ALLREDUCE", NULL),
    SWITCH_OFF("no-hierarchical-allreduce", "HOROVOD_HIERARCHICAL_ALLREDUCE", NULL),
    SWITCH_ON("hierarchical-allgather", "HOROVOD_HIERARCHICAL_ALLGATHER", NULL),
    SWITCH_OFF("no-hierarchical-allgather", "HOROVOD_HIERARCHICAL_ALLGATHER", NULL),
    SWITCH_ON("torus-allreduce", "HOROVOD_TORUS_ALLREDUCE", NULL),
    SWITCH_OFF("no-torus-allreduce", "HOROVOD_TORUS_ALLREDUCE", NULL),
    SWITCH_ON("autotune", "HOROVOD_AUTOTUNE", NULL),
    SWITCH_OFF("no-autotune", "HOROVOD_AUTOTUNE", "autotune"),
    VALUE("autotune-log-file", "FILE", PATH, "HOROVOD_AUTOTUNE_LOG", "autotune"),
    VALUE("autotune-warmup-samples", "N", COUNT, "HOROVOD_AUTOTUNE_WARMUP_SAMPLES", "autotune"),
    VALUE("autotune-steps-per-sample", "N", COUNT, "HOROVOD_AUTOTUNE_STEPS_PER_SAMPLE", "autotune"),
    VALUE("autotune-bayes-opt-max-samples", "N", COUNT, "HOROVOD_AUTOTUNE_BAYES_OPT_MAX_SAMPLES",
          "autotune"),
    VALUE("autotune-gaussian-process-noise", "X", FRACTION,
          "HOROVOD_AUTOTUNE_GAUSSIAN_PROCESS_NOISE", "autotune"),
    VALUE("timeline-filename", "FILE", PATH, "HOROVOD_TIMELINE", NULL),
    SWITCH_ON("timeline-mark-cycles", "HOROVOD_TIMELINE_MARK_CYCLES", "timeline-filename"),
    SWITCH_OFF("no-timeline-mark-cycles", "HOROVOD_TIMELINE_MARK_CYCLES", "timeline-filename"),
    SWITCH_ON("no-stall-check", "HOROVOD_STALL_CHECK_DISABLE", NULL),
    SWITCH_OFF("stall-check", "HOROVOD_STALL_CHECK_DISABLE", NULL),
    VALUE("stall-check-warning-time-seconds", "N", COUNT, "HOROVOD_STALL_CHECK_TIME_SECONDS", NULL),
    VALUE("stall-check-shutdown-time-seconds", "N", COUNT, "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS",
          NULL),
    SWITCH_ON("mpi-threads-disable", "HOROVOD_MPI_THREADS_DISABLE", NULL),
    SWITCH_OFF("no-mpi-threads-disable", "HOROVOD_MPI_THREADS_DISABLE", NULL),
    VALUE("num-nccl-streams", "N", COUNT, "HOROVOD_NUM_NCCL_STREAMS", NULL),
    SWITCH_ON("tcp", "NCCL_IB_DISABLE", NULL),
    VALUE("thread-affinity", "N", COUNT, "HOROVOD_THREAD_AFFINITY", NULL),
    VALUE("log-level", "LEVEL", LEVEL, "HOROVOD_LOG_LEVEL", NULL),
    SWITCH_ON("log-without-timestamp", "HOROVOD_LOG_HIDE_TIME", NULL),
    SWITCH_ON("log-hide-timestamp", "HOROVOD_LOG_HIDE_TIME", NULL),
    SWITCH_OFF("log-with-timestamp", "HOROVOD_LOG_HIDE_TIME", NULL),
    SWITCH_OFF("no-log-hide-timestamp", "HOROVOD_LOG_HIDE_TIME", NULL),
    {0},
};

static bool was_given(const struct flag *flag) {
    const struct setting *setting = flag->value;
    return flag->type == FLAG_SWITCH ? setting->given.is_set : setting->given.text != NULL;
}

static bool is_in_effect(const struct setting *setting) {
    for (const struct flag *flag = tuning_flags; setting->needs && flag->name; flag++)
        if (g_str_equal(flag->name, setting->needs))
            return was_given(flag);
    return true;
}

static char *value_of(const struct setting *setting, struct muster_error *err) {
    static const char *const levels[] = {"TRACE", "DEBUG", "INFO", "WARNING",
                                         "ERROR", "FATAL", NULL};
    enum form form = setting->form;
    if (form == ON || form == OFF)
        return g_strdup(form == ON ? "1" : "0");
    const char *text = setting->given.text;
    int count;
    char *end;
    switch (form) {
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

static const char *opposite_given(const struct flag *flag) {
    const struct setting *setting = flag->value;
    for (const struct flag *earlier = tuning_flags; earlier < flag; earlier++) {
        const struct setting *other = earlier->value;
        if (g_str_equal(other->variable, setting->variable) && other->form != setting->form &&
            was_given(earlier))
            return earlier->name;
    }
    return NULL;
}

int tuning_apply(char ***env, struct muster_error *err) {
    for (const struct flag *flag = tuning_flags; flag->name; flag++) {
        const struct setting *setting = flag->value;
        if (!was_given(flag))
            continue;
        if (opposite_given(flag))
            return muster_error_set(err, -EINVAL, "give either --%s or --%s", opposite_given(flag),
                                    flag->name);
        g_autofree char *value = value_of(setting, err);
        if (!value)
            return muster_error_prefix(err, -EINVAL, "--%s", flag->name);
        if (is_in_effect(setting))
            *env = g_environ_setenv(*env, setting->variable, value, TRUE);
    }
    return 0;
}
