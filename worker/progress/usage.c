#include "worker/progress/usage.h"

#include <glib.h>
#include <unistd.h>

#include "worker/machine/task.h"

/* The kernel counts in hundredths of a second. */
#define SHORTEST_SPAN_MS 500

void usage_measure(struct usage *usage, pid_t pid, int64_t now_ms) {
    struct task_status status = task_status_of(pid);
    int64_t span_ms = now_ms - usage->measured_ms;
    usage->memory_bytes = status.resident_pages * sysconf(_SC_PAGESIZE);
    usage->is_stopped = g_ascii_toupper(status.state) == 'T';
    if (pid != usage->pid || !status.state || status.cpu_ticks < usage->cpu_ticks)
        usage->cpu_percent = -1;
    else if (span_ms >= SHORTEST_SPAN_MS)
        usage->cpu_percent = (int)((status.cpu_ticks - usage->cpu_ticks) * 100 * 1000 /
                                   sysconf(_SC_CLK_TCK) / span_ms);
    else
        return;
    usage->pid = pid;
    usage->cpu_ticks = status.cpu_ticks;
    usage->measured_ms = now_ms;
}
