#include "compat/torchrun/messages.h"

#include <jansson.h>
#include <stdio.h>

#include "common/duration.h"
#include "launch/console.h"
#include "os/log.h"

const char *messages_link_remedy(enum link_end end) {
    switch (end) {
    case LINK_END_NO_LISTENER:
        return "start the node or the 'muster coordinator' that is to host it, or check the "
               "endpoint";
    case LINK_END_UNREACHABLE:
    case LINK_END_NONSENSE:
        return "check the endpoint";
    default:
        return link_end_remedy(end);
    }
}

/* NULL if there is no limit, or if torchrun has no flag for it. */
static char *describe_limit(const Wire__Limit *limit) {
    switch (limit ? limit->code : WIRE__LIMIT__CODE__UNKNOWN) {
    case WIRE__LIMIT__CODE__MAX_FAILURES:
        return g_strdup_printf("%s; that is failure %lld, and --max-restarts is %lld", limit->cause,
                               (long long)limit->reached, (long long)limit->allowed);
    case WIRE__LIMIT__CODE__RESET_LIMIT:
        if (limit->allowed != 0)
            return NULL;
        return g_strdup_printf("%s; with a fixed --nnodes, --max-restarts 0 allows no restart",
                               limit->cause);
    case WIRE__LIMIT__CODE__ELASTIC_TIMEOUT:
        return g_strdup_printf("gave up after %s (join_timeout): %s",
                               duration_format(limit->allowed).text, limit->cause);
    default:
        return NULL;
    }
}

void messages_log_event(const Wire__Event *event) {
    g_autofree char *limit = describe_limit(event->limit);
    log_line("%s%s", limit ? "failed: " : "", limit ?: event->text);
}

static void write_error_file(const char *path, const Wire__JobEnd *end, const char *detail) {
    g_autofree char *now = g_strdup_printf("%lld", (long long)time(NULL));
    json_auto_t *record =
        json_pack("{s:{s:s, s:i, s:{s:s, s:s}}}", "message", "message", detail, "errorCode",
                  end->exit_code, "extraInfo", "py_callstack", end->last_words, "timestamp", now);
    g_autofree char *folder = g_path_get_dirname(path);
    if (g_mkdir_with_parents(folder, 0777) < 0 || json_dump_file(record, path, 0) < 0)
        log_line("cannot write to %s: %m; check TORCHELASTIC_ERROR_FILE", path);
}

void messages_log_end(const Wire__JobEnd *end) {
    g_autofree char *detail = describe_limit(end->limit) ?: g_strdup(end->detail);
    console_show_last_output(end);
    if (g_str_equal(end->state, "cancelled"))
        log_line("the job has ended: %s", detail);
    else if (*end->state)
        log_line("the job %s: %s", end->exit_code ? "failed" : end->state, detail);
    else
        log_line("%s", detail);
    const char *error_file = g_getenv("TORCHELASTIC_ERROR_FILE");
    if (end->exit_code && error_file && *error_file)
        write_error_file(error_file, end, detail);
}
