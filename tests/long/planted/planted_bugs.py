"""Bugs for the simulator to find. Each replaces `right` by `wrong` in one file of the product."""

import collections

Bug = collections.namedtuple("Bug", "name file right wrong violation")

IN_CORES = [
    Bug(
        "the next generation does not wait for a silent one's lease",
        "coordinator/core/lifecycle/stopping.c",
        "return is_fenced || job->outcome ||",
        "return true || job->outcome ||",
        "can complete a collective",
    ),
    Bug(
        "ranks are numbered as if each host had one",
        "coordinator/core/schedule/placement.c",
        "node->first_rank = next.world_size;",
        "node->first_rank = node->node_rank;",
        "has a gap at rank",
    ),
    Bug(
        "other jobs' ranks are taken to use one CPU each",
        "coordinator/core/schedule/fit.c",
        "cpus -= slots * policy->cpus_per_rank;",
        "cpus -= slots;",
        "CPUs of . are granted",
    ),
    Bug(
        "a process is given a GPU that another is on",
        "worker/core/job/decide.c",
        "if (!g_hash_table_contains(job->taken_gpus, *gpus))",
        "if (true)",
        "shares a GPU",
    ),
    Bug(
        "growth is not damped",
        "coordinator/core/lifecycle/running.c",
        "!core_due(core, damping_ends_ms(job)) || ",
        "",
        "grows at once",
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
        "coordinator/core/lifecycle/stopping.c",
        "if (job->resets >= job->policy.reset_limit)",
        "if (job->resets > job->policy.reset_limit)",
        "beyond --reset-limit",
    ),
    Bug(
        "a host that comes back keeps a home rank that has been given away",
        "coordinator/core/schedule/home_ranks.c",
        "allocation->has_home_rank_conflict = true;",
        "allocation->has_home_rank_conflict = false;",
        "both began as rank",
    ),
    Bug(
        "a newcomer has for ever to join",
        "worker/core/job/decide.c",
        "process->join_by_ms = now_ms + time_to_join(job);",
        "process->join_by_ms = NEVER;",
        "does not grow|without cause: .* has not called hvd.init",
    ),
    Bug(
        "a newcomer's failed fork takes the host from its job",
        "coordinator/core/schedule/allocate.c",
        "is_running ? former_size(allocation) : allocation_survivors_left(allocation)",
        "0",
        "without cause",
    ),
    Bug(
        "survivors never give way to a queued job",
        "coordinator/core/schedule/allocate.c",
        "allocation->granted = allocation->host->is_reserved",
        "allocation->granted = false",
        "keeps slots on",
    ),
    Bug(
        "a dismissed process that is stuck on a GPU goes unreported",
        "worker/core/job/decide.c",
        "process->killed_ms + STUCK_MS",
        "NEVER",
        "is stuck on a GPU",
    ),
]

IN_SHELLS = [
    Bug(
        "the uplink takes every start for one on the same GPUs",
        "worker/uplink.c",
        "if (!told->repeats_gpus || !uplink->started_gpus)",
        "if (!uplink->started_gpus)",
        "begins with . GPUs|shares a GPU",
    ),
    Bug(
        "keepers are not told when the lease ends",
        "worker/agent.c",
        "supervisor_set_lease(services->supervisor, action->at_ms);",
        "",
        "can complete a collective",
    ),
    Bug(
        "output that was on a broken link is not sent again",
        "worker/rank/outbox.c",
        "while (outbox->sent.tail)",
        "while (false)",
        "missing from the log|something is left",
    ),
    Bug(
        "agents are told of a longer lease than the core counts on",
        "coordinator/server/hello.c",
        "welcome.lease = options->lease_ms;",
        "welcome.lease = 2 * options->lease_ms;",
        "can complete a collective",
    ),
    Bug(
        "output that is sent again after a restart is logged again",
        "coordinator/logs/job_records.c",
        "if (output->sequence <= *last)",
        "if (false)",
        "logged twice",
    ),
    Bug(
        "a commit that fails is reported as saved",
        "coordinator/journal/journal.c",
        "core_end_commit(core, failure);",
        "core_end_commit(core, NULL);",
        "is lost|has lost|has forgotten|cannot start|ended twice over",
    ),
    Bug(
        "a Horovod worker's connections are never broken",
        "compat/horovod/agent/adapter.c",
        "gloo_sockets_shut(worker->process->pid, &worker->ports);",
        "0;",
        "without cause",
    ),
    Bug(
        "writes to etcd are not fenced by the leader's key",
        "coordinator/standby/upload.c",
        "transaction->guards[0] = (struct etcd_guard){KEY_LEADER, upload->election};",
        "transaction->guards[0] = (struct etcd_guard){last_key(upload), upload->revision};",
        "writes to etcd, though it does not lead",
    ),
    Bug(
        "a leader goes on until etcd tells it that its term is over",
        "coordinator/standby/term.c",
        "if (!term->end_reason && clock_now_ms() >= end_ms)",
        "if (!term->end_reason && end_ms < 0)",
        "decides, though it no longer leads",
    ),
]

BUGS = IN_CORES + IN_SHELLS
