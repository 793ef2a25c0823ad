#include "coordinator/core/links/bad_links.h"

#include "common/duration.h"
#include "common/each.h"
#include "common/text.h"
#include "coordinator/core/health/slow_hosts.h"
#include "coordinator/core/links/partners.h"
#include "coordinator/core/links/symptoms.h"
#include "coordinator/core/links/verdict.h"
#include "coordinator/core/model/allocation.h"

/* Long enough for TCP to send a lost first packet again. */
#define DIAL_MS (2 * SECOND_MS)
#define RETEST_MS (10 * SECOND_MS)
/* Measuring takes bandwidth, so it leaves a restart alone, and is not done often. */
#define MEASURE_DELAY_MS (10 * SECOND_MS)
#define MEASURE_INTERVAL_MS MINUTE_MS

static void lose_node(struct allocation *allocation) {
    struct node *node = allocation->node;
    if (!node || node->loss)
        return;
    node->loss = g_strdup(allocation->unreachable);
    node->is_blameless = true;
}

void bad_links_explain_failure(struct job *job) {
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (allocation->unreachable)
            lose_node(allocation);
}

static void measure_from(struct link_watch *watch, int64_t moment_ms) {
    watch->measure_ms = watch->measure_ms ?: MAX(moment_ms, watch->next_measure_ms);
}

/* Whichever rank is a step behind when a link fails looks like the one that hangs. */
void bad_links_note_failure(struct core *core, struct job *job) {
    const struct failure *failure = &job->last_failure;
    struct link_watch *watch = &job->links;
    if (failure->rank < 0 || (failure->blames_host && failure->kind != FAILURE_HANG) ||
        job->generation.nodes->len < 2)
        return;
    watch->wanted = LINK_CAUSE_FAILURE;
    watch->failures++;
    measure_from(watch, core->now_ms + MEASURE_DELAY_MS);
}

void bad_links_suspect(struct core *core, struct job *job) {
    job->links.wanted = MAX(job->links.wanted, LINK_CAUSE_SUSPICION);
    core_request_round(core);
}

MUSTER_PRINTF(4)
static void report(struct core *core, const struct job *job, const struct link_member *member,
                   const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *consequence = g_strdup_vprintf(format, args);
    va_end(args);
    core_add_event(core, job, EVENT_BAD_LINK, "host %s %s%s", member->name, member->fault,
                   consequence)
        ->culprit = (struct culprit){g_strdup(member->name), -1};
}

static void clear_fault(struct core *core, struct allocation *allocation, char **fault) {
    if (g_strcmp0(allocation->slowness, *fault) == 0)
        slow_host_clear(core, allocation);
    g_clear_pointer(fault, g_free);
    core_add_event(core, allocation->job, EVENT_LINK_PASSED,
                   "host %s no longer counts as having a bad link", allocation->host->name)
        ->culprit = (struct culprit){g_strdup(allocation->host->name), -1};
    core_reallocate(core);
}

/* As with a lost host, the failures that it caused do not count. */
static void exclude_now(struct core *core, struct allocation *allocation) {
    struct job *job = allocation->job;
    job->failures -= MIN(job->links.failures, job->failures);
    job->links.failures = 0;
    job->backoff = (struct retry_wait){0};
    if (job->phase == PHASE_RUNNING && allocation_busy_node(allocation))
        lose_node(allocation);
    core_mark_job_unsaved(core, job);
}

static void take_unreachable(struct core *core, struct allocation *allocation,
                             const struct link_member *member) {
    struct job *job = allocation->job;
    /* Ranks that are training again must have another way to each other. */
    bool has_failed = job->links.cause == LINK_CAUSE_FAILURE &&
                      !symptoms_show_steps(job, job->links.test->began_ms);
    if (!allocation->unreachable) {
        allocation->unreachable = g_strdup(member->fault);
        text_replace(&allocation->unreachable_peer, member->bad_peer->name);
        report(core, job, member, "; %sit is excluded until it passes a test",
               has_failed ? "" : "from the next reset ");
    }
    if (has_failed)
        exclude_now(core, allocation);
    else if (allocation_busy_node(allocation))
        slow_host_replace(core, allocation, allocation->unreachable);
    core_reallocate(core);
}

static void take_slow(struct core *core, struct allocation *allocation,
                      const struct link_member *member) {
    allocation->slow_link = g_strdup(member->fault);
    report(core, allocation->job, member, "%s",
           allocation->job->policy.replaces_stragglers
               ? ""
               : "; --stragglers replace would swap it for a spare");
    slow_host_replace(core, allocation, allocation->slow_link);
}

/* A few hosts that are tested again are too few to accuse others. */
static void take_verdicts(struct core *core, struct job *job, const struct link_test *test) {
    bool may_accuse = job->links.cause != LINK_CAUSE_RETEST;
    bool has_majority = verdict_has_majority(test->members), has_told = false;
    FOR_EACH (struct allocation, allocation, job->allocations) {
        const struct link_member *member = link_test_member(test, allocation->host);
        if (!member)
            continue;
        if (member->reach == LINK_PASSED && allocation->unreachable)
            clear_fault(core, allocation, &allocation->unreachable);
        if (member->rate == LINK_PASSED && allocation->slow_link)
            clear_fault(core, allocation, &allocation->slow_link);
        if (may_accuse && member->rate == LINK_SLOW && !allocation->slow_link)
            take_slow(core, allocation, member);
        if (!may_accuse || member->reach != LINK_UNREACHABLE)
            continue;
        if (has_majority || allocation->unreachable) {
            take_unreachable(core, allocation, member);
        } else if (!has_told) {
            report(
                core, job, member,
                "; too few hosts reach each other to tell which is at fault, so none is excluded");
            has_told = true;
        }
    }
}

