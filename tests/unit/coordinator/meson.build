test('database', executable('test_database', 'test_database.c', dependencies: [coordinator, cmocka]),
  suite: 'coordinator')
