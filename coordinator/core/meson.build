coordinator_core_needs = [common, jansson]
coordinator_core = declare_dependency(
  dependencies: coordinator_core_needs,
  link_with: static_library('coordinator_core',
    'allocate.c', 'allocations.c', 'blame.c', 'core.c', 'explain.c', 'fields.c', 'fitness.c',
    'generation.c', 'home_ranks.c', 'hosts.c', 'in_place.c', 'jobs.c', 'kept_size.c', 'listing.c',
    'penalties.c', 'placement.c', 'preempt.c', 'snapshot.c', 'stopping.c', 'waiting.c',
    'watchdog.c',
    dependencies: coordinator_core_needs))
