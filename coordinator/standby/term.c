#include "coordinator/standby/term.h"

#include <errno.h>

#include "coordinator/standby/keys.h"
#include "os/clock.h"
#include "os/thread/ticker.h"

#define RENEWALS_PER_LENGTH 8
#define ATTEMPTS_PER_LENGTH 4
/* Reading a very large journal takes the loop some seconds. */
#define LOOP_STALL_MS (10 * SECOND_MS)
/* Our clock may run slower than etcd's. */
#define CLOCK_MARGIN_PERCENT 2

struct term {
    struct etcd *etcd;
    int64_t length_ms, lease, election;

    GMutex lock;
    int64_t renewed_ms, loop_alive_ms;
    struct muster_error trouble; /* With the last renewal. */
    char *end_reason;            /* It never changes once it is set. */
};

static void term_clear(void *self) {
    struct term *term = self;
    etcd_unref(term->etcd);
    g_mutex_clear(&term->lock);
    g_free(term->end_reason);
}

static void term_unref(void *self) {
    g_atomic_rc_box_release_full(self, term_clear);
}

static bool holds_locked(struct term *term) {
    int64_t end_ms = term->renewed_ms + term->length_ms * (100 - CLOCK_MARGIN_PERCENT) / 100;
    if (!term->end_reason && clock_now_ms() >= end_ms)
        term->end_reason =
            g_strdup_printf("its lease was not renewed within %s (--leader-timeout)%s%s",
                            duration_format(term->length_ms).text,
                            *term->trouble.message ? ": " : "", term->trouble.message);
    return !term->end_reason;
}

bool term_holds(struct term *term) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&term->lock);
    return holds_locked(term);
}

void term_end(struct term *term, const char *why) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&term->lock);
    if (!term->end_reason)
        term->end_reason = g_strdup(why);
}

void term_note_loop_alive(struct term *term) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&term->lock);
    term->loop_alive_ms = clock_now_ms();
}

static bool has_loop_hung(struct term *term) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&term->lock);
    return clock_now_ms() - term->loop_alive_ms > MAX(LOOP_STALL_MS, term->length_ms);
}

/* A member that is cut off from the rest still renews leases for a while, but confirms no key. */
static int64_t ask_for_renewal(const struct term *term, struct muster_error *err) {
    int64_t timeout_ms = term->length_ms / ATTEMPTS_PER_LENGTH;
    struct etcd_transaction confirm = {{{KEY_LEADER, term->election}}};
    return etcd_renew(term->etcd, term->lease, timeout_ms, err)
               ?: etcd_transact(term->etcd, &confirm, timeout_ms, NULL, err);
}

static bool renew(void *self) {
    struct term *term = self;
    if (term_holds(term) && has_loop_hung(term))
        term_end(term, "its event loop had hung");
    if (!term_holds(term))
        return false;
    struct muster_error err;
    int64_t sent_ms = clock_now_ms(), r = ask_for_renewal(term, &err);
    if (r == -ESTALE)
        term_end(term, err.message);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&term->lock);
    muster_error_format(&term->trouble, "%s", r < 0 ? err.message : "");
    if (r >= 0 && holds_locked(term))
        term->renewed_ms = sent_ms;
    return holds_locked(term);
}

int term_campaign(struct etcd *etcd, GBytes *description, int64_t length_ms, int64_t *ret_lease,
                  struct term **ret, struct muster_error *err) {
    int64_t sent_ms = clock_now_ms(), timeout_ms = length_ms / 2;
    int64_t lease = etcd_grant(etcd, length_ms, timeout_ms, err);
    if (lease < 0)
        return (int)lease;
    *ret_lease = lease;
    struct etcd_transaction claim = {
        {{KEY_LEADER, 0}}, {{ETCD_PUT, KEY_LEADER, .value = description, .lease = lease}}};
    int64_t election = etcd_transact(etcd, &claim, timeout_ms, NULL, err);
    if (election < 0)
        return (int)election;
    struct term *term = g_atomic_rc_box_new(struct term);
    *term = (struct term){etcd_ref(etcd),
                          length_ms,
                          lease,
                          election,
                          .renewed_ms = sent_ms,
                          .loop_alive_ms = clock_now_ms()};
    g_mutex_init(&term->lock);
    int r = ticker_start(length_ms / RENEWALS_PER_LENGTH, renew, g_atomic_rc_box_acquire(term),
                         term_unref, err);
    if (r < 0)
        term_unref(term);
    else
        *ret = term;
    return r;
}

void term_free(struct term *term) {
    if (!term)
        return;
    term_end(term, "it was stopped");
    term_unref(term);
}

int64_t term_election(const struct term *term) {
    return term->election;
}

const char *term_end_reason(const struct term *term) {
    return term->end_reason;
}
