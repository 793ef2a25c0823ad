"""Bugs for the simulator to find. Each replaces `right` by `wrong` in one file of a core."""

import collections

Bug = collections.namedtuple("Bug", "name file right wrong violation")

BUGS = [
    Bug(
        "the next generation does not wait for a silent one's lease",
        "coordinator/core/stopping.c",
        "return is_fenced || job->outcome ||",
        "return true || job->outcome ||",
        "can complete a collective",
    ),
    Bug(
        "ranks are numbered as if each host had one",
        "coordinator/core/placement.c",
        "member->first_rank = next.world_size;",
        "member->first_rank = member->node_rank;",
        "has a gap at rank",
    ),
    Bug(
        "other jobs' ranks are taken to use one CPU each",
        "coordinator/core/allocate.c",
        "cpus -= slots * policy->cpus_per_rank;",
        "cpus -= slots;",
        "CPUs of . are granted",
    ),
    Bug(
        "a process is given a GPU that another is on",
        "worker/core/effects.c",
        "if (!g_hash_table_contains(tenancy->taken_gpus, *gpus))",
        "if (true)",
        "shares a GPU",
    ),
    Bug(
        "a restart lifts cooldowns",
        "coordinator/core/snapshot.c",
        'FIELD("cooldown_until", MOMENT, allocation, cooldown_until_ms),',
        "",
        "during its cooldown",
    ),
    Bug(
        "--reset-limit allows one more",
        "coordinator/core/stopping.c",
        "if (job->resets >= job->policy.reset_limit)",
        "if (job->resets > job->policy.reset_limit)",
        "beyond --reset-limit",
    ),
    Bug(
        "a host that comes back keeps a home rank that has been given away",
        "coordinator/core/home_ranks.c",
        "seat->has_taken_home = true;",
        "seat->has_taken_home = false;",
        "both began as rank",
    ),
    Bug(
        "a newcomer has for ever to join",
        "worker/core/effects.c",
        "resident->join_by_ms = now_ms + time_to_join(tenancy);",
        "resident->join_by_ms = NEVER;",
        "does not grow",
    ),
    Bug(
        "a newcomer's failed fork takes the host from its job",
        "coordinator/core/allocate.c",
        "is_running ? former_size(allocation) : allocation_survivors_left(allocation)",
        "0",
        "without cause",
    ),
    Bug(
        "survivors never give way to a queued job",
        "coordinator/core/allocate.c",
        "seat->host->is_reserved ? 0 :",
        "",
        "keeps slots on",
    ),
    Bug(
        "a dismissed process that is stuck on a GPU goes unreported",
        "worker/core/effects.c",
        "resident->killed_ms + STUCK_MS",
        "NEVER",
        "is stuck on a GPU",
    ),
]
