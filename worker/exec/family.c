#include "worker/exec/family.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/cleanup.h"
#include "os/clock.h"

/* No host runs through all its pids in less. */
#define PID_WRAP_MS (3 * SECOND_MS)
/* A trainer may read a pipe too, but is far larger. */
#define FILTER_MAX_BYTES (64 << 20)

static struct relative *find(struct family *family, pid_t pid) {
    for (size_t i = 0; i < family->count; i++)
        if (family->members[i].pid == pid)
            return &family->members[i];
    return NULL;
}

static bool has_session(const struct family *family, pid_t session) {
    for (size_t i = 0; i < family->count; i++)
        if (family->members[i].session == session)
            return true;
    return session == family->keeper;
}

/* Until pids have wrapped round, a descendant's lies between the keeper's and the newest. Returns
 * that, or 0 if they may have. */
static pid_t newest_pid_since(pid_t keeper) {
    int64_t started_ms =
        (int64_t)task_status_of(keeper).start_ticks * SECOND_MS / sysconf(_SC_CLK_TCK);
    pid_t newest = clock_now_ms() - started_ms < PID_WRAP_MS ? task_newest_pid() : 0;
    return newest > keeper ? newest : 0;
}

static pid_t parent_session(struct family *family, pid_t leader) {
    for (size_t i = 0; i < family->leader_count; i++)
        if (family->leaders[i].pid == leader)
            return family->leaders[i].parent_session;
    pid_t parent = task_status_of(leader).parent, session = parent ? getsid(parent) : -1;
    if (family->leader_count < FAMILY_MAX)
        family->leaders[family->leader_count++] = (struct session_leader){leader, session};
    return session;
}

/* Asking for a session is far cheaper than reading a status, so of other processes only the leaders
 * of sessions are read. Returns whether this one has brought a session in. */
static bool consider(struct family *family, pid_t pid, pid_t newest) {
    pid_t session = getsid(pid);
    if (session <= 0 || pid == family->keeper || find(family, pid) || family->count == FAMILY_MAX)
        return false;
    bool is_inside = has_session(family, session);
    bool is_older = newest && (pid < family->keeper || pid > newest);
    if (!is_inside &&
        (session != pid || is_older || !has_session(family, parent_session(family, pid))))
        return false;
    struct task_status status = task_status_of(pid);
    if (status.is_exiting || !status.parent)
        return false;
    family->members[family->count++] = (struct relative){pid, session, status};
    return !is_inside;
}

static bool scan(struct family *family, pid_t newest) {
    MUSTER_AUTOCLOSE int fd = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    _Alignas(struct dirent64) char entries[8192];
    bool has_new_session = false;
    for (ssize_t length; (length = getdents64(fd, entries, sizeof entries)) > 0;) {
        for (ssize_t at = 0; at < length; at += ((struct dirent64 *)(entries + at))->d_reclen) {
            pid_t pid = (pid_t)strtol(((struct dirent64 *)(entries + at))->d_name, NULL, 10);
            has_new_session |= pid > 0 && consider(family, pid, newest);
        }
    }
    return has_new_session;
}

void family_read_another(struct family *family, pid_t keeper) {
    family->keeper = keeper;
    family->count = 0;
    /* Pids wrap round, so a session's members may be listed ahead of its leader. */
    for (pid_t newest = newest_pid_since(keeper); scan(family, newest);)
        continue;
}

void family_read(struct family *family, pid_t keeper) {
    family->leader_count = 0;
    family_read_another(family, keeper);
}

struct relative *family_parent(struct family *family, const struct relative *member) {
    return find(family, member->status.parent);
}

static bool has_writer(const struct family *family, uint64_t pipe) {
    for (size_t i = 0; i < family->count; i++)
        for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
            if (task_standard_pipe(family->members[i].pid, fd) == pipe)
                return true;
    return false;
}

static bool is_large(const struct relative *member) {
    return member->status.resident_pages * getpagesize() > FILTER_MAX_BYTES;
}

/* The size comes first, since reading the command line of a process that is stuck may block. */
static bool is_helper(const struct family *family, const struct relative *member, bool has_ended) {
    if (strcmp(member->status.name, "torch_shm_manag") == 0 ||
        strcmp(member->status.name, "python-proxy") == 0)
        return true;
    if (is_large(member))
        return false;
    /* A shell's fork that has hardly run may be a filter that has yet to take its input. */
    if (has_ended && member->status.state != 'S' && member->status.cpu_ticks == 0 &&
        task_is_shell(member->pid))
        return true;
    uint64_t input = task_standard_pipe(member->pid, STDIN_FILENO);
    if (input && input != task_standard_pipe(family->keeper, STDIN_FILENO) &&
        (has_ended || has_writer(family, input)))
        return true;
    return task_command_has(member->pid, ".resource_tracker import main");
}

/* The count ends a circle of reused pids. */
static struct relative *helper_above(struct family *family, struct relative *member) {
    for (size_t i = 0; i < family->count && (member = family_parent(family, member)); i++)
        if (member->is_helper)
            return member;
    return NULL;
}

void family_find_helpers(struct family *family, pid_t rank, bool has_ended) {
    struct relative *end = family->members + family->count;
    for (struct relative *member = family->members; member < end; member++)
        member->is_helper = member->pid != rank && is_helper(family, member, has_ended);
    /* What runs a trainer is a wrapper, whatever it reads. */
    for (struct relative *member = family->members, *above; member < end; member++)
        while (!member->is_helper && is_large(member) && (above = helper_above(family, member)))
            above->is_helper = false;
    /* A filter's own commands, such as `date`. */
    for (struct relative *member = family->members; member < end; member++)
        member->is_helper |= helper_above(family, member) != NULL;
}
