/* Starts processes under keepers, and brings their news and output to the event loop. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "common/error.h"
#include "os/user/account.h"
#include "worker/exec/pythonpath.h"

struct supervisor;
struct subprocess;

/* An interpreter to start beside the process, or all zero. See early.h. */
struct early_spec {
    char *const *argv, *const *env;
    int line_fd, listener_fd;
};

struct subprocess_spec {
    char *const *argv;
    char *const *env;
    const char *dir; /* Or NULL. */
    bool dir_is_optional;
    bool is_leased;                /* It dies when the lease ends. */
    bool is_hooked;                /* As in struct keeper_plan. */
    const struct account *account; /* NULL for the agent's. */
    struct early_spec early;
};

/* Called from the loop, and from subprocess_read_output. Only after on_gone may it be freed. */
struct subprocess_observer {
    void (*on_held)(void *context, pid_t pid);
    void (*on_running)(void *context);
    /* `exit_code` is a shell's, 126 or 127, or 0 if trying again may help. */
    void (*on_spawn_error)(void *context, const char *message, int exit_code);
    void (*on_output)(void *context, bool is_stderr, const char *bytes, size_t length);
    void (*on_exit)(void *context, int exit_code, int signo); /* After what it wrote. */
    void (*on_gone)(void *context); /* With every descendant. Always last. */
    /* Before on_held: it could not enter its optional folder, for this errno. */
    void (*on_elsewhere)(void *context, int cause);
    /* After subprocess_signal: it is a wrapper, so the program behind it gets the signal too. */
    void (*on_wrapped)(void *context, int signo);
    /* Before on_held: it does without Python's hook. */
    void (*on_unhooked)(void *context, enum pythonpath_use cause);
    /* Before on_running: it could not have the CPUs that it was given, for this errno. */
    void (*on_unpinned)(void *context, int cause);
    /* Its early interpreter runs the script: as the process itself, or else behind its wrapper. */
    void (*on_taken_over)(void *context, pid_t pid, bool is_itself);
};

/* Waits for the ranks of an earlier agent with this folder to be gone. Keepers hold `presence_fd`
 * open, if it is not -1. The children that this process already has are left alone. */
struct supervisor *supervisor_new(struct event_base *base, const char *state_dir, int presence_fd,
                                  struct muster_error *err);
void supervisor_free(struct supervisor *supervisor);
/* Fails if one more rank could leave those that there are short of descriptors. */
int supervisor_check_room(const struct supervisor *supervisor, struct muster_error *err);
/* Processes then read the agent's standard input, rather than nothing. */
void supervisor_share_stdin(struct supervisor *supervisor);
/* A child that the agent has started in another way, and that is not to be taken for an orphan. */
void supervisor_add_helper(struct supervisor *supervisor, pid_t pid);
/* It has ended. If it may have been killed, what it has left to the agent is killed too. */
void supervisor_remove_helper(struct supervisor *supervisor, pid_t pid, bool may_have_orphans);
void supervisor_set_lease(struct supervisor *supervisor, int64_t end_ms);
enum output_reader { READER_COORDINATOR = 1, READER_CONSOLE = 2 };
/* While any reader has paused it, processes block once their pipes are full. */
void supervisor_pause_output(struct supervisor *supervisor, enum output_reader reader,
                             bool is_paused);

/* The process is held just before its exec, until subprocess_release. */
struct subprocess *subprocess_spawn(struct supervisor *supervisor,
                                    const struct subprocess_spec *spec,
                                    const struct subprocess_observer *observer, void *context,
                                    struct muster_error *err);
/* `variables` are added to its environment. */
void subprocess_release(struct subprocess *process, char *const *variables);
/* Passes on what it has written so far, even while output is paused. */
void subprocess_read_output(struct subprocess *process);
/* Whether it or a descendant held its output open when that was last read. */
bool subprocess_may_write(const struct subprocess *process);
void subprocess_signal(struct subprocess *process, int signo);
/* Whether it is on its way out. */
bool subprocess_is_exiting(const struct subprocess *process);
/* Asks it to stop. */
void subprocess_notice(struct subprocess *process, int signo);
/* By its exit: whether it may know of any signal that it has been sent from here. */
bool subprocess_may_have_noticed(const struct subprocess *process);
/* By its exit: whether it ended with that pipe's pipeline, whose status could not be seen. */
bool subprocess_has_untraced_end(const struct subprocess *process, uint64_t pipe);
/* The pid from which all its processes descend, or 0 if that is not known. */
pid_t subprocess_keeper(const struct subprocess *process);
void subprocess_kill(struct subprocess *process);
/* If it is not gone yet, its keeper kills it. */
void subprocess_free(struct subprocess *process);
