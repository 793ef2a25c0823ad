subdir('horovod')
subdir('machine')
subdir('warm')

worker_core = declare_dependency(
  dependencies: common,
  link_with: static_library('worker_core',
    'core/effects.c', 'core/home_ranks.c', 'core/survival.c', 'core/tenancy.c', 'core/transcript.c',
    dependencies: common))

worker_needs = [worker_core, machine, proto, store, jansson, limiter]
worker = declare_dependency(
  dependencies: worker_needs,
  link_with: static_library('worker',
    'agent.c', 'check.c', 'dedicated_agent.c', 'departure.c', 'diagnostics.c', 'health.c',
    'member.c', 'occupant.c', 'orders.c', 'preemption.c', 'reports.c', 'tenant.c', 'uplink.c',
    'watchdog.c', 'exec/exit_notifier.c', 'exec/keeper.c', 'exec/supervisor.c', 'rank/channel.c',
    'rank/devices.c', 'rank/environment.c', 'rank/masked_note.c', 'rank/outbox.c',
    'warm/libraries.c', 'warm/preloader.c', 'warm/warm_start.c',
    warm_sources, horovod_sources,
    dependencies: worker_needs))
