/* Which hosts and GPUs a job gets when it matters where they are, and in what order. */
#include "common/each.h"
#include "coordinator/core/schedule/home_ranks.h"
#include "coordinator/core/schedule/topology/domains.h"
#include "tests/unit/coordinator/scene.h"

#define SEEDS 1500
#define HOSTS_MAX 10

static char *by_rack[] = {"rack", NULL}, *by_zone_and_rack[] = {"zone", "rack", NULL};

/* Hosts whose agents never answer, so there are grants and no more. */
struct pool {
    struct core *core;
    GPtrArray *connections;
};

static struct pool pool_new(void) {
    return (struct pool){core_new(&(struct core_settings){10 * SECOND_MS, MINUTE_MS}, SECOND_MS),
                         g_ptr_array_new()};
}

static void pool_free(struct pool pool) {
    FOR_EACH (struct connection, connection, pool.connections)
        core_disconnect(pool.core, connection);
    g_ptr_array_unref(pool.connections);
    core_free(pool.core);
}

/* `labels` are parted by spaces. */
static struct host *add_host(struct pool pool, const char *labels, int cpus,
                             struct host_report state) {
    g_autofree char *name = g_strdup_printf("h%u", pool.connections->len);
    g_auto(GStrv) list = g_strsplit(labels, " ", -1);
    struct host_hello hello = {
        name,          pool.connections->len + 1, "::1", "::1", "::1", .cpus = cpus, .labels = list,
        .state = state};
    struct connection *connection = core_connect(pool.core, &hello, pool.core);
    g_ptr_array_add(pool.connections, connection);
    return connection->host;
}

static void advance(struct core *core) {
    for (bool commits = true; commits;) {
        core_advance(core);
        GQueue due = core_take_actions(core);
        for (struct action *action; (action = actions_pop(&due));)
            action_free(action);
        if ((commits = core_commit_need(core) == COMMIT_NOW)) {
            core_begin_commit(core);
            core_end_commit(core, NULL);
        }
    }
}

static struct job_policy policy_of(int min, int max, char **labels) {
    struct job_policy policy = defaults;
    policy.min = min;
    policy.max = max;
    policy.topology_labels = labels;
    return policy;
}

static struct job *add_job(struct pool pool, struct job_policy policy) {
    static uint64_t key;
    g_autoptr(GBytes) spec = g_bytes_new(NULL, 0);
    struct job *job = core_submit(pool.core, ++key, &policy, spec, &(struct muster_error){0});
    advance(pool.core);
    return job;
}

static int granted_on(const struct job *job, const struct host *host) {
    return allocation_find(job, host) ? allocation_find(job, host)->granted : 0;
}

struct sample {
    struct host *host;
    int zone, rack, free;
};

struct spread {
    int zones, racks, room;
};

static struct spread spread_of(const struct sample *hosts, int count, unsigned subset) {
    unsigned zones = 0, racks = 0;
    int room = 0;
    for (int i = 0; i < count; i++) {
        if (subset >> i & 1) {
            zones |= 1U << hosts[i].zone;
            racks |= 1U << (hosts[i].zone * 4 + hosts[i].rack);
            room += hosts[i].free;
        }
    }
    return (struct spread){__builtin_popcount(zones), __builtin_popcount(racks), room};
}

/* Of all subsets that have the hosts in `own`, the one with the fewest zones and then racks. */
static struct spread best_spread(const struct sample *hosts, int count, unsigned own, int size) {
    struct spread best = {INT_MAX};
    for (unsigned subset = 0; subset < 1U << count; subset++) {
        struct spread spread = spread_of(hosts, count, subset | own);
        if (spread.room >= size && (spread.zones < best.zones ||
                                    (spread.zones == best.zones && spread.racks < best.racks)))
            best = spread;
    }
    return best;
}

static unsigned hosts_of(const struct job *job, const struct sample *hosts, int count, int size) {
    unsigned subset = 0;
    for (int i = 0; i < count; i++) {
        int granted = granted_on(job, hosts[i].host);
        subset |= (unsigned)(granted > 0) << i;
        size -= job->policy.whole_hosts ? granted > 0 : granted;
    }
    assert_int_equal(size, 0);
    return subset;
}

