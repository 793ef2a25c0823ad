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

# Each has shown a fault that is too rare for those.
foreach seed : [
  '4798', # An agent crashed when a running rank's GPU was no longer granted.
  '43806', # Output that came after a takeover and its job's end was logged twice.
  '47812', # An agent said farewell before the kill of a Horovod worker had reached it.
  '59178', # A generation's number was used again after a journal was put back.
  '80958', # Ranks waited for the slot of a stuck process, and their job was charged.
  '88961', # The peer of a host that was cut off during a test of links was excluded.
  '97999', # A journal that was put back, under a clock that was set back, held future moments.
  '110525', # Steps without times made the other ranks stragglers.
  '124318', # A coordinator began to lead after its term had ended.
]
  test('simulator_' + seed, simulator, args: ['--seed', seed], suite: 'sim')
endforeach
