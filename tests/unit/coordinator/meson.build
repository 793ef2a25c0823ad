test('database', executable('test_database', 'test_database.c', dependencies: [coordinator, cmocka]),
  suite: 'coordinator')
test('core', executable('test_core', 'test_core.c', dependencies: [coordinator_core, cmocka]),
  suite: 'coordinator')
