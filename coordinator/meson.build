subdir('core')

coordinator_needs = [coordinator_core, discovery, proto, sqlite]
coordinator = declare_dependency(
  dependencies: coordinator_needs,
  link_with: static_library('coordinator',
    'admission.c', 'alerts.c', 'capacity.c', 'coordinator.c', 'diagnostics.c', 'discovery_sync.c',
    'orders.c', 'record.c', 'rendezvous.c', 'reports.c', 'requests.c', 'session.c', 'status.c',
    'store_relay.c', 'api/event_json.c', 'api/job_spec.c', 'journal/database.c',
    'journal/journal.c', 'logs/job_log.c', 'logs/stream.c',
    dependencies: coordinator_needs))

subdir('http')
