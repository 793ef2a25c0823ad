#include "worker/progress/page.h"

#include <fcntl.h>
#include <glib.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "os/cleanup.h"
#include "os/clock.h"
#include "worker/ending/notes.h"

/* The oldest marks may be overwritten while they are read. */
#define MARKS_IN_DOUBT 64
#define COUNT_MAX (INT64_C(1) << 40)

/* Times are nanoseconds of CLOCK_BOOTTIME. */
struct layout {
    _Atomic int64_t pid, has_ended, has_package, steps, is_numbered, step_offset, collectives;
    _Atomic int64_t waiting_since, waited, saving_since, saving, loading_since, loading, imports;
    struct {
        _Atomic int64_t at, waited, saving;
    } marks[HOOK_PAGE_MARKS]; /* Step n has n % HOOK_PAGE_MARKS. */
    struct ending_notes ending;
};

struct hook_page {
    int fd;
    const struct layout *shared;
};

/* It is sealed, so that no rank can shrink it under us. */
struct hook_page *hook_page_new(void) {
    MUSTER_AUTOCLOSE int fd = memfd_create("muster-steps", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, sizeof(struct layout)) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) < 0)
        return NULL;
    void *shared = mmap(NULL, sizeof(struct layout), PROT_READ, MAP_SHARED, fd, 0);
    if (shared == MAP_FAILED)
        return NULL;
    struct hook_page *page = g_new(struct hook_page, 1);
    *page = (struct hook_page){g_steal_fd(&fd), shared};
    return page;
}

void hook_page_free(struct hook_page *page) {
    if (!page)
        return;
    munmap((void *)page->shared, sizeof *page->shared);
    close(page->fd);
    g_free(page);
}

int hook_page_descriptor(const struct hook_page *page) {
    return page ? page->fd : -1;
}

/* The rank may have written anything. */
static int64_t count_of(int64_t value) {
    return CLAMP(value, 0, COUNT_MAX);
}

/* Neither a moment nor a total is larger than the time since the boot. */
static int64_t time_of(int64_t ns, int64_t now_ms) {
    return CLAMP(ns / 1000, 0, (now_ms + 1) * 1000);
}

size_t hook_page_read(const struct hook_page *page, int64_t known_steps, struct hook_reading *ret,
                      struct step_mark ret_marks[HOOK_PAGE_MARKS]) {
    const struct layout *shared = page->shared;
    int64_t steps = count_of(shared->steps), offset = shared->step_offset;
    int64_t now_ms = clock_now_ms();
    *ret = (struct hook_reading){
        .pid = (int)MIN(count_of(shared->pid), G_MAXINT),
        .has_ended = shared->has_ended,
        .has_package = shared->has_package,
        .is_numbered = shared->is_numbered,
        .steps = steps,
        .step = count_of(steps + CLAMP(offset, -COUNT_MAX, COUNT_MAX)),
        .collectives = count_of(shared->collectives),
        .waited_us = time_of(shared->waited, now_ms),
        .saving_us = time_of(shared->saving, now_ms),
        .loading_us = time_of(shared->loading, now_ms),
        .imports_us = time_of(shared->imports, now_ms),
        .waiting_since_us = time_of(shared->waiting_since, now_ms),
        .saving_since_us = time_of(shared->saving_since, now_ms),
    };
    size_t count = 0;
    for (int64_t n = MAX(known_steps, steps - HOOK_PAGE_MARKS + MARKS_IN_DOUBT) + 1; n <= steps;
         n++) {
        size_t i = n % HOOK_PAGE_MARKS;
        ret_marks[count++] = (struct step_mark){n, time_of(shared->marks[i].at, now_ms),
                                                time_of(shared->marks[i].waited, now_ms),
                                                time_of(shared->marks[i].saving, now_ms)};
    }
    return count;
}

struct hook_ending hook_page_read_ending(const struct hook_page *page) {
    if (!page)
        return (struct hook_ending){0};
    const struct ending_notes *notes = &page->shared->ending;
    int64_t signalled_ms = notes->signalled_ms, exited_ms = notes->exited_ms;
    int64_t now_ms = clock_now_ms();
    return (struct hook_ending){CLAMP(signalled_ms, 0, now_ms), notes->was_asked_to_end,
                                (uint8_t)notes->exit_code, CLAMP(exited_ms, 0, now_ms),
                                notes->awaits_exit ? notes->pipe : 0};
}
