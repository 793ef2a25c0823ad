/* Tests the links among some hosts, in a few steps however many they are.
 *
 * Each opens a probe on a free port, as a rank would, and dials those of a few others. Then, in
 * rounds, each fetches from one other's transfer port. So a firewall that closes only that port, or
 * an agent that has none, leaves a rate unknown and nothing worse. A step ends when all have
 * answered, or in time. */
#pragma once

#include "coordinator/core/links/member.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/state.h"

struct link_test {
    uint64_t key; /* Also the id of its first attempt. */
    int64_t began_ms, timeout_ms;
    bool measures;
    bool is_for_doctor; /* It makes one attempt, and measures whatever that finds. */

    GPtrArray *members;
    GHashTable *by_name;
    enum link_step step; /* LINK_STEP_END once it is over. */
    uint64_t id;         /* Of the attempt or the round. */
    int attempts, rounds;
    guint awaited;
    int64_t deadline_ms;
};

struct dial_report {
    const char *host;
    const char *error; /* NULL if it worked. */
};

struct link_report {
    enum link_step step;
    uint64_t id;
    /* After LINK_STEP_LISTEN. */
    uint16_t port;
    uint64_t mark;
    /* After LINK_STEP_DIAL. */
    const struct dial_report *dials;
    size_t dial_count;
    /* After LINK_STEP_MEASURE. */
    uint64_t bytes;
    int64_t elapsed_us;
    const char *error; /* NULL if the source was reached. */
};

/* `hosts` are tested with their neighbours in that order, and with others far from them. The test
 * lasts until link_test_drop. */
struct link_test *link_test_begin(struct core *core, const GPtrArray *hosts, int64_t timeout_ms,
                                  bool is_for_doctor);
/* Returns whether it has just ended. */
bool link_test_advance(struct core *core, struct link_test *test);
void link_test_drop(struct core *core, struct link_test *test);
void link_test_free(void *self);

/* By its key, or its present id. NULL if it has been dropped. */
struct link_test *core_find_link_test(const struct core *core, uint64_t id);
struct link_member *link_test_member(const struct link_test *test, const struct host *host);
/* How much a member is to fetch from its source. Within one machine there is no link to measure. */
uint64_t link_member_fetch_size(const struct link_member *member);

void core_link_report(struct core *core, const struct host *host, const struct link_report *report);
