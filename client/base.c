#include "client/base.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "client/include/muster.h"
#include "common/lost_peer.h"

static _Thread_local char last_error[512];

const char *muster_last_error(void) {
    return last_error;
}

int failure(int code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error, sizeof last_error, format, arguments);
    va_end(arguments);
    return code;
}

int muster_set_last_error(int code, const char *text) {
    return text == last_error ? code : failure(code, "%s", text);
}

int muster_is_lost_peer(const char *error) {
    return error_says_lost_peer(error, ERROR_IN_EXCEPTION);
}

int system_failure(int code, const char *doing) {
    char buffer[128];
    return failure(code, "%s: %s", doing, strerror_r(-code, buffer, sizeof buffer));
}

int out_of_memory(void) {
    return failure(-ENOMEM, "out of memory");
}

int thread_start(struct thread *thread, const char *name, void *(*run)(void *), void *context) {
    if (thread->is_started)
        return 0;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int r = pthread_create(&thread->id, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (r != 0)
        return system_failure(-r, "cannot start a thread");
    pthread_setname_np(thread->id, name);
    thread->is_started = true;
    return 0;
}

void thread_finish(struct thread *thread) {
    if (thread->is_started)
        pthread_join(thread->id, NULL);
    thread->is_started = false;
}

const char *text_tail(const char *text, size_t limit) {
    size_t length = strlen(text);
    if (length <= limit)
        return text;
    text += length - limit;
    while ((*text & 0xC0) == 0x80) /* The middle of a character. */
        text++;
    return text;
}
