# It makes `make simulate` a tenth quicker.
has_mimalloc = get_option('b_lto') and cc.find_library('mimalloc', required: false).found()

simulator = executable('simulator',
  'agent.c', 'calm.c', 'checks.c', 'coordinator.c', 'departure.c', 'engine.c', 'faults.c',
  'group.c', 'journal.c', 'machine.c', 'main.c', 'network.c', 'occupant.c', 'process.c',
  'reports.c', 'tenant.c', 'workload.c',
  link_args: has_mimalloc ? ['-Wl,--no-as-needed', '-lmimalloc'] : [],
  dependencies: [coordinator_core, worker_core, jansson])

seeds = get_option('b_sanitize') == 'none' ? '20000' : '3000'
test('simulator', simulator, args: ['--count', seeds, '--coverage'], suite: 'sim', timeout: 600)
