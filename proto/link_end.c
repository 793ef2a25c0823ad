#include "proto/link_end.h"

#include <stddef.h>

bool link_end_is_mismatch(enum link_end end) {
    return end == LINK_END_WRONG_TOKEN || end == LINK_END_NONSENSE || end == LINK_END_BAD_MESSAGE;
}

const char *link_end_remedy(enum link_end end) {
    switch (end) {
    case LINK_END_UNREACHABLE:
    case LINK_END_NONSENSE:
        return "check --coordinator";
    case LINK_END_NO_LISTENER:
        return "start 'muster coordinator' there, or check --coordinator and its --listen";
    case LINK_END_HUNG_UP:
        return "if it is a proxy, nothing listens behind it, so start 'muster coordinator' there";
    case LINK_END_WRONG_TOKEN:
        return "use a copy of its --token-file";
    default:
        return NULL;
    }
}

struct muster_error link_end_explain(enum link_end end, const char *cause, link_remedy_fn *remedy) {
    const char *advice = remedy(end);
    struct muster_error explained;
    muster_error_format(&explained, "%s%s%s", cause, advice ? "; " : "", advice ?: "");
    return explained;
}
