# The seams come first, so the linker has no use for the product's own files of those interfaces.
simulator = executable('simulator',
  'calm.c', 'checks.c', 'engine.c', 'faults.c', 'follower.c', 'group.c', 'head.c', 'machine.c',
  'commits.c', 'lost_state.c', 'namesake.c', 'standbys.c', 'seams/etcd.c',
  'main.c', 'node.c', 'operator.c', 'pipe.c', 'trainer.c', 'wire.c', 'workload.c',
  'seams/bulk.c', 'seams/reach.c', 'seams/channel.c', 'seams/checkpoints.c',
  'seams/command.c', 'seams/database.c', 'seams/discovery.c', 'seams/exit_notifier.c',
  'seams/files.c', 'seams/hardware.c', 'seams/horovod.c', 'seams/link.c', 'seams/loop.c', 'seams/store.c',
  'seams/hooks.c', 'seams/supervisor.c', 'seams/warm.c',
  link_args: ['-Wl,--wrap=core_advance', '-Wl,--wrap=core_begin_commit'],
  dependencies: [coordinator, horovod_agent, standby, torchrun_agent])

# A sanitized seed costs several times as much, and so few do not come to the rarest events.
seeds = get_option('b_sanitize') == 'none' ? ['--count', '4000', '--coverage'] : ['--count', '300']
test('simulator', simulator, args: seeds, suite: 'sim', timeout: 600)
# An agent crashed when a running rank's GPU was no longer granted.
test('simulator_4798', simulator, args: ['--seed', '4798'], suite: 'sim')
# A host that came back after a takeover and its job's end had output logged twice.
test('simulator_43806', simulator, args: ['--seed', '43806'], suite: 'sim')
# An agent said farewell before the kill of a Horovod worker had reached it.
test('simulator_47812', simulator, args: ['--seed', '47812'], suite: 'sim')
# A generation's number was used again after a journal was put back and the agents had restarted.
test('simulator_59178', simulator, args: ['--seed', '59178'], suite: 'sim')
