coordinator_core_needs = [common, jansson]
coordinator_core = declare_dependency(
  dependencies: coordinator_core_needs,
  link_with: static_library('coordinator_core',
    'addresses.c',
    'admission.c', 'core.c', 'dedicated.c', 'durability.c', 'fields.c', 'snapshot.c',
    'model/action.c', 'model/allocation.c', 'model/event.c', 'model/failure.c',
    'model/generation.c', 'model/host.c', 'model/job.c', 'model/state.c',
    'schedule/allocate.c', 'schedule/fit.c', 'schedule/gpus.c', 'schedule/home_ranks.c',
    'schedule/listing.c', 'schedule/placement.c', 'schedule/preempt.c', 'schedule/prepare.c',
    'schedule/size.c', 'schedule/damping.c', 'schedule/gpu_default.c',
    'health/blame.c', 'health/drain.c', 'health/host_health.c', 'health/penalties.c',
    'health/retries.c', 'health/watchdog.c',
    'lifecycle/explain.c', 'lifecycle/hosts.c', 'lifecycle/in_place.c', 'lifecycle/jobs.c',
    'lifecycle/kept_size.c', 'lifecycle/orders.c', 'lifecycle/reports.c', 'lifecycle/running.c',
    'lifecycle/stopping.c', 'lifecycle/waiting.c', 'lifecycle/write_wait.c',
    dependencies: coordinator_core_needs))
