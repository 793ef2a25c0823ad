/* Ranks that commit to their agents' memory at each step, and the promises about what a generation
 * is offered. Shards are real memory with real checksums, and hold their own name. */
#include <errno.h>
#include <unistd.h>

#include "common/cache/commit.h"
#include "tests/sim/seams/seams.h"

#define READ_SERIALS 100

struct content {
    uint64_t job, commit, rank;
};

struct sim_commit {
    uint64_t id;
    int64_t step;
    int answered, finished, copies_ended, copies_made; /* Counts of ranks. */
    bool wants_copy;
};

static struct sim_commit *find_commit(const struct workload *workload, uint64_t id) {
    const struct group *group = group_find(workload, commit_generation(id));
    uint32_t number = (uint32_t)id;
    return group && group->commits.all && number >= 1 && number <= group->commits.all->len
               ? group->commits.all->pdata[number - 1]
               : NULL;
}

static void call(struct trainer *trainer, Rank__CacheCall__Verb verb, Rank__CacheCall request) {
    request.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&rank__cache_call__descriptor);
    request.verb = verb;
    request.serial = request.serial ?: 1 + verb;
    request.why = "";
    libmuster_call_cache(trainer, &request);
}

/* As in libmuster, an answer that comes after a reset is not taken for that of a later call. */
static uint32_t first_read_serial(const struct group *group) {
    return READ_SERIALS * (1 + (uint32_t)group->generation);
}

static void restore(struct group *group) {
    const struct commits *commits = &group->commits;
    if (commits->offered_count == 0)
        return;
    uint64_t id = commits->offered[0], range[] = {0, sizeof(struct content)};
    int size = group_find(group->workload, commit_generation(id))->size;
    for (int rank = 0; rank < size; rank++)
        call(group->ranks[(rank + group->generation) % group->size], RANK__CACHE_CALL__VERB__OPEN,
             (Rank__CacheCall){.serial = first_read_serial(group) + rank,
                               .commit = id,
                               .rank = rank,
                               .n_ranges = 2,
                               .ranges = range});
    group->commits.reads_left = size;
    group->commits.last = id;
    group->commits.safe = commits->offered[commits->offered_count - 1];
}

/* As the ranks' vote would show. Returns whether they may begin another. */
static bool review(struct group *group) {
    struct commits *commits = &group->commits;
    const struct sim_commit *latest =
        commits->all->len ? commits->all->pdata[commits->all->len - 1] : NULL;
    if (commits->reads_left > 0 || (latest && latest->answered < group->size))
        return false;
    if (latest && latest->finished == group->size)
        commits->last = latest->id;
    const struct sim_commit *copying = find_commit(group->workload, commits->copying);
    if (copying && copying->copies_ended == copying->finished) {
        commits->safe = copying->copies_made == group->size ? copying->id : commits->safe;
        commits->copying = 0;
    }
    return true;
}

void commits_step(struct group *group) {
    struct commits *commits = &group->commits;
    if (!commits->all) {
        commits->all = list_new();
        restore(group);
        return;
    }
    if (!review(group) || (group->steps > 4 && group->steps % 8))
        return;
    struct sim_commit *commit = engine_alloc(sizeof *commit);
    g_ptr_array_add(commits->all, commit);
    *commit =
        (struct sim_commit){commit_id(group->generation, commits->all->len), group->workload->steps,
                            .wants_copy = !commits->copying && chance(60)};
    uint64_t keep[] = {commits->last, commits->safe ?: commits->last,
                       commits->copying ?: commits->last};
    for (int rank = 0; rank < group->size; rank++)
        call(group->ranks[rank], RANK__CACHE_CALL__VERB__BEGIN,
             (Rank__CacheCall){.number = commits->all->len,
                               .step = commit->step,
                               .size = sizeof(struct content),
                               .n_keep = commits->last ? 3 : 0,
                               .keep = keep});
    commits->copying = commit->wants_copy ? commit->id : commits->copying;
}

static void write_shard(struct trainer *trainer, const Rank__CacheAnswer *answer, int fd) {
    const GPtrArray *all = trainer->group->commits.all;
    struct sim_commit *commit = all && all->len ? all->pdata[all->len - 1] : NULL;
    if (!commit || (!answer->error && answer->commit != commit->id))
        return;
    commit->answered++;
    /* Some are torn on purpose, since few ranks are killed at just this moment. */
    if (answer->error || chance(3))
        return;
    struct content content = {trainer->workload->key, commit->id, trainer->rank};
    g_assert_true(pwrite(fd, &content, sizeof content, 0) == sizeof content);
    commit->finished++;
    call(trainer, RANK__CACHE_CALL__VERB__FINISH,
         (Rank__CacheCall){.commit = commit->id, .wants_copy = commit->wants_copy});
}

