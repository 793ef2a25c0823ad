#include "coordinator/standby/logs/log_note.h"

#include <glib.h>
#include <jansson.h>

#include "os/clock.h"
#include "os/files.h"

#define NOTE_NAME "logs-copied"

void log_note_write(const char *state_dir, struct log_note note) {
    g_autofree char *path = g_build_filename(state_dir, NOTE_NAME, NULL);
    json_auto_t *object =
        json_pack("{s:I, s:I, s:b, s:I, s:I}", "election", (json_int_t)note.election, "until",
                  (json_int_t)note.until_ms, "is_whole", note.is_whole, "began",
                  (json_int_t)note.began_ms, "written", (json_int_t)clock_read_ms(CLOCK_REALTIME));
    g_autofree char *text = json_dumps(object, JSON_COMPACT);
    file_replace(path, text);
}

struct log_note log_note_read(const char *state_dir) {
    g_autofree char *path = g_build_filename(state_dir, NOTE_NAME, NULL);
    char text[256];
    int64_t size = file_read_at(path, 0, text, sizeof text);
    json_auto_t *object = json_loadb(text, MAX(size, 0), 0, NULL);
    json_int_t election = 0, until_ms = 0, began_ms = 0, written_ms = 0;
    int is_whole = false;
    json_unpack(object, "{s:I, s:I, s:b, s:I, s:I}", "election", &election, "until", &until_ms,
                "is_whole", &is_whole, "began", &began_ms, "written", &written_ms);
    return (struct log_note){election, until_ms, is_whole, began_ms, written_ms};
}
