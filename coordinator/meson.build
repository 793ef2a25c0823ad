subdir('core')

coordinator_needs = [coordinator_core, discovery, proto, sqlite, zlib]
coordinator = declare_dependency(
  dependencies: coordinator_needs,
  link_with: static_library('coordinator',
    'alerts.c', 'coordinator.c', 'discovery_sync.c', 'rounds.c',
    'api/event_json.c', 'api/job_spec.c', 'api/operations.c', 'api/outcome.c', 'api/states.c', 'api/status.c',
    'api/progress_json.c',
    'access/permissions.c', 'access/tokens.c',
    'autoscale.c', 'api/demand_json.c',
    'journal/commit.c', 'journal/database.c', 'journal/journal.c', 'journal/past_generations.c',
    'journal/schema.c', 'journal/sql.c',
    'logs/disk_queue.c', 'logs/job_log.c', 'logs/job_records.c', 'logs/log_piece.c',
    'logs/state_space.c', 'logs/stream.c',
    'server/cache/messages.c',
    'server/capacity.c', 'server/diagnostics.c', 'server/hello.c', 'server/memories.c',
    'server/orders.c',
    'server/reports.c', 'server/requests.c', 'server/server.c', 'server/session.c',
    'server/stacks.c', 'server/store_relay.c',
    'code/store.c',
    'logs/log_file.c', 'logs/log_feed.c', 'takeover.c',
    dependencies: coordinator_needs))

subdir('standby')
subdir('http')
