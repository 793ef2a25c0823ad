coordinator_core = declare_dependency(
  link_with: static_library('coordinator_core',
    'core/allocate.c', 'core/blame.c', 'core/core.c', 'core/explain.c', 'core/fitness.c',
    'core/generation.c', 'core/hosts.c', 'core/jobs.c', 'core/listing.c', 'core/penalties.c',
    'core/placement.c', 'core/seats.c', 'core/stopping.c', 'core/waiting.c',
    'core/fields.c', 'core/in_place.c', 'core/preempt.c', 'core/snapshot.c', 'core/watchdog.c',
    'core/home_ranks.c', 'core/kept_size.c',
    dependencies: [common, jansson]),
  dependencies: [common, jansson])

coordinator_needs = [coordinator_core, discovery, proto, sqlite]
coordinator = declare_dependency(
  dependencies: coordinator_needs,
  link_with: static_library('coordinator',
    'admission.c', 'census.c', 'coordinator.c', 'stream.c', 'job_log.c', 'job_spec.c',
    'orders.c', 'record.c', 'reports.c', 'requests.c', 'session.c', 'status.c',
    'capacity.c', 'examination.c',
    'database.c', 'journal.c',
    'alerts.c', 'rendezvous.c', 'store_relay.c', 'event_json.c',
    dependencies: coordinator_needs))

subdir('http')
