#include "coordinator/api/event_json.h"

#include "common/duration.h"

json_t *json_of_bytes(const char *bytes, gssize length) {
    g_autofree char *valid = g_utf8_make_valid(bytes ?: "", length);
    return json_string(valid);
}

json_t *json_of_job_id(unsigned id) {
    return id ? json_sprintf("%u", id) : json_null();
}

static json_t *describe_culprit(const Wire__Culprit *culprit) {
    return json_pack("{s:o*, s:o, s:o*, s:o*}", "rank",
                     culprit->rank >= 0 ? json_integer(culprit->rank) : NULL, "host",
                     json_of_bytes(culprit->host, -1), "stack",
                     *culprit->stack ? json_of_bytes(culprit->stack, -1) : NULL, "cost",
                     culprit->cost > 0 ? json_real(culprit->cost) : NULL);
}

json_t *event_describe(const Wire__Event *event) {
    json_t *described = json_pack(
        "{s:s, s:o, s:o, s:o, s:o}", "time", timestamp_format(event->time).text, "job",
        json_of_job_id(event->job_id), "kind", json_of_bytes(event->kind, -1), "generation",
        event->job_id ? json_integer(MAX(event->generation, 0)) : json_null(), "text",
        json_of_bytes(event->text, -1));
    if (*event->by)
        json_object_set_new(described, "by", json_of_bytes(event->by, -1));
    if (event->culprit)
        json_object_update_new(described, describe_culprit(event->culprit));
    return described;
}