static void end_test(struct core *core, struct job *job) {
    struct link_watch *watch = &job->links;
    link_test_drop(core, g_steal_pointer(&watch->test));
    if (watch->wanted != LINK_CAUSE_FAILURE)
        watch->failures = 0;
    watch->tested_ms = core->now_ms;
}

/* With nobody to reach, a host's links do not matter. */
static void clear_faults_in(struct core *core, const struct job *job, const GPtrArray *hosts) {
    FOR_EACH (struct host, host, hosts) {
        struct allocation *allocation = allocation_find(job, host);
        if (allocation && allocation->unreachable)
            clear_fault(core, allocation, &allocation->unreachable);
    }
}

static void begin_test(struct core *core, struct job *job) {
    struct link_watch *watch = &job->links;
    watch->cause = watch->wanted;
    watch->wanted = LINK_CAUSE_NONE;
    watch->tested_ms = core->now_ms;
    g_autoptr(GPtrArray) hosts = partners_choose(core, job, watch->cause == LINK_CAUSE_RETEST);
    if (!partners_have_links(job, hosts)) {
        clear_faults_in(core, job, hosts);
        watch->failures = 0;
        watch->measure_ms = 0;
        return;
    }
    struct link_test *test = watch->test = link_test_begin(core, hosts, DIAL_MS, false);
    test->measures = watch->cause == LINK_CAUSE_SUSPICION;
    if (test->measures) {
        watch->measure_ms = 0;
        watch->next_measure_ms = core->now_ms + MEASURE_INTERVAL_MS;
    }
    FOR_EACH (struct allocation, allocation, job->allocations) {
        struct link_member *member = link_test_member(test, allocation->host);
        if (!member)
            continue;
        member->is_suspect = allocation->unreachable;
        member->was_slow = allocation->slow_link;
        test->measures |= watch->cause == LINK_CAUSE_RETEST && allocation->slow_link;
    }
}

static int64_t retest_interval(const struct job *job) {
    int64_t interval_ms = NEVER;
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (allocation->unreachable || allocation->slow_link)
            interval_ms =
                MIN(interval_ms, allocation->unreachable ? RETEST_MS : MEASURE_INTERVAL_MS);
    return interval_ms;
}

static void advance_job(struct core *core, struct job *job) {
    struct link_watch *watch = &job->links;
    bool gives_way = watch->wanted == LINK_CAUSE_FAILURE && watch->cause != LINK_CAUSE_FAILURE;
    if (watch->test && (job->outcome || gives_way)) {
        end_test(core, job);
    } else if (watch->test && link_test_advance(core, watch->test)) {
        take_verdicts(core, job, watch->test);
        end_test(core, job);
    }
    /* Until its hosts have dialled again, a test would find nobody to reach. */
    if (watch->test || job->outcome || !core_due(core, core->timeouts_resume_ms))
        return;
    if (symptoms_show_new_stall(job))
        bad_links_suspect(core, job);
    if (symptoms_are_new(core, job))
        measure_from(watch, core->now_ms);
    if (!watch->wanted && watch->measure_ms && core_due(core, watch->measure_ms))
        watch->wanted = LINK_CAUSE_SUSPICION;
    if (!watch->wanted && core_due(core, MIN(watch->tested_ms + retest_interval(job), NEVER)))
        watch->wanted = LINK_CAUSE_RETEST;
    if (watch->wanted) {
        begin_test(core, job);
        core_request_round(core);
    }
}

/* Each job draws its own conclusions, since its hosts may reach each other well enough. */
static void tell_of_doctors_test(struct core *core, const struct link_test *test) {
    bool has_majority = verdict_has_majority(test->members);
    FOR_EACH (struct link_member, member, test->members) {
        const struct host *host = core_find_host(core, member->name);
        if (!host ||
            !(member->rate == LINK_SLOW || (member->reach == LINK_UNREACHABLE && has_majority)))
            continue;
        report(core, NULL, member, ", as 'muster doctor' found");
        FOR_EACH (struct allocation, allocation, host->allocations)
            if (allocation_busy_node(allocation))
                bad_links_suspect(core, allocation->job);
    }
    core_add_action(core, ACTION_LINKS_TESTED, NULL, NULL)->link_order.id = test->key;
}

void bad_links_advance(struct core *core) {
    FOR_EACH (struct link_test, test, core->link_tests)
        if (test->is_for_doctor && link_test_advance(core, test))
            tell_of_doctors_test(core, test);
    FOR_EACH (struct job, job, core->active)
        advance_job(core, job);
}

struct link_test *core_test_links(struct core *core, int64_t timeout_ms) {
    g_autoptr(GPtrArray) hosts = g_ptr_array_new();
    FOR_EACH_HOST (host, core)
        if (host_is_connected(host))
            g_ptr_array_add(hosts, host);
    struct link_test *test = link_test_begin(core, hosts, timeout_ms, true);
    test->measures = true;
    return test;
}
