#include "launch/timeline.h"

#include "common/duration.h"
#include "common/text.h"
#include "coordinator/api/event_json.h"

json_t *timeline_parse(ProtobufCBinaryData text) {
    return json_loadb((const char *)text.data, text.len, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL)
               ?: json_of_bytes((const char *)text.data, (gssize)text.len);
}

json_t *timeline_describe(const Wire__Message *entry, unsigned job_id) {
    if (entry->body_case == WIRE__MESSAGE__BODY_EVENT)
        return event_describe(entry->event);
    const Wire__Output *note =
        entry->body_case == WIRE__MESSAGE__BODY_OUTPUT ? entry->output : NULL;
    if (!note ||
        (note->kind != WIRE__OUTPUT__KIND__METRICS && note->kind != WIRE__OUTPUT__KIND__DATASET))
        return NULL;
    return json_pack("{s:s, s:o, s:s, s:i, s:i, s:o, s:o}", "time",
                     timestamp_format(note->time).text, "job", json_of_job_id(job_id), "kind",
                     note->kind == WIRE__OUTPUT__KIND__METRICS ? "report" : "dataset", "generation",
                     note->generation, "rank", note->rank, "host", json_of_bytes(note->host, -1),
                     "data", timeline_parse(note->lines));
}

void timeline_write_json(FILE *out, const json_t *described) {
    json_dumpf(described, out, JSON_COMPACT);
    fputc('\n', out);
}

char *timeline_format_data(const json_t *described) {
    enum { BRIEFLY = JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(6) };
    json_t *data = json_object_get(described, "data"), *value;
    g_autoptr(GString) text = g_string_new(NULL);
    const char *key;
    json_object_foreach (data, key, value) {
        g_autofree char *shown = json_dumps(value, BRIEFLY);
        g_string_append_printf(text, "%s%s=%s", text->len ? " " : "", key,
                               json_string_value(value) ?: shown);
    }
    if (json_is_string(data))
        g_string_printf(text, "(not JSON) %s", json_string_value(data));
    return text_one_line(text->str);
}

void timeline_write_text(FILE *out, const json_t *described) {
    const char *time = "", *kind = "", *text = NULL;
    int rank = 0;
    json_unpack((json_t *)described, "{s:s, s:s, s?s, s?i}", "time", &time, "kind", &kind, "text",
                &text, "rank", &rank);
    const char *job = json_string_value(json_object_get(described, "job"));
    g_autofree char *line = text ? text_one_line(text) : timeline_format_data(described);
    fprintf(out, "%s ", time);
    if (job)
        fprintf(out, "job %s: ", job);
    if (!text)
        fprintf(out, "%s from rank %d: ", kind, rank);
    fprintf(out, "%s\n", line);
    g_auto(GStrv) frames =
        g_strsplit(json_string_value(json_object_get(described, "stack")) ?: "", "\n", -1);
    for (char **frame = frames; *frame; frame++)
        fprintf(out, "  %s\n", *frame);
}