/* Whether every host has been well, and so could be believed, since then. */
static bool has_been_calm(const struct workload *workload, int64_t since_ms) {
    FOR_EACH_MACHINE (machine)
        if (MAX(machine->troubled_until_ms, machine->isolated_until_ms) >= since_ms)
            return false;
    return !workload->has_lost_state && world.upset_until_ms < since_ms &&
           world.head.away_until_ms < since_ms;
}

static void read_shard(struct trainer *trainer, const Rank__CacheAnswer *answer, int fd) {
    struct group *group = trainer->group;
    uint32_t rank = answer->serial - first_read_serial(group);
    if (rank >= READ_SERIALS) {
        call(trainer, RANK__CACHE_CALL__VERB__CLOSE, (Rank__CacheCall){.serial = answer->serial});
        return;
    }
    struct content content, wanted = {trainer->workload->key, group->commits.offered[0], rank};
    if (answer->error) {
        tally("shard gone");
        REQUIRE(answer->error == ECONNABORTED ||
                    !has_been_calm(
                        group->workload,
                        group_find(group->workload, commit_generation(wanted.commit))->started_ms),
                "%s cannot read the commit that it was offered: %s", trainer->name, answer->why);
        group->commits.last = group->commits.safe = 0;
    } else {
        REQUIRE(pread(fd, &content, sizeof content, 0) == sizeof content &&
                    memcmp(&content, &wanted, sizeof content) == 0,
                "%s is given the wrong bytes for a shard", trainer->name);
        call(trainer, RANK__CACHE_CALL__VERB__CLOSE, (Rank__CacheCall){.serial = answer->serial});
    }
    if (--group->commits.reads_left == 0)
        call(trainer, RANK__CACHE_CALL__VERB__RESUMED,
             (Rank__CacheCall){.commit = group->commits.last});
}

void commits_take_answer(struct trainer *trainer, const Rank__CacheAnswer *answer, int fd) {
    struct sim_commit *copied =
        answer->serial ? NULL : find_commit(trainer->workload, answer->commit);
    if (copied) {
        copied->copies_ended++;
        copied->copies_made += answer->is_copied;
    } else if (trainer->group && trainer->group->commits.all &&
               trainer->state == TRAINER_TRAINING) {
        (answer->serial >= READ_SERIALS ? read_shard : write_shard)(trainer, answer, fd);
    }
}

static bool was_offered(const struct group *group, uint64_t id) {
    for (size_t i = 0; i < group->commits.offered_count; i++)
        if (group->commits.offered[i] == id)
            return true;
    return false;
}

static void check_offered(const struct group *group, const Wire__Commit *offered) {
    const struct workload *workload = group->workload;
    const struct sim_commit *commit = find_commit(workload, offered->id);
    const struct group *maker = group_find(workload, commit_generation(offered->id));
    REQUIRE(commit && commit->finished == maker->size && offered->world_size == maker->size &&
                offered->step == commit->step,
            "generation %d of workload %u is offered a commit that is not whole", group->generation,
            workload->number);
    FOR_EACH (struct group, other, workload->groups)
        REQUIRE(other->generation <= commit_generation(offered->id) ||
                    other->generation >= group->generation || !other->is_connected ||
                    was_offered(other, offered->id) || workload->has_lost_state,
                "generation %d of workload %u is offered a commit that generation %d fenced",
                group->generation, workload->number, other->generation);
}

/* With no host in trouble, nothing that the last generation was sure of is lost. */
static void check_is_newest(const struct group *group) {
    const struct group *last = group_find(group->workload, group->generation - 1);
    if (!last || commit_generation(last->commits.last) != last->generation || !last->commits.last ||
        !has_been_calm(group->workload, last->started_ms))
        return;
    tally("offered the newest commit");
    REQUIRE(group->commits.offered[0] >= last->commits.last,
            "generation %d of workload %u is not offered the newest commit", group->generation,
            group->workload->number);
}

void commits_check_start(struct group *group, const Wire__Start *start) {
    struct commits *commits = &group->commits;
    bool is_same = start->n_offered == commits->offered_count;
    for (size_t i = 0; i < start->n_offered; i++) {
        check_offered(group, start->offered[i]);
        is_same &= commits->offered[i] == start->offered[i]->id;
    }
    if (group->is_sent) {
        REQUIRE(is_same || group->workload->has_lost_state,
                "the hosts of generation %d of workload %u are offered different commits",
                group->generation, group->workload->number);
        return;
    }
    for (commits->offered_count = 0; commits->offered_count < start->n_offered;
         commits->offered_count++)
        commits->offered[commits->offered_count] = start->offered[commits->offered_count]->id;
    check_is_newest(group);
}
