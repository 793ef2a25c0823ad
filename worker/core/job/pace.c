#include "worker/core/job/pace.h"

#include <glib.h>

#include "common/pause.h"

static void merge_samples(struct step_times *times, size_t most) {
    while (times->sample_count > most) {
        for (size_t i = 1; i < times->sample_count; i++) {
            struct pace_sample more = times->samples[i], *merged = &times->samples[i / 2];
            if (i % 2 == 0)
                *merged = (struct pace_sample){0};
            merged->steps += more.steps;
            merged->took_us += more.took_us;
            merged->waited_us += more.waited_us;
        }
        times->sample_count = (times->sample_count + 1) / 2;
    }
}

/* The median of the latest few, so that a pause leaves it alone and a lasting change does not. */
static void note_step_time(struct step_times *times, int64_t step_us) {
    times->recent_us[times->timed++ % PACE_USUAL_OF] = step_us;
    int count = (int)MIN(times->timed, PACE_USUAL_OF);
    times->usual_us = INT64_MAX;
    for (int i = 0; i < count; i++) {
        int at_most = 0;
        for (int j = 0; j < count; j++)
            at_most += times->recent_us[j] <= times->recent_us[i];
        if (2 * at_most >= count)
            times->usual_us = MIN(times->usual_us, times->recent_us[i]);
    }
}

/* `mark.steps` are those since the last. */
static void add_steps(struct step_times *times, struct step_mark mark) {
    struct step_mark last = times->last;
    int64_t steps = mark.steps;
    mark.steps += last.steps;
    mark.at_us = MAX(mark.at_us, last.at_us);
    times->last = mark;
    if (last.steps == 0) {
        times->first_us = mark.at_us;
        times->rated = mark;
        return;
    }
    int64_t took_us = mark.at_us - last.at_us;
    int64_t saving_us = CLAMP(mark.saving_us - last.saving_us, 0, took_us);
    note_step_time(times, (took_us - saving_us) / steps);
    int64_t excess_us = took_us - saving_us - MIN(times->usual_us, took_us / steps) * steps;
    times->saving_us += saving_us;
    times->paused_us += is_pause(excess_us, times->usual_us) ? excess_us : 0;
    times->longest_us =
        MAX(times->longest_us, took_us - (took_us - excess_us) / steps * (steps - 1));
    merge_samples(times, PACE_SAMPLES - 1);
    times->samples[times->sample_count++] =
        (struct pace_sample){steps, took_us, CLAMP(mark.waited_us - last.waited_us, 0, took_us)};
}

void pace_add_pulse(struct local_pace *pace, const struct pulse_reading *before,
                    const struct pulse_reading *now) {
    /* A later process of the rank has a page of its own. */
    uint64_t beats = now->beats - (now->beats < before->beats ? 0 : before->beats);
    if (beats == 0)
        return;
    struct pulse_reading first = pace->beat.has_page ? pace->beat : *now;
    int64_t waited_us = pace->hooks.waited_us;
    if (!pace->is_timed_by_hooks && !pace->beat.has_page) {
        add_steps(&pace->times, (struct step_mark){1, now->first_beat_ms * 1000, waited_us});
        beats--;
    }
    if (!pace->is_timed_by_hooks && beats > 0)
        add_steps(&pace->times,
                  (struct step_mark){MIN(beats, INT32_MAX), now->beat_ms * 1000, waited_us});
    pace->beat = *now;
    pace->beat.first_beat_ms = first.first_beat_ms;
    pace->beat.first_step = first.first_step;
}

