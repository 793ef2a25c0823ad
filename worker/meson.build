subdir('horovod')
subdir('machine')
subdir('warm')

worker_core = declare_dependency(
  dependencies: common,
  link_with: static_library('worker_core',
    'core/effects.c', 'core/home_ranks.c', 'core/survival.c', 'core/tenancy.c', 'core/transcript.c',
    dependencies: common))

worker_needs = [worker_core, machine, proto, store, jansson, door]
worker = declare_dependency(
  dependencies: worker_needs,
  link_with: static_library('worker',
    'agent.c', 'check.c', 'departure.c', 'environment.c', 'health.c', 'keeper.c', 'occupant.c',
    'outbox.c', 'preemption.c', 'reports.c', 'supervisor.c', 'tenant.c', 'uplink.c', 'witness.c',
    'devices.c', 'examination.c', 'node.c', 'masked_note.c',
    'channel.c', 'member.c', 'orders.c', 'watchdog.c',
    'warm/libraries.c', 'warm/preloader.c', 'warm/warm_start.c', warm_sources, horovod_sources,
    dependencies: worker_needs))
