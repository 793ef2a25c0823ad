#include "worker/ending/notes.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static struct ending_notes *notes;
static pid_t owner; /* Its forks, such as data loaders, note nothing. */
static bool owner_is_in_foreground, owner_is_piped;
static void (*handlers[NSIG])(int);

static int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * INT64_C(1000) + now.tv_nsec / 1000000;
}

/* A rank shares a session with its keeper. A sender in an outer namespace has no pid here. */
static bool is_from_outside(const siginfo_t *info) {
    if (info->si_code != SI_USER && info->si_code != SI_QUEUE && info->si_code != SI_TKILL)
        return info->si_code == SI_KERNEL;
    return !info->si_pid || getsid(info->si_pid) != getsid(0);
}

static void on_signal(int signo, siginfo_t *info, void *context);

/* A library may call the handler that it has displaced, or put it back, as a plain one. */
static bool has_info(int signo) {
    struct sigaction action = {0};
    sigaction(signo, NULL, &action);
    return action.sa_flags & SA_SIGINFO && action.sa_sigaction == on_signal;
}

static void on_signal(int signo, siginfo_t *info, void *context) {
    int saved_errno = errno;
    if (getpid() == owner && (!has_info(signo) || is_from_outside(info))) {
        notes->signalled_ms = now_ms();
        if (owner_is_in_foreground && (signo == SIGTERM || signo == SIGINT))
            notes->was_asked_to_end = true;
    }
    errno = saved_errno;
    handlers[signo](signo);
}

void ending_watch_signal(int signo) {
    struct sigaction action;
    if (!notes || sigaction(signo, NULL, &action) < 0 || action.sa_flags & SA_SIGINFO ||
        action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN)
        return;
    if (action.sa_sigaction != on_signal)
        handlers[signo] = action.sa_handler;
    action.sa_sigaction = on_signal;
    action.sa_flags |= SA_SIGINFO;
    sigaction(signo, &action, NULL);
}

/* A broken pipe only says that the reader had had enough. */
void ending_note_exit(int code) {
    if (getpid() != owner || !owner_is_piped)
        return;
    notes->awaits_exit = false;
    struct pollfd output = {STDOUT_FILENO};
    poll(&output, 1, 0);
    if (!(code & 0xff) || output.revents & POLLERR)
        return;
    notes->exited_ms = now_ms();
    notes->exit_code = code & 0xff;
}

static void on_process_exit(int code, void *unused) {
    ending_note_exit(code);
}

int ending_watch(int page_fd, bool is_in_foreground, bool is_piped) {
    struct stat page, output = {0};
    if (fstat(page_fd, &page) < 0)
        return false;
    char *shared = mmap(NULL, page.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, page_fd, 0);
    if (shared == MAP_FAILED)
        return false;
    notes = (struct ending_notes *)(shared + page.st_size) - 1;
    owner = getpid();
    owner_is_in_foreground = is_in_foreground;
    fstat(STDOUT_FILENO, &output);
    if (is_piped) {
        notes->pipe = (int64_t)output.st_ino;
        notes->exit_code = 0;
        notes->awaits_exit = true;
    }
    /* An early interpreter has the pipe of the Python whose place it took, but not its parent. */
    owner_is_piped = is_piped || (notes->pipe && notes->pipe == (int64_t)output.st_ino);
    return owner_is_piped && on_exit(on_process_exit, NULL) == 0;
}