void pace_add_hooks(struct local_pace *pace, const struct hook_reading *before,
                    const struct hook_reading *now, const struct step_mark *marks, size_t count) {
    pace->hooks = *now;
    pace->collectives += MAX(now->collectives - before->collectives, 0);
    pace->waited_us += MAX(now->waited_us - before->waited_us, 0);
    if (!pace->is_timed_by_hooks) {
        pace->imports_us += MAX(now->imports_us - before->imports_us, 0);
        pace->loading_us += MAX(now->loading_us - before->loading_us, 0);
    }
    int64_t done = before->steps;
    if (count > 0 && !pace->is_timed_by_hooks) {
        pace->is_timed_by_hooks = true;
        pace->times = (struct step_times){0};
        /* If the page no longer has the first step, those before are taken to be like the rest. */
        struct step_mark first = marks[0];
        int64_t each_us = (marks[count - 1].at_us - first.at_us) / (int64_t)count;
        first.at_us -= (int64_t)CLAMP((double)each_us * (double)(first.steps - done - 1), 0,
                                      (double)first.at_us);
        first.steps = 1;
        add_steps(&pace->times, first);
        done++;
    }
    for (size_t i = 0; i < count; i++) {
        struct step_mark mark = marks[i];
        mark.steps -= done;
        done += mark.steps;
        if (mark.steps > 0)
            add_steps(&pace->times, mark);
    }
    if (count > 0 && now->is_numbered)
        pace->most_offset = MAX(pace->most_offset, now->step - pace->times.last.steps);
}

/* Heartbeats may be rarer than steps, as when they come with commits. Their numbers are then
 * carried on to the first step and to the last. */
static struct step_numbers number_by_heartbeats(const struct local_pace *pace) {
    const struct pulse_reading *beat = &pace->beat;
    const struct step_times *times = &pace->times;
    struct step_numbers numbers = {true, beat->step, (double)beat->first_step - 1,
                                   (double)beat->step};
    int64_t span_us = (beat->beat_ms - beat->first_beat_ms) * 1000;
    span_us = MAX(span_us - times->paused_us - times->saving_us, times->usual_us);
    if (times->usual_us == 0)
        return numbers;
    /* By the mean of the steps, since the usual one is only that of the latest. */
    int64_t busy_us = times->last.at_us - times->first_us - times->paused_us - times->saving_us;
    int64_t step_us = MAX(busy_us / (times->last.steps - 1), 1);
    int64_t lead_us =
        (MAX((beat->first_beat_ms + 1) * 1000 - times->first_us, 0) / step_us + 1) * step_us;
    double per_us = beat->step > beat->first_step
                        ? ((double)beat->step - (double)beat->first_step) / (double)span_us
                        : 1 / (double)step_us;
    numbers.from = (double)beat->first_step - per_us * (double)lead_us;
    numbers.to += per_us * (double)MAX(times->last.at_us - beat->beat_ms * 1000, 0);
    return numbers;
}

struct step_numbers pace_numbers(const struct local_pace *pace) {
    int64_t steps = pace->times.last.steps, step = pace->hooks.step;
    if (pace->beat.step > 0)
        return number_by_heartbeats(pace);
    if (pace->is_timed_by_hooks && pace->hooks.is_numbered)
        return (struct step_numbers){true,
                                     step,
                                     (double)pace->most_offset,
                                     (double)step,
                                     MAX(pace->most_offset + steps - step, 0),
                                     pace->most_offset == 0};
    return (struct step_numbers){false, steps, 0, (double)steps};
}

void pace_prepare_report(struct local_pace *pace, int64_t now_ms, size_t most) {
    struct step_times *times = &pace->times;
    const struct step_mark *last = &times->last, *rated = &times->rated;
    merge_samples(times, most);
    if (last->at_us > rated->at_us) {
        struct step_numbers numbers = pace_numbers(pace);
        double took_us = (double)(last->at_us - rated->at_us);
        double passed = numbers.to - numbers.from + (double)numbers.fallen;
        double per_step = passed > 0 ? passed / (double)last->steps : 1;
        times->steps_per_second = per_step * (double)(last->steps - rated->steps) * 1e6 / took_us;
        times->wait_share = (double)(last->waited_us - rated->waited_us) / took_us;
        times->rated = *last;
    }
    if (!last->steps || is_pause(now_ms * 1000 - last->at_us - times->usual_us, times->usual_us)) {
        times->steps_per_second = 0;
        times->wait_share = pace->hooks.waiting_since_us != 0;
    }
}

void pace_reported(struct local_pace *pace) {
    pace->times.sample_count = 0;
    pace->reported_steps = pace->times.last.steps;
    pace->reported_saving_us = pace->hooks.saving_us;
}

bool pace_has_news(const struct local_pace *pace) {
    return pace->times.last.steps != pace->reported_steps ||
           pace->hooks.saving_us != pace->reported_saving_us;
}
