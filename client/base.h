/* What common/ gives the daemons, without GLib. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

/* These set what muster_last_error says, and return `code`, a negative errno. */
__attribute__((format(printf, 2, 3))) int failure(int code, const char *format, ...);
/* "`doing`: the text of the code". */
int system_failure(int code, const char *doing);
int out_of_memory(void);

#define NO_GENERATION "this rank is in no generation yet; call muster_join first"
#define NO_DESCRIPTOR "no descriptor came from the agent; is the limit on files reached?"
#define GENERATION_OVER "the generation has ended; call muster_join"

/* Of a long error it is the end that is kept, because a traceback ends with its cause. */
#define ERROR_MAX_BYTES 8192
const char *text_tail(const char *text, size_t limit);

struct thread {
    pthread_t id;
    bool is_started;
};

/* The thread has every signal blocked. Does nothing if it has been started already. */
int thread_start(struct thread *thread, const char *name, void *(*run)(void *), void *context);
void thread_finish(struct thread *thread);

static inline int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static inline pthread_mutex_t *lock_take(pthread_mutex_t *lock) {
    pthread_mutex_lock(lock);
    return lock;
}

static inline void lock_release(pthread_mutex_t **lock) {
    pthread_mutex_unlock(*lock);
}

/* Holds the lock until the end of the block. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration. */
#define HOLD(lock)                                                                                 \
    pthread_mutex_t *held __attribute__((cleanup(lock_release), unused)) = lock_take(lock)
/* NOLINTEND(bugprone-macro-parentheses) */