static void check_against_brute_force(guint32 seed) {
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    struct pool pool = pool_new();
    struct sample hosts[HOSTS_MAX];
    int count = g_rand_int_range(random, 1, HOSTS_MAX + 1), zones = seed % 2 ? 3 : 1, room = 0;
    bool whole_hosts = seed % 5 == 0;
    for (struct sample *one = hosts; one < hosts + count; one++) {
        int cpus = g_rand_int_range(random, 1, 9);
        one->zone = g_rand_int_range(random, 0, zones);
        one->rack = g_rand_int_range(random, 0, 4); /* Each zone has the same names. */
        room += one->free = whole_hosts ? 1 : cpus;
        g_autofree char *labels = g_strdup_printf("rack=%d zone=%d", one->rack, one->zone);
        one->host = add_host(pool, labels, cpus, (struct host_report){0});
    }
    int size = g_rand_int_range(random, 1, room + 1);
    struct job_policy policy = policy_of(g_rand_int_range(random, 1, size + 1), size,
                                         zones > 1 ? by_zone_and_rack : by_rack);
    policy.whole_hosts = whole_hosts;
    struct job *job = add_job(pool, policy);
    unsigned own = 0;
    for (int turn = 0; turn < 2; turn++) {
        unsigned taken = hosts_of(job, hosts, count, size);
        struct spread got = spread_of(hosts, count, taken);
        struct spread best = best_spread(hosts, count, own, size);
        /* Across several zones, the racks are the fewest only for the zones that were chosen. */
        if ((own & ~taken) || got.zones != best.zones ||
            (best.zones == 1 && got.racks > best.racks))
            fail_msg("seed %u, turn %d: %d zones and %d racks, where %d and %d would do", seed,
                     turn, got.zones, got.racks, best.zones, best.racks);
        own = taken;
        job->policy.max = size = g_rand_int_range(random, size, room + 1);
        core_reallocate(pool.core);
        advance(pool.core);
    }
    pool_free(pool);
}

static void a_job_starts_and_grows_in_the_fewest_zones_and_racks(void **unused) {
    for (guint32 seed = 0; seed < SEEDS; seed++)
        check_against_brute_force(seed);
}

