test('database', executable('test_database', 'test_database.c', dependencies: [coordinator, cmocka]),
  suite: 'coordinator')
test('core', executable('test_core', 'test_core.c', dependencies: [coordinator_core, cmocka]),
  suite: 'coordinator')
test('rounds',
  executable('test_rounds', 'test_rounds.c', '../../../bench/scale_agent.c',
    dependencies: [coordinator, worker, cmocka]),
  suite: 'coordinator')
