subdir('ending')
subdir('machine')
subdir('warm')

worker_core = declare_dependency(
  dependencies: common,
  link_with: static_library('worker_core',
    'core/decide.c', 'core/lease.c', 'core/liveness.c', 'core/local_host.c', 'core/shutdown.c',
    'core/job/assignment.c', 'core/job/decide.c', 'core/job/events.c', 'core/job/local_job.c',
    'core/job/membership.c', 'core/job/successors.c', 'core/job/watchdog.c', 'core/job/writes.c',
    'core/code.c', 'core/job/pace.c', 'core/job/pacing.c',
    dependencies: common))

worker_needs = [worker_core, machine, proto, store, tar, jansson, xxhash]
worker = declare_dependency(
  dependencies: worker_needs,
  link_with: static_library('worker',
    'adapter.c', 'agent.c', 'history.c', 'job_runner.c', 'orders.c', 'process_io.c', 'rank_session.c',
    'reports.c', 'signals.c', 'transfer/transfer_port.c', 'uplink.c',
    'account/folder.c', 'account/lender.c', 'account/lookups.c',
    'cache/buffer.c', 'cache/cache.c', 'cache/calls.c', 'cache/copies.c', 'cache/reading.c',
    'cache/shards.c',
    'code/archives.c', 'code/job_copy.c', 'code/working_dirs.c',
    'checks/address_watch.c', 'transfer/link_rate.c', 'checks/reach.c',
    'checks/check.c', 'checks/diagnostics.c', 'checks/health.c', 'checks/preemption.c',
    'exec/early.c', 'exec/keeper_child.c', 'exec/pythonpath.c',
    'exec/exit_notifier.c', 'exec/family.c', 'exec/keeper.c', 'exec/pipeline.c',
    'exec/signalling.c', 'exec/supervisor.c',
    'frameworks/deepspeed.c',
    'progress/page.c', 'progress/report.c', 'progress/usage.c',
    'rank/binding.c', 'rank/channel.c', 'rank/checkpoint_probe.c',
    'rank/devices.c', 'rank/environment.c', 'rank/masked_note.c', 'rank/notice_file.c',
    'rank/outbox.c', 'rank/transcript.c', 'rank/uploads.c',
    'stacks/dump.c', 'stacks/reader.c', 'stacks/requests.c',
    'warm/guess.c', 'warm/hook.c', 'warm/plan_file.c', 'warm/successor.c', 'warm/warm_start.c',
    warm_sources,
    dependencies: worker_needs))