static void the_choice_among_equals_and_hosts_that_lack_labels(void **unused) {
    static const struct {
        const char *name, *hosts;
        char **labels;
        int size;
        const char *granted;
    } rows[] = {
        {"by name without the flag", "rack=1,rack=2,rack=2", NULL, 2, "110"},
        {"the smallest that fits", "rack=1,rack=1,rack=1,rack=2,rack=2", by_rack, 2, "00011"},
        {"unlabelled hosts share no rack", ",,,rack=1,rack=1,rack=1,rack=1", by_rack, 3, "0001110"},
        {"but are used", ",rack=1,,rack=1", by_rack, 3, "1101"},
        {"a label that no host has", "a=1,a=2,a=2", by_rack, 2, "110"},
        {"racks without zones", "rack=1,rack=2,rack=2", by_zone_and_rack, 2, "011"},
        {"zones without racks", "zone=1,zone=2,zone=2", by_zone_and_rack, 2, "011"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        struct pool pool = pool_new();
        g_auto(GStrv) hosts = g_strsplit(rows[i].hosts, ",", -1);
        for (char **labels = hosts; *labels; labels++)
            add_host(pool, *labels, 1, (struct host_report){0});
        struct job *job = add_job(pool, policy_of(rows[i].size, rows[i].size, rows[i].labels));
        g_autoptr(GString) granted = g_string_new(NULL);
        FOR_EACH_HOST (host, pool.core)
            g_string_append_printf(granted, "%d", granted_on(job, host));
        if (!g_str_equal(granted->str, rows[i].granted))
            fail_msg("%s: got %s", rows[i].name, granted->str);
        pool_free(pool);
    }
}

/* In `before`, a digit is a survivor's rack, and a letter from a is a newcomer's from 1. */
static void newcomers_go_beside_their_racks_and_survivors_stay(void **unused) {
    static const struct {
        const char *before, *after;
    } rows[] = {
        {"cabac", "aabcc"}, {"1b12a2", "1a12b2"}, {"1c13d3", "1d13c3"},
        {"b12a", "a12b"},   {"1122ab", "1122ba"}, {"11cbab2", "11acbb2"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        struct pool pool = pool_new();
        struct job *job = add_job(pool, policy_of(1, 1, by_rack));
        g_autoptr(GPtrArray) order = g_ptr_array_new();
        g_autoptr(GPtrArray) newcomers = g_ptr_array_new();
        for (const char *host = rows[i].before; *host; host++) {
            g_autofree char *label = g_strdup_printf("rack=%d", *host & 0xf);
            struct allocation *allocation =
                allocation_obtain(job, add_host(pool, label, *host, (struct host_report){0}));
            g_ptr_array_add(order, allocation);
            if (g_ascii_isalpha(*host))
                g_ptr_array_add(newcomers, allocation);
        }
        domains_place_newcomers(job, order, newcomers);
        g_autoptr(GString) after = g_string_new(NULL);
        FOR_EACH (struct allocation, allocation, order)
            g_string_append_c(after, (char)allocation->host->cpus);
        assert_string_equal(after->str, rows[i].after);
        pool_free(pool);
    }
}

static void new_home_ranks_go_by_rack(void **unused) {
    struct pool pool = pool_new();
    struct job *job = add_job(pool, policy_of(1, 1, by_rack));
    job->keeps_home_ranks = true;
    static const char *const racks[] = {"rack=10", "rack=2", "rack=10", "rack=2"};
    for (size_t i = 0; i < G_N_ELEMENTS(racks); i++)
        allocation_obtain(job, add_host(pool, racks[i], 1, (struct host_report){0}))->granted = 1;
    struct allocation *survivor = job->allocations->pdata[2];
    g_array_append_vals(survivor->home_ranks_in_use, &(int){1}, 1);
    home_ranks_grant(job);
    g_autoptr(GString) homes = g_string_new(NULL);
    FOR_EACH (struct allocation, allocation, job->allocations)
        g_string_append_printf(homes, "%d", g_array_index(allocation->home_ranks, int, 0));
    assert_string_equal(homes->str, "3012");
    pool_free(pool);
}

static void join_in_racks(struct scene *scene, int first, const char *racks) {
    for (int i = first; racks[i - first]; i++) {
        join(scene, i, (char[]){(char)('a' + i), '\0'}, 0);
        struct host *host = scene->agents[i].connection->host;
        host->labels = g_environ_setenv(host->labels, "rack", (char[]){racks[i - first], 0}, TRUE);
        host->transfer_port = 1;
    }
}

static struct scene *begin(void **state, const char *racks, int size) {
    struct job_policy policy = policy_of(size, size, by_rack);
    join_in_racks(*state, 0, racks);
    submit(*state, 0, &policy);
    return *state;
}

static void assert_order(const struct scene *scene, const char *expected) {
    g_autoptr(GString) order = g_string_new(NULL);
    FOR_EACH (struct node, node, scene->job->generation.nodes)
        g_string_append(order, node->host);
    assert_int_equal(scene->job->phase, PHASE_RUNNING);
    assert_string_equal(order->str, expected);
}

static void a_lost_host_is_replaced_from_its_own_rack(void **state) {
    struct scene *scene = begin(state, "121", 3);
    assert_order(scene, "acb");
    join_in_racks(scene, D, "21");
    leave(scene, C);
    pass(scene, 5 * SECOND_MS);
    assert_order(scene, "aeb");
}

static void no_host_is_given_up_for_a_better_packing(void **state) {
    struct scene *scene = begin(state, "12", 2);
    join_in_racks(scene, C, "331");
    core_reallocate(scene->core);
    pass(scene, MINUTE_MS);
    assert_int_equal(scene->job->generation.number, 0);
    crash_all(scene);
    time_to_next(scene);
    assert_order(scene, "ab");
}

static void a_slow_host_is_swapped_for_one_in_a_rack_of_the_job(void **state) {
    struct scene *scene = begin(state, "11", 2);
    join_in_racks(scene, C, "231");
    scene->job->policy.replaces_stragglers = true;
    allocation_find(scene->job, scene->agents[B].connection->host)->slowness = g_strdup("is slow");
    core_reallocate(scene->core);
    time_to_next(scene);
    assert_order(scene, "ae");
}

static void spares_that_import_ahead_are_in_its_rack(void **state) {
    struct scene *scene = *state;
    struct job_policy policy = policy_of(1, 1, by_rack);
    join_in_racks(scene, 0, "1");
    submit(scene, 0, &policy);
    join_in_racks(scene, B, "2211");
    scene->job->policy.preload = PRELOAD_MODULES;
    core_reallocate(scene->core);
    decide(scene);
    for (int i = B; i <= E; i++)
        assert_int_equal(scene->agents[i].is_spare, i >= D);
}

static void a_job_in_one_rack_has_its_shards_copied_to_idle_hosts_of_another(void **state) {
    struct scene *scene = begin(state, "111", 2);
    join_in_racks(scene, D, "22");
    scene->job->cache.is_used = true;
    core_request_round(scene->core);
    pass(scene, 2 * SECOND_MS);
    g_autoptr(GString) targets = g_string_new(NULL);
    FOR_EACH (struct node, node, scene->job->generation.nodes)
        g_string_append(targets, node->allocation->cache.target->host->name);
    assert_order(scene, "ab");
    assert_string_equal(targets->str, "de");
}

static void jobs_get_gpus_that_are_near_and_keep_them(void **unused) {
    /* Indices alternate between the sockets, and 0 and 2 share a switch. */
    struct host_gpu gpus[8];
    static const char *const ids[] = {"0", "1", "2", "3", "4", "5", "6", "7"};
    for (uint32_t i = 0; i < 8; i++)
        gpus[i] = (struct host_gpu){ids[i], "", .socket = i % 2 + 1, .numa_node = i % 2 + 1,
                                    .pci_switch = (i & 5) + 1};
    struct pool pool = pool_new();
    struct host *host = add_host(pool, "", 8, (struct host_report){gpus, 8});
    struct job *jobs[3];
    static const int sizes[] = {1, 2, 3};
    for (int i = 0; i < 3; i++)
        jobs[i] = add_job(pool, policy_of(sizes[i], sizes[i], NULL));
    static const char *const expected[] = {"AC.CBCB.", "ACACBCB."};
    for (int turn = 0; turn < 2; turn++) {
        char owners[] = "........";
        for (int gpu = 0; gpu < 8; gpu++)
            for (int i = 0; i < 3; i++)
                if (host->gpus[gpu].owner && host->gpus[gpu].owner->job == jobs[i])
                    owners[gpu] = "ABC"[i];
        assert_string_equal(owners, expected[turn]);
        jobs[0]->policy.max = 2;
        core_reallocate(pool.core);
        advance(pool.core);
    }
    pool_free(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_starts_and_grows_in_the_fewest_zones_and_racks),
        cmocka_unit_test(the_choice_among_equals_and_hosts_that_lack_labels),
        cmocka_unit_test(newcomers_go_beside_their_racks_and_survivors_stay),
        cmocka_unit_test(new_home_ranks_go_by_rack),
        TEST(a_lost_host_is_replaced_from_its_own_rack),
        TEST(no_host_is_given_up_for_a_better_packing),
        TEST(a_slow_host_is_swapped_for_one_in_a_rack_of_the_job),
        TEST(spares_that_import_ahead_are_in_its_rack),
        TEST(a_job_in_one_rack_has_its_shards_copied_to_idle_hosts_of_another),
        cmocka_unit_test(jobs_get_gpus_that_are_near_and_keep_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
