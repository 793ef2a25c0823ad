#include "common/signal_name.h"

#include <errno.h>
#include <glib.h>
#include <stdio.h>

int signal_parse(const char *text, int *ret_signo, struct muster_error *err) {
    const char *name = g_ascii_strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
    guint64 number = 0;
    g_ascii_string_to_unsigned(text, 10, 1, NSIG - 1, &number, NULL);
    for (int signo = 1; signo < NSIG; signo++) {
        const char *known = sigabbrev_np(signo);
        if (signo == (int)number || (known && g_ascii_strcasecmp(name, known) == 0)) {
            *ret_signo = signo;
            return 0;
        }
    }
    return muster_error_set(err, -EINVAL, "'%s' is not a signal; write TERM, USR1 or a number",
                            text);
}

struct signal_text signal_format(int signo) {
    struct signal_text out;
    const char *name = sigabbrev_np(signo);
    if (name)
        snprintf(out.text, sizeof out.text, "SIG%s", name);
    else
        snprintf(out.text, sizeof out.text, "signal %d", signo);
    return out;
}
