/* Metrics, datasets and results. */
#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/base.h"
#include "client/channel.h"
#include "client/handle.h"
#include "client/include/muster.h"

static int send_note(struct muster *muster, Rank__Note__Kind kind, const char *json) {
    int r = check_owner(muster);
    if (r < 0)
        return r;
    bool is_result = kind == RANK__NOTE__KIND__RESULT;
    size_t size = strlen(json), limit = is_result ? RESULT_MAX_BYTES : NOTE_MAX_BYTES;
    if (size > limit)
        return failure(-EMSGSIZE, "a %s of %zu bytes is over the limit of %zu; put it in a file",
                       is_result ? "result" : "report", size, limit);
    Rank__Note note = RANK__NOTE__INIT;
    note.kind = kind;
    note.json = (ProtobufCBinaryData){size, (uint8_t *)json};
    return SEND(muster, NOTE, note, &note);
}

static void write_string(FILE *out, const char *text) {
    fputc('"', out);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < ' ' || *c == '"' || *c == '\\')
            fprintf(out, "\\u%04x", *c);
        else
            fputc(*c, out);
    }
    fputc('"', out);
}

static void write_number(FILE *out, double value) {
    if (!isfinite(value)) {
        write_string(out, isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
        return;
    }
    char text[32];
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    fputs(text, out);
}

/* An object whose values are `numbers`, or `strings` if that is not NULL. */
struct object {
    size_t count;
    const char *const *names, *const *strings;
    const double *numbers;
};

static void write_object(FILE *out, const struct object *object) {
    fputc('{', out);
    for (size_t i = 0; i < object->count; i++) {
        fputs(i ? "," : "", out);
        write_string(out, object->names[i]);
        fputc(':', out);
        if (object->strings)
            write_string(out, object->strings[i]);
        else
            write_number(out, object->numbers[i]);
    }
    fputc('}', out);
}

static int send_object(struct muster *muster, Rank__Note__Kind kind, const struct object *object) {
    /* The program's own locale may write a comma for the decimal point. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return out_of_memory();
    char *json = NULL;
    size_t size;
    FILE *out = open_memstream(&json, &size);
    bool is_written = false;
    if (out) {
        locale_t before = uselocale(plain);
        write_object(out, object);
        uselocale(before);
        is_written = !ferror(out);
        is_written &= fclose(out) == 0;
    }
    freelocale(plain);
    int r = is_written && json ? send_note(muster, kind, json) : out_of_memory();
    free(json);
    return r;
}

int muster_report(struct muster *muster, const char *const *names, const double *values,
                  size_t count) {
    struct object metrics = {.count = count, .names = names, .numbers = values};
    return send_object(muster, RANK__NOTE__KIND__METRICS, &metrics);
}

int muster_report_json(struct muster *muster, const char *json) {
    if (json[strspn(json, " \t\r\n")] != '{')
        return failure(-EINVAL, "a report must be a JSON object");
    return send_note(muster, RANK__NOTE__KIND__METRICS, json);
}

int muster_report_dataset(struct muster *muster, const char *name, const char *id) {
    if (!name || !id)
        return failure(-EINVAL, "a dataset needs a name and an id");
    struct object dataset = {
        .count = 2, .names = (const char *[]){"name", "id"}, .strings = (const char *[]){name, id}};
    return send_object(muster, RANK__NOTE__KIND__DATASET, &dataset);
}

int muster_set_result(struct muster *muster, const char *json) {
    return send_note(muster, RANK__NOTE__KIND__RESULT, json);
}
