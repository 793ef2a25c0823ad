/* When a connection fails, Gloo tells every operation on it except a send that is partly written
 * and a receive that is partly read. Those wait out their time-out. Gloo has calls that end a wait,
 * but they need the buffer, which PyTorch never shows.
 *
 * The two waits are virtual functions. So their entries in the class's table are pointed at
 * functions here, which list the buffer while they call Gloo's own. Everything is found by its
 * exported name, which includes its signature, and nothing depends on the layout of an object.
 */
#include "client/abort/gloo_waits.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/base.h"
#include "client/include/muster.h"

#ifndef __EXCEPTIONS
#error "Gloo's exceptions pass through this file, so it needs -fexceptions"
#endif

#define BUFFER_CLASS "N4gloo9transport3tcp13UnboundBuffer"
#define WAIT_ARGUMENTS "EPiNSt6chrono8durationIlSt5ratioILl1ELl1000EEEE"
/* Time for Gloo to notice that the connection is shut down, which ends most waits sooner. */
#define SHORT_TIMEOUT_MS 10

/* It returns false if it was woken, and throws at an error or a time-out. */
typedef bool wait_function(void *buffer, int *rank, long timeout_ms);

struct direction {
    const char *wait_name, *wake_name;
    wait_function *wait;
    void (*wake)(void *buffer);
};

struct waiter {
    const struct direction *direction;
    void *buffer;
    bool was_woken;
    struct waiter *next;
};

static struct direction sending = {"_Z" BUFFER_CLASS "8waitSend" WAIT_ARGUMENTS,
                                   "_Z" BUFFER_CLASS "13abortWaitSendEv"};
static struct direction receiving = {"_Z" BUFFER_CLASS "8waitRecv" WAIT_ARGUMENTS,
                                     "_Z" BUFFER_CLASS "13abortWaitRecvEv"};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct waiter *waiters;
static bool are_ended;
static void *redirected_table;

static bool add_unless_ended(struct waiter *waiter) {
    HOLD(&lock);
    if (are_ended)
        return false;
    waiter->next = waiters;
    waiters = waiter;
    return true;
}

static void remove_waiter(struct waiter *waiter) {
    HOLD(&lock);
    struct waiter **link = &waiters;
    while (*link && *link != waiter)
        link = &(*link)->next;
    if (*link)
        *link = waiter->next;
}

static bool wait_listed(const struct direction *direction, void *buffer, int *rank,
                        long timeout_ms) {
    struct waiter waiter __attribute__((cleanup(remove_waiter))) = {direction, buffer};
    if (add_unless_ended(&waiter)) {
        bool is_done = direction->wait(buffer, rank, timeout_ms);
        remove_waiter(&waiter);
        if (!waiter.was_woken)
            return is_done;
        if (is_done) {
            /* The wake-up came too late. This uses it up, or it would end the next wait. */
            direction->wait(buffer, NULL, SHORT_TIMEOUT_MS);
            return true;
        }
    }
    /* Collectives ignore a result of false, and would succeed without their data. At a time-out
     * Gloo closes the group's connections, so that nothing touches the buffer again, and throws. */
    return direction->wait(buffer, rank, SHORT_TIMEOUT_MS);
}

static bool wait_for_send(void *buffer, int *rank, long timeout_ms) {
    return wait_listed(&sending, buffer, rank, timeout_ms);
}

static bool wait_for_receive(void *buffer, int *rank, long timeout_ms) {
    return wait_listed(&receiving, buffer, rank, timeout_ms);
}

void gloo_waits_end(void) {
    HOLD(&lock);
    are_ended = true;
    for (struct waiter *waiter = waiters; waiter; waiter = waiter->next) {
        waiter->was_woken = true;
        waiter->direction->wake(waiter->buffer);
    }
}

void gloo_waits_allow(void) {
    HOLD(&lock);
    are_ended = false;
}

static void forget_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    waiters = NULL;
    are_ended = false;
}

static uintptr_t page_of(uintptr_t address) {
    return address - address % (uintptr_t)getpagesize();
}

/* The loader makes the whole pages of this segment read-only. */
static int has_read_only(struct dl_phdr_info *object, size_t size, void *address) {
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_GNU_RELRO && (uintptr_t)address >= page_of(start) &&
            (uintptr_t)address < page_of(start + segment->p_memsz))
            return true;
    }
    return false;
}

static int set_entry(wait_function **entry, wait_function *function) {
    char *page = (char *)entry - (uintptr_t)entry % (uintptr_t)getpagesize();
    bool is_read_only = dl_iterate_phdr(has_read_only, entry);
    if (mprotect(page, getpagesize(), PROT_READ | PROT_WRITE) < 0)
        return system_failure(-errno, "cannot write to Gloo's table of virtual functions");
    __atomic_store_n(entry, function, __ATOMIC_RELEASE);
    if (is_read_only)
        mprotect(page, getpagesize(), PROT_READ);
    return 0;
}

/* Fills in the direction, and returns the table's entry for its wait, or NULL. */
static wait_function **look_up(void *library, wait_function **table, struct direction *direction) {
    Dl_info place;
    ElfW(Sym) *symbol = NULL;
    direction->wait = dlsym(library, direction->wait_name);
    direction->wake = dlsym(library, direction->wake_name);
    if (!direction->wait || !direction->wake ||
        !dladdr1(table, &place, (void **)&symbol, RTLD_DL_SYMENT) || !symbol)
        return NULL;
    for (size_t i = 0; i < symbol->st_size / sizeof *table; i++)
        if (table[i] == direction->wait)
            return &table[i];
    return NULL;
}

/* The table will point into this library for as long as the process lasts. */
static void stay_loaded(void) {
    Dl_info self;
    if (dladdr(&lock, &self))
        dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

int muster_guard_gloo(const char *path) {
    /* Never closed, since its functions are kept. */
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return failure(-ENOENT, "%s is not loaded; load it first", path);
    void *table = dlsym(library, "_ZTV" BUFFER_CLASS "E");
    HOLD(&lock);
    if (table && redirected_table)
        return table == redirected_table
                   ? 0
                   : failure(-EBUSY, "another copy of Gloo is guarded, and only one can be");
    wait_function **send_entry = table ? look_up(library, table, &sending) : NULL;
    wait_function **receive_entry = table ? look_up(library, table, &receiving) : NULL;
    if (!send_entry || !receive_entry)
        return failure(-ENOTSUP, "%s does not export the waits of Gloo's TCP transport", path);
    stay_loaded();
    pthread_atfork(NULL, NULL, forget_in_child);
    int r = set_entry(send_entry, wait_for_send);
    if (r == 0)
        r = set_entry(receive_entry, wait_for_receive);
    if (r == 0)
        redirected_table = table;
    return r;
}
