/* worker/progress/page.h, and what Python's hooks count in it. */
#include "os/clock.h"
#include "tests/sim/seams/seams.h"
#include "worker/progress/page.h"

struct hook_page {
    int number;
    struct trainer *trainer;
};

static GPtrArray *pages;

void hook_pages_begin(void) {
    pages = list_new();
}

struct hook_page *hook_page_new(void) {
    struct hook_page *page = engine_alloc(sizeof *page);
    page->number = (int)pages->len;
    g_ptr_array_add(pages, page);
    return page;
}

void hook_page_free(struct hook_page *page) {
}

int hook_page_descriptor(const struct hook_page *page) {
    return page ? page->number : -1;
}

void hook_page_attach(const char *setup, struct trainer *trainer) {
    int number = setup ? (int)g_ascii_strtoll(setup, NULL, 10) : -1;
    if (number >= 0 && trainer->workload->has_optimizer)
        ((struct hook_page *)pages->pdata[number])->trainer = trainer;
}

/* It keeps only the latest mark, as if the others had been overwritten. */
size_t hook_page_read(const struct hook_page *page, int64_t known_steps, struct hook_reading *ret,
                      struct step_mark ret_marks[HOOK_PAGE_MARKS]) {
    const struct trainer *trainer = page->trainer;
    *ret = (struct hook_reading){0};
    if (!trainer)
        return 0;
    *ret = (struct hook_reading){trainer->pid, .is_numbered = trainer->workload->number % 2,
                                 .steps = trainer->steps, .step = trainer->step,
                                 .collectives = trainer->steps + !trainer->hang};
    int64_t at_ms = clock_now_ms() - (engine.now_ms - trainer->stepped_ms);
    ret_marks[0] =
        (struct step_mark){trainer->steps, at_ms * 1000, .waited_us = trainer->waited_ms * 1000};
    return trainer->steps > known_steps;
}

struct hook_ending hook_page_read_ending(const struct hook_page *page) {
    return (struct hook_ending){0};
}
