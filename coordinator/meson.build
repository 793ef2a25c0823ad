coordinator_core = declare_dependency(
  link_with: static_library('coordinator_core',
    'core/allocate.c', 'core/blame.c', 'core/core.c', 'core/explain.c', 'core/fitness.c',
    'core/generation.c', 'core/hosts.c', 'core/jobs.c', 'core/listing.c', 'core/penalties.c',
    'core/placement.c', 'core/seats.c', 'core/stopping.c', 'core/waiting.c',
    dependencies: common),
  dependencies: common)
